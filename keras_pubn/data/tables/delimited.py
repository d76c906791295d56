"""CSV and its kin. No line may vanish into a cell because of a stray quote."""

import contextlib
import csv
import re
import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from keras_pubn.config import Reading
from keras_pubn.data.readers import limits
from keras_pubn.data.readers.encodings import TextFile
from keras_pubn.data.readers.log import Log
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.grid import Grid, Row, head_of, header_position, is_empty, matches
from keras_pubn.errors import PUbNError

_DELIMITERS = ",;\t|"
_FENCES = ("```", "```csv", "```tsv", "```text")
_NO_QUOTING = "If quotes in this file are plain characters, use --quoting none"


class _StrayQuote(PUbNError):
    pass


@dataclass(frozen=True)
class _Dialect:
    file: TextFile
    delimiter: str
    quoted: bool

    def records(self, strict: bool = True) -> Iterator[tuple[list[str], list[str]]]:
        """Each row's cells, and the lines that they stand on."""
        csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
        lines: list[str] = []

        def remembered() -> Iterator[str]:
            for line in self.file.lines():
                lines.append(line)
                yield line

        reader = csv.reader(
            remembered(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=strict,
            skipinitialspace=True,
        )
        try:
            for cells in reader:
                yield cells, lines
                lines = []
        except csv.Error as error:
            raise self._explained(error, reader.line_num - len(lines) + 1, lines) from None

    def rows(self, strict: bool = True) -> Iterator[Row]:
        """A table that was copied from a chat may stand between Markdown's fences."""
        for number, (cells, _) in enumerate(self.records(strict), 1):
            yield number, [] if len(cells) == 1 and cells[0].strip() in _FENCES else cells

    def are_rows(self, lines: list[str], header: str) -> bool:
        """Whether these lines, which quotes have joined, look like rows of their own."""
        # In prose a space follows a comma. Between cells, one does only if it does in the header.
        mark = re.escape(self.delimiter) + "(?! )" * (f"{self.delimiter} " not in header)
        width, *counts = (len(re.split(mark, line)) for line in [header, *lines] if line.strip())
        whole = sum(count in (width, width + 1 if width > 2 else 0) for count in counts)
        return width > 1 and len(counts) > 1 and whole >= 0.8 * len(counts) and counts[0] >= width

    def _explained(self, error: csv.Error, line: int, lines: list[str]) -> PUbNError:
        place = f"{self.file.path}, line {line}"
        runs_on = self.are_rows(lines, lines[0])
        if "field limit" in str(error):
            message = (
                f"{place}: a cell is over the limit of {limits.MAX_CELL_CHARACTERS:,} characters. "
                "Shorten it"
            )
            if runs_on:
                return _StrayQuote(f"{message}, or close its quote if that is open. {_NO_QUOTING}")
            return PUbNError(f"{message}.")
        return _StrayQuote(
            f"{place}: a quote is never closed, or one inside a quoted cell is not doubled "
            f'(""). Mend it. {_NO_QUOTING}'
        )


def delimited_table(file: TextFile, reading: Reading, names: Collection[str], log: Log) -> Table:
    if reading.delimiter in ('"', "\n", "\r"):
        raise PUbNError(f"--delimiter cannot be {reading.delimiter!r}. Try ',' or ';'.")
    options = [
        _Dialect(file, d, reading.quoting != "none") for d in reading.delimiter or _DELIMITERS
    ]
    dialect = max(options, key=lambda option: _fit(option, reading.header_row, names))
    if reading.quoting is None and any('"' in line for line in file.lines()):
        dialect = _with_quoting_settled(dialect, reading.header_row, names, log)
    grid = Grid(file.path, dialect.rows, reading.header_row, names, log)
    return Table(str(file.path), grid.header, grid.frames, dialect.delimiter, file.encoding)


def _head(dialect: _Dialect) -> list[Row]:
    """The first rows, as far as they can be read. A fault is reported when all rows are read."""

    def readable() -> Iterator[Row]:
        with contextlib.suppress(PUbNError):
            yield from dialect.rows(strict=False)

    return head_of(readable())


def _fit(
    dialect: _Dialect, header_row: int | None, names: Collection[str]
) -> tuple[int, bool, float, int]:
    head = _head(dialect)
    if not head:
        return 0, False, 0, 0
    at = header_position(head, header_row, names)
    width = len(head[at][1])
    # Some programs end each row, but not the header, with a delimiter.
    regular = statistics.fmean(len(c) >= width and is_empty(c[width:]) for _, c in head[at:])
    return matches([head[at]], names)[0], width > 1 and regular > 0.5, regular, -at


def _with_quoting_settled(
    dialect: _Dialect, header_row: int | None, names: Collection[str], log: Log
) -> _Dialect:
    """Tab-separated files need not follow CSV's quoting. In others, a stray quote is an error."""
    if not (head := _head(dialect)):
        return dialect
    number, header = head[header_position(head, header_row, names)]
    try:
        _check_quotes(dialect, number)
    except _StrayQuote:
        plain = replace(dialect, quoted=False)
        if dialect.delimiter != "\t" or not _is_regular(plain, number, header):
            raise
        message = f"{dialect.file.path}: its quotes were read as plain characters."
        log.note("quoting", message, str(dialect.file.path))
        return plain
    return dialect


def _is_regular(plain: _Dialect, header_number: int, header: list[str]) -> bool:
    """Whether, without quoting, the header is the same and every line is a whole row."""
    width = len(header) - (not header[-1])
    return all(
        cells == header if number == header_number else len(cells) >= width or is_empty(cells)
        for number, cells in plain.rows()
        if number >= header_number
    )


def _check_quotes(dialect: _Dialect, header_number: int) -> None:
    """Look for two stray quotes that make valid CSV, with the rows between them as one cell."""
    line, header = 1, ""
    for number, (_, lines) in enumerate(dialect.records(), 1):
        header = "".join(lines) if number == header_number else header
        if header and len(lines) > 1 and dialect.are_rows(lines, header):
            raise _StrayQuote(
                f"{dialect.file.path}, line {line}: a quote joins this and the next "
                f"{len(lines) - 1:,} line(s), which look like rows of their own. If it is stray, "
                f"remove it. If the cell does span lines, use --quoting double. {_NO_QUOTING}"
            )
        line += len(lines)
