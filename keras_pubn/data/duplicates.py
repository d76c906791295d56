"""Finding copies and near-copies of rows, which must stay on one side of every split.

*Copies* are equal rows, unless chance explains that, as in a table of a few categories.
*Near-copies* are rows that are much closer to each other than to their next neighbours. The
result is an array of *clusters*: a number for each row, which its copies share. Distances and
*surprise* are defined in `similarity`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from keras_pubn.data.similarity import RowSimilarity
from keras_pubn.data.store import FeatureStore, Origin
from keras_pubn.findings import Findings, notice, warning
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

_NEIGHBOURS, _MOST_NEAR_COPIES = 32, 20
# A row's near-copies end where the next neighbour is this much farther, and chance is this small.
_GAP, _GAP_CHANCE = 1.5, 0.003
_LEAST_SHARE = 0.02  # of a sample that must have near-copies, for all rows to be searched
_MOSTLY_DISTINCT = 0.7  # clusters per row
_WARNING_SHARE = 0.2  # of surplus rows, from which the notice is a warning
_EXACT_UP_TO, _LEAF_ROWS, _BLOCK_ROWS = 5000, 1024, 4096


class _Neighbours(NamedTuple):
    """For each of `rows`, the `others` nearest to it and their distances, in rising order."""

    rows: np.ndarray
    others: np.ndarray
    distances: np.ndarray


def find_copies(
    store: FeatureStore, origins: list[Origin], labels: np.ndarray, seed: int
) -> np.ndarray | None:
    """Return each row's cluster, or None if no rows are more alike than chance explains.

    Args:
        store: The features of all rows.
        origins: The column and kind of each entry of the feature "vector", or an empty list.
        labels: Each row's label.
        seed: The seed of all samples and projections.
    """
    similarity = RowSimilarity(store, origins, seed)
    hashes, points = similarity.hashes_and_points()
    _, firsts, equal, sizes = np.unique_all(hashes)
    are_copies = _equal_beyond_chance(similarity, firsts, sizes)
    clusters = np.where(are_copies[equal], firsts[equal], np.arange(store.rows))
    # Rows that are equal by chance are still neighbours of others, but nobody's near-copies.
    eligible = (are_copies | (sizes == 1))[equal]
    near = _near_copies(similarity, points, np.sort(firsts), eligible, seed)
    if near is not None:
        # If near-copies are rare and were labeled one by one, a held-out positive has labeled
        # near-copies as often as a hidden one has. They then flatter no estimate, and keeping
        # them together would only make the ranking worse.
        distinct = np.unique(clusters)
        are_rare = len(np.unique(near[distinct])) > _MOSTLY_DISTINCT * len(distinct)
        if not (are_rare and labeled_one_by_one(near[distinct], labels[distinct])):
            clusters = near[clusters]
    numbers, clusters = np.unique_inverse(clusters)
    return clusters if len(numbers) < store.rows else None


def labeled_one_by_one(clusters: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the other rows in a labeled row's cluster are clearly often unlabeled."""
    _, _, cluster, sizes = np.unique_all(clusters)
    labeled = np.bincount(cluster, labels != UNLABELED)
    pairs, labeled_pairs = labeled @ (sizes - 1), labeled @ (labeled - 1)
    return bool(labeled_pairs + 2 * np.sqrt(pairs) < 0.6 * pairs)


def joined(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    """Return clusters in which two rows are together if either `a` or `b` has them together."""
    if a is None or b is None:
        return b if a is None else a
    a, b = np.unique_inverse(a)[1], np.unique_inverse(b)[1]
    return _components(a, len(a) + b, 2 * len(a))[a]


def copy_findings(clusters: np.ndarray | None, labels: np.ndarray, ids: Any) -> Findings:
    """Describe the result of `find_copies`. `ids` is any sequence with an ID for each row."""
    if clusters is None:
        return ()

    def name(row: np.integer) -> str:
        return repr(str(ids[int(row)]))

    sizes = np.bincount(clusters)
    repeated = np.flatnonzero(sizes[clusters] > 1)
    one, other = np.flatnonzero(clusters == clusters[repeated[0]])[:2]
    message = (
        f"{len(repeated):,} of {len(clusters):,} rows are copies or near-copies of another, such "
        f"as {name(one)} and {name(other)}. Copies stay on one side of every split, so that they "
        "do not flatter the estimates."
    )
    if 1 - len(sizes) / len(clusters) >= _WARNING_SHARE:
        mend = "Remove them if they are a mistake, or name what they share with --group COLUMN."
        found = [warning("repeated_rows", f"{message} {mend}")]
    else:
        found = [notice("repeated_rows", message)]
    positive, negative = np.flatnonzero(labels == POSITIVE), np.flatnonzero(labels == NEGATIVE)
    both, yes, no = np.intersect1d(clusters[positive], clusters[negative], return_indices=True)
    if len(both):
        pairs = zip(positive[yes[:5]], negative[no[:5]], strict=True)
        named = "; ".join(f"{name(p)} against {name(n)}" for p, n in pairs)
        message = (
            f"{len(both):,} set(s) of copies are labeled both positive and negative, such as "
            f"{named}. Rows that look alike may well turn out differently."
        )
        found.append(warning("conflicting_labels", message))
    return tuple(found)


def _equal_beyond_chance(
    similarity: RowSimilarity, firsts: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return which sets of equal rows are copies, given each set's first row and its size."""
    repeated = np.flatnonzero(sizes > 1)
    repeated = repeated[np.argsort(firsts[repeated])]  # A store on disk is read in order.
    surprise = similarity.surprise(firsts[repeated], firsts[repeated])
    small = sizes[repeated] <= np.clip(sizes.sum() // 100, 12, 1000)
    # Chance must explain at most a tenth of the share of rows that are repeated.
    unlikely = small & (surprise > np.log(10 * len(sizes) ** 2 / max(len(repeated), 1)))
    # Where many rows are equal by chance, so are others, whose columns depend on each other.
    if sizes[repeated][~unlikely].sum() > 0.15 * sizes[repeated].sum():
        unlikely &= surprise > 3 * np.log(len(sizes))
    return np.isin(np.arange(len(sizes)), repeated[unlikely])


def _near_copies(
    similarity: RowSimilarity, points: np.ndarray, rows: np.ndarray, eligible: np.ndarray, seed: int
) -> np.ndarray | None:
    """Return one row of each row's cluster, or None if a sample shows hardly any near-copies.

    Neighbours are sought among `rows`, and two are linked only if both are `eligible`.
    """
    if len(rows) <= _NEIGHBOURS:
        return None

    def surprising_counts(found: _Neighbours) -> np.ndarray:
        counts = _counts_before_gap(found.distances)
        some = np.flatnonzero(counts)
        middle = found.others[some, (counts[some] - 1) // 2]
        counts[some[similarity.surprise(found.rows[some], middle) < np.log(100 * len(rows))]] = 0
        return counts

    generator = np.random.default_rng(seed)
    size = min(len(rows), 1000 if len(rows) < 200_000 else 400)
    sample = _nearest(points, generator.choice(rows, size, replace=False), rows)
    counts = surprising_counts(sample)
    sure = np.flatnonzero(counts)
    if len(sure) < max(4, _LEAST_SHARE * size):
        return None
    counts, share = counts[sure], len(sure) / size
    usual_count = int(np.median(counts))
    # If most rows have copies, or copies come in sets of one size, repeating is the rule. Their
    # usual distance then also finds those in crowded places, where no gap shows.
    is_rule = share > 0.4 or (share > 0.05 and np.bincount(counts).argmax() > 1)
    last_copy, next_row = sample.distances[sure, counts - 1], sample.distances[sure, counts]
    radius = min(1.5 * np.quantile(last_copy, 0.9), 0.8 * np.median(next_row))

    links = []
    for found in _all_neighbours(points, rows, generator):
        ranks = np.arange(found.others.shape[1])
        if is_rule:
            linked = ranks < _counts_before_gap(found.distances)[:, None]
            linked |= (ranks < usual_count) & (found.distances <= radius)
        else:
            linked = ranks < surprising_counts(found)[:, None]
        linked &= eligible[found.rows, None] & eligible[found.others]
        ones = np.repeat(found.rows, linked.sum(axis=1)).astype("int32")
        links.append((ones, found.others[linked].astype("int32"), found.distances[linked]))
    ones, others, lengths = map(np.concatenate, zip(*links, strict=True))
    order = np.argsort(lengths, kind="stable")
    largest = max(3 * (usual_count + 1), int(np.quantile(counts, 0.95)) + 1)
    return _single_linkage(ones[order], others[order], len(points), largest)


def _counts_before_gap(distances: np.ndarray) -> np.ndarray:
    """Count each row's neighbours that lie before a gap which the farther ones do not explain.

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


def _single_linkage(ones: np.ndarray, others: np.ndarray, count: int, largest: int) -> np.ndarray:
    """Join linked rows in order, up to clusters of size `largest`, and return each row's root."""
    # Most components are small enough as they are. Only the others need the slow loop.
    component = _components(ones, others, count)
    small = np.bincount(component)[component] <= largest
    firsts = np.unique(component, return_index=True)[1]
    parent, sizes = np.where(small, firsts[component], np.arange(count)), np.ones(count, int)

    def root(row: int) -> int:
        while parent[row] != row:
            row = parent[row]
        return row

    in_large = ~small[ones]
    for one, other in zip(ones[in_large], others[in_large], strict=True):
        one, other = root(one), root(other)
        if one != other and sizes[one] + sizes[other] <= largest:
            parent[other] = one
            sizes[one] += sizes[other]
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent


def _components(ones: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    graph = sparse.coo_array((np.ones(len(ones), bool), (ones, others)), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _all_neighbours(
    points: np.ndarray, rows: np.ndarray, generator: np.random.Generator
) -> Iterator[_Neighbours]:
    """Yield every row's neighbours: exactly for a few rows, and approximately for many.

    Many rows are compared only within the leaves of a few random projection trees (Dasgupta and
    Freund, 2008), so each row comes once for each tree.
    """
    if len(rows) <= _EXACT_UP_TO:
        for start in range(0, len(rows), _LEAF_ROWS):
            yield _nearest(points, rows[start : start + _LEAF_ROWS], rows)
        return
    nodes = [rows] * (4 if len(rows) < 200_000 else 2)
    while nodes:
        node = nodes.pop()
        if len(node) <= _LEAF_ROWS:
            yield _nearest(points, node, node)
            continue
        one, other = points[generator.choice(node, 2, replace=False)]
        blocks = np.array_split(node, len(node) // _BLOCK_ROWS + 1)
        along = np.concatenate([points[block] @ (one - other) for block in blocks])
        nodes += np.array_split(node[np.argsort(along)], 2)


def _nearest(points: np.ndarray, rows: np.ndarray, among: np.ndarray) -> _Neighbours:
    """Find the exact neighbours of `rows`, which are some of `among`, without themselves."""
    center = points[rows].mean(axis=0)  # Small values keep the rounding of products small.
    own, count = points[rows] - center, min(_NEIGHBOURS + 1, len(among))
    best, others = np.empty((len(rows), 0), "float32"), np.empty((len(rows), 0), among.dtype)
    for start in range(0, len(among), _BLOCK_ROWS):
        block = among[start : start + _BLOCK_ROWS]
        theirs = points[block] - center
        squares = own @ (-2 * theirs.T)  # Each row's own squared norm is added at the end.
        squares += np.einsum("ij,ij->i", theirs, theirs)
        if start:
            # Late blocks hold few points that are nearer than the nearest so far.
            useful = (squares < best.max(axis=1, keepdims=True)).any(axis=0)
            squares, block = squares[:, useful], block[useful]
        squares = np.hstack([best, squares])
        others = np.hstack([others, np.broadcast_to(block, (len(rows), len(block)))])
        kept = np.argpartition(squares, count - 1, axis=1)[:, :count]
        best, others = np.take_along_axis(squares, kept, 1), np.take_along_axis(others, kept, 1)
    norms = np.einsum("ij,ij->i", own, own)[:, None]
    distances = np.sqrt(np.maximum(best + norms, 1e-6 * norms + 1e-12))
    order = np.argsort(np.where(others == rows[:, None], -1, distances), axis=1)[:, 1:]
    return _Neighbours(rows, *(np.take_along_axis(a, order, 1) for a in (others, distances)))
