"""Review rounds from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from keras_pubn.actions import sheets
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run


class Review:
    """`pubn next`, `answer` and `status` on a run folder, with the target `recall` for a stop."""

    def __init__(self, run: str | Path, recall: float = 0.95) -> None:
        self._session = Session(Run.finished(run), recall)

    def next(self, count: int | None = None, audit: bool = False) -> pd.DataFrame:
        """The rows to check: `id`, an empty `decision`, and your columns as text."""
        return self._session.ask(count, audit).sheet

    def answer(self, decisions: pd.DataFrame | Mapping[Any, Any] | str | Path) -> dict[str, Any]:
        """Record a batch, a sheet's file or a mapping from ID to decision. Returns the status.

        A mapping replaces any decision. Of a batch or a file, only the changed cells count.
        """
        if isinstance(decisions, str | Path):
            sheets.answer(self._session, Path(decisions))
        elif isinstance(decisions, pd.DataFrame):
            self._session.answer(sheets.of_frame(decisions, "The batch"), "The batch")
        else:
            frame = pd.DataFrame(list(decisions.items()), columns=["id", "decision"])
            self._session.answer(sheets.of_frame(frame, "The batch"), "The batch", file=None)
        return self.status()

    def status(self) -> dict[str, Any]:
        """What `pubn status --json` prints."""
        return self._session.status().as_json()

    def decisions(self) -> pd.DataFrame:
        """Every row that was decided or skipped, with your columns."""
        return self._session.decisions()
