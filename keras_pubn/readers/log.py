"""Gathering findings while a file streams. Outside `readers` they are frozen values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from keras_pubn.data.schema import Batch, Source
from keras_pubn.findings import Findings, merged, notice, warning


@dataclass
class Log:
    """Warnings and notices, each kept once however often a file is read."""

    found: Findings = ()

    def warn(self, code: str, message: str, subject: str = "") -> None:
        self.found = merged(self.found, [warning(code, message, subject)])

    def note(self, code: str, message: str, subject: str = "") -> None:
        self.found = merged(self.found, [notice(code, message, subject)])

    def attached_to(self, source: Source) -> Source:
        """`source`, with all that has been found so far on each batch."""

        def read(rows: np.ndarray | None) -> Iterator[Batch]:
            # One batch behind, since some things show only at a file's end.
            batches = source(rows)
            batch = next(batches, None)
            while batch is not None:
                following = next(batches, None)
                yield replace(batch, findings=self.found)
                batch = following

        return read
