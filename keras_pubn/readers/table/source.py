"""From one table's cells to a model's inputs: float32 numbers, ISO dates and text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.errors import PUbNError, did_you_mean, listing
from keras_pubn.readers import limits
from keras_pubn.readers.log import Log
from keras_pubn.readers.table import cells
from keras_pubn.readers.table.formats import Table

_FLOAT_MAX = float(np.finfo("float32").max)


class TableSource:
    """Reads a schema's columns from a table, by name and in that table's own notation."""

    def __init__(
        self,
        table: Table,
        schema: Schema,
        id_column: str | None,
        reading: Reading,
        log: Log,
    ) -> None:
        self._table, self._schema, self._reading, self._log = table, schema, reading, log
        self._id_column = id_column
        if missing := [column.name for column in schema.columns if not table.find(column.name)]:
            raise PUbNError(
                f"{table.name} lacks the column(s) {listing(missing, 20)}, which the model needs. "
                f"Add them, blank if unknown. {did_you_mean(missing[0], table.columns)}"
            )
        self._names = {column.name: table.find(column.name) for column in schema.columns}
        self.columns = self._with_notation()

    def __call__(self, rows: np.ndarray | None) -> Iterator[Batch]:
        start = 0
        strays: Counter[str] = Counter()
        for frame in self._table.frames():
            numbers = np.arange(start, start + len(frame))
            start += len(frame)
            if rows is not None:
                numbers = rows[slice(*np.searchsorted(rows, [numbers[0], start]))]
                frame = frame.iloc[numbers - (start - len(frame))]
            if len(frame):
                named = self._id_column is not None
                ids = cells.texts(frame[self._id_column]) if named else (numbers + 1).astype(str)
                inputs = self.clean(frame, strays if rows is None else None)
                yield Batch(np.asarray(ids, dtype=object), inputs, frame)

    def clean(self, frame: pd.DataFrame, strays: Counter[str] | None = None) -> dict[str, Any]:
        """The frame's inputs. Unreadable cells are added to `strays` and warned of."""
        inputs = {}
        for column in self.columns:
            raw = frame[self._names[column.name]]
            if column.type == "number":
                numbers, unread = cells.parse_numbers(raw, column.decimal or ".")
                values = numbers.clip(-_FLOAT_MAX, _FLOAT_MAX).astype("float32")
            else:
                text, unread = cells.texts(raw), raw.iloc[:0]
                self._check_length(column, text)
                if column.type == "date":
                    text, unread = cells.parse_dates(text, column.date_order)
                values = text.to_numpy(dtype=object)
            if strays is not None and len(unread):
                strays[column.name] += len(unread)
                self._warn(column, unread, strays[column.name])
            inputs[column.name] = values
        return inputs

    def _check_length(self, column: Column, text: pd.Series) -> None:
        if text.str.len().max() > limits.MAX_CELL_CHARACTERS:
            raise PUbNError(
                f"{self._table.name}, row {text.str.len().idxmax()}, column {column.name!r} is "
                f"over the limit of {limits.MAX_CELL_CHARACTERS:,} characters. Shorten it."
            )

    def _warn(self, column: Column, unread: pd.Series, count: int) -> None:
        self._log.warn(
            "unreadable_cells",
            f"{self._table.name}: {count:,} cell(s) of column {column.name!r} are not a "
            f"{column.type} and count as missing, such as {listing(unread.iloc[:1])} in row "
            f"{unread.index[0]}. Mend them, or train with --type {column.name}=category.",
            f"{self._table.name}:{column.name}",
        )

    def _with_notation(self) -> list[Column]:
        """Settle each column's decimal mark or date order, reading on only while one is open."""
        numbers = [c for c in self._schema.columns if c.type == "number"]
        dates = [c for c in self._schema.columns if c.type == "date"]
        proven: dict[str, str] = {}
        doubts: dict[str, pd.Series] = {}
        for frame in self._table.frames() if numbers or dates else ():
            for column in (c for c in numbers + dates if c.name not in proven):
                notation, doubtful = _evidence(frame[self._names[column.name]], column)
                if notation:
                    proven[column.name] = notation
                elif len(doubtful):
                    doubts.setdefault(column.name, doubtful)
            if all(any(c.name in proven for c in kind) for kind in (numbers, dates) if kind) and (
                doubts.keys() <= proven.keys()
            ):
                break
        settled = {}
        for kind, key in ((numbers, "decimal"), (dates, "date_order")):
            elsewhere = {proven[c.name] for c in kind if c.name in proven}
            for column in kind:
                notation = getattr(self._reading, key) or proven.get(column.name)
                notation = notation or (next(iter(elsewhere)) if len(elsewhere) == 1 else None)
                notation = notation or self._presumed(column, doubts.get(column.name))
                settled[column.name] = column.model_copy(update={key: notation})
        return [settled.get(column.name, column) for column in self._schema.columns]

    def _presumed(self, column: Column, doubtful: pd.Series | None) -> str | None:
        """The notation of a column where nothing in the file proves one."""
        delimiter = self._table.delimiter
        if column.type == "date" and column.date_order:
            return column.date_order
        if column.decimal and delimiter == self._schema.delimiter:
            return column.decimal
        if doubtful is None:
            return None
        has_commas = doubtful.str.contains(",").any()
        if column.type == "number" and (delimiter == "," or (delimiter != ";" and not has_commas)):
            return "."
        mend = "--date-order dmy or mdy" if column.type == "date" else "--decimal . or --decimal ,"
        raise PUbNError(
            f"{self._table.name}, row {doubtful.index[0]}, column {column.name!r}: "
            f"{doubtful.iloc[0]!r} can be read in two ways, and nothing in the file says which. "
            f"Settle it with {mend}"
        )


def _evidence(raw: pd.Series, column: Column) -> tuple[str | None, pd.Series]:
    if cells.is_typed_number(raw):
        return ".", raw.iloc[:0]
    if column.type == "date":
        return cells.date_order_evidence(cells.words(raw))
    point, comma, doubtful = cells.decimal_evidence(cells.words(raw))
    return (None if point == comma else "." if point > comma else ","), doubtful
