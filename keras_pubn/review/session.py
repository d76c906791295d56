"""An open review for one reviewer. The commands, the page and Python all work through this.

`ranking` and `features` are imported only where they are needed, since they load scikit-learn,
which takes longer than all of `pubn status`.
"""

import getpass
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.errors import PUbNError
from keras_pubn.files import write_text
from keras_pubn.findings import Findings, warning
from keras_pubn.review import asking, handover, report, sheets, status, stop
from keras_pubn.review.asking import Chosen
from keras_pubn.review.events import Decided, Decision, Event, who_said
from keras_pubn.review.history import History
from keras_pubn.review.sheet_log import TO_SETTLE, SheetEntry, SheetLog, rows_checksum
from keras_pubn.review.sheets import UNRECORDED
from keras_pubn.review.status import Status
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

if TYPE_CHECKING:
    from keras_pubn.review.features import RowFeatures
    from keras_pubn.review.ranking import Ranker


class Session:
    """Ranks, asks, records and reports. It reads the log anew each time, as others may add to it.

    Args:
        run: A finished run.
        recall: A target recall, which the review then keeps.
        reviewer: Who decides. Named reviewers get different rows.
        stop_rule: "strict" or "early", which the review then keeps.

    Attributes:
        name: The reviewer's name, if one was given.
        reviewer: That name, or else the name of the computer's account.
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
        self.run, self.store = run, handover.open_store(run)
        self.corpus = self.store.corpus
        self.name = None if reviewer is None else self._as_spelled_before(reviewer)
        self.reviewer = self.name or _account()
        self._history: History | None = None
        self._status: tuple[History, Any, Status] | None = None  # with what it was computed from
        self._ranked: np.ndarray | None = None
        target, rule = self.goal
        if (new := (recall or target, stop_rule or rule)) != (target, rule):
            with self.changing():
                self.store.set(recall=new[0], stop=new[1])

    def _as_spelled_before(self, name: str) -> str:
        """Ann and ann are one person, and must not be each other's second opinion."""
        if not (name := sheets.one_line(name)):
            raise PUbNError("--reviewer is empty. Give a name, or leave it out.")
        names = (getattr(event, "reviewer", None) or "" for event in self.store.log().events)
        return next((known for known in names if known.casefold() == name.casefold()), name)

    def current(self) -> "Session":
        """Return this session, or a new one if rows were added since it was opened."""
        return Session(self.run, reviewer=self.name) if self.store.is_outdated else self

    @property
    def goal(self) -> tuple[float, str]:
        """The target recall, and the stop rule."""
        with self.store.transaction():
            return self.store.get("recall") or 0.95, self.store.get("stop") or "strict"

    @cached_property
    def config(self) -> Config:
        """The run's config, with its sources where they are now."""
        return self.run.config().replace(**self.store.sources.files)

    @cached_property
    def _features(self) -> "RowFeatures":
        from keras_pubn.review.features import RowFeatures

        return RowFeatures.load(self.store)

    def history(self) -> History:
        """Return each row's present state."""
        log, history = self.store.log(), self._history
        if history is None or history.log is not log:
            history = self._history = History.of(self.corpus, log)
        return history

    def rank(self, known: np.ndarray) -> tuple[np.ndarray, "Ranker"]:
        """Fit a ranker to what is `known`. Returns the undecided rows in its order, and itself."""
        from keras_pubn.review import ranking

        ranker = ranking.fit(self.corpus, self._features, known, self.store.metadata.description)
        self._ranked = ranking.rank(self.corpus, known, ranker)
        return self._ranked, ranker

    def ranked(self) -> np.ndarray:
        """Return the undecided rows, likeliest first. They are cached for the next command."""
        known = self.history().known
        checksum, cached = zlib.crc32(known.tobytes()), self.store.arrays("ranking")
        if cached and cached[0]["key"] == checksum:
            return cached[0]["rows"]
        rows, _ = self.rank(known)
        self.store.cache("ranking", key=checksum, rows=rows)
        return rows

    def _out_of_fold_scores(self) -> np.ndarray:
        if cached := self.store.arrays("likeness"):
            return cached[0]["scores"]
        from keras_pubn.review import ranking

        scores = ranking.out_of_fold_scores(self.corpus, self._features)
        self.store.cache("likeness", scores=scores)
        return scores

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Begin a transaction for writing, unless a later run has the review."""
        with self.store.writing():
            self._check_not_moved()
            yield

    def _check_not_moved(self) -> None:
        if message := handover.where_it_went(self.store):
            raise PUbNError(f"{message} {UNRECORDED}")

    def check_writable(self) -> None:
        """Raise before any work is done, if a later run has the review or a source has changed."""
        self._check_not_moved()
        if changed := self.store.sources.changed():
            folder = str(self.run.folder)
            raise PUbNError(
                f"{changed[0]} has changed since {folder} read it, so its rows may no longer be "
                f"those that were ranked. {UNRECORDED} Put it back as it was.\n- If it has only "
                f"gained rows, take it in with `pubn add {quoted(folder, changed[0])}`.\n- If it "
                f"still has the decided rows, `pubn train --from {quoted(folder)} --out NEW_RUN` "
                "follows it, but rows that it lacks leave the review, so put it back and hand in "
                "your sheets first.\n- If you pasted decisions into it, train with those rows "
                "marked by --asked COL, or they break the estimates."
            )

    def _about_the_run(self) -> Findings:
        if message := handover.where_it_went(self.store):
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
    ) -> tuple[pd.DataFrame, Chosen]:
        """Choose the rows of a sheet, and record that before anyone sees them.

        Args:
            count: How many rows at most.
            audit: Take a random sample.
            second: Take rows that another reviewer has decided.
            file: Where the sheet will be written, if anywhere.

        Returns:
            The sheet, and why each of its rows was chosen.
        """
        if count is not None and count < 1:
            raise PUbNError(f"The count is {count}. Ask for at least one row.")
        if audit and second:
            raise PUbNError("An audit draws undecided rows, and --second decided ones. Give one.")
        self.check_writable()
        with self.changing():
            ranked = np.empty(0, int) if second else self.ranked()
            if audit and len(ranked):
                chosen, log = asking.for_audit(self.history(), ranked, count)
                self.store.save(log)
            else:
                chosen = self.ask_round(ranked, count or asking.SHEET_ROWS, second)
            rows, log = np.array(list(chosen), int), self.store.log()
            keys, current = self.corpus.keys[rows].tolist(), log.current
            conflicts = [key for key in keys if key in current.conflicts]
            written = dict.fromkeys(keys, "")
            written |= {key: " ".join([TO_SETTLE, *current.times(key)]) for key in conflicts}
            ids = dict(zip(self.corpus.ids[rows], keys, strict=True))
            entry = SheetEntry(file, rows_checksum(keys), written, True, self.name, ids)
            SheetLog.load(self.store).save(self.store, entry)
        sheet = self.store.cells(rows)
        if conflicts:
            said = {key: who_said(current.active[key]) for key in conflicts}
            notes = {key: "\n".join(log.note_lines(key)) for key in conflicts}
            sheet[sheets.ALSO_DECIDED] = [said.get(key, "") for key in keys]
            sheet[sheets.note_column_for(sheet)] = [notes.get(key, "") for key in keys]
        return sheet, chosen

    def ask_round(
        self,
        ranked: np.ndarray,
        count: int,
        second: bool,
        on_page: bool = False,
        withheld: Sequence[int] = (),
    ) -> Chosen:
        """Choose and record a round that is no audit. Call it within `changing`.

        `ranked` and `withheld` are as in `asking.from_the_top`.
        """
        history, chosen = self.history(), Chosen()
        if second:
            chosen = asking.for_second_opinion(history, self.reviewer, count)
        else:
            # Conflicts go only on a sheet that is nobody's, so no side settles them in passing.
            if not (self.name or on_page):
                chosen = dict.fromkeys(history.conflicts[:count].tolist(), "conflict")
            verdict, count = stop.judge(history, *self.goal), count - len(chosen)
            chosen |= asking.from_the_top(history, ranked, count, verdict, self.name, withheld)
        fields = {"reviewer": self.name, "on_page": on_page or None}
        self.store.save(self.corpus.with_round(history.log, chosen, **fields))
        return chosen

    def record(self, decisions: Sequence[Decided] = (), others: Sequence[Event] = ()) -> None:
        """Append new decisions, and other events, to the log. Call it within `changing`."""
        log = self.store.log().with_decisions(decisions).with_events(others)
        self.store.save(asking.with_listed_round(self.corpus, log) if decisions else log)

    def decide(self, row: int, decision: Decision, saw: Sequence[str] = ()) -> Decided | None:
        """Record one decision from the page, and return it unless it changes nothing.

        `saw` has the times of the decisions that it replaces, or that an undo takes back.
        """
        saw = () if decision == "skip" else tuple(saw)  # A skip replaces no decision.
        by = {"reviewer": self.reviewer, "unnamed": not self.name or None, "via": "page"}
        with self.changing():
            event = self.corpus.decided(row, decision, saw=saw, **by)
            if not self.store.log().current.would_change(event):
                return None
            self.record([event])
        return event

    def note(self, row: int, text: str) -> None:
        """Record the reviewer's note on a row, if it has changed."""
        with self.changing():
            event = self.corpus.noted(row, sheets.one_line(text), self.reviewer)
            if event.note != self.store.log().notes_on(event.key).get(self.reviewer, ""):
                self.record(others=[event])

    def state(self) -> tuple[History, Status]:
        """Return the present history, and the status that belongs to it."""
        history, given, last = self.history(), (self.goal, self._about_the_run()), self._status
        if not (last and last[0] is history and last[1] == given):
            now = status.assess(history, *given[0], self._out_of_fold_scores, given[1])
            last = self._status = history, given, now
        return history, last[2]

    def status(self) -> Status:
        """Return the status, and bring report.html up to date."""
        history, now = self.state()
        with suppress(PUbNError, OSError):  # A report that cannot be written is no reason to fail.
            ranked = self._ranked
            if ranked is None and (cached := self.store.arrays("ranking")):
                ranked = cached[0]["rows"]
            page = report.render(self.store, history, now, ranked)
            path = self.run.folder / "report.html"
            if page and not (path.is_file() and path.read_text("utf-8", "replace") == page):
                with self.store.writing():  # Of two that write it, the later state wins.
                    if self.history() is history:
                        write_text(path, page)
        return now

    def methods(self) -> dict[str, Any]:
        """Return a `paragraph` for a paper, and the counts of its `flow` diagram."""
        history, now = self.state()
        flow = report.flow_of(history, self.store.metadata.found)
        return {"paragraph": report.paragraph(flow, now, self.store.metadata.kind), "flow": flow}


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        return ""
