"""The first pass over a table. See `inference`."""

from keras_pubn.data.tables.inference import LabelCodes as LabelCodes
from keras_pubn.data.tables.inference import Reader as Reader
from keras_pubn.data.tables.inference import scan_table as scan_table
