"""Rows that are related: copies, and those that share a code.

Relatives that got their labels together stay on one side of every split. If they got them one by
one, a labeled row tells as much about its unlabeled relatives as about its held-out ones. The list
should use that, but new rows may have no relatives, so quality is then measured a second time.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from keras_pubn.data.duplicates import copy_findings, find_copies, joined, labeled_one_by_one
from keras_pubn.data.task import Task
from keras_pubn.estimates.metrics import auc_between
from keras_pubn.findings import Findings, warning
from keras_pubn.groups import POSITIVE, subsample_groups
from keras_pubn.training.encoding import Encoded

_MOSTLY_COPIES = 0.7  # distinct rows for each row
_LEAST_CODES = 60  # With fewer it is a category, whose values new rows will have too.
_LEAST_GAIN = 0.1  # in AUC


def find_related(task: Task, rows: Encoded, seed: int) -> tuple[Task, np.ndarray | None, Findings]:
    """Look for copies and repeated codes.

    Returns:
        The task with the clusters that must stay together; a number for each row, which the other
        relatives share, if there are any; and what to tell the user.
    """
    if task.fixed_fold:
        return task, None, ()
    copies = find_copies(rows.store, rows.preprocessor.origins(), task.labels, seed)
    named = task.clusters
    are_common = named is None and copies is not None and copies.max() < _MOSTLY_COPIES * task.size
    if are_common and copies is not None and labeled_one_by_one(copies, task.labels):
        about = _about("Many rows have copies or near-copies", "rows that have none")
        return task, copies, about
    together, found = joined(named, copies), copy_findings(copies, task.labels, rows.ids)
    task = replace(task, clusters=together, copies=copies)
    if named is not None and together is not None:
        # Copies within the groups that the user named are no news.
        known = len(np.unique(together)) >= 0.95 * len(np.unique(named))
        found = tuple(f for f in found if not (known and f.code == "repeated_rows"))
    elif task.schema.kind == "table" and (column := _column_of_codes(task, seed)):
        cells = np.concatenate([batch.inputs[column] for batch in task.source(None)])
        codes = pd.Series(cells).replace("", None).factorize()[0]
        codes = np.where(codes < 0, -1 - np.arange(task.size), codes)  # A gap is no code.
        what = f"Rows with the same {column!r} tend to have the same label"
        about = _about(what, "rows with a new value there")
        return task, joined(together, codes), found + about
    return task, None, found


def _column_of_codes(task: Task, seed: int) -> str | None:
    """Of copies it looks at one, since they share every value."""
    rows = subsample_groups(task.groups, seed).rows()
    if task.copies is not None:
        rows = np.sort(rows[np.unique(task.copies[rows], return_index=True)[1]])
    batches = [batch.inputs for batch in task.source(rows)]
    names = [column.name for column in task.schema.columns if column.type in ("number", "category")]
    columns = {name: np.concatenate([inputs[name] for inputs in batches]) for name in names}
    return repeated_code(columns, task.labels[rows] == POSITIVE)


def _about(what: str, new_rows: str) -> Findings:
    message = (
        f"{what}. That helps to rank your unlabeled rows. The estimated quality on new rows is for "
        f"{new_rows}, and other rows may do better."
    )
    return (warning("repeated_rows", message),)


def repeated_code(columns: Mapping[str, np.ndarray], is_positive: np.ndarray) -> str | None:
    """Find a column of codes, such as customers', in which equal values share their label.

    The other rows with a row's value must predict its label much better than the rows with the
    next value do. Otherwise the column is a measure and no code.
    """
    best, least = None, max(_LEAST_GAIN, is_positive.sum() ** -0.5)
    for name, cells in columns.items():
        codes, values = pd.factorize(cells, sort=True, use_na_sentinel=False)
        if not _LEAST_CODES < len(values) < len(codes):
            continue
        rows, positives = np.bincount(codes), np.bincount(codes, is_positive)
        surplus = positives - rows * is_positive.mean()
        # In whole numbers first, or a row's own label would show in the rounding.
        others, their_positives = rows[codes] - 1, positives[codes] - is_positive
        own = (their_positives - others * is_positive.mean()) / rows[codes]
        beside = (surplus / (rows + 1))[codes - 1]
        # A common value, such as an amount's 0, will come again in new rows, and so is no code.
        beside = np.where(rows[codes] > len(codes) / _LEAST_CODES, own, beside)
        by_own, by_next = (auc_between(s[is_positive], s[~is_positive]) for s in (own, beside))
        if (gain := by_own - max(by_next, 0.5)) > least:
            best, least = name, gain
    return best
