"""Tables laid out for people, in CSV or a spreadsheet: with titles, gaps and ragged rows."""

import itertools
import statistics
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_pubn.data.notation import name_key
from keras_pubn.data.readers.log import Log
from keras_pubn.data.tables.base import chunked
from keras_pubn.errors import PUbNError, listing

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells

_HEAD_ROWS = 100


def is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def head_of(rows: Iterator[Row]) -> list[Row]:
    return list(itertools.islice((row for row in rows if not is_empty(row[1])), _HEAD_ROWS))


def matches(head: list[Row], names: Collection[str]) -> list[int]:
    """How many of the expected names each row holds."""
    wanted = set(map(name_key, names))
    longest = 3 * max(map(len, wanted), default=0) + 80
    return [
        len(wanted.intersection(name_key(cell) for cell in cells if len(cell) < longest))
        for _, cells in head
    ]


def header_position(head: list[Row], header_row: int | None, names: Collection[str]) -> int:
    """The row with the most expected names, or else the first about as full as a typical row."""
    if header_row:
        return next((at for at, (n, _) in enumerate(head) if n >= header_row), len(head) - 1)
    filled = [sum(map(bool, map(str.strip, cells))) for _, cells in head]
    typical = statistics.median_low(filled)
    full = [count >= typical or count > max(2, 0.7 * typical) for count in filled]
    if full[0] and matches(head[:1], names)[0] == len(set(map(name_key, names))):
        return 0
    found = matches(head, names)
    return max(range(len(head)), key=lambda at: (found[at], full[at], -at))


class Grid:
    """Rows of cells under a header, as frames of text indexed by row number."""

    def __init__(
        self,
        path: Path,
        rows: Callable[[], Iterator[Row]],
        header_row: int | None,
        names: Collection[str],
        log: Log,
    ) -> None:
        self._path, self._rows, self._log = path, rows, log
        head = head_of(rows())
        if not head:
            raise PUbNError(f"{path} is empty. It needs a header and rows.")
        at = header_position(head, header_row, names)
        self.header_number, self.header = head[at]
        if at and not header_row:
            message = f"{path}: row {self.header_number} is the header. Else use --header-row."
            log.note("header", message, str(path))

    def frames(self) -> Iterator[pd.DataFrame]:
        width, text = len(self.header), pd.api.types.pandas_dtype("str")
        for chunk in chunked(self._body(), lambda row: len("".join(row[1]))):
            cells = pa.array([cells for _, cells in chunk], pa.list_(pa.large_string(), width))
            flat, starts = cells.flatten(), np.arange(len(chunk)) * width
            columns: dict[int, Any] = {
                at: pd.array(flat.take(starts + at), dtype=text) for at in range(width)
            }
            yield pd.DataFrame(columns, index=[number for number, _ in chunk], copy=False)

    def _body(self) -> Iterator[Row]:
        width, empty, repeats = len(self.header), 0, 0
        short: list[int] = []
        trims = True  # whether the file's writer may leave out the empty cells at a row's end
        for number, cells in itertools.islice(self._rows(), self.header_number, None):
            if is_empty(cells):
                empty += 1
                continue
            if width > 1 and cells[1:] == self.header[1:] and self._repeats_header(cells[0]):
                repeats += 1
                continue
            if len(cells) > width and not is_empty(cells[width:]):
                raise PUbNError(
                    f"{self._path}, row {number}: {len(cells)} cells under a header of {width}. "
                    "Put quotes around cells that hold the delimiter, or use --delimiter or "
                    "--header-row."
                )
            short += [number] * (len(cells) < width)
            # Of a line that broke in two, one part has at most half the cells.
            trims = trims and bool(cells[-1]) and 2 * len(cells) > width + 1
            yield number, cells if len(cells) == width else (cells + [""] * width)[:width]
        if short and not (trims and len(short) > 2):
            raise PUbNError(
                f"{self._path}: row(s) {listing(short)} have fewer cells than the header. "
                "If the file was cut off, export it again. Otherwise remove or fill those rows, "
                "and put quotes around cells that span lines."
            )
        if empty:
            message = f"{self._path}: {empty:,} empty row(s) were skipped."
            self._log.note("empty_rows", message, str(self._path))
        if repeats:
            message = f"{self._path}: {repeats:,} repeat(s) of the header were skipped."
            self._log.note("repeated_header", message, str(self._path))

    def _repeats_header(self, first_cell: str) -> bool:
        """Files that were joined keep their headers, each perhaps after a byte-order mark."""
        return name_key(first_cell).strip('"') == name_key(self.header[0])
