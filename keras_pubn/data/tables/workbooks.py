"""Excel and OpenDocument workbooks, read with calamine.

Calamine takes a formula that was never computed for an empty cell. So that no value is lost in
silence, the XML of an .xlsx sheet is searched for such formulas.
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

import python_calamine as calamine

from keras_pubn.config import Reading
from keras_pubn.data import limits
from keras_pubn.data.log import Log
from keras_pubn.data.tables import grid
from keras_pubn.data.tables.cells import as_text
from keras_pubn.data.tables.table import Table, chunked
from keras_pubn.errors import PUbNError, did_you_mean

Position = tuple[int, int]  # a row and a column, from 0

_LOST_IN_ODS = re.compile(rb'number-rows-spanned="(?!1")|value-type="error"')
_XML_ERRORS = (ElementTree.ParseError, zipfile.BadZipFile, zlib.error, LookupError, ValueError)


def workbook_table(path: Path, reading: Reading, names: Collection[str], log: Log) -> Table:
    """Open the sheet that `reading` names, or the one that has most of the expected `names`."""
    check_unpacked_size(path)
    try:
        sheets = _read_sheets(path, reading.sheet, log)
    except calamine.CalamineError as error:
        raise _damaged(path, error) from error
    heads = {sheet: head for sheet, rows in sheets.items() if (head := grid.head_of(rows))}
    found = {sheet: max(grid.count_names(head, names)) for sheet, head in heads.items()}
    fitting = [sheet for sheet in heads if found[sheet] == max(found.values())]
    if len(fitting) > 1:
        raise PUbNError(f"{path} has several sheets with data: {fitting}. Pick one with --sheet.")
    if len(heads) > 1:
        log.note("sheet", f"{path}: only the sheet {fitting[0]!r} was read.", str(path))
    rows = sheets[fitting[0]] if fitting else []
    header = grid.find_header(str(path), rows, reading.header_row, names, log)
    body, width = [row.cells for row in rows[header.number :]], len(header.cells)
    chunks = list(chunked(body, lambda row: len("".join(row)), width))
    table = grid.grid_table(str(path), header, lambda: chunks, log)
    for row, column in reversed(_uncomputed_formulas(path, fitting[0])):
        if row >= header.number and column < width:
            table.faults[table.columns[column]] = (
                f"{path}, row {row + 1}, column {table.columns[column]!r} holds a formula that was "
                "never computed. Open the workbook in a spreadsheet program and save it."
            )
    return table


def check_unpacked_size(path: Path) -> None:
    """Refuse a zip archive, such as a workbook or an .npz file, that is too large to unpack."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        return  # The format's own reader says what is wrong.
    if size > limits.MAX_UNPACKED_BYTES:
        raise PUbNError(
            f"{path} unpacks to {size >> 20:,} MB, and the limit is "
            f"{limits.MAX_UNPACKED_BYTES >> 20:,} MB. Use CSV, Parquet or a folder, which stream."
        )


def _damaged(path: Path, error: Exception) -> PUbNError:
    return PUbNError(f"{path} cannot be read as a workbook ({error}). Save it again.")


def _read_sheets(path: Path, wanted: str | None, log: Log) -> dict[str, list[grid.Row]]:
    """Return the rows of the wanted sheet, or of every sheet that is not hidden."""
    book = calamine.CalamineWorkbook.from_path(str(path))
    is_ods = path.suffix.lower() == ".ods"
    if is_ods and _LOST_IN_ODS.search(zipfile.Path(path, "content.xml").read_bytes()):
        raise PUbNError(
            f"{path} has errors such as #REF!, or cells merged over rows, which would be read "
            "as blank in this format. Save it as .xlsx."
        )
    if wanted is not None:
        if wanted not in book.sheet_names:
            hint = did_you_mean(wanted, book.sheet_names)
            raise PUbNError(f"{path} has no sheet {wanted!r}. {hint}")
        return {wanted: _read_sheet(book, wanted, is_ods)}
    sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    if hidden := [s.name for s in sheets if s.visible != calamine.SheetVisibleEnum.Visible]:
        message = f"{path}: hidden sheets were skipped: {hidden}. To read one, use --sheet."
        log.note("hidden_sheets", message, str(path))
    return {s.name: _read_sheet(book, s.name, is_ods) for s in sheets if s.name not in hidden}


def _read_sheet(book: calamine.CalamineWorkbook, name: str, is_ods: bool) -> list[grid.Row]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    rows = [
        [cell.value if isinstance(cell, calamine.CellError) else as_text(cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    # A merged cell counts for each of its rows, and only for its first column.
    for (top, left), (bottom, _) in () if is_ods else sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [grid.Row(number, row) for number, row in enumerate(rows, 1)]


def _uncomputed_formulas(path: Path, sheet: str) -> list[Position]:
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                return []
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            entry = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[sheet]
            link = [value for key, value in entry.items() if key.endswith("}id")][0]
            target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
            content = archive.read(posixpath.normpath(posixpath.join("/xl", target))[1:])
        # Most sheets have no formula, and parsing is slow.
        values = dict(_formula_values(content)) if re.search(rb"[<:]f[ >/]", content) else {}
    except _XML_ERRORS as error:
        raise _damaged(path, error) from error
    # XlsxWriter stores 0 for every formula, and asks for all to be computed on opening.
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    are_placeholders = is_stale and set(values.values()) == {"0"}
    return [position for position, value in values.items() if value is None or are_placeholders]


def _formula_values(content: bytes) -> Iterator[tuple[Position, str | None]]:
    """Yield each formula's stored value. A row or cell without an address follows the last."""
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 1)), 0
            for cell in element:
                letters = cell.get("r", "").rstrip("0123456789")[::-1]
                named = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(letters))
                column = named or column + 1
                if cell.find("{*}f") is not None and cell.get("t") != "inlineStr":
                    value = cell.findtext("{*}v")
                    yield (row - 1, column - 1), value if cell.get("t") == "str" else value or None
            element.clear()
