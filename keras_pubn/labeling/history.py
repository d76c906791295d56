"""What a ledger amounts to, by row number."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_pubn.labeling.audit import Audit
from keras_pubn.labeling.ledger import Ledger
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_ROLES = {"positive": POSITIVE, "negative": NEGATIVE}
_MOST_OUTSIDE = 20  # rows that were added, or whose decision was taken back, since an audit


@dataclass(frozen=True)
class History:
    known: np.ndarray  # each row's role by its label, or else by its answer
    answered: np.ndarray  # whether that role is an answer
    skipped: np.ndarray  # whether the row was skipped
    read: np.ndarray  # the rows that the reviewer has come to, in the order of asking
    audits: tuple[Audit, ...]

    @classmethod
    def of(
        cls, ledger: Ledger, ids: pd.Index, roles: np.ndarray, earlier: np.ndarray | None = None
    ) -> "History":
        """`earlier` has answers from elsewhere. Events about rows that are gone do not count."""
        decisions = ledger.decisions()
        rows = ids.get_indexer(list(decisions))
        words = np.array(list(decisions.values()), str)[rows >= 0]
        rows = rows[rows >= 0]
        answers = np.full_like(roles, UNLABELED) if earlier is None else earlier.copy()
        answers[ids.isin({e.id for e in ledger.events if e.decision})] = UNLABELED
        for word, role in _ROLES.items():
            answers[rows[words == word]] = role
        known = np.where(roles == UNLABELED, answers, roles)
        skipped = np.zeros(len(ids), bool)
        skipped[rows[words == "skip"]] = True
        read = ids.get_indexer(_come_to(ledger))
        audits = tuple(_audit(ledger, number, ids) for number in ledger.strata)
        return cls(known, known != roles, skipped & (known == UNLABELED), read[read >= 0], audits)

    @property
    def undecided(self) -> np.ndarray:
        return np.flatnonzero(self.known == UNLABELED)

    @property
    def answers(self) -> np.ndarray:
        return np.where(self.answered, self.known, UNLABELED).astype("int8")

    @property
    def positives(self) -> int:
        return int((self.known == POSITIVE).sum())

    def waiting(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have been neither decided nor skipped."""
        return rows[(self.known[rows] == UNLABELED) & ~self.skipped[rows]]

    def is_back(self, audit: Audit) -> bool:
        return 2 * len(self.waiting(audit.drawn)) <= len(audit.drawn)

    @property
    def audits_back(self) -> list[Audit]:
        """Those that are at least half answered, and could have drawn the undecided rows."""
        undecided, back = self.undecided, filter(self.is_back, self.audits)
        return [audit for audit in back if (audit.strata[undecided] < 0).sum() <= _MOST_OUTSIDE]


def _come_to(ledger: Ledger) -> list[str]:
    """Each round's rows down to the last one answered. An audit is not read from the top.

    The order is that of asking, so neither sorting a sheet nor filling in the positives first
    can fake a long run of negatives.
    """
    standing = ledger.decisions()
    answered = {(e.round, e.id) for e in ledger.events if e.decision and e.id in standing}
    asked = [event for event in ledger.events if not event.decision and event.how != "audit"]
    reached = {e.round: at for at, e in enumerate(asked) if (e.round, e.id) in answered}
    return list(dict.fromkeys(e.id for at, e in enumerate(asked) if at <= reached.get(e.round, -1)))


def _audit(ledger: Ledger, number: int, ids: pd.Index) -> Audit:
    strata = ledger.strata[number].reindex(ids, fill_value=-1).to_numpy("int8")
    drawn = ids.get_indexer(ledger.rounds()[number])
    return Audit(strata, drawn[drawn >= 0])
