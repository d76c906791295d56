"""The base classes of the layers that are fitted to data and never trained by gradients.

Features are a dict of tensors with one row for each example:

- `vector` (float32), or `pixels` (uint8) for images without an encoder;
- `terms` and `weights`, for text: the numbers and TF-IDF weights of each row's words;
- `levels`, for categories with too many levels for one-hot encoding: the number of each level.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from keras_pubn.data.schema import Batch, Schema
from keras_pubn.data.store import Features, Origin
from keras_pubn.runtime import SKIPS_TRACING

Tensors = dict[str, tf.Tensor]
# Reads a random sample of the training rows, of at most the given size.
Sampler = Callable[[int], Iterator[Batch]]


class Fitted(keras.Layer):
    """A layer whose state is a few named arrays, computed from data.

    Args:
        arrays: the shape and dtype of each array, by name. They start as zeros, for Keras to load
            a saved model's values into. To make a layer from values, call `holding`.
    """

    def __init__(self, arrays: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "trainable": False})
        self.arrays = {
            name: self.add_weight(shape=shape, dtype=dtype, initializer="zeros")
            for name, (shape, dtype) in sorted(arrays.items())
        }
        self.built = True

    @classmethod
    def holding(cls, arrays: Mapping[str, Any], **kwargs: Any) -> Self:
        """Make a layer that stores these arrays, as int64 or float32."""
        values = {name: np.asarray(value) for name, value in arrays.items()}
        kinds = {n: "int64" if v.dtype.kind in "iu" else "float32" for n, v in values.items()}
        layer = cls(arrays={n: [list(v.shape), kinds[n]] for n, v in values.items()}, **kwargs)
        for name, weight in layer.arrays.items():
            weight.assign(values[name].astype(kinds[name]))
        return layer

    def array(self, name: str) -> tf.Tensor:
        """Return a stored array as a tensor."""
        return tf.convert_to_tensor(self.arrays[name].value)

    def constant(self, name: str) -> np.ndarray:
        """Return a stored array's values, also during tracing, to derive lookup tables from."""
        with tf.init_scope():
            return self.arrays[name].numpy()

    def get_config(self) -> dict[str, Any]:
        arrays = {name: [list(weight.shape), weight.dtype] for name, weight in self.arrays.items()}
        return {"name": self.name, "arrays": arrays}


class Composite(Fitted):
    """A fitted layer with named sublayers, its `parts`, which are saved with it."""

    def __init__(self, arrays: dict[str, Any], parts: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(arrays, **kwargs)
        self.parts = parts

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(p) for name, p in self.parts.items()}
        return {**super().get_config(), "parts": parts}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = {n: keras.saving.deserialize_keras_object(p) for n, p in config["parts"].items()}
        return cls(**{**config, "parts": parts})


class Preprocessor(Composite):
    """Turns one kind of raw input into features, in the same way for training and for serving.

    A subclass defines `signature`, `example` and `transform`, and a class method `fit`.

    Args:
        schema: the `Schema` of the input, as JSON.
    """

    def __init__(
        self, arrays: dict[str, Any], schema: str, parts: dict[str, Any], **kwargs: Any
    ) -> None:
        super().__init__(arrays, parts, **kwargs)
        self._schema_json, self.schema = schema, Schema.model_validate_json(schema)
        # Where Keras sees a GPU it would compile `predict` with XLA, which has no string ops.
        self.supports_jit = False

    @property
    def term_count(self) -> int:
        """The numbers in `terms` lie below this."""
        return self.parts["bag"].size

    @property
    def level_count(self) -> int:
        """The numbers in `levels` lie below this."""
        return self.parts["levels"].size if "levels" in self.parts else 1

    def signature(self) -> dict[str, tf.TensorSpec]:
        """Describe the inputs of the exported model."""
        raise NotImplementedError

    def example(self) -> dict[str, Any]:
        """Return one instance of a request to the exported model."""
        raise NotImplementedError

    def pack(self, inputs: dict[str, Any], stack: Callable[..., Any]) -> dict[str, Any]:
        """Arrange a batch's inputs for `transform`. `stack` is NumPy's or TensorFlow's."""
        return inputs

    def transform(self, inputs: Tensors) -> Tensors:
        """Compute all features but an encoder's, whose input is returned as `to_encode`."""
        raise NotImplementedError

    def origins(self) -> list[Origin]:
        """Name the column behind each entry of `vector`. Empty if there are no columns."""
        return []

    def network_input(self, features: dict[str, Any]) -> Any:
        """Pick the one tensor that a network's body reads."""
        return features["vector"]

    def served(self, inputs: Tensors) -> Tensors:
        """Compute features inside a graph, from the inputs of `signature`."""
        by_column = {column: inputs[name] for column, name in self.schema.input_names().items()}
        return self._encoded(self.transform(self.pack(by_column or inputs, tf.stack)), cached=False)

    def features(self, batch: Batch) -> Features:
        """Compute the same features for a batch, as arrays and through an encoder's cache."""
        inputs = {name: as_tensor(rows) for name, rows in self.pack(batch.inputs, np.stack).items()}
        features = self._encoded(self._traced_transform(inputs), cached=True)
        return {name: rows.numpy() for name, rows in features.items()}

    @cached_property
    def _traced_transform(self) -> Callable[[Tensors], Tensors]:
        return traced(self.transform)

    def _encoded(self, features: Tensors, cached: bool) -> Tensors:
        """Replace `to_encode` by its embedding, at the end of `vector`."""
        if "to_encode" not in features:
            return features
        encoder, rows = self.parts["encoder"], features.pop("to_encode")
        embedding = encoder.scaled(encoder.embed_cached(rows) if cached else encoder.embed(rows))
        blocks = [features["vector"], embedding] if "vector" in features else [embedding]
        return {**features, "vector": tf.concat(blocks, axis=1)}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "schema": self._schema_json}


def traced(function: Callable[[Tensors], Any], always: bool = False) -> Callable[[Tensors], Any]:
    """Wrap a function of a dict of tensors as a graph, with one trace for all batch sizes.

    Inside `runtime.without_tracing`, a function without a graph runs eagerly, unless `always`.
    """
    graph = tf.function(function, autograph=False)
    concrete: dict[str, Any] = {}

    def spec(value: Any) -> Any:
        kind = tf.SparseTensorSpec if isinstance(value, tf.SparseTensor) else tf.TensorSpec
        return kind([None, *value.shape[1:]], value.dtype)

    def call(inputs: Tensors) -> Any:
        specs = {name: spec(value) for name, value in inputs.items()}
        if (key := repr(specs)) not in concrete:
            if SKIPS_TRACING.get() and not always:
                return function(inputs)
            concrete[key] = graph.get_concrete_function(specs)
        return concrete[key](inputs)

    return call


def as_tensor(rows: Any) -> Any:
    """Convert an array of numbers or of strings, or a SciPy sparse matrix."""
    if sparse.issparse(rows):
        rows = rows.sorted_indices().tocoo()
        indices = np.stack([rows.row, rows.col], 1).astype("int64")
        return tf.SparseTensor(indices, rows.data, rows.shape)
    return tf.constant(rows, tf.string if rows.dtype == object else None)


def look_up(known: Any, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each key's position in the sorted `known`, and whether it is really there."""
    position = tf.minimum(tf.searchsorted(known, keys), known.shape[0] - 1)
    return position, gather(known, position) == keys


def gather(table: Any, positions: tf.Tensor) -> tf.Tensor:
    """Return `table[positions]`. For single numbers, `gather_nd` is quicker than `tf.gather`."""
    return tf.gather_nd(table, tf.expand_dims(positions, -1))
