"""A review at work, for the commands, the page and Python. Nothing here loads TensorFlow."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.errors import PUbNError
from keras_pubn.files import write_text
from keras_pubn.findings import Findings, warning
from keras_pubn.review import (
    fairness,
    handover,
    memory,
    methods,
    notes,
    report,
    rounds,
    sheets,
    status,
    stop,
)
from keras_pubn.review.history import History
from keras_pubn.review.memory import TO_SETTLE, Seen
from keras_pubn.review.pool import Matrices
from keras_pubn.review.record import Asked, Decided, Decision, Record, Said, account
from keras_pubn.review.status import Status
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

if TYPE_CHECKING:  # They load scikit-learn, which `status` has no time for.
    from keras_pubn.review.features import Legend
    from keras_pubn.review.ranking import Ranker


@dataclass(frozen=True)
class Batch:
    sheet: pd.DataFrame
    margin: float | None  # what an audit should narrow the positives left to, either way
    conflicts: int = 0  # its first rows
    probes: int = 0  # its last rows


class Session:
    """The store is read afresh each time, since others may add to it.

    A `recall` or a `stop` rule that is given becomes the review's own.
    """

    def __init__(
        self,
        run: Run,
        recall: float | None = None,
        reviewer: str | None = None,
        stop_rule: str | None = None,
    ) -> None:
        if recall is not None and not 0 < recall <= 1:
            raise PUbNError(f"The target recall is {recall:g}. Give a fraction, such as 0.95.")
        if stop_rule not in (None, *stop.WEIGHTS):
            raise PUbNError(f"There is no stop rule {stop_rule!r}. Give strict or early.")
        self.name = None if reviewer is None else notes.tidy(reviewer)
        if self.name == "":
            raise PUbNError("--reviewer is empty. Give a name, or leave it out.")
        self.run, self.store = run, handover.open_store(run)
        self.pool = self.store.pool
        if self.name:  # Ann and ann are one person, and must not be each other's second.
            events = self.store.record().events
            known = (e.reviewer or "" for e in events if isinstance(e, Asked | Said))
            self.name = next((n for n in known if n.casefold() == self.name.casefold()), self.name)
        self.reviewer = self.name or account()
        given = zip(("recall", "stop"), (recall, stop_rule), self.goal, strict=True)
        if changes := {name: new for name, new, now in given if new not in (None, now)}:
            with self.changing():
                self.store.set(**changes)
        self._history: History | None = None
        self._status: tuple[History, Any, Status] | None = None
        self._ranked: np.ndarray | None = None

    @property
    def goal(self) -> tuple[float, str]:
        """The target recall, and the stop rule."""
        with self.store.transaction():
            return self.store.get("recall") or 0.95, self.store.get("stop") or "strict"

    @cached_property
    def features(self) -> Matrices:
        return self.store.features()

    @cached_property
    def config(self) -> Config:
        return self.run.config().replace(**self.store.sources.files)

    @cached_property
    def legend(self) -> "Legend":
        from keras_pubn.review.features import Legend

        return Legend.of(self.store.cached("legend"))

    def history(self) -> History:
        record, last = self.store.record(), self._history
        if last is None or last.record is not record:
            self._history = last = History.of(record, self.pool)
        return last

    def current(self) -> "Session":
        """This one, or a new one if rows were added since it was opened."""
        return Session(self.run, reviewer=self.name) if self.store.is_outdated else self

    def rank(self, known: np.ndarray) -> tuple[np.ndarray, "Ranker"]:
        """The undecided rows, likeliest first, and the model behind that."""
        from keras_pubn.review import ranking

        about = self.store.about.description
        ranker = ranking.fit(self.pool, self.features, known, about and self.legend.about(about))
        self._ranked = ranking.rank(self.pool, self.features, known, ranker)
        return self._ranked, ranker

    def ranked(self, known: np.ndarray) -> np.ndarray:
        """Those rows. They are kept, so that `next` after `answer` needs no model."""
        key, kept = zlib.crc32(known.tobytes()), self.store.cached("ranking")
        if kept and kept["key"] == key:
            return kept["rows"]
        self.store.cache("ranking", key=key, rows=(rows := self.rank(known)[0]))
        return rows

    def likeness(self) -> np.ndarray:
        if kept := self.store.cached("likeness"):
            return kept["scores"]
        from keras_pubn.review import ranking

        self.store.cache("likeness", scores=(scores := ranking.likeness(self.pool, self.features)))
        return scores

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One transaction, in the one run that takes changes."""
        with self.store.writing():
            if message := self._handed_over():
                raise PUbNError(f"{message} Nothing was recorded.")
            yield

    def _handed_over(self) -> str | None:
        if not (link := self.store.get("successor")):
            return None
        if handover.successor(self.store):
            return (
                f"This review goes on in {handover.live(self.store).run.folder}, which takes its "
                f"open sheets too. {self.run.folder} takes nothing new."
            )
        return (
            f"This review was handed over to {self.run.folder / link['way']}, which is gone or has "
            f"moved. Go on there, or else with `pubn train --from {quoted(str(self.run.folder))}`."
        )

    def refuse_changes(self) -> None:
        """Before any work, if a later run has the review or a source has changed."""
        if message := self._handed_over():
            raise PUbNError(f"{message} Nothing was recorded.")
        if changed := self.store.sources.changed():
            folder = str(self.run.folder)
            raise PUbNError(
                f"{changed[0]} has changed since {folder} read it, so its rows may no longer be "
                "those that were ranked. Nothing was recorded. Put it back as it was. If it has "
                f"only gained rows, take it in with `pubn add {quoted(folder, changed[0])}`. If it "
                f"still has the decided rows, `pubn train --from {quoted(folder)} --out NEW_RUN` "
                "follows it, but rows that it lacks leave the review, so put it back and hand in "
                "your sheets first. If you pasted decisions into it, train with those rows marked "
                "by --asked COL, or they break the estimates."
            )

    def about_the_run(self) -> Findings:
        if message := self._handed_over():
            return (warning("review_continued", f"{message} These figures are as they were then."),)
        if changed := self.store.sources.changed():
            message = (
                f"{changed[0]} has changed since it was read. These figures and the verdict hold "
                "for the rows as they were, and for none that were added."
            )
            return (warning("source_changed", message),)
        return ()

    def ask(
        self, count: int | None = None, audit: bool = False, second: bool = False, file: str = ""
    ) -> Batch:
        """The next rows, which are on record before anyone sees them. They go to that `file`."""
        if count is not None and count < 1:
            raise PUbNError(f"The count is {count}. Ask for at least one row.")
        if audit and second:
            raise PUbNError("An audit draws undecided rows, and --second decided ones. Give one.")
        self.refuse_changes()
        with self.changing():
            history = self.history()
            record, standing = history.record, history.record.standing
            ranked = np.empty(0, int) if second else self.ranked(history.known)
            if audit and len(ranked):
                asked = rounds.at_random(self.pool, record, ranked, count)
            else:
                asked = self.choose(history, ranked, count or rounds.BATCH_ROWS, second)
            self.store.save(asked.record)
            keys = self.pool.keys[asked.rows].tolist()
            clashes = {key: standing.times(key) for key in keys if key in standing.conflicts}
            blank = {k: " ".join([TO_SETTLE, *clashes[k]]) if k in clashes else "" for k in keys}
            ids = dict(zip(self.pool.ids[asked.rows], keys, strict=True))
            seen = Seen(file, memory.checksum(keys), blank, True, self.name, ids)
            self.store.save_memory(self.store.memory().with_sheet(seen))
        if audit and fairness.can_tell(self.pool.labels):
            self.likeness()  # now, so that taking the sheet back stays quick
        sheet = self.store.cells(asked.rows)
        if clashes:
            said = [sheets.who_said(standing.live[k]) if k in clashes else "" for k in keys]
            written = ["\n".join(notes.lines_of(record, k)) * (k in clashes) for k in keys]
            sheet[sheets.ALSO_DECIDED], sheet[notes.column_beside(sheet.columns)] = said, written
        hows = {event.key: event.how for event in asked.record.asked}
        return Batch(sheet, asked.margin, len(clashes), [hows[k] for k in keys].count("probe"))

    def choose(
        self, history: History, ranked: np.ndarray, count: int, second: bool, **how: Any
    ) -> rounds.Round:
        """`how` has further fields of `Asking`."""
        asking = rounds.Asking(count, *self.goal, self.name, **how)
        if second:
            return rounds.for_second_opinion(self.pool, history.record, self.reviewer, asking)
        return rounds.from_the_top(self.pool, history, ranked, asking)

    def save(self, record: Record, events: Sequence[Said]) -> Record:
        """In the transaction in which the record was read."""
        after = record.with_decisions(events)
        self.store.save(after := rounds.down_the_list(self.pool, after) if events else after)
        return after

    def decide(self, row: int, decision: Decision, saw: Sequence[str] = ()) -> Decided | None:
        """One decision on the page, unless it changes nothing. A skip replaces no decision.

        An undo takes back the decision whose time is in `saw`, and what that replaced returns.
        """
        saw = () if decision == "skip" else tuple(saw)
        by = {"reviewer": self.reviewer, "unnamed": not self.name or None, "via": "page"}
        with self.changing():
            record, event = self.store.record(), self.pool.decided(row, decision, saw=saw, **by)
            if not record.standing.is_news(event):
                return None
            self.save(record, [event])
        return event

    def note(self, row: int, text: str) -> None:
        with self.changing():
            record, text = self.store.record(), notes.tidy(text)
            if text != notes.latest(record, int(self.pool.keys[row])).get(self.reviewer, ""):
                self.save(record, [self.pool.noted(row, text, self.reviewer)])

    def state(self) -> tuple[History, Status]:
        """The present state. The commands, the page and the report all show this."""
        history, given, last = self.history(), (self.goal, self.about_the_run()), self._status
        if not (last and last[0] is history and last[1] == given):
            now = status.assess(self.pool, history, *given[0], self.likeness, given[1])
            self._status = last = history, given, now
        return history, last[2]

    def status(self) -> Status:
        """The run's report is then drawn from it too."""
        history, now = self.state()
        with suppress(PUbNError, OSError):  # No report is no reason to fail.
            kept = self.store.cached("ranking") if self._ranked is None else {"rows": self._ranked}
            page = report.draw(self.store, history, now.as_json(), kept["rows"] if kept else None)
            path = self.run.folder / "report.html"
            if page and not (path.is_file() and path.read_text("utf-8", "replace") == page):
                with self.store.writing():  # Of two that draw it, the later state wins.
                    if self.history() is history:
                        write_text(path, page)
        return now

    def methods(self) -> dict[str, Any]:
        """A `paragraph` for a paper, and the counts of its `flow` diagram."""
        (history, now), about = self.state(), self.store.about
        flow = methods.Flow.of(self.pool, history, about.found)
        paragraph = methods.paragraph(flow, now.as_json(), about.kind)
        return {"paragraph": paragraph, "flow": asdict(flow)}
