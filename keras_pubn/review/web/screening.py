"""What the page shows. Decisions go on record at once, and the rest catches up behind."""

import itertools
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.review import notes, sheets, words
from keras_pubn.review.cells import OWN, has_pictures
from keras_pubn.review.history import History
from keras_pubn.review.record import Decision, How
from keras_pubn.review.session import Session
from keras_pubn.review.standing import Live, Standing
from keras_pubn.roles import POSITIVE, UNLABELED

_CURVE_POINTS = 200
_CAPTION_CHARACTERS = 120
_MOST_FOUND = 20
_SAYS_LITTLE = re.compile(r"\d+|[a-z]")


class Screening:
    """For a `second` opinion, it shows nothing that another reviewer said."""

    def __init__(self, session: Session, second: bool = False) -> None:
        session.refuse_changed_sources()
        self.session, self.second = session, second
        self._shows_images = session.folder.about["images"]
        self._rank_again()
        self._worker = ThreadPoolExecutor(1)
        self._catching_up: Future[None] | None = None
        self._captions: dict[int, str] = {}
        self._later: Screening | None = None
        self._opening = threading.Lock()

    def current(self) -> "Screening":
        """This one, or a new one if rows were added. One request keeps to one set of rows."""
        with self._opening:
            latest = self._later or self
            if latest.session.folder.is_outdated:
                latest._worker.shutdown(wait=False)
                latest = self._later = Screening(latest.session.current(), self.second)
        return latest

    def close(self) -> None:
        (self._later or self)._worker.shutdown()

    def decide(
        self, name: str, decision: Decision, saw: Sequence[str], auditing: bool = False
    ) -> dict[str, Any]:
        """The `time` of the decision if it was recorded, the row again after a `clash`, and all
        that `next_row` gives."""
        row = self._row_of(name)
        if decision != "skip" and (missing := self._missing_image(row)):
            raise PUbNError(missing)
        try:
            event = self.session.decide(row, decision, saw)
            clashes = row in self.session.history().conflicts and decision != "skip"
            clash = self._shown(row, None) if clashes and not self.second else None
            return {"time": event and event.time, "clash": clash} | self.next_row(auditing)
        finally:
            self._catch_up()  # last, since it would slow all of that down

    def undo(self, name: str, time: str) -> dict[str, Any]:
        """Take back the decision made at that `time`, unless another has replaced it."""
        row = self._row_of(name)
        event = self.session.undo(row, time)
        self._catch_up()
        return {"time": event and event.time, "undone": self._shown(row, None)}

    def note(self, name: str, text: str) -> None:
        self.session.note(self._row_of(name), text)

    def _catch_up(self) -> None:
        if self._catching_up:
            self._catching_up.cancel()  # only if it has not begun
        self._catching_up = self._worker.submit(self._update)
        # A failure is logged by this, and would otherwise pass unseen.
        self._catching_up.add_done_callback(lambda done: done.cancelled() or done.result())

    def _update(self) -> None:
        self.session.status()  # which the report shows
        self._rank_again()

    def _rank_again(self) -> None:
        known = self.session.history().known
        self._ranker = ranker = self.session.ranker(known)
        self._ranked = self.session.ranked(known, ranker)

    def next_row(self, auditing: bool) -> dict[str, Any]:
        """The row to decide, or else why there is none, and how many rows of an audit wait."""
        session = self.session
        with session.folder.locked():
            history = session.history()
            drawn = history.audits[-1].drawn if history.audits else np.empty(0, int)
            audit = session.pool.once(history.waiting(drawn[: 0 if self.second else None]))
            chosen = (audit[0], "audit") if auditing and len(audit) else self._ask(history)
        why_none = "" if chosen else words.why_no_row(session.status().as_json(), self.second)
        return {"row": chosen and self._shown(*chosen), "audit_left": len(audit), "none": why_none}

    def _ask(self, history: History) -> tuple[int, Any] | None:
        """On record before it is seen, so that no other reviewer gets it."""
        session = self.session
        # The ranking may lack a row whose decision was just taken back.
        ranked = np.append(self._ranked, np.setdiff1d(history.undecided, self._ranked, True))
        asked = session.choose(history, ranked, 1, self.second, on_page=True)
        session.folder.save(asked.record)
        return (asked.rows[0], asked.record.asked[-1].how) if len(asked.rows) else None

    def row(self, name: str) -> dict[str, Any]:
        return self._shown(self._row_of(name), None)

    def _row_of(self, name: str) -> int:
        pool = self.session.pool
        if name not in pool.ids or pool.roles[pool.ids.get_loc(name)] != UNLABELED:
            raise PUbNError(f"This run has no blank row {name[:60]!r}. Load the page again.")
        return pool.ids.get_loc(name)

    def _visible(self, standing: Standing, key: int) -> Live:
        live = standing.live.get(key, ())
        return (
            tuple(e for e in live if e.reviewer == self.session.reviewer) if self.second else live
        )

    def _shown(self, row: int, how: How | None) -> dict[str, Any]:
        session, key = self.session, int(self.session.pool.keys[row])
        cells = (
            {} if self._shows_images else session.folder.cells(np.array([row])).iloc[0].drop(OWN)
        )
        record = session.folder.record()
        # A row that was chosen as undecided is shown so, even if someone has just decided it.
        seen = () if how else self._visible(record.standing, key)
        reasons = self._ranker.reasons(row, cells, session.legend)
        others = {} if how or self.second else notes.latest(record, key)
        return {
            "id": session.pool.ids[row],
            "how": how,
            "saw": [event.time for event in seen],
            "stands": sheets.who_said(seen) or ("skipped" if seen else ""),
            "note": notes.latest(record, key).get(session.reviewer, ""),
            "notes": [f"{n}: {note}" for n, note in others.items() if n != session.reviewer],
            "words": [word for word in reasons.words if not _SAYS_LITTLE.fullmatch(word)],
            "columns": reasons.columns,
            "missing": self._missing_image(row),
            "is_image": self._shows_images,
            "cells": list(cells.items()),
        }

    def image(self, name: str) -> Path | BytesIO:
        if not self._shows_images:
            raise PUbNError("This run has no images.")
        sheet = self.session.folder.cells(np.array([self._row_of(name)]))
        return BytesIO(sheet["png"][0]) if has_pictures(sheet) else Path(sheet["file"][0])

    def _missing_image(self, row: int) -> str | None:
        found = self.image(self.session.pool.ids[row]) if self._shows_images else None
        if isinstance(found, Path) and not found.is_file():
            return f"{found} is gone, so it cannot be decided. Put it back, or skip it."
        return None

    def search(self, text: str) -> dict[str, Any]:
        rows = self.session.folder.search(text.split(), _MOST_FOUND + 1).tolist()
        return {"rows": self._listed(rows[:_MOST_FOUND]), "more": len(rows) > _MOST_FOUND}

    def progress(self, only: str, count: int) -> dict[str, Any]:
        """The status in words, the curve, and the latest `count` decisions, of one kind or all."""
        session = self.session
        status, history = session.status().as_json(), session.history()
        standing = history.record.standing
        keys = (key for key in reversed(standing.decisions) if self._is_listed(standing, key, only))
        rows = session.pool.present(itertools.islice(keys, max(count, 0) + 1)).tolist()
        return {
            "run": session.run.folder.resolve().name,
            "reviewer": session.name,
            "has_references": session.folder.rows_path("records.parquet").exists(),
            "stop": status["stop"],
            "answered": status["answered"],
            "rows_to_stop": status["rows_to_stop"],
            "conflicts": [] if self.second else session.pool.ids[history.conflicts].tolist(),
            "verdict": words.verdict(status),
            "next_step": words.next_step(status),
            "progress": words.progress(status),
            "figures": [*words.team(status), *words.figures(status)],
            "warnings": [warning["message"] for warning in status["warnings"]],
            "curve": _curve(history, session.pool.present(standing.live)),
            "decisions": self._listed(rows[:count]),
            "more": len(rows) > count,
        }

    def _is_listed(self, standing: Standing, key: int, only: str) -> bool:
        """One of a team is not shown the others' decisions, and so can still give a second one."""
        kind, session = self._kind(standing, key), self.session
        is_own = any(event.reviewer == session.reviewer for event in standing.live[key])
        is_shared = kind == "conflict" or not (session.name or self.second)
        return only in ("", kind) and (is_own or is_shared)

    def _kind(self, standing: Standing, key: int) -> str:
        said = {event.decision for event in self._visible(standing, key)}
        return "conflict" if {"positive", "negative"} <= said else min(said, default="")

    def _listed(self, rows: list[int]) -> list[dict[str, str]]:
        pool, standing = self.session.pool, self.session.history().record.standing
        return [
            {"id": pool.ids[r], "decision": self._kind(standing, pool.keys[r]), "caption": caption}
            for r, caption in zip(rows, self._captions_of(rows), strict=True)
        ]

    def _captions_of(self, rows: list[int]) -> list[str]:
        if self._shows_images:
            return [""] * len(rows)
        new = [row for row in rows if row not in self._captions]
        cells = self.session.folder.cells(np.array(new, int)).drop(columns=OWN)
        titles = cells.filter(regex="(?i)^title$")
        for row, own in zip(new, (titles if titles.size else cells).to_numpy(), strict=True):
            self._captions[row] = " · ".join(filter(None, own))[:_CAPTION_CHARACTERS]
        return [self._captions[row] for row in rows]


def _curve(history: History, rows: np.ndarray) -> list[list[int]]:
    """Positives found against `rows` decided. An audit's rows would flatten it too soon."""
    audited = [row for audit in history.audits for row in audit.drawn]
    known = history.known[rows[~np.isin(rows, audited)]]
    found = np.append(0, np.cumsum(known[known != UNLABELED] == POSITIVE))
    steps = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS).round().astype(int))
    return np.column_stack([steps, found[steps]]).tolist()
