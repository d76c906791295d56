"""Review rounds from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from keras_pubn.actions import sheets
from keras_pubn.actions.reviewing import Desk
from keras_pubn.runs.folder import Run


class Review:
    """`pubn next`, `answer` and `status` on a run folder, with the target `recall` for a stop."""

    def __init__(self, run: str | Path, recall: float = 0.95) -> None:
        self._desk = Desk(Run.finished(run), recall)

    def next(self, count: int | None = None, audit: bool = False) -> pd.DataFrame:
        """The rows to check: `id`, an empty `decision`, and your columns as text."""
        return self._desk.ask(count, audit).sheet

    def answer(self, decisions: pd.DataFrame | Mapping[Any, Any] | str | Path) -> dict[str, Any]:
        """Record a batch, a sheet's file or a mapping from ID to decision. Returns the status."""
        if isinstance(decisions, str | Path):
            self._desk.answer(sheets.read(Path(decisions)), str(decisions))
        else:
            if not isinstance(decisions, pd.DataFrame):
                decisions = pd.DataFrame(list(decisions.items()), columns=["id", "decision"])
            self._desk.answer(sheets.of_frame(decisions, "The batch"), "The batch")
        return self._desk.report().as_json()

    def status(self) -> dict[str, Any]:
        """What `pubn status --json` prints."""
        return self._desk.status().as_json()

    def decisions(self) -> pd.DataFrame:
        """Every row that was decided or skipped, with your columns."""
        return self._desk.decisions()
