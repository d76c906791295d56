"""A batch's cells, as the user typed them and as plain values that can be compared."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import ColumnType
from keras_pubn.data.notation import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS, name_key
from keras_pubn.data.schema import Batch, Schema

# A model's inputs by the user's names. An array's are x0, x1 and so on.
Columns = dict[str, np.ndarray]

WIDEST_ARRAY = 500
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Here each character is a word.
_BREAKS = r"\x00-/:-@\[-`{-\xbf\u2000-\u20cf\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
WORD = re.compile(f"([{_UNSPACED}]|[^{_BREAKS}{_UNSPACED}]+)")
_TRUTH = dict.fromkeys(TRUE_WORDS, "true") | dict.fromkeys(FALSE_WORDS, "false")


def column_types(schema: Schema) -> dict[str, ColumnType]:
    """Empty for images, and for arrays so wide that no entry means much alone."""
    if schema.kind == "array" and (width := int(np.prod(schema.shape))) <= WIDEST_ARRAY:
        return {f"x{at}": "number" for at in range(width)}
    return {column.name: column.type for column in schema.columns}


def columns_of(batch: Batch, schema: Schema) -> Columns:
    names = column_types(schema)
    if schema.kind == "table" or not names:
        return {name: batch.inputs[name] for name in names}
    x = batch.inputs["x"]
    flat = (x.toarray() if sparse.issparse(x) else x).reshape(len(batch), -1)
    return dict(zip(names, flat.T, strict=True))


def batch_of(columns: Columns, schema: Schema) -> Batch:
    ids = np.arange(len(next(iter(columns.values()))))
    if schema.kind == "table":
        return Batch(ids, columns)
    return Batch(ids, {"x": np.column_stack([*columns.values()]).reshape(-1, *schema.shape)})


def as_typed(cells: pd.Series) -> pd.Series:
    """Cells as text, also those that their file held as numbers, dates or lists."""
    if cells.dtype == object:
        cells = cells.map(_as_text, na_action="ignore")
    return cells.astype("str").fillna("")


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | dict | np.ndarray):
        plain = cell.tolist() if isinstance(cell, np.ndarray) else cell
        return json.dumps(plain, default=str, ensure_ascii=False)
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def typed_column(batch: Batch, name: str) -> pd.Series | None:
    """The cells of the column of that name, whatever its case or padding."""
    cells = {} if batch.cells is None else batch.cells
    return next((as_typed(cells[n]) for n in cells if name_key(n) == name_key(name)), None)


def as_numbers(values: np.ndarray, kind: ColumnType) -> np.ndarray:
    """Numbers, or dates as days since 1970. NaN for a gap, and for an infinity."""
    if kind == "number":
        return np.where(np.isinf(values), np.nan, values).astype("float64")
    moments = pd.to_datetime(values, format="ISO8601", errors="coerce").to_numpy("datetime64[m]")
    return (moments - np.datetime64(0, "m")) / np.timedelta64(1, "D")


def from_numbers(numbers: np.ndarray, kind: ColumnType) -> np.ndarray:
    if kind == "number":
        return numbers.astype("float32")
    moments = np.round(numbers * 24 * 60).astype("datetime64[m]").astype(str)
    return np.array(["" if m == "NaT" else m.replace("T", " ") for m in moments], object)


def as_levels(values: Any, kind: ColumnType) -> np.ndarray:
    """One spelling for all that the model takes for one value. Empty for a gap."""

    def level(cell: str) -> str:
        key = re.sub(r"^(-?\d+)\.0$", r"\1", name_key(cell))
        return "" if key in MISSING_WORDS else _TRUTH.get(key, key) if kind == "boolean" else key

    codes, distinct = pd.factorize(np.asarray(values, object))
    return np.array([level(cell) for cell in distinct], object)[codes]
