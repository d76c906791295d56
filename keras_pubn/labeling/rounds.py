"""A round: from a ledger and a ranking to the rows to ask about, and the ledger that says so."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_pubn.labeling import audit
from keras_pubn.labeling.ledger import Ledger
from keras_pubn.labeling.pool import Matrices, Pool
from keras_pubn.labeling.queries import choose
from keras_pubn.roles import UNLABELED


@dataclass(frozen=True)
class Round:
    rows: np.ndarray
    ledger: Ledger
    margin: float | None = None  # what an audit should narrow the positives left to, either way


def from_the_top(
    pool: Pool, features: Matrices, ledger: Ledger, ranked: np.ndarray, count: int
) -> Round:
    history = pool.history(ledger)
    chosen = choose(ranked, pool.chances_along(ranked), features.vectors, history, count)
    rows = np.array(list(chosen), int)
    ids = pool.ids[rows].tolist()
    is_repeat = ledger.rounds().get(ledger.next_round - 1) == ids
    return Round(rows, ledger if is_repeat else ledger.with_round(ids, chosen.values()))


def at_random(pool: Pool, ledger: Ledger, ranked: np.ndarray, count: int) -> Round:
    """A new audit, unless one of this size is still out: nobody should get to pick among draws."""
    history, chances = pool.history(ledger), pool.chances_along(ranked)
    for out in history.audits[-1:]:
        if not history.is_back(out) and len(out.drawn) == min(count, (out.strata >= 0).sum()):
            margin = audit.expected_margin(out, ranked, chances)
            return Round(history.waiting(out.drawn), ledger, margin)
    seed = np.random.SeedSequence([pool.seed, len(ledger.events)])
    new = audit.draw(ranked, chances, len(pool.ids), count, np.random.default_rng(seed))
    strata = pd.Series(new.strata, pool.ids)[new.strata >= 0]
    margin = audit.expected_margin(new, ranked, chances)
    return Round(new.drawn, ledger.with_audit(pool.ids[new.drawn], strata), margin)


def down_the_list(pool: Pool, ledger: Ledger, answered: Collection[str]) -> Ledger:
    """A round for rows that nobody asked about, as far as they are the top of the run's own list.

    Only then is it known how they were chosen, which the stop test needs.
    """
    unasked = ~pool.ids.isin({event.id for event in ledger.events})
    rows = np.flatnonzero(unasked & (pool.roles == UNLABELED) & (pool.trained_on == UNLABELED))
    on_sheet = pool.ids[rows].isin(list(answered))
    order = np.lexsort([~on_sheet, -pool.chances[rows]])
    top = rows[order[np.logical_and.accumulate(on_sheet[order])]]
    return ledger.with_round(pool.ids[top], ["listed"] * len(top))
