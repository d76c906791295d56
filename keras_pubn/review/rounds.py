"""A round: from a record and a ranking to the rows to ask about, and the record that says so."""

from dataclasses import dataclass

import numpy as np

from keras_pubn.review import audit, counting, queries, stop, team
from keras_pubn.review.history import History
from keras_pubn.review.pool import Matrices, Pool
from keras_pubn.review.record import Asked, Drawn, How, Record


@dataclass(frozen=True)
class Round:
    rows: np.ndarray
    record: Record
    margin: float | None = None  # what an audit should narrow the positives left to, either way


@dataclass(frozen=True)
class Asking:
    """Who asks for rows, and how."""

    count: int
    target: float = 0.95
    reviewer: str | None = None  # if one is named
    on_page: bool = False


def from_the_top(
    pool: Pool, features: Matrices, history: History, ranked: np.ndarray, asking: Asking
) -> Round:
    """First any rows that alone keep the review from stopping.

    Conflicts go only on a sheet that is nobody's in particular, so that no side settles them
    in passing.
    """
    record, ranked = history.record, pool.once(ranked)
    chosen: dict[int, How] = {}
    if not (asking.reviewer or asking.on_page):
        chosen |= dict.fromkeys(history.conflicts.tolist(), "conflict")
    held = pool.with_copies(pool.present(team.held_by_others(record, asking.reviewer)))
    if asking.on_page:  # A row that was just skipped must not come straight back.
        ranked = history.waiting(ranked)
    verdict = stop.judge(pool, history, asking.target)
    again = pool.with_copies(verdict.in_the_way)
    added = pool.with_copies(verdict.added) & ~held
    chosen |= dict.fromkeys(ranked[again[ranked]].tolist(), "again")
    chosen |= dict.fromkeys(ranked[added[ranked]][: asking.count].tolist(), "added")
    ranked = ranked[~(again | added | held)[ranked]]
    if (more := asking.count - len(chosen)) > 0 and len(ranked) and not added.any():
        chosen |= _likely(pool, features, history, ranked, more)
    return _round(pool, record, chosen, asking)


def _likely(
    pool: Pool, features: Matrices, history: History, ranked: np.ndarray, count: int
) -> dict[int, How]:
    """Probes and rows by value may be worse than random ones, so the stop does not count them."""
    probes = counting.probes(pool, history, ranked, count)
    ranked, count = ranked[~np.isin(ranked, probes)], count - len(probes)
    at_stake = pool.chances_along(ranked) * pool.stakes[ranked] * ~history.skipped[ranked]
    first = np.flatnonzero(at_stake > 1)
    first = first[np.argsort(-at_stake[first], kind="stable")[:count]]
    chosen: dict[int, How] = dict.fromkeys(ranked[first].tolist(), "value")
    if count > len(first) and len(ranked := np.delete(ranked, first)):
        chances = pool.chances_along(ranked)
        chosen |= queries.choose(ranked, chances, features.vectors, history, count - len(first))
    return chosen | dict.fromkeys(probes, "probe")


def for_second_opinion(pool: Pool, record: Record, reviewer: str, asking: Asking) -> Round:
    rows = pool.present(team.for_second_opinion(record, reviewer))
    return _round(pool, record, dict.fromkeys(rows[: asking.count].tolist(), "second"), asking)


def _round(pool: Pool, record: Record, chosen: dict[int, How], asking: Asking) -> Round:
    chosen = dict(list(chosen.items())[: asking.count])
    rows, on_page = np.array(list(chosen), int), asking.on_page or None
    last = record.events[-1] if record.events else None
    is_repeat = (
        isinstance(last, Asked)
        and (last.reviewer, last.on_page) == (asking.reviewer, on_page)
        and record.rounds[last.round] == pool.keys[rows].tolist()
        and last.how != "audit"
    )
    if is_repeat:
        return Round(rows, record)
    return Round(rows, pool.with_round(record, chosen, reviewer=asking.reviewer, on_page=on_page))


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
    list's order, whenever each was handed in. A list by value is no order that the test can use.
    """
    asked, decided = (
        pool.with_copies(pool.present(keys))
        for keys in ({e.key for e in record.asked}, record.standing.decisions)
    )
    if pool.stakes.any() or not (decided & ~asked).any():
        return record
    rows = np.flatnonzero((pool.places >= 0) & ~asked)
    rows = rows[np.argsort(pool.places[rows])]
    top = pool.once(rows[np.logical_and.accumulate(decided[rows])])
    return pool.with_round(record, dict.fromkeys(top.tolist(), "listed"))
