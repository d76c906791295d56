"""A random sample with known chances, and what it proves about the rows that were not read.

The ranking only decides where the sample is dense. A poor one widens an interval, and cannot
move it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review.pool import Interval

_STRATA, _LEAST_PER_STRATUM = 8, 12
_FLOOR = 0.1  # of a row's weight, so that positives unlike the known ones can be found too
_MOST_GAPS = 0.25  # rows passed over, for each row of the rarer kind that was found
_DRAWS = 4000


@dataclass(frozen=True)
class Audit:
    strata: np.ndarray  # of every row, or -1 if it could not be drawn
    drawn: np.ndarray  # in the order of asking, which is random
    later: np.ndarray  # whether a row joined the pool after the draw
    reached: int = 0  # how far down the reviewer has come

    def weights(self) -> np.ndarray:
        """How many rows each row stands for: one if it was decided before, none if not drawn."""
        weights = ((self.strata < 0) & ~self.later).astype(float)
        own = self.strata[self.drawn]
        weights[self.drawn] = np.bincount(self.strata + 1)[own + 1] / np.bincount(own)[own]
        return weights

    def sample(self, known: np.ndarray) -> "Audit | None":
        """Its first rows, which are a random sample too, if they are at least half of it.

        People pass over the rows that are hard, or of one kind, so there must be few such gaps.
        """
        labels = known[self.drawn]
        end = max(self.reached, int(np.logical_and.accumulate(labels != UNLABELED).sum()))
        positive, negative, gaps = np.bincount(labels[:end], minlength=3)
        enough = 2 * (positive + negative) >= len(labels) > 0
        fair = gaps <= _MOST_GAPS * min(positive, negative)
        return replace(self, drawn=self.drawn[:end]) if enough and fair else None


def draw(
    ranked: np.ndarray, chances: np.ndarray, size: int, count: int, generator: np.random.Generator
) -> Audit:
    """`count` of the `ranked` rows, shuffled: more of them where their `chances` leave doubt."""
    count = min(count, len(ranked))
    parts = int(np.clip(count // _LEAST_PER_STRATUM, 1, _STRATA))
    doubt = np.sqrt(chances * (1 - chances)) + _FLOOR
    cut = ((np.cumsum(doubt) - doubt / 2) / doubt.sum() * parts).astype("int8")
    strata = np.full(size, -1, "int8")
    strata[ranked] = cut
    # The strata take turns, so one that runs out leaves its share to the others.
    shuffled = generator.permutation(len(ranked))
    turn = np.empty(len(ranked), int)
    for part in range(parts):
        members = shuffled[cut[shuffled] == part]
        turn[members] = np.arange(len(members))
    drawn = ranked[np.argsort(turn, kind="stable")[:count]]
    return Audit(strata, generator.permutation(drawn), np.zeros(size, bool))


def expected_margin(audit: Audit, ranked: np.ndarray, chances: np.ndarray) -> float:
    """Half the width of the audit's interval if the chances are right, or 0 if none."""
    if not chances.any():
        return 0.0
    generator, widths = np.random.default_rng(0), []
    chance = np.zeros(len(audit.strata))
    chance[ranked] = chances
    for _ in range(9):
        known = np.where(audit.strata < 0, NEGATIVE, UNLABELED)
        positive = generator.random(len(audit.drawn)) < chance[audit.drawn]
        known[audit.drawn] = np.where(positive, POSITIVE, NEGATIVE)
        left = remaining([audit], known, chance)
        widths.append(left["high"] - left["low"])
    return float(np.mean(widths) / 2)


def uncovered(audits: Sequence[Audit], known: np.ndarray) -> np.ndarray:
    """Whether each row is undecided, and no audit could have drawn it."""
    return (known == UNLABELED) & np.all([audit.strata < 0 for audit in audits], axis=0)


def remaining(audits: Sequence[Audit], known: np.ndarray, chances: np.ndarray) -> Interval:
    """The number of positives among the undecided rows.

    Any row that no audit covers may be one, and only for those does its chance count.
    """
    draws = _left(audits, known, np.ones(len(known), bool), seed=0)
    draws[1] += chances[uncovered(audits, known)].sum()
    return _interval(draws)


def quality(
    audits: Sequence[Audit], known: np.ndarray, blank: np.ndarray, flagged: np.ndarray
) -> dict[str, Interval]:
    """The precision and recall of the `flagged` among the `blank` rows."""
    hits, misses = (
        _left(audits, known, among, seed) + (known[among] == POSITIVE).sum()
        for seed, among in enumerate((flagged, blank & ~flagged))
    )
    return {
        "precision": _interval(hits / max(flagged.sum(), 1)),
        "recall": _interval(hits / np.maximum(hits + misses[::-1], 1)),
    }


def _interval(draws: np.ndarray) -> Interval:
    ends = [
        round(float(np.quantile(d, q)), 6) for d, q in zip(draws, (0.05, 0.5, 0.95), strict=True)
    ]
    low, value, high = sorted(ends)
    return {"value": value, "low": low, "high": high}


def _left(audits: Sequence[Audit], known: np.ndarray, among: np.ndarray, seed: int) -> np.ndarray:
    """Draws of the undecided positives `among` some rows: for a low end, a middle and a high end.

    Rows that joined between two audits are counted by the audits that came after.
    """
    generator, total = np.random.default_rng(seed), np.zeros((3, _DRAWS))
    missed = np.sum([audit.later for audit in audits], axis=0)
    for first in np.unique(missed[among & (known == UNLABELED)]):
        part = among & (missed == first)
        unread = (known[part] == UNLABELED).sum()
        if first == len(audits):
            total[2] += unread
        else:
            each = [_Counts.of(audit, known, part) for audit in audits[first:]]
            total += _pooled(each, generator).clip(0, unread)
    return total


@dataclass(frozen=True)
class _Counts:
    """Of one audit: for each stratum, how many rows have each role."""

    drawn: np.ndarray
    others: np.ndarray
    outside: int  # undecided rows that it could not draw

    @classmethod
    def of(cls, audit: Audit, known: np.ndarray, among: np.ndarray) -> "_Counts":
        drawn = np.zeros(len(known), int)
        drawn[audit.drawn] = 1
        inside = among & (audit.strata >= 0)
        cells = (drawn[inside] * _STRATA + audit.strata[inside]) * 3 + known[inside]
        others, own = np.bincount(cells, minlength=2 * _STRATA * 3).reshape(2, _STRATA, 3)
        return cls(own, others, int((known[among & ~inside] == UNLABELED).sum()))

    @property
    def stands_for(self) -> np.ndarray:
        """How many rows that were not drawn a drawn row stands for, in each stratum."""
        return self.others.sum(axis=1) / np.maximum(self.drawn.sum(axis=1), 1)

    @property
    def sampled(self) -> np.ndarray:
        """The strata that the sample speaks for. In the rest, few enough are unread to count."""
        share = (self.drawn[:, POSITIVE] + 0.25) / (self.drawn.sum(axis=1) + 0.5)
        noise = np.sqrt(self.others.sum(axis=1) * self.stands_for * share * (1 - share))
        return (self.others[:, UNLABELED] > noise) & self.drawn.any(axis=1)

    def variance(self, rate: float) -> float:
        """Of its estimate, if a share `rate` of the undecided rows is positive."""
        every = self.drawn + self.others
        share = (every[:, POSITIVE] + rate * every[:, UNLABELED]) / np.maximum(every.sum(axis=1), 1)
        noise = every.sum(axis=1) * self.stands_for * share * (1 - share)
        counted = self.others[~self.sampled, UNLABELED].sum() + self.outside
        return float(noise[self.sampled].sum() + counted**2 / 12)

    def draws(self, generator: np.random.Generator) -> np.ndarray:
        """With no prior, and the gaps as negatives, as the others, and as positives.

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
                unread = others[UNLABELED]
                middle = left[1].clip(0, unread) * drawn.any()
                left = np.array([0 * middle, middle, 0 * middle + unread])
            total += left + gaps * np.array([[0], [shares[1].mean()], [1]])
        return total

    def one_more(self, label: int) -> float:
        """What one more drawn row of that role would stand for, in a stratum that has few."""
        rare = self.sampled & (2 * self.drawn[:, label] <= self.drawn.sum(axis=1))
        weights = self.stands_for[rare]
        return float(weights @ weights / weights.sum()) if rare.any() else 0.0


def _pooled(each: list[_Counts], generator: np.random.Generator) -> np.ndarray:
    """Several audits as one sample, with one prior.

    An audit's weight comes from its design, since one that found nothing would seem exact. As in
    Clopper and Pearson's interval, each end allows for one more row than was seen.
    """
    draws = np.array([counts.draws(generator) for counts in each])
    unread = max((each[-1].drawn + each[-1].others)[:, UNLABELED].sum(), 1)
    rate = min((max(draws[:, 1].mean(), 0) + 1) / unread, 0.5)
    weights = 1 / (np.array([counts.variance(rate) for counts in each]) + 1e-9)
    weights /= weights.sum()
    positive, negative = (
        (weights * [counts.one_more(label) for counts in each]).max()
        for label in (POSITIVE, NEGATIVE)
    )
    low, middle, high = np.average(draws, 0, weights)
    unseen = generator.exponential(size=_DRAWS)
    return np.array([low - negative * unseen, middle, high.clip(0) + positive * unseen])
