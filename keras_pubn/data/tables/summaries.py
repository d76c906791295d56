"""Rows of units or totals. See `grid`."""

from keras_pubn.data.tables.grid import warn_of_summaries as warn_of_summaries
