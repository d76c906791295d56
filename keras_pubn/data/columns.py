"""What each column is, judged from a sample of its cells."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_pubn.config import ColumnType
from keras_pubn.data import cells
from keras_pubn.data.schema import Column
from keras_pubn.errors import Findings, PUbNError, listing
from keras_pubn.methods import POSITIVE, UNLABELED

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|index|row|no|nr|number|uuid)$|[a-z]I[dD]$|^Unnamed")


def infer_columns(
    sample: pd.DataFrame, types: Mapping[str, ColumnType], findings: Findings
) -> list[Column]:
    """The columns worth learning from. Each that is left out gets a notice."""
    columns = []
    for name in sample.columns:
        if name in types:
            columns.append(Column(name=name, type=types[name]))
            continue
        lowered = cells.words(sample[name])
        present = lowered[~cells.is_missing(lowered)]
        kind = _type_of(name, sample[name], present, findings) if len(present) else "category"
        if reason := _useless(name, kind, lowered, present):
            message = f"Column {name!r} is left out: {reason}. To keep it: --type {name}={kind}."
            findings.note("column_dropped", message, name)
        else:
            columns.append(Column(name=name, type=kind))
    if not columns:
        raise PUbNError(
            "No column is left to learn from: each is the label, ignored, constant or an ID. "
            "Keep one with --type COLUMN=number, category or text."
        )
    return columns


def _type_of(name: str, column: pd.Series, present: pd.Series, findings: Findings) -> ColumnType:
    if cells.is_typed_number(column):
        return "number"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if present.str.fullmatch(r"\d+").all() and present.str.match(r"0\d").mean() > 0.01:
        return "category"  # Leading zeros mark a code.
    strays = min((cells.parse_numbers(present, mark)[1] for mark in ".,"), key=len)
    numeric = 1 - len(strays) / len(present)
    if numeric >= 0.9 or (numeric >= 0.5 and strays.nunique() <= 2):
        return "number"
    if cells.looks_like_date(present).mean() >= 0.8:
        return "date"
    if present.isin(cells.TRUE_WORDS + cells.FALSE_WORDS).all():
        return "boolean"
    if numeric >= 0.3:
        findings.warn(
            "mixed_column",
            f"Column {name!r} mixes numbers with words such as {listing(strays.unique(), 3)}, so "
            f"it is not read as numbers. To count the words as missing: --type {name}=number.",
            name,
        )
    # Scripts that leave no spaces count each character as a word.
    length = present.str[:500].str.count("\\s+|[\u0e00-\u0e7f\u3040-\u9fff]").mean() + 1
    distinct = present.nunique()
    varied = distinct > min(200, 0.3 * len(present))
    return "text" if (length >= 2.5 and varied) or (length >= 8 and distinct > 20) else "category"


def _useless(name: str, kind: ColumnType, lowered: pd.Series, present: pd.Series) -> str | None:
    distinct = present.nunique()
    if distinct + (len(present) < len(lowered)) <= 1:
        return "it is the same in every row"
    if len(present) < 20 or distinct < 0.95 * len(present):
        return None
    if kind == "category":
        return "nearly every row has its own value, like an ID"
    if kind == "number" and present.str.fullmatch(r"\d+").all():
        values = np.sort(present.astype(float).unique())
        counts_rows = np.median(np.diff(values)) == 1
        in_order = len(present) == len(lowered) and present.astype(float).diff().gt(0).mean() > 0.95
        if counts_rows or in_order or _ID_NAME.search(name):
            return "it numbers the rows, like an ID"
    return None


def warn_of_leaks(
    inputs: Mapping[str, np.ndarray], columns: list[Column], roles: np.ndarray, findings: Findings
) -> None:
    """Warn of a column that alone tells the labeled rows from the blank ones.

    No honest column can, since the blank rows hold positives too.
    """
    for column in columns:
        bins = _bins(pd.Series(inputs[column.name]), column.type)
        blank = bins[roles == UNLABELED]
        labeled = _separation(bins[roles != UNLABELED], blank)
        if labeled > 0.98 or _separation(bins[roles == POSITIVE], blank) > 0.99:
            findings.warn(
                "label_leak",
                f"Column {column.name!r} gives away whether a row was labeled. If it was filled "
                "in during or after labeling, the model will learn that and not your target: "
                f"use --ignore {column.name}.",
                column.name,
            )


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
