"""What the page shows and does, as plain dictionaries for page.js.

A decision is recorded before the next row is sent. Ranking again and the report follow in a
background thread, so the next row may come from a ranking that is a few decisions old.
"""

import itertools
import json
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_pubn.data.notation import name_key
from keras_pubn.errors import PUbNError
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import cells, messages
from keras_pubn.review.asking import Chosen
from keras_pubn.review.events import Decision, Decisions, EventLog, How, Shown, who_said
from keras_pubn.review.history import History
from keras_pubn.review.session import Session

_CURVE_POINTS = 200
_CAPTION_CHARACTERS = 120
_MOST_FOUND = 20
_NOT_WORTH_MARKING = re.compile(r"\d+|[a-z]")
_DOI_PREFIX = re.compile(r"(?:https?://)?(?:dx\.)?doi\.org/|doi:", re.IGNORECASE)


class Screening:
    """One reviewer's page on one version of a review's rows.

    A page for `second` opinions shows nothing that depends on what another reviewer has decided.
    """

    def __init__(self, session: Session, second: bool = False) -> None:
        self.session, self.second = session, second
        self._corpus, self._store = session.corpus, session.store
        self._kind, self._captions = self._store.metadata.kind, dict[int, str]()
        self._ranked, self._ranker = session.rank(session.history().known)
        self._worker = ThreadPoolExecutor(1)
        self._update_job: Future[None] | None = None
        self._skips: Counter[int] = Counter()  # on this page, by row
        self._just_skipped: list[int] = []
        self._later: Screening | None = None
        self._opening = threading.Lock()

    def current(self) -> "Screening":
        """Return this one, or a new one if rows were added. Each request should keep to one."""
        with self._opening:
            latest = self._later or self
            if latest._store.is_outdated:
                latest._worker.shutdown(wait=False)
                latest = self._later = Screening(latest.session.current(), self.second)
        return latest

    def close(self) -> None:
        """Wait for the background thread."""
        (self._later or self)._worker.shutdown()

    def refuse_if_blind(self) -> None:
        """Raise on a page for second opinions."""
        if self.second:
            raise PUbNError("A page for second opinions shows nothing of the others' decisions.")

    def decide(
        self, row_id: str, decision: Decision, saw: Sequence[str], auditing: bool = False
    ) -> dict[str, Any]:
        """Record a decision, in place of those whose times are in `saw`.

        Returns:
            Its `time` unless it changed nothing, whether it made a `clash`, and the `next_row`.
        """
        row, is_skip = self._row_of(row_id), decision == "skip"
        if not is_skip and (missing := self._missing_image(row)):
            raise PUbNError(missing)
        try:
            with self.session.changing():
                event = self.session.decide(row, decision, saw)
                self._just_skipped = [row] if is_skip else []
                self._skips.update(self._just_skipped)
                clash = row in self.session.history().conflicts and not (is_skip or self.second)
                result = {"time": event and event.time, "clash": clash}
                return result | self.next_row(auditing, again=False)
        finally:
            self._update_later()  # last, since it would slow all of that down

    def undo(self, row_id: str, time: str) -> dict[str, Any]:
        """Take back the decision made at that `time`, unless another has replaced it."""
        event = self.session.decide(self._row_of(row_id), "undo", [time])
        self._update_later()
        return {"time": event and event.time, "undone": self.row(row_id)}

    def note(self, row_id: str, text: str) -> None:
        """Record a note."""
        self.session.note(self._row_of(row_id), text)

    def audit(self) -> None:
        """Draw an audit, unless the last one has open rows."""
        self.refuse_if_blind()
        self._skips, self._just_skipped = Counter(), []
        self.session.ask(audit=True)

    def _update_later(self) -> None:
        def update() -> None:
            if not self._store.is_outdated:
                self.session.status()  # This writes the report.
                self._ranked, self._ranker = self.session.rank(self.session.history().known)

        if self._update_job:
            self._update_job.cancel()  # only if it has not begun
        self._update_job = self._worker.submit(update)
        # Asking for the result logs a failure, which would otherwise pass unseen.
        self._update_job.add_done_callback(lambda job: job.cancelled() or job.result())

    def next_row(self, auditing: bool, again: bool = True) -> dict[str, Any]:
        """Choose the row to decide, from the open audit if the reviewer is `auditing`.

        With `again`, as after a reload, it is the row that the reviewer had, if that is still free.

        Returns:
            The `row`, or else why there is `none`; and the number of rows that the audit has left.
        """
        session = self.session
        with session.changing():
            history = session.history()
            audit_rows = np.empty(0, int) if self.second else history.open_in_audit
            chosen = self._choose(history, audit_rows if auditing else audit_rows[:0], again)
            shown = None
            for row, how in chosen.items():
                self._hold(row, how)
                shown = self._describe(row, how)
        why_none = "" if shown else messages.why_no_row(session.state()[1], self.second)
        return {"row": shown, "audit_left": len(audit_rows), "none": why_none}

    def _choose(self, history: History, audit_rows: np.ndarray, again: bool) -> Chosen:
        """At most one row."""
        log, name = history.log, self.session.name
        # A skipped row comes back once when it is needed, and not at once.
        withheld = [row for row, skips in self._skips.items() if skips > 1] + self._just_skipped
        on_other_pages = self._corpus.present(e.key for e in log.held_by_others(name) if e.on_page)
        if len(free := audit_rows[~np.isin(audit_rows, [*on_other_pages, *withheld])]):
            return {free[0]: "audit"}
        own = [e for e in log.pending.values() if e.on_page and e.reviewer == name]
        own = [e for e in own if (e.how == "second") == self.second and e.how != "audit"]
        if again and own:
            last = max(own, key=lambda event: event.time)
            row = self._corpus.rows_of([last.key])[0]
            if row >= 0 and (self.second or history.known[row] == UNLABELED):
                return {row: last.how}
        # The ranking may lack a row whose decision was just taken back.
        ranked = np.append(self._ranked, np.setdiff1d(history.undecided, self._ranked, True))
        return self.session.ask_round(ranked, 1, self.second, on_page=True, withheld=withheld)

    def _hold(self, row: int, how: How) -> None:
        """Record that a named reviewer has the row, so that no other gets it."""
        log, name = self._store.log(), self.session.name
        last = log.pending.get(int(self._corpus.keys[row]))
        is_held = last and last.on_page and last.reviewer == name and not last.has_expired(0.5)
        if name and not is_held:
            number = last.round if last else log.next_round
            asked = self._corpus.asked(row, how, number, reviewer=name, on_page=True)
            self.session.record(others=[asked])

    def keep(self, row_id: str) -> bool:
        """Renew the hold on the row in view. Returns false if another has got or decided it."""
        session, row = self.session, self._row_of(row_id)
        if not session.name or self._store.get("successor"):
            return True
        with session.changing():
            last = self._store.log().pending.get(int(self._corpus.keys[row]))
            if not last or last.reviewer != session.name:
                return False
            self._hold(row, last.how)
        return True

    def row(self, row_id: str) -> dict[str, Any]:
        """Return a row with its decisions. Whoever sees another's can give no blind opinion."""
        reviewer, row = self.session.reviewer, self._row_of(row_id)
        with self.session.changing():
            log, key = self._store.log(), int(self._corpus.keys[row])
            sees_others = any(event.reviewer != reviewer for event in self._visible(log, key))
            if sees_others and (key, reviewer) not in log.shown:
                self.session.record(others=[Shown(key=key, reviewer=reviewer)])
            return self._describe(row, None)

    def _row_of(self, row_id: str) -> int:
        row = self._corpus.ids.get_indexer([row_id])[0]
        if row < 0 or self._corpus.keys[row] < 0:
            raise PUbNError(f"This run has no row {row_id[:60]!r} to decide. Load the page again.")
        return int(row)

    def _visible(self, log: EventLog, key: int) -> Decisions:
        active = log.current.active.get(key, ())
        return tuple(e for e in active if e.reviewer == self.session.reviewer or not self.second)

    def _describe(self, row: int, how: How | None) -> dict[str, Any]:
        """A row that was chosen, and so has a `how`, is shown without any decision."""
        session, log, key = self.session, self._store.log(), int(self._corpus.keys[row])
        values = self._values(row)
        seen, notes = () if how else self._visible(log, key), log.notes_on(key)
        is_conflict = {"positive", "negative"} <= {event.decision for event in seen}
        # The ranking has learned from the first decision, so its reasons would give that away.
        words = [] if self.second else self._ranker.top_words(row, values)
        return {
            "id": self._corpus.ids[row],
            "how": how,
            "is_held": key in log.pending
            and log.pending[key].reviewer == session.name
            and not seen,
            "saw": [event.time for event in seen],
            "stands": who_said(seen) or ("skipped" if seen else ""),
            "note": notes.get(session.reviewer, ""),
            "is_conflict": is_conflict,
            "notes": [
                f"{name}: {note}"
                for name, note in notes.items()
                if not (how or self.second) and (name != session.reviewer or is_conflict)
            ],
            "words": [word for word in words if not _NOT_WORTH_MARKING.fullmatch(word)],
            "columns": [] if self.second else self._ranker.top_columns(row),
            "stake": self._chance_and_value(row, values),
            "missing": self._missing_image(row),
            "kind": self._kind,
            "cells": list(values.items()),
        }

    def _chance_and_value(self, row: int, values: dict[str, str]) -> str:
        """In a run with --value, what ranked.csv says about the row."""
        if not (column := self._store.metadata.value):
            return ""
        parts = [f"{n} {cell}" for n, cell in values.items() if name_key(n) == name_key(column)]
        if self._corpus.ranks[row] >= 0 and not self.second:
            parts.insert(0, f"chance {self._corpus.probabilities[row]:.0%} at training")
        return " · ".join(parts)

    def _image_file(self, row: int) -> Path | BytesIO:
        sheet = self._store.cells(np.array([row]))
        return BytesIO(sheet["png"][0]) if cells.has_pictures(sheet) else Path(sheet["file"][0])

    def _missing_image(self, row: int) -> str | None:
        file = self._image_file(row) if self._kind == "images" else None
        if isinstance(file, Path) and not file.is_file():
            return f"{file} is gone, so it cannot be decided. Put it back, or skip it."
        return None

    def image(self, row_id: str) -> tuple[Path | BytesIO, str]:
        """Return a row's image as a model sees it, and its MIME type."""
        if self._kind != "images":
            raise PUbNError("This run has no images.")
        with Image.open(file := self._image_file(self._row_of(row_id))) as image:
            if image.format == "JPEG":  # A browser shows those in the same way.
                return file, "image/jpeg"
            return BytesIO(cells.as_png(cells.as_rgb(image))), "image/png"

    def search(self, text: str) -> dict[str, Any]:
        """List the row with this ID, and rows with all the words in their cells or one's note."""
        corpus, log = self._corpus, self._store.log()
        keys = corpus.keys[(corpus.ids == text.strip()) & (corpus.keys >= 0)].tolist()
        # The cells are stored as JSON, so the words are escaped in the same way.
        words = (json.dumps(w, ensure_ascii=False)[1:-1] for w in _DOI_PREFIX.sub("", text).split())
        wanted = list(map(_without_case_and_accents, words))
        with self._store.transaction() as db:
            for key, row_id, values in db.execute("SELECT key, id, cells FROM rows"):
                note = log.notes_on(key).get(self.session.reviewer, "")
                content = _without_case_and_accents(f"{row_id} {values} {note}")
                if all(word in content for word in wanted) and key not in keys:
                    keys.append(key)
                if len(keys) > _MOST_FOUND:
                    break
        rows = self._list(corpus.present(keys[:_MOST_FOUND]))
        return {"rows": rows, "more": len(keys) > _MOST_FOUND}

    def progress(self, only: str, count: int, found: Sequence[str] = ()) -> dict[str, Any]:
        """Return what the sidebar shows.

        Args:
            only: The kind of decision to list, or "" for all.
            count: How many of the latest to list.
            found: The IDs that a search has listed, whose decisions may have changed.
        """
        log = self._store.log()
        wanted = [only] if only else ["positive", "negative", "skip", "conflict"]
        keys = (key for key in reversed(log.current.effective) if self._label(log, key) in wanted)
        rows = self._corpus.present(itertools.islice(keys, max(count, 0) + 1))
        return {
            "run": self.session.run.folder.resolve().name,
            "reviewer": self.session.name,
            "decisions": self._list(rows[:count]),
            "more": len(rows) > count,
            "found": self._list(map(self._row_of, found)),
            "state": None if self.second else self._state(),
        }

    def _state(self) -> dict[str, Any]:
        history, status = self.session.history(), self.session.status()
        return {
            "has_references": self._kind == "papers",
            **{key: status[key] for key in ("stop", "answered", "rows_to_stop")},
            "conflicts": self._corpus.ids[history.conflicts].tolist(),
            "verdict": messages.verdict(status),
            "next_step": messages.next_step(status, str(self.session.run.folder), on_page=True),
            "progress": messages.progress(status),
            "distances": messages.distances(status),
            "figures": messages.figures(status),
            "warnings": [warning["message"] for warning in status["warnings"]],
            "curve": _recall_curve(history),
            "audit_left": len(history.open_in_audit),
        }

    def _label(self, log: EventLog, key: int) -> str:
        """A row's decision in a list. Another's is just "decided", to allow a second opinion."""
        seen, name = self._visible(log, key), self.session.name
        if {"positive", "negative"} <= (said := {event.decision for event in seen}):
            return "conflict"
        if seen and name and all(event.reviewer != name for event in seen):
            return "" if said == {"skip"} else "decided"
        return min(said, default="")  # A skip sorts last.

    def _list(self, rows: Iterable[int]) -> list[dict[str, str]]:
        log, ids, keys = self._store.log(), self._corpus.ids, self._corpus.keys
        return [
            {"id": ids[row], "decision": self._label(log, keys[row]), "caption": self._caption(row)}
            for row in rows
        ]

    def _caption(self, row: int) -> str:
        if row not in self._captions:
            values = self._values(row)
            titles = [cell for name, cell in values.items() if name.lower() == "title"]
            shown = titles if titles and self._kind == "papers" else values.values()
            self._captions[row] = " · ".join(filter(None, shown))[:_CAPTION_CHARACTERS]
        return self._captions[row]

    def _values(self, row: int) -> dict[str, str]:
        if self._kind == "images":
            return {}
        return self._store.cells(np.array([row])).iloc[0].drop(cells.OWN).to_dict()


def _without_case_and_accents(text: str) -> str:
    if text.isascii():
        return text.lower()
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))


def _recall_curve(history: History) -> list[list[int]]:
    """Positives found against rows decided, without audits, which would flatten it too soon."""
    rows = history.corpus.present(history.log.current.active)
    audited = [row for audit in history.audits for row in audit.drawn]
    known = history.known[rows[~np.isin(rows, audited)]]
    found = np.append(0, np.cumsum(known[known != UNLABELED] == POSITIVE))
    steps = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS).round().astype(int))
    return np.column_stack([steps, found[steps]]).tolist()
