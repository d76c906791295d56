"""A review from Python."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd

from keras_pubn.config import make_config
from keras_pubn.review import answering, listing, sheet_files
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

Files = str | Path | Sequence[str | Path]


class Review:
    """The review commands on a run folder.

    With a `reviewer`, decisions go on record under that name, and others get other rows. The
    review keeps a target `recall` and a `stop` rule, "strict" or "early", once they are given.
    """

    def __init__(
        self,
        run: str | Path,
        recall: float | None = None,
        reviewer: str | None = None,
        stop: str | None = None,
    ) -> None:
        self._opened = Session(Run.finished(run), recall, reviewer, stop)

    @property
    def _session(self) -> Session:
        self._opened = self._opened.current()
        return self._opened

    @classmethod
    def start(cls, files: Files, out: str | Path, about: str | None = None, **keys: Any) -> Self:
        """`pubn start`. `keys` are config keys about the data, such as `positives` or `label`."""
        from keras_pubn.review import starting

        starting.start(make_config({"input": files, "out": str(out), **keys}), about)
        return cls(out)

    def add(self, files: Files) -> dict[str, Any]:
        """`pubn add`. Returns the status."""
        from keras_pubn.review import starting

        names = [files] if isinstance(files, str | Path) else files
        starting.add(self._session.run, list(map(str, names)))
        return self.status()

    def next(
        self, count: int | None = None, audit: bool = False, second: bool = False
    ) -> pd.DataFrame:
        """The rows to check: `id`, an empty `decision`, and your columns as text."""
        return self._session.ask(count, audit, second).sheet

    def answer(self, decisions: pd.DataFrame | Mapping[Any, Any] | str | Path) -> dict[str, Any]:
        """Record a batch, a sheet's file or a mapping from ID to decision. Returns the status.

        Of a batch or a file, only the changed cells count, and a column `note` is kept. A mapping
        replaces any decision, or with a `reviewer` only theirs. The folder of a copy of this
        review gives all that was decided there.
        """
        session, name = self._session, "The batch"
        if isinstance(decisions, str | Path) and Path(decisions).is_dir():
            for finding in answering.take_in_copy(session, Run.finished(decisions))[1]:
                warnings.warn(finding.message, stacklevel=2)
        elif isinstance(decisions, str | Path):
            sheet_files.answer(session, Path(decisions))
        elif isinstance(decisions, pd.DataFrame):
            answering.answer(session, sheet_files.of_frame(decisions, name), name)
        else:
            frame = pd.DataFrame(list(decisions.items()), columns=["id", "decision"])
            answering.answer(session, sheet_files.of_frame(frame, name), name, file=None)
        return self.status()

    def status(self) -> dict[str, Any]:
        """What `pubn status --json` prints."""
        return self._session.status().as_json()

    def decisions(self) -> pd.DataFrame:
        """Every row that was decided, skipped or noted, with your columns."""
        return listing.decisions(self._session)

    def export(self, out: str | Path) -> None:
        """`pubn status --out`: those rows as a table, or every paper as RIS."""
        sheet_files.export(self._session, Path(out))

    def methods(self) -> dict[str, Any]:
        """`pubn status --methods`: a `paragraph`, and the counts of the `flow` diagram."""
        return self._session.methods()
