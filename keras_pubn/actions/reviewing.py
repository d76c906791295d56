"""`next`, `answer` and `status`, for the command, the page and Python. None loads TensorFlow."""

import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.actions import sheets
from keras_pubn.config import Spellings
from keras_pubn.errors import PUbNError, listing
from keras_pubn.labeling import decisions, rounds, status
from keras_pubn.labeling.history import History
from keras_pubn.labeling.ledger import Decision, How, Ledger
from keras_pubn.labeling.pool import Matrices
from keras_pubn.labeling.status import Status
from keras_pubn.report.page import show_review
from keras_pubn.roles import UNLABELED
from keras_pubn.runs.folder import Run, refuse_overwriting
from keras_pubn.runs.review import ReviewFolder
from keras_pubn.runs.tables import check_ending, write_table

BATCH_ROWS, AUDIT_ROWS = 50, 200


@dataclass(frozen=True)
class Asked:
    sheet: pd.DataFrame
    margin: float | None  # what an audit should narrow the positives left to, either way


@dataclass(frozen=True)
class Recorded:
    new: int
    changed: int
    skipped: int
    repeated: int


class Desk:
    """A run under review. The ledger is read afresh each time, since others may add to it."""

    def __init__(self, run: Run, target: float = 0.95) -> None:
        if not 0 < target <= 1:
            raise PUbNError(f"The target recall is {target:g}. Give a fraction, such as 0.95.")
        self.run, self.folder, self.target = run, ReviewFolder(run), target
        self.pool = self.folder.pool()
        self._writing = threading.Lock()  # The page's threads would share a scratch file.

    @cached_property
    def features(self) -> Matrices:
        return self.folder.features()

    def history(self) -> History:
        return self.pool.history(self.folder.ledger())

    def cells(self, rows: np.ndarray) -> pd.DataFrame:
        return self.folder.cells(np.flatnonzero(self.pool.roles == UNLABELED).searchsorted(rows))

    def ranked(self, known: np.ndarray) -> np.ndarray:
        def rank() -> np.ndarray:
            from keras_pubn.labeling import ranking

            return ranking.rank(self.pool, self.features, known)

        return self._remembered("ranking", zlib.crc32(known.tobytes()), rank)

    def likeness(self) -> np.ndarray:
        def score() -> np.ndarray:
            from keras_pubn.labeling import ranking

            return ranking.likeness(self.pool, self.features)

        return self._remembered("likeness", 0, score)

    def _remembered(self, name: str, key: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if (values := self.folder.remembered(name, key)) is None:
            values = compute()
            with self._writing:
                self.folder.remember(name, key, values)
        return values

    def ask(self, count: int | None = None, audit: bool = False) -> Asked:
        """The next rows, which are on record before anyone sees them."""
        if count is not None and count < 1:
            raise PUbNError(f"The count is {count}. Ask for at least one row.")
        self.folder.refuse_changed_sources()
        with self.folder.locked():
            before = self.folder.ledger()
            ranked = self.ranked(self.pool.history(before).known)
            if not len(ranked):
                asked = rounds.Round(ranked, before)
            elif audit:
                asked = rounds.at_random(self.pool, before, ranked, count or AUDIT_ROWS)
            else:
                count = count or BATCH_ROWS
                asked = rounds.from_the_top(self.pool, self.features, before, ranked, count)
            self.folder.add(before, asked.ledger)
        if audit:
            self.likeness()  # now, so that taking the sheet back stays quick
        return Asked(self.cells(asked.rows), asked.margin)

    def ask_into(self, out: Path, count: int | None, audit: bool) -> Asked:
        self._refuse_overwriting(out)
        asked = self.ask(count, audit)
        sheet = sheets.with_pictures_beside(out, asked.sheet)
        write_table(out, [sheet], {"decision": ["positive", "negative", "skip"]})
        return asked

    def _refuse_overwriting(self, out: Path) -> None:
        check_ending(out)
        refuse_overwriting(out, self.run.config().paths())
        if out.exists() and self._holds_news(out):
            raise PUbNError(
                f"{out} holds decisions that are not recorded. Hand them in with `pubn answer "
                f"{self.run.folder} {out}`, or choose another --out."
            )

    def _holds_news(self, path: Path) -> bool:
        sheet, record = sheets.read_if_sheet(path), self.folder.ledger()
        if sheet is None or not sheet["decision"].str.strip().any():
            return False
        try:
            said = self._understood(sheet, str(path), record)
        except PUbNError:
            return True
        ever = {(event.id, event.decision) for event in record.events}
        return any(pair not in ever for pair in said.items() if pair[1] != "skip")

    def _understood(self, sheet: pd.DataFrame, name: str, record: Ledger) -> dict[str, Decision]:
        spellings = self.run.config().view(Spellings)
        said = decisions.read(sheet, name, self.pool.ids, record, spellings)
        roles = self.pool.roles[self.pool.ids.get_indexer(list(said))]
        if labeled := [i for i, role in zip(said, roles, strict=True) if role != UNLABELED]:
            raise PUbNError(
                f"{name}: {listing(labeled)} had a label when the run was trained. Take them off "
                "the sheet, or change them in your data and train again. Nothing was recorded."
            )
        return said

    def answer(self, sheet: pd.DataFrame, name: str) -> Recorded:
        """Record all of a sheet or none of it, and rank again."""
        self.folder.refuse_changed_sources()
        with self.folder.locked():
            before = self.folder.ledger()
            said, standing = self._understood(sheet, name, before), before.decisions()
            # On a sheet, a skip is no decision, and so takes none back.
            news = {i: d for i, d in said.items() if d != "skip" or i not in standing}
            after = rounds.down_the_list(self.pool, before, news).with_decisions(news)
            self.folder.add(before, after)
        self.ranked(self.pool.history(after).known)
        added = [event for event in after.events[len(before.events) :] if event.decision]
        skipped = sum(event.decision == "skip" for event in added)
        changed = sum(standing.get(event.id, "skip") != "skip" for event in added)
        return Recorded(len(added) - changed - skipped, changed, skipped, len(said) - len(added))

    def decide(self, said: Mapping[str, Decision], hows: Mapping[str, How]) -> None:
        """Record decisions on single rows, and that those in `hows` were asked about just now."""
        with self.folder.locked():
            before = self.folder.ledger()
            self.folder.add(before, before.with_round(hows, hows.values()).with_decisions(said))

    def status(self) -> Status:
        return status.assess(self.pool, self.history(), self.target, self.likeness)

    def report(self) -> Status:
        """The status, which then also stands at the top of the run's report."""
        current = self.status()
        with suppress(PUbNError):  # A report that cannot be written is no reason to fail.
            show_review(self.run.folder / "report.html", current.as_json())
        return current

    def export(self, out: Path) -> int:
        self._refuse_overwriting(out)
        return write_table(out, [self.decisions()])

    def decisions(self) -> pd.DataFrame:
        """Every row with a decision or a skip, the latest last, with the user's columns."""
        standing = self.standing()
        sheet = self.cells(standing.index.to_numpy())
        return sheets.without_pictures(sheet.assign(decision=standing["decision"].to_numpy()))

    def standing(self) -> pd.DataFrame:
        """Their `id` and `decision` alone, indexed by row."""
        said = self.folder.ledger().decisions()
        rows = self.pool.ids.get_indexer(list(said))
        standing = pd.DataFrame(
            {"id": list(said), "decision": list(said.values())}, rows, dtype="str"
        )
        return standing[(rows >= 0) & (self.pool.roles[rows] == UNLABELED)]
