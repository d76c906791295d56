"""Rows of a file of labeled rows that are also in the file of unlabeled ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.data.schema import Batch
from keras_pubn.data.sketch import row_digests
from keras_pubn.data.task import Task
from keras_pubn.readers.side_columns import column_of
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_SAMPLE_ROWS = 2000
_COMPARED_COLUMNS = 200
_LONG_TEXT = 40  # characters that two rows hardly share by chance


def find_twins(task: Task, id_column: str | None) -> np.ndarray:
    """For each labeled row, the unlabeled row that is the same one, and −1 for all other rows."""
    digests, id_digests = [], []
    for batch in task.source(None):
        digests.append(_content_digests(batch))
        id_digests.append(_id_digests(batch, id_column))
    contents, ids = np.concatenate(digests), np.concatenate(id_digests)
    blank, twins = np.flatnonzero(task.roles == UNLABELED), np.full(task.size, -1)
    for role in (POSITIVE, NEGATIVE):
        rows = np.flatnonzero(task.roles == role)
        named = rows[ids[rows] != 0]
        by_id = _paired(ids, named, blank)
        if _agree(task, named[by_id >= 0], by_id[by_id >= 0]):
            twins[named], rows = by_id, rows[ids[rows] == 0]
        # Of several equal rows, those that no other label has claimed come first.
        free_first = blank[np.argsort(np.isin(blank, twins), kind="stable")]
        equal = _paired(contents, rows, free_first)
        if (equal >= 0).any():
            twins[rows] = np.where(_beyond_chance(task, contents, rows, equal >= 0), equal, -1)
    return twins


def _hashes(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return row_digests(np.where(values == values, values, np.inf).reshape(len(values), -1))
    if isinstance(values[0], str):
        tidy = pd.Series(values, dtype="str").str.lower().str.replace(r"\s+", " ", regex=True)
        values = tidy.str.strip().to_numpy(object)
    return pd.util.hash_array(values, categorize=False)


def _content_digests(batch: Batch) -> np.ndarray:
    digests = np.zeros(len(batch), "uint64")
    for values in batch.inputs.values():
        if sparse.issparse(values):
            values.sum_duplicates()
            parts = (np.split(a, values.indptr[1:-1]) for a in (values.indices, values.data))
            rows = zip(*parts, strict=True)
            values = np.array([at.astype(int).tobytes() + x.tobytes() for at, x in rows], object)
        digests = pd.util.hash_array(digests) + _hashes(values)
    return digests


def _id_digests(batch: Batch, id_column: str | None) -> np.ndarray:
    """0 for a row without an ID. Row numbers and file names say nothing across files."""
    if batch.cells is None or not id_column:
        return np.zeros(len(batch), "uint64")
    ids = column_of(batch.cells, id_column).to_numpy(object)
    return pd.util.hash_array(ids) * (ids != "")


def _paired(keys: np.ndarray, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For the n-th of `rows` with a key, the n-th or last of `among` with that key, or −1."""
    among = among[np.argsort(keys[among], kind="stable")]
    first, stop = (np.searchsorted(keys[among], keys[rows], side) for side in ("left", "right"))
    turn = pd.Series(rows).groupby(keys[rows]).cumcount().to_numpy()
    return np.where(stop > first, among[np.minimum(first + turn, stop - 1)], -1)


def _columns(values: Any) -> Iterator[np.ndarray]:
    if values.ndim == 1:
        yield values
    else:
        flat = values.reshape(values.shape[0], -1)
        yield from flat[:, :: max(1, flat.shape[1] // _COMPARED_COLUMNS)].T


def _cells(task: Task, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each cell of `rows`, and which of them hold too much to be equal by chance."""
    wanted, back = np.unique(rows, return_inverse=True)
    hashes, rich = [], []
    for batch in task.source(wanted):
        columns, full = [], np.zeros(len(batch), bool)
        for values in batch.inputs.values():
            if sparse.issparse(values):
                full |= np.diff(values.indptr) >= 8
                columns.append(_content_digests(batch))
                continue
            columns += map(_hashes, _columns(values))
            if values.dtype == object:
                full |= np.array([len(value) >= _LONG_TEXT for value in values])
        hashes.append(np.column_stack(columns))
        rich.append(full)
    return np.concatenate(hashes)[back], np.concatenate(rich)[back]


def _agree(task: Task, rows: np.ndarray, twins: np.ndarray) -> bool:
    """Whether rows with equal IDs have like contents. Two files may both just count from 1."""
    step = len(rows) // _SAMPLE_ROWS + 1
    if len(rows) < 5:
        return False
    mine, theirs = np.split(_cells(task, np.concatenate([rows[::step], twins[::step]]))[0], 2)
    agreement = (mine == theirs).mean(axis=0)
    generator = np.random.default_rng(0)
    chance = np.mean([(mine == generator.permutation(theirs)).mean(axis=0) for _ in range(5)], 0)
    varied = chance < 0.9
    if not varied.any():
        return False
    beyond = (agreement - chance)[varied] / (1 - chance[varied])
    return bool(beyond.mean() > 0.5 or (beyond[chance[varied] < 0.05] > 0.5).any())


def _beyond_chance(
    task: Task, contents: np.ndarray, rows: np.ndarray, matched: np.ndarray
) -> np.ndarray:
    """Which of `rows` have an equal unlabeled row because they are that row."""
    blank = np.flatnonzero(task.roles == UNLABELED)
    # The unlabeled rows show how often two different rows are equal.
    if matched.mean() >= max(0.5, 5 * pd.Series(contents[blank]).duplicated(keep=False).mean()):
        return matched
    sample = blank[:: len(blank) // _SAMPLE_ROWS + 1]
    hashes, rich = _cells(task, np.concatenate([rows[matched], sample]))
    count = matched.sum()
    surprise = np.zeros(count)
    for mine, seen in zip(hashes[:count].T, np.sort(hashes[count:].T), strict=True):
        alike = np.searchsorted(seen, mine, "right") - np.searchsorted(seen, mine)
        surprise += np.log(len(seen) / np.maximum(alike, 1))
    sure = matched.copy()
    sure[matched] = rich[:count] | (surprise > 2.5 * np.log(len(blank)))
    return matched if sure.mean() >= 0.5 else sure
