"""Settling cells that can be read in two ways, such as 1,234 and 01/02/2024.

A column's notation is its decimal mark, or its order of day and month. It comes from the first of
these that gives one:

1. the user's setting;
2. a cell of the column that can be read in only one way;
3. such cells of other columns, if they agree and show that the file differs from that of training;
4. the notation that training stored, or what is usual with the file's delimiter.

If none does and the column has an ambiguous cell, that is an error.
"""

from collections.abc import Mapping

import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.data.log import Log
from keras_pubn.data.notation import flag
from keras_pubn.data.schema import Column, Schema
from keras_pubn.data.tables import cells, dates, numbers
from keras_pubn.data.tables.cells import Evidence
from keras_pubn.data.tables.table import Table
from keras_pubn.errors import PUbNError

# By the column's type: the field of `Column` and of `Reading` that holds the notation.
SETTINGS = {"number": "decimal", "date": "date_order"}
# By the column's type: cells that surely read the same in every notation.
_INDEPENDENT = {"number": r"^[^.,]*$", "date": r"^(?:\d{3}|[A-Za-z]|$)"}


def how_to_settle(column: Column, table: Table, *choices: str) -> str:
    """Return how to name a column's notation, on the command line or in Python."""
    setting = SETTINGS[column.type]
    choices = choices or ((".", ",") if column.type == "number" else ("dmy", "mdy"))
    if table.is_file:
        return " or ".join(flag("--" + setting.replace("_", "-"), choice) for choice in choices)
    values, own_flag = " or ".join(map(repr, choices)), "--" + setting.replace("_", "-")
    return f"converted cells, or the setting {setting} ({values}), which is {own_flag} for a server"


class Notations:
    """A schema's columns in the notation of one table.

    Settling may take a pass over the whole table. So it can wait until a cell depends on it, which
    never happens with ISO dates or whole numbers.

    Args:
        table: The table to read.
        schema: The columns, with any notation that training stored.
        names: The table's name for each of the schema's headings.
        reading: The user's settings.
        log: Receives a note where the table's notation differs from the stored one.

    Attributes:
        columns: The schema's columns by name, as far as they are settled.
    """

    def __init__(
        self, table: Table, schema: Schema, names: Mapping[str, str], reading: Reading, log: Log
    ) -> None:
        self._table, self._schema, self._names, self._log = table, schema, names, log
        self.columns = {column.name: column for column in schema.columns}
        self._unsettled: dict[str, list[Column]] = {}
        for column in schema.columns:
            if column.type not in SETTINGS or column.list_name:
                continue
            if given := getattr(reading, SETTINGS[column.type]):
                self._set(column, given)
            # Any rows may come together in a batch, so they must not decide for each other.
            elif not table.is_batch or (column.type == "date" and not column.date_order):
                self._unsettled.setdefault(column.type, []).append(column)

    def settle(self, needed_by: pd.DataFrame | None = None) -> None:
        """Settle all notations, or only those that a chunk's cells may depend on."""
        for kind, columns in list(self._unsettled.items()):
            if needed_by is not None:
                raws = (needed_by[self._names[column.name]] for column in columns)
                text = [cells.arrow(raw) for raw in raws if raw.dtype.kind not in "iufM"]
                if cells.matching_columns(text, _INDEPENDENT[kind]).all():
                    continue
            self._settle(columns, SETTINGS[kind])
            self._unsettled.pop(kind, None)

    def _set(self, column: Column, notation: str | None) -> None:
        self.columns[column.name] = column.model_copy(update={SETTINGS[column.type]: notation})

    def _settle(self, columns: list[Column], setting: str) -> None:
        found = list(zip(columns, self._evidence(columns), strict=True))
        proven = {evidence.proven for _, evidence in found if evidence.proven}
        # In training nothing is stored, so every proof counts as a difference.
        differs = any(e.proven and e.proven != getattr(column, setting) for column, e in found)
        for column, evidence in found:
            stored, notation = getattr(column, setting), evidence.proven
            if not notation and proven:
                if stored and not differs:
                    notation = stored
                elif len(proven) == 1:
                    (notation,) = proven
            self._set(column, notation or self._presumed(column, stored, evidence))
            if stored and notation and notation != stored and len(evidence.ambiguous):
                message = (
                    f"{self._example(column, evidence)} is read with {setting} {notation!r}, as "
                    "other cells of this file show. To read it as in training: "
                    + how_to_settle(column, self._table, stored)
                )
                self._log.note("own_notation", message, self._table.name)

    def _evidence(self, columns: list[Column]) -> list[Evidence]:
        """Read until some column is proven and no unproven one has an ambiguous cell."""
        found = [Evidence()] * len(columns)
        for frame in self._table.frames():
            unproven = [at for at, evidence in enumerate(found) if not evidence.proven]
            raws = [frame[self._names[columns[at].name]] for at in unproven]
            are_dates = columns[0].type == "date"
            latest = (
                map(dates.order_evidence, raws) if are_dates else numbers.decimal_evidence(raws)
            )
            for at, new in zip(unproven, latest, strict=True):
                found[at] = (
                    found[at]._replace(proven=new.proven) if len(found[at].ambiguous) else new
                )
            is_open = any(len(e.ambiguous) and not e.proven for e in found)
            if not is_open and any(evidence.proven for evidence in found):
                break
        return found

    def _presumed(self, column: Column, stored: str | None, evidence: Evidence) -> str | None:
        """Return the notation of a column where nothing in the table proves one."""
        delimiter, ambiguous = self._table.delimiter, evidence.ambiguous
        if not len(ambiguous):
            return stored
        if evidence.may_start_with_year and stored in ("dmy", "mdy") and len(ambiguous) >= 20:
            message = (
                f"{self._example(column, evidence)} is read as {stored}, as in training. If the "
                f"year comes first, use {how_to_settle(column, self._table, 'ymd')}"
            )
            self._log.warn("own_notation", message, f"{self._table.name}:{column.name}")
        if stored and (column.type == "date" or delimiter == self._schema.delimiter):
            return stored
        if column.type == "number":
            has_commas = ambiguous.astype("str").str.contains(",").any()
            if stored == "," and has_commas and delimiter != ",":
                return stored
            if stored != "," and (delimiter == "," or (delimiter != ";" and not has_commas)):
                return "."
        choices = ("dmy", "mdy", "ymd") if evidence.may_start_with_year else ()
        raise PUbNError(
            f"{self._example(column, evidence)} can be read in two ways, and nothing else says "
            f"which. Settle it with {how_to_settle(column, self._table, *choices)}"
        )

    def _example(self, column: Column, evidence: Evidence) -> str:
        row, cell = evidence.ambiguous.index[0], evidence.ambiguous.iloc[0]
        return f"{self._table.name}, row {row}, column {column.name!r}: {cell!r}"
