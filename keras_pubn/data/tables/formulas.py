"""Formulas of an .xlsx sheet that were never computed, which its reader takes for empty."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

from keras_pubn.errors import PUbNError

Place = tuple[int, int]  # a row and a column, from 0


def uncomputed_cells(path: Path, sheet: str) -> list[Place]:
    formulas: dict[Place, str | None] = {}
    try:
        content, is_stale = _sheet_xml(path, sheet)
        # Most sheets have none, and parsing is slow.
        for place, cell in _cells(content) if re.search(rb"[<:]f[ >/]", content) else ():
            if cell.find("{*}f") is not None and cell.get("t") != "inlineStr":
                value = cell.findtext("{*}v")
                formulas[place] = value if cell.get("t") == "str" else value or None
    except (ElementTree.ParseError, zipfile.BadZipFile, zlib.error, LookupError, ValueError) as e:
        raise PUbNError(f"{path} cannot be read as a workbook ({e}). Save it again.") from e
    # XlsxWriter stores 0 for every formula, and asks for all to be computed on opening.
    placeholders = is_stale and set(formulas.values()) == {"0"}
    return [place for place, value in formulas.items() if value is None or placeholders]


def _sheet_xml(path: Path, sheet: str) -> tuple[bytes, bool]:
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return b"", False
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return b"", False
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[sheet]
        link = [value for key, value in entry.items() if key.endswith("}id")][0]
        target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
        content = archive.read(posixpath.normpath(posixpath.join("/xl", target))[1:])
    return content, book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None


def _cells(content: bytes) -> Iterator[tuple[Place, ElementTree.Element]]:
    """A row or a cell without an address follows the one before it."""
    row = 0
    for _, element in ElementTree.iterparse(BytesIO(content)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 1)), 0
            for cell in element:
                letters = cell.get("r", "").rstrip("0123456789")[::-1]
                named = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(letters))
                column = named or column + 1
                yield (row - 1, column - 1), cell
            element.clear()
