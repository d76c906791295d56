"""A review at work, for the commands, the page and Python. Nothing here loads TensorFlow."""

import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import Findings, warning
from keras_pubn.review import fairness, memory, methods, notes, rounds, sheets, status
from keras_pubn.review.folder import ReviewFolder
from keras_pubn.review.history import History
from keras_pubn.review.memory import TO_SETTLE, Seen
from keras_pubn.review.pool import Matrices
from keras_pubn.review.record import Asked, Decided, Decision, Record, Said, account
from keras_pubn.review.report import show_status
from keras_pubn.review.status import Status
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

if TYPE_CHECKING:  # They load scikit-learn, which `status` has no time for.
    from keras_pubn.review.features import Legend
    from keras_pubn.review.ranking import Ranker

BATCH_ROWS, AUDIT_ROWS = 50, 200


@dataclass(frozen=True)
class Batch:
    sheet: pd.DataFrame
    margin: float | None  # what an audit should narrow the positives left to, either way
    conflicts: int = 0  # its first rows
    probes: int = 0  # its last rows


class Session:
    """The record is read afresh each time, since others may add to it."""

    def __init__(self, run: Run, target: float = 0.95, reviewer: str | None = None) -> None:
        if not 0 < target <= 1:
            raise PUbNError(f"The target recall is {target:g}. Give a fraction, such as 0.95.")
        self.run, self.folder, self.target = run, ReviewFolder(run), target
        self.name = None if reviewer is None else notes.tidy(reviewer)
        if self.name == "":
            raise PUbNError("--reviewer is empty. Give a name, or leave it out.")
        self.pool = self.folder.pool
        if self.name:  # Ann and ann are one person, and must not be each other's second.
            known = (
                e.reviewer or "" for e in self.folder.record().events if isinstance(e, Asked | Said)
            )
            self.name = next((n for n in known if n.casefold() == self.name.casefold()), self.name)
        self.reviewer = self.name or account()
        self._writing = threading.Lock()  # The page's threads would share a scratch file.
        self._history: History | None = None

    @cached_property
    def features(self) -> Matrices:
        return self.folder.features()

    @cached_property
    def config(self) -> Config:
        return self.run.config()

    def history(self) -> History:
        record, last = self.folder.record(), self._history
        if last is None or last.record is not record:
            self._history = last = History.of(record, self.pool)
        return last

    @cached_property
    def legend(self) -> "Legend":
        from keras_pubn.review.features import Legend

        return Legend.load(self.folder.rows_path("legend.npz"))

    def current(self) -> "Session":
        """This one, or a new one if rows were added since it was opened."""
        return Session(self.run, self.target, self.name) if self.folder.is_outdated else self

    def ranker(self, known: np.ndarray) -> "Ranker":
        from keras_pubn.review import ranking

        about = self.folder.about.get("about")
        return ranking.fit(self.pool, self.features, known, about and self.legend.about(about))

    def ranked(self, known: np.ndarray, ranker: "Ranker | None" = None) -> np.ndarray:
        def rank() -> np.ndarray:
            from keras_pubn.review import ranking

            needed = self.ranker(known) if not ranker and self.folder.about.get("about") else None
            return ranking.rank(self.pool, self.features, known, ranker or needed)

        return self._remembered("ranking", zlib.crc32(known.tobytes()), rank)

    def likeness(self) -> np.ndarray:
        def score() -> np.ndarray:
            from keras_pubn.review import ranking

            return ranking.likeness(self.pool, self.features)

        return self._remembered("likeness", 0, score)

    def _remembered(self, name: str, key: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if (values := self.folder.remembered(name, key)) is None:
            values = compute()
            with self._writing:
                self.folder.remember(name, key, values)
        return values

    def refuse_changed_sources(self) -> None:
        """Unless a later run has taken the change in, and gets this one's decisions."""
        folder = self.run.folder
        if (changed := self.folder.changed_sources()) and not self.folder.later_runs():
            raise PUbNError(
                f"{changed[0]} has changed since {folder} read it, so its rows may no longer be "
                "those that were ranked. Nothing was recorded. Put it back as it was, or take it "
                f"in with `pubn add {quoted(str(folder), changed[0])}` or with `pubn train --from "
                f"{quoted(str(folder))} --out NEW_RUN`. If you pasted decisions into it, train "
                "with those rows marked by --asked COL, or they break the estimates."
            )

    def ask(
        self, count: int | None = None, audit: bool = False, second: bool = False, file: str = ""
    ) -> Batch:
        """The next rows, which are on record before anyone sees them. They go to that `file`."""
        if count is not None and count < 1:
            raise PUbNError(f"The count is {count}. Ask for at least one row.")
        if audit and second:
            raise PUbNError("An audit draws undecided rows, and --second decided ones. Give one.")
        self.refuse_changed_sources()
        ranked = np.empty(0, int)
        with self.folder.locked():
            history = self.history()
            record, standing = history.record, history.record.standing
            ranked = ranked if second else self.ranked(history.known)
            if not audit:
                asked = self.choose(history, ranked, count or BATCH_ROWS, second)
            elif len(ranked):
                asked = rounds.at_random(self.pool, record, ranked, count or AUDIT_ROWS)
            else:
                asked = rounds.Round(ranked, record)
            self.folder.save(asked.record)
            keys = self.pool.keys[asked.rows].tolist()
            clashes = {key: standing.times(key) for key in keys if key in standing.conflicts}
            blank = {k: " ".join([TO_SETTLE, *clashes[k]]) if k in clashes else "" for k in keys}
            seen = Seen(file, memory.checksum(keys), blank, is_new=True, reviewer=self.name)
            self.folder.save_memory(self.folder.memory().with_sheet(seen))
        if audit and fairness.can_tell(self.pool.roles):
            self.likeness()  # now, so that taking the sheet back stays quick
        sheet = self.folder.cells(asked.rows)
        if clashes:
            said = [sheets.who_said(standing.live[k]) if k in clashes else "" for k in keys]
            sheet[sheets.ALSO_DECIDED] = said
        hows = {event.key: event.how for event in asked.record.asked}
        return Batch(sheet, asked.margin, len(clashes), [hows[k] for k in keys].count("probe"))

    def choose(
        self, history: History, ranked: np.ndarray, count: int, second: bool, on_page: bool = False
    ) -> rounds.Round:
        asking = rounds.Asking(count, self.target, self.name, on_page)
        if second:
            return rounds.for_second_opinion(self.pool, history.record, self.reviewer, asking)
        return rounds.from_the_top(self.pool, self.features, history, ranked, asking)

    def save(self, record: Record, events: Sequence[Said]) -> Record:
        """The lock must have been held since the record was read."""
        after = record.with_decisions(events)
        self.folder.save(after := rounds.down_the_list(self.pool, after) if events else after)
        return after

    def decide(self, row: int, decision: Decision, saw: Sequence[str] = ()) -> Decided | None:
        """One decision on the page, unless it changes nothing. A skip replaces no decision."""
        saw = () if decision == "skip" else tuple(saw)
        with self.folder.locked():
            record = self.folder.record()
            event = self.pool.decided(row, decision, saw=saw, reviewer=self.reviewer, via="page")
            if not record.standing.is_news(event):
                return None
            self.save(record, [event])
        return event

    def undo(self, row: int, time: str) -> Decided | None:
        """Take back the decision made at that `time`, if it is live. What it replaced returns."""
        return self.decide(row, "undo", [time])

    def note(self, row: int, text: str) -> None:
        with self.folder.locked():
            record, text = self.folder.record(), notes.tidy(text)
            if text != notes.latest(record, int(self.pool.keys[row])).get(self.reviewer, ""):
                self.save(record, [self.pool.noted(row, text, self.reviewer)])

    def status(self) -> Status:
        """It then also stands at the top of the run's report."""
        while True:
            history = self.history()
            current = status.assess(self.pool, history, self.target, self.likeness)
            current = replace(current, findings=current.findings + self.about_the_run())
            with suppress(PUbNError), self.folder.locked():  # No report is no reason to fail.
                if self.history() is not history:
                    continue
                show_status(self.run.folder / "report.html", current.as_json(), self.flow(history))
            return current

    def flow(self, history: History) -> methods.Flow:
        return methods.Flow.of(self.pool, history, self.folder.about.get("found"))

    def methods(self) -> dict[str, Any]:
        """A `paragraph` for a paper, and the counts of its `flow` diagram."""
        while True:
            history, current = self.history(), self.status()
            if self.history() is history:
                flow = self.flow(history)
                return {
                    "paragraph": methods.paragraph(flow, current.as_json()),
                    "flow": asdict(flow),
                }

    def about_the_run(self) -> Findings:
        if later := self.folder.later_runs():
            message = (
                f"This review goes on in {listing(later)}. What you decide here counts there too, "
                "but these figures lack the decisions made there, and any rows that were added."
            )
            return (warning("review_continued", message),)
        if self._changed_sources:
            message = (
                f"{self._changed_sources[0]} has changed since it was read. These figures "
                "and the verdict hold for the rows as they were, and for none that were added."
            )
            return (warning("source_changed", message),)
        return ()

    @cached_property
    def _changed_sources(self) -> list[str]:
        return self.folder.changed_sources()
