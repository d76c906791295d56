"""Choose the rows of the next round: from the top of the ranking, at random, or a second time."""

import zlib
from collections.abc import Sequence

import numpy as np

from keras_pubn.estimates.counts import FIRST_ANSWERS
from keras_pubn.groups import UNLABELED
from keras_pubn.review import audit, stop
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import Drawn, EventLog, How
from keras_pubn.review.history import History

Chosen = dict[int, How]  # rows in the order of asking, each with the reason

SHEET_ROWS, AUDIT_ROWS = 50, 200
# How many of the first so many answers are probes: every second one at first, then every third.
_ANSWERS, _PROBES = (0, FIRST_ANSWERS, 200), (0, FIRST_ANSWERS // 2, 75)
_FEW_POSITIVES = 20  # Reading on finds so many sooner than probes would count them.


def from_the_top(
    history: History,
    ranked: np.ndarray,
    count: int,
    verdict: stop.Verdict,
    reviewer: str | None = None,
    withheld: Sequence[int] = (),
) -> Chosen:
    """Choose the likeliest rows, after any that alone keep the review from stopping.

    Args:
        history: The present state.
        ranked: The undecided rows, likeliest first.
        count: How many rows to choose at most.
        verdict: That of the review's stop rule.
        reviewer: Who asks, if anyone is named. Rows that others hold are left out.
        withheld: Skipped rows that must not come straight back.
    """
    corpus, holds = history.corpus, history.log.held_by_others(reviewer)
    held = corpus.mask_of(event.key for event in holds)
    # A sheet may lie for weeks, so its rows can be needed for the stop. A page is being read.
    barred = corpus.mask_of(event.key for event in holds if event.on_page)
    barred |= corpus.with_copies(np.array(withheld, int)) | (history.known != UNLABELED)
    ranked = corpus.distinct(ranked[~barred[ranked]])
    again, added = corpus.with_copies(verdict.blocking), corpus.with_copies(verdict.added) & ~held
    chosen = _because("again", ranked[again[ranked]][:count])
    chosen |= _because("added", ranked[added[ranked]][: count - len(chosen)])
    ranked = ranked[~(again | held)[ranked]]
    if len(chosen) < count and len(ranked) and not added.any():
        chosen |= _likeliest(history, ranked, count - len(chosen))
    return chosen


def _because(how: How, rows: np.ndarray) -> Chosen:
    return dict.fromkeys(rows.tolist(), how)


def _likeliest(history: History, ranked: np.ndarray, count: int) -> Chosen:
    """Rows by value, then by rank, then probes. Skipped rows come when no others are left."""
    corpus, probes = history.corpus, _probes(history, ranked, count)
    ranked, count = ranked[~np.isin(ranked, probes)], count - len(probes)
    worth = _probabilities(corpus, ranked) * corpus.value_ratios[ranked] * ~history.skipped[ranked]
    by_value = np.flatnonzero(worth > 1)
    by_value = by_value[np.argsort(-worth[by_value], kind="stable")[:count]]
    rest = np.delete(ranked, by_value)
    rest = unseen if len(unseen := history.waiting(rest)) else rest
    chosen = _because("value", ranked[by_value]) | _because("likely", rest[: count - len(by_value)])
    return chosen | _because("probe", probes)


def _probabilities(corpus: Corpus, ranked: np.ndarray) -> np.ndarray:
    """Rough probabilities along a new ranking: the trained model's, from the highest down."""
    return -np.sort(-corpus.probabilities[ranked])


def _probes(history: History, ranked: np.ndarray, count: int) -> np.ndarray:
    """Of the next `count` rows, those to draw at random from further down, to narrow the count.

    A row is drawn by the root of its probability, which is Neyman's allocation for rare positives.
    """
    so_far = int((history.answered & ~history.inherited).sum())
    before, after = np.interp([so_far, so_far + count], _ANSWERS, _PROBES).astype(int)
    probes = min(after - before, len(ranked) - count)
    if probes <= 0 or history.audits or not (left := history.model_count()):
        return ranked[:0]
    # The first answers also test a narrow count, which may rest on a wrong --prior.
    low = left.remaining["low"] if so_far >= FIRST_ANSWERS else 0
    if left.remaining["high"] <= 1.5 * low + _FEW_POSITIVES:
        return ranked[:0]
    probabilities = np.zeros(len(history.known))
    probabilities[history.undecided] = left.probabilities
    others = np.sort(history.waiting(ranked[count - probes :]))
    waits = np.random.default_rng([history.corpus.seed, so_far]).exponential(size=len(others))
    return others[np.argsort(waits / np.sqrt(probabilities[others] + 1e-9))[:probes]]


def for_second_opinion(history: History, reviewer: str, count: int) -> Chosen:
    """Choose rows that one other reviewer has decided, in an order that says nothing about them."""
    log, current = history.log, history.log.current
    taken = {event.key for event in log.held_by_others(reviewer)}
    taken |= current.overruled.keys() | current.conflicts.keys()
    keys = [
        key
        for key, votes in current.votes.items()
        if key in current.effective and key not in taken and (key, reviewer) not in log.shown
        if sum(event.reviewer != reviewer for event in votes) == 1
        if all(event.reviewer != reviewer for event in current.active[key])
    ]
    keys.sort(key=lambda key: zlib.crc32(str(key).encode()))
    return _because("second", history.corpus.present(keys)[:count])


def for_audit(history: History, ranked: np.ndarray, count: int | None) -> tuple[Chosen, EventLog]:
    """Choose the last audit's open rows, or else draw a new audit: nobody may pick among draws.

    Copies are drawn as rows of their own, so that the count is one of rows, but are asked about
    once. Returns the rows, and the log with any new audit.
    """
    corpus, log = history.corpus, history.log
    if len(open_rows := history.open_in_audit):
        last = history.audits[-1]
        same_size = len(last.drawn) == min(count or len(last.drawn), (last.strata >= 0).sum())
        # A count asks for a new audit once the last one is usable, even if that is unfinished.
        wants_new = count and len(history.waiting(last.drawn)) and last.usable_part(history.known)
        if same_size and not wants_new:
            return _because("audit", open_rows), log
    generator = np.random.default_rng([corpus.seed, len(log.events)])
    probabilities = _probabilities(corpus, ranked)
    new = audit.draw(ranked, probabilities, len(corpus.ids), count or AUDIT_ROWS, generator)
    strata, number, weights = np.full(log.key_count, -1), log.next_round, new.weights()
    strata[corpus.keys[ranked]] = new.strata[ranked]
    asked = [
        corpus.asked(row, "audit", number, chance_drawn=round(float(1 / weights[row]), 8))
        for row in new.drawn.tolist()
    ]
    log = log.with_events([Drawn.of(number, strata), *asked])
    return _because("audit", corpus.distinct(new.drawn)), log


def with_listed_round(corpus: Corpus, log: EventLog) -> EventLog:
    """Add a round for decided rows that nobody asked about, as far as they head ranked.csv.

    Only then is it known how they were chosen, which the stop test needs. They count in the
    list's order, whenever each was handed in. A list by value is no order that the test can use.
    """
    asked = corpus.mask_of({event.key for event in log.asked})
    decided = corpus.mask_of(log.current.effective)
    if corpus.value_ratios.any() or not (decided & ~asked).any():
        return log
    rows = np.flatnonzero((corpus.ranks >= 0) & ~asked)
    rows = rows[np.argsort(corpus.ranks[rows])]
    top = corpus.distinct(rows[np.logical_and.accumulate(decided[rows])])
    return corpus.with_round(log, _because("listed", top))
