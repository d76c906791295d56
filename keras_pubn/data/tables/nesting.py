"""The fields of nested objects as columns. See `records`."""

from keras_pubn.data.tables.records import unnested as unnested
