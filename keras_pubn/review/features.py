"""From a review's rows to its `Matrices`, with no TensorFlow and no labels.

    matrices, legend = features.make(rows.schema, rows.source, len(rows.roles))

`rows` is a `Collection` or a `Task`, labeled rows included. When rows are added, make both again
from all the rows: the columns change, so nothing that was computed from the old ones holds.

After a training, pass the run's own vectors as `trained`, with the column behind each entry
(`Origin.column`, or none). They are kept, since they may hold an encoder's embedding.

    ranker = ranking.fit(pool, matrices, known, legend.about(TEXT) if TEXT else None)
    ranked = ranking.rank(pool, matrices, known, ranker)
    words, columns = ranker.reasons(row, its_cells, legend)
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse, special
from sklearn.utils.extmath import randomized_svd

from keras_pubn.data.notation import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS, corrupt_image, name_key
from keras_pubn.data.sampling import some
from keras_pubn.data.schema import Batch, Column, Schema, Source
from keras_pubn.errors import PUbNError
from keras_pubn.models.features.plain import with_flat_vectors
from keras_pubn.review.cells import as_the_model_sees
from keras_pubn.review.pool import Matrices
from keras_pubn.review.terms import Vocabulary, of_length_one

_FIT_ROWS = 20_000
_COMPONENTS, _COMPONENT_ROWS, _COMPONENT_TERMS = 32, 3000, 10_000
_MOST_LEVELS, _LEAST_LEVEL_ROWS = 200, 3
_MOST_DENSE_COLUMNS = 2000  # A sparse array with more is read as terms.
_IMAGE_SIDE = 32
_TRUTHS = dict.fromkeys(TRUE_WORDS, "true") | dict.fromkeys(FALSE_WORDS, "false")


@dataclass(frozen=True)
class Legend:
    """What the columns of the matrices stand for."""

    columns: Sequence[str] = ()  # the heading behind each entry of a vector, or ""
    texts: Sequence[str] = ()  # the headings of the text columns
    vocabulary: Vocabulary | None = None

    def about(self, text: str) -> sparse.csr_array:
        """A description of what is sought, as a row of terms."""
        if self.vocabulary is None:
            raise PUbNError(
                "--about needs text to compare with, and these rows have none. Give a row that "
                "is positive with --positives or --label."
            )
        if not (terms := self.vocabulary.describe(text)).nnz:
            raise PUbNError(
                f"No word of --about {text!r} is in the rows. Use the words that they would use."
            )
        return terms

    def as_arrays(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {n: np.array(getattr(self, n), str) for n in ("columns", "texts")}
        if self.vocabulary:
            arrays |= {"keys": self.vocabulary.keys, "idf": self.vocabulary.idf}
        return arrays

    @classmethod
    def of(cls, saved: dict[str, Any] | None) -> Self:
        """A review from before there were legends gets an empty one, and so gives no reasons."""
        if not saved:
            return cls()
        vocabulary = Vocabulary(saved["keys"], saved["idf"]) if "keys" in saved else None
        return cls(saved["columns"].tolist(), saved["texts"].tolist(), vocabulary)


class _Block(NamedTuple):
    """Some entries of every row's vector."""

    columns: list[str]
    of: Callable[[Batch], np.ndarray]


def make(
    schema: Schema,
    source: Source,
    size: int,
    trained: tuple[np.ndarray, Sequence[str]] | None = None,
) -> tuple[Matrices, Legend]:
    """Scales and vocabulary come from a sample. All rows are then read once, a batch at a time."""
    texts = [column.name for column in schema.columns if column.type == "text"]
    is_needed = schema.kind != "images" and (texts or not trained)
    sample = list(source(some(np.arange(size), _FIT_ROWS))) if is_needed else []
    vocabulary = Vocabulary.fit([b.inputs[n] for n in texts] for b in sample) if texts else None
    is_bag = schema.kind == "array" and not trained and _is_bag(sample[0].inputs["x"])
    blocks = [] if trained or is_bag else _blocks(schema, sample)
    del sample

    dense, scattered = [], []
    for batch in source(None) if blocks or texts or is_bag else ():
        if blocks:
            dense.append(np.hstack([block.of(batch) for block in blocks], dtype="float16"))
        if vocabulary:
            scattered.append(vocabulary.weigh([batch.inputs[name] for name in texts]))
        elif is_bag:
            scattered.append(_bag(batch.inputs["x"]))
    terms = sparse.vstack(scattered, "csr") if scattered else None
    del scattered

    if trained:
        headings = {c.name: c.heading for c in schema.columns if c.type != "text"}
        vectors, columns = trained[0], [headings.get(name, "") for name in trained[1]]
    else:
        parts, columns = [np.vstack(dense)] if dense else [], [n for b in blocks for n in b.columns]
        vectors = np.hstack(parts if terms is None else [*parts, _components(terms)])
    columns += [""] * (vectors.shape[1] - len(columns))
    return Matrices(vectors, terms, schema.is_text or is_bag), Legend(columns, texts, vocabulary)


def _blocks(schema: Schema, sample: list[Batch]) -> list[_Block]:
    if schema.kind == "images":
        return [_Block([], _edges_and_colors)]
    if schema.kind == "array":
        names = [f"x{at}" for at in range(np.prod(schema.shape))]
        return [_ranks(names, lambda batch: _flat(batch.inputs["x"]), sample)]
    return [_of_column(column, sample) for column in schema.columns if column.type != "text"]


def _of_column(column: Column, sample: list[Batch]) -> _Block:
    if column.type == "number":
        return _ranks([column.heading], lambda batch: batch.inputs[column.name][:, None], sample)
    if column.type == "date":
        return _ranks([column.heading] * 4, lambda b: _date_parts(b.inputs[column.name]), sample)
    return _levels(column, sample)


def _ranks(names: list[str], read: Callable[[Batch], np.ndarray], sample: list[Batch]) -> _Block:
    """Numbers as the normal quantiles of their ranks, then a flag for each column with gaps."""
    seen = [np.sort(values[~np.isnan(values)]) for values in np.vstack([*map(read, sample)]).T]
    gapped = [at for at, values in enumerate(seen) if len(values) < sum(map(len, sample))]

    def of(batch: Batch) -> np.ndarray:
        values = read(batch)
        shares = [
            (known.searchsorted(own) + known.searchsorted(own, "right") + 1) / (2 * len(known) + 2)
            for known, own in zip(seen, values.T, strict=True)
        ]
        gaps = np.isnan(values)
        return np.hstack([np.where(gaps, 0, special.ndtri(np.transpose(shares))), gaps[:, gapped]])

    return _Block([*names, *(names[at] for at in gapped)], of)


def _levels(column: Column, sample: list[Batch]) -> _Block:
    """A flag for each frequent value."""
    same = dict.fromkeys(MISSING_WORDS, "") | (_TRUTHS if column.type == "boolean" else {})

    def read(batch: Batch) -> np.ndarray:
        numbers, distinct = pd.factorize(batch.inputs[column.name])
        keys = (name_key(cell).removesuffix(".0") for cell in distinct)
        return np.array([same.get(key, key) for key in keys], object)[numbers]

    counts = pd.Series(np.concatenate([*map(read, sample)])).value_counts()
    levels = counts.index[: np.clip((counts >= _LEAST_LEVEL_ROWS).sum(), 1, _MOST_LEVELS)]
    return _Block(
        [column.heading] * len(levels),
        lambda batch: levels.get_indexer(read(batch))[:, None] == np.arange(len(levels)),
    )


def _date_parts(cells: np.ndarray) -> np.ndarray:
    dates = pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", errors="coerce"))
    parts = dates.to_julian_date(), dates.dayofyear, dates.dayofweek, dates.hour
    return np.column_stack(parts).astype(float)


def _flat(x: Any) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x.reshape(len(x), -1)


def _is_bag(x: Any) -> bool:
    return sparse.issparse(x) and x.shape[1] > _MOST_DENSE_COLUMNS


def _bag(x: Any) -> sparse.csr_array:
    rows = sparse.csr_array(x, copy=True)
    rows.data = np.arcsinh(np.nan_to_num(rows.data))
    return of_length_one(rows)


def _components(terms: sparse.csr_array) -> np.ndarray:
    """The main directions of the terms, as trees and distances need them."""
    sample = terms[some(np.arange(terms.shape[0]), _COMPONENT_ROWS)]
    frequency = np.bincount(sample.indices, minlength=terms.shape[1])
    common = np.argsort(-frequency, kind="stable")[:_COMPONENT_TERMS]
    count = min(_COMPONENTS, sample.shape[0], len(common))
    axes = np.zeros((terms.shape[1], count), "float32")
    axes[common] = randomized_svd(sample[:, common], count, n_iter=2, random_state=0)[2].T
    points = terms @ axes
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
    return ((points - points.mean(axis=0)) * np.sqrt(count)).astype("float16")


def _edges_and_colors(batch: Batch) -> np.ndarray:
    if "pixels" in batch.inputs:
        images = [_small(Image.fromarray(_squeezed(pixels))) for pixels in batch.inputs["pixels"]]
    else:
        images = [*map(_decoded, batch.inputs["image_bytes"], batch.files or batch.ids)]
    return with_flat_vectors({"pixels": np.array(images)})["vector"]


def _squeezed(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _decoded(content: bytes, name: Any) -> np.ndarray:
    try:
        image = Image.open(BytesIO(content))
        image.draft("RGB", (2 * _IMAGE_SIDE, 2 * _IMAGE_SIDE))
        return _small(image)
    except (OSError, SyntaxError, ValueError):
        raise corrupt_image(str(name)) from None


def _small(image: Image.Image) -> np.ndarray:
    size = _IMAGE_SIDE, _IMAGE_SIDE
    return np.asarray(as_the_model_sees(image).resize(size, Image.Resampling.BILINEAR))
