"""What the page shows. Decisions go to the ledger at once, and the ranking catches up behind."""

from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from keras_pubn.actions import sheets
from keras_pubn.actions.reviewing import Desk
from keras_pubn.errors import PUbNError
from keras_pubn.labeling.history import History
from keras_pubn.labeling.ledger import Decision, How
from keras_pubn.labeling.queries import choose
from keras_pubn.report import review as words
from keras_pubn.roles import POSITIVE, UNLABELED

_CURVE_POINTS = 200
_CAPTION_CHARACTERS = 120


class Screening:
    def __init__(self, desk: Desk) -> None:
        desk.folder.refuse_changed_sources()
        self.desk, self._shows_images = desk, desk.folder.about()["images"]
        self._ranked = desk.ranked(desk.history().known)
        self._worker = ThreadPoolExecutor(1)
        self._catching_up: Future[None] | None = None
        self._captions: dict[int, str] = {}

    def close(self) -> None:
        self._worker.shutdown()

    def decide(self, name: str, decision: Decision, how: How | None) -> None:
        """`how` is given if the page chose this row, and not an audit or the reviewer."""
        self._row_of(name)
        self.desk.decide({name: decision}, {name: how} if how else {})
        self._catch_up()

    def _catch_up(self) -> None:
        if self._catching_up:
            self._catching_up.cancel()  # only if it has not begun
        self._catching_up = self._worker.submit(self._rank_again)
        # A failure is logged by this, and would otherwise pass unseen.
        self._catching_up.add_done_callback(lambda done: done.cancelled() or done.result())

    def _rank_again(self) -> None:
        self._ranked = self.desk.ranked(self.desk.history().known)
        self.desk.report()

    def next_row(self, auditing: bool) -> dict[str, Any]:
        """The row to decide, if any is waiting, and how many rows of an audit are."""
        history = self.desk.history()
        audit = history.waiting(history.audits[-1].drawn) if history.audits else np.empty(0, int)
        row = self._shown(audit[0], "audit") if auditing and len(audit) else self._likely(history)
        return {"row": row, "audit_left": len(audit), "skipped": int(history.skipped.sum())}

    def _likely(self, history: History) -> dict[str, Any] | None:
        if not len(history.waiting(history.undecided)):
            return None
        if not len(history.waiting(self._ranked)):
            self._ranked = self.desk.ranked(history.known)
        ranked = history.waiting(self._ranked)
        chances, vectors = self.desk.pool.chances_along(ranked), self.desk.features.vectors
        return self._shown(*choose(ranked, chances, vectors, history, 1).popitem())

    def row(self, name: str) -> dict[str, Any]:
        return self._shown(self._row_of(name), None)

    def _row_of(self, name: str) -> int:
        pool = self.desk.pool
        if name not in pool.ids or pool.roles[pool.ids.get_loc(name)] != UNLABELED:
            raise PUbNError(f"This run has no blank row {name[:60]!r}. Load the page again.")
        return pool.ids.get_loc(name)

    def _shown(self, row: int, how: How | None) -> dict[str, Any]:
        cells = self.desk.cells(np.array([row])).iloc[0].drop("decision")
        name = cells.pop("id")
        return {
            "id": name,
            "how": how,
            "decision": self.desk.folder.ledger().decisions().get(name),
            "is_image": self._shows_images,
            "cells": [] if self._shows_images else list(cells.items()),
        }

    def image(self, name: str) -> Path | BytesIO:
        if not self._shows_images:
            raise PUbNError("This run has no images.")
        sheet = self.desk.cells(np.array([self._row_of(name)]))
        return BytesIO(sheet["png"][0]) if sheets.has_pictures(sheet) else Path(sheet["file"][0])

    def progress(self, only: str, count: int) -> dict[str, Any]:
        """The status in words, the curve, and the latest `count` decisions, of one kind or all."""
        status, standing = self.desk.status().as_json(), self.desk.standing()
        listed = (standing[standing["decision"] == only] if only else standing)[::-1]
        shown = listed[:count].assign(caption=self._captions_of(listed.index[:count].tolist()))
        return {
            "run": self.desk.run.folder.resolve().name,
            "stop": status["stop"],
            "verdict": words.verdict(status),
            "progress": words.progress(status),
            "figures": words.figures(status),
            "warnings": [warning["message"] for warning in status["warnings"]],
            "curve": self._curve(standing.index.to_numpy()),
            "decisions": shown.to_dict("records"),
            "more": len(listed) > count,
        }

    def _curve(self, rows: np.ndarray) -> list[list[int]]:
        """Positives found against rows decided. An audit's rows would flatten it too soon."""
        history = self.desk.history()
        audited = [row for audit in history.audits for row in audit.drawn]
        known = history.known[rows[~np.isin(rows, audited)]]
        found = np.append(0, np.cumsum(known[known != UNLABELED] == POSITIVE))
        steps = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS).round().astype(int))
        return np.column_stack([steps, found[steps]]).tolist()

    def _captions_of(self, rows: list[int]) -> list[str]:
        if self._shows_images:
            return [""] * len(rows)
        new = [row for row in rows if row not in self._captions]
        cells = self.desk.cells(np.array(new, int)).drop(columns=["id", "decision"])
        titles = cells.filter(regex="(?i)^title$")
        for row, own in zip(new, (titles if titles.size else cells).to_numpy(), strict=True):
            self._captions[row] = " · ".join(filter(None, own))[:_CAPTION_CHARACTERS]
        return [self._captions[row] for row in rows]
