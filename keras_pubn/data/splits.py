"""The division of rows into training, validation and holdout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED, Groups

_VALIDATION_SHARE = 0.15
_HOLDOUT_SHARE = 0.2
# The shares of the latest rows to try as a holdout, and the positives needed in it and before it.
_LATEST_SHARES = (0.2, 0.25, 0.3, 0.15, 0.4, 0.1, 0.5)
_LATE_POSITIVES, _EARLY_POSITIVES = 5, 10

Masks = tuple[np.ndarray, np.ndarray, np.ndarray]  # training, validation and holdout


@dataclass(frozen=True)
class Fold:
    """The rows of one member of the ensemble. Its holdout neither trains nor selects it."""

    train: Groups
    validation: Groups
    holdout: Groups


def make_folds(
    labels: np.ndarray,
    pooled: bool,
    count: int,
    seed: int,
    common_holdout: bool = False,
    clusters: np.ndarray | None = None,
) -> list[Fold]:
    """Divide the rows first and pool afterwards, so that no row is on two sides of a fold.

    Several folds hold out each row once. With `common_holdout` they all hold out the same rows,
    which a choice made across folds, as in a search, then cannot have seen. Rows that share a
    number in `clusters` stay on one side.
    """
    generator = np.random.default_rng(seed)
    if clusters is None:
        place = _spread(labels, np.ones(len(labels)), generator)
    else:
        place = _place_clusters(labels, clusters, pooled, count, common_holdout, generator)
    return [_fold(masks, labels, pooled) for masks in _arcs(place, count, common_holdout)]


def make_timed_fold(
    labels: np.ndarray, pooled: bool, times: np.ndarray, seed: int, clusters: np.ndarray | None
) -> Fold | None:
    """The latest rows as the holdout of earlier ones, or None if the labels allow no such cut.

    A cluster with rows before and after the cut goes to one side by lot. Its rows on the other
    side are left out, since they would either cross the cut or divide the cluster.
    """
    generator = np.random.default_rng(seed)
    cluster = np.arange(len(labels)) if clusters is None else _numbered(clusters)
    drawn_late = (generator.random(cluster.max() + 1) < 0.5)[cluster]
    for cut in np.quantile(times, 1 - np.array(_LATEST_SHARES), method="higher"):
        # Many rows may share the time of the cut, so they go where the share comes out nearer.
        late = min(times >= cut, times > cut, key=lambda m: abs(m.mean() - _HOLDOUT_SHARE))
        divided = np.isin(cluster, cluster[late]) & np.isin(cluster, cluster[~late])
        holdout, early = late & (~divided | drawn_late), ~late & (~divided | ~drawn_late)
        if (labels[early] == POSITIVE).sum() < _EARLY_POSITIVES:
            continue
        own = _numbered(cluster[early])
        kinds, weights = _kinds(_tally(labels[early], own))
        validation = np.zeros(len(labels), bool)
        share = _VALIDATION_SHARE / (1 - _HOLDOUT_SHARE)
        validation[early] = _spread(kinds, weights, generator)[own] < share
        masks = (early & ~validation, validation, holdout)
        counts = np.array([[np.bincount(labels[mask], minlength=3) for mask in masks]])
        if counts[0, 2, POSITIVE] >= _LATE_POSITIVES and _lacking(counts, pooled) is None:
            return _fold(masks, labels, pooled)
    return None


def make_parts(
    labels: np.ndarray, clusters: np.ndarray | None, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Each row's part of `count`. The parts are alike in their roles, and keep clusters whole."""
    cluster = np.arange(len(labels)) if clusters is None else _numbered(clusters)
    kinds, _ = _kinds(_tally(labels, cluster))
    return (_spread(kinds, np.ones(len(kinds)), generator)[cluster] * count).astype(int)


def is_cross_fitted(folds: Sequence[Fold]) -> bool:
    """Whether each fold holds out rows of its own, so that all rows are held out once."""
    return not np.array_equal(folds[0].holdout.positive, folds[-1].holdout.positive)


def worth_of(rows: np.ndarray, clusters: np.ndarray | None) -> float:
    """What each of the rows counts for, if those of a cluster say the same."""
    if clusters is None or not len(rows):
        return 1.0
    return len(rows) / float((np.unique_counts(clusters[rows]).counts ** 2).sum())


def _fold(masks: Masks, labels: np.ndarray, pooled: bool) -> Fold:
    return Fold(*(Groups.of(np.flatnonzero(m).astype("int32"), labels, pooled) for m in masks))


def _spread(kinds: np.ndarray, weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Each kind's members in random order around a circle of length 1, with room by weight."""
    place = np.empty(len(kinds))
    for kind in np.unique(kinds):
        members = generator.permutation(np.flatnonzero(kinds == kind))
        room = weights[members]
        place[members] = (np.cumsum(room) - room / 2) / room.sum()
    return place


def _arcs(place: np.ndarray, count: int, common_holdout: bool) -> Iterator[Masks]:
    for number in range(count):
        if common_holdout or count == 1:
            holdout = place < _HOLDOUT_SHARE
            rest = 1 - _HOLDOUT_SHARE
            start = (place - _HOLDOUT_SHARE - rest * number / count) % rest
        else:
            turned = (place - number / count) % 1
            holdout = (place * count).astype(int) == number
            start = (turned - 1 / count) % 1
        validation = ~holdout & (start < _VALIDATION_SHARE)
        yield ~holdout & ~validation, validation, holdout


def _numbered(clusters: np.ndarray) -> np.ndarray:
    return np.unique(clusters, return_inverse=True)[1]


def _tally(labels: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """How many rows of each role each cluster has."""
    cells = np.bincount(3 * cluster + labels, minlength=3 * (cluster.max() + 1))
    return cells.reshape(-1, 3).astype(float)


def _kinds(tally: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first role that each cluster has, positive before negative, and its rows of that role."""
    kinds = (tally > 0).argmax(axis=1)
    return kinds, tally[np.arange(len(tally)), kinds]


def _lacking(counts: np.ndarray, pooled: bool) -> int | None:
    """A role that some part needs and has not. `counts` is by fold, part and role."""
    if not counts[..., POSITIVE].all():
        return POSITIVE
    if counts[..., NEGATIVE].any() and not counts[:, 0, NEGATIVE].all():
        return NEGATIVE
    return None if pooled or counts[..., UNLABELED].all() else UNLABELED


def _place_clusters(
    labels: np.ndarray,
    clusters: np.ndarray,
    pooled: bool,
    count: int,
    common_holdout: bool,
    generator: np.random.Generator,
) -> np.ndarray:
    """Each row's place on the circle. Few clusters fall unevenly, so they get several draws."""
    cluster = _numbered(clusters)
    tally = _tally(labels, cluster)
    kinds, weights = _kinds(tally)
    best, least, lacking = None, np.inf, POSITIVE
    for attempt in range(int(np.clip(20_000 // len(tally), 2, 40))):
        # One large cluster can cover a whole part's arc, which equal room for all prevents.
        place = _spread(kinds, np.ones(len(kinds)) if attempt % 2 else weights, generator)
        arcs = _arcs(place, count, common_holdout)
        counts = np.array([[mask @ tally for mask in masks] for masks in arcs])
        if (label := _lacking(counts, pooled)) is not None:
            lacking = label
            continue
        held = _HOLDOUT_SHARE if common_holdout or count == 1 else 1 / count
        wanted = np.outer([_VALIDATION_SHARE, held], tally.sum(axis=0))
        unevenness = (((counts[:, 1:] - wanted) / (wanted + 1)) ** 2).sum()
        if unevenness < least:
            best, least = place, unevenness
    if best is None:
        name = GROUP_NAMES[lacking]
        raise PUbNError(
            f"The {name} rows fall in only {np.count_nonzero(tally[:, lacking])} group(s) of rows "
            "that must stay together (one --group value, or copies of one row): too few to "
            f"train, validate and test on different groups. Add {name} rows from other groups "
            f"({max(count, 7)} are enough), or name a finer column with --group."
        )
    return best[cluster]
