"""Writing a table, a frame at a time, as CSV, a workbook or Parquet. Text stays text."""

import csv
import itertools
import math
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from keras_pubn.data.notation import name_key
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic
from keras_pubn.scoring.cells import as_typed

Choices = Mapping[str, Sequence[str]]

_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".pq", "")
_FORMULA = r" *[=+\-@\t\r\n]"
_NEGATIVE_NUMBER = r"-[\d.,]*(?:[eE][-+]?\d+)?%?"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_WIDEST = 60  # characters, of a workbook's column
_CSV_ROWS = 8192  # that are Python objects at a time


def write_table(
    path: Path,
    frames: Iterable[pd.DataFrame],
    choices: Choices | None = None,
    float_format: str = "%.6f",
    for_people: bool = True,
) -> int:
    """Write what the path's ending says, and return the number of rows.

    Args:
        frames: at least one, perhaps without rows. Columns hold numbers or text.
        choices: for some columns of a workbook, the values of a drop-down list.
        float_format: how a CSV writes numbers that are not whole.
        for_people: whether a CSV starts with a byte-order mark, which Excel needs for accents.
    """
    check_ending(path)
    ending, count = path.suffix.lower(), 0

    def counted() -> Iterator[pd.DataFrame]:
        nonlocal count
        for frame in frames:
            count += len(frame)
            if ending == ".xlsx" and (count > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS):
                raise PUbNError(
                    f"A workbook holds at most {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} "
                    f"columns. Give {path} the ending .csv or .parquet."
                )
            yield frame

    with atomic(path) as scratch:
        if ending == ".xlsx":
            _write_workbook(scratch, counted(), choices or {})
        elif ending in (".parquet", ".pq"):
            _write_parquet(scratch, counted())
        else:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                file.write("\ufeff" * for_people)
                _write_csv(file, counted(), "\t" if ending == ".tsv" else ",", float_format)
    return count


def check_ending(path: Path) -> None:
    """Refuse a path whose ending names a format that is not written."""
    if path.suffix.lower() not in _ENDINGS:
        raise PUbNError(f"{path}: that format is not written. End it with .csv, .xlsx or .parquet.")


def beside(
    own: Mapping[str, Any], cells: pd.DataFrame | None, without: Collection[str] = ()
) -> pd.DataFrame:
    """Join our `own` columns and the user's `cells`, as text and less those named in `without`.

    A column of the user's whose name is taken gets `_input` added to it.
    """
    columns = {name: np.asarray(values) for name, values in own.items()}
    taken, left_out = set(map(name_key, own)), set(map(name_key, without))
    pairs = () if cells is None else cells.items()
    theirs = {name: values for name, values in pairs if name_key(name) not in left_out}
    in_use = taken | set(map(name_key, theirs))
    for name, values in theirs.items():
        if name_key(name) in taken:
            while name_key(name) in in_use:
                name += "_input"
        columns[name] = as_typed(values).array
    return pd.DataFrame(columns)


def as_plain_text(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    cells = cells.astype("str")
    risky = cells.str.match(_FORMULA)
    if not risky.any():
        return cells
    return cells.mask(risky & ~cells.str.fullmatch(_NEGATIVE_NUMBER), "'" + cells)


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _write_csv(file: TextIO, frames: Iterator[pd.DataFrame], mark: str, float_format: str) -> None:
    def written(column: pd.Series) -> list[Any]:
        if column.dtype.kind == "f":
            values = column.to_numpy(float, na_value=math.nan).tolist()
            return ["" if math.isnan(value) else float_format % value for value in values]
        cells = column if _is_number(column) else as_plain_text(column)
        return cells.to_numpy(object, na_value="").tolist()

    # With CRLF endings, as in RFC 4180, a lone CR in a cell gets its quotes too.
    writer = csv.writer(file, delimiter=mark, lineterminator="\r\n")
    for number, frame in enumerate(frames):
        if number == 0:
            writer.writerow(as_plain_text(frame.columns.to_series()))
        for start in range(0, len(frame), _CSV_ROWS):
            columns = frame.iloc[start : start + _CSV_ROWS].items()
            writer.writerows(zip(*(written(column) for _, column in columns), strict=True))


def _write_parquet(path: Path, frames: Iterator[pd.DataFrame]) -> None:
    first = next(frames)
    schema = pa.schema(
        (name, pa.from_numpy_dtype(column.dtype) if _is_number(column) else pa.string())
        for name, column in first.items()
    )
    with pq.ParquetWriter(path, schema) as writer:
        for frame in itertools.chain([first], frames):
            writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))


def _write_workbook(path: Path, frames: Iterator[pd.DataFrame], choices: Choices) -> None:
    first = next(frames)
    with tempfile.TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(path, options) as book:
                _fill(book, first, frames, choices)
        except FileCreateError as error:
            raise error.args[0] from error  # the OSError that it wraps


def _fill(book: Any, first: pd.DataFrame, rest: Iterator[pd.DataFrame], choices: Choices) -> None:
    sheet = book.add_worksheet("Rows")
    text, fraction, whole = (
        book.add_format({"num_format": shown, "align": "left"}) for shown in ("@", "0.000", "0")
    )
    heading = book.add_format({"bold": True, "bg_color": "#EEF5FB", "bottom": 1})

    def write_text(row: int, at: int, cell: str, style: Any = text) -> None:
        if len(cell) > _CELL_CHARACTERS:
            raise PUbNError(
                f"A workbook's cell holds at most {_CELL_CHARACTERS:,} characters, and column "
                f"{first.columns[at]!r} has {len(cell):,} in row {row + 1}. Write .csv or .parquet."
            )
        if cell.startswith("<r>"):  # XlsxWriter would take it for markup of its own.
            sheet.write_rich_string(row, at, cell[:1], cell[1:2], cell[2:], style)
        else:
            sheet.write_string(row, at, cell, style)

    for at, (name, column) in enumerate(first.items()):
        style = {"f": fraction, "i": whole, "u": whole}.get(column.dtype.kind, text)
        sheet.set_column(at, at, _width(name, column, choices.get(name, ())), style)
        write_text(0, at, name, heading)
    writers = [sheet.write_number if _is_number(c) else write_text for _, c in first.items()]
    last = 0
    for frame in itertools.chain([first], rest):
        for cells in zip(*(column.tolist() for _, column in frame.items()), strict=True):
            last += 1
            for at, cell in enumerate(cells):
                if cell != "" and not pd.isna(cell):
                    writers[at](last, at, cell)
    sheet.freeze_panes(1, 0)
    sheet.set_landscape()
    sheet.repeat_rows(0)
    sheet.repeat_columns(0)
    sheet.autofilter(0, 0, last, len(writers) - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    for name, values in choices.items():
        at = first.columns.get_loc(name)
        sheet.data_validation(1, at, max(last, 1), at, {"validate": "list", "source": list(values)})


def _width(name: str, column: pd.Series, choices: Sequence[str]) -> float:
    """Make room for the name and its filter button, and for all but the longest cells."""
    lengths = [8] if _is_number(column) else [*column.astype("str").str.len().fillna(0)] or [0]
    usual = max([np.quantile(lengths, 0.95), min(max(lengths), _WIDEST / 2), *map(len, choices)])
    return min(max(len(name) + 5, usual + 2), _WIDEST)


_PART_BYTES, _MOST_PARTS = 32 << 20, 16  # Each part takes one pass over the file.


def reordered(
    frames: Iterator[pd.DataFrame], order: Callable[[], np.ndarray]
) -> Iterator[pd.DataFrame]:
    """Write frames to a temporary file, and have Arrow take their rows from it in a new order.

    Args:
        frames: at least one, and all with the same columns and types.
        order: returns the numbers of the wanted rows. It is called once all frames have been read.

    Yields:
        The rows in a few parts, indexed by their new position.
    """
    from pyarrow import dataset  # It is slow to import.

    first = next(frames)
    names = [str(at) for at in range(first.shape[1])]  # Arrow reserves some, such as __filename.
    schema = pa.Schema.from_pandas(first.set_axis(names, axis=1), preserve_index=False)
    with tempfile.TemporaryDirectory() as folder:
        with pa.ipc.new_file(str(path := Path(folder, "rows.arrow")), schema) as writer:
            for frame in itertools.chain([first], frames):
                writer.write_table(pa.Table.from_pandas(frame.set_axis(names, axis=1), schema))
        rows, table = order(), dataset.dataset(path, format="arrow")
        parts = min(path.stat().st_size // _PART_BYTES + 1, _MOST_PARTS)
        for positions in np.array_split(np.arange(len(rows)), parts):
            frame = table.take(rows[positions]).to_pandas()
            yield frame.set_axis(positions).set_axis(first.columns, axis=1)


class Ranking:
    """Collects each row's score, and its group if there are groups, as the rows go by."""

    def __init__(self) -> None:
        self._scores, self._groups, self._rows = [np.empty(0, "float32")], [np.empty(0, "u8")], 0
        self._sizes = np.empty(0, int)

    def add(self, scores: np.ndarray, groups: pd.Series | None = None) -> None:
        """Note the next rows. One whose group is blank is a group of its own."""
        self._scores.append(scores)
        if groups is not None:
            names = groups.str.strip().to_numpy(object)
            alone = np.arange(self._rows, self._rows + len(names), dtype="u8")
            self._groups.append(np.where(names == "", alone, pd.util.hash_array(names)))
        self._rows += len(scores)

    def likeliest_first(self) -> np.ndarray:
        """Return the rows' numbers by falling score."""
        return np.argsort(-np.concatenate(self._scores), kind="stable")

    def best_of_groups(self, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Yield each group's likeliest row, likeliest first, with its size in `group_rows`."""

        def order() -> np.ndarray:
            rows = self.likeliest_first()
            groups = np.concatenate(self._groups)[rows]
            _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
            self._sizes = sizes[np.argsort(first)]
            return rows[np.sort(first)]

        for frame in reordered(frames, order):
            yield frame.assign(group_rows=self._sizes[frame.index])
