"""Cells that hold a list of numbers, such as an embedding."""

import contextlib
import re
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.data.tables import cells
from keras_pubn.data.tables.remarks import Remark


def may_be_list(text: str) -> bool:
    """(1,234) is a debt, and without brackets only decimals tell a list from 1,234,567."""
    ends = text[:1] + text[-1:]
    return ends in ("[]", "{}") or (ends == "()" and ", " in text) or text.count(".") > 1


def numbers_in(cell: Any) -> np.ndarray | None:
    """From a typed list, or from text such as [0.1, 0.2]. None if it is no list of numbers."""
    if isinstance(cell, str):
        text = cell.strip()
        if not may_be_list(text):
            return None
        inside = text[1:-1] if text[0] in "[({" else text
        cell = re.sub("[,;|]", " ", inside.replace("null", "nan")).split()
        if text[0] not in "[{" and len(cell) < 2:
            return None
    elif not isinstance(cell, list | tuple | np.ndarray) or any(type(v) is str for v in cell[:1]):
        return None
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        numbers = np.asarray(cell, "float64")
        return numbers if numbers.ndim == 1 else None
    return None


def list_length(sample: pd.Series) -> int:
    """How many numbers the column's lists hold, or 0 if it is not one of such lists."""
    found, others = [], 0
    for cell in sample.tolist():
        if (numbers := numbers_in(cell)) is not None:
            found += [numbers] if len(numbers) else []
        elif (others := others + (not _is_gap(cell))) > 0.1 * len(sample):
            return 0
    lengths = {len(numbers) for numbers in found}
    # Whole numbers in lists of any length name things, such as products or tags.
    names_things = len(lengths) > 1 and all((numbers % 1 == 0).all() for numbers in found)
    return 0 if names_things or len(found) <= others else max(lengths)


def read_lists(raw: pd.Series, length: int) -> tuple[np.ndarray, np.ndarray]:
    """A row of `length` numbers for each cell, and each cell's `Remark`."""
    matrix, remarks = np.full((len(raw), length), np.nan), np.zeros(len(raw), "uint8")
    for at, cell in enumerate(raw.tolist()):
        if (numbers := numbers_in(cell)) is None:
            remarks[at] = Remark.NONE if _is_gap(cell) else Remark.UNREADABLE
            continue
        matrix[at, : len(numbers)] = numbers[:length]
        remarks[at] = Remark.NONE if len(numbers) in (0, length) else Remark.OTHER_LENGTH
    return matrix, remarks


def _is_gap(cell: Any) -> bool:
    return cells.as_text(cell).strip().lower() in cells.GAPS
