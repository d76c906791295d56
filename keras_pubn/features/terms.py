"""TF-IDF weights of all words and word pairs, for ranking again between review rounds.

The saved model keeps a small vocabulary. The last positives of a review are found by rare phrases.
"""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.preprocessing import normalize

from keras_pubn.data.schema import Batch, Schema, Source
from keras_pubn.features.base import as_tensor
from keras_pubn.features.text import tokens

_BUCKETS = 1 << 22
_FIT_ROWS = 20_000


def weighted_terms(schema: Schema, source: Source, size: int) -> Iterator[sparse.csr_array]:
    """Every row, a batch at a time. A term that one row alone has counts only in its length."""
    sample = np.sort(np.random.default_rng(0).permutation(size)[:_FIT_ROWS])
    frequency = np.zeros(_BUCKETS, "int32")
    for batch in source(sample):
        np.add.at(frequency, _counts(schema, batch).indices, 1)
    idf = (np.log((1 + len(sample)) / (1 + frequency)) + 1).astype("float32")
    shared = np.flatnonzero(frequency > 1)
    for batch in source(None):
        terms = _counts(schema, batch)
        terms.data = (1 + np.log(terms.data)) * idf[terms.indices]
        yield normalize(terms)[:, shared]


def _counts(schema: Schema, batch: Batch) -> sparse.csr_array:
    texts = [as_tensor(batch.inputs[c.name]) for c in schema.columns if c.type == "text"]
    # The first of several columns is mostly a title, and its words also count by themselves.
    columns = [tf.strings.join(texts, " "), texts[0]] if len(texts) > 1 else texts
    rows, keys = (part.numpy() for part in tokens(columns, schema.version))
    ones = np.ones(len(rows), "float32")
    return sparse.csr_array((ones, (rows, keys % _BUCKETS)), (len(batch), _BUCKETS))
