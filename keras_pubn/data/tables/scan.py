"""The first pass over a table: its labels, its IDs and a sample of its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import Spellings
from keras_pubn.data.labels import spelling
from keras_pubn.data.notation import flag
from keras_pubn.data.tables import cells
from keras_pubn.data.tables.base import Table
from keras_pubn.errors import PUbNError

_SAMPLE_ROWS = 10_000

Reader = Callable[[dict[str, str], Spellings, str], dict[str, int]]


class LabelCodes:
    """Labels gathered a chunk at a time, as small integers."""

    def __init__(self) -> None:
        self._first_seen: dict[str, str] = {}
        self._codes: dict[str, int] = {}
        self._chunks: list[np.ndarray] = []

    def add(self, values: pd.Series, place: str = "row ") -> None:
        text = cells.texts(values)
        codes = {}
        for position, value in text.drop_duplicates().items():
            label = spelling(value)
            self._first_seen.setdefault(label, f"{place}{position}")
            codes[value] = self._codes.setdefault(label, len(self._codes))
        self._chunks.append(text.map(codes).to_numpy("int32"))

    def labels(self, read: Reader, spellings: Spellings, where: str) -> np.ndarray:
        meanings = read(self._first_seen, spellings, where)
        by_code = np.array([meanings[label] for label in self._codes], "int8")
        return by_code[np.concatenate(self._chunks)]


@dataclass(frozen=True)
class Scan:
    labels: np.ndarray
    sample: pd.DataFrame
    sample_rows: np.ndarray


def scan_table(
    table: Table, label: str | None, id_column: str | None, spellings: Spellings, labels: Any
) -> Scan:
    """One pass for the roles, the IDs and an even sample of the rows.

    `roles` reads the `label` column, or without one is the role of all rows or of each.
    """
    codes, id_hashes, size = LabelCodes(), [], 0
    generator = np.random.default_rng(0)
    kept: list[tuple[pd.DataFrame, np.ndarray, np.ndarray]] = []
    share = 1.0
    for frame in table.frames():
        if label:
            codes.add(frame[label])
        if id_column:
            id_hashes.append(pd.util.hash_array(cells.texts(frame[id_column]).to_numpy(object)))
        luck = generator.random(len(frame))
        lucky = luck < share
        kept.append((frame[lucky], size + np.flatnonzero(lucky), luck[lucky]))
        size += len(frame)
        if sum(len(rows) for _, rows, _ in kept) > 2 * _SAMPLE_ROWS:
            share /= 2
            kept = [(f[k < share], rows[k < share], k[k < share]) for f, rows, k in kept]
    if not size:
        raise PUbNError(f"{table.name} has a header and no rows.")
    if id_column:
        _check_unique(table, id_column, np.concatenate(id_hashes))
    if label:
        labels = codes.labels(labels, spellings, f"{table.name}, column {label!r}")
    sample = pd.concat([frame for frame, _, _ in kept])
    every_label = np.broadcast_to(labels, size).astype("int8")
    return Scan(every_label, sample, np.concatenate([rows for _, rows, _ in kept]))


def _check_unique(table: Table, column: str, hashes: np.ndarray) -> None:
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return
    ids = pd.concat(cells.texts(frame[column]) for frame in table.frames())[hashes == repeated[0]]
    raise PUbNError(
        f"{table.name}, column {column!r} has {len(repeated):,} duplicate ID(s): {ids.iloc[0]!r} "
        f"is in rows {ids.index[0]} and {ids.index[1]}. Remove the repeats, or keep the rows of "
        f"one ID together with this in place of --id: {flag('--group', column)}"
    )
