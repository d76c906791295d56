"""A round: from a record and a ranking to the rows to ask about, and the record that says so."""

from dataclasses import dataclass

import numpy as np

from keras_pubn.groups import UNLABELED
from keras_pubn.review import audit, counting, stop, team
from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool
from keras_pubn.review.record import Drawn, How, Record

BATCH_ROWS, AUDIT_ROWS = 50, 200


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
    rule: str = "strict"
    reviewer: str | None = None  # if one is named
    on_page: bool = False
    passed: tuple[int, ...] = ()  # skipped rows that must not come straight back


def from_the_top(pool: Pool, history: History, ranked: np.ndarray, asking: Asking) -> Round:
    """First any rows that alone keep the review from stopping. Other skipped rows come last.

    Conflicts go only on a sheet that is nobody's in particular, so that no side settles them
    in passing.
    """
    record, chosen = history.record, dict[int, How]()
    if not (asking.reviewer or asking.on_page):
        chosen |= dict.fromkeys(history.conflicts.tolist(), "conflict")
    others = team.held_by_others(record, asking.reviewer)
    held = pool.with_copies(pool.present(e.key for e in others))
    # A sheet may lie for weeks, so its rows can be needed for the stop. A page is being read.
    barred = pool.with_copies(pool.present(e.key for e in others if e.on_page))
    barred |= pool.with_copies(np.array(asking.passed, int))
    ranked = pool.once(ranked[((history.known == UNLABELED) & ~barred)[ranked]])
    verdict = stop.judge(pool, history, asking.target, asking.rule)
    again = pool.with_copies(verdict.in_the_way)
    added = pool.with_copies(verdict.added) & ~held
    chosen |= dict.fromkeys(ranked[again[ranked]].tolist(), "again")
    chosen |= dict.fromkeys(ranked[added[ranked]][: asking.count].tolist(), "added")
    ranked = ranked[~(again | added | held)[ranked]]
    if (more := asking.count - len(chosen)) > 0 and len(ranked) and not added.any():
        chosen |= _likely(pool, history, ranked, more)
    return _round(pool, record, chosen, asking)


def _likely(pool: Pool, history: History, ranked: np.ndarray, count: int) -> dict[int, How]:
    """Probes and rows by value may be worse than random ones, so the stop does not count them."""
    probes = counting.probes(pool, history, ranked, count)
    ranked, count = ranked[~np.isin(ranked, probes)], count - len(probes)
    at_stake = pool.chances_along(ranked) * pool.stakes[ranked] * ~history.skipped[ranked]
    first = np.flatnonzero(at_stake > 1)
    first = first[np.argsort(-at_stake[first], kind="stable")[:count]]
    chosen: dict[int, How] = dict.fromkeys(ranked[first].tolist(), "value")
    rest = np.delete(ranked, first)
    rest = fresh if len(fresh := history.waiting(rest)) else rest
    chosen |= dict.fromkeys(rest[: count - len(first)].tolist(), "likely")
    return chosen | dict.fromkeys(probes, "probe")


def for_second_opinion(pool: Pool, record: Record, reviewer: str, asking: Asking) -> Round:
    rows = pool.present(team.for_second_opinion(record, reviewer))
    return _round(pool, record, dict.fromkeys(rows[: asking.count].tolist(), "second"), asking)


def _round(pool: Pool, record: Record, chosen: dict[int, How], asking: Asking) -> Round:
    chosen = dict(list(chosen.items())[: asking.count])
    rows, on_page = np.array(list(chosen), int), asking.on_page or None
    return Round(rows, pool.with_round(record, chosen, reviewer=asking.reviewer, on_page=on_page))


def at_random(pool: Pool, record: Record, ranked: np.ndarray, count: int | None) -> Round:
    """The last audit's open rows, or else a new one: nobody should get to pick among draws.

    Rows are drawn with their copies, so that the count is one of rows, but are asked about once.
    """
    history, chances = History.of(record, pool), pool.chances_along(ranked)
    for out in history.audits[-1:]:
        rows, waiting = history.open_in_audit, history.waiting(out.drawn)
        same_size = len(out.drawn) == min(count or len(out.drawn), (out.strata >= 0).sum())
        if len(rows) and same_size and not (count and len(waiting) and out.sample(history.known)):
            return Round(pool.once(rows), record, audit.expected_margin(out, ranked, chances))
    seed = np.random.SeedSequence([pool.seed, len(record.events)])
    generator = np.random.default_rng(seed)
    new = audit.draw(ranked, chances, len(pool.ids), count or AUDIT_ROWS, generator)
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
