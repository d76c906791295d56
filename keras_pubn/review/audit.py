"""Audits: stratified random samples, and what they show about the rows that nobody has read.

The ranking only sets the strata. A poor ranking widens an interval, and does not bias it. Intervals
come from Monte Carlo draws of each stratum's beta-binomial posterior. Such *draws* have the shape
(3, n): one series for the low end, one for the middle and one for the high end. A *gap* is a drawn
row that the reviewer passed over.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_pubn.estimates.metrics import Interval
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

_STRATA, _LEAST_PER_STRATUM = 8, 12
_FLOOR = 0.1  # of a row's weight, so that positives unlike the known ones can be found too
_MOST_GAPS = 0.25  # for each decided row of the rarer class
_DRAWS = 4000
_LEAST_FOUND = 3  # positives, to test the labeled ones for bias
_CRITICAL_Z = 1.645  # one-sided, at 5%


@dataclass(frozen=True)
class Audit:
    """One stratified sample."""

    strata: np.ndarray  # of every row, or -1 if it could not be drawn
    drawn: np.ndarray  # the rows in the order of asking, which is random
    later: np.ndarray  # whether a row joined the corpus after the draw
    reached: int = 0  # how far down the drawn rows the reviewer has come

    def weights(self) -> np.ndarray:
        """Return how many rows each row stands for: 1 if it was known before, 0 if not drawn."""
        weights = ((self.strata < 0) & ~self.later).astype(float)
        own = self.strata[self.drawn]
        weights[self.drawn] = np.bincount(self.strata + 1)[own + 1] / np.bincount(own)[own]
        return weights

    def usable_part(self, known: np.ndarray) -> "Audit | None":
        """Return the first rows, which are a random sample too, if half of all are decided.

        People pass over the rows that are hard, or of one class, so there must be few gaps.
        """
        labels = known[self.drawn]
        end = max(self.reached, int(np.logical_and.accumulate(labels != UNLABELED).sum()))
        positive, negative, gaps = np.bincount(labels[:end], minlength=3)
        is_enough = 2 * (positive + negative) >= len(labels) > 0
        is_fair = gaps <= _MOST_GAPS * min(positive, negative)
        return replace(self, drawn=self.drawn[:end]) if is_enough and is_fair else None


def draw(
    ranked: np.ndarray,
    probabilities: np.ndarray,
    size: int,
    count: int,
    generator: np.random.Generator,
) -> Audit:
    """Draw an audit, more densely where the class is in doubt (Neyman allocation).

    Args:
        ranked: The undecided rows, likeliest first.
        probabilities: Of being positive, for each of those.
        size: The number of rows in the corpus.
        count: How many rows to draw.
        generator: The source of randomness.
    """
    count = min(count, len(ranked))
    stratum_count = int(np.clip(count // _LEAST_PER_STRATUM, 1, _STRATA))
    spread = np.sqrt(probabilities * (1 - probabilities)) + _FLOOR
    cut = ((np.cumsum(spread) - spread / 2) / spread.sum() * stratum_count).astype("int8")
    strata = np.full(size, -1, "int8")
    strata[ranked] = cut
    # The strata take turns, so one that runs out leaves its share to the others.
    shuffled = generator.permutation(len(ranked))
    turn = np.empty(len(ranked), int)
    for stratum in range(stratum_count):
        members = shuffled[cut[shuffled] == stratum]
        turn[members] = np.arange(len(members))
    drawn = ranked[np.argsort(turn, kind="stable")[:count]]
    return Audit(strata, generator.permutation(drawn), np.zeros(size, bool))


def uncovered(audits: Sequence[Audit], known: np.ndarray) -> np.ndarray:
    """Return a mask of the undecided rows that no audit could have drawn."""
    return (known == UNLABELED) & np.all([audit.strata < 0 for audit in audits], axis=0)


def remaining(audits: Sequence[Audit], known: np.ndarray) -> Interval:
    """Estimate the number of positives among the undecided rows.

    A row that no audit covers adds 0 to the low end and 1 to the high end. To the middle it adds
    the share of known positives among all rows.
    """
    draws = _draw_remaining(audits, known, np.ones(len(known), bool), seed=0)
    draws[1] += np.mean(known == POSITIVE) * uncovered(audits, known).sum()
    return _interval(draws)


def precision_and_recall(
    audits: Sequence[Audit], known: np.ndarray, among: np.ndarray, flagged: np.ndarray
) -> dict[str, Interval]:
    """Estimate how well the mask `flagged` finds the positives in the mask `among`."""
    hits, misses = (
        _draw_remaining(audits, known, rows, seed) + (known[rows] == POSITIVE).sum()
        for seed, rows in enumerate((flagged, among & ~flagged))
    )
    return {
        "precision": _interval(hits / max(flagged.sum(), 1)),
        "recall": _interval(hits / np.maximum(hits + misses[::-1], 1)),
    }


def labels_are_biased(
    audits: Sequence[Audit], labels: np.ndarray, known: np.ndarray, scores: np.ndarray
) -> bool:
    """Test whether the labeled positives were selected completely at random (SCAR).

    If so, the positives that the audits found rank on average in the middle of them, by the
    out-of-fold `scores` of a model of the labeled positives. This is a weighted rank-sum test.
    """
    weights = np.average([a.weights() for a in audits], 0, [len(a.drawn) for a in audits])
    found = (known == POSITIVE) & (labels == UNLABELED) & (weights > 0)
    if found.sum() < _LEAST_FOUND:
        return False
    labeled = np.sort(scores[labels == POSITIVE])
    below = sum(np.searchsorted(labeled, scores[found], side) for side in ("left", "right")) / 2
    ranks, weights = below / len(labeled), weights[found] / weights[found].sum()
    mean = weights @ ranks
    variance = weights**2 @ (ranks - mean) ** 2 + (1 / len(labeled) + 1 / found.sum() ** 2) / 12
    return bool(0.5 - mean > _CRITICAL_Z * np.sqrt(variance))


def _interval(draws: np.ndarray) -> Interval:
    ends = map(np.quantile, draws, (0.05, 0.5, 0.95))
    low, value, high = sorted(round(float(end), 6) for end in ends)
    return {"value": value, "low": low, "high": high}


def _draw_remaining(
    audits: Sequence[Audit], known: np.ndarray, among: np.ndarray, seed: int
) -> np.ndarray:
    """Draws of the number of undecided positives in the mask `among`.

    Rows that joined between two audits are counted by the audits that came after.
    """
    generator, total = np.random.default_rng(seed), np.zeros((3, _DRAWS))
    audits_missed = np.sum([audit.later for audit in audits], axis=0)
    for first in np.unique(audits_missed[among & (known == UNLABELED)]):
        part = among & (audits_missed == first)
        unread = (known[part] == UNLABELED).sum()
        if first == len(audits):
            total[2] += unread
        else:
            counts = [_StratumCounts(audit, known, part) for audit in audits[first:]]
            total += _combined(counts, generator).clip(0, unread)
    return total


class _StratumCounts:
    """One audit's counts among some rows.

    Attributes:
        drawn: By stratum and known label, how many rows were drawn.
        others: The same for the rows that were not drawn.
        outside: How many undecided rows it could not draw.
        stands_for: By stratum, how many of the others a drawn row stands for.
        sampled: Whether a stratum is estimated. Otherwise so few rows are unread that their number
            is the tighter bound.
    """

    def __init__(self, audit: Audit, known: np.ndarray, among: np.ndarray) -> None:
        is_drawn, inside = np.zeros(len(known), int), among & (audit.strata >= 0)
        is_drawn[audit.drawn] = 1
        cells = (is_drawn[inside] * _STRATA + audit.strata[inside]) * 3 + known[inside]
        counts = np.bincount(cells, minlength=2 * _STRATA * 3)
        self.others, self.drawn = counts.reshape(2, _STRATA, 3)
        self.outside = int((known[among & ~inside] == UNLABELED).sum())
        drawn, others = self.drawn.sum(axis=1), self.others.sum(axis=1)
        self.stands_for = others / np.maximum(drawn, 1)
        share = (self.drawn[:, POSITIVE] + 0.25) / (drawn + 0.5)
        noise = np.sqrt(others * self.stands_for * share * (1 - share))
        self.sampled = (self.others[:, UNLABELED] > noise) & (drawn > 0)

    def variance(self, rate: float) -> float:
        """The variance of its estimate, if a share `rate` of the undecided rows is positive."""
        every = self.drawn + self.others
        share = (every[:, POSITIVE] + rate * every[:, UNLABELED]) / np.maximum(every.sum(axis=1), 1)
        noise = every.sum(axis=1) * self.stands_for * share * (1 - share)
        bounded = self.others[~self.sampled, UNLABELED].sum() + self.outside
        return float(noise[self.sampled].sum() + bounded**2 / 12)

    def draws(self, generator: np.random.Generator) -> np.ndarray:
        """Draws with no prior. Gaps are negative at the low end, and positive at the high end.

        Positives found since are taken off. A stratum may go below zero by that, and must: rounds
        pick its positives out, so what they found says nothing fair about the rest.
        """
        total = np.zeros((3, _DRAWS))
        total[2] = self.outside
        for drawn, others, sampled in zip(self.drawn, self.others, self.sampled, strict=True):
            positive, negative, gaps = drawn
            seen = np.array([[0, gaps], [0, 0], [gaps, 0]]) + [positive, negative] + 1e-3
            shares = generator.beta(seen[:, :1], seen[:, 1:], total.shape)
            left = generator.binomial(others.sum(), shares) - others[POSITIVE]
            if not sampled:
                left[1] = left[1].clip(0, others[UNLABELED]) * drawn.any()
                left[0], left[2] = 0, others[UNLABELED]
            total += left + gaps * np.array([[0], [shares[1].mean()], [1]])
        return total

    def one_more(self, label: int) -> float:
        """What one more drawn row with that label would stand for, in the strata that have few."""
        rare = self.sampled & (2 * self.drawn[:, label] <= self.drawn.sum(axis=1))
        weights = self.stands_for[rare]
        return float(weights @ weights / weights.sum()) if rare.any() else 0.0


def _combined(audits: list[_StratumCounts], generator: np.random.Generator) -> np.ndarray:
    """Draws from several audits as one sample, weighted by their inverse variances.

    The variances come from the designs, since an audit that found nothing would seem exact. As in
    Clopper and Pearson's interval (1934), each end allows for one more row than was seen.
    """
    draws = np.array([counts.draws(generator) for counts in audits])
    unread = max((audits[-1].drawn + audits[-1].others)[:, UNLABELED].sum(), 1)
    rate = min((max(draws[:, 1].mean(), 0) + 1) / unread, 0.5)
    weights = 1 / (np.array([counts.variance(rate) for counts in audits]) + 1e-9)
    weights /= weights.sum()
    positive, negative = (
        (weights * [counts.one_more(label) for counts in audits]).max()
        for label in (POSITIVE, NEGATIVE)
    )
    low, middle, high = np.average(draws, 0, weights)
    unseen = generator.exponential(size=_DRAWS)
    return np.array([low - negative * unseen, middle, high.clip(0) + positive * unseen])
