"""A review at work, for the commands, the page and Python. Nothing here loads TensorFlow."""

import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from keras_pubn.config import Config, Spellings
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import Findings, warning
from keras_pubn.review import cells, decisions, memory, rounds, sheets, status
from keras_pubn.review.folder import ReviewFolder
from keras_pubn.review.history import History
from keras_pubn.review.memory import TO_SETTLE, Seen
from keras_pubn.review.pool import Matrices
from keras_pubn.review.record import Decided, Decision, How, Record, account
from keras_pubn.review.report import show_status
from keras_pubn.review.status import Status
from keras_pubn.runs.folder import Run

BATCH_ROWS, AUDIT_ROWS = 50, 200
_COMPARED_ROWS = 200  # of a sheet, besides the filled ones


@dataclass(frozen=True)
class Batch:
    sheet: pd.DataFrame
    margin: float | None  # what an audit should narrow the positives left to, either way


@dataclass(frozen=True)
class Recorded:
    """What became of a sheet's filled cells."""

    new: int = 0
    changed: int = 0
    skipped: int = 0
    clashing: int = 0
    repeated: int = 0
    outdated: int = 0  # as they were, while the row was decided otherwise since


class Session:
    """The record is read afresh each time, since others may add to it."""

    def __init__(self, run: Run, target: float = 0.95) -> None:
        if not 0 < target <= 1:
            raise PUbNError(f"The target recall is {target:g}. Give a fraction, such as 0.95.")
        self.run, self.folder, self.target = run, ReviewFolder(run), target
        self.pool, self.reviewer = self.folder.pool, account()
        self._writing = threading.Lock()  # The page's threads would share a scratch file.
        self._history: tuple[Record, History] | None = None

    @cached_property
    def features(self) -> Matrices:
        return self.folder.features()

    @cached_property
    def config(self) -> Config:
        return self.run.config()

    def history(self) -> History:
        record, last = self.folder.record(), self._history
        if last is None or last[0] is not record:
            self._history = last = record, History.of(record, self.pool)
        return last[1]

    def ranked(self, known: np.ndarray) -> np.ndarray:
        def rank() -> np.ndarray:
            from keras_pubn.review import ranking

            return ranking.rank(self.pool, self.features, known)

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
                f"{changed[0]} has changed since {folder} was trained, so its rows may no longer "
                "be those that were ranked. Nothing was recorded. Put it back as it was, or take "
                f"it in with `pubn train --from {folder} --out NEW_RUN` and go on there. If you "
                "pasted decisions into it, mark those rows with --asked COL, or they break the "
                "estimates."
            )

    def ask(self, count: int | None = None, audit: bool = False, file: str = "") -> Batch:
        """The next rows, which are on record before anyone sees them. They go to that `file`."""
        if count is not None and count < 1:
            raise PUbNError(f"The count is {count}. Ask for at least one row.")
        self.refuse_changed_sources()
        with self.folder.locked():
            record = self.folder.record()
            ranked = self.ranked(History.of(record, self.pool).known)
            if not audit:
                asked = rounds.from_the_top(
                    self.pool, self.features, record, ranked, count or BATCH_ROWS, self.target
                )
            elif len(ranked):
                asked = rounds.at_random(self.pool, record, ranked, count or AUDIT_ROWS)
            else:
                asked = rounds.Round(ranked, record)
            self.folder.save(asked.record)
            keys, conflicts = self.pool.keys[asked.rows].tolist(), record.standing.conflicts
            blank = {key: TO_SETTLE if key in conflicts else "" for key in keys}
            seen = Seen(file, memory.checksum(keys), blank, is_new=True)
            self.folder.save_memory(self.folder.memory().with_sheet(seen))
        if audit:
            self.likeness()  # now, so that taking the sheet back stays quick
        return Batch(self.folder.cells(asked.rows), asked.margin)

    def understood(self, sheet: pd.DataFrame, name: str) -> pd.DataFrame:
        """The `row` and the `word` of each line about a blank row, if the sheet is this run's."""
        pool, asked = self.pool, self.folder.record().rounds.values()
        batches = (pool.ids[rows[rows >= 0]] for rows in map(pool.rows_of, asked))
        lines = decisions.read(sheet, name, pool.ids, batches, self.config.view(Spellings))
        lines["row"] = pool.ids.get_indexer(lines["id"])
        is_blank, is_filled = pool.keys[lines["row"]] >= 0, lines["word"] != ""
        checked = lines[is_blank & (is_filled | (np.arange(len(lines)) < _COMPARED_ROWS))]
        if len(sheet.columns) > len(cells.OWN):
            own_columns = [column for column in (self.config.id, self.config.label) if column]
            stored = self.as_written(checked["row"].to_numpy())
            sheets.refuse_other_rows(sheet.loc[checked.index], name, stored, own_columns)
        if len(labeled := lines["id"][~is_blank & is_filled]):
            raise PUbNError(
                f"{name}: {listing(labeled)} had a label when the run was trained. Take them off "
                "the sheet, or change them in your data and train again. Nothing was recorded."
            )
        return lines[is_blank]

    def as_written(self, rows: np.ndarray) -> pd.DataFrame:
        return cells.with_picture_names(self.folder.cells(rows))

    def answer(self, sheet: pd.DataFrame, name: str, file: str | None = "") -> Recorded:
        """Record all of a sheet or none of it, and rank again.

        `file` tells one sheet from another. With None it is no sheet that could be out of date,
        but the reviewer's word on these rows now.
        """
        self.refuse_changed_sources()
        with self.folder.locked():
            record, lines = self.folder.record(), self.understood(sheet, name)
            standing, known = record.standing, self.folder.memory()
            lines["key"] = self.pool.keys[lines["row"]]
            filled = lines[lines["word"] != ""]
            said = dict(zip(filled["key"].tolist(), filled["word"], strict=True))
            times = sheet[sheets.DECIDED_AT][lines.index] if sheets.DECIDED_AT in sheet else ()
            seen = Seen(file or "", memory.checksum(lines["key"].tolist(), times), said)
            saw: dict[int, Decision | str | None] = {key: standing.word(key) for key in said}
            if file is not None:
                saw = dict(known.changes(seen, self._exported(record, lines, times)))
            events = []
            for key, row in zip(saw, self.pool.rows_of(saw), strict=True):
                if saw[key] == TO_SETTLE:
                    saw[key] = standing.word(key) if key in standing.conflicts else None
                how = {"saw": saw[key] or None, "reviewer": self.reviewer, "via": file or "Python"}
                # On a sheet, a skip is no decision, and so takes none back.
                if said[key] != "skip" or key not in standing.decisions:
                    events.append(self.pool.decided(row, said[key], **how))
            after = self._save(record, news := list(filter(standing.is_news, events)))
            if file is not None:
                self.folder.save_memory(known.with_sheet(seen))
        self.ranked(self.history().known)
        return _summary(said, news, record, after)

    def _exported(
        self, record: Record, lines: pd.DataFrame, times: Iterable[str]
    ) -> dict[int, str]:
        """The decision that each row had when it was exported, by the time beside it."""
        copies, rows = self.pool.copies, self.pool.rows_of(e.key for e in record.decided)
        then = {(copies[r], e.time): e.decision for r, e in zip(rows, record.decided, strict=True)}
        own = zip(
            lines["key"].tolist(), zip(copies[lines["row"]], times, strict=False), strict=False
        )
        return {key: then[moment] for key, moment in own if moment in then}

    def _save(self, record: Record, events: list[Decided]) -> Record:
        after = record.with_decisions(events)
        self.folder.save(after := rounds.down_the_list(self.pool, after) if events else after)
        return after

    def decide(
        self, row: int, decision: Decision, saw: Decision | None, how: How | None = None
    ) -> Decided | None:
        """One decision on the page, unless it changes nothing. `how` says that it chose the row."""
        with self.folder.locked():
            record = self.folder.record()
            event = self.pool.decided(row, decision, saw=saw, reviewer=self.reviewer, via="page")
            if not record.standing.is_news(event):
                return None
            # Someone else's decision has its own place in the order of reading, or none.
            if how and record.standing.word(event.key) in (None, "skip"):
                record = self.pool.with_round(record, {row: how})
            self._save(record, [event])
        return event

    def undo(self, row: int, time: str) -> Decided | None:
        """Bring back what stood before the decision made at that `time`, if that still stands."""
        with self.folder.locked():
            standing, key = self.folder.record().standing, int(self.pool.keys[row])
            last = standing.decisions.get(key)
            if last is None or last.time != time or key in standing.conflicts:
                return None
            return self.decide(row, last.saw or "undo", saw=last.decision)

    def status(self) -> Status:
        """It then also stands at the top of the run's report."""
        while True:
            history = self.history()
            current = status.assess(self.pool, history, self.target, self.likeness)
            current = replace(current, findings=current.findings + self.about_the_run())
            with suppress(PUbNError), self.folder.locked():  # No report is no reason to fail.
                if self.history() is not history:
                    continue
                show_status(self.run.folder / "report.html", current.as_json())
            return current

    def about_the_run(self) -> Findings:
        if later := self.folder.later_runs():
            message = (
                f"This review goes on in {listing(later)}. What you decide here counts there too, "
                "but these figures lack the decisions made there, and any rows that were added."
            )
            return (warning("review_continued", message),)
        if self._changed_sources:
            message = (
                f"{self._changed_sources[0]} has changed since the run was trained. These figures "
                "and the verdict hold for the rows as they were, and for none that were added."
            )
            return (warning("source_changed", message),)
        return ()

    @cached_property
    def _changed_sources(self) -> list[str]:
        return self.folder.changed_sources()

    def standing(self) -> pd.DataFrame:
        """Each row's own decision or skip, the latest last, indexed by row."""
        standing = self.folder.record().standing
        events, clashes = standing.decisions.values(), standing.conflicts
        columns = {
            "decision": [event.decision for event in events],
            sheets.DECIDED_BY: [event.reviewer or "" for event in events],
            sheets.DECIDED_AT: [event.time for event in events],
            sheets.ALSO_DECIDED: [
                clashes[e.key].decision if e.key in clashes else "" for e in events
            ],
        }
        rows = self.pool.rows_of(standing.decisions)
        return pd.DataFrame(columns, rows, dtype="str")[rows >= 0]

    def decisions(self) -> pd.DataFrame:
        """Those, each followed by the copies that took it, with the user's columns."""
        history, own, copies = self.history(), self.standing(), self.pool.copies
        rows = np.flatnonzero(history.inherited)
        words = np.array(["positive", "negative"])[history.known[rows]]
        origins = zip(copies[own.index], own["decision"], strict=True)
        places = {origin: at for at, origin in enumerate(origins)}
        of_copies = np.array(
            [places.get(o, -1) for o in zip(copies[rows], words, strict=True)], int
        )
        sources = np.append(np.arange(len(own)), of_copies[of_copies >= 0])
        order = np.argsort(sources, kind="stable")
        sheet = self.folder.cells(np.append(own.index, rows[of_copies >= 0])[order])
        about = own.iloc[sources[order]].reset_index(drop=True)
        if not len(history.conflicts):
            about.pop(sheets.ALSO_DECIDED)
        ours = {name: about[name] for name in about if name == "decision" or name not in sheet}
        return cells.without_pictures(sheet).assign(**ours)


def _summary(said: dict[int, str], news: list[Decided], before: Record, after: Record) -> Recorded:
    taken, was, now = {event.key for event in news}, before.standing, after.standing

    def outcome(key: int, word: str) -> str:
        if key not in taken:
            return "repeated" if now.word(key) == word or key in now.conflicts else "outdated"
        if key in now.conflicts:
            return "clashing"
        return (
            "skipped" if word == "skip" else "new" if was.word(key) in (None, "skip") else "changed"
        )

    return Recorded(**Counter(outcome(key, word) for key, word in said.items()))
