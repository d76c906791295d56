"""Reviews of formats 1 and 2, moved into a store. Nothing else knows those formats.

Both were a folder of files. Format 1 is first read as if it were format 2.
"""

import itertools
import json
import os
import shutil
import tempfile
import weakref
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pydantic import TypeAdapter
from scipy import sparse

from keras_pubn.data import fingerprint as fingerprints
from keras_pubn.data.duplicates import joined
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.estimates.counts import Rates
from keras_pubn.estimates.shares import Proportion
from keras_pubn.files import read_json, real_path, write_json, write_text
from keras_pubn.groups import UNLABELED
from keras_pubn.review import cells, merging, rounds
from keras_pubn.review import record as records
from keras_pubn.review.pool import Interval, Pool
from keras_pubn.review.record import (
    FORMAT_VERSION,
    Asked,
    Decided,
    Decision,
    Drawn,
    Event,
    How,
    Joined,
    Record,
)
from keras_pubn.review.sources import files_of
from keras_pubn.review.store import About, Store, unpacked
from keras_pubn.runs.claiming import keep_private
from keras_pubn.runs.folder import Run
from keras_pubn.upgrade import fingerprint

_OLD_FILES = "rows* cells.* records.* *.arrow *.npz audit-* sheets.json exports.json later.json"


def upgraded(run: Run) -> Store:
    """The run's store, which is made first if its review is of an older format."""
    store = _migrated(run)
    # Format 2 let a run and those trained from it all take decisions. The last of them goes on.
    for way in store.get("later") or ():
        if later := _linked(store, way):
            upgraded(later.run)
    for way in store.get("earlier") or ():
        if (earlier := _linked(store, way)) and not store.read_only:
            merging.take_in(store, earlier)
            if not (earlier.read_only or earlier.get("successor")):
                earlier.set(successor=earlier.link_to(store))
    if (store.get("later") or store.get("earlier")) and not store.read_only:
        store.set(later=None, earlier=None)
    return store


def _linked(store: Store, way: str) -> Store | None:
    run = Run(real_path(real_path(store.run.folder) / way))
    other = _migrated(run) if run.is_finished and (run.folder / "review").is_dir() else None
    return other if other and other.get("review") == store.get("review") else None


def _migrated(run: Run) -> Store:
    path, folder = Store.path_in(run), run.folder / "review"
    if path.is_file():
        return Store.of(run)
    if not (folder / "review.json").is_file():
        raise PUbNError(
            f"{run.folder} was trained on a named data set, whose true labels are known. Only a "
            "run on your own files can be reviewed: pubn start FILE --out RUN"
            if run.config().dataset
            else f"{run.folder} has no review/review.sqlite, as runs of release 0.1.0 have not. "
            f"Train it again with the same data and settings: pubn train --from {run.folder}"
        )
    if not os.access(folder, os.W_OK):
        _fill(run, stand_in := Path(tempfile.mkdtemp(), path.name))
        weakref.finalize(store := Store.of(run, stand_in), shutil.rmtree, stand_in.parent)
        return store
    with FileLock(folder / ".lock"):  # the lock of format 2
        if not path.is_file():
            keep_private(folder, [folder / "answers.jsonl", *folder.rglob("cells.parquet")])
            _fill(run, path)
            _put_old_files_away(folder)
    return Store.of(run)


def _put_old_files_away(folder: Path) -> None:
    """An earlier release then asks to be upgraded. The old record and report stay, to look at."""
    write_json(folder / "review.json", {"format_version": FORMAT_VERSION})
    (folder / "answers.jsonl").replace(folder / "answers_before_upgrade.jsonl")
    with suppress(OSError):
        shutil.copy(folder.parent / "report.html", folder / "report_before_upgrade.html")
    for path in [path for pattern in _OLD_FILES.split() for path in folder.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _fill(run: Run, path: Path) -> None:
    from keras_pubn.review.papers import kind_of_columns

    folder, config = run.folder / "review", run.config()
    if (about := read_json(folder / "review.json")).get("format_version") not in (1, 2):
        raise PUbNError(f"{Store.path_in(run)} is missing. Restore it from a copy.")
    files = folder / about.get("rows", "")
    pool = _pool(folder, files, about)
    record, header = _record(folder / "answers.jsonl", pool)
    if (keys := int(pool.keys.max()) + 1) > record.keys:  # `add` left that to the next command.
        record = record.with_events([Joined(keys=keys)])
    legend = unpacked(files / "legend.npz") if (files / "legend.npz").exists() else {}
    read = {name for key in ("columns", "texts") for name in legend.get(key, ())}
    with Store.create(run, path) as store:
        columns = _copy_cells(store, files, pool)
        store.save_features(*_features(files))
        store.save_arrays("legend", [legend] if legend else [])
        store.save_pool(pool)
        store.save_about(
            About(
                place=str(real_path(run.folder)),
                files=files_of(config),
                checksums={str(Path(n).absolute()): was for n, was in about["sources"].items()},
                kind="images" if about["images"] else kind_of_columns(columns),
                columns=columns,
                model_columns=[name for name in columns if name in read],
                is_text=about["is_text"],
                found=about.get("found", {}),
                merged=about.get("merged", {}),
                description=about.get("about"),
                value=config.value,
            )
        )
        store.save(record)
        store.set(
            review=header["review"],
            earlier=[one["run"] for one in header.get("earlier", ())][::-1],
            later=_json(folder / "later.json").get("runs", [])[::-1],
            sheets=_json(folder / "sheets.json").get("sheets"),
            exports=_json(folder / "exports.json"),
        )
    if path == Store.path_in(run) and store.trained_on.exists():
        write_text(store.trained_on, records.as_text(_record(store.trained_on, pool)[0]))


def _json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _pool(folder: Path, files: Path, about: dict[str, Any]) -> Pool:
    """Lookalikes took each other's decisions. Now they have none until they are shown."""
    rows = pq.ParquetFile(files / "rows.parquet").read().to_pandas()
    if "keys" not in rows:
        rows = _as_columns(rows, folder, about)
    ids, alone = pd.Index(rows.pop("ids")), rows.index.where(rows["digests"] == 0, -1)
    copies = rows.groupby(["copies", "digests", alone]).ngroup()
    columns = {n: v.to_numpy() for n, v in rows.assign(near=rows["copies"], copies=copies).items()}
    figures = {name: about[name] for name in ("remaining", "seed", "duplicates") if name in about}
    result = _json(folder.parent / "result.json")
    pooled = result.get("sampling") != "separate"
    pool = Pool(ids, labels=columns.pop("roles"), **columns, **figures, pooled=pooled)
    if not pool.remaining:
        return pool
    if (folder / "rates.npz").exists():
        saved = unpacked(folder / "rates.npz")
        weights = saved["weights"]
        if (result.get("prior") or {}).get("source") == "estimated":
            # Those draws were too sure, so the ones that follow no mechanism get as much weight.
            weights = np.where(saved["ways"] == "anything", 1.0, weights)
        return replace(pool, rates=Rates(saved["logits"], weights, float(saved["worth"])))
    return replace(pool, rates=rates(pool.chances[pool.places >= 0], pool.remaining))


def _copy_cells(store: Store, files: Path, pool: Pool) -> list[str]:
    """And any references. Returns the names of the user's columns."""
    keys, start = pool.keys[pool.keys >= 0], 0
    with pq.ParquetFile(files / "cells.parquet") as file:
        for sheet in (batch.to_pandas() for batch in file.iter_batches(4096)):
            pngs = sheet.pop("png") if cells.has_pictures(sheet) else itertools.repeat(None)
            store.save_cells(keys[start : (start := start + len(sheet))], sheet.fillna(""), pngs)
    if (files / "records.parquet").exists():
        with pq.ParquetFile(files / "records.parquet") as file:
            for batch in file.iter_batches(4096):
                store.insert("records", zip(*batch.to_pydict().values(), strict=True))
    return sheet.columns[len(cells.OWN) :].tolist()


def _features(files: Path) -> tuple[list[np.ndarray], sparse.csr_array | None]:
    def values(lists: pa.ChunkedArray, kind: str) -> np.ndarray:
        return np.concatenate([chunk.flatten().to_numpy() for chunk in lists.chunks], dtype=kind)

    table = pa.ipc.open_file((files / "vectors.arrow").read_bytes()).read_all()
    vectors = [values(table["vector"], "float16").reshape(len(table), -1)]
    if not (files / "terms.arrow").exists():
        return vectors, None
    table = pa.ipc.open_file((files / "terms.arrow").read_bytes()).read_all()
    lengths = np.concatenate([chunk.value_lengths() for chunk in table["terms"].chunks])
    starts, columns = np.append(0, np.cumsum(lengths)), values(table["terms"], "int32")
    width = (table.schema.metadata or {}).get(b"width") or columns.max(initial=0) + 1
    parts = values(table["weights"], "float32"), columns, starts.astype("int32")
    return vectors, sparse.csr_array(parts, (len(table), int(width)))


def _header(path: Path) -> tuple[dict[str, Any], list[str]]:
    """And the lines after it."""
    try:
        head, *lines = (line.decode() for line in path.read_bytes().splitlines())
        version = (header := json.loads(head))["format_version"]
    except (ValueError, KeyError, TypeError):
        raise PUbNError(f"{path} is no record of answers. Name RUN/review/review.sqlite.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise PUbNError(f"{path} has format version {version}. Upgrade keras_pubn.")
    return header, lines


def _record(path: Path, pool: Pool) -> tuple[Record, dict[str, Any]]:
    """And its header."""
    header, lines = _header(path)
    if header["format_version"] > 1:
        return Record(records.parse(lines, path, first=2)), header
    old = _OldRecord.read(path)
    record = _as_record(old, min(_trained_lines(path.parent), len(old.lines)), pool)
    return record, {"review": f"{zlib.crc32(json.dumps(old.data).encode()):08x}"}


def read_record(path: Path, pool: Pool | None, task: Task, ids: pd.Index) -> tuple[Record, Pool]:
    """A file of events, of any format. Without its run's `pool`, it knows only decided rows."""
    if pool or _header(path)[0]["format_version"] > 1:
        pool = pool or Pool.unscored(ids[:0], np.empty(0, int), np.empty(0, int))
        return _record(path, pool)[0], pool
    old, now = _OldRecord.read(path), fingerprints.of_task(task)
    if any(now.get(key, was) != was for key, was in old.data.items()):
        raise PUbNError(
            f"The data has changed since the answers in {path} were given, and that file alone "
            "cannot tell their rows. Name the one in RUN/review/, or put the rows back."
        )
    keys = _keys(old, len(old.lines), ids[task.labels == UNLABELED])[0].get_indexer(ids)
    pool = Pool.unscored(ids, keys, np.full_like(task.labels, UNLABELED))
    return _as_record(old, len(old.lines), pool), pool


# Format 1.


@dataclass(frozen=True)
class _Line:
    id: str
    how: How
    time: str
    round: int | None = None
    decision: Decision | None = None
    chance_drawn: float | None = None


@dataclass(frozen=True)
class _OldRecord:
    lines: tuple[_Line, ...]
    strata: dict[int, pd.Series]  # by an audit's round, and by ID
    data: dict[str, int]  # the fingerprint of the rows' values

    @classmethod
    def read(cls, path: Path) -> "_OldRecord":
        header, rest = _header(path)
        lines = records.parse(rest, path, TypeAdapter(_Line), 2)
        audits = sorted({line.round for line in lines if line.how == "audit" and line.round})
        strata = {
            n: pd.read_parquet(path.with_name(f"audit-{n}.parquet"))["stratum"] for n in audits
        }
        return cls(lines, strata, fingerprint(header["data"]))


def _keys(old: _OldRecord, trained: int, blank: pd.Index) -> tuple[pd.Index, dict[int, int]]:
    """The ID of each key, and how many keys had joined before some of the lines.

    Format 1 does not say whether `train --from` added rows. So a row joins at the first audit that
    could draw it, or else at that training, and no reading before counts as evidence about it.
    """
    names: dict[str, None] = {}
    sizes, drawn = {}, set()
    for at, line in enumerate(old.lines[:trained]):
        if line.round in old.strata and line.round not in drawn:
            drawn.add(line.round)
            names |= dict.fromkeys(old.strata[line.round].index)
            sizes[at] = len(names)
        names[line.id] = None
    ids = pd.Index([*names], dtype="str").append(blank).unique()
    sizes[trained] = len(ids)
    return ids.append(pd.Index([line.id for line in old.lines], dtype="str")).unique(), sizes


def _as_record(old: _OldRecord, trained: int, pool: Pool) -> Record:
    """The first `trained` lines are from before the run was trained."""
    ids, sizes = _keys(old, trained, pool.ids[pool.labels == UNLABELED])
    keys = ids.get_indexer([line.id for line in old.lines]).tolist()
    rows = pool.rows_of(keys)
    events: list[Event] = []
    before: dict[int, tuple[str, ...]] = {}  # Each decision took the place of all earlier ones.
    size, drawn, listed_at = 0, set(), None
    for at, line in enumerate([*old.lines, None]):
        if sizes.get(at, 0) > size:
            size = sizes[at]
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
    record = Record(tuple(events))
    if listed_at is None:
        return record
    # Rows of ranked.csv counted in the order of handing in, which could fake a dry run.
    listed = rounds.down_the_list(pool, record).events[len(events) :]
    return Record((*events[:listed_at], *listed, *events[listed_at:]))


def _trained_lines(folder: Path) -> int:
    """How many lines of the record in RUN/review/ the run was trained on."""
    path = folder / "trained_on.jsonl"
    lines = path.read_bytes().splitlines() if path.exists() else []
    return max(sum(bool(line.strip()) for line in lines) - 1, 0)


def _as_columns(rows: pd.DataFrame, folder: Path, about: dict[str, Any]) -> pd.DataFrame:
    """rows.parquet with the columns that format 2 added."""
    old, trained = _OldRecord.read(folder / "answers.jsonl"), _trained_lines(folder)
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
        copies=joined(near, cells.find_copies(digests, sample, is_blank)),
        given=np.where(decided, UNLABELED, rows["trained_on"]).astype("int8"),
        places=(places := _places(rows, folder.parent / "ranked.csv")),
        scores=np.where(places >= 0, -np.log1p(places.clip(0)), np.nan),
        stakes=0.0,
    )


def rates(chances: np.ndarray, remaining: Interval) -> Rates:
    """Format 1 kept only the blank rows' chances, and the interval of their sum."""
    from keras_pubn.estimates.posterior import rates_around

    value, low, high = (remaining[end] / len(chances) for end in ("value", "low", "high"))
    return rates_around(chances, Proportion(value, low, high))


def _is_table(old: _OldRecord) -> bool:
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
