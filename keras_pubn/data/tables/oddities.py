"""What one pass over a table finds odd: unreadable cells, other units, mixed notation."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.data.notation import flag
from keras_pubn.data.readers.log import Log
from keras_pubn.data.schema import Column
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.marks import mend_for
from keras_pubn.data.tables.remarks import Remark
from keras_pubn.errors import PUbNError, listing

# Fewer cells may be strays that happen to come alone.
_LEAST_FOR_A_COLUMN = 5


class Read(NamedTuple):
    """A chunk of one of the table's columns, and what became of it."""

    column: Column
    raw: pd.Series
    values: np.ndarray
    remarks: np.ndarray


class Oddities:
    def __init__(self, table: Table, log: Log, in_training: bool, reading: Reading) -> None:
        self._reading = reading
        self._table, self._log, self._in_training = table, log, in_training
        self._columns: dict[str, Column] = {}
        self._counts: Counter[tuple[str, Remark]] = Counter()
        self._readable: Counter[str] = Counter()
        self._examples: dict[tuple[str, Remark], str] = {}

    def add(self, reads: list[Read]) -> None:
        for column, raw, values, remarks in reads:
            name = column.heading
            self._columns[name] = column
            filled = values != "" if column.type == "date" else ~np.isnan(values)
            self._readable[name] += int(filled.reshape(len(raw), -1).any(axis=1).sum())
            for remark in Remark if remarks.any() else ():
                if len(rows := np.flatnonzero(remarks & remark)):
                    self._counts[name, remark] += len(rows)
                    example = f"{listing([raw.iloc[rows[0]]])} in row {raw.index[rows[0]]}"
                    self._examples.setdefault((name, remark), example)

    def report(self, whole: bool) -> None:
        """Say what was found, in the `whole` table or in a sample of it."""
        for name, remark in self._counts:
            if found := self._finding(self._columns[name], remark):
                code, rest = found
                count = f"{self._counts[name, remark]:,}" if whole else "some"
                message = f"{self._table.name}: {count} cell(s) of column {name!r} {rest}"
                self._log.warn(code, message, f"{self._table.name}:{name}")

    def _finding(self, column: Column, remark: Remark) -> tuple[str, str] | None:
        name = column.heading
        example = self._examples[name, remark]
        if remark == Remark.UNREADABLE:
            return "unreadable_cells", self._unreadable(column, example)
        if remark == Remark.OTHER_UNIT:
            return "other_unit", _other_unit(column, example)
        if remark == Remark.INFINITE:
            return "infinite_cells", (
                f"are infinite, such as {example}, and count as the column's most extreme value. "
                "If they come from a division by zero, leave them empty."
            )
        if remark == Remark.OTHER_LENGTH:
            return "list_length", (
                f"are lists of another length, such as {example}. Entries that are lacking count "
                "as missing, and those beyond the longest list in training are left out."
            )
        other = self._examples.get((name, Remark.OTHER_NOTATION))
        unsettled = column.type == "number" and not column.decimal and "," in example
        if remark == Remark.TWO_READINGS and (other or unsettled):
            used = column.decimal or "." if column.type == "number" else column.date_order or "dmy"
            beside = f", though {other} is written the other way" if other else ""
            strays = self._counts[name, Remark.OTHER_NOTATION]
            given = self._reading.decimal if column.type == "number" else self._reading.date_order
            if self._in_training and not given and strays >= max(3, 0.1 * self._readable[name]):
                raise PUbNError(
                    f"{self._table.name}: column {name!r} is written in two ways, so {example} is "
                    f"ambiguous. Write all cells alike, or use {mend_for(column, self._table)}"
                )
            return "mixed_notation", (
                f"can be read in two ways, such as {example}. They are read with {used!r}{beside}. "
                f"If that is wrong, write all cells alike, or use {mend_for(column, self._table)}"
            )
        return None

    def _unreadable(self, column: Column, example: str) -> str:
        name, form = column.heading, "a date such as 2024-01-31"
        if column.type == "number":
            form = "a list of numbers" if column.list_name else "a number"
            form += f" in {column.unit}" if column.unit else ""
        mend = f"Write each as {form}, or leave it empty."
        if self._in_training and self._table.is_file:
            mend += f" To read them as they are: {flag('--type', f'{name}=category')}"
        count = self._counts[name, Remark.UNREADABLE]
        if count >= _LEAST_FOR_A_COLUMN and count > 20 * self._readable[name]:
            raise PUbNError(
                f"{self._table.name}: column {name!r} cannot be read as {column.type}s. It holds "
                f"cells such as {example}. {mend}"
            )
        return f"are not a {column.type} and count as missing, such as {example}. {mend}"


def _other_unit(column: Column, example: str) -> str:
    if column.type == "date":
        return (
            f"have a time zone, such as {example}, and are read in UTC. The column's dates in "
            "training had none. If those were local times, leave the zones out."
        )
    usual = f"is in {column.unit}" if column.unit else "has no unit"
    reading = "Their numbers are taken as they stand"
    if column.unit == "%":
        reading = "A bare 52 is 5200%"
    elif "%" in example and not column.percent_points:
        reading = "12% is read as 0.12"
    return (
        f"differ in their unit, such as {example}, while the column {usual}. {reading}. If that "
        "is wrong, write all cells in one unit."
    )
