"""The run's estimate of what is left, corrected by a review's answers."""

import numpy as np

from keras_pubn.estimates.counts import FIRST_ANSWERS, Left, count_left
from keras_pubn.groups import UNLABELED
from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool

# How many of the first so many answers are probes: every second one at first, then every third.
_ANSWERS, _PROBES = (0, FIRST_ANSWERS, 200), (0, FIRST_ANSWERS // 2, 75)
_MOST_PASSED_OVER = 0.1  # for each answer
_FEW = 20  # positives. Reading on finds so many sooner than probes would count them.


def left_of(pool: Pool, history: History) -> Left | None:
    """Among `history.undecided`, if a model supports any count."""
    if pool.rates is None:
        return None
    listed = pool.keys >= 0
    at_random, by_hand = pool.with_copies(history.at_random), by_liking(pool, history)
    rows = pool.scores[listed], history.known[listed], at_random[listed]
    return count_left(pool.rates, *rows, later=history.later[listed], by_hand=by_hand[listed])


def by_liking(pool: Pool, history: History) -> np.ndarray:
    """Answers to rows that a person picked, which are no evidence about the other rows.

    Those are the rows that were looked up, and all from the top while many are passed over.
    Whoever marks only the negatives, or skips the hard rows, would otherwise move the count.
    """
    passed_over = history.skipped | pool.with_copies(history.waiting(history.read))
    chosen = history.answered & ~pool.with_copies(history.at_random)
    if passed_over.sum() > _MOST_PASSED_OVER * chosen.sum():
        return chosen
    asked = pool.with_copies(pool.present(event.key for event in history.record.asked))
    looked_up = ~asked & ~pool.with_copies(pool.given != UNLABELED)
    audited = [history.read[:0], *(audit.drawn for audit in history.audits)]
    return chosen & (looked_up | pool.with_copies(np.concatenate(audited)))


def probes(pool: Pool, history: History, ranked: np.ndarray, count: int) -> list[int]:
    """Of the next `count` rows, those to draw at random from further down, to settle the count.

    A row is drawn by the root of its chance, which is Neyman's allocation for rare positives.
    """
    so_far = int((history.answered & ~history.inherited).sum())
    before, after = np.interp([so_far, so_far + count], _ANSWERS, _PROBES).astype(int)
    turns = min(after - before, len(ranked) - count)
    if turns <= 0 or history.audits or not (left := left_of(pool, history)):
        return []
    # The first answers also test a narrow count, which may rest on a wrong --prior.
    low = left.remaining["low"] if so_far >= FIRST_ANSWERS else 0
    if left.remaining["high"] <= 1.5 * low + _FEW:
        return []
    chances = np.zeros(len(pool.ids))
    chances[history.undecided] = left.chances
    others = np.sort(history.waiting(ranked[count - turns :]))
    waits = np.random.default_rng([pool.seed, so_far]).exponential(size=len(others))
    return others[np.argsort(waits / np.sqrt(chances[others] + 1e-9))[:turns]].tolist()
