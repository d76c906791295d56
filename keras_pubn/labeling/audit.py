"""A random sample with known chances, and what it proves about the rows that were not read.

The ranking only decides where the sample is dense. A poor one widens an interval, and cannot
move it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_pubn.estimates.metrics import Interval
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_STRATA, _LEAST_PER_STRATUM = 8, 12
_FLOOR = 0.1  # of a row's weight, so that positives unlike the known ones can be found too
# Rows of each kind that a stratum is credited with before any is read: for the low end of an
# interval, its middle and its high end.
_PRIORS = np.array([[0.1, 0.25], [0.1, 0.1], [0.25, 0.1]])
_DRAWS = 4000


@dataclass(frozen=True)
class Audit:
    strata: np.ndarray  # of every row, or -1 if it was decided before the draw
    drawn: np.ndarray

    def weights(self) -> np.ndarray:
        """How many rows each row stands for: one if it was decided before, none if not drawn."""
        weights = (self.strata < 0).astype(float)
        own = self.strata[self.drawn]
        weights[self.drawn] = np.bincount(self.strata + 1)[own + 1] / np.bincount(own)[own]
        return weights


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
    return Audit(strata, generator.permutation(drawn))


def expected_margin(audit: Audit, ranked: np.ndarray, chances: np.ndarray) -> float:
    """Half the width of the interval that the audit gives if the chances are right."""
    generator, widths = np.random.default_rng(0), []
    chance = np.zeros(len(audit.strata))
    chance[ranked] = chances
    for _ in range(9):
        known = np.where(audit.strata < 0, NEGATIVE, UNLABELED)
        positive = generator.random(len(audit.drawn)) < chance[audit.drawn]
        known[audit.drawn] = np.where(positive, POSITIVE, NEGATIVE)
        left = remaining([audit], known)
        widths.append(left["high"] - left["low"])
    return float(np.mean(widths) / 2)


def remaining(audits: Sequence[Audit], known: np.ndarray) -> Interval:
    """The number of positives among the rows that are still undecided."""
    return _interval(_left(audits, known, np.ones(len(known), bool), seed=0))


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
    """Draws of the undecided positives `among` some rows, from each audit by its precision."""
    generator = np.random.default_rng(seed)
    each = np.array([_left_by(audit, known, among, generator) for audit in audits])
    weights = 1 / (each[:, [0, 2]].var(axis=(1, 2)) + 1e-9)
    return np.average(each, 0, weights).clip(0, (known[among] == UNLABELED).sum())


def _left_by(
    audit: Audit, known: np.ndarray, among: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Three rows of draws: with the skipped rows as negatives, as the others, and as positives.

    Positives found since are taken off. A stratum may go below zero by that, and must: rounds
    pick its positives out, so what they found says nothing fair about the rest.
    """
    drawn = np.zeros(len(known), bool)
    drawn[audit.drawn] = True
    inside = among & (audit.strata >= 0)
    counts = np.zeros((_STRATA, 2, 3), int)
    np.add.at(counts, (audit.strata[inside], drawn[inside].astype(int), known[inside]), 1)
    total = np.zeros((3, _DRAWS))
    total[2] = (known[among & ~inside] == UNLABELED).sum()  # It could not draw these.
    for others, (positive, negative, skipped) in counts:
        seen = np.array([[0, skipped], [0, 0], [skipped, 0]]) + [positive, negative] + _PRIORS
        shares = generator.beta(seen[:, :1], seen[:, 1:], total.shape)
        left = generator.binomial(others.sum(), shares) - others[POSITIVE]
        if (unread := others[UNLABELED]) <= left[2].std():  # Counting them says more.
            left = np.array([0 * left[0], left[1].clip(0, unread), 0 * left[2] + unread])
        total += left + skipped * np.array([[0], [shares[1].mean()], [1]])
    return total
