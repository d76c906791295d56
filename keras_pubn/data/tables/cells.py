"""Cells of any type as text, and what the parsers of numbers and dates share.

In this folder `raw` is a column's cells as the table gives them: a Series of text or of typed
values, indexed by row number. `text` is the same as an Arrow array of strings, for functions that
work on whole columns. A gap is a cell that stands for a missing value, such as "" or "n/a".
"""

import datetime
import enum
import json
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.data.notation import MISSING_WORDS

GAPS = frozenset((*MISSING_WORDS, "none", "missing", "-", "--", "–", "—", "."))
_GAP_SPELLINGS = pa.array({*GAPS, *map(str.upper, GAPS)}, pa.large_string())
_TEXT = pd.api.types.pandas_dtype("str")


class Issue(enum.IntEnum):
    """What a parser noticed in a cell. The values are bits, so a cell can have several."""

    NONE = 0
    UNREADABLE = 1
    AMBIGUOUS = 2  # such as 01/02/2024, which the column's notation decided
    OTHER_NOTATION = 4  # readable only in the notation that the column does not have
    OTHER_UNIT = 8
    OTHER_LENGTH = 16  # of a list
    INFINITE = 32  # or too large for float32
    TOO_LONG = 64  # a list with more entries than the model reads


class Evidence(NamedTuple):
    """What a column's cells show of its notation: its decimal mark, or its order of dates."""

    proven: str | None = None
    ambiguous: pd.Series = pd.Series(dtype="str")  # the cells whose value depends on the notation
    may_start_with_year: bool = False


def majority(counts: dict[str, int]) -> str | None:
    """Return which of two notations more cells need, or None for a tie."""
    fewer, more = sorted(counts, key=counts.__getitem__)
    return more if counts[more] > counts[fewer] else None


def as_text(cell: Any) -> str:
    """Return a typed cell as it would stand in a CSV file."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating) and cell == cell:
        if float(cell).is_integer():
            return str(int(cell))
        # A fourth decimal keeps 1.234 from being taken for a thousand and more.
        text = str(cell)
        return text + "0" if text[-4:-3] == "." else text
    if isinstance(cell, bytes):
        return cell.decode("utf-8", errors="replace")
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return json.dumps(cell, default=_for_json, ensure_ascii=False)
    if pd.isna(cell):
        return ""
    return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)


def _for_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def texts(raw: pd.Series) -> pd.Series:
    """Return a column as a Series of strings, with "" for a missing value."""
    if pd.api.types.infer_dtype(raw) == "string":
        return raw.fillna("").astype("str")
    if raw.dtype.kind in "biu" or isinstance(raw.dtype, pd.CategoricalDtype):
        codes, values = pd.factorize(raw, use_na_sentinel=False)
        return pd.Series(pd.array(list(map(as_text, values.tolist())), _TEXT)[codes], raw.index)
    return pd.Series(list(map(as_text, raw.tolist())), raw.index, _TEXT)


def arrow(raw: pd.Series) -> pa.Array:
    """As `texts`, but for Arrow's functions, which cost less for each call than pandas's."""
    text = pa.array((raw if raw.dtype == _TEXT else texts(raw)).array)
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    return text.fill_null("") if text.null_count else text


def is_typed_number(raw: pd.Series) -> bool:
    """Return whether the column has a numeric dtype, so that it needs no parsing."""
    return raw.dtype.kind in "iuf"


def is_gap(cell: Any) -> bool:
    """Return whether the cell stands for a missing number or date."""
    return as_text(cell).strip().lower() in GAPS


def gaps_as_null(text: pa.Array) -> pa.Array:
    """Replace the usual spellings of a gap by null, which Arrow's casts pass through."""
    gaps = pc.is_in(text, _GAP_SPELLINGS)
    return pc.if_else(gaps, None, text) if gaps.true_count else text


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    """Return for each cell whether the RE2 `pattern` is found in it."""
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def matching_columns(columns: Sequence[pa.Array], pattern: str) -> np.ndarray:
    """As `matching`, with shape (columns, rows). The pattern is compiled only once."""
    if not columns:
        return np.zeros((0, 0), bool)
    return matching(pa.concat_arrays(columns), pattern).reshape(len(columns), -1)


def parse_distinct(
    text: pa.Array, parse: Callable[[str], tuple[Any, int]], dtype: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's value and `Issue`, calling `parse` once for each distinct cell."""
    encoded = text.dictionary_encode()
    values, issues = zip(*map(parse, encoded.dictionary.to_pylist()), strict=True)
    codes = encoded.indices.to_numpy()
    return np.array(values, dtype)[codes], np.array(issues, "uint8")[codes]


def composed(text: str) -> str:
    """Return the text with each accent as part of its letter (Unicode's form NFC)."""
    return unicodedata.normalize("NFC", text)
