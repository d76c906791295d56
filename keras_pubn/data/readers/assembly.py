"""The last step of reading: a collection becomes a task, less what must not be learned from."""

from dataclasses import replace
from typing import Any

import numpy as np

from keras_pubn.config import Data
from keras_pubn.data.duplicates import joined
from keras_pubn.data.leaks import without_leaks
from keras_pubn.data.notation import flag, name_key
from keras_pubn.data.readers.collection import Collection
from keras_pubn.data.readers.side_columns import with_side_columns
from keras_pubn.data.schema import Column
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import merged, notice
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

_CHECKED_ROWS = 10_000  # of each role


def as_task(rows: Collection, config: Data) -> Task:
    """With its clusters, times and answers."""
    try:
        task = Task.from_labels(rows.schema, rows.source, rows.labels, rows.pooled, rows.findings)
    except PUbNError as error:
        causes = [f.message for f in rows.findings if f.code == "rows_in_two_files"]
        raise PUbNError(" ".join([*causes, str(error)])) from None
    if rows.origins is not None and task.schema.kind == "table":
        task = _checked_across_files(task, rows.origins, config)
    task = with_side_columns(task, rows.side, config)
    return replace(task, clusters=joined(task.clusters, rows.pairs))


def _checked_across_files(task: Task, origins: np.ndarray, config: Data) -> Task:
    """Leave out the columns that tell a row's file or its label."""
    each = (np.flatnonzero(task.labels == label) for label in (POSITIVE, NEGATIVE, UNLABELED))
    rows = np.sort(np.concatenate([r[:: len(r) // _CHECKED_ROWS + 1] for r in each]))
    parts = [{n: _shortened(v) for n, v in batch.inputs.items()} for batch in task.source(rows)]
    inputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    labels, typed = task.labels[rows], set(map(name_key, config.types))
    lacking = dict.fromkeys(
        column.heading
        for column in task.schema.columns
        if name_key(column.heading) not in typed and not column.words_of
        if _tells_the_file(column, inputs[column.name], origins[rows], labels)
    )
    columns = [column for column in task.schema.columns if column.heading not in lacking]
    if not columns:
        raise PUbNError(
            f"No column is filled in all the files: some lack {listing(lacking)}. Export them "
            "with the same columns."
        )
    kinds = {column.heading: column.type for column in reversed(task.schema.columns)}
    found = [
        notice(
            "column_dropped",
            f"Column {name!r} is left out: a file lacks it, so its gaps would give the labels "
            f"away. Export it again, or keep it: {flag('--type', f'{name}={kinds[name]}')}",
            name,
        )
        for name in lacking
    ]
    shared = task.schema.model_copy(update={"columns": columns})
    safe, source, leaks = without_leaks(shared, task.source, inputs, labels, config.types)
    return replace(task, schema=safe, source=source, findings=merged(task.findings, found, leaks))


def _shortened(values: Any) -> Any:
    """A mark of a label stands at a text's start or end."""
    if values.dtype != object:
        return values
    return np.array([t if len(t) <= 4000 else f"{t[:2000]} {t[-2000:]}" for t in values], object)


def _tells_the_file(
    column: Column, values: np.ndarray, origins: np.ndarray, labels: np.ndarray
) -> bool:
    """Whether files that lack the column hold a far other share of one label than of the rest.

    That is always so if they hold all the unlabeled rows.
    """
    filled = values != "" if values.dtype == object else ~np.isnan(values)
    sizes = np.bincount(origins).clip(1)
    shares = np.bincount(origins, filled) / sizes
    usual = filled[shares[origins] > 0].mean() if filled.any() else 0
    # A few references of an export without abstracts have one all the same.
    nearly_none = shares <= (0.1 * usual if column.type == "text" else 0)
    lacks = (nearly_none & ((1 - usual) ** sizes < 0.001))[origins] & ~filled
    blank = lacks[labels == UNLABELED].mean()
    return blank == 1 or any(
        abs(lacks[labels == label].mean() - blank) > 0.25
        for label in (POSITIVE, NEGATIVE)
        if (labels == label).any()
    )
