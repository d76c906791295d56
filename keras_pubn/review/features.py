"""The features by which a review ranks its rows, made without TensorFlow and without labels.

Each row gets a dense *vector* for trees, and its text gets sparse *terms* for a linear model. When
rows are added, the features of all rows are made again, since their columns change.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse, special
from sklearn.preprocessing import OneHotEncoder, normalize
from sklearn.utils.extmath import randomized_svd

from keras_pubn.data.notation import corrupt_image, name_key
from keras_pubn.data.schema import Batch, Column, Schema, Source
from keras_pubn.errors import PUbNError
from keras_pubn.groups import subsample
from keras_pubn.models.features.plain import with_flat_vectors
from keras_pubn.review import cells
from keras_pubn.review.store import Store
from keras_pubn.review.terms import Vocabulary

Encoder = Callable[[Batch], np.ndarray]  # gives some entries of each row's vector

_FIT_ROWS = 20_000
_COMPONENTS, _COMPONENT_ROWS, _COMPONENT_TERMS = 32, 3000, 10_000
_MOST_LEVELS, _LEAST_LEVEL_ROWS = 200, 3
_MOST_DENSE_COLUMNS = 2000  # A sparse array with more is taken as terms.
_IMAGE_SIZE = 32, 32


@dataclass(frozen=True)
class RowFeatures:
    """The features of every row of a corpus."""

    vectors: np.ndarray
    terms: sparse.csr_array | None = None
    is_text: bool = False  # whether the terms alone rank the rows
    names: Sequence[str] = ()  # the user's column behind each of a vector's first entries, or ""
    text_columns: Sequence[str] = ()
    vocabulary: Vocabulary | None = None

    @classmethod
    def load(cls, store: Store) -> Self:
        """Read a store's features. If it has no names for them, the ranking gives no reasons."""
        vectors, terms = store.features()
        saved = next(iter(store.arrays("legend")), {})
        names, texts = (list(map(str, saved.get(key, ()))) for key in ("columns", "texts"))
        vocabulary = Vocabulary(saved["keys"], saved["idf"]) if "keys" in saved else None
        return cls(vectors, terms, store.metadata.is_text, names, texts, vocabulary)

    def save(self, store: Store, vectors: Iterable[np.ndarray] | None = None) -> None:
        """Write them to a store. Chunks of other `vectors` may take the place of their own."""
        store.save_features(vectors or [self.vectors], self.terms)
        saved = {"columns": np.array(self.names, str), "texts": np.array(self.text_columns, str)}
        if self.vocabulary:
            saved |= {"keys": self.vocabulary.hashes, "idf": self.vocabulary.idf}
        store.save_arrays("legend", [saved])

    def query(self, description: str) -> sparse.csr_array:
        """Return the text of --about as one row of terms, or refuse it if it can match nothing."""
        if self.vocabulary is None:
            raise PUbNError(
                "--about needs text to compare with, and these rows have none. Give a row that "
                "is positive with --positives or --label."
            )
        if not (terms := self.vocabulary.expand_query(description)).nnz:
            raise PUbNError(
                f"No word of --about {description!r} is in the rows. Use the words that they "
                "would use."
            )
        return terms


def make(schema: Schema, source: Source, size: int, only_terms: bool = False) -> RowFeatures:
    """Fit the encoders on a sample of the rows, and then encode all rows a batch at a time.

    Args:
        schema: The rows' columns and their types.
        source: Reads the rows, labeled or not.
        size: How many rows there are.
        only_terms: Leave the vectors empty, because a training brings its own.
    """
    texts = [column.name for column in schema.columns if column.type == "text"]
    if only_terms and not texts:
        return RowFeatures(np.zeros((size, 0)))
    sample = [] if schema.kind == "images" else list(source(subsample(np.arange(size), _FIT_ROWS)))
    vocabulary = Vocabulary.fit([b.inputs[n] for n in texts] for b in sample) if texts else None
    x = sample[0].inputs["x"] if schema.kind == "array" else np.empty((0, 0))
    is_bag = sparse.issparse(x) and x.shape[1] > _MOST_DENSE_COLUMNS
    encoders, names = ([], []) if only_terms or is_bag else _fit_encoders(schema, sample)
    batches = sample if sample and size <= _FIT_ROWS else source(None)
    del sample

    dense, parts = [], []
    for batch in batches:
        encoded = [encode(batch) for encode in encoders] or [np.zeros((len(batch), 0))]
        dense.append(np.hstack(encoded, dtype="float16"))
        if vocabulary:
            parts.append(vocabulary.transform([batch.inputs[name] for name in texts]))
        elif is_bag:
            parts.append(_bag_as_terms(batch.inputs["x"]))
    vectors, terms = np.vstack(dense), sparse.vstack(parts, "csr") if parts else None
    if terms is not None and encoders:  # Trees that saw only the other columns would add noise.
        vectors = np.hstack([vectors, _latent_semantics(terms)])
    return RowFeatures(vectors, terms, schema.is_text or is_bag, names, texts, vocabulary)


def _fit_encoders(schema: Schema, sample: list[Batch]) -> tuple[list[Encoder], list[str]]:
    """Encoders for all but text, and the user's column behind each entry that they give."""
    if schema.kind == "images":
        return [_edges_and_colors], []
    numeric = [column for column in schema.columns if column.type in ("number", "date")]
    categorical = [column for column in schema.columns if column.type in ("category", "boolean")]
    names = [c.heading for c in numeric for _ in range(4 if c.type == "date" else 1)]
    if schema.kind == "array":
        names = [f"x{at}" for at in range(np.prod(schema.shape))]
    encoders: list[Encoder] = []
    if names:
        seen = np.vstack([_numbers(batch, numeric) for batch in sample])
        known = [np.sort(column[~np.isnan(column)]) for column in seen.T]
        gapped = np.flatnonzero(np.isnan(seen).any(axis=0))
        encoders.append(lambda batch: _normal_scores(_numbers(batch, numeric), known, gapped))
        names += [names[at] for at in gapped]
    if categorical:
        one_hot = OneHotEncoder(
            min_frequency=_LEAST_LEVEL_ROWS,
            max_categories=_MOST_LEVELS,
            handle_unknown="infrequent_if_exist",
            sparse_output=False,
            dtype="float32",
            feature_name_combiner=lambda heading, level: heading,
        ).fit(np.vstack([_categories(batch, categorical) for batch in sample]))
        encoders.append(lambda batch: one_hot.transform(_categories(batch, categorical)))
        names += list(one_hot.get_feature_names_out([c.heading for c in categorical]))
    return encoders, names


def _normal_scores(values: np.ndarray, known: list[np.ndarray], gapped: np.ndarray) -> np.ndarray:
    """Normal quantiles of the ranks among each column's `known` values, and flags for gaps.

    Ties get their middle rank. `QuantileTransformer` puts a tied minimum such as 0 far out, and
    random trees then split on little else.
    """
    shares = [
        (seen.searchsorted(column) + seen.searchsorted(column, "right") + 1) / (2 * len(seen) + 2)
        for seen, column in zip(known, values.T, strict=True)
    ]
    gaps = np.isnan(values)
    return np.hstack([np.where(gaps, 0, special.ndtri(np.transpose(shares))), gaps[:, gapped]])


def _numbers(batch: Batch, columns: list[Column]) -> np.ndarray:
    """The numbers of a table's columns, with four for a date, or else an array's values."""
    if not columns:
        x = batch.inputs["x"]
        return x.toarray() if sparse.issparse(x) else x.reshape(len(x), -1)
    parts = []
    for column in columns:
        values = batch.inputs[column.name]
        if column.type == "date":
            dates = pd.DatetimeIndex(pd.to_datetime(values, format="ISO8601", errors="coerce"))
            parts += [dates.to_julian_date(), dates.dayofyear, dates.dayofweek, dates.hour]
        else:
            parts.append(values)
    return np.column_stack(parts).astype(float)


def _categories(batch: Batch, columns: list[Column]) -> np.ndarray:
    """The cells of these columns, in one spelling for each value."""
    parts = []
    for column in columns:
        codes, distinct = pd.factorize(batch.inputs[column.name])
        spell = cells.normalize if column.type == "boolean" else name_key
        parts.append(np.array(list(map(spell, distinct)), object)[codes])
    return np.column_stack(parts)


def _bag_as_terms(x: Any) -> sparse.csr_array:
    rows = sparse.csr_array(x, copy=True)
    rows.data = np.arcsinh(np.nan_to_num(rows.data))
    return normalize(rows, copy=False)


def _latent_semantics(terms: sparse.csr_array) -> np.ndarray:
    """The rows' coordinates along the first singular vectors of the most common terms."""
    sample = terms[subsample(np.arange(terms.shape[0]), _COMPONENT_ROWS)]
    frequency = np.bincount(sample.indices, minlength=terms.shape[1])
    common = np.argsort(-frequency, kind="stable")[:_COMPONENT_TERMS]
    axes = randomized_svd(sample[:, common], _COMPONENTS, n_iter=2, random_state=0)[2]
    return normalize(terms[:, common] @ axes.T).astype("float16")


def _edges_and_colors(batch: Batch) -> np.ndarray:
    if "pixels" in batch.inputs:
        arrays = (p[..., 0] if p.shape[2] == 1 else p for p in batch.inputs["pixels"])
        images = [_thumbnail(Image.fromarray(array)) for array in arrays]
    else:
        images = list(map(_decode, batch.inputs["image_bytes"], batch.files or batch.ids))
    return with_flat_vectors({"pixels": np.array(images)})["vector"]


def _decode(content: bytes, name: Any) -> np.ndarray:
    try:
        image = Image.open(BytesIO(content))
        image.draft("RGB", (2 * _IMAGE_SIZE[0], 2 * _IMAGE_SIZE[1]))  # A JPEG then decodes faster.
        return _thumbnail(image)
    except (OSError, SyntaxError, ValueError):
        raise corrupt_image(str(name)) from None


def _thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(cells.as_rgb(image).resize(_IMAGE_SIZE, Image.Resampling.BILINEAR))
