"""The run's estimate of what is left, corrected by a review's answers."""

import numpy as np

from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool
from keras_pubn.training.counts import Left, count_left

_EVERY, _MOST_PROBES = 5, 60  # At most every fifth row is a probe, and so many in all.
# An answer must take this share off the count's variance, and be so much better than a likely row.
_LEAST_GAIN, _BETTER = 0.01, 1.2
_MOST_PASSED_OVER = 0.1  # for each answer
_FEW = 50  # positives. Reading on finds so many sooner than probes would count them.


def left_of(pool: Pool, history: History) -> Left | None:
    """Among `history.undecided`, if a model supports any count."""
    if pool.rates is None:
        return None
    at_random, listed = pool.with_copies(history.at_random), pool.keys >= 0
    listed &= ~by_liking(pool, history)
    answers, later = history.known[listed], history.later[listed]
    return count_left(pool.rates, pool.scores[listed], answers, at_random[listed], later=later)


def by_liking(pool: Pool, history: History) -> np.ndarray:
    """Answers that are no evidence, since many rows beside them were passed over.

    Whoever marks only the negatives, or skips the hard rows, would otherwise move the count.
    """
    passed_over = history.skipped | pool.with_copies(history.waiting(history.read))
    chosen = history.answered & ~pool.with_copies(history.at_random)
    if passed_over.sum() > _MOST_PASSED_OVER * chosen.sum():
        return chosen
    audited = [history.read[:0], *(audit.drawn for audit in history.audits)]
    return chosen & pool.with_copies(np.concatenate(audited))


def probes(pool: Pool, history: History, ranked: np.ndarray, count: int) -> list[int]:
    """Of the next `count` rows, those to draw from where the readings of the labels disagree."""
    so_far = int((history.answered & ~history.inherited).sum())
    turns = (so_far + count) // _EVERY - so_far // _EVERY
    turns = min(turns, _MOST_PROBES - len(history.at_random), len(ranked) - count)
    if turns <= 0 or history.audits or not (left := left_of(pool, history)):
        return []
    if left.remaining["high"] <= 2 * left.remaining["low"] + _FEW:
        return []
    gains = np.zeros(len(pool.ids))
    gains[history.undecided] = left.gains
    others = history.waiting(ranked[count:])
    least = max(
        _LEAST_GAIN, _BETTER * gains[ranked[:count]].mean(), gains[others].max(initial=0) / 2
    )
    useful = np.sort(others[gains[others] >= least])
    return np.random.default_rng([pool.seed, so_far]).permutation(useful)[:turns].tolist()
