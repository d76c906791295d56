"""Reviews of format 1, as format 2. Nothing else knows the older format."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from keras_pubn.files import read_json
from keras_pubn.review import cells, rounds
from keras_pubn.review.pool import Interval, Pool
from keras_pubn.review.record import (
    Asked,
    Decided,
    Decision,
    Drawn,
    Event,
    How,
    Joined,
    Record,
    parse_lines,
)
from keras_pubn.roles import UNLABELED
from keras_pubn.training.counts import Rates
from keras_pubn.training.shares import Share
from keras_pubn.upgrade import fingerprint


@dataclass(frozen=True)
class _Line:
    id: str
    how: How
    time: str
    round: int | None = None
    decision: Decision | None = None
    chance_drawn: float | None = None


@dataclass(frozen=True)
class OldRecord:
    lines: tuple[_Line, ...]
    strata: dict[int, pd.Series]  # by an audit's round, and by ID
    data: dict[str, int]  # the fingerprint of the rows' values

    @classmethod
    def read(cls, path: Path) -> "OldRecord":
        head, *rest = path.read_bytes().splitlines()
        lines = parse_lines(TypeAdapter(_Line), rest, path, 2)
        audits = sorted({line.round for line in lines if line.how == "audit" and line.round})
        strata = {
            n: pd.read_parquet(path.with_name(f"audit-{n}.parquet"))["stratum"] for n in audits
        }
        return cls(lines, strata, fingerprint(json.loads(head)["data"]))


def _keys(old: OldRecord, trained: int, blank: pd.Index) -> tuple[pd.Index, dict[int, int]]:
    """The ID of each key, and how many keys had joined before some of the lines.

    Format 1 does not say whether `train --from` added rows. So a row joins at the first audit that
    could draw it, or else at that training, and no reading before counts as evidence about it.
    """
    names: dict[str, None] = {}
    joined, drawn = {}, set()
    for at, line in enumerate(old.lines[:trained]):
        if line.round in old.strata and line.round not in drawn:
            drawn.add(line.round)
            names |= dict.fromkeys(old.strata[line.round].index)
            joined[at] = len(names)
        names[line.id] = None
    ids = pd.Index([*names], dtype="str").append(blank).unique()
    joined[trained] = len(ids)
    return ids.append(pd.Index([line.id for line in old.lines], dtype="str")).unique(), joined


def as_record(old: OldRecord, trained: int, pool: Pool) -> Record:
    """The first `trained` lines are from before the run was trained."""
    ids, joined = _keys(old, trained, pool.ids[pool.roles == UNLABELED])
    keys = ids.get_indexer([line.id for line in old.lines]).tolist()
    rows = pool.rows_of(keys)
    events: list[Event] = []
    before: dict[int, tuple[str, ...]] = {}  # Each decision took the place of all earlier ones.
    size, drawn, listed_at = 0, set(), None
    for at, line in enumerate([*old.lines, None]):
        if joined.get(at, 0) > size:
            size = joined[at]
            events.append(Joined(keys=size, time=line.time if line else ""))
        if line is None:
            break
        same: dict[str, Any] = {"key": keys[at], "id": line.id, "time": line.time}
        same |= {"how": line.how, "round": line.round}
        if line.round in old.strata and line.round not in drawn:
            drawn.add(line.round)
            strata = old.strata[line.round].reindex(ids[:size], fill_value=-1)
            events.append(Drawn.of(line.round, strata.to_numpy()))
        if line.decision:
            digest = f"{pool.digests[rows[at]]:016x}" if rows[at] >= 0 else None
            saw = before.get(keys[at], ())
            events.append(Decided(**same, decision=line.decision, saw=saw, digest=digest))
            before[keys[at]] = (*saw, line.time)
        elif line.how == "listed" and at >= trained:
            listed_at = len(events) if listed_at is None else listed_at
        else:
            events.append(Asked(**same, chance_drawn=line.chance_drawn))
    record = Record.new(f"{zlib.crc32(json.dumps(old.data).encode()):08x}").with_events(events)
    if listed_at is None:
        return record
    # Rows of ranked.csv counted in the order of handing in, which could fake a dry run.
    listed = rounds.down_the_list(pool, record).events[len(events) :]
    return Record(record.header, (*events[:listed_at], *listed, *events[listed_at:]))


def trained_lines(folder: Path) -> int:
    """How many lines of the record in RUN/review/ the run was trained on."""
    path = folder / "trained_on.jsonl"
    lines = path.read_bytes().splitlines() if path.exists() else []
    return max(sum(bool(line.strip()) for line in lines) - 1, 0)


def as_columns(rows: pd.DataFrame, folder: Path, about: dict[str, Any]) -> pd.DataFrame:
    """rows.parquet with the columns that format 2 added."""
    old, trained = OldRecord.read(folder / "answers.jsonl"), trained_lines(folder)
    ids, is_blank = pd.Index(rows["ids"]), rows["roles"].to_numpy() == UNLABELED
    keys = np.where(is_blank, _keys(old, trained, ids[is_blank])[0].get_indexer(ids), -1)
    decided = ids.isin({line.id for line in old.lines[:trained] if line.decision})

    digests, is_table = np.zeros(len(ids), "uint64"), _is_table(old)
    with pq.ParquetFile(folder / "cells.parquet") as file:
        sample = file.read_row_group(0).to_pandas()
        if is_table:  # Of images and arrays, the folder does not hold the whole content.
            parts = [cells.digests(batch.to_pandas()) for batch in file.iter_batches()]
            digests[is_blank] = np.concatenate(parts)
    near = rows["clusters"].to_numpy() if _clusters_are_copies(folder.parent, about) else None
    return rows.assign(
        keys=keys,
        digests=digests,
        copies=cells.find_copies(digests, near, sample, is_blank),
        given=np.where(decided, UNLABELED, rows["trained_on"]).astype("int8"),
        places=(places := _places(rows, folder.parent / "ranked.csv")),
        scores=np.where(places >= 0, -np.log1p(places.clip(0)), np.nan),
        stakes=0.0,
    )


def rates(chances: np.ndarray, remaining: Interval) -> Rates:
    """Format 1 kept only the blank rows' chances, and the interval of their sum."""
    from keras_pubn.training.posterior import rates_around

    value, low, high = (remaining[end] / len(chances) for end in ("value", "low", "high"))
    return rates_around(chances, Share(value, low, high))


def _is_table(old: OldRecord) -> bool:
    return list(old.data) not in ([f"column {k!r}"] for k in ("image_bytes", "pixels", "x"))


def _clusters_are_copies(run: Path, about: dict[str, Any]) -> bool:
    """They also hold the user's groups: those of --group, or those given to `fit`."""
    return bool(about["sources"]) and not read_json(run / "config.json").get("group")


def _places(rows: pd.DataFrame, ranked: Path) -> np.ndarray:
    listed = np.flatnonzero((rows["roles"] == UNLABELED) & (rows["trained_on"] == UNLABELED))
    ties = np.zeros(len(listed))
    if ranked.is_file() and rows["chances"].iloc[listed].duplicated().any():
        with suppress(ValueError):  # It may have been saved from a spreadsheet since.
            order = pd.read_csv(ranked, usecols=["id"], dtype=str, keep_default_na=False)["id"]
            ties = pd.Index(order.unique()).get_indexer(rows["ids"].iloc[listed])
    places = np.full(len(rows), -1)
    places[listed[np.lexsort([ties, -rows["chances"].to_numpy()[listed]])]] = range(len(listed))
    return places


def of_lone_record(old: OldRecord, ids: pd.Index, roles: np.ndarray) -> tuple[Record, Pool]:
    """A record that was taken out of its folder, given the rows that it was made on."""
    trained, is_blank = len(old.lines), roles == UNLABELED
    keys = _keys(old, trained, ids[is_blank])[0].get_indexer(ids)
    pool = Pool.unscored(ids, keys, np.full_like(roles, UNLABELED))
    return as_record(old, trained, pool), pool
