"""Which decimal mark, and which order of day and month, each column of a table has."""

from collections.abc import Mapping
from dataclasses import dataclass

from keras_pubn.config import Reading
from keras_pubn.data.notation import flag
from keras_pubn.data.readers.log import Log
from keras_pubn.data.schema import Column, Schema
from keras_pubn.data.tables import dates, numbers
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.remarks import NO_CELLS, Evidence
from keras_pubn.errors import PUbNError

_KEYS = {"number": "decimal", "date": "date_order"}


def mend_for(column: Column, table: Table, *choices: str) -> str:
    """How to name a column's notation, on the command line or in Python."""
    key = _KEYS[column.type]
    choices = choices or ((".", ",") if column.type == "number" else ("dmy", "mdy"))
    if table.is_file:
        return " or ".join(flag("--" + key.replace("_", "-"), choice) for choice in choices)
    return f"converted cells, or the setting {key} ({' or '.join(map(repr, choices))})"


def with_marks(
    table: Table, schema: Schema, names: Mapping[str, str], reading: Reading, log: Log
) -> list[Column]:
    """The schema's columns in this table's notation. `names` has their names in the table."""
    settled: dict[str, Column] = {}
    for kind, key in _KEYS.items():
        columns = [c for c in schema.columns if c.type == kind and not c.list_name]
        if given := getattr(reading, key):
            marks = {column.name: given for column in columns}
        else:
            marks = _Settler(table, schema, names, key, log).marks(columns)
        settled |= {c.name: c.model_copy(update={key: marks[c.name]}) for c in columns}
    return [settled.get(column.name, column) for column in schema.columns]


@dataclass(frozen=True)
class _Settler:
    table: Table
    schema: Schema
    names: Mapping[str, str]
    key: str
    log: Log

    def marks(self, columns: list[Column]) -> dict[str, str | None]:
        stored = {column.name: getattr(column, self.key) for column in columns}
        if self.table.is_batch:
            # Any rows may come together in a batch, so they must not decide for each other.
            columns = [c for c in columns if c.type == "date" and not stored[c.name]]
        found = self._evidence(columns)
        proven = {name: evidence.proven for name, evidence in found.items() if evidence.proven}
        # What shows that this file spells things its own way. In training, every proof does.
        changed = {mark for name, mark in proven.items() if mark != stored[name]}
        everywhere = set(proven.values())
        marks = dict(stored)
        for column in columns:
            own, evidence = stored[column.name], found[column.name]
            if evidence.proven or not proven:
                mark = evidence.proven
            elif own and not changed:
                mark = own
            else:
                mark = next(iter(everywhere)) if len(everywhere) == 1 else None
            marks[column.name] = mark or self._presumed(column, own, evidence)
            if own and mark and mark != own and len(evidence.doubtful):
                message = (
                    f"{self._place(column, evidence)} is read with {self.key} {mark!r}, as other "
                    "cells of this file show. To read it as in training: "
                    + mend_for(column, self.table, own)
                )
                self.log.note("own_notation", message, self.table.name)
        return marks

    def _evidence(self, columns: list[Column]) -> dict[str, Evidence]:
        """Read on only while a column's notation is open."""
        gather = numbers.decimal_evidence if self.key == "decimal" else dates.order_evidence
        found = {column.name: Evidence(None, NO_CELLS) for column in columns}
        for frame in self.table.frames() if columns else ():
            for name, before in found.items():
                if not before.proven:
                    now = gather(frame[self.names[name]])
                    found[name] = (
                        before._replace(proven=now.proven) if len(before.doubtful) else now
                    )
            open_ones = [e for e in found.values() if not e.proven]
            if len(open_ones) < len(found) and not any(len(e.doubtful) for e in open_ones):
                break
        return found

    def _presumed(self, column: Column, own: str | None, evidence: Evidence) -> str | None:
        """The notation of a column where nothing in the file proves one."""
        delimiter, doubtful = self.table.delimiter, evidence.doubtful
        same_kind_of_file = column.type == "date" or delimiter == self.schema.delimiter
        if not len(doubtful):
            return own
        if evidence.may_start_with_year and own in ("dmy", "mdy") and len(doubtful) >= 20:
            message = (
                f"{self._place(column, evidence)} is read as {own}, as in training. If the year "
                f"comes first, use {mend_for(column, self.table, 'ymd')}"
            )
            self.log.warn("own_notation", message, f"{self.table.name}:{column.name}")
        if own and same_kind_of_file:
            return own
        if column.type == "number":
            has_commas = doubtful.astype("str").str.contains(",").any()
            if own == "," and has_commas and delimiter != ",":
                return own
            if own != "," and (delimiter == "," or (delimiter != ";" and not has_commas)):
                return "."
        choices = ("dmy", "mdy", "ymd") if evidence.may_start_with_year else ()
        raise PUbNError(
            f"{self._place(column, evidence)} can be read in two ways, and nothing else says "
            f"which. Settle it with {mend_for(column, self.table, *choices)}"
        )

    def _place(self, column: Column, evidence: Evidence) -> str:
        row, cell = evidence.doubtful.index[0], evidence.doubtful.iloc[0]
        return f"{self.table.name}, row {row}, column {column.name!r}: {cell!r}"
