"""Rows of one file that are also in another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.data.readers.side_columns import column_of
from keras_pubn.data.schema import Batch, Source, with_inputs
from keras_pubn.data.sketch import row_digests
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

_SAMPLE_ROWS = 2000
_COMPARED_COLUMNS = 200
_LONG_TEXT = 40  # characters that two rows hardly share by chance


class Digests(NamedTuple):
    contents: np.ndarray
    ids: np.ndarray
    source: Source  # of the inputs that were compared


def digests(source: Source, id_column: str | None, compared: list[str] | None) -> Digests:
    """`compared` names the inputs that all files have, unless that is all of them."""
    source = source if compared is None else with_inputs(source, compared)
    both = [(_content_digests(batch), _id_digests(batch, id_column)) for batch in source(None)]
    contents, ids = map(np.concatenate, zip(*both, strict=True))
    return Digests(contents, ids, source)


def find_twins(rows: Digests, origins: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the one of another file that it is the same as, or −1.

    The rows of the search have the group unlabeled. Each of their files is held against those
    before it, and a labeled file against the search and the earlier files of its own group.
    """
    twins, earlier = np.full(len(origins), -1), np.zeros(len(origins), bool)
    for group in (UNLABELED, POSITIVE, NEGATIVE):
        for origin in np.unique(origins[groups == group]):
            own = np.flatnonzero((origins == origin) & (groups == group))
            among = np.flatnonzero(earlier & (twins < 0) & np.isin(groups, (group, UNLABELED)))
            if len(among):
                # Of several equal rows, those that no other label has claimed come first.
                claimed = np.isin(among, twins[groups != UNLABELED])
                twins[own] = _twins(rows, own, among[np.argsort(claimed, kind="stable")])
            earlier[own] = True
    return twins


def _twins(rows: Digests, own: np.ndarray, among: np.ndarray) -> np.ndarray:
    named, twins = rows.ids[own] != 0, np.full(len(own), -1)
    by_id = _paired(rows.ids, own[named], among)
    open_rows = np.ones(len(own), bool)
    if _agree(rows.source, own[named][by_id >= 0], by_id[by_id >= 0]):
        twins[named], open_rows = by_id, ~named
    equal = _paired(rows.contents, own[open_rows], among)
    if (equal >= 0).any() and rows.contents.any():
        sure = _beyond_chance(rows, own[open_rows], equal >= 0, np.sort(among))
        twins[open_rows] = np.where(sure, equal, -1)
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


def _cells(source: Source, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each cell of `rows`, and which of them hold too much to be equal by chance."""
    wanted, back = np.unique(rows, return_inverse=True)
    hashes, rich = [], []
    for batch in source(wanted):
        columns, full = [np.zeros(len(batch), "uint64")], np.zeros(len(batch), bool)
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


def _agree(source: Source, rows: np.ndarray, twins: np.ndarray) -> bool:
    """Whether rows with equal IDs have like contents. Two files may both just count from 1."""
    step = len(rows) // _SAMPLE_ROWS + 1
    if not len(rows):
        return False
    mine, theirs = np.split(_cells(source, np.concatenate([rows[::step], twins[::step]]))[0], 2)
    if len(rows) < 5 or not mine.any():  # Too few to weigh, or a list of IDs alone.
        return bool((mine == theirs).all())
    agreement = (mine == theirs).mean(axis=0)
    generator = np.random.default_rng(0)
    chance = np.mean([(mine == generator.permutation(theirs)).mean(axis=0) for _ in range(5)], 0)
    varied = chance < 0.9
    if not varied.any():
        return False
    beyond = (agreement - chance)[varied] / (1 - chance[varied])
    return bool(beyond.mean() > 0.5 or (beyond[chance[varied] < 0.05] > 0.5).any())


def _beyond_chance(
    digests: Digests, rows: np.ndarray, matched: np.ndarray, blank: np.ndarray
) -> np.ndarray:
    """Which of `rows` have an equal row among `blank` because they are that row."""
    contents = digests.contents
    # Those rows show how often two different rows are equal.
    if matched.mean() >= max(0.5, 5 * pd.Series(contents[blank]).duplicated(keep=False).mean()):
        return matched
    sample = blank[:: len(blank) // _SAMPLE_ROWS + 1]
    hashes, rich = _cells(digests.source, np.concatenate([rows[matched], sample]))
    count = matched.sum()
    surprise = np.zeros(count)
    for mine, seen in zip(hashes[:count].T, np.sort(hashes[count:].T), strict=True):
        alike = np.searchsorted(seen, mine, "right") - np.searchsorted(seen, mine)
        surprise += np.log(len(seen) / np.maximum(alike, 1))
    sure = matched.copy()
    sure[matched] = rich[:count] | (surprise > 2.5 * np.log(len(blank)))
    return matched if sure.mean() >= 0.5 else sure
