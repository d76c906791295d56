"""A batch's cells: as the user typed them, and as plain values that can be compared.

Drift and reasons work on `Columns`, in which an array looks like a table of numbers. A *level* is
one value of a category, and a *gap* is a missing cell.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import ColumnType
from keras_pubn.data.notation import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS, name_key
from keras_pubn.data.schema import Batch, Schema
from keras_pubn.data.tables.cells import as_text

# A model's inputs by the user's names. An array's are x0, x1 and so on.
Columns = dict[str, np.ndarray]

WIDEST_ARRAY = 500
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Here each character is a word.
_BREAKS = r"\x00-/:-@\[-`{-\xbf\u2000-\u20cf\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
WORD = re.compile(f"([{_UNSPACED}]|[^{_BREAKS}{_UNSPACED}]+)")
_TRUTH = dict.fromkeys(TRUE_WORDS, "true") | dict.fromkeys(FALSE_WORDS, "false")


def column_types(schema: Schema) -> dict[str, ColumnType]:
    """Return each column's type. Images have no columns, and nor do very wide arrays."""
    if schema.kind == "array" and (width := int(np.prod(schema.shape))) <= WIDEST_ARRAY:
        return {f"x{at}": "number" for at in range(width)}
    return {column.name: column.type for column in schema.columns}


def columns_of(batch: Batch, schema: Schema) -> Columns:
    """Return a batch's inputs by the names of `column_types`."""
    names = column_types(schema)
    if schema.kind == "table" or not names:
        return {name: batch.inputs[name] for name in names}
    x = batch.inputs["x"]
    flat = (x.toarray() if sparse.issparse(x) else x).reshape(len(batch), -1)
    return dict(zip(names, flat.T, strict=True))


def batch_of(columns: Columns, schema: Schema) -> Batch:
    """Undo `columns_of`."""
    ids = np.arange(len(next(iter(columns.values()))))
    if schema.kind == "table":
        return Batch(ids, columns)
    return Batch(ids, {"x": np.stack([*columns.values()], 1).reshape(-1, *schema.shape)})


def as_typed(cells: pd.Series) -> pd.Series:
    """Return cells as text, also those that their file held as numbers, dates or lists."""
    if cells.dtype == object:
        cells = cells.map(_spelled, na_action="ignore")
    return cells.astype("str").fillna("")


def _spelled(cell: Any) -> str:
    return as_text(cell) if isinstance(cell, list | dict | np.ndarray | bytes) else str(cell)


def typed_column(batch: Batch, name: str) -> pd.Series | None:
    """Return the cells of the column of that name, whatever its case or padding, or None."""
    cells = {} if batch.cells is None else batch.cells
    matches = [name] if name in cells else [n for n in cells if name_key(n) == name_key(name)]
    return as_typed(cells[matches[0]]) if matches else None


def as_numbers(values: np.ndarray, kind: ColumnType) -> np.ndarray:
    """Return numbers, or dates as days since 1970. A gap or an infinity becomes NaN."""
    if kind == "number":
        return np.where(np.isinf(values), np.nan, values).astype("float64")
    moments = pd.to_datetime(values, format="ISO8601", errors="coerce").to_numpy("datetime64[m]")
    return (moments - np.datetime64(0, "m")) / np.timedelta64(1, "D")


def from_numbers(numbers: np.ndarray, kind: ColumnType) -> np.ndarray:
    """Undo `as_numbers`."""
    if kind == "number":
        return numbers.astype("float32")
    moments = np.round(numbers * 24 * 60).astype("datetime64[m]").astype(str)
    return np.array(["" if m == "NaT" else m.replace("T", " ") for m in moments], object)


def as_levels(values: Any, kind: ColumnType) -> np.ndarray:
    """Give all spellings of a level the same one, as the model does. A gap becomes empty."""

    def level(cell: str) -> str:
        key = re.sub(r"^(-?\d+)\.0$", r"\1", name_key(cell))
        return "" if key in MISSING_WORDS else _TRUTH.get(key, key) if kind == "boolean" else key

    codes, distinct = pd.factorize(np.asarray(values, object))
    return np.array([level(cell) for cell in distinct], object)[codes]
