"""Which rows of a CSV file or a sheet are data.

Such tables are laid out for people. This module finds the header below any title, and skips empty
rows, repeats of the header and summary rows: units under the header, and totals.
"""

import itertools
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.data.log import Log
from keras_pubn.data.notation import name_key
from keras_pubn.data.tables import cells, numbers
from keras_pubn.data.tables.table import Frames, Table
from keras_pubn.errors import PUbNError, listing

# Consecutive rows as they stand, or as an Arrow table if each is known to be a full row of data.
Chunk: TypeAlias = list[list[str]] | pa.Table

_HEAD_ROWS = 100
_AVERAGES = ("average", "mean", "mittelwert", "moyenne")
_TOTAL = (
    r"(?i)^\s*(?:(?:\S+ ){0,2}(?:sub-?)?totals?|total(?:e|t| général| general)|sum|somme|suma|summa"
    r"|(?:zwischen)?summe|gesamt(?:summe|ergebnis)?|totaal|razem|toplam|итого|всего"
    rf"|合计|合計|总计|総計|합계|{'|'.join(_AVERAGES)})[\s:]*$"
)
_MIN_ROWS = 5  # of data, to tell a summary row from


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: list[str]


def is_empty(row: list[str]) -> bool:
    """Return whether the cells hold nothing but white space."""
    return not any(map(str.strip, row))


def head_of(rows: Iterable[Row]) -> list[Row]:
    """Return the first rows that are not empty. The header is sought among them."""
    return list(itertools.islice((row for row in rows if not is_empty(row.cells)), _HEAD_ROWS))


def count_names(head: list[Row], names: Collection[str]) -> list[int]:
    """Return how many of the expected column names each row holds."""
    wanted = set(map(name_key, names))
    longest = 3 * max(map(len, wanted), default=0) + 80
    return [len(wanted & {name_key(c) for c in row.cells if len(c) < longest}) for row in head]


def header_position(head: list[Row], header_row: int | None, names: Collection[str]) -> int:
    """Return the index of the header in `head`.

    It is `header_row` if that is given, or the row with the most expected `names`, or else the
    first row that is about as full as a typical one.
    """
    if header_row:
        return next((at for at, row in enumerate(head) if row.number >= header_row), len(head) - 1)
    filled = [sum(map(bool, map(str.strip, row.cells))) for row in head]
    typical = statistics.median_low(filled)
    full = [count >= typical or count > max(2, 0.7 * typical) for count in filled]
    if full[0] and count_names(head[:1], names)[0] == len(set(map(name_key, names))):
        return 0
    found = count_names(head, names)
    return max(range(len(head)), key=lambda at: (found[at], full[at], -at))


def find_header(
    name: str, rows: Iterable[Row], header_row: int | None, names: Collection[str], log: Log
) -> Row:
    """Return the header of the table `name`, with a note if it is not the first row."""
    if not (head := head_of(rows)):
        raise PUbNError(f"{name} is empty. It needs a header and rows.")
    at = header_position(head, header_row, names)
    if at and not header_row:
        message = f"{name}: row {head[at].number} is the header. Else use --header-row."
        log.note("header", message, name)
    return head[at]


def grid_table(name: str, header: Row, chunks: Callable[[], Iterable[Chunk]], log: Log) -> Table:
    """Return the table of the data rows in `chunks`, which reads all rows below the header."""
    left_out: dict[int, int] = {}

    def frames() -> Iterator[pd.DataFrame]:
        kept = 0
        for frame, found in _summary_rows(lambda: _body(name, header, chunks(), log)):
            for earlier, (at, what) in enumerate(sorted(found.items())):
                left_out[frame.index[at]] = kept + at - earlier
                more = f", and so are {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
                message = f"{name}: row {frame.index[at]} is {what} and is left out{more}."
                log.note("summary_rows", message, name)
            kept += len(frame) - len(found)
            yield frame.drop(index=frame.index[list(found)]) if found else frame

    return Table(name, header.cells, frames, left_out=left_out)


def warn_of_summaries(table: Table, log: Log) -> None:
    """Warn of units or totals in a DataFrame. It keeps all rows, as its labels go by position."""
    for frame, found in _summary_rows(table.frames):
        for at in found:
            message = f"{table.name}: row {frame.index[at]} looks like units or a total. Remove it."
            log.warn("total_row", message)


def _body(name: str, header: Row, chunks: Iterable[Chunk], log: Log) -> Iterator[pd.DataFrame]:
    """Yield frames of text without empty rows and repeats of the header. Refuse ragged rows."""
    width, last_number = len(header.cells), header.number
    empty, repeats, short = 0, 0, []
    trims = True  # whether the file's writer may have left out the empty cells at a row's end
    for chunk in chunks:
        row_numbers = np.arange(len(chunk)) + last_number + 1
        last_number += len(chunk)
        if isinstance(chunk, pa.Table):
            trims = trims and not pc.any(pc.equal(chunk[-1], "")).as_py()
            yield chunk.to_pandas(use_threads=False).set_axis(row_numbers)
            continue
        rows = {}
        for number, row in zip(row_numbers.tolist(), chunk, strict=True):
            if is_empty(row):
                empty += 1
            elif _repeats_header(row, header.cells):
                repeats += 1
            elif not is_empty(row[width:]):
                raise PUbNError(
                    f"{name}, row {number}: {len(row)} cells under a header of {width}. Put quotes "
                    "around cells that hold the delimiter, or use --delimiter or --header-row."
                )
            else:
                if len(row) < width:
                    short.append(number)
                # Of a line that broke in two, one part has at most half the cells.
                trims = trims and bool(row[-1]) and 2 * len(row) > width + 1
                rows[number] = row if len(row) == width else (row + [""] * width)[:width]
        if rows:
            yield _as_frame(rows, width)
    # Where short rows are rare, they may as well have lost a cell in the middle.
    if short and not (trims and len(short) > max(2, 0.05 * last_number)):
        raise PUbNError(
            f"{name}: row(s) {listing(short)} have fewer cells than the header. If the file was "
            "cut off, export it again. Otherwise remove or fill those rows, and put quotes around "
            "cells that span lines."
        )
    if short:
        message = f"{name}: row(s) {listing(short)} lack cells, which are taken to be their last."
        log.note("unreadable_cells", f"{message} If they are others, fill them in.", name)
    if empty:
        log.note("empty_rows", f"{name}: {empty:,} empty row(s) were skipped.", name)
    if repeats:
        message = f"{name}: {repeats:,} repeat(s) of the header were skipped."
        log.note("repeated_header", message, name)


def _repeats_header(row: list[str], header: list[str]) -> bool:
    """Files that were joined keep their headers, each perhaps after a byte-order mark."""
    same_rest = len(header) > 1 and row[1:] == header[1:]
    return same_rest and name_key(row[0]).strip('"') == name_key(header[0])


def _as_frame(rows: dict[int, list[str]], width: int) -> pd.DataFrame:
    """Transpose in Arrow, which is several times faster than pandas's constructor."""
    flat = pa.array(rows.values(), pa.list_(pa.large_string(), width)).flatten()
    starts = np.arange(len(rows)) * width
    columns = {str(at): flat.take(starts + at) for at in range(width)}
    return pa.table(columns).to_pandas(use_threads=False).set_axis(list(rows))


def _summary_rows(frames: Frames) -> Iterator[tuple[pd.DataFrame, dict[int, str]]]:
    """Yield each frame with the positions of its summary rows, and what each of them is."""
    ordinary_words: set[str] = set()
    previous = None
    for frame, following in itertools.pairwise(itertools.chain(frames(), [None])):
        assert frame is not None
        found = dict.fromkeys(_named_totals(frame, previous, ordinary_words), "a total")
        if previous is None and _starts_with_units(frame):
            found[0] = "units or a second header"
        if following is None and _ends_with_sums(frame, previous, frames):
            found[len(frame) - 1] = "a total"
        yield frame, found
        previous = frame


def _text(frame: pd.DataFrame) -> list[list[str]]:
    return [[cells.as_text(cell).strip() for cell in row] for row in frame.to_numpy(object)]


def _amounts(frame: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    """Return these columns as numbers, without any so large that a variance would overflow."""
    values = pd.DataFrame({at: numbers.as_amounts(frame.iloc[:, at], None) for at in columns})
    return values.where(values.abs() < 1e100)


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    columns = enumerate(zip(*rows, strict=True))
    return [at for at, c in columns if sum(map(bool, map(numbers.parse_amount, c))) > len(c) / 2]


def _full_columns(rows: list[list[str]]) -> list[int]:
    return [at for at, column in enumerate(zip(*rows, strict=True)) if all(column)]


def _starts_with_units(frame: pd.DataFrame) -> bool:
    """Return whether the first row has words above columns of numbers, and no value of theirs."""
    first, *below = _text(frame[:20])
    if len(below) < _MIN_ROWS or any(map(numbers.parse_amount, first)):
        return False
    above_numbers = [first[at].strip(" []()") for at in _numeric_columns(below)]
    words = [word for word in above_numbers if not cells.is_gap(word)]
    filled = [at for at, cell in enumerate(first) if not cells.is_gap(cell)]
    if len(words) < 2 and not any(map(numbers.is_unit, words)):
        return "-" in above_numbers and not filled
    return not any(cells.texts(frame.iloc[1:, at]).eq(first[at]).any() for at in filled)


def _named_totals(
    frame: pd.DataFrame, previous: pd.DataFrame | None, ordinary_words: set[str]
) -> list[int]:
    """Return the positions of the rows that start with a word such as Total, and look like one.

    A word that stands in any row that looks like data is a value, as in a firm called Total. It is
    added to `ordinary_words`.
    """
    words: dict[int, tuple[int, str]] = {}  # by the row's position: the word's column, and the word
    for column in range(min(3, frame.shape[1])):
        if not cells.is_typed_number(raw := frame.iloc[:, column]):
            for at in np.flatnonzero(cells.matching(text := cells.arrow(raw), _TOTAL)).tolist():
                if (word := text[at].as_py().strip(" :").lower()) not in ordinary_words:
                    words.setdefault(at, (column, word))
    if not words:
        return []
    candidates = frame.iloc[list(words)]
    others = pd.concat([previous, frame.drop(index=candidates.index)])
    if len(others) < _MIN_ROWS or not (numeric := _numeric_columns(_text(others[:20]))):
        return []
    usual, values = _amounts(others, numeric), _amounts(candidates, numeric)
    is_large = (values.abs() > usual.abs().max()).any(axis=1)
    is_far = ((values - usual.mean()).abs() > 0.1 * usual.std()).any(axis=1)
    is_mean = ~is_far & values.notna().any(axis=1)
    full = _full_columns(_text(others[-200:]))
    for n, ((column, word), row) in enumerate(zip(words.values(), _text(candidates), strict=True)):
        rest = row[:column] + row[column + 1 :]
        has_text = any(cell not in cells.GAPS and not numbers.parse_amount(cell) for cell in rest)
        stands_out = is_large[n] or column in numeric or any(not row[at] for at in full)
        if has_text or not (is_mean[n] if word in _AVERAGES else stands_out):
            ordinary_words.add(word)
    return [at for at, (_, word) in words.items() if word not in ordinary_words]


def _ends_with_sums(frame: pd.DataFrame, previous: pd.DataFrame | None, frames: Frames) -> bool:
    """Return whether most of the last row's numbers are the sums of their columns."""
    tail = frame[-20:] if previous is None else pd.concat([previous[-20:], frame[-20:]])
    *above, last = _text(tail)
    numeric = _numeric_columns([last]) if len(above) >= _MIN_ROWS else []

    def size(cell: str) -> float:
        amount = numbers.parse_amount(cell)
        return max(amount.point or 0, amount.comma or 0) if amount else 0

    def excess(rows: pd.DataFrame) -> pd.Series:
        values = _amounts(rows, list(range(rows.shape[1])))
        return values[:-1].sum() / values.iloc[-1] - 1

    large = [at for at in numeric if all(size(last[at]) > size(row[at]) for row in above)]
    if len(large) < 2 and all(last[at] for at in _full_columns(above)):
        return False  # One column may add up by chance.
    # The file is read again only if the rows just above the last do not already exceed it.
    half = len(numeric) / 2
    if len(large) <= half or (excess(tail.iloc[:, large]) < 1e-4).sum() <= half:
        return False
    return (excess(pd.concat(each.iloc[:, large] for each in frames())).abs() < 1e-4).sum() > half
