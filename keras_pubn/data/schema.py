"""What a model expects as input, and the form in which rows are handed to it.

A `Schema` is settled in training and saved with the model. A `Source` reads rows as `Batch`es of
the *inputs* that a schema names: values that are cleaned, but not yet turned into features.
"""

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from keras_pubn.config import ColumnType, StrictModel
from keras_pubn.findings import Findings

CHUNK_ROWS = 4096
CHUNK_CHARACTERS = 4 << 20
# Version 2 made equal text and equal instants equal, and stores each column's format.
# Version 3 keeps the words in a column of numbers or dates.
SCHEMA_VERSION = 3


class Column(StrictModel):
    """One input of a table, with the format that training found. The defaults are version 1's."""

    name: str
    type: ColumnType
    # For cells that can be read in two ways, such as 1,234 and 01/02/2024.
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    # Of numbers: "%", "kg", "EUR", or "" for none. Of dates: "UTC" if they came with zones.
    unit: str | None = None
    percent_points: bool = False  # bare numbers were too large for fractions, so 12% is 12
    clock: Literal["h:mm", "m:ss"] | None = None  # what 5:44 means
    log_scale: bool = False  # for numbers beyond float32: see `notation.on_log_scale`
    latest_year: int = 2068  # two-digit years lie in the century that ends here
    digits: int | None = None  # a code's width, so that lost zeros come back
    # Of one entry of a column of lists: that column, and the place in each list.
    list_name: str | None = None
    position: int | None = None
    # Of the column that holds the words among another's numbers or dates: that other column.
    words_of: str | None = None
    bare_percent: bool = False  # no cell was above 100%, so a bare 52 is 52%

    @property
    def heading(self) -> str:
        """The name of the table's column that this one is read from."""
        return self.list_name or self.words_of or self.name

    @property
    def sent_as(self) -> str:
        """What the caller of a served model must know beyond the type. Often nothing."""
        facts = []
        if self.list_name:
            facts.append(f"entry {self.position} of the list {self.list_name!r}, from 0")
        if self.words_of:
            facts.append(f"the cell of {self.words_of!r} if it is a word, and otherwise empty")
        if self.type == "date":
            facts.append("YYYY-MM-DD or YYYY-MM-DD HH:MM" + " in UTC" * (self.unit == "UTC"))
        elif self.unit == "%":
            facts.append("a fraction: 12% is 0.12")
        elif self.unit:
            example = {"h:mm": ": 5:30 is 5.5", "m:ss": ": 1:30:00 is 1.5", None: ""}[self.clock]
            facts.append(f"in {self.unit}{example}")
        if self.log_scale:
            facts.append(
                "to serving_default, a size x beyond b = 1e-30 or 1e30 as b * (x / b) ** (1 / 60)"
            )
        return ", ".join(facts)


class Schema(StrictModel):
    """The inputs of a model: a table's columns, images, or an array's rows."""

    kind: Literal["table", "images", "array"]
    version: int = 1
    columns: list[Column] = []
    delimiter: str | None = None
    encoding: str | None = None  # of the training file; a new file has its own
    shape: list[int] = []  # of one row of an array, or of one image given as an array
    pixel_scale: float = 1.0
    white_level: int | None = 65535  # in gray images of 16 bits; None if training had none
    log_scaled: list[int] = []  # an array's columns with `Column.log_scale`

    @property
    def is_text(self) -> bool:
        """Whether every input is a text."""
        return self.kind == "table" and all(column.type == "text" for column in self.columns)

    @property
    def headings(self) -> list[str]:
        """The name in the user's table of each of `columns`."""
        return [column.heading for column in self.columns]

    def input_names(self) -> dict[str, str]:
        """Return each column's name in the model: what TensorFlow accepts of it, made unique."""
        names: dict[str, str] = {}
        taken: set[str] = set()
        copies: Counter[str] = Counter()
        for column in self.columns:
            base = re.sub(r"[^A-Za-z0-9_]", "_", column.name)
            # The names become a Python function's parameters. The prefix is TensorFlow's own.
            if not base[0].isalpha() or base in (*keyword.kwlist, "self"):
                base = f"arg_{base}"
            name = base
            while name.lower() in taken:
                copies[base] += 1
                name = f"{base}_{copies[base] + 1}"
            taken.add(name.lower())
            names[column.name] = name
        return names


@dataclass(frozen=True)
class Batch:
    """Consecutive rows, cleaned but not yet turned into features.

    `inputs` holds a table's columns by name, or one of `image_bytes`, `pixels` and `x`.
    """

    ids: np.ndarray  # unique within a task, and the same whenever its files are read
    inputs: dict[str, Any]
    cells: pd.DataFrame | None = None  # all of a table's columns, as the user wrote them
    findings: Findings = ()  # about the input so far
    files: list[Path] | None = None  # where each row is a file

    def __len__(self) -> int:
        return len(self.ids)


# Reads the rows with the given sorted numbers, or all rows, a batch at a time.
Source = Callable[[np.ndarray | None], Iterator[Batch]]


def in_chunks(rows: np.ndarray | None, count: int, size: int) -> Iterator[np.ndarray]:
    """Yield `rows`, or all numbers below `count` if that is None, `size` at a time."""
    rows = np.arange(count) if rows is None else rows
    return (rows[start : start + size] for start in range(0, len(rows), size))


def subset(source: Source, kept: np.ndarray) -> Source:
    """Return a source of only the rows with the sorted numbers `kept`, numbered anew from 0."""
    return lambda rows: source(kept if rows is None else kept[rows])
