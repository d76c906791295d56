"""Copies and near-copies of rows, which must stay on one side of every split."""

from typing import Any

import numpy as np
from scipy import sparse

from keras_pubn.data import neighbours
from keras_pubn.data.neighbours import Neighbours
from keras_pubn.data.sketch import Likeness, sketch_of
from keras_pubn.data.store import FeatureStore, Origin
from keras_pubn.findings import Findings, notice, warning
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

_MOST_NEAR_COPIES = 20
# A row's near-copies end where the next neighbour is this much farther, and chance is this small.
_GAP, _GAP_CHANCE = 1.5, 0.003
_SOME_ROWS = 0.02
_MANY_SURPLUS_ROWS = 0.2
_MOSTLY_DISTINCT = 0.7


def find_copies(
    store: FeatureStore, origins: list[Origin], labels: np.ndarray, seed: int
) -> np.ndarray | None:
    """A cluster number for every row, or None if no rows are more alike than chance explains."""
    likeness = Likeness(store, origins, seed)
    sketch = sketch_of(store, likeness, seed)
    _, firsts, equal, sizes = np.unique_all(sketch.digests)
    copied = _beyond_chance(likeness, firsts, sizes, store.rows)
    clusters = np.where(copied[equal], firsts[equal], np.arange(store.rows))
    # Rows that are equal by chance are still neighbours of others, but nobody's near-copies.
    eligible = (copied | (sizes == 1))[equal]
    del equal
    roots = _near_copies(likeness, sketch.points, np.sort(firsts), eligible, seed)
    distinct = np.unique(clusters)
    if roots is not None and not _are_only_neighbours(roots[distinct], labels[distinct]):
        clusters = roots[clusters]
    numbers, clusters = np.unique_inverse(clusters)
    return clusters if len(numbers) < store.rows else None


def _are_only_neighbours(clusters: np.ndarray, labels: np.ndarray) -> bool:
    """Whether near-copies are the exception, and clearly got their labels one by one.

    A held-out positive then has labeled likes as often as a hidden one has, so they flatter no
    estimate of the list, and keeping them together would only make that list worse.
    """
    are_rare = len(np.unique(clusters)) > _MOSTLY_DISTINCT * len(clusters)
    return are_rare and labeled_one_by_one(clusters, labels)


def labeled_one_by_one(clusters: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a labeled row's cluster clearly holds unlabeled rows too, as a rule."""
    _, cluster, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    labeled = np.bincount(cluster, labels != UNLABELED)
    mates, labeled_mates = labeled @ (sizes - 1), labeled @ (labeled - 1)
    return bool(labeled_mates + 2 * np.sqrt(mates) < 0.6 * mates)


def _largest_cluster(rows: int) -> int:
    return int(np.clip(rows // 100, 12, 1000))


def _beyond_chance(
    likeness: Likeness, firsts: np.ndarray, sizes: np.ndarray, rows: int
) -> np.ndarray:
    """Which of the sets of equal rows are copies."""
    repeated = np.flatnonzero(sizes > 1)
    repeated = repeated[np.argsort(firsts[repeated])]
    surprise = likeness.surprise(firsts[repeated], firsts[repeated])
    small = sizes[repeated] <= _largest_cluster(rows)
    # Chance must explain at most a tenth of the share of rows that are repeated.
    unlikely = small & (surprise > np.log(10 * len(sizes) ** 2 / max(len(repeated), 1)))
    # Where many rows are equal by chance, so are others, whose columns depend on each other.
    if sizes[repeated][~unlikely].sum() > 0.15 * sizes[repeated].sum():
        unlikely &= surprise > 3 * np.log(len(sizes))
    copied = np.zeros(len(sizes), bool)
    copied[repeated[unlikely]] = True
    return copied


def _copy_counts(distances: np.ndarray) -> np.ndarray:
    """How many of each row's neighbours lie before a gap that the farther ones do not explain.

    Among evenly scattered points, j·ln(d[j+1] / d[j]) is exponential with one mean for all j,
    whatever the density. The steps beyond a gap measure that mean.
    """
    ratios = distances[:, 1:] / distances[:, :-1]
    ranks = np.arange(1, ratios.shape[1] + 1)
    steps = ranks * np.log(ratios)
    beyond = np.maximum(steps[:, ::-1].cumsum(axis=1)[:, ::-1] - steps, 1e-6)
    chance = (1 + steps / beyond) ** -(ranks[-1] - ranks).astype(float)
    gaps = (ratios > _GAP) & (chance < _GAP_CHANCE) & (ranks <= _MOST_NEAR_COPIES)
    return (gaps * ranks).max(axis=1)


def _near_copies(
    likeness: Likeness, points: np.ndarray, rows: np.ndarray, eligible: np.ndarray, seed: int
) -> np.ndarray | None:
    """For each row, one row of its cluster. A sample first shows whether to look at all."""
    if len(rows) <= neighbours.COUNT:
        return None
    generator = np.random.default_rng(seed)
    size = min(len(rows), 1000 if len(rows) < 200_000 else 400)
    sample = neighbours.nearest(points, generator.choice(rows, size, replace=False), rows)
    counts = _unlikely_counts(sample, likeness, len(rows))
    sure = np.flatnonzero(counts)
    if len(sure) < max(4, _SOME_ROWS * size):
        return None
    inside, outside = (sample.distances[sure, counts[sure] - back] for back in (1, 0))
    usual, share = int(np.median(counts[sure])), len(sure) / size
    # If most rows have copies, or copies come in sets of one size, repeating is the rule. Their
    # distance then also finds those in crowded places, where no gap shows.
    is_rule = share > 0.4 or (share > 0.05 and np.bincount(counts[sure]).argmax() > 1)
    reach = min(1.5 * np.quantile(inside, 0.9), 0.8 * np.median(outside))

    def links(found: Neighbours) -> tuple[np.ndarray, ...]:
        ranks = np.arange(found.others.shape[1])
        if is_rule:
            linked = ranks < _copy_counts(found.distances)[:, None]
            linked |= (ranks < usual) & (found.distances <= reach)
        else:
            linked = ranks < _unlikely_counts(found, likeness, len(rows))[:, None]
        linked &= eligible[found.rows, None] & eligible[found.others]
        ones = np.repeat(found.rows, linked.sum(axis=1))
        return ones.astype("int32"), found.others[linked].astype("int32"), found.distances[linked]

    every = map(links, neighbours.of_all(points, rows, generator))
    ones, others, lengths = (np.concatenate(part) for part in zip(*every, strict=True))
    order = np.argsort(lengths, kind="stable")
    most = max(3 * (usual + 1), int(np.quantile(counts[sure], 0.95)) + 1)
    return _united(ones[order], others[order], len(points), most)


def _unlikely_counts(found: Neighbours, likeness: Likeness, total: int) -> np.ndarray:
    """`_copy_counts`, but 0 where so close a neighbour among `total` rows is no surprise."""
    counts = _copy_counts(found.distances)
    some = np.flatnonzero(counts)
    surprise = likeness.surprise(found.rows[some], found.others[some, (counts[some] - 1) // 2])
    counts[some[surprise < np.log(100 * total)]] = 0
    return counts


def _united(ones: np.ndarray, others: np.ndarray, count: int, most: int) -> np.ndarray:
    """Follow the links in order, except those that would make a cluster larger than `most`."""
    parts = _components(ones, others, count)
    small = np.bincount(parts)[parts] <= most
    parent = np.where(small, np.unique(parts, return_index=True)[1][parts], np.arange(count))
    sizes = np.ones(count, int)

    def root(row: int) -> int:
        while parent[row] != row:
            row = parent[row]
        return row

    chained = ~small[ones]
    for one, other in zip(ones[chained], others[chained], strict=True):
        one, other = root(one), root(other)
        if one != other and sizes[one] + sizes[other] <= most:
            parent[other] = one
            sizes[one] += sizes[other]
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent


def _components(ones: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    graph = sparse.coo_array((np.ones(len(ones), bool), (ones, others)), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def joined(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    """Clusters in which rows are together if either clustering has them together."""
    if a is None or b is None:
        return b if a is None else a
    a, b = (np.unique(clusters, return_inverse=True)[1] for clusters in (a, b))
    return _components(a, len(a) + b, 2 * len(a))[a]


def copy_findings(clusters: np.ndarray | None, labels: np.ndarray, ids: Any) -> Findings:
    """What to say of `find_copies`' clusters. `ids` is any sequence with one ID for each row."""
    if clusters is None:
        return ()
    _, cluster, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(sizes[cluster] > 1)
    if not len(repeated):
        return ()
    example = np.flatnonzero(cluster == cluster[repeated[0]])[:2]
    message = (
        f"{len(repeated):,} of {len(cluster):,} rows are copies or near-copies of another, such as "
        f"{' and '.join(repr(str(ids[int(row)])) for row in example)}. Copies stay on one side of "
        "every split, so that they do not flatter the estimates."
    )
    if 1 - len(sizes) / len(cluster) >= _MANY_SURPLUS_ROWS:
        mend = "Remove them if they are a mistake, or name what they share with --group COLUMN."
        found = [warning("repeated_rows", f"{message} {mend}")]
    else:
        found = [notice("repeated_rows", message)]
    positive, negative = (np.flatnonzero(labels == label) for label in (POSITIVE, NEGATIVE))
    both, yes, no = np.intersect1d(cluster[positive], cluster[negative], return_indices=True)
    if len(both):
        pairs = zip(positive[yes[:5]].tolist(), negative[no[:5]].tolist(), strict=True)
        named = "; ".join(f"{str(ids[p])!r} against {str(ids[n])!r}" for p, n in pairs)
        message = (
            f"{len(both):,} set(s) of copies are labeled both positive and negative, such as "
            f"{named}. Rows that look alike may well turn out differently."
        )
        found.append(warning("conflicting_labels", message))
    return tuple(found)
