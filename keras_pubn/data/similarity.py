"""Comparing rows: a hash for equal rows, and distances and chances for nearly equal ones.

The *surprise* of a match is −ln of the chance that an unrelated row would match as well, in nats.
It takes the columns as independent, so it adds up over them. Among n rows, a match with a
surprise far above ln n is no coincidence.
"""

import itertools
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.data.store import Features, FeatureStore, Origin

_BATCH_BYTES = 4 << 20
_MOST_COORDINATES = 32 << 20  # of all points together
_DIMENSIONS = (32, 384)  # the least and the most to which wide points are projected
_TERM_BUCKETS = 256
_THUMBNAIL_SIDE = 16
# A changed category counts for little, so that rows do not look isolated merely by their levels.
_LEVEL_WEIGHT = 0.25
_TEXT_WEIGHT = 0.7
_NATS_PER_TERM = 2.5


def hash_rows(rows: Any) -> np.ndarray:
    """Return a 64-bit hash of each row's bytes. Hashes are stored, so they must never change.

    Args:
        rows: An array of numbers, a sparse matrix, or an iterable of `bytes`.
    """
    if sparse.issparse(rows):
        matrix = sparse.csr_array(rows)
        spans = itertools.pairwise(matrix.indptr)
        rows = (matrix.indices[a:b].tobytes() + matrix.data[a:b].tobytes() for a, b in spans)
    contents = (row if isinstance(row, bytes) else row.tobytes() for row in rows)
    return np.frombuffer(b"".join(blake2b(c, digest_size=8).digest() for c in contents), "<u8")


def pair_equal(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Pair equal keys one to one, in their order, and return each key's place in `others`, or −1.

    >>> pair_equal(np.array([7, 5, 7, 7]), np.array([7, 7, 5])).tolist()
    [0, 2, 1, -1]
    """

    def with_occurrence(values: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([values, pd.Series(values).groupby(values).cumcount()])

    return with_occurrence(others).get_indexer(with_occurrence(keys))


def column_surprise(seen: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the surprise of finding a value from `low` to `high`, for each row and column.

    Args:
        seen: A sample of each column's values, of shape (columns, sample), with each row sorted.
        low: The lower bounds, of shape (rows, columns).
        high: The upper bounds, of the same shape.
    """
    counts = np.empty(low.shape)
    for at, column in enumerate(seen):
        counts[:, at] = column.searchsorted(high[:, at], "right") - column.searchsorted(low[:, at])
    return np.log(seen.shape[1] / np.maximum(counts, 1))


class RowSimilarity:
    """Compares the rows of a feature store by their numbers, categories, words or pixels.

    Rank features are left out, because they blow up a little noise on tied values. So are a text's
    components, which lose the rare words.

    Args:
        store: The features of all rows.
        origins: The column and kind of each entry of the feature "vector", or an empty list.
        seed: The seed of the sample from which chances are judged, and of the projection.
    """

    def __init__(self, store: FeatureStore, origins: list[Origin], seed: int) -> None:
        self._store, self._seed = store, seed
        size = min(store.rows, int(np.clip(_BATCH_BYTES // store.row_bytes, 200, 2000)))
        sample = store.take(np.sort(np.random.default_rng(seed).choice(store.rows, size, False)))
        width = sample["vector"][0].size if "vector" in sample else 0
        if len(origins) != width:
            origins = [Origin("", "component" if "terms" in sample else "score")] * width
        kinds = np.array([origin.kind for origin in origins], str)
        is_number = (kinds == "score") | ((kinds == "component") & ("terms" not in sample))
        self._numbers = np.flatnonzero(is_number)
        self._levels = np.flatnonzero((kinds == "level") | (kinds == "gap"))
        # A product with this matrix turns each category's one-hot levels into one code.
        column = pd.factorize(np.array([str(origins[at]) for at in self._levels], object))[0]
        places = np.arange(len(column))
        shape = (len(column), column.max(initial=-1) + 1)
        self._coding = sparse.csr_array((places + 1.0, (places, column)), shape)

        numbers, levels = self._numbers_and_levels(sample)
        self._center, spread = numbers.mean(axis=0), numbers.std(axis=0)
        # A column that is nearly always the same must not outweigh the others where it is not.
        typical = np.median(spread[spread > 0]) if spread.any() else 1
        self._scale = np.where(spread > 0, spread, typical)
        if any(origin.column for origin in origins) and (kinds == "score").any():
            self._scale = np.ones_like(spread)  # Scores are standardised already.
        distinct = np.unique(self._hashes(sample), return_index=True)[1]
        self._seen_numbers = np.sort(numbers[distinct].T, axis=1)
        self._seen_levels = np.sort((levels[distinct] @ self._coding).T, axis=1)
        self._seen_patterns = np.sort(hash_rows(levels[distinct]))[None]

    def hashes_and_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a hash for each row, and a point whose distances say how alike rows are.

        Wide points are projected with random signs, which keeps their distances (Achlioptas, 2003,
        "Database-friendly random projections").
        """
        store, projection = self._store, None
        width = self._points(store.take(np.arange(1))).shape[1]
        kept = min(width, int(np.clip(_MOST_COORDINATES // store.rows, *_DIMENSIONS)))
        if kept < width:
            signs = np.array([-1, 1], "float32") / kept**0.5
            projection = np.random.default_rng(self._seed).choice(signs, (width, kept))
        hashes, points = np.empty(store.rows, "uint64"), np.empty((store.rows, kept), "float32")
        rows = slice(0, 0)
        for features in store.chunks(np.arange(store.rows)):
            wide = self._points(features)
            rows = slice(rows.stop, rows.stop + len(wide))
            hashes[rows] = self._hashes(features)
            points[rows] = wide if projection is None else wide @ projection
        return hashes, points

    def surprise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the surprise of each of `rows` being as like its one of `others` as it is."""
        take, step = self._store.take, max(1, _BATCH_BYTES // self._store.row_bytes)
        nats = np.empty(len(rows))
        for start in range(0, len(rows), step):
            batch = slice(start, start + step)
            nats[batch] = self._surprise(take(rows[batch]), take(others[batch]))
        return nats

    def _numbers_and_levels(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        count = len(next(iter(features.values())))
        vector = features.get("vector", np.empty((count, 0), "float32")).reshape(count, -1)
        numbers = vector.take(self._numbers, axis=1)
        return np.where(np.isfinite(numbers), numbers, 0), vector.take(self._levels, axis=1)

    def _hashes(self, features: Features) -> np.ndarray:
        if "pixels" in features:
            return hash_rows(features["pixels"])
        parts = list(self._numbers_and_levels(features))
        if "terms" in features:
            parts += [features["terms"], features["weights"].round(3)]
        return hash_rows(np.hstack(parts, dtype="float32") + 0)  # Adding 0 turns −0 into 0.

    def _points(self, features: Features) -> np.ndarray:
        if "pixels" in features:
            return _thumbnails(features["pixels"])
        numbers, levels = self._numbers_and_levels(features)
        blocks = [(numbers - self._center) / self._scale, _LEVEL_WEIGHT * levels]
        if "terms" in features:
            blocks.append(_TEXT_WEIGHT * _hashed_terms(features))
        return np.hstack(blocks, dtype="float32")

    def _surprise(self, one: Features, other: Features) -> np.ndarray:
        if "pixels" in one:  # Only images of one flat colour are alike by chance.
            return np.where(_thumbnails(one["pixels"]).any(axis=1), np.inf, 0)
        numbers, levels = self._numbers_and_levels(one)
        other_numbers, other_levels = self._numbers_and_levels(other)
        apart = np.abs(numbers - other_numbers) / self._scale
        usual = np.sqrt((apart**2).sum(axis=1, keepdims=True) / max(apart.shape[1], 1))
        radius = np.maximum(apart, usual) * self._scale
        nats = column_surprise(self._seen_numbers, numbers - radius, numbers + radius).sum(axis=1)
        # Levels say much about the numbers beside them, so there they count half.
        nats += self._surprise_of_levels(levels, other_levels) / (2 if numbers.shape[1] else 1)
        if "terms" in one:
            cosine = (_hashed_terms(one) * _hashed_terms(other)).sum(axis=1).clip(0, 1)
            terms = np.minimum(*(np.count_nonzero(f["weights"], axis=1) for f in (one, other)))
            nats += _NATS_PER_TERM * terms * cosine**2
        return nats

    def _surprise_of_levels(self, levels: np.ndarray, others: np.ndarray) -> np.ndarray:
        codes = levels @ self._coding
        same = codes == others @ self._coding
        # Any one of the columns could have been the one that differs, which makes a match likelier.
        penalty = np.log(max(codes.shape[1], 1))
        nats = np.where(same, column_surprise(self._seen_levels, codes, codes), -penalty).sum(1)
        # Columns depend on each other, which shows where the sample has a whole pattern repeatedly.
        pattern = hash_rows(levels)[:, None]
        jointly = column_surprise(self._seen_patterns, pattern, pattern)[:, 0]
        is_common = jointly < np.log(self._seen_patterns.size / 2.5)
        return np.where(is_common, np.minimum(jointly, nats), nats)


def _hashed_terms(features: Features) -> np.ndarray:
    """Return unit vectors of term weights, by feature hashing (Weinberger et al., 2009)."""
    terms, weights = features["terms"], features["weights"]
    hashes = pd.util.hash_array(terms.ravel()).reshape(terms.shape)
    cells = (hashes % _TERM_BUCKETS).astype(int) + _TERM_BUCKETS * np.arange(len(terms))[:, None]
    signed = np.where(hashes >> 63, weights, -weights)
    sums = np.bincount(cells.ravel(), signed.ravel(), len(terms) * _TERM_BUCKETS)
    return _unit(sums.reshape(len(terms), -1))


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Return small, flattened versions of images, without their brightness and contrast."""
    small = pixels.astype("float32")
    for axis in (1, 2):
        side = small.shape[axis]
        starts = np.unique(np.arange(_THUMBNAIL_SIDE) * side // _THUMBNAIL_SIDE)
        sizes = np.diff(starts, append=side).astype("float32").reshape(-1, *[1] * (3 - axis))
        small = np.add.reduceat(small, starts, axis) / sizes
    flat = small.reshape(len(small), -1)
    return _unit(flat - flat.mean(axis=1, keepdims=True))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
