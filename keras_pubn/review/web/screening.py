"""What the page shows. Decisions go on record at once, and the ranking catches up behind."""

from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.review import rounds, sheets, words
from keras_pubn.review.cells import has_pictures
from keras_pubn.review.history import History
from keras_pubn.review.record import Decision, How
from keras_pubn.review.session import Session
from keras_pubn.roles import POSITIVE, UNLABELED

_CURVE_POINTS = 200
_CAPTION_CHARACTERS = 120


class Screening:
    def __init__(self, session: Session) -> None:
        session.refuse_changed_sources()
        self.session, self._shows_images = session, session.folder.about["images"]
        self._ranked = session.ranked(session.history().known)
        self._worker = ThreadPoolExecutor(1)
        self._catching_up: Future[None] | None = None
        self._captions: dict[int, str] = {}

    def close(self) -> None:
        self._worker.shutdown()

    def decide(
        self, name: str, decision: Decision, saw: Decision | None, how: How | None
    ) -> dict[str, Any]:
        """The `time` of the decision if it was recorded, and the row again if it is in a `clash`.

        `how` is given if the page chose this row, and not an audit or the reviewer.
        """
        row = self._row_of(name)
        if decision != "skip" and (missing := self._missing_image(row)):
            raise PUbNError(missing)
        event = self.session.decide(row, decision, saw, how)
        self._catch_up()
        standing = self.session.folder.record().standing
        key = int(self.session.pool.keys[row])
        clashes = key in standing.conflicts and decision not in (standing.word(key), "skip")
        return {"time": event and event.time, "clash": self._shown(row, None) if clashes else None}

    def undo(self, name: str, time: str) -> dict[str, Any]:
        """Take back the decision made at that `time`, unless another has followed it."""
        row = self._row_of(name)
        event = self.session.undo(row, time)
        self._catch_up()
        return {"time": event and event.time, "undone": self._shown(row, None)}

    def _catch_up(self) -> None:
        self.session.status()  # now, so that the report never tells another story
        if self._catching_up:
            self._catching_up.cancel()  # only if it has not begun
        self._catching_up = self._worker.submit(self._rank_again)
        # A failure is logged by this, and would otherwise pass unseen.
        self._catching_up.add_done_callback(lambda done: done.cancelled() or done.result())

    def _rank_again(self) -> None:
        self._ranked = self.session.ranked(self.session.history().known)

    def next_row(self, auditing: bool) -> dict[str, Any]:
        """The row to decide, if any is waiting, and how many rows of an audit are."""
        history = self.session.history()
        audit = history.waiting(history.audits[-1].drawn) if history.audits else np.empty(0, int)
        audit = self.session.pool.once(audit)
        row = self._shown(audit[0], "audit") if auditing and len(audit) else self._likely(history)
        return {"row": row, "audit_left": len(audit), "skipped": int(history.skipped.sum())}

    def _likely(self, history: History) -> dict[str, Any] | None:
        if not len(history.waiting(history.undecided)):
            return None
        if not len(history.waiting(self._ranked)):
            self._ranked = self.session.ranked(history.known)
        session, ranked = self.session, history.waiting(self._ranked)
        chosen = rounds.choose(session.pool, session.features, history, ranked, 1, session.target)
        return self._shown(*chosen.popitem())

    def row(self, name: str) -> dict[str, Any]:
        return self._shown(self._row_of(name), None)

    def _row_of(self, name: str) -> int:
        pool = self.session.pool
        if name not in pool.ids or pool.roles[pool.ids.get_loc(name)] != UNLABELED:
            raise PUbNError(f"This run has no blank row {name[:60]!r}. Load the page again.")
        return pool.ids.get_loc(name)

    def _shown(self, row: int, how: How | None) -> dict[str, Any]:
        cells = self.session.folder.cells(np.array([row])).iloc[0].drop("decision")
        standing, key = self.session.folder.record().standing, int(self.session.pool.keys[row])
        # A row that was chosen as undecided is shown so, even if someone has just decided it.
        stands = None if how else standing.decisions.get(key)
        conflict = standing.conflicts.get(key)
        return {
            "id": cells.pop("id"),
            "how": how,
            "saw": stands and stands.decision,
            "time": stands and stands.time,
            "conflict": conflict and conflict.decision,
            "missing": self._missing_image(row),
            "is_image": self._shows_images,
            "cells": [] if self._shows_images else list(cells.items()),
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

    def progress(self, only: str, count: int) -> dict[str, Any]:
        """The status in words, the curve, and the latest `count` decisions, of one kind or all."""
        status, standing = self.session.status().as_json(), self.session.standing()
        kinds = standing["decision"].mask(standing[sheets.ALSO_DECIDED] != "", "conflict")
        listed = (kinds[kinds == only] if only else kinds)[::-1]
        rows = listed.index[:count].tolist()
        shown = zip(self.session.pool.ids[rows], listed, self._captions_of(rows), strict=False)
        return {
            "run": self.session.run.folder.resolve().name,
            "stop": status["stop"],
            "verdict": words.verdict(status),
            "next_step": words.next_step(status),
            "progress": words.progress(status),
            "figures": words.figures(status),
            "warnings": [warning["message"] for warning in status["warnings"]],
            "curve": self._curve(standing.index.to_numpy()),
            "decisions": [{"id": i, "decision": d, "caption": c} for i, d, c in shown],
            "more": len(listed) > count,
        }

    def _curve(self, rows: np.ndarray) -> list[list[int]]:
        """Positives found against rows decided. An audit's rows would flatten it too soon."""
        history = self.session.history()
        audited = [row for audit in history.audits for row in audit.drawn]
        known = history.known[rows[~np.isin(rows, audited)]]
        found = np.append(0, np.cumsum(known[known != UNLABELED] == POSITIVE))
        steps = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS).round().astype(int))
        return np.column_stack([steps, found[steps]]).tolist()

    def _captions_of(self, rows: list[int]) -> list[str]:
        if self._shows_images:
            return [""] * len(rows)
        new = [row for row in rows if row not in self._captions]
        cells = self.session.folder.cells(np.array(new, int)).drop(columns=["id", "decision"])
        titles = cells.filter(regex="(?i)^title$")
        for row, own in zip(new, (titles if titles.size else cells).to_numpy(), strict=True):
            self._captions[row] = " · ".join(filter(None, own))[:_CAPTION_CHARACTERS]
        return [self._captions[row] for row in rows]
