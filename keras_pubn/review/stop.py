"""When to stop reading: a test that may be looked at after every row.

If many positives were left, the last rows read would have held more of them, even had they been
drawn at random (Callaghan and Müller-Hansen, "Statistical stopping criteria for automated screening
in systematic reviews", 2020). The strict rule asks nothing of the ranking but to be no worse than
that. The early rule gives up the guarantee: it takes an unread positive to be several times as
likely to come next as a negative, which is its *weight*.

A row and its near copies count as one. An *open* row is one that was passed over or is in conflict.
It counts as a missed positive, and ends a run of negatives, since people pass over the hard rows.
"""

import bisect
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review.history import History

# `benchmarks/review_errors.py rules` replays real reviews with both rules. The early one's weight
# was chosen on every other review, and the figures are from all.
WEIGHTS = {"strict": 1.0, "early": 2.5}
EARLY_REPLAYS = {"reviews": 15, "replays": 45, "short": 3, "least": 0.938}
_NO_ROWS = np.empty(0, int)


def level(left: int) -> float:
    """Return the level of one look, such that all looks together wrongly reject `left` in under 5%.

    Each positive that is found starts a new run of negatives, and so a new chance to err. The more
    may be left, the more such chances count. The worst case is an endless list in random order,
    which depends on `left` alone: `benchmarks/review_errors.py` measures it.
    """
    return 0.04 / (1 + left / 4)


def allowed_left(positives: float, target: float) -> int:
    """Return how many positives may stay unfound, with so many known, at a recall of `target`."""
    return math.floor(positives * (1 - target) / target + 1e-9)


@dataclass(frozen=True)
class StopTest:
    """The test on rows that were read from the top, while the `unread` rows were there too."""

    tails: np.ndarray  # at k, the length of the longest stretch at the end that holds k positives
    unread: int
    highest_level: float = 1.0
    weight: float = 1.0
    dropped: int = 0  # further unread rows that have left the data, which must not help

    @classmethod
    def of(cls, hits: np.ndarray, unread: int, *fields: Any) -> "StopTest":
        """`hits` says of each row that was read, in order, whether it was positive."""
        return cls(np.append(np.flatnonzero(hits[::-1]), len(hits)), unread, *fields)

    def rejects(self, left: int, more: int = 0) -> bool:
        """Return whether fewer than `left` positives are unread, after `more` further negatives."""
        if left > self.unread - more:
            return True
        # The tested stretches hold 0, 1, 3, 7 and so on positives, up to half of `left`.
        held = 2 ** np.arange((max(left // 2, 1) + 1).bit_length()) - 1
        held = np.minimum(held, len(self.tails) - 1)
        rest = self.unread + self.dropped
        share_read = 1 - ((rest - more) / (self.tails[held] + rest)) ** self.weight
        p_values = bdtr(held, left + held, share_read)  # a little above the hypergeometric ones
        return bool((p_values < min(level(left), self.highest_level)).any())

    def most_left(self) -> int:
        """Return the upper confidence bound on the unread positives."""
        return bisect.bisect_left(range(1, self.unread + 1), True, key=self.rejects)

    def rows_to_show(self, most: int) -> int:
        """Return how many negatives in a row would show that at most `most` positives are left."""
        return bisect.bisect_left(range(self.unread), True, key=lambda n: self.rejects(most + 1, n))


class Verdict(NamedTuple):
    """What one rule says."""

    rows_to_stop: int  # how many negatives in a row it takes, so 0 if the review can stop
    recall_at_least: float
    most_left: int  # positives, copies included
    blocking: np.ndarray = _NO_ROWS  # the open rows, if only they keep the review from stopping
    added: np.ndarray = _NO_ROWS  # rows that joined later, if deciding them is the quickest way


def judge(history: History, target: float, rule: str = "strict") -> Verdict:
    """Test whether a review has reached the `target` recall, and how far off that is.

    Rows that joined later void no evidence, but it says nothing about them. So the corpus is tested
    as it was after each addition, and any undecided row that joined after that may be a positive.
    """
    corpus, known = history.corpus, history.known
    is_open = history.skipped | corpus.with_copies(history.conflicts)
    is_open |= corpus.with_copies(history.read[known[history.read] == UNLABELED])
    opened, undecided = corpus.distinct(np.flatnonzero(is_open)), corpus.distinct(history.undecided)
    to_read = undecided[~is_open[undecided]]
    unread = corpus.distinct(to_read, near=True)
    is_found = (known == POSITIVE) & ~is_open
    is_positive = corpus.with_copies(is_found)
    # Copies joined when the first of them did.
    first_key = np.full(len(known), np.iinfo(int).max)
    np.minimum.at(first_key, corpus.copies[corpus.keys >= 0], corpus.keys[corpus.keys >= 0])
    first_key = first_key[corpus.copies]

    # The target must hold for distinct rows, and for all rows if the unread ones are typical.
    group_size = max(len(history.undecided), 1) / max(len(corpus.distinct(undecided, near=True)), 1)
    distinct_found = len(corpus.distinct(np.flatnonzero(is_found), near=True))
    found = min(distinct_found, int(is_found.sum()) / group_size)
    allowed = allowed_left(found, target)
    # Passing over a positive starts a new run of negatives too, but brings the target no closer.
    # So there are as many more chances to err as positives may be missed.
    highest_level = 0.015 / (allowed + 1) if len(opened) else 1.0

    bounds, plans = [], []
    for key_count in history.joined:
        was_there = first_key < key_count
        read = history.read[(history.key_counts >= key_count) & was_there[history.read]]
        read = corpus.distinct(read)
        # A near copy of a row that was read can end a run of negatives, and never lengthens one.
        is_hit = is_positive | is_open
        read = read[is_hit[read] | np.isin(read, corpus.distinct(read, near=True))]
        later, size = unread[~was_there[unread]], int(was_there[unread].sum())
        test = StopTest.of(is_hit[read], size, highest_level, WEIGHTS[rule], corpus.dropped)
        bounds.append(len(opened) + len(later) + test.most_left())
        if len(opened) <= allowed:  # The open rows can stay open.
            plans.append(_plan(test, allowed - len(opened), later, _NO_ROWS))
        if len(opened):  # Or they get decided, and turn out negative.
            test = StopTest.of(is_positive[read], size, 1.0, WEIGHTS[rule], corpus.dropped)
            plans.append(_plan(test, allowed, later, opened))

    most = min(bounds)
    recall = found / (found + most) if most else 1.0
    most_left = min(math.ceil(most * group_size), len(history.undecided))
    if most <= allowed:
        return Verdict(0, recall, most_left)
    count, to_decide, added = min(plans, key=lambda plan: plan[0])
    near_copies_each = len(to_read) / max(len(unread), 1) or 1  # All of them must be read.
    rows = max(min(math.ceil(count * near_copies_each), len(opened) + len(to_read)), 1)
    blocking = opened if 0 < count <= len(to_decide) else _NO_ROWS
    return Verdict(rows, recall, most_left, blocking, added)


def _plan(
    test: StopTest, allowed: int, later: np.ndarray, opened: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """One way to a stop, if every further row is negative.

    Returns how many rows it takes, the `opened` rows that it decides, and the `later` rows if
    nothing else is left to read.
    """
    if from_the_top := test.rows_to_show(allowed):
        return len(opened) + from_the_top + len(later), opened, _NO_ROWS
    needed = max(len(later) + test.most_left() - allowed, 0)
    return len(opened) + needed, opened, later if needed else _NO_ROWS
