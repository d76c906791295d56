"""Rows as short points whose distances tell copies apart, and how unlikely a likeness is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.data.store import Features, FeatureStore, Origin

_SAMPLE_VALUES = 1 << 20
_SKETCH_VALUES = 32 << 20
_WIDTHS = (32, 384)
_TERM_BUCKETS = 256
_THUMBNAIL_SIDE = 16
# A changed category counts for little, so that rows do not look isolated merely by their levels.
_LEVEL_WEIGHT = 0.25
_TEXT_WEIGHT = 0.7
_NATS_PER_TERM = 2.5


class Likeness:
    """What is compared of a store's rows, and what a sample says of chance.

    Ranks are left out, because they blow up a little noise on tied values. So are a text's
    components, which lose the rare words.
    """

    def __init__(self, store: FeatureStore, origins: list[Origin], seed: int) -> None:
        self._store, generator = store, np.random.default_rng(seed)
        size = min(store.rows, int(np.clip(4 * _SAMPLE_VALUES // store.row_bytes, 200, 2000)))
        sample = store.take(np.sort(generator.choice(store.rows, size, replace=False)))
        width = sample["vector"][0].size if "vector" in sample else 0
        if len(origins) != width:
            origins = [Origin("", "component" if "terms" in sample else "score")] * width
        kinds = np.array([origin.kind for origin in origins], str)
        is_number = (kinds == "score") | ((kinds == "component") & ("terms" not in sample))
        self._numbers = np.flatnonzero(is_number)
        self._levels = np.flatnonzero((kinds == "level") | (kinds == "gap"))
        # Each category's levels as one code, by a product with this matrix.
        column = pd.factorize(np.array([str(origins[at]) for at in self._levels], object))[0]
        places = np.arange(len(column))
        shape = (len(column), column.max(initial=-1) + 1)
        self._coding = sparse.csr_array((places + 1.0, (places, column)), shape)

        numbers, levels = self._columns(sample)
        self._center, spread = numbers.mean(axis=0), numbers.std(axis=0)
        # A column that is nearly always the same must not outweigh the others where it is not.
        typical = np.median(spread[spread > 0]) if spread.any() else 1
        self._scale = np.where(spread > 0, spread, typical)
        if any(origin.column for origin in origins) and (kinds == "score").any():
            self._scale = np.ones_like(spread)  # Scores are standardised already.
        distinct = np.unique(self.digests(sample), return_index=True)[1]
        self._seen_numbers = np.sort(numbers[distinct].T, axis=1)
        self._seen_levels = np.sort((levels[distinct] @ self._coding).T, axis=1)
        self._seen_patterns = np.sort(row_digests(levels[distinct]))[None]

    def _columns(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        count = len(next(iter(features.values())))
        vector = features.get("vector", np.empty((count, 0), "float32")).reshape(count, -1)
        numbers = vector.take(self._numbers, axis=1)
        return np.where(np.isfinite(numbers), numbers, 0), vector.take(self._levels, axis=1)

    def digests(self, features: Features) -> np.ndarray:
        """A number for each row that only equal rows share."""
        parts = [*self._columns(features), *(features.get(k) for k in ("terms", "pixels"))]
        if "weights" in features:
            parts.append(features["weights"].round(3))
        flat = [part.reshape(len(part), -1) for part in parts if part is not None and part.size]
        return row_digests(np.hstack(flat, dtype="float32"))

    def points(self, features: Features) -> np.ndarray:
        if "pixels" in features:
            return _thumbnails(features["pixels"])
        numbers, levels = self._columns(features)
        blocks = [(numbers - self._center) / self._scale, _LEVEL_WEIGHT * levels]
        if "terms" in features:
            blocks.append(_TEXT_WEIGHT * _folded(features["terms"], features["weights"]))
        return np.hstack(blocks, dtype="float32")

    def surprise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """−ln of the chance that a row of independent columns is as like each row as its other."""
        step = max(1, 4 * _SAMPLE_VALUES // self._store.row_bytes)
        pairs = [(rows[at : at + step], others[at : at + step]) for at in range(0, len(rows), step)]
        return np.concatenate([[], *(self._surprise(*map(self._store.take, p)) for p in pairs)])

    def _surprise(self, one: Features, other: Features) -> np.ndarray:
        if "pixels" in one:
            return np.where(_thumbnails(one["pixels"]).any(axis=1), np.inf, 0)
        (numbers, levels), (other_numbers, other_levels) = map(self._columns, (one, other))
        apart = np.abs(numbers - other_numbers) / self._scale
        usual = np.sqrt((apart**2).sum(axis=1, keepdims=True) / max(apart.shape[1], 1))
        reach = np.maximum(apart, usual) * self._scale
        nats = _rarity(self._seen_numbers, numbers - reach, numbers + reach).sum(axis=1)
        codes = levels @ self._coding
        same = codes == other_levels @ self._coding
        # A level that differs could have been any of them, which makes the rest likelier.
        either = np.log(max(codes.shape[1], 1))
        by_level = np.where(same, _rarity(self._seen_levels, codes, codes), -either).sum(axis=1)
        # Levels often come together, which shows where the sample has all of them several times.
        pattern = row_digests(levels)[:, None]
        together = _rarity(self._seen_patterns, pattern, pattern)[:, 0]
        common = together < np.log(self._seen_patterns.size / 2.5)
        by_level = np.where(common, np.minimum(together, by_level), by_level)
        # Levels also say much about the numbers beside them, so there they count half.
        nats += by_level / 2 if numbers.shape[1] else by_level
        if "terms" in one:
            mine, theirs = (_folded(f["terms"], f["weights"]) for f in (one, other))
            terms = np.minimum(*(np.count_nonzero(f["weights"], axis=1) for f in (one, other)))
            nats += _NATS_PER_TERM * terms * (mine * theirs).sum(axis=1).clip(0, 1) ** 2
        return nats


@dataclass(frozen=True)
class Sketch:
    digests: np.ndarray
    points: np.ndarray


def sketch_of(store: FeatureStore, likeness: Likeness, seed: int) -> Sketch:
    """One pass over the store. Wide points are projected at random, which keeps distances."""
    width = likeness.points(store.take(np.arange(1))).shape[1]
    kept = min(width, int(np.clip(_SKETCH_VALUES // store.rows, *_WIDTHS)))
    projection = None
    if kept < width:
        signs = np.random.default_rng(seed).choice(np.array([-1, 1], "float32"), (width, kept))
        projection = signs / kept**0.5
    digests, points = np.empty(store.rows, "uint64"), np.empty((store.rows, kept), "float32")
    start = 0
    for features in store.chunks(np.arange(store.rows)):
        full = likeness.points(features)
        rows = slice(start, start := start + len(full))
        digests[rows] = likeness.digests(features)
        points[rows] = full if projection is None else full @ projection
    return Sketch(digests, points)


def row_digests(values: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of a matrix of numbers."""
    bits = np.ascontiguousarray(values + np.float32(0), "float32").view("uint32")  # no −0
    factors = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype="uint64") | 1
    return (bits ^ (bits >> 16)).astype("uint64") @ factors


def _rarity(seen: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """−ln of the share of each column's sorted values that lies between the bounds."""
    counts = np.empty(low.shape)
    for at, column in enumerate(seen):
        counts[:, at] = column.searchsorted(high[:, at], "right") - column.searchsorted(low[:, at])
    return np.log(seen.shape[1] / np.maximum(counts, 1))


def _folded(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Term weights added up with random signs in a few buckets, at length 1."""
    mixed = pd.util.hash_array(terms.ravel()).reshape(terms.shape)
    cells = (mixed % _TERM_BUCKETS).astype(int) + _TERM_BUCKETS * np.arange(len(terms))[:, None]
    signed = np.where(mixed >> 63, weights, -weights)
    sums = np.bincount(cells.ravel(), signed.ravel(), len(terms) * _TERM_BUCKETS)
    return _unit(sums.reshape(len(terms), -1))


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Small versions, without their brightness and contrast."""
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
