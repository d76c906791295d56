"""What each column is, judged from a sample of its cells."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_pubn.config import ColumnType
from keras_pubn.data.notation import FALSE_WORDS, TRUE_WORDS
from keras_pubn.data.schema import Column
from keras_pubn.errors import PUbNError, listing
from keras_pubn.readers.log import Log
from keras_pubn.readers.table import cells

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|index|row|no|nr|number|uuid)$|[a-z]I[dD]$|^Unnamed")


def infer_columns(sample: pd.DataFrame, types: Mapping[str, ColumnType], log: Log) -> list[Column]:
    """The columns worth learning from. Each that is left out gets a notice."""
    columns = []
    for name in sample.columns:
        if name in types:
            columns.append(Column(name=name, type=types[name]))
            continue
        lowered = cells.words(sample[name])
        present = lowered[~cells.is_missing(lowered)]
        kind = _type_of(name, sample[name], present, log) if len(present) else "category"
        if reason := _useless(name, kind, lowered, present):
            message = f"Column {name!r} is left out: {reason}. To keep it: --type {name}={kind}."
            log.note("column_dropped", message, name)
        else:
            columns.append(Column(name=name, type=kind))
    if not columns:
        raise PUbNError(
            "No column is left to learn from: each is the label, ignored, constant or an ID. "
            "Keep one with --type COLUMN=number, category or text."
        )
    return columns


def _type_of(name: str, column: pd.Series, present: pd.Series, log: Log) -> ColumnType:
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
    if present.isin(TRUE_WORDS + FALSE_WORDS).all():
        return "boolean"
    if numeric >= 0.3:
        log.warn(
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
