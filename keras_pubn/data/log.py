"""Collecting the warnings and notes that come up while input is read."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keras_pubn.data.schema import Batch, Source
from keras_pubn.findings import Finding, Findings, notice, warning


class Log:
    """Warnings and notices, each kept once however often a file is read.

    A later finding replaces an earlier one with the same code and subject. The subject is the file
    or column that it is about.
    """

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}

    @property
    def found(self) -> Findings:
        return tuple(self._found.values())

    def add(self, *findings: Finding) -> None:
        self._found |= {(finding.code, finding.subject): finding for finding in findings}

    def warn(self, code: str, message: str, subject: str = "") -> None:
        self.add(warning(code, message, subject))

    def note(self, code: str, message: str, subject: str = "") -> None:
        self.add(notice(code, message, subject))

    def attached_to(self, source: Source) -> Source:
        """Return `source` with the findings so far on each batch. The last batch has them all."""

        def read(rows: np.ndarray | None) -> Iterator[Batch]:
            # One batch behind, since some things show only at a file's end.
            batches = source(rows)
            batch = next(batches, None)
            while batch is not None:
                following = next(batches, None)
                yield replace(batch, findings=self.found)
                batch = following

        return read
