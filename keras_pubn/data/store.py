"""Features computed once and fetched by row number, from memory or from disk."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from keras_pubn.errors import PUbNError

Features = dict[str, np.ndarray]  # by name, each with one entry for each row
Layout = list[tuple[str, tuple[tuple[int, ...], str]]]  # each feature's name, shape and dtype


class Origin(NamedTuple):
    """The column that one entry of the feature "vector" comes from, and the entry's kind."""

    column: str
    kind: Literal["score", "rank", "gap", "level", "component"]


_CHUNK_BYTES = 1 << 20


def layout_of(features: Features) -> Layout:
    """Return the name, the shape for one row and the dtype of each feature."""
    return [(name, (rows.shape[1:], rows.dtype.name)) for name, rows in sorted(features.items())]


class FeatureStore:
    """The features of all rows, as records of one size.

    Args:
        layout: The features of one row, from `layout_of`.
        rows: How many rows will be appended.
        memory_mb: The size beyond which the records go to a temporary file.
    """

    def __init__(self, layout: Layout, rows: int, memory_mb: int) -> None:
        self.layout = layout
        self.rows = rows
        self._record = np.dtype([(name, kind, shape) for name, (shape, kind) in layout])
        self.row_bytes = self._record.itemsize
        self._filled = 0
        self._memory = None
        if rows * self.row_bytes <= memory_mb << 20:
            self._memory = np.empty(rows, self._record)
        else:
            # Read and not mapped: mapped pages would count as this process's memory.
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._lock = threading.Lock()
            weakref.finalize(self, self._file.close)

    def append(self, features: Features) -> None:
        """Add the next rows."""
        records = np.empty(len(features[self.layout[0][0]]), self._record)
        for name, rows in features.items():
            records[name] = rows
        if self._memory is not None:
            self._memory[self._filled : self._filled + len(records)] = records
        else:
            self._write(memoryview(records.tobytes()))
        self._filled += len(records)

    def _write(self, content: memoryview) -> None:
        try:
            while content:
                content = content[self._file.write(content) :]
        except OSError as error:
            raise PUbNError(
                f"The features need {self.rows * self.row_bytes >> 20} MB in "
                f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a larger disk."
            ) from error

    def take(self, rows: np.ndarray) -> Features:
        """Return the features of `rows`, an array of row numbers of any shape."""
        records = self._read(rows) if self._memory is None else self._memory.take(rows)
        return {name: np.ascontiguousarray(records[name]) for name, _ in self.layout}

    def _read(self, rows: np.ndarray) -> np.ndarray:
        """Read each run of consecutive rows with one call."""
        flat = rows.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=-2) != 1)
        runs = zip(flat[starts].tolist(), np.diff(starts, append=len(flat)).tolist(), strict=True)
        parts = []
        with self._lock:
            for first, count in runs:
                self._file.seek(first * self.row_bytes)
                parts.append(self._file.read(count * self.row_bytes))
        return np.frombuffer(b"".join(parts), self._record).reshape(rows.shape)

    def chunks(self, rows: np.ndarray) -> Iterator[Features]:
        """Yield the features of `rows`, about a megabyte at a time."""
        size = int(np.clip(_CHUNK_BYTES // self.row_bytes, 64, 4096))
        for start in range(0, len(rows), size):
            yield self.take(rows[start : start + size])
