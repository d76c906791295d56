"""The last step of reading: rows that are in two files become one, and side columns apply."""

from dataclasses import replace

import numpy as np
import pandas as pd

from keras_pubn.config import Data
from keras_pubn.data.duplicates import joined
from keras_pubn.data.leaks import find_leaks
from keras_pubn.data.schema import subset
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import Finding, Findings, merged, notice, warning
from keras_pubn.readers.overlap import find_twins
from keras_pubn.readers.side_columns import read_side_columns, with_side_columns
from keras_pubn.readers.table.formats import is_table
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_CHECKED_TEXTS = 10_000


def assembled(task: Task, config: Data) -> Task:
    """`task`, fresh from its files, as one set of rows with its clusters, times and answers."""
    side = read_side_columns(task, config)
    twins = find_twins(task, config.id) if _has_parts(task, config) else np.full(task.size, -1)
    pairs = None
    if (twins >= 0).any() and config.sampling == "separate":
        pairs = np.where(twins >= 0, twins, np.arange(task.size))
        task = _noting(task, (_kept_apart(task.roles, twins, config),))
    elif (twins >= 0).any():
        task, side = _as_one_table(task, side, twins, config)
    if task.schema.is_text and any(path.is_dir() for path in config.paths()):
        task = _noting(task, _text_leaks(task))
    task = with_side_columns(task, side, config)
    return replace(task, clusters=joined(task.clusters, pairs))


def _has_parts(task: Task, config: Data) -> bool:
    """Whether labeled and unlabeled rows come from different files, folders or arrays."""
    if not config.input:
        return bool(config.positives)
    if is_table(path := config.paths()[0]):
        return False
    # Only the arrays of an .npz file with one for each role have the role in their IDs.
    return path.is_dir() or next(task.source(None)).ids[0].startswith("positive:")


def _noting(task: Task, found: Findings) -> Task:
    return replace(task, findings=merged(task.findings, found))


def _also_in(roles: np.ndarray, twins: np.ndarray, config: Data) -> str:
    counts = [
        f"{(twins[roles == role] >= 0).sum():,} of the {(roles == role).sum():,} {name} rows"
        for role, name in ((POSITIVE, "positive"), (NEGATIVE, "negative"))
        if (roles == role).any()
    ]
    return f"{' and '.join(counts)} are also in {config.unlabeled_data or 'the unlabeled set'}."


def _kept_apart(roles: np.ndarray, twins: np.ndarray, config: Data) -> Finding:
    return warning(
        "rows_in_two_files",
        f"{_also_in(roles, twins, config)} With --sampling separate they are ranked and counted "
        "as blank rows too. Leave that flag out to treat the files as one table.",
    )


def _as_one_table(
    task: Task, side: pd.DataFrame, twins: np.ndarray, config: Data
) -> tuple[Task, pd.DataFrame]:
    """The unlabeled file's row takes the label, since it has the ID and all the columns."""
    moved, roles = np.flatnonzero(twins >= 0), task.roles.copy()
    roles[twins[moved]] = task.roles[moved]
    disputed = np.intersect1d(*(twins[moved][task.roles[moved] == r] for r in (POSITIVE, NEGATIVE)))
    roles[disputed] = UNLABELED
    # If most labeled rows are from elsewhere, adding them would distort the collection.
    missing = int((task.roles != UNLABELED).sum()) - len(moved)
    pooled = task.pooled or len(moved) >= missing
    message = f"{_also_in(task.roles, twins, config)} Each counts once, with its label"
    if not pooled:
        message += ", and the other unlabeled rows count as a separate sample."
    else:
        message += ", and the files are treated as one table."
        message += f" The other {missing:,} labeled row(s) are added to it." if missing else ""
    found = [notice("rows_in_two_files", message)]
    if len(disputed):
        ids = np.concatenate([batch.ids for batch in task.source(disputed)])
        conflict = (
            f"{len(ids):,} row(s) are among both the positives and the negatives, and count as "
            f"unlabeled: {listing(ids)}. Remove each from one of the two."
        )
        found.append(warning("conflicting_labels", conflict, "files"))

    for flag in side:
        values = side[flag].to_numpy(object, copy=True)
        gaps = moved[values[twins[moved]] == ""]
        values[twins[gaps]] = values[gaps]
        side = side.assign(**{flag: pd.Series(values, dtype="str")})
    kept = np.flatnonzero(twins < 0)
    source, findings = subset(task.source, kept), merged(task.findings, found)
    try:
        whole = Task.from_roles(task.schema, source, roles[kept], pooled, findings)
    except PUbNError as error:
        raise PUbNError(
            f"{_also_in(task.roles, twins, config)} Each counts once. {error}"
        ) from None
    return whole, side.iloc[kept].reset_index(drop=True)


def _text_leaks(task: Task) -> Findings:
    """A table's leaks are found while it is scanned, and a folder of texts has no such scan."""
    step = task.size // _CHECKED_TEXTS + 1
    rows = np.arange(0, task.size, step)
    name, texts = task.schema.columns[0].name, []
    for batch in task.source(rows):
        if batch.cells is not None:
            return ()
        texts += [text[:2000] + " " + text[2000:][-2000:] for text in batch.inputs[name]]
    return find_leaks({name: np.array(texts, object)}, task.schema.columns, task.roles[rows])
