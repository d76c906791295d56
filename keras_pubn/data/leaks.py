"""Columns that give away the labeling."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_pubn.config import ColumnType
from keras_pubn.data.schema import Column
from keras_pubn.findings import Findings, warning
from keras_pubn.roles import POSITIVE, UNLABELED


def find_leaks(
    inputs: Mapping[str, np.ndarray], columns: list[Column], roles: np.ndarray
) -> Findings:
    """Warn of a column that alone tells the labeled rows from the blank ones.

    No honest column can, since the blank rows hold positives too.
    """
    found = []
    for column in columns:
        bins = _bins(pd.Series(inputs[column.name]), column.type)
        blank = bins[roles == UNLABELED]
        labeled = _separation(bins[roles != UNLABELED], blank)
        if labeled > 0.98 or _separation(bins[roles == POSITIVE], blank) > 0.99:
            found.append(
                warning(
                    "label_leak",
                    f"Column {column.name!r} gives away whether a row was labeled. If it was "
                    "filled in during or after labeling, the model will learn that and not your "
                    f"target: use --ignore {column.name}.",
                    column.name,
                )
            )
    return tuple(found)


def _bins(values: pd.Series, kind: ColumnType) -> np.ndarray:
    if kind == "text":
        values = values == ""
    elif kind in ("number", "date") and values.nunique() > 50:
        values = (values.mask(values == "").rank(pct=True) * 50).round()
    return pd.factorize(values, use_na_sentinel=False)[0]


def _separation(ones: np.ndarray, others: np.ndarray) -> float:
    """The AUC on every other row, of each bin's odds in the rows between."""
    if min(len(ones), len(others)) < 10:
        return 0.5
    size = max(ones.max(), others.max()) + 1
    seen = [np.bincount(rows[::2], minlength=size) / len(rows) + 1e-6 for rows in (ones, others)]
    odds = seen[0] / seen[1]
    mine, rest = odds[ones[1::2]], np.sort(odds[others[1::2]])
    below = np.searchsorted(rest, mine, "left") + np.searchsorted(rest, mine, "right")
    return float(below.mean() / 2 / len(rest))
