"""Converting a table's cells to a model's inputs: float32 numbers, ISO dates and text.

Cells that cannot be converted as they stand are counted by column and `Issue`, and become warnings
at the end of a pass.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from keras_pubn.config import Reading
from keras_pubn.data import limits
from keras_pubn.data.log import Log
from keras_pubn.data.notation import flag, on_log_scale
from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.data.tables import cells, dates, numbers
from keras_pubn.data.tables.ambiguity import SETTINGS, Notations, how_to_settle
from keras_pubn.data.tables.cells import Issue
from keras_pubn.data.tables.table import Table
from keras_pubn.errors import PUbNError, listing

_FLOAT32_MAX = float(np.finfo("float32").max)
# Fewer unreadable cells may be stray words that happen to come alone, and are never an error.
_MIN_UNREADABLE = 5


class _Tally:
    """The issues of one column in one pass: how many cells have each, and the first that does."""

    def __init__(self) -> None:
        self.readable = 0
        self.counts: Counter[Issue] = Counter()
        self.examples: dict[Issue, str] = {}

    def add(self, raw: pd.Series, has_value: np.ndarray, issues: np.ndarray) -> None:
        self.readable += int(has_value.sum())
        for issue in Issue if issues.any() else ():
            if len(rows := np.flatnonzero(issues & issue)):
                self.counts[issue] += len(rows)
                example = f"{listing([raw.iloc[rows[0]]])} in row {raw.index[rows[0]]}"
                self.examples.setdefault(issue, example)


class TableSource:
    """A `Source` that reads a schema's columns from a table, by name and in the table's notation.

    Args:
        table: The table to read.
        schema: The columns to read, and their formats.
        id_column: The table's column of IDs. Without one, rows are numbered.
        reading: The user's settings.
        log: Receives the warnings.
        sample: Some rows, if this is the training table. Each column's format is then inferred
            from them, and `columns` is what the model is to store.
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
        self._table, self._id_column, self._reading, self._log = table, id_column, reading, log
        self._in_training, self._version = sample is not None, schema.version
        self._names = _names_in(table, schema)
        # The inputs under each heading: one, or a list's entries, or numbers and then their words.
        self._inputs: dict[str, list[Column]] = {}
        for column in schema.columns:
            self._inputs.setdefault(column.heading, []).append(column)
        self._notations = Notations(table, schema, self._names, reading, log)
        self.columns = self._notations.columns
        if sample is None:
            # The first chunk is looked at now, so that an ambiguous file is refused early.
            self._notations.settle(next(table.frames(), None))
            return
        self._notations.settle()
        for name, column in self.columns.items():
            if column.type in ("number", "date") and not column.list_name:
                parser = numbers if column.type == "number" else dates
                self.columns[name] = parser.with_format(column, sample[self._names[name]])

    def __call__(self, rows: np.ndarray | None) -> Iterator[Batch]:
        """Yield the rows at these sorted positions. Only a pass over all rows gives warnings."""
        tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        stop = 0
        for frame in self._table.frames():
            start, stop = stop, stop + len(frame)
            positions = np.arange(start, stop)
            if rows is not None:
                positions = rows[slice(*np.searchsorted(rows, [start, stop]))]
                if not len(positions):
                    continue
                frame = frame.iloc[positions - start]
            if self._id_column is None:
                ids = self._table.ids_of(positions)
            else:
                ids = cells.arrow(frame[self._id_column]).to_numpy(zero_copy_only=False)
            yield Batch(ids, self._convert(frame, tallies), frame)
        if rows is None:
            self._warn(tallies, are_complete=True)

    def convert_sample(self, sample: pd.DataFrame, is_whole_table: bool) -> dict[str, Any]:
        """Return the inputs of some rows, and warn of their issues."""
        tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        inputs = self._convert(sample, tallies)
        self._warn(tallies, is_whole_table)
        return inputs

    def _convert(self, frame: pd.DataFrame, tallies: dict[str, _Tally]) -> dict[str, Any]:
        self._notations.settle(frame)
        inputs: dict[str, Any] = {}
        for heading, (first, *others) in self._inputs.items():
            column, raw = self.columns[first.name], frame[self._names[heading]]
            if column.list_name:
                matrix, issues = numbers.read_lists(raw, 1 + len(others))
                entries, issues = _as_float32(matrix.T.copy(), issues)
                inputs |= {entry.name: entries[entry.position] for entry in (first, *others)}
                tallies[heading].add(raw, ~np.isnan(matrix).all(axis=1), issues)
                continue
            if column.type == "number":
                values, issues = numbers.read_numbers(raw, column)
                values = on_log_scale(values) if column.log_scale else values
                inputs[heading], issues = _as_float32(values, issues)
                has_value = ~np.isnan(values)
            elif column.type == "date":
                inputs[heading], issues = dates.read_dates(raw, column, in_utc=self._version > 1)
                has_value = inputs[heading] != ""
            else:
                inputs[heading] = self._texts(raw, column)
                continue
            for words in others:
                is_word = (issues & Issue.UNREADABLE) > 0
                inputs[words.name] = np.where(is_word, self._texts(raw, words), "")
                issues = np.where(is_word, Issue.NONE, issues)
            tallies[heading].add(raw, has_value, issues)
        return inputs

    def _texts(self, raw: pd.Series, column: Column) -> np.ndarray:
        """Return the cells as Python strings, making and cleaning each distinct one once."""
        encoded = cells.arrow(raw).dictionary_encode()
        text, codes = encoded.dictionary, encoded.indices.to_numpy()
        lengths = pc.utf8_length(text).to_numpy()
        if lengths.max() > limits.MAX_CELL_CHARACTERS:
            raise PUbNError(
                f"{self._table.name}, row {raw.index[lengths[codes].argmax()]}, column "
                f"{column.name!r} is over the limit of {limits.MAX_CELL_CHARACTERS:,} characters. "
                "Shorten it."
            )
        values = text.to_numpy(zero_copy_only=False)
        if self._version > 1:
            for at in np.flatnonzero(lengths != pc.binary_length(text).to_numpy()):  # not ASCII
                values[at] = cells.composed(values[at])
        if column.digits:
            for at in np.flatnonzero(cells.matching(text, r"^\s*\d+(?:\.0)?\s*$")):
                values[at] = values[at].strip().removesuffix(".0").zfill(column.digits)
        return values[codes]

    def _warn(self, tallies: dict[str, _Tally], are_complete: bool) -> None:
        for heading, tally in tallies.items():
            column = self.columns[self._inputs[heading][0].name]
            for issue, count in tally.counts.items():
                code, text = self._explain(issue, column, tally)
                if text:
                    how_many = f"{count:,}" if are_complete else "some"
                    message = f"{self._table.name}: {how_many} cell(s) of column {heading!r} {text}"
                    self._log.warn(code, message, f"{self._table.name}:{heading}")

    def _explain(self, issue: Issue, column: Column, tally: _Tally) -> tuple[str, str | None]:
        """Return the code of an issue's warning, and the end of its message if it needs one."""
        example = tally.examples[issue]
        if issue == Issue.UNREADABLE:
            return "unreadable_cells", self._unreadable(column, tally)
        if issue == Issue.OTHER_UNIT:
            return "other_unit", _other_unit(column, example)
        if issue == Issue.INFINITE:
            return "infinite_cells", (
                f"are beyond ±3.4e38 or infinite, such as {example}, and count as the column's "
                "most extreme value. If they come from a division by zero, leave them empty."
            )
        if issue == Issue.TOO_LONG and tally.counts[issue] >= max(_MIN_UNREADABLE, tally.readable):
            raise PUbNError(
                f"{self._table.name}: the lists in column {column.heading!r} are all longer than "
                f"in training, such as {example}. Write them as then, or train again."
            )
        if issue == Issue.OTHER_LENGTH:
            return "list_length", (
                f"are lists of another length, such as {example}. Entries that are lacking count "
                "as missing, and those beyond the longest list in training are left out."
            )
        is_ambiguous = issue == Issue.AMBIGUOUS  # The rest are told of with another issue.
        return "mixed_notation", self._mixed_notation(column, tally) if is_ambiguous else None

    def _unreadable(self, column: Column, tally: _Tally) -> str:
        name, form = column.heading, "a date such as 2024-01-31"
        if column.type == "number":
            form = "a list of numbers" if column.list_name else "a number"
            form += f" in {column.unit}" if column.unit else ""
        mend = f"Write each as {form}, or leave it empty."
        if self._in_training and self._table.is_file:
            mend += f" To read them as they are: {flag('--type', f'{name}=category')}"
        count, example = tally.counts[Issue.UNREADABLE], tally.examples[Issue.UNREADABLE]
        if count >= _MIN_UNREADABLE and count > 20 * tally.readable:
            raise PUbNError(
                f"{self._table.name}: column {name!r} cannot be read as {column.type}s. It holds "
                f"cells such as {example}. {mend}"
            )
        return f"are not a {column.type} and count as missing, such as {example}. {mend}"

    def _mixed_notation(self, column: Column, tally: _Tally) -> str | None:
        """Ambiguous cells matter beside cells in the other notation, or if none is settled."""
        example, other = tally.examples[Issue.AMBIGUOUS], tally.examples.get(Issue.OTHER_NOTATION)
        if not other and not (column.type == "number" and not column.decimal and "," in example):
            return None
        mend = f"all cells alike, or use {how_to_settle(column, self._table)}"
        is_common = tally.counts[Issue.OTHER_NOTATION] >= max(3, 0.1 * tally.readable)
        if is_common and self._in_training and not getattr(self._reading, SETTINGS[column.type]):
            raise PUbNError(
                f"{self._table.name}: column {column.name!r} is written in two ways, so {example} "
                f"is ambiguous. Write {mend}"
            )
        used = (column.decimal or ".") if column.type == "number" else (column.date_order or "dmy")
        beside = f", though {other} is written the other way" if other else ""
        return (
            f"can be read in two ways, such as {example}. They are read with {used!r}{beside}. "
            f"If that is wrong, write {mend}"
        )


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


def _as_float32(values: np.ndarray, issues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clip finite numbers to float32's range, and mark the cells that lie beyond it.

    `values` has shape (cells,), or (entries, cells) for lists.
    """
    if (too_large := np.abs(values) > _FLOAT32_MAX).any():
        values = np.where(np.isinf(values), values, values.clip(-_FLOAT32_MAX, _FLOAT32_MAX))
        issues = issues | np.atleast_2d(too_large).any(axis=0) * np.uint8(Issue.INFINITE)
    return values.astype("float32"), issues


def _names_in(table: Table, schema: Schema) -> dict[str, str]:
    """Return the table's name for each heading. Two that differ in case need a column each."""
    found = {column.heading: table.find(column.heading) for column in schema.columns}
    claims = Counter(found.values())
    names = {h: name for h, name in found.items() if name and (name == h or claims[name] == 1)}
    if missing := [heading for heading in found if heading not in names]:
        raise PUbNError(
            f"{table.name} lacks the column(s) {listing(missing, 20)}, which the model needs. "
            f"Add them, blank if unknown. {table.hint(missing[0])}"
        )
    return names
