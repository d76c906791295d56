"""Features of arrays and sparse matrices."""

from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from keras_pubn.config import FeatureConfig
from keras_pubn.data.schema import Schema
from keras_pubn.data.store import Origin
from keras_pubn.errors import PUbNError
from keras_pubn.models.features.base import Preprocessor, Sampler, Tensors
from keras_pubn.models.features.numbers import Numbers
from keras_pubn.models.features.text import Bag

# Wide and mostly zero: treated as a bag of terms, whether it came as a sparse matrix or not.
_WIDE = 1000
_SPARSE_SHARE = 0.1
_FIT_ROWS = 20_000
_IDF_POWER = 0.5  # mild, since the columns may be weighted already or not be words at all


@keras.saving.register_keras_serializable("keras_pubn")
class ArrayFeatures(Preprocessor):
    """The preprocessor of arrays. It reads entries as numeric columns, or as a bag of terms."""

    @classmethod
    def fit(cls, schema: Schema, sample: Sampler, config: FeatureConfig) -> Self:
        """Learn from a sample of the training rows."""
        if config.encoder:
            raise PUbNError("--encoder is for images and text, and these are plain arrays.")
        width = int(np.prod(schema.shape))
        chunks = [sparse.coo_array(b.inputs["x"].reshape(-1, width)) for b in sample(_FIT_ROWS)]
        rows = sparse.vstack(chunks).tocoo()
        count = rows.shape[0]
        parts: dict[str, Any] = {}
        if width > _WIDE and rows.nnz < _SPARSE_SHARE * count * width:
            parts["bag"] = Bag.fit(rows.row, rows.col, np.nan_to_num(rows.data), count, _IDF_POWER)
        else:
            parts["numbers"] = Numbers.fit(rows.toarray())
        return cls.holding({}, schema=schema.model_dump_json(), parts=parts)

    def signature(self) -> dict[str, tf.TensorSpec]:
        return {"x": tf.TensorSpec([None, *self.schema.shape], tf.float32, "x")}

    def example(self) -> dict[str, Any]:
        return {"x": np.zeros(self.schema.shape).tolist()}

    def origins(self) -> list[Origin]:
        if "numbers" not in self.parts:
            return []
        return self.parts["numbers"].origins([f"x{at}" for at in range(np.prod(self.schema.shape))])

    def transform(self, inputs: Tensors) -> Tensors:
        x, shape = inputs["x"], self.schema.shape
        flat = [-1, int(np.prod(shape))]
        is_sparse = isinstance(x, tf.SparseTensor)
        if "bag" in self.parts:
            x = x if is_sparse else tf.sparse.from_dense(tf.reshape(x, flat))
            values = tf.where(tf.math.is_finite(x.values), x.values, 0.0)
            rows, columns = tf.unstack(x.indices, axis=1)
            return self.parts["bag"].weigh(rows, columns, values, x.dense_shape[0])
        x = tf.sparse.to_dense(x) if is_sparse else x
        if "numbers" in self.parts:
            return {"vector": self.parts["numbers"](tf.reshape(x, flat))}
        return {"vector": tf.reshape(x, [-1, *shape])}
