"""Moved to `groups`."""

from keras_pubn.groups import MOST_ROWS, some, some_of_each  # noqa: F401
