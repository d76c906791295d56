"""A round: from a record and a ranking to the rows to ask about, and the record that says so."""

from dataclasses import dataclass

import numpy as np

from keras_pubn.review import audit, queries, stop
from keras_pubn.review.history import History
from keras_pubn.review.pool import Matrices, Pool
from keras_pubn.review.record import Drawn, How, Record


@dataclass(frozen=True)
class Round:
    rows: np.ndarray
    record: Record
    margin: float | None = None  # what an audit should narrow the positives left to, either way


def choose(
    pool: Pool, features: Matrices, history: History, ranked: np.ndarray, count: int, target: float
) -> dict[int, How]:
    """Rows from the top, or first the added ones if only they keep the review from stopping."""
    ranked, chosen = pool.once(ranked), {}
    if len(history.joined) > 1:
        is_added = pool.with_copies(stop.judge(pool, history, target).added)[ranked]
        chosen = dict.fromkeys(ranked[is_added][:count].tolist(), "added")
        ranked = ranked[~is_added]
    if len(ranked) and not chosen:
        return queries.choose(ranked, pool.chances_along(ranked), features.vectors, history, count)
    return chosen


def from_the_top(
    pool: Pool, features: Matrices, record: Record, ranked: np.ndarray, count: int, target: float
) -> Round:
    """Rows in conflict come before all others."""
    history = History.of(record, pool)
    chosen: dict[int, How] = dict.fromkeys(history.conflicts[:count].tolist(), "conflict")
    if count > len(chosen):
        chosen |= choose(pool, features, history, ranked, count - len(chosen), target)
    rows = np.array(list(chosen), int)
    is_repeat = record.events[-1:] == tuple(record.asked[-1:]) and (
        record.rounds.get(record.next_round - 1) == pool.keys[rows].tolist()
    )
    return Round(rows, record if is_repeat else pool.with_round(record, chosen))


def at_random(pool: Pool, record: Record, ranked: np.ndarray, count: int) -> Round:
    """A new audit, unless one of this size is still out: nobody should get to pick among draws.

    Rows are drawn with their copies, so that the count is one of rows, but are asked about once.
    """
    history, chances = History.of(record, pool), pool.chances_along(ranked)
    for out in history.audits[-1:]:
        waiting = pool.once(history.waiting(out.drawn))
        same_size = len(out.drawn) == min(count, (out.strata >= 0).sum())
        if len(waiting) and same_size and not out.sample(history.known):
            return Round(waiting, record, audit.expected_margin(out, ranked, chances))
    seed = np.random.SeedSequence([pool.seed, len(record.events)])
    new = audit.draw(ranked, chances, len(pool.ids), count, np.random.default_rng(seed))
    strata, number = np.full(record.keys, -1), record.next_round
    strata[pool.keys[ranked]] = new.strata[ranked]
    drawn = zip(new.drawn.tolist(), (1 / new.weights()[new.drawn]).round(8).tolist(), strict=True)
    asked = [pool.asked(row, "audit", number, chance_drawn=chance) for row, chance in drawn]
    record = record.with_events([Drawn.of(number, strata), *asked])
    return Round(pool.once(new.drawn), record, audit.expected_margin(new, ranked, chances))


def down_the_list(pool: Pool, record: Record) -> Record:
    """A round for rows that nobody asked about, as far as they are the top of ranked.csv.

    Only then is it known how they were chosen, which the stop test needs. They count in the
    list's order, whenever each was handed in.
    """
    asked, decided = (
        pool.with_copies(rows[rows >= 0])
        for rows in map(pool.rows_of, ({e.key for e in record.asked}, record.standing.decisions))
    )
    if not (decided & ~asked).any():
        return record
    rows = np.flatnonzero((pool.places >= 0) & ~asked)
    rows = rows[np.argsort(pool.places[rows])]
    top = pool.once(rows[np.logical_and.accumulate(decided[rows])])
    return pool.with_round(record, dict.fromkeys(top.tolist(), "listed"))
