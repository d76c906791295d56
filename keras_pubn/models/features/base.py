"""What every preprocessor has in common."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from keras_pubn.data.notation import INVISIBLE
from keras_pubn.data.schema import Batch, Schema
from keras_pubn.data.store import Features, Origin

Tensors = dict[str, tf.Tensor]
# Reads a random sample of the training rows, of at most the given size.
Sampler = Callable[[int], Iterator[Batch]]


class Fitted(keras.Layer):
    """A layer whose state is a few named arrays, computed from data and never trained."""

    def __init__(self, arrays: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "trainable": False})
        self._names = sorted(arrays)
        self._arrays = [
            self.add_weight(shape=arrays[n][0], dtype=arrays[n][1], initializer="zeros")
            for n in self._names
        ]
        self.built = True

    @classmethod
    def holding(cls, arrays: Mapping[str, Any], **kwargs: Any) -> Self:
        values = {name: np.asarray(value) for name, value in arrays.items()}
        kinds = {n: "int64" if v.dtype.kind in "iu" else "float32" for n, v in values.items()}
        layer = cls(arrays={n: [list(v.shape), kinds[n]] for n, v in values.items()}, **kwargs)
        for name, weight in zip(layer._names, layer._arrays, strict=True):
            weight.assign(values[name].astype(kinds[name]))
        return layer

    def array(self, name: str) -> tf.Tensor:
        return tf.convert_to_tensor(self._arrays[self._names.index(name)].value)

    def get_config(self) -> dict[str, Any]:
        pairs = zip(self._names, self._arrays, strict=True)
        return {"name": self.name, "arrays": {n: [list(w.shape), w.dtype] for n, w in pairs}}


class Preprocessor(Fitted):
    """Raw inputs to features: `vector` or `pixels`, and for text also `terms` and `weights`.

    Categories with more levels than `vector` has room for are also numbered in `levels`.

    A subclass names its sublayers in `parts`, and defines `signature` and `transform`.
    """

    def __init__(
        self, arrays: dict[str, Any], schema: str, parts: dict[str, Any], **kwargs: Any
    ) -> None:
        super().__init__(arrays, **kwargs)
        self._schema_json = schema
        self.parts = parts
        # Where Keras sees a GPU it would compile `predict` with XLA, which has no string ops.
        self.supports_jit = False

    @property
    def schema(self) -> Schema:
        return Schema.model_validate_json(self._schema_json)

    @property
    def term_count(self) -> int:
        return self.parts["bag"].size

    @property
    def level_count(self) -> int:
        """The numbers in `levels` lie below this."""
        return self.parts["levels"].size if "levels" in self.parts else 1

    def signature(self) -> dict[str, tf.TensorSpec]:
        """The raw input of the exported model."""
        raise NotImplementedError

    def transform(self, inputs: Tensors) -> Tensors:
        """The features, apart from an encoder's. Its input goes under `to_encode`."""
        raise NotImplementedError

    def example(self) -> dict[str, Any]:
        """One instance of a request to the exported model."""
        raise NotImplementedError

    def origins(self) -> list[Origin]:
        """Where each entry of `vector` comes from. Empty if none stands for a column."""
        return []

    def network_input(self, features: dict[str, Any]) -> Any:
        """The one tensor that a network's body reads."""
        return features["vector"]

    def served(self, inputs: Tensors) -> Tensors:
        """Features in a graph, for export."""
        return self._with_embedding(self.transform(inputs), lambda e, rows: e.embed(rows))

    def features(self, batch: Batch) -> Features:
        """The same features, through the encoder's cache."""
        transformed = self._traced()({k: as_tensor(v) for k, v in self.named(batch).items()})
        merged = self._with_embedding(transformed, lambda e, rows: e.embed_cached(rows))
        return {name: rows.numpy() for name, rows in merged.items()}

    def named(self, batch: Batch) -> dict[str, Any]:
        return batch.inputs

    def _with_embedding(
        self, features: Tensors, embed: Callable[[Any, tf.Tensor], tf.Tensor]
    ) -> Tensors:
        if "to_encode" not in features:
            return features
        embedding = embed(self.parts["encoder"], features.pop("to_encode"))
        blocks = [features["vector"]] if "vector" in features else []
        return {
            **features,
            "vector": tf.concat([*blocks, self.parts["encoder"].scaled(embedding)], 1),
        }

    def _traced(self) -> Callable[[Tensors], Tensors]:
        # Kept out of the layer's tracked attributes, which export would try to save.
        if "_function" not in self.__dict__:
            self.__dict__["_function"] = traced(self.transform)
        return self.__dict__["_function"]

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(p) for name, p in self.parts.items()}
        return {**super().get_config(), "schema": self._schema_json, "parts": parts}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = {n: keras.saving.deserialize_keras_object(p) for n, p in config["parts"].items()}
        return cls(**{**config, "parts": parts})


def traced(function: Callable[[Tensors], Any]) -> Callable[[Tensors], Any]:
    """`function` as a graph that is traced once for every batch size."""
    graph = tf.function(function, autograph=False)
    concrete: dict[str, Any] = {}

    def spec(value: Any) -> Any:
        kind = tf.SparseTensorSpec if isinstance(value, tf.SparseTensor) else tf.TensorSpec
        return kind([None, *value.shape[1:]], value.dtype)

    def call(inputs: Tensors) -> Any:
        specs = {name: spec(value) for name, value in inputs.items()}
        if (key := repr(specs)) not in concrete:
            concrete[key] = graph.get_concrete_function(specs)
        return concrete[key](inputs)

    return call


def as_tensor(rows: Any) -> Any:
    if sparse.issparse(rows):
        rows = rows.sorted_indices().tocoo()
        return tf.SparseTensor(
            np.stack([rows.row, rows.col], 1).astype("int64"), rows.data, rows.shape
        )
    return tf.constant(rows, tf.string if rows.dtype == object else None)


def fingerprints(strings: tf.Tensor) -> tf.Tensor:
    """Vocabularies hold these and not words: they save safely, and reveal no text."""
    return tf.strings.to_hash_bucket_fast(strings, 2**62)


def look_up(known: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each key's position in the sorted `known`, and whether it is really there."""
    position = tf.minimum(tf.searchsorted(known, keys), tf.size(known) - 1)
    return position, tf.gather(known, position) == keys


def lowered(strings: tf.Tensor, version: int) -> tf.Tensor:
    """In small letters, and from the schema's version 2 in one form of each character."""
    strings = tf.strings.unicode_transcode(strings, "UTF-8", "UTF-8")
    if version > 1:
        rare = tf.strings.regex_full_match(strings, f"(?s).*[{INVISIBLE}！-～ﬀ-ﬄ].*")
        strings = tf.cond(tf.reduce_any(rare), lambda: _in_plain_forms(strings), lambda: strings)
    return tf.strings.lower(strings, "utf-8")


def _in_plain_forms(strings: tf.Tensor) -> tf.Tensor:
    """Without invisible marks, a PDF's ligatures and full-width letters."""
    plain = tf.strings.regex_replace(tf.reshape(strings, [-1]), f"[{INVISIBLE}]", "")
    for ligature in "ﬀﬁﬂﬃﬄ":
        plain = tf.strings.regex_replace(plain, ligature, unicodedata.normalize("NFKC", ligature))
    points = tf.strings.unicode_decode(plain, "UTF-8")
    wide = (points.values >= ord("！")) & (points.values <= ord("～"))
    narrow = tf.where(wide, points.values - ord("！") + ord("!"), points.values)
    plain = tf.strings.unicode_encode(points.with_values(narrow), "UTF-8")
    return tf.ensure_shape(tf.reshape(plain, tf.shape(strings)), strings.shape)
