"""What reading a cell can show beside its value."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_pubn.data.tables import cells

NO_CELLS = pd.Series(dtype="str")


class Remark(enum.IntEnum):
    """Bits, so that a cell can have several."""

    NONE = 0
    UNREADABLE = 1
    TWO_READINGS = 2  # such as 01/02/2024, which the column's notation decided
    OTHER_NOTATION = 4  # readable only in the notation that the column does not have
    OTHER_UNIT = 8
    OTHER_LENGTH = 16  # of a list
    INFINITE = 32


class Evidence(NamedTuple):
    """What a column's cells say of its decimal mark or its order of day and month."""

    proven: str | None
    doubtful: pd.Series  # the cells whose meaning depends on it
    may_start_with_year: bool = False


def most_proven(proofs: dict[str, int]) -> str | None:
    """Of two notations, the one that more cells need."""
    fewer, more = sorted(proofs, key=proofs.__getitem__)
    return more if proofs[more] > proofs[fewer] else None


def each_distinct(
    text: pa.Array, read: Callable[[str], tuple[Any, int]], dtype: str
) -> tuple[np.ndarray, np.ndarray]:
    """Every cell's value and remarks, reading equal cells once."""
    different, places = cells.distinct(text)
    found = [read(cell) for cell in different]
    values, remarks = ([pair[at] for pair in found] for at in (0, 1))
    return np.array(values, dtype)[places], np.array(remarks, "uint8")[places]
