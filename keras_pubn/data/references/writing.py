"""Moved to `data.references.papers`."""

from keras_pubn.data.references.papers import write_ris  # noqa: F401
