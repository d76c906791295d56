"""Cells of any type as text."""

import datetime
import json
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.data.notation import MISSING_WORDS

# What stands for a gap among numbers or dates.
GAPS = frozenset((*MISSING_WORDS, "none", "missing", "-", "--", "–", "—", "."))
_TEXT = pd.api.types.pandas_dtype("str")


def as_text(cell: Any) -> str:
    """A typed cell as it would stand in a CSV file."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode("utf-8", errors="replace")
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return json.dumps(cell, default=_plain, ensure_ascii=False)
    if pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating):
        if float(cell).is_integer():
            return str(int(cell))
        # A fourth decimal keeps 1.234 from being taken for a thousand and more.
        return str(cell) + "0" * (len(str(cell).partition(".")[2]) == 3)
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return str(cell)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def texts(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("").astype("str")
    return pd.Series([as_text(cell) for cell in cells.tolist()], cells.index, dtype="str")


def is_typed_number(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def arrow(cells: pd.Series) -> pa.Array:
    """The cells as text for Arrow's functions, which start far quicker than pandas's."""
    text = pa.array((cells if cells.dtype == _TEXT else texts(cells)).array)
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    return text.fill_null("") if text.null_count else text


def lowered(cells: pd.Series) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(arrow(cells)))


def distinct(text: pa.Array) -> tuple[list[str], np.ndarray]:
    """The different texts, and each cell's place among them."""
    encoded = text.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def composed(text: str) -> str:
    """Accents as part of their letters, however the file spelled them."""
    return unicodedata.normalize("NFC", text)
