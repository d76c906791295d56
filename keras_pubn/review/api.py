"""`keras_pubn.Review`: the review commands from Python."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd

from keras_pubn.config import make_config
from keras_pubn.review import answering, exporting
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

Files = str | Path | Sequence[str | Path]


class Review:
    """Check the likeliest rows of a run in batches, until a test says that you can stop.

    Args:
        run: The folder of `pubn start` or `pubn train`.
        recall: The target recall, 0.95 by default. The review keeps it once it is given.
        reviewer: The name under which decisions are recorded. Named reviewers get different rows.
        stop: The stop rule, "strict" by default or "early". The review keeps it too.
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
        """Open a new review without any training, as `pubn start` does.

        Args:
            files: Exports of a search, tables or folders of images.
            out: The run folder to make.
            about: A description of what is sought, if no positive is known.
            **keys: Config keys about the data, such as `positives` or `label`.
        """
        from keras_pubn.review import starting

        starting.start(make_config({"input": files, "out": str(out), **keys}), about)
        return cls(out)

    def add(self, files: Files) -> dict[str, Any]:
        """Add the rows of more files, as `pubn add` does, and return the status."""
        from keras_pubn.review import starting

        names = [files] if isinstance(files, str | Path) else files
        starting.add(self._session.run, list(map(str, names)))
        return self.status()

    def next(
        self, count: int | None = None, audit: bool = False, second: bool = False
    ) -> pd.DataFrame:
        """Choose the rows to check next.

        Args:
            count: How many at most: 50 by default, or 200 for an audit.
            audit: Draw a random sample, to count the positives left.
            second: Take rows that another reviewer has decided, without that decision.

        Returns:
            A batch with the columns `id`, an empty `decision`, and your own columns as text.
        """
        return self._session.ask(count, audit, second)[0]

    def answer(self, decisions: pd.DataFrame | Mapping[Any, Any] | str | Path) -> dict[str, Any]:
        """Record decisions, all or none, and rank again.

        Args:
            decisions: One of these:
                - A batch, or a sheet's file. Only changed cells count, and a `note` is kept.
                - A mapping from ID to decision. It replaces any decision, or with a `reviewer`
                  only their own.
                - The folder of a copy of this review, for all that was decided there.

        Returns:
            The status.
        """
        source = Path(decisions) if isinstance(decisions, str) else decisions
        if isinstance(source, Path) and source.is_dir():
            for finding in answering.take_in_copy(self._session, Run.finished(source))[1]:
                warnings.warn(finding.message, stacklevel=2)
        elif isinstance(source, Path | pd.DataFrame):
            if gone := answering.answer(self._session, source)[1]["gone"]:
                warnings.warn(f"{gone:,} line(s) {answering.LEFT_THE_DATA}.", stacklevel=2)
        else:
            frame = pd.DataFrame(list(source.items()), columns=["id", "decision"])
            answering.answer(self._session, frame, is_sheet=False)
        return self.status()

    def status(self) -> dict[str, Any]:
        """Return what `pubn status --json` prints. docs/review.md explains each key."""
        return copy.deepcopy(self._session.status())

    def decisions(self) -> pd.DataFrame:
        """Return every row that was decided, skipped or noted, with your columns."""
        return exporting.decisions(self._session)

    def export(self, out: str | Path) -> None:
        """Write those rows as a table, or every paper as RIS, as `pubn status --out` does.

        The decisions on rows that are out for a second opinion are marked as withheld.
        """
        exporting.export(self._session, Path(out))

    def methods(self) -> dict[str, Any]:
        """Return a `paragraph` for a paper's methods, and the counts of its `flow` diagram."""
        return self._session.methods()
