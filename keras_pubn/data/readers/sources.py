"""Moved to `data.readers.open`."""

from keras_pubn.data.readers.open import existing, kind_of, read_collection  # noqa: F401
