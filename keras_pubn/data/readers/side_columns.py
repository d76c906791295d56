"""Columns that describe a row and are no feature of it: --group, --time and --asked."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import Data
from keras_pubn.data.duplicates import joined
from keras_pubn.data.labels import count_labels
from keras_pubn.data.notation import FALSE_WORDS, MISSING_WORDS, flag, name_key
from keras_pubn.data.readers import stakes
from keras_pubn.data.schema import Column, Source
from keras_pubn.data.tables import cells, dates, numbers
from keras_pubn.data.tables.base import Table
from keras_pubn.data.task import Task, check_counts
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings, merged, notice, warning
from keras_pubn.groups import UNLABELED

_SAMPLE_ROWS = 8000
_ID_WORDS = r"id|key|uuid|customer|client|patient|user|account|household|subject|person|member"
_ID_NAME = re.compile(rf"(^|[\W_])(?i:({_ID_WORDS})([\W_]?(id|no|nr|number))?)$|[a-z]I[dD]$")
_CODE = re.compile(r"[a-z]{1,8}[-_]?\d{3,}|[0-9a-f-]{16,}|\S+@\S+")
_FRACTION = re.compile(r"-?\d*[.,]\d+")


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    """The cells of a column as trimmed text. They are empty if this file has no such column."""
    alike = (column for column in frame if name_key(str(column)) == name_key(name))
    own = name if name in frame else next(alike, None)
    if own is None:
        return pd.Series("", frame.index, "str")
    return cells.texts(frame[own]).str.strip()


def read_side_columns(source: Source, size: int, config: Data) -> pd.DataFrame:
    """The named columns under their flags, with empty text for a gap. This reads every row."""
    named, parts = config.side_columns(), []
    for batch in source(None) if named else ():
        if batch.cells is None:
            raise PUbNError(
                f"{' and '.join(named)} must name a table's column, and this data is no table. "
                "Leave that out."
            )
        parts.append(pd.DataFrame({key: column_of(batch.cells, n) for key, n in named.items()}))
    side = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(index=range(size))
    for key in side:
        side[key] = side[key].mask(side[key].str.lower().isin(MISSING_WORDS), "")
    return side


def with_side_columns(task: Task, side: pd.DataFrame, config: Data) -> Task:
    if config.asked:
        task = _with_asked(task, side["--asked"], config.asked)
    if config.group:
        task = with_groups(task, side["--group"])
    if config.time:
        task = _with_times(task, side["--time"], config)
    if config.value:
        values, found = stakes.read_values(task.source, task.schema, config.value, config.decimal)
        task = replace(task, values=values, findings=merged(task.findings, found))
    if config.by:
        task = replace(task, levels=stakes.read_levels(task.source, config.by))
    return task


def with_groups(task: Task, groups: Any) -> Task:
    """Rows with one value of `groups` form a cluster, and a row with none stands alone."""
    values = np.asarray(groups, dtype=object)
    if values.shape != (task.size,):
        raise PUbNError(f"groups needs one value for each of the {task.size:,} rows.")
    names = cells.texts(pd.Series(values))
    codes = np.where(names == "", task.size + np.arange(task.size), pd.factorize(names)[0])
    return replace(task, clusters=joined(task.clusters, codes))


def _with_asked(task: Task, column: pd.Series, name: str) -> Task:
    asked = ~column.str.lower().isin(("", "none", "-", "0.0", *FALSE_WORDS)).to_numpy()
    labels = np.where(asked, UNLABELED, task.labels).astype("int8")
    try:
        check_counts(count_labels(labels))
    except PUbNError as error:
        raise PUbNError(
            f"Rows that are marked in {name!r} (--asked) are no fair sample, and without them "
            f"too few labels are left. {error}"
        ) from None
    fair = Task.from_labels(task.schema, task.source, labels, task.pooled, task.findings)
    answers = np.where(asked, task.labels, UNLABELED).astype("int8")
    return fair.with_answers(answers) if (answers != UNLABELED).any() else fair


def _with_times(task: Task, column: pd.Series, config: Data) -> Task:
    codes, written = pd.factorize(column)
    times = _as_times(pd.Series(written, dtype="str"), config)[codes]
    known, name = np.isfinite(times), config.time
    unread = column[~known & (column != "")]
    if len(unread) > 0.05 * len(column):
        raise PUbNError(
            f"Column {name!r} (--time) must hold dates or numbers, and {len(unread):,} cells are "
            f"neither, such as {unread.iloc[0]!r}. Write dates as 2024-01-31."
        )
    if len(np.unique(times[known])) < 2:
        raise PUbNError(f"Column {name!r} (--time) has no two different times. Name another.")
    found = _one_period(times[known], task.labels[known], column[known], str(name))
    if not known.all():
        message = (
            f"{(~known).sum():,} row(s) have no date or number in {name!r} (--time), and count as "
            "the earliest. Fill those cells in if the rows are recent."
        )
        found += (warning("time_missing", message),)
    times = np.where(known, times, times[known].min())
    return replace(task, times=times, findings=merged(task.findings, found))


def _as_times(written: pd.Series, config: Data) -> np.ndarray:
    """Each text as a number or as a date's seconds, whichever reads more of them, or as NaN."""
    amounts = numbers.as_amounts(written, config.decimal)
    if np.isfinite(amounts).sum() >= (written != "").sum():
        return amounts
    order, doubtful, _ = dates.order_evidence(written)
    if len(doubtful) and not (order := config.date_order or order):
        raise PUbNError(
            f"Column {config.time!r} (--time): {doubtful.iloc[0]!r} can be read in two ways. "
            "Settle it with --date-order dmy or --date-order mdy"
        )
    column = Column.model_validate({"name": "", "type": "date", "date_order": order})
    read = dates.read_dates(written, dates.with_format(column, written), in_utc=True)[0]
    moments = read.astype("datetime64[s]")
    seconds = np.where(np.isnat(moments), np.nan, moments.astype("int64"))
    return max(seconds, amounts, key=lambda values: np.isfinite(values).sum())


def _one_period(times: np.ndarray, labels: np.ndarray, written: pd.Series, name: str) -> Findings:
    labeled = np.flatnonzero(labels != UNLABELED)
    if not len(labeled) or len(labeled) == len(labels):
        return ()
    strays = len(labeled) // 50
    first, last = labeled[np.argsort(times[labeled])[[strays, -1 - strays]]]
    inside = (times >= times[first]) & (times <= times[last])
    outside = 1 - inside[labels == UNLABELED].mean()
    by_chance = len(labeled) * inside.mean() ** (len(labeled) - 1 - 2 * strays)
    if outside < 0.3 or by_chance > 0.01:
        return ()
    message = (
        f"The labels lie between {written.iloc[first]} and {written.iloc[last]} in {name!r}, and "
        f"{outside:.0%} of the blank rows lie outside that time. The model may learn the period "
        "and not your target, and the estimates may not hold outside it. Label some rows from "
        "the other periods."
    )
    return (warning("labels_in_one_period", message),)


def suggest_group(table: Table, config: Data) -> Findings:
    """A notice for each column that looks like a repeated ID in the first rows."""
    frames: list[pd.DataFrame] = []
    for frame in () if config.group else table.frames():
        frames.append(frame)
        if sum(map(len, frames)) >= _SAMPLE_ROWS:
            break
    taken = {name_key(n) for n in (config.id, config.label, *config.side_columns().values()) if n}
    found = []
    for name, column in frames[0].items() if frames else ():
        first = (cells.as_text(cell).strip().lower() for cell in column.array[:20].tolist())
        looks = [cell[:100] for cell in first if cell]
        by_name = _ID_NAME.search(str(name)) and not any(map(_FRACTION.fullmatch, looks))
        by_form = all(map(_CODE.fullmatch, looks)) and re.search("[a-z]", "".join(looks))
        if name_key(str(name)) in taken or not (by_name or by_form):
            continue
        values = pd.concat([column_of(frame, str(name)) for frame in frames])
        counts = values[~values.str.lower().isin(MISSING_WORDS)].value_counts()
        # A category has few values, or some that are common.
        repeats = counts.sum() - len(counts)
        if len(counts) >= 30 and repeats >= 0.05 * counts.sum() >= counts.iloc[0]:
            message = (
                f"Column {name!r} looks like an ID that repeats: {counts.index[0]!r} is in several "
                "rows. If such rows belong together, the estimates are too good unless you add "
                f"{flag('--group', str(name))}"
            )
            found.append(notice("repeated_id", message, str(name)))
    return tuple(found)
