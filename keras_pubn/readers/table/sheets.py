"""Tables laid out for people: CSV and spreadsheets, with titles, gaps and ragged rows."""

import csv
import itertools
import statistics
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from keras_pubn.config import Reading
from keras_pubn.data.notation import name_key
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.readers import limits
from keras_pubn.readers.encodings import read_lines
from keras_pubn.readers.log import Log
from keras_pubn.readers.table.cells import as_text

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 100
_TOTALS = {"total", "totals", "grand total", "sum"}


def delimited_rows(path: Path, encoding: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
    lines = read_lines(path, encoding)
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        raise PUbNError(
            f"{path}, row {number + 1}: {error}. Look there for a quote that is never closed, "
            'or one inside a quoted cell that is not doubled ("").'
        ) from error


def detect_delimiter(path: Path, encoding: str, reading: Reading, names: Collection[str]) -> str:
    def fit(delimiter: str) -> tuple[int, bool, float, int]:
        head = _head(delimited_rows(path, encoding, delimiter, strict=False))
        if not head:
            return 0, False, 0, 0
        at = _header_position(head, reading.header_row, names)
        width = len(head[at][1])
        regular = statistics.fmean(len(cells) == width for _, cells in head[at:])
        return _matches(head[at][1], names), width > 1 and regular > 0.5, regular, -at

    return reading.delimiter or max(_DELIMITERS, key=fit)


def sheet_rows(path: Path, sheet: str | None, names: Collection[str], log: Log) -> list[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(str(path))
        if sheet is not None and sheet not in book.sheet_names:
            raise PUbNError(
                f"{path} has no sheet {sheet!r}. {did_you_mean(sheet, book.sheet_names)}"
            )
        sheets = {}
        for name in book.sheet_names if sheet is None else [sheet]:
            cells = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            sheets[name] = [(n, [as_text(cell) for cell in row]) for n, row in enumerate(cells, 1)]
    except CalamineError as error:
        raise PUbNError(f"{path} cannot be read as a workbook ({error}). Save it again.") from error
    filled = {name: rows for name, rows in sheets.items() if _head(iter(rows))}
    fitting = [
        name
        for name, rows in filled.items()
        if any(_matches(c, names) for _, c in _head(iter(rows)))
    ] or list(filled)
    if len(fitting) > 1:
        raise PUbNError(f"{path} has several sheets with data: {fitting}. Pick one with --sheet.")
    if len(filled) > 1:
        log.note("sheet", f"{path}: only the sheet {fitting[0]!r} was read.", str(path))
    return filled[fitting[0]] if fitting else []


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _head(rows: Iterator[Row]) -> list[Row]:
    return list(itertools.islice((row for row in rows if not _is_empty(row[1])), _HEAD_ROWS))


def _matches(cells: list[str], names: Collection[str]) -> int:
    return len({name_key(cell) for cell in cells} & {name_key(name) for name in names})


def _header_position(head: list[Row], header_row: int | None, names: Collection[str]) -> int:
    """The row with the most expected names, or else the first about as full as a typical row."""
    if header_row:
        return next((at for at, (n, _) in enumerate(head) if n >= header_row), len(head) - 1)
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
    typical = statistics.median_low(filled)
    full = [count >= typical or count > max(2, 0.7 * typical) for count in filled]
    return max(range(len(head)), key=lambda at: (_matches(head[at][1], names), full[at], -at))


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
        head = _head(rows())
        if not head:
            raise PUbNError(f"{path} is empty. It needs a header and rows.")
        at = _header_position(head, header_row, names)
        self._header_number, self.header = head[at]
        if at:
            message = f"{path}: row {self._header_number} is the header. Else use --header-row."
            log.note("header", message, str(path))

    def frames(self, size: int) -> Iterator[pd.DataFrame]:
        rows, width = self._body(), len(self.header)
        while chunk := list(itertools.islice(rows, size)):
            cells = pa.array([cells for _, cells in chunk], pa.list_(pa.large_string(), width))
            flat = pd.array(cells.flatten(), dtype="str")
            columns: dict[int, Any] = {at: flat[at::width] for at in range(width)}
            yield pd.DataFrame(columns, index=[number for number, _ in chunk])

    def _body(self) -> Iterator[Row]:
        width, empty, warned, last = len(self.header), 0, False, (0, "")
        for number, cells in itertools.islice(self._rows(), self._header_number, None):
            if _is_empty(cells):
                empty += 1
                continue
            if len(cells) > width and not _is_empty(cells[width:]):
                raise PUbNError(
                    f"{self._path}, row {number}: {len(cells)} cells under a header of {width}. "
                    "Put quotes around cells that hold the delimiter, or use --delimiter or "
                    "--header-row."
                )
            if len(cells) < width and not warned:
                warned = True
                message = (
                    f"{self._path}: row {number}, and perhaps more, has fewer cells than the "
                    "header. The cells at its end count as blank."
                )
                self._log.warn("short_rows", message, str(self._path))
            yield number, cells if len(cells) == width else (cells + [""] * width)[:width]
            last = number, cells[0]
        if last[1].strip(" :").lower() in _TOTALS:
            message = (
                f"{self._path}: row {last[0]} looks like a total and counts as data. Remove it."
            )
            self._log.warn("total_row", message, str(self._path))
        if empty:
            message = f"{self._path}: {empty:,} empty row(s) were skipped."
            self._log.note("empty_rows", message, str(self._path))
