"""The sheets that go out to a reviewer and come back."""

from pathlib import Path

import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic
from keras_pubn.readers.log import Log
from keras_pubn.readers.table import cells
from keras_pubn.readers.table.base import Table
from keras_pubn.readers.table.formats import frame_table, open_table

_COLUMNS = ["id", "decision"]


def read(path: Path) -> pd.DataFrame:
    """`id` and `decision` as text, indexed by the row numbers that a spreadsheet shows."""
    return _two_columns(open_table(path, Reading(), _COLUMNS, Log()))


def read_if_sheet(path: Path) -> pd.DataFrame | None:
    if not path.stat().st_size:
        return None
    table = open_table(path, Reading(), _COLUMNS, Log())
    return _two_columns(table) if table.find("decision") else None


def of_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    return _two_columns(frame_table(frame, name))


def _two_columns(table: Table) -> pd.DataFrame:
    if not all(map(table.find, _COLUMNS)):
        raise PUbNError(
            f"{table.name} needs the columns id and decision, as `pubn next` writes them."
        )
    names = {name: table.find(name) for name in _COLUMNS}
    parts = [
        pd.DataFrame({name: cells.texts(frame[theirs]) for name, theirs in names.items()})
        for frame in table.frames()
    ]
    return pd.concat(parts) if parts else pd.DataFrame(columns=_COLUMNS, dtype="str")


def has_pictures(sheet: pd.DataFrame) -> bool:
    """Images that came as arrays have no file, and so their column `png` holds the bytes."""
    return "png" in sheet and sheet["png"].dtype == object


def without_pictures(sheet: pd.DataFrame) -> pd.DataFrame:
    return sheet.drop(columns="png") if has_pictures(sheet) else sheet


def with_pictures_beside(out: Path, sheet: pd.DataFrame) -> pd.DataFrame:
    """Write such images to a folder next to `out`, and name their files in the sheet."""
    if not has_pictures(sheet):
        return sheet
    folder = out.absolute().with_name(f"{out.stem}_images")
    files = [folder / f"{name}.png" for name in sheet["id"]]
    for file, content in zip(files, sheet["png"], strict=True):
        with atomic(file) as scratch:
            scratch.write_bytes(content)
    return without_pictures(sheet).assign(file=list(map(str, files)))
