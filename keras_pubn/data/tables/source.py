"""From one table's cells to a model's inputs: float32 numbers, ISO dates and text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from keras_pubn.config import Reading
from keras_pubn.data.notation import on_log_scale
from keras_pubn.data.readers import limits
from keras_pubn.data.readers.log import Log
from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.data.tables import cells, dates, lists, numbers
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.marks import with_marks
from keras_pubn.data.tables.oddities import Oddities, Read
from keras_pubn.data.tables.remarks import Remark
from keras_pubn.errors import PUbNError, listing

_FLOAT_MAX = float(np.finfo("float32").max)


class TableSource:
    """Reads a schema's columns from a table, by name and in that table's own notation.

    Given a `sample` of its rows, this is the table whose formats the model will store.
    """

    def __init__(
        self,
        table: Table,
        schema: Schema,
        id_column: str | None,
        reading: Reading,
        log: Log,
        sample: pd.DataFrame | None = None,
    ) -> None:
        self._table, self._log, self._id_column = table, log, id_column
        self._in_training, self._version = sample is not None, schema.version
        self._reading = reading
        self._names = _names_in(table, schema)
        self._list_lengths = Counter(column.list_name for column in schema.columns)
        self.columns = with_marks(table, schema, self._names, reading, log)
        if sample is not None:
            self.columns = [_with_format(c, sample[self._names[c.heading]]) for c in self.columns]

    def __call__(self, rows: np.ndarray | None) -> Iterator[Batch]:
        start = 0
        oddities = Oddities(self._table, self._log, self._in_training, self._reading)
        for frame in self._table.frames():
            places = np.arange(start, start + len(frame))
            start += len(frame)
            if rows is not None:
                places = rows[slice(*np.searchsorted(rows, [places[0], start]))]
                frame = frame.iloc[places - (start - len(frame))]
            if len(frame):
                named = self._id_column is not None
                ids = cells.texts(frame[self._id_column]) if named else self._table.ids_of(places)
                inputs, reads = self._read(frame)
                if rows is None:
                    oddities.add(reads)
                yield Batch(np.asarray(ids, dtype=object), inputs, frame)
        oddities.report(whole=True)

    def checked(self, sample: pd.DataFrame, whole: bool) -> dict[str, Any]:
        """The inputs of some rows, with a warning of all that is odd in them."""
        inputs, reads = self._read(sample)
        oddities = Oddities(self._table, self._log, self._in_training, self._reading)
        oddities.add(reads)
        oddities.report(whole)
        return inputs

    def _read(self, frame: pd.DataFrame) -> tuple[dict[str, Any], list[Read]]:
        inputs: dict[str, Any] = {}
        reads: dict[str, Read] = {}
        for column in self.columns:
            if column.words_of:
                read = reads[column.heading]
                is_word = (read.remarks & Remark.UNREADABLE) > 0
                inputs[column.name] = np.where(is_word, self._texts(read.raw, column), "")
                reads[column.heading] = read._replace(remarks=np.where(is_word, 0, read.remarks))
                continue
            if column.heading not in reads:
                raw = frame[self._names[column.heading]]
                if column.type not in ("number", "date"):
                    inputs[column.name] = self._texts(raw, column)
                    continue
                reads[column.heading] = Read(column, raw, *self._values(raw, column))
            values = reads[column.heading].values
            values = values[:, column.position] if column.list_name else values
            if column.type == "number":
                values = on_log_scale(values) if column.log_scale else values
                finite = values.clip(-_FLOAT_MAX, _FLOAT_MAX)
                values = np.where(np.isinf(values), values, finite).astype("float32")
            inputs[column.name] = values
        return inputs, list(reads.values())

    def _values(self, raw: pd.Series, column: Column) -> tuple[np.ndarray, np.ndarray]:
        if column.list_name:
            return lists.read_lists(raw, self._list_lengths[column.list_name])
        if column.type == "date":
            return dates.read_dates(raw, column, in_utc=self._version > 1)
        values, remarks = numbers.read_numbers(raw, column)
        return values, remarks | np.isinf(values) * np.uint8(Remark.INFINITE)

    def _texts(self, raw: pd.Series, column: Column) -> np.ndarray:
        text = cells.arrow(raw)
        lengths = pc.utf8_length(text).to_numpy()
        if lengths.max() > limits.MAX_CELL_CHARACTERS:
            raise PUbNError(
                f"{self._table.name}, row {raw.index[lengths.argmax()]}, column {column.name!r} "
                f"is over the limit of {limits.MAX_CELL_CHARACTERS:,} characters. Shorten it."
            )
        values = text.to_numpy(zero_copy_only=False)
        if self._version > 1:
            for at in np.flatnonzero(lengths != pc.binary_length(text).to_numpy()):
                values[at] = cells.composed(values[at])
        if column.digits:
            for at in np.flatnonzero(cells.matching(text, r"^\s*\d+(?:\.0)?\s*$")):
                values[at] = values[at].strip().removesuffix(".0").zfill(column.digits)
        return values


def _names_in(table: Table, schema: Schema) -> dict[str, str]:
    """The table's name for each heading. Headings that differ only in case need a column each."""
    found = {column.heading: table.find(column.heading) for column in schema.columns}
    claims = Counter(found.values())
    names = {h: name for h, name in found.items() if name and (name == h or claims[name] == 1)}
    if missing := [heading for heading in found if heading not in names]:
        raise PUbNError(
            f"{table.name} lacks the column(s) {listing(missing, 20)}, which the model needs. "
            f"Add them, blank if unknown. {table.hint(missing[0])}"
        )
    return names


def _with_format(column: Column, sample: pd.Series) -> Column:
    if column.list_name or column.type not in ("number", "date"):
        return column
    return (numbers if column.type == "number" else dates).with_format(column, sample)
