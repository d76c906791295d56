"""When to stop reading: a test that may be looked at after every row.

If many positives were left, the last rows read would have held more of them, even had they been
drawn at random (Callaghan and Müller-Hansen, Systematic Reviews, 2020). The test asks nothing of
the ranking but to be no worse than that. It counts a row and its lookalikes as one.

The early rule gives up that guarantee. It takes an unread positive to be some times as likely to
come next as a negative, which is its *weight*.
"""

import bisect
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool

# `benchmarks/review_errors.py rules` replays real reviews with both rules. The early one's weight
# was chosen on every other review, and the figures are from all.
WEIGHTS = {"strict": 1.0, "early": 2.5}
EARLY_REPLAYS = {"reviews": 15, "replays": 45, "short": 3, "least": 0.938}


def level(left: int) -> float:
    """The level of one look, such that all looks together wrongly refute `left` in under 5%.

    Each positive that is found starts a new dry run, and so a new chance to err. The more may be
    left, the more such chances count. The worst case is an endless list in random order, which
    depends on `left` alone: `benchmarks/review_errors.py` measures it.
    """
    return 0.04 / (1 + left / 4)


def level_with_open_rows(allowed: int) -> float:
    """Passing over a positive starts a new dry run too, but brings the target no closer.

    So there are as many more chances to err as positives are `allowed` to be missed.
    """
    return 0.015 / (allowed + 1)


def windows(left: int) -> np.ndarray:
    """How many positives the tested stretches hold: 0, 1, 3, 7 and so on, up to half of `left`."""
    return 2 ** np.arange((max(left // 2, 1) + 1).bit_length()) - 1


@dataclass(frozen=True)
class Reading:
    """Rows read from the top of a pool, which held the `unread` rows all the while."""

    dry: np.ndarray  # at k, the length of the longest stretch at the end that holds k positives
    unread: int
    highest_level: float = 1.0
    weight: float = 1.0
    dropped: int = 0  # unread rows that the pool held too. Their leaving must not help.

    @classmethod
    def of(cls, hits: np.ndarray, unread: int, *others: Any) -> "Reading":
        """`hits` says of each row that was read, in order, whether it was positive."""
        return cls(np.append(np.flatnonzero(hits[::-1]), len(hits)), unread, *others)

    def refutes(self, left: int, more: int = 0) -> bool:
        """Whether fewer than `left` positives are unread, after `more` negatives in a row."""
        if left > self.unread - more:
            return True
        held = np.minimum(windows(left), len(self.dry) - 1)
        rest = self.unread + self.dropped
        share_read = 1 - ((rest - more) / (self.dry[held] + rest)) ** self.weight
        # The binomial chance is a little above the hypergeometric one.
        chances = bdtr(held, left + held, share_read)
        return bool((chances < min(level(left), self.highest_level)).any())

    def most_left(self) -> int:
        return bisect.bisect_left(range(1, self.unread + 1), True, key=self.refutes)

    def rows_to_show(self, most: int) -> int:
        """How many negatives in a row would show that at most `most` positives are left."""
        return bisect.bisect_left(range(self.unread), True, key=lambda n: self.refutes(most + 1, n))


@dataclass(frozen=True)
class Verdict:
    stop: bool
    recall_at_least: float
    rows_to_stop: int
    most_left: int  # in rows, copies included
    in_the_way: np.ndarray  # the open rows, if only they keep the review from stopping
    added: np.ndarray  # rows that joined later, if deciding them is the quickest way to stop


def allowed_left(positives: float, target: float) -> int:
    """How many positives may stay unfound, with `positives` known, at a recall of `target`."""
    return math.floor(positives * (1 - target) / target + 1e-9)


def judge(pool: Pool, history: History, target: float, rule: str = "strict") -> Verdict:
    """Rows that joined later void no evidence, but it says nothing about them.

    So the pool is tested as it was after each addition, and any undecided row that joined after
    that may be a positive. So may any *open* row: one that was passed over or is in conflict. It
    counts as missed, and it ends a dry run, since people pass over the rows that are hard.
    """
    known, undecided = history.known, pool.once(history.undecided)
    is_open = history.skipped | pool.with_copies(history.read[known[history.read] == UNLABELED])
    is_open |= pool.with_copies(history.conflicts)
    opened, to_read = pool.once(np.flatnonzero(is_open)), undecided[~is_open[undecided]]
    unread = pool.once(to_read, near=True)
    first_key = np.full(len(known), np.iinfo(int).max)
    np.minimum.at(first_key, pool.copies[pool.keys >= 0], pool.keys[pool.keys >= 0])
    first_key, is_found = first_key[pool.copies], (known == POSITIVE) & ~is_open
    positive = pool.with_copies(is_found)

    # The target must hold for distinct rows, and for all rows if the unread ones are typical.
    size = max(len(history.undecided), 1) / max(len(pool.once(undecided, near=True)), 1)
    found = min(len(pool.once(np.flatnonzero(is_found), near=True)), int(is_found.sum()) / size)
    allowed = allowed_left(found, target)

    weight, each = WEIGHTS[rule], len(to_read) / max(len(unread), 1) or 1  # rows to read for one
    bounds, ways, highest = [], [], level_with_open_rows(allowed) if len(opened) else 1.0
    for keys in history.joined:
        read = pool.once(
            history.read[(history.keys_then >= keys) & (first_key[history.read] < keys)]
        )
        # A lookalike of a row that was read can end a dry run, and never makes one longer.
        read = read[(positive | is_open)[read] | np.isin(read, pool.once(read, near=True))]
        later = unread[first_key[unread] >= keys]
        hits = (positive | is_open)[read]
        wary = Reading.of(hits, len(unread) - len(later), highest, weight, pool.dropped)
        bounds.append(len(opened) + len(later) + wary.most_left())
        if len(opened) <= allowed:
            ways.append(_way(wary, allowed - len(opened), later, opened[:0]))
        if len(opened):
            plain = Reading.of(positive[read], wary.unread, 1.0, weight, pool.dropped)
            ways.append(_way(plain, allowed, later, opened))
    most, way = min(bounds), min(ways, key=lambda way: way.rows)
    stop = most <= allowed
    return Verdict(
        stop=stop,
        recall_at_least=found / (found + most) if most else 1.0,
        rows_to_stop=0
        if stop
        else max(min(math.ceil(way.rows * each), len(opened) + len(to_read)), 1),
        most_left=min(math.ceil(most * size), len(history.undecided)),
        in_the_way=opened if not stop and 0 < way.rows <= len(way.opened) else opened[:0],
        added=opened[:0] if stop else way.added,
    )


class _Way(NamedTuple):
    """To a stop, if every row turns out negative."""

    rows: int
    opened: np.ndarray  # the open rows that it decides
    added: np.ndarray  # the later rows, if nothing else is left to read


def _way(reading: Reading, spare: int, later: np.ndarray, opened: np.ndarray) -> _Way:
    if from_top := reading.rows_to_show(spare):
        return _Way(len(opened) + from_top + len(later), opened, later[:0])
    needed = max(len(later) + reading.most_left() - spare, 0)
    return _Way(len(opened) + needed, opened, later if needed else later[:0])
