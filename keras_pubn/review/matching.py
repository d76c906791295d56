"""Find a review's rows in data that may have changed, so that no decision lands on another row.

A row is known by its content. Its ID only tells apart rows with equal content, or vouches for a row
in which a cell was edited. Where a decided row cannot be found for sure, the change is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.data.notation import name_key
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.groups import UNLABELED
from keras_pubn.review import cells
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import EventLog, Joined
from keras_pubn.review.store import Store


class EarlierReview(NamedTuple):
    """The review to carry over."""

    path: Path  # of its log
    log: EventLog
    corpus: Corpus
    store: Store | None  # if its run is there


@dataclass(frozen=True)
class CarriedReview:
    """A review on the rows of new data, and what became of its earlier rows."""

    log: EventLog  # in which any new rows have joined
    corpus: Corpus  # the new data's rows, with their keys
    live_in: Store | None  # the store whose log can still grow, and must be handed over
    added: int  # new rows
    renamed: int  # decided rows with another ID
    edited: int  # decided rows in which a cell has changed
    gone: list[str]  # the IDs of decided rows that the data no longer has
    lost: np.ndarray  # all such rows of the earlier corpus, decided or not
    unread: list[str]  # the IDs of those that nobody had decided, and that were not merged


def find_rows(corpus: Corpus, other: Corpus) -> np.ndarray:
    """Return for each unlabeled row the row of `other` that surely has its content, or else -1."""
    old, new = _identities(corpus), _identities(other)
    matcher = _Matcher(old, new)
    matcher.by_content(old["digest"], new["digest"])
    rows = matcher.rows
    is_doubtful = _equal_by_chance(old["digest"], old["copies"]).to_numpy()
    is_doubtful = is_doubtful | _equal_by_chance(new["digest"], new["copies"]).to_numpy()[rows]
    return np.where(is_doubtful & (corpus.ids != other.ids[rows]), -1, rows)


def carry_over(
    earlier: EarlierReview,
    task: Task,
    config: Config,
    same_ids: bool = False,
    merged: Mapping[str, str] = {},
    adding: bool = False,
) -> CarriedReview:
    """Give a task's rows the keys that they have in an earlier review, and new keys to the rest.

    Args:
        earlier: The review.
        task: The new data.
        config: With which it was read.
        same_ids: Whether the rows were read with the review's own papers, and have kept their IDs.
        merged: For the ID of a row that is now a duplicate, the ID into which it was merged.
        adding: Whether this is for `add`, whose caller deals with the rows that are lost.
    """
    path, log, before, store = earlier
    corpus = _read_corpus(task, config)
    old, new = _candidates(before, log), _identities(corpus)
    has_ids = config.id is not None or task.schema.kind == "images"  # and not just row numbers
    matcher, was_there = _Matcher(old, new), old["row"] >= 0
    if same_ids:
        matcher.by_id(was_there)
    matcher.by_content(old["digest"], new["digest"])
    if store and task.schema.kind != "images":
        matcher.by_cells(store, task, config, has_ids)
    matcher.by_id(was_there & (old["digest"] == 0))  # Nothing else is known of those.
    if store and not store.sources.changed():
        matcher.by_merging(merged)
    matcher.refuse_doubts(path, adding, has_ids)

    rows, found = matcher.rows, matcher.rows >= 0
    keys = np.full(task.size, -1)
    keys[rows[found]] = old["key"][found]
    keys[task.labels != UNLABELED] = -1
    added = np.flatnonzero((task.labels == UNLABELED) & (keys < 0))
    key_count = max(log.key_count, before.key_count) + len(added)
    keys[added] = np.arange(key_count - len(added), key_count)
    groups = len(before.ids) + np.arange(task.size)
    groups[rows[found & was_there]] = before.near_copies[old["row"][found & was_there]]

    decided, is_lost = old["is_decided"], was_there & ~found
    is_read = old["copies"].isin(old["copies"][decided])
    unread = old["id"][is_lost & ~is_read & ~old["id"].isin(list(merged))].tolist()
    dropped = before.dropped + (len(unread) if log.decided else 0)
    return CarriedReview(
        log=log.with_events([Joined(keys=key_count)] if key_count > log.key_count else []),
        corpus=replace(corpus, keys=keys, near_copies=pd.factorize(groups)[0], dropped=dropped),
        live_in=store if store and store.path == path else None,
        added=key_count - log.key_count,
        renamed=int((decided & found & (old["id"] != corpus.ids[rows])).sum()),
        edited=int((decided & matcher.edited).sum()),
        gone=old["id"][decided & ~found].tolist(),
        lost=old["row"][is_lost].to_numpy(),
        unread=unread,
    )


def _read_corpus(task: Task, config: Config) -> Corpus:
    ids, digests = [], []
    for batch in task.source(None):
        ids += list(batch.ids)
        digests.append(cells.digests_of_batch(batch, cells.as_sheet(batch, config)))
    return Corpus.of_task(task, pd.Index(ids, dtype="str"), digests=np.concatenate(digests))


def _identities(corpus: Corpus) -> pd.DataFrame:
    columns = {"id": corpus.ids, "key": corpus.keys, "digest": corpus.digests}
    return pd.DataFrame(columns | {"copies": corpus.copies, "row": np.arange(len(corpus.ids))})


def _candidates(corpus: Corpus, log: EventLog) -> pd.DataFrame:
    """The unlabeled rows, and the decided rows that had left the corpus and may have come back."""
    effective = log.current.effective
    left = [effective[key] for key in np.setdiff1d(list(effective), corpus.keys).tolist()]
    absent = {
        "id": pd.Index([event.id for event in left], dtype="str"),
        "key": np.array([event.key for event in left], int),
        "digest": np.array([int(event.digest or "0", 16) for event in left], "uint64"),
    }
    parts = [_identities(corpus)[corpus.keys >= 0], pd.DataFrame(absent).assign(copies=-1, row=-1)]
    old = pd.concat(parts, ignore_index=True)
    decisions = old["key"].map(log.current.decision)
    is_decided = decisions.isin(["positive", "negative"])
    return old.assign(is_decided=is_decided, is_positive=decisions == "positive")


def _equal_by_chance(digests: pd.Series, copies: pd.Series) -> pd.Series:
    """Whether each row has the same content as another that is no copy of it."""
    return copies[digests.index].groupby(digests).transform("nunique") > 1


class _Matcher:
    """Pairs old rows with new ones. Call the methods from the surest kind of match to the least.

    Attributes:
        rows: For each old row its new one, or -1.
        edited: Whether an old row was found by its ID, although a cell has changed.
        ambiguous: Whether it may have been mistaken for a row that is equal by chance.
    """

    def __init__(self, old: pd.DataFrame, new: pd.DataFrame) -> None:
        self.old, self.new, self.rows = old, new, np.full(len(old), -1)
        self.edited, self.ambiguous = np.zeros(len(old), bool), np.zeros(len(old), bool)
        self._old_ids, self._new_ids = map(cells.normalize_ids, (old["id"], new["id"]))
        self._ids_moved = False  # whether some row was found under another ID

    def _unmatched(self) -> tuple[np.ndarray, np.ndarray]:
        return np.flatnonzero(self.rows < 0), np.setdiff1d(np.arange(len(self.new)), self.rows)

    def _pair(self, was: list[pd.Series], now: list[pd.Series]) -> tuple[np.ndarray, np.ndarray]:
        """Pair the unmatched rows that agree in these values. Repeats pair up in their order."""
        sides, names = [], list(range(len(was)))
        for values, rows in zip((was, now), self._unmatched(), strict=True):
            frame = pd.concat(values, axis=1, keys=names, join="inner")
            frame = frame[frame.index.isin(rows)].sort_index()
            sides.append(frame.assign(turn=frame.groupby(names).cumcount(), row=frame.index))
        both = sides[0].merge(sides[1], on=[*names, "turn"])
        old, new = both["row_x"].to_numpy(), both["row_y"].to_numpy()
        self.rows[old] = new
        return old, new

    def by_id(self, which: pd.Series) -> None:
        self._pair([self.old["id"][which]], [self.new["id"]])

    def by_content(self, was: pd.Series, now: pd.Series) -> None:
        """Pair rows with equal digests: first those with the same ID, however it is spelled."""
        was, normal = was[was != 0], (self._old_ids, self._new_ids)
        # Beside another file, IDs may start with their file's name.
        bare = [ids.str.replace(r"^[^:]*:", "", regex=True) for ids in normal]
        for old_ids, new_ids in ((self.old["id"], self.new["id"]), normal, bare):
            self._pair([old_ids, was], [new_ids, now])
        moved, _ = self._pair([was], [now[self.new["key"][now.index] >= 0]])
        if len(moved):
            self._ids_moved = True
            is_doubtful = _equal_by_chance(was, self.old["copies"]) & was.isin(was[moved])
            self.ambiguous[was.index[is_doubtful]] = True

    def by_cells(self, store: Store, task: Task, config: Config, has_ids: bool) -> None:
        """Pair rows by the columns that both have and a model may use, however they are spelled."""
        old, new = self._unmatched()
        old = old[self.old["row"].to_numpy()[old] >= 0]
        if not (len(old) and len(new)):
            return
        was = store.cells(self.old["row"].to_numpy()[old]).set_axis(old)
        now = pd.concat(cells.as_sheet(batch, config) for batch in task.source(new)).set_axis(new)
        aside = set(map(name_key, [*cells.OWN, *config.ignore, *config.side_columns().values()]))
        if not (names := [name for name in was if name in now and name_key(name) not in aside]):
            return
        was, now = was[names], now[names].fillna("")
        self.by_content(_normalized_digests(was), _normalized_digests(now))
        if has_ids and not self._ids_moved:
            old, new = self._pair([self._old_ids[old]], [self._new_ids[new]])
            differs = cells.are_other_rows(was.loc[old], now.loc[new])
            self.rows[old[differs]], self.edited[old[~differs]] = -1, True

    def by_merging(self, merged: Mapping[str, str]) -> None:
        """Of several old rows that are one now, a positive gets it, or else a decided one."""
        priority = self.old["is_decided"].to_numpy(int) + self.old["is_positive"].to_numpy(int)
        into = self.old["id"].map(dict(merged)).dropna()
        targets = pd.Index(self.new["id"]).get_indexer_for(into)
        for old, new in zip(into.index, targets, strict=True):
            holder = self.rows == new
            if self.rows[old] < 0 <= new and priority[old] > priority[holder].max(initial=0):
                self.rows[holder], self.rows[old] = -1, new

    def refuse_doubts(self, path: Path, adding: bool, has_ids: bool) -> None:
        ids, decided, is_missing = self.old["id"], self.old["is_decided"], self.rows < 0
        has_label = self.new["key"].to_numpy()[self.rows] < 0
        if len(pasted := ids[decided & ~is_missing & has_label]):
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
        is_reused = self._old_ids.isin(self._new_ids[self._unmatched()[1]]) & (self.old["row"] >= 0)
        # Row numbers come again in each file that is added, and say nothing there.
        if len(changed := ids[is_reused & is_missing & (has_ids if adding else decided)]):
            raise PUbNError(
                f"The rows {listing(changed)} have changed since {path} took them in, so they may "
                "be other rows now. Put them back as they were, or give them new IDs to have "
                "them as new rows. If some columns change by themselves, --ignore those."
            )
        if decided.any() and is_missing[decided].all() and not adding:
            raise PUbNError(
                f"None of the answered rows, such as {listing(ids[decided], 3)}, is in this data. "
                "Give the same data and --id as in the run that they come from."
            )


def _normalized_digests(sheet: pd.DataFrame) -> pd.Series:
    codes, distinct = pd.factorize(sheet.to_numpy(object).ravel())
    normal = np.array(list(map(cells.normalize, distinct)), object)[codes].reshape(sheet.shape)
    return pd.Series(cells.digests(pd.DataFrame(normal, None, sheet.columns, object)), sheet.index)
