"""Carrying a review over to data that may have changed. A row is known by its content."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.data.notation import name_key
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.groups import UNLABELED
from keras_pubn.review import cells, upgrade
from keras_pubn.review.pool import Pool
from keras_pubn.review.record import Joined, Record
from keras_pubn.review.store import Store

Cells = Callable[[np.ndarray], pd.DataFrame]  # of some rows, in the order given


@dataclass(frozen=True)
class Carried:
    record: Record  # in which any new rows have joined
    pool: Pool  # the new data's rows, with their keys
    shared_keys: int  # how many the record had before
    live_in: Store | None  # the store in which that record can still grow
    renamed: int  # decided rows with another ID
    edited: int  # decided rows in which a cell has changed
    gone: list[str]  # the IDs of decided rows that the data no longer has
    lost: np.ndarray  # all such rows of the old pool, decided or not
    unread: list[str]  # the IDs of those that nobody had decided, and that are part of no other


def carry_over(
    path: Path,
    store: Store | None,
    task: Task,
    config: Config,
    same_ids: bool = False,
    merged: Mapping[str, str] = {},
    adding: bool = False,
) -> Carried:
    """The record at `path` for the rows of `task`, unless a decision could land on another row.

    `store` is the one at or beside that path. `same_ids` says that the rows were read with the
    review's own, and have kept their IDs. `merged` gives, for the ID of a row that is now read as a
    duplicate, the ID of the row that it has become part of. When `adding`, the caller sees to the
    rows that are lost.
    """
    ids, digests = _identities(task, config)
    live_in = store if path.name in ("review.sqlite", "answers.jsonl") else None
    if live_in:
        record, was = live_in.record(), live_in.pool
    else:
        record, was = upgrade.read_record(path, store.pool if store else None, task, ids)
    old, new = _candidates(record, was), pd.DataFrame({"id": ids, "digest": digests})
    new["is_blank"] = task.labels == UNLABELED
    pairs = _Pairs(old, new, named=config.id is not None or task.schema.kind == "images")
    if same_ids:
        pairs.by_id(old["row"] >= 0)
    pairs.by_content(old["digest"], new["digest"])
    if store and task.schema.kind != "images":
        pairs.by_cells(store.cells, lambda rows: _cells(task, config, rows), config)
    pairs.by_id((old["digest"] == 0) & (old["row"] >= 0))  # Format 1 kept none of images.
    if store and not store.sources.changed():
        pairs.by_merging(merged)
    pairs.refuse_doubts(path, adding)

    rows, found = pairs.rows, pairs.rows >= 0
    keys, groups = np.full(task.size, -1), len(was.ids) + np.arange(task.size)
    keys[rows[found]] = old["key"][found]
    groups[rows[found & (old["row"] >= 0)]] = was.near[old["row"][found & (old["row"] >= 0)]]
    keys[~new["is_blank"]] = -1
    added = np.flatnonzero(new["is_blank"] & (keys < 0))
    given_out = max(record.keys, int(was.keys.max(initial=-1)) + 1)
    keys[added] = given_out + np.arange(len(added))
    joined = [Joined(keys=n) for n in [given_out + len(added)] if n > record.keys]
    pool = Pool.unscored(ids, keys, task.labels, digests=digests, near=pd.factorize(groups)[0])
    decided, is_lost = old["is_decided"].to_numpy(), ~found & (old["row"] >= 0)
    is_read = old["copies"].isin(old["copies"][decided])
    unread = old["id"][is_lost & ~is_read & ~old["id"].isin([*merged])].tolist()
    pool = replace(pool, dropped=was.dropped + (len(unread) if record.decided else 0))
    return Carried(
        record=record.with_events(joined),
        pool=pool if task.answers is None else replace(pool, given=task.answers.astype("int8")),
        shared_keys=record.keys,
        live_in=live_in,
        renamed=int((old["id"].to_numpy() != ids[rows].to_numpy())[decided & found].sum()),
        edited=int((pairs.edited & decided).sum()),
        gone=old["id"][decided & ~found].tolist(),
        lost=old["row"][is_lost].to_numpy(),
        unread=unread,
    )


def _identities(task: Task, config: Config) -> tuple[pd.Index, np.ndarray]:
    ids, digests = [], []
    for batch in task.source(None):
        ids.append(pd.Series(batch.ids, dtype="str"))
        digests.append(cells.digests_of_batch(batch, cells.shown(batch, config)))
    return pd.Index(pd.concat(ids)), np.concatenate(digests)


def _cells(task: Task, config: Config, rows: np.ndarray) -> pd.DataFrame:
    sheets = [cells.shown(batch, config) for batch in task.source(np.sort(rows))]
    return pd.concat(sheets, ignore_index=True).fillna("").iloc[rows.argsort().argsort()]


def _candidates(record: Record, was: Pool) -> pd.DataFrame:
    """The old pool's rows, and the decided ones that had left it and may have come back."""
    rows, standing = np.flatnonzero(was.keys >= 0), record.standing.decisions
    present = {"key": was.keys[rows], "row": rows, "id": was.ids[rows], "digest": was.digests[rows]}
    left = [standing[key] for key in np.setdiff1d([*standing], was.keys).tolist()]
    absent = {
        "key": np.array([event.key for event in left], int),
        "row": -1,
        "id": pd.Index([event.id for event in left], dtype="str"),
        "digest": np.array([int(event.digest or "0", 16) for event in left], "uint64"),
    }
    old = pd.concat([pd.DataFrame(present), pd.DataFrame(absent)], ignore_index=True)
    decided = [key for key, event in standing.items() if event.decision != "skip"]
    copies = np.append(was.copies, -1)[old["row"]]
    positive = [key for key in decided if standing[key].decision == "positive"]
    is_decided, is_positive = (old["key"].isin(keys) for keys in (decided, positive))
    return old.assign(is_decided=is_decided, is_positive=is_positive, copies=copies)


class _Pairs:
    """Gives each old row its new one, from the surest kind of match to the least."""

    def __init__(self, old: pd.DataFrame, new: pd.DataFrame, named: bool) -> None:
        self.old, self.new, self.named = old, new, named
        self.rows = np.full(len(old), -1)
        self.edited, self.ambiguous = np.zeros(len(old), bool), np.zeros(len(old), bool)
        self.moved = False  # whether some row was found under another ID
        self._ids = cells.plain_ids(old["id"]), cells.plain_ids(new["id"])

    def _open(self) -> tuple[np.ndarray, np.ndarray]:
        taken = np.isin(np.arange(len(self.new)), self.rows)
        return np.flatnonzero(self.rows < 0), np.flatnonzero(~taken)

    def _equal(self, *columns: tuple[pd.Series, pd.Series]) -> tuple[np.ndarray, np.ndarray]:
        """Open rows that agree in these old and new values. Repeats pair up in their order."""
        sides = []
        for side, rows in enumerate(self._open()):
            values = {str(at): pair[side] for at, pair in enumerate(columns)}
            for column in values.values():
                rows = rows[np.isin(rows, column.index)]
            frame = pd.DataFrame({name: column.loc[rows] for name, column in values.items()})
            sides.append(frame.assign(turn=frame.groupby([*values]).cumcount(), row=rows))
        both = sides[0].merge(sides[1], on=[*values, "turn"])
        return both["row_x"].to_numpy(), both["row_y"].to_numpy()

    def by_content(self, was: pd.Series, now: pd.Series) -> None:
        was = was[was != 0]
        # In the company of another file, IDs may start with their file's name.
        old_ids, new_ids = (ids.str.replace(r"^[^:]*:", "", regex=True) for ids in self._ids)
        for ids in ((self.old["id"], self.new["id"]), self._ids, (old_ids, new_ids)):
            old, new = self._equal(ids, (was, now))
            self.rows[old] = new
        old, new = self._equal((was, now[self.new["is_blank"][now.index]]))
        self.rows[old], self.moved = new, self.moved or bool(len(old))
        if len(old):
            # Where rows are equal by chance, only an ID can tell which of them was decided.
            kinds = self.old["copies"][was.index].groupby(was).transform("nunique")
            self.ambiguous[kinds.index[(kinds > 1) & was.isin(was[old])]] = True

    def by_cells(self, old_cells: Cells, new_cells: Cells, config: Config) -> None:
        """On the columns that both have and the model may use, however they are spelled."""
        old, new = self._open()
        old = old[self.old["row"].to_numpy()[old] >= 0]
        if not (len(old) and len(new)):
            return
        was, now = old_cells(self.old["row"].to_numpy()[old]), new_cells(new)
        aside = set(map(name_key, [*cells.OWN, *config.ignore, *config.side_columns().values()]))
        names = [name for name in was if name in now and name_key(name) not in aside]
        if not names:
            return
        was, now = was[names].set_axis(old), now[names].set_axis(new)
        self.by_content(*(pd.Series(_plain_digests(side), side.index) for side in (was, now)))
        if self.named and not self.moved:
            old, new = self._equal((self._ids[0][old], self._ids[1][new]))
            same = ~cells.are_other_rows(was.loc[old], now.loc[new])
            self.rows[old[same]], self.edited[old[same]] = new[same], True

    def by_id(self, which: pd.Series) -> None:
        old, new = self._equal((self.old["id"][which], self.new["id"]))
        self.rows[old] = new

    def by_merging(self, merged: Mapping[str, str]) -> None:
        """Of several old rows that are one now, a positive stands for it, or else a decided one."""
        weight = self.old["is_decided"].to_numpy(int) + self.old["is_positive"].to_numpy(int)
        into = pd.Index(self.new["id"]).get_indexer_for(self.old["id"].map(dict(merged)).dropna())
        for old, new in zip(np.flatnonzero(self.old["id"].isin([*merged])), into, strict=True):
            holder = self.rows == new
            if self.rows[old] < 0 <= new and weight[old] > weight[holder].max(initial=0):
                self.rows[holder], self.rows[old] = -1, new

    def refuse_doubts(self, path: Path, adding: bool) -> None:
        old, is_open = self.old, self.rows < 0
        decided, ids = old["is_decided"].to_numpy(), old["id"]
        if len(pasted := ids[decided & ~is_open & ~self.new["is_blank"].to_numpy()[self.rows]]):
            raise PUbNError(
                f"{listing(pasted)} were answered in a review, and now have a label in your data. "
                "Rows that a model asked for are no fair sample, and would break the estimates. "
                "Leave their labels blank, or mark them in a column and name it with --asked COL."
            )
        if len(alike := ids[decided & self.ambiguous]):
            raise PUbNError(
                f"The IDs have changed since the answers in {path} were given, and the rows "
                f"{listing(alike)} have the same cells as others. Put the IDs back as they were."
            )
        reused = self._ids[0].isin(self._ids[1].iloc[self._open()[1]]) & (old["row"] >= 0)
        # Row numbers come again in each file, and say nothing there.
        if len(changed := ids[(self.named if adding else decided) & is_open & reused]):
            raise PUbNError(
                f"The rows {listing(changed)} have changed since {path} took them in, so they may "
                "be other rows now. Put them back as they were, or give them new IDs to have "
                "them as new rows. If some columns change by themselves, --ignore those."
            )
        if decided.any() and is_open[decided].all() and not adding:
            raise PUbNError(
                f"None of the answered rows, such as {listing(ids[decided], 3)}, is in this data. "
                "Give the same data and --id as in the run that they come from."
            )


def _plain_digests(sheet: pd.DataFrame) -> np.ndarray:
    plain = {
        name: c.map({cell: cells.plain(cell) for cell in c.unique()}) for name, c in sheet.items()
    }
    return cells.digests(pd.DataFrame(plain))
