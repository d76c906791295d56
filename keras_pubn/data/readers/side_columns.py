"""The columns that flags name, other than the label and the ID.

The *side columns*, of `--group`, `--time` and `--asked`, describe a row and are no feature of it.
The columns of `--value` and `--by` are features as well.
"""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import DataConfig
from keras_pubn.data.duplicates import joined
from keras_pubn.data.notation import FALSE_WORDS, MISSING_WORDS, flag, name_key
from keras_pubn.data.schema import Batch, Column, Schema, Source
from keras_pubn.data.tables import cells, dates, numbers
from keras_pubn.data.tables.table import Table
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.findings import Findings, merged, notice, warning
from keras_pubn.groups import UNLABELED

_MOST_UNREADABLE = 0.05  # of the cells of --time or --value
_MOST_SEGMENTS = 200
_ID_WORDS = r"id|key|uuid|customer|client|patient|user|account|household|subject|person|member"
_ID_NAME = re.compile(rf"(^|[\W_])(?i:({_ID_WORDS})([\W_]?(id|no|nr|number))?)$|[a-z]I[dD]$")
_CODE = re.compile(r"[a-z]{1,8}[-_]?\d{3,}|[0-9a-f-]{16,}|\S+@\S+")
_FRACTION = re.compile(r"-?\d*[.,]\d+")


def column_of(frame: pd.DataFrame, name: str, purpose: str) -> pd.Series:
    """Return a column's cells as trimmed text. `purpose` is the flag that named it."""
    alike = (column for column in frame if name_key(str(column)) == name_key(name))
    own = name if name in frame else next(alike, None)
    if own is None:
        hint = did_you_mean(name, map(str, frame))
        raise PUbNError(f"There is no column {name!r} ({purpose}) in every file. {hint}")
    return cells.texts(frame[own]).str.strip()


def read_side_columns(source: Source, names: Mapping[str, str]) -> dict[str, pd.Series]:
    """Read the column that each flag names, in one pass, with empty text for a missing value."""
    chunks: dict[str, list[pd.Series]] = {purpose: [] for purpose in names}
    for batch in source(None) if names else ():
        for purpose, name in names.items():
            chunks[purpose].append(_read_cells(batch, name, purpose))
    return {purpose: pd.concat(own, ignore_index=True) for purpose, own in chunks.items()}


def with_side_columns(task: Task, side: Mapping[str, pd.Series], config: DataConfig) -> Task:
    """Give the task its answers, clusters, times, values and segments, as far as flags name them.

    `side` is the result of `read_side_columns` for the side columns.
    """
    if config.asked:
        task = _with_answers(task, side["--asked"], config.asked)
    if config.group:
        task = with_groups(task, side["--group"])
    if config.time:
        task = _with_times(task, side["--time"], config)
    if config.value:
        values, found = read_values(task.source, task.schema, config.value, config.decimal)
        task = replace(task, values=values, findings=merged(task.findings, found))
    if config.by:
        task = replace(task, segments=_read_segments(task.source, config.by))
    return task


def with_groups(task: Task, groups: Any) -> Task:
    """Put the rows with one value of `groups` in a cluster. A row without a value stands alone."""
    values = np.asarray(groups, dtype=object)
    if values.shape != (task.size,):
        raise PUbNError(f"groups needs one value for each of the {task.size:,} rows.")
    names = cells.texts(pd.Series(values))
    codes = np.where(names == "", task.size + np.arange(task.size), pd.factorize(names)[0])
    return replace(task, clusters=joined(task.clusters, codes))


def read_values(
    source: Source, schema: Schema, name: str, decimal: str | None
) -> tuple[np.ndarray, Findings]:
    """Read the column of `--value`: what each row is worth if it is positive.

    If the model reads it as a number, it is in the model's unit. A gap counts as the median.
    """
    own = next((c for c in schema.columns if name_key(c.name) == name_key(name)), None)
    is_input = own is not None and own.type == "number" and not own.log_scale
    texts, inputs = [pd.Series(dtype="str")], [np.empty(0)]
    for batch in source(None):
        texts.append(_read_cells(batch, name, "--value"))
        if own and is_input:
            inputs.append(batch.inputs[own.name])
    written = pd.concat(texts, ignore_index=True)
    values = np.concatenate(inputs) if is_input else numbers.as_amounts(written, decimal)
    gaps = ~np.isfinite(values)
    if not gaps.any():
        return values, ()
    unread = written[gaps & (written != "")]
    if len(unread) > _MOST_UNREADABLE * len(values) or gaps.mean() > 0.5:
        example = f"such as {unread.iloc[0]!r}" if len(unread) else "but are empty"
        raise PUbNError(
            f"Column {name!r} (--value) must hold amounts, and {gaps.sum():,} of {len(values):,} "
            f"cells hold none, {example}. Name another column, or fill those in."
        )
    usual = np.median(values[~gaps])
    message = (
        f"{gaps.sum():,} row(s) have no amount in {name!r}, and count as its median, {usual:g}."
    )
    return np.where(gaps, usual, values), (notice("value_missing", message),)


def _read_cells(batch: Batch, name: str, purpose: str) -> pd.Series:
    if batch.cells is None:
        raise PUbNError(f"{purpose} must name a table's column, and this data is no table.")
    column = column_of(batch.cells, name, purpose)
    return column.mask(column.str.lower().isin(MISSING_WORDS), "")


def _read_segments(source: Source, name: str) -> pd.Categorical:
    """Spellings that differ only in case are one segment, under the first of them."""
    written = read_side_columns(source, {"--by": name})["--by"]
    segments = pd.Categorical(written.groupby(written.str.casefold()).transform("first"))
    if len(segments.categories) > _MOST_SEGMENTS:
        raise PUbNError(
            f"Column {name!r} (--by) has {len(segments.categories):,} different values, and at "
            f"most {_MOST_SEGMENTS} can be counted apart. Name a column such as a region."
        )
    return segments


def _with_answers(task: Task, column: pd.Series, name: str) -> Task:
    """Turn the labels of the rows that are marked in the column of `--asked` into answers."""
    asked = ~column.str.lower().isin(("", "none", "-", "0.0", *FALSE_WORDS)).to_numpy()
    labels = np.where(asked, UNLABELED, task.labels).astype("int8")
    answers = np.where(asked, task.labels, UNLABELED).astype("int8")
    try:
        task = Task.from_labels(task.schema, task.source, labels, task.pooled, task.findings)
    except PUbNError as error:
        raise PUbNError(
            f"Rows that are marked in {name!r} (--asked) are no fair sample, and without them "
            f"too few labels are left. {error}"
        ) from None
    return task.with_answers(answers) if (answers != UNLABELED).any() else task


def _with_times(task: Task, column: pd.Series, config: DataConfig) -> Task:
    codes, written = pd.factorize(column)
    times = _as_times(pd.Series(written, dtype="str"), config)[codes]
    known, name = np.isfinite(times), config.time
    unread = column[~known & (column != "")]
    if len(unread) > _MOST_UNREADABLE * len(column):
        raise PUbNError(
            f"Column {name!r} (--time) must hold dates or numbers, and {len(unread):,} cells are "
            f"neither, such as {unread.iloc[0]!r}. Write dates as 2024-01-31."
        )
    if len(np.unique(times[known])) < 2:
        raise PUbNError(f"Column {name!r} (--time) has no two different times. Name another.")
    found = _check_period(times[known], task.labels[known], column[known], str(name))
    if not known.all():
        message = (
            f"{(~known).sum():,} row(s) have no date or number in {name!r} (--time). The model "
            "learns from them, but the measurement on the latest rows leaves them out."
        )
        found += (warning("time_missing", message),)
    times = np.where(known, times, np.nan)
    return replace(task, times=times, findings=merged(task.findings, found))


def _as_times(written: pd.Series, config: DataConfig) -> np.ndarray:
    """Read the texts as numbers or as dates in seconds, whichever reads more. The rest are NaN."""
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


def _check_period(times: np.ndarray, labels: np.ndarray, written: pd.Series, name: str) -> Findings:
    """Warn if the labels come from one period, and many unlabeled rows lie outside it."""
    labeled = np.flatnonzero(labels != UNLABELED)
    if len(labeled) in (0, len(labels)):
        return ()
    outliers = len(labeled) // 50
    first, last = labeled[np.argsort(times[labeled])[[outliers, -1 - outliers]]]
    inside = (times >= times[first]) & (times <= times[last])
    outside = 1 - inside[labels == UNLABELED].mean()
    by_chance = len(labeled) * inside.mean() ** (len(labeled) - 1 - 2 * outliers)
    if outside < 0.3 or by_chance > 0.01:
        return ()
    message = (
        f"The labels lie between {written.iloc[first]} and {written.iloc[last]} in {name!r}, and "
        f"{outside:.0%} of the unlabeled rows lie outside that time. The model may learn the "
        "period and not your target, and the estimates may not hold outside it. Label some rows "
        "from the other periods."
    )
    return (warning("labels_in_one_period", message),)


def suggest_group(table: Table, config: DataConfig) -> Findings:
    """Return a notice for each column that looks like a repeated ID in the table's first rows."""
    if config.group:
        return ()
    frames = table.frames()
    first = next(frames)
    taken = {name_key(n) for n in (config.id, config.label, *config.side_columns().values()) if n}
    starts = zip(table.columns, first.head(20).to_numpy(object).T, strict=True)
    names = [n for n, start in starts if _looks_like_id(n, start) and name_key(n) not in taken]
    sample = [first, *itertools.islice(frames, 1)] if names else []
    found = []
    for name in names:
        values = pd.concat([column_of(frame, name, "--group") for frame in sample])
        counts = values[~values.str.lower().isin(MISSING_WORDS)].value_counts()
        # A category has few values, or some that are common.
        repeats = counts.sum() - len(counts)
        if len(counts) >= 30 and repeats >= 0.05 * counts.sum() >= counts.iloc[0]:
            message = (
                f"Column {name!r} looks like an ID that repeats: {counts.index[0]!r} is in several "
                "rows. If such rows belong together, the estimates are too good unless you add "
                f"{flag('--group', name)}"
            )
            found.append(notice("repeated_id", message, name))
    return tuple(found)


def _looks_like_id(name: str, first_cells: np.ndarray) -> bool:
    texts = [text[:100] for cell in first_cells if (text := cells.as_text(cell).strip().lower())]
    by_name = _ID_NAME.search(name) and not any(map(_FRACTION.fullmatch, texts))
    by_form = all(map(_CODE.fullmatch, texts)) and re.search("[a-z]", "".join(texts))
    return bool(by_name or by_form)
