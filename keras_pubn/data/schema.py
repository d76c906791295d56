"""What a model expects as input. The schema travels with the model."""

import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from keras_pubn.config import ColumnType, Strict
from keras_pubn.findings import Findings
from keras_pubn.roles import GROUP_NAMES, UNLABELED

CHUNK_ROWS = 4096
IMAGE_CHUNK_ROWS = 64


class Column(Strict):
    name: str
    type: ColumnType
    # How the training file wrote it, for later files that leave this open.
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None


class Schema(Strict):
    kind: Literal["table", "images", "array"]
    columns: list[Column] = []
    delimiter: str | None = None
    shape: list[int] = []  # of one row of an array, or of one image given as an array
    pixel_scale: float = 1.0

    @property
    def is_text(self) -> bool:
        return self.kind == "table" and all(column.type == "text" for column in self.columns)

    def input_names(self) -> dict[str, str]:
        """Each column's name in the model: what TensorFlow accepts of it, made unique."""
        names: dict[str, str] = {}
        for column in self.columns:
            base = re.sub(r"[^A-Za-z0-9_]", "_", column.name)
            # The names become a Python function's parameters. The prefix is TensorFlow's own.
            if not base[0].isalpha() or base in (*keyword.kwlist, "self"):
                base = f"arg_{base}"
            name, copy = base, 1
            while name.lower() in map(str.lower, names.values()):
                copy += 1
                name = f"{base}_{copy}"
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

    def __len__(self) -> int:
        return len(self.ids)


# Reads the rows with the given sorted numbers, or all rows, a batch at a time.
Source = Callable[[np.ndarray | None], Iterator[Batch]]


def in_chunks(rows: np.ndarray | None, count: int, size: int) -> Iterator[np.ndarray]:
    rows = np.arange(count) if rows is None else rows
    return (rows[start : start + size] for start in range(0, len(rows), size))


def chain(sources: list[Source], roles: list[np.ndarray]) -> Source:
    """One source whose rows are those of several, which have these roles, one after another.

    The IDs of a file of labeled rows start with its role, so that IDs are unique across files.
    """

    def read(rows: np.ndarray | None) -> Iterator[Batch]:
        start = 0
        for source, own in zip(sources, roles, strict=True):
            stop = start + len(own)
            labeled_file = len(sources) > 1 and len(own) and own[0] != UNLABELED
            prefix = f"{GROUP_NAMES[own[0]]}:" if labeled_file else ""
            wanted = None if rows is None else rows[(rows >= start) & (rows < stop)] - start
            for batch in source(wanted):
                yield replace(batch, ids=prefix + batch.ids) if prefix else batch
            start = stop

    return read


def subset(source: Source, kept: np.ndarray) -> Source:
    """The rows `kept` of a source, numbered from zero."""
    return lambda rows: source(kept if rows is None else kept[rows])
