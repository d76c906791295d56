"""Features of tables: numbers, dates, categories and text, side by side.

Columns with the same type and format are stacked and go through the same ops, and each distinct
cell is parsed once. So the graph hardly grows with the width of the table.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.config import FeatureConfig
from keras_pubn.data import notation
from keras_pubn.data.schema import Column, Schema
from keras_pubn.data.store import Origin
from keras_pubn.errors import PUbNError
from keras_pubn.models.features.base import (
    Fitted,
    Preprocessor,
    Sampler,
    Tensors,
    as_tensor,
    gather,
    look_up,
)
from keras_pubn.models.features.encoders import TextEncoder
from keras_pubn.models.features.numbers import (
    FEATURES_PER_DATE,
    Numbers,
    date_features,
    parse_dates,
)
from keras_pubn.models.features.text import Bag, fingerprints, lowered, tokens

_EXAMPLE_CELLS = {
    "number": 0.0,
    "category": "",
    "boolean": "true",
    "date": "2024-01-31",
    "text": "some text",
}
_MAX_LEVELS = 200  # of one column, in the one-hot encoding
_FIT_ROWS = 20_000
# Rare words say more about a topic than plain IDF credits them with.
_IDF_POWER = 1.5


@keras.saving.register_keras_serializable("keras_pubn")
class TableFeatures(Preprocessor):
    """The preprocessor of tables.

    Its `vector` holds the numbers and dates, each category's frequent levels one-hot, the main
    components of the text, and an encoder's embedding of the text. The array `levels_N` has the
    sorted fingerprints of the frequent levels of category N.
    """

    @classmethod
    def fit(cls, schema: Schema, sample: Sampler, config: FeatureConfig) -> Self:
        """Learn ranks, levels and a vocabulary from a sample of the training rows."""
        unfitted = cls.holding({}, schema=schema.model_dump_json(), parts={})
        chunks = [unfitted.pack(batch.inputs, np.stack) for batch in sample(_FIT_ROWS)]
        inputs = {n: as_tensor(np.concatenate([chunk[n] for chunk in chunks])) for n in chunks[0]}
        numbers, categories, texts = unfitted._parse(inputs)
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
            parts["encoder"] = TextEncoder.fit(config, tf.strings.join(texts, "\n"))
        frequent, many = {}, {}
        for at, keys in enumerate([] if categories is None else categories.numpy().T):
            levels, counts = np.unique(keys, return_counts=True)
            most = np.clip((counts >= 3).sum(), 1, _MAX_LEVELS)
            frequent[f"levels_{at}"] = np.sort(levels[np.argsort(-counts, kind="stable")[:most]])
            if len(levels) > _MAX_LEVELS:
                many[f"keys_{at}"] = levels
        if many:
            parts["levels"] = Levels.holding(many)
        return cls.holding(frequent, schema=schema.model_dump_json(), parts=parts)

    def signature(self) -> dict[str, tf.TensorSpec]:
        kinds = [tf.float32 if c.type == "number" else tf.string for c in self.schema.columns]
        names = self.schema.input_names().values()
        return {n: tf.TensorSpec([None], kind, n) for n, kind in zip(names, kinds, strict=True)}

    def example(self) -> dict[str, Any]:
        names = self.schema.input_names()
        return {names[column.name]: _EXAMPLE_CELLS[column.type] for column in self.schema.columns}

    def origins(self) -> list[Origin]:
        columns, widths = self.schema.columns, {"number": 1, "date": FEATURES_PER_DATE}
        numbers = [c.name for c in columns for _ in range(widths.get(c.type, 0))]
        found = self.parts["numbers"].origins(numbers) if numbers else []
        for at, column in enumerate(c for c in columns if c.type in ("category", "boolean")):
            found += [Origin(column.name, "level")] * self.arrays[f"levels_{at}"].shape[0]
        texts = Origin(", ".join(c.name for c in columns if c.type == "text"), "component")
        for part in ("bag", "encoder"):
            found += [texts] * len(self.parts[part].array("center")) if part in self.parts else []
        return found

    @cached_property
    def groups(self) -> dict[str, list[Column]]:
        """The columns that are read in the same way, under a name for each such group."""
        groups = defaultdict(list)
        for c in self.schema.columns:
            groups[c.type, c.digits, c.date_order, c.latest_year, c.unit, c.log_scale].append(c)
        return {f"group_{at}": columns for at, columns in enumerate(groups.values())}

    def pack(self, inputs: dict[str, Any], stack: Callable[..., Any]) -> dict[str, Any]:
        """Stack each of the `groups` as a matrix of rows by columns."""
        return {
            name: stack([inputs[column.name] for column in columns], axis=1)
            for name, columns in self.groups.items()
        }

    def transform(self, inputs: Tensors) -> Tensors:
        numbers, categories, texts = self._parse(inputs)
        blocks = [] if numbers is None else [self.parts["numbers"](numbers)]
        if categories is not None:
            blocks.append(self._one_hot(categories))
        features: Tensors = {}
        if texts:
            rows, keys = tokens(texts, self.schema.version)
            counts = tf.ones_like(rows, "float32")
            features = self.parts["bag"].weigh(rows, keys, counts, tf.size(texts[0]))
            blocks.append(features["vector"])
        if "levels" in self.parts:
            features["levels"] = self.parts["levels"].numbers(categories)
        if "encoder" in self.parts:
            features["to_encode"] = tf.strings.join(texts, "\n")
        return {**features, "vector": tf.concat(blocks, axis=1)}

    def _parse(self, inputs: Tensors) -> tuple[Any, Any, list[tf.Tensor]]:
        """Return the numbers, the categories' fingerprints and the texts, in the schema's order.

        The first two are matrices, or None if the table has no such column.
        """
        places = {column.name: at for at, column in enumerate(self.schema.columns)}
        # For each type: the places of some columns in the schema, and their values.
        blocks: dict[str, list[tuple[np.ndarray, tf.Tensor]]] = defaultdict(list)
        for name, columns in self.groups.items():
            cells, column = inputs[name], columns[0]
            at = np.array([places[c.name] for c in columns])
            if column.type in ("number", "text"):
                blocks[column.type].append((at, cells))
                continue
            distinct, codes = tf.unique(tf.reshape(cells, [-1]))
            distinct = _normalized(distinct, column, self.schema.version)
            codes = tf.reshape(codes, [-1, len(columns)])
            if column.type == "date":
                parsed = gather(parse_dates(distinct, column, self.schema.version > 1), codes)
                features = tf.concat([date_features(one) for one in tf.unstack(parsed, axis=1)], 1)
                blocks["number"].append((at.repeat(FEATURES_PER_DATE), features))
            else:
                blocks["category"].append((at, gather(fingerprints(distinct), codes)))
        texts = tf.unstack(_in_order(blocks["text"]), axis=1) if blocks["text"] else []
        return _in_order(blocks["number"]), _in_order(blocks["category"]), texts

    def _one_hot(self, categories: tf.Tensor) -> tf.Tensor:
        """Encode all categories at once. A rare or unseen level gets only zeros."""
        known = [self.constant(f"levels_{at}") for at in range(categories.shape[1])]
        positions, found = _find_levels(known, categories)
        count = tf.shape(categories)[0]
        places = tf.stack([tf.range(count)[:, None] + 0 * positions, positions], axis=2)
        return tf.scatter_nd(places, tf.cast(found, "float32"), [count, sum(map(len, known))])


@keras.saving.register_keras_serializable("keras_pubn")
class Levels(Fitted):
    """Numbers all levels of the categories that have too many for one-hot encoding.

    The array `keys_N` has the sorted fingerprints of the levels of category N. The numbers run on
    from one category to the next, and an unseen level gets 0.
    """

    @property
    def size(self) -> int:
        return 1 + sum(keys.shape[0] for keys in self.arrays.values())

    def numbers(self, categories: tf.Tensor) -> tf.Tensor:
        """Number the levels, given the fingerprints of all of a table's categories."""
        columns = [int(name.removeprefix("keys_")) for name in self.arrays]
        known = [self.constant(name) for name in self.arrays]
        positions, found = _find_levels(known, tf.gather(categories, columns, axis=1))
        return tf.where(found, positions + 1, 0)


def _find_levels(known: list[np.ndarray], keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Look up column N of `keys` in `known[N]`, for all N at once.

    Returns:
        Each key's position in the concatenation of `known`, and whether it was found.
    """
    # A fingerprint fills 62 bits, but its rank among all of them leaves room for the column.
    distinct, ranks = np.unique(np.concatenate(known), return_inverse=True)
    offsets = np.arange(len(known)) * len(distinct)
    known_pairs = ranks + np.repeat(offsets, [len(levels) for levels in known])
    rank, is_known = look_up(distinct, tf.reshape(keys, [-1]))
    pairs = tf.reshape(tf.cast(rank, "int64"), [-1, len(known)]) + offsets
    positions, found = look_up(known_pairs, tf.reshape(pairs, [-1]))
    return tf.reshape(positions, [-1, len(known)]), tf.reshape(found & is_known, [-1, len(known)])


def _in_order(blocks: list[tuple[np.ndarray, tf.Tensor]]) -> tf.Tensor | None:
    """Join matrices side by side and sort their columns, by the places given with each matrix."""
    if not blocks:
        return None
    places, matrices = zip(*blocks, strict=True)
    order = np.argsort(np.concatenate(places), kind="stable")
    return tf.gather(tf.concat(matrices, axis=1), order, axis=1)


def _normalized(values: tf.Tensor, column: Column, version: int) -> tf.Tensor:
    """Give each value one spelling: case, spacing, "7.0", and words for missing, true and false."""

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
