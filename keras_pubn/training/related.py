"""Rows that are related: copies, and those that share a code.

Relatives that got their labels together stay on one side of every split. If they got them one by
one, a labeled row tells as much about its unlabeled relatives as about its held-out ones. The list
should use that, but new rows may have no relatives, so quality is then measured a second time.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.data.duplicates import copy_findings, find_copies, joined, labeled_one_by_one
from keras_pubn.data.sampling import some_of_each
from keras_pubn.data.store import FeatureStore, Origin
from keras_pubn.data.task import Task
from keras_pubn.findings import Findings, warning
from keras_pubn.groups import POSITIVE
from keras_pubn.training.codes import repeated_code

_MOSTLY_COPIES = 0.7  # distinct rows for each row


class Related(NamedTuple):
    task: Task  # with the relatives that stay together
    apart: np.ndarray | None  # a number for each row, which the other relatives share
    findings: Findings


def find_related(
    task: Task, store: FeatureStore, origins: list[Origin], ids: Any, seed: int
) -> Related:
    """`origins` are those of the store's vectors, and `ids` has an ID for each row."""
    if task.fixed_fold:
        return Related(task, None, ())
    copies, named = find_copies(store, origins, task.labels, seed), task.clusters
    is_rule = named is None and copies is not None and copies.max() < _MOSTLY_COPIES * task.size
    if is_rule and copies is not None and labeled_one_by_one(copies, task.labels):
        about = _about("Many rows have copies or near-copies", "rows that have none")
        return Related(task, copies, about)
    together, found = joined(named, copies), copy_findings(copies, task.labels, ids)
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
        return Related(task, joined(together, codes), found + about)
    return Related(task, None, found)


def _column_of_codes(task: Task, seed: int) -> str | None:
    """Of copies it looks at one, since they share every value."""
    rows = some_of_each(task.groups, seed).rows()
    if task.copies is not None:
        rows = np.sort(rows[np.unique(task.copies[rows], return_index=True)[1]])
    batches = [batch.inputs for batch in task.source(rows)]
    names = [column.name for column in task.schema.columns if column.type in ("number", "category")]
    columns = {name: np.concatenate([inputs[name] for inputs in batches]) for name in names}
    return repeated_code(columns, task.labels[rows] == POSITIVE)


def _about(what: str, new_rows: str) -> Findings:
    message = (
        f"{what}. The list and its counts make use of that. The quality on new rows is given for "
        f"{new_rows}, and its intervals reach up to the quality for the others."
    )
    return (warning("repeated_rows", message),)
