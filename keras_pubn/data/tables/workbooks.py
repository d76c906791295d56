"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import python_calamine as calamine

from keras_pubn.config import Reading
from keras_pubn.data.readers import limits
from keras_pubn.data.readers.log import Log
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.cells import as_text
from keras_pubn.data.tables.formulas import uncomputed_cells
from keras_pubn.data.tables.grid import Grid, Row, head_of, matches
from keras_pubn.errors import PUbNError, did_you_mean

_UNREAD_IN_ODS = re.compile(rb'number-rows-spanned="(?!1")|value-type="error"')


def workbook_table(path: Path, reading: Reading, names: Collection[str], log: Log) -> Table:
    check_unpacked_size(path)
    sheets = _sheets(path, reading.sheet, log)
    heads = {name: head for name, rows in sheets.items() if (head := head_of(iter(rows)))}
    found = {name: max(matches(head, names)) for name, head in heads.items()}
    fitting = [name for name in heads if found[name] == max(found.values())]
    if len(fitting) > 1:
        raise PUbNError(f"{path} has several sheets with data: {fitting}. Pick one with --sheet.")
    if len(heads) > 1:
        log.note("sheet", f"{path}: only the sheet {fitting[0]!r} was read.", str(path))
    rows = sheets[fitting[0]] if fitting else []
    grid = Grid(path, lambda: iter(rows), reading.header_row, names, log)
    table = Table(str(path), grid.header, grid.frames)
    for row, column in reversed(uncomputed_cells(path, fitting[0])):
        if row >= grid.header_number and column < len(table.columns):
            table.faults[table.columns[column]] = (
                f"{path}, row {row + 1}, column {table.columns[column]!r} holds a formula that was "
                "never computed. Open the workbook in a spreadsheet program and save it."
            )
    return table


def check_unpacked_size(path: Path) -> None:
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


def _sheets(path: Path, wanted: str | None, log: Log) -> dict[str, list[Row]]:
    """The rows of the wanted sheet, or of every one that is not hidden."""
    try:
        book = calamine.CalamineWorkbook.from_path(str(path))
        if wanted is not None and wanted not in book.sheet_names:
            raise PUbNError(
                f"{path} has no sheet {wanted!r}. {did_you_mean(wanted, book.sheet_names)}"
            )
        grids = [
            sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        shown = [
            sheet.name for sheet in grids if sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
        if wanted is None and (hidden := [s.name for s in grids if s.name not in shown]):
            message = f"{path}: hidden sheets were skipped: {hidden}. To read one, use --sheet."
            log.note("hidden_sheets", message, str(path))
        sheets, is_ods = {}, path.suffix.lower() == ".ods"
        if is_ods and _UNREAD_IN_ODS.search(zipfile.Path(path, "content.xml").read_bytes()):
            raise PUbNError(
                f"{path} has errors such as #REF!, or cells merged over rows, which would be read "
                "as blank in this format. Save it as .xlsx."
            )
        for name in shown if wanted is None else [wanted]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
            cells = [
                [c.value if isinstance(c, calamine.CellError) else as_text(c) for c in row]
                for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
            ]
            # A merged cell counts for each of its rows, and only for its first column.
            for (top, left), (bottom, _) in () if is_ods else sheet.merged_cell_ranges:
                for row in cells[top + 1 : bottom + 1]:
                    row[left : left + 1] = cells[top][left : left + 1]
            sheets[name] = list(enumerate(cells, 1))
    except calamine.CalamineError as error:
        raise PUbNError(f"{path} cannot be read as a workbook ({error}). Save it again.") from error
    return sheets
