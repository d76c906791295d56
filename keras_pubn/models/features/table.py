"""Tables: numbers, dates, categories and text, side by side."""

import re
from collections.abc import Iterable
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.config import Encoding
from keras_pubn.data import notation
from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.data.store import Origin
from keras_pubn.errors import PUbNError
from keras_pubn.models.features.base import (
    Preprocessor,
    Sampler,
    Tensors,
    as_tensor,
    fingerprints,
    look_up,
    lowered,
)
from keras_pubn.models.features.dates import NUMBERS_PER_DATE, date_numbers
from keras_pubn.models.features.encoders import TextEncoder
from keras_pubn.models.features.levels import Levels
from keras_pubn.models.features.numbers import Numbers
from keras_pubn.models.features.text import Bag, tokens

_EXAMPLE_CELLS = {
    "number": 0.0,
    "category": "",
    "boolean": "true",
    "date": "2024-01-31",
    "text": "some text",
}
_MAX_LEVELS = 200
_FIT_ROWS = 20_000
# Rare words say more about a topic than plain IDF credits them with.
_IDF_POWER = 1.5


@keras.saving.register_keras_serializable("keras_pubn")
class TableFeatures(Preprocessor):
    @classmethod
    def fit(cls, schema: Schema, sample: Sampler, config: Encoding) -> Self:
        chunks = [batch.inputs for batch in sample(_FIT_ROWS)]
        inputs = {
            name: as_tensor(np.concatenate([chunk[column] for chunk in chunks]))
            for column, name in schema.input_names().items()
        }
        numbers, categories, texts = _by_type(schema, inputs)
        parts: dict[str, Any] = {}
        if numbers is not None:
            parts["numbers"] = Numbers.fit(numbers.numpy())
        if texts:
            rows, keys = (part.numpy() for part in tokens(texts, schema.version))
            parts["bag"] = Bag.fit(rows, keys, np.ones(len(rows)), len(texts[0]), _IDF_POWER)
        if config.encoder and not texts:
            raise PUbNError(
                "--encoder needs a text column, and there is none. See --type COLUMN=text."
            )
        if config.encoder:
            parts["encoder"] = TextEncoder.fit(config, _joined(texts))
        many = Levels.fit([keys.numpy() for keys in categories], _MAX_LEVELS)
        if many:
            parts["levels"] = many
        levels = {f"levels_{at}": _frequent(keys.numpy()) for at, keys in enumerate(categories)}
        return cls.holding(levels, schema=schema.model_dump_json(), parts=parts)

    def signature(self) -> dict[str, tf.TensorSpec]:
        schema = self.schema
        kinds = [tf.float32 if column.type == "number" else tf.string for column in schema.columns]
        names = schema.input_names().values()
        return {n: tf.TensorSpec([None], kind, n) for n, kind in zip(names, kinds, strict=True)}

    def example(self) -> dict[str, Any]:
        names = self.schema.input_names()
        return {names[column.name]: _EXAMPLE_CELLS[column.type] for column in self.schema.columns}

    def origins(self) -> list[Origin]:
        columns, widths = self.schema.columns, {"number": 1, "date": NUMBERS_PER_DATE}
        numbers = [c.name for c in columns for _ in range(widths.get(c.type, 0))]
        found = self.parts["numbers"].origins(numbers) if numbers else []
        for at, column in enumerate(c for c in columns if c.type in ("category", "boolean")):
            found += [Origin(column.name, "level")] * len(self.array(f"levels_{at}"))
        texts = Origin(", ".join(c.name for c in columns if c.type == "text"), "component")
        for part in ("bag", "encoder"):
            found += [texts] * len(self.parts[part].array("center")) if part in self.parts else []
        return found

    def named(self, batch: Batch) -> dict[str, Any]:
        return {name: batch.inputs[column] for column, name in self.schema.input_names().items()}

    def transform(self, inputs: Tensors) -> Tensors:
        numbers, categories, texts = _by_type(self.schema, inputs)
        blocks = [] if numbers is None else [self.parts["numbers"](numbers)]
        for at, keys in enumerate(categories):
            levels = self.array(f"levels_{at}")
            position, found = look_up(levels, keys)
            # Rare and unseen values have no level, and so all zeros.
            blocks.append(tf.one_hot(tf.where(found, position, -1), levels.shape[0]))
        features: Tensors = {}
        if texts:
            rows, keys = tokens(texts, self.schema.version)
            features = self.parts["bag"].weigh(
                rows, keys, tf.ones_like(rows, "float32"), tf.size(texts[0])
            )
            blocks.append(features["vector"])
        if "levels" in self.parts:
            features["levels"] = self.parts["levels"].numbers(categories)
        if "encoder" in self.parts:
            features["to_encode"] = _joined(texts)
        return {**features, "vector": tf.concat(blocks, axis=1)}


def _by_type(
    schema: Schema, inputs: Tensors
) -> tuple[tf.Tensor | None, list[tf.Tensor], list[tf.Tensor]]:
    """A matrix of numbers, each category's fingerprints, and the text columns."""
    numbers, categories, texts = [], [], []
    for column, name in zip(schema.columns, schema.input_names().values(), strict=True):
        values = inputs[name]
        if column.type == "number":
            numbers.append(values[:, None])
        elif column.type == "date":
            tidied = _tidied(values, column, schema.version)
            numbers.append(date_numbers(tidied, column, schema.version > 1))
        elif column.type == "text":
            texts.append(values)
        else:
            categories.append(fingerprints(_tidied(values, column, schema.version)))
    return tf.concat(numbers, axis=1) if numbers else None, categories, texts


def _tidied(values: tf.Tensor, column: Column, version: int) -> tf.Tensor:
    """One spelling for each value: case, spacing, "7.0" and words for missing, true and false."""

    def replace(words: Iterable[str], by: str) -> tf.Tensor:
        return tf.strings.regex_replace(values, f"^({'|'.join(map(re.escape, words))})$", by)

    values = tf.strings.strip(tf.strings.regex_replace(lowered(values, version), r"[\s\pZ]+", " "))
    values = tf.strings.regex_replace(values, r"^(-?\d+)\.0$", r"\1")
    values = replace(notation.MISSING_WORDS, "")
    if version > 1:
        values = tf.strings.regex_replace(values, r"(\pL)\.$", r"\1")
    for length in range(1, column.digits or 0):
        values = tf.strings.regex_replace(values, rf"^(\d{{{length}}})$", r"0\1")
    if column.type == "boolean":
        values = replace(notation.TRUE_WORDS, "true")
        values = replace(notation.FALSE_WORDS, "false")
    return values


def _frequent(keys: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(keys, return_counts=True)
    most = np.clip((counts >= 3).sum(), 1, _MAX_LEVELS)
    return np.sort(levels[np.argsort(-counts, kind="stable")[:most]])


def _joined(texts: list[tf.Tensor]) -> tf.Tensor:
    return tf.strings.join(texts, "\n")
