"""Moved to `data.readers.open`."""

from keras_pubn.data.readers.open import as_task  # noqa: F401
