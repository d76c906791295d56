"""CSV and other delimited text: finding the dialect, and splitting lines into cells.

Python's `csv` module defines how a file reads. Arrow's parser is several times faster but accepts
stray quotes, so it gets only the chunks in which every line is one well-formed row of data. No row
may vanish into a cell because of a stray quote.
"""

import contextlib
import csv
import itertools
import re
import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_pubn.config import Reading
from keras_pubn.data import limits
from keras_pubn.data.encodings import TextFile
from keras_pubn.data.log import Log
from keras_pubn.data.tables import grid
from keras_pubn.data.tables.cells import matching
from keras_pubn.data.tables.table import Table, chunked
from keras_pubn.errors import PUbNError

_DELIMITERS = ",;\t|"
_FENCES = ("```", "```csv", "```tsv", "```text")  # around a table that was copied from a chat
_NO_QUOTING = "If quotes in this file are plain characters, use --quoting none"


class _StrayQuote(PUbNError):
    pass


class _Record(NamedTuple):
    cells: list[str]
    lines: list[str]  # several, if a quoted cell has line breaks


def delimited_table(file: TextFile, reading: Reading, names: Collection[str], log: Log) -> Table:
    """Open delimited text. The expected column `names` help to find its delimiter and header."""
    if reading.delimiter in ('"', "\n", "\r"):
        raise PUbNError(f"--delimiter cannot be {reading.delimiter!r}. Try ',' or ';'.")
    options = [_Dialect(file, each, reading.quoting) for each in reading.delimiter or _DELIMITERS]
    dialect = max(options, key=lambda option: _fit(option, reading.header_row, names))
    if dialect.delimiter == "\t" and not reading.quoting and any('"' in x for x in file.lines()):
        dialect = _with_quoting_of_tabs(dialect, reading.header_row, names, log)
    name = str(file.path)
    header = grid.find_header(name, dialect.rows(), reading.header_row, names, log)
    table = grid.grid_table(name, header, lambda: dialect.chunks(header), log)
    table.delimiter, table.encoding = dialect.delimiter, file.encoding
    return table


@dataclass(frozen=True)
class _Dialect:
    file: TextFile
    delimiter: str
    quoting: str | None  # None is "double", and refuses quotes that join what look like rows

    def rows(self, strict: bool = True) -> Iterator[grid.Row]:
        for number, record in enumerate(self._records(self.file.lines(), 1, strict), 1):
            yield grid.Row(number, record.cells)

    def head(self) -> list[grid.Row]:
        """Return the first rows, as far as they can be read. Errors wait for the full pass."""

        def readable() -> Iterator[grid.Row]:
            with contextlib.suppress(PUbNError):
                yield from self.rows(strict=False)

        return grid.head_of(readable())

    def chunks(self, header: grid.Row) -> Iterator[grid.Chunk]:
        """Yield the rows below the header."""
        lines, width = self.file.lines(), len(header.cells)
        above = list(itertools.islice(self._records(lines, 1), header.number))
        header_text = "".join(above[-1].lines)
        line_number = 1 + sum(len(record.lines) for record in above)
        for chunk in chunked(lines, len, width):
            if (parsed := self._parse_with_arrow(chunk, header.cells)) is not None:
                line_number += len(chunk)
                yield parsed
                continue
            # Rows may span lines, so a chunk of rows uses up these lines and may go on past them.
            records = self._records(itertools.chain(chunk, lines), line_number)
            rows = []
            for record in next(chunked(records, lambda r: sum(map(len, r.lines)), width)):
                if len(record.lines) > 1 and not self.quoting:
                    self._refuse_joined_rows(record.lines, header_text, line_number)
                line_number += len(record.lines)
                rows.append(record.cells)
            yield rows

    def _records(self, lines: Iterator[str], first: int, strict: bool = True) -> Iterator[_Record]:
        """Split `lines` with the `csv` module. `first` is the number of the first line."""
        csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
        consumed: list[str] = []

        def remembered() -> Iterator[str]:
            for line in lines:
                consumed.append(line)
                yield line

        reader = csv.reader(
            remembered(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            strict=strict,
            skipinitialspace=True,
        )
        try:
            for cells in reader:
                is_fence = len(cells) == 1 and cells[0].strip() in _FENCES
                yield _Record([] if is_fence else cells, consumed)
                consumed = []
        except csv.Error as error:
            raise self._error(error, first + reader.line_num - len(consumed), consumed) from None

    def _parse_with_arrow(self, lines: list[str], header: list[str]) -> pa.Table | None:
        """Parse the lines if each is a full row of data that `csv` would read alike."""
        is_short = max(map(len, lines)) <= limits.MAX_CELL_CHARACTERS
        if self.delimiter not in _DELIMITERS or len(header) < 2 or not is_short:
            return None
        # No cell has a line break. None starts with a space, which `csv` would skip, or with a
        # byte-order mark, which Arrow would.
        ends = rf"{self.delimiter}\r\n"
        quote = "" if self.quoting == "none" else '"'
        bare, quoted = rf"[^ \x{{feff}}{quote}{ends}][^{ends}]*", r'"(?:[^"\r\n]|"")*"'
        cell = f"(?:{bare}|{quoted})?" if quote else f"(?:{bare})?"
        text = pa.array(["".join(lines)], pa.large_string())
        if not matching(text, rf"^(?:{cell}[{ends}])*{cell}$")[0]:
            return None
        content, names = text[0].as_buffer(), list(map(str, range(len(header))))
        try:
            parsed = pa.csv.read_csv(
                pa.BufferReader(content),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content)),
                pa.csv.ParseOptions(delimiter=self.delimiter, quote_char=quote or False),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid:  # Some row has too few or too many cells.
            return None
        has_empty_row = len(parsed) < len(lines) or _has_row(parsed, [""] * len(header), 0)
        return None if has_empty_row or _has_row(parsed, header, 1) else parsed

    def _look_like_rows(self, lines: list[str], header: str) -> bool:
        """Return whether lines that quotes have joined each have as many cells as the header."""
        # In prose a space follows a comma. Between cells, one does only if it does in the header.
        mark = re.escape(self.delimiter) + ("" if f"{self.delimiter} " in header else "(?! )")
        width, *counts = (len(re.split(mark, line)) for line in [header, *lines] if line.strip())
        whole = sum(count in (width, width + 1 if width > 2 else 0) for count in counts)
        return width > 1 and len(counts) > 1 and whole >= 0.8 * len(counts) and counts[0] >= width

    def _refuse_joined_rows(self, lines: list[str], header: str, line_number: int) -> None:
        """Two stray quotes make valid CSV, in which the rows between them are one cell."""
        if self._look_like_rows(lines, header):
            raise _StrayQuote(
                f"{self.file.path}, line {line_number}: a quote joins this and the next "
                f"{len(lines) - 1:,} line(s), which look like rows of their own. If it is stray, "
                f"remove it. If the cell does span lines, use --quoting double. {_NO_QUOTING}"
            )

    def _error(self, error: csv.Error, line_number: int, lines: list[str]) -> PUbNError:
        place = f"{self.file.path}, line {line_number}"
        if "field limit" not in str(error):
            return _StrayQuote(
                f"{place}: a quote is never closed, or one inside a quoted cell is not doubled "
                f'(""). Mend it. {_NO_QUOTING}'
            )
        message = f"{place}: a cell is over the limit of {limits.MAX_CELL_CHARACTERS:,} characters."
        if self._look_like_rows(lines, lines[0]):
            return _StrayQuote(f"{message} Shorten it, or close its quote. {_NO_QUOTING}")
        return PUbNError(f"{message} Shorten it.")


def _has_row(parsed: pa.Table, cells: list[str], first: int) -> bool:
    """Return whether some row has these cells, from the column `first` on."""
    alike = True
    for at in range(first, len(cells)):
        alike = pc.and_(alike, pc.equal(pc.utf8_trim_whitespace(parsed[at]), cells[at].strip()))
        if not pc.any(alike).as_py():
            return False
    return True


def _fit(dialect: _Dialect, header_row: int | None, names: Collection[str]) -> tuple[float, ...]:
    """Score a dialect: by the expected names in its header, then by how regular its rows are."""
    if not (head := dialect.head()):
        return 0, 0, 0, 0
    at = grid.header_position(head, header_row, names)
    width = len(head[at].cells)
    # Some programs end each row, but not the header, with a delimiter.
    regular = statistics.fmean(len(c) >= width and grid.is_empty(c[width:]) for _, c in head[at:])
    return grid.count_names([head[at]], names)[0], width > 1 and regular > 0.5, regular, -at


def _with_quoting_of_tabs(
    dialect: _Dialect, header_row: int | None, names: Collection[str], log: Log
) -> _Dialect:
    """Tab-separated files need not follow CSV's quoting: read it as plain text if it does not."""
    if not (head := dialect.head()):
        return dialect
    header = head[grid.header_position(head, header_row, names)]
    try:
        for _ in dialect.chunks(header):
            pass
    except _StrayQuote:
        # Without quoting, the header must be the same and every line a whole row.
        plain = replace(dialect, quoting="none")
        rows = itertools.islice(plain.rows(), header.number - 1, None)
        width = len(header.cells) - (not header.cells[-1])
        if next(rows) != header or any(len(c) < width and not grid.is_empty(c) for _, c in rows):
            raise
        name = str(dialect.file.path)
        log.note("quoting", f"{name}: its quotes were read as plain characters.", name)
        return plain
    return dialect
