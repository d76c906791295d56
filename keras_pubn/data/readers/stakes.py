"""Moved to `data.readers.side_columns`."""

from keras_pubn.data.readers.side_columns import read_values  # noqa: F401
