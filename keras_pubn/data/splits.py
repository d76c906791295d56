"""Stratified splits of rows into training, validation and holdout.

Rows that share a number in `clusters` always stay on one side. A cluster's *stratum* is the first
label that it has of positive, negative and unlabeled.

Every split is made in the same way. The clusters of each stratum are shuffled and spread over the
*positions* from 0 to 1, and each side takes a range of positions. So each side gets its share of
every stratum.
"""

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
    """Split the rows into `count` folds, which together hold out each row once.

    Args:
        labels: Each row's label.
        pooled: Whether U also holds the labeled rows. They join the U of their own side only.
        count: The number of folds. A single fold holds out a fifth of the rows.
        seed: The seed of the shuffle.
        common_holdout: Whether all folds hold out the same fifth instead. A choice that is made
            across folds, as in a search, then cannot have seen those rows.
        clusters: A number for each row, or None if every row stands alone.

    Raises:
        PUbNError: If a label occurs in too few clusters to be on every side.
    """
    generator, common_holdout = np.random.default_rng(seed), common_holdout or count == 1
    if clusters is None:
        positions = _Strata(labels, None).draw_positions(generator)
    else:
        strata = _Strata(labels, clusters)
        positions = _best_positions(strata, pooled, count, common_holdout, generator)
    return [_fold(masks, labels, pooled) for masks in _sides(positions, count, common_holdout)]


def make_timed_fold(
    labels: np.ndarray, pooled: bool, times: np.ndarray, seed: int, clusters: np.ndarray | None
) -> Fold | None:
    """Hold out the latest fifth or so of the rows, or return None if the labels allow no cut.

    A cluster with rows before and after the cut goes to one side at random. Its rows on the other
    side are left out, since they would either cross the cut or divide the cluster. So are rows
    without a time, which may be late ones.
    """
    generator, cluster = np.random.default_rng(seed), _Strata(labels, clusters).cluster
    drawn_late = (generator.random(cluster.max() + 1) < 0.5)[cluster]
    dated = ~np.isnan(times)
    for cut in np.quantile(times[dated], 1 - np.array(_LATEST_SHARES), method="higher"):
        # Many rows may share the time of the cut, so they go where the share comes out nearer.
        late = min(times >= cut, times > cut, key=lambda m: abs(m[dated].mean() - _HOLDOUT_SHARE))
        early = dated & ~late
        divided = np.isin(cluster, cluster[late]) & np.isin(cluster, cluster[early])
        holdout, early = late & (~divided | drawn_late), early & (~divided | ~drawn_late)
        if (labels[early] == POSITIVE).sum() < _EARLY_POSITIVES:
            continue
        strata = _Strata(labels[early], cluster[early])
        positions = strata.draw_positions(generator, by_size=True)[strata.cluster]
        validation = np.zeros(len(labels), bool)
        validation[early] = positions < _VALIDATION_SHARE / (1 - _HOLDOUT_SHARE)
        masks = (early & ~validation, validation, holdout)
        counts = np.array([[np.bincount(labels[mask], minlength=3) for mask in masks]])
        if counts[0, 2, POSITIVE] >= _LATE_POSITIVES and _lacking_label(counts, pooled) is None:
            return _fold(masks, labels, pooled)
    return None


def fold_numbers(
    labels: np.ndarray, clusters: np.ndarray | None, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Return each row's fold number, from 0 to `count` − 1, for plain cross-fitting."""
    strata = _Strata(labels, clusters)
    return (strata.draw_positions(generator)[strata.cluster] * count).astype(int)


def held_out(folds: Sequence[Fold]) -> Groups:
    """Return the rows that some fold holds out."""
    return Groups.union([fold.holdout for fold in folds])


def is_cross_fitted(folds: Sequence[Fold]) -> bool:
    """Return whether each fold holds out rows of its own, so that all rows are held out once."""
    return not np.array_equal(folds[0].holdout.positive, folds[-1].holdout.positive)


class _Strata:
    """Each row's `cluster` from 0, and each cluster's `counts` of rows by label and `stratum`."""

    def __init__(self, labels: np.ndarray, clusters: np.ndarray | None) -> None:
        self.cluster = (
            np.arange(len(labels)) if clusters is None else np.unique_inverse(clusters)[1]
        )
        cells = 3 * (self.cluster.max() + 1)
        self.counts = np.bincount(3 * self.cluster + labels, minlength=cells).reshape(-1, 3)
        self.stratum = (self.counts > 0).argmax(axis=1)

    def draw_positions(self, generator: np.random.Generator, by_size: bool = False) -> np.ndarray:
        """Return each cluster's position. `by_size` spaces clusters by their number of rows."""
        positions = np.empty(len(self.stratum))
        for label in np.unique(self.stratum):
            members = generator.permutation(np.flatnonzero(self.stratum == label))
            widths = self.counts[members, label] if by_size else np.ones(len(members))
            positions[members] = (np.cumsum(widths) - widths / 2) / widths.sum()
        return positions


def _fold(masks: Masks, labels: np.ndarray, pooled: bool) -> Fold:
    return Fold(*(Groups.of(np.flatnonzero(m).astype("int32"), labels, pooled) for m in masks))


def _sides(positions: np.ndarray, count: int, common_holdout: bool) -> Iterator[Masks]:
    """Yield each fold's masks. The ranges move on from fold to fold, and wrap around at 1."""
    for number in range(count):
        if common_holdout:
            holdout, rest = positions < _HOLDOUT_SHARE, 1 - _HOLDOUT_SHARE
            shifted = (positions - _HOLDOUT_SHARE - rest * number / count) % rest
        else:
            holdout = (positions * count).astype(int) == number
            shifted = ((positions - number / count) % 1 - 1 / count) % 1
        validation = ~holdout & (shifted < _VALIDATION_SHARE)
        yield ~holdout & ~validation, validation, holdout


def _lacking_label(counts: np.ndarray, pooled: bool) -> int | None:
    """Return a label that some side needs and lacks. `counts` is by fold, side and label."""
    if not counts[..., POSITIVE].all():
        return POSITIVE
    if counts[..., NEGATIVE].any() and not counts[:, 0, NEGATIVE].all():
        return NEGATIVE
    return None if pooled or counts[..., UNLABELED].all() else UNLABELED


def _best_positions(
    strata: _Strata, pooled: bool, count: int, common_holdout: bool, generator: np.random.Generator
) -> np.ndarray:
    """Return each row's position in the most even of several draws, as clusters fall unevenly."""
    shares = [_VALIDATION_SHARE, _HOLDOUT_SHARE if common_holdout else 1 / count]
    wanted = np.outer(shares, strata.counts.sum(axis=0))
    best, least, lacking = None, np.inf, POSITIVE
    for attempt in range(int(np.clip(20_000 // len(strata.counts), 2, 40))):
        # Spaced by size, one large cluster can cover a side's whole range. So both ways are tried.
        positions = strata.draw_positions(generator, by_size=attempt % 2 == 0)
        counts = np.array(list(_sides(positions, count, common_holdout))) @ strata.counts
        unevenness = (((counts[:, 1:] - wanted) / (wanted + 1)) ** 2).sum()
        if (label := _lacking_label(counts, pooled)) is not None:
            lacking = label
        elif unevenness < least:
            best, least = positions, unevenness
    if best is None:
        name, clusters = GROUP_NAMES[lacking], np.count_nonzero(strata.counts[:, lacking])
        raise PUbNError(
            f"The {name} rows fall in only {clusters} group(s) of rows "
            "that must stay together (one --group value, or copies of one row): too few to "
            f"train, validate and test on different groups. Add {name} rows from other groups "
            f"({max(count, 7)} are enough), or name a finer column with --group."
        )
    return best[strata.cluster]
