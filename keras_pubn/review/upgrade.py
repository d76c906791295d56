"""Move reviews of formats 1 and 2 into a store. Nothing else knows those formats.

Both were a folder of files: review.json, the log answers.jsonl, and the rows in Parquet and Arrow.
Format 2 had today's events. Format 1 named rows by their IDs, and is first translated to format 2.
"""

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
from keras_pubn.estimates.counts import RateDraws
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.files import read_json, real_path, write_json, write_text
from keras_pubn.groups import UNLABELED
from keras_pubn.review import asking, cells, events, merging
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import FORMAT_VERSION, Asked, Decided, Drawn, EventLog, Joined
from keras_pubn.review.matching import EarlierReview
from keras_pubn.review.store import Metadata, Sources, Store, corpus_from_stored, read_npz
from keras_pubn.runs.folder import Run, keep_private
from keras_pubn.upgrade import fingerprint

_OLD_FILES = "rows* cells.* records.* *.arrow *.npz audit-* sheets.json exports.json later.json"


def upgraded(run: Run) -> Store:
    """Return a run's store, which is made first if its review is of an older format."""
    store = _migrated(run)
    # Format 2 let a run and those trained from it all take decisions. The last of them goes on.
    for way in store.get("later") or ():
        if later := _linked(store, way):
            upgraded(later.run)
    for way in store.get("earlier") or ():
        if (earlier := _linked(store, way)) and not store.read_only:
            merging.merge(store, earlier)
            if not (earlier.read_only or earlier.get("successor")):
                earlier.set(successor=earlier.link_to(store))
    if (store.get("later") or store.get("earlier")) and not store.read_only:
        store.set(later=None, earlier=None)
    return store


def read_answers(path: Path, store: Store | None, task: Task) -> EarlierReview:
    """Read the review that the config key `answers` names, in any format.

    Args:
        path: A store's file, or a file of events.
        store: The store beside that file. Without one, only the decided rows are known.
        task: The rows to train on.
    """
    if store and path.name in (store.path.name, "answers.jsonl"):  # A config may name the old log.
        return EarlierReview(store.path, store.log(), store.corpus, store)
    if store or _split_header(path)[0]["format_version"] > 1:
        corpus = store.corpus if store else Corpus.unscored(pd.Index([], "str"), np.empty(0, int))
        return EarlierReview(path, _read_log(path, corpus)[0], corpus, store)
    old, now = _Format1Log.read(path), fingerprints.of_task(task)
    if any(now.get(key, was) != was for key, was in old.fingerprint.items()):
        raise PUbNError(
            f"The data has changed since the answers in {path} were given, and that file alone "
            "cannot tell their rows. Name the one in RUN/review/, or put the rows back."
        )
    ids = pd.Index([row_id for batch in task.source(None) for row_id in batch.ids], dtype="str")
    keys = old.keys(len(old.lines), ids[task.labels == UNLABELED])[0].get_indexer(ids)
    corpus = Corpus.unscored(ids, np.full_like(task.labels, UNLABELED), keys=keys)
    return EarlierReview(path, old.as_events(len(old.lines), corpus), corpus, None)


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
    """An earlier release then asks to be upgraded. The old log and report stay, to look at."""
    write_json(folder / "review.json", {"format_version": FORMAT_VERSION})
    (folder / "answers.jsonl").replace(folder / "answers_before_upgrade.jsonl")
    with suppress(OSError):
        shutil.copy(folder.parent / "report.html", folder / "report_before_upgrade.html")
    for path in [path for pattern in _OLD_FILES.split() for path in folder.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _fill(run: Run, path: Path) -> None:
    """Write the store at `path` from the run's old files."""
    folder, config = run.folder / "review", run.config()
    if (about := read_json(folder / "review.json")).get("format_version") not in (1, 2):
        raise PUbNError(f"{Store.path_in(run)} is missing. Restore it from a copy.")
    files = folder / about.get("rows", "")
    corpus = _read_corpus(folder, files, about)
    log, header = _read_log(folder / "answers.jsonl", corpus)
    if corpus.key_count > log.key_count:  # `add` left that to the next command.
        log = log.with_events([Joined(keys=corpus.key_count)])
    legend = read_npz(files / "legend.npz") if (files / "legend.npz").exists() else {}
    read = {name for key in ("columns", "texts") for name in legend.get(key, ())}
    with Store.create(run, path) as store:
        columns = _copy_cells(store, files, corpus)
        store.save_features(*_read_features(files))
        store.save_arrays("legend", [legend] if legend else [])
        store.save_corpus(corpus)
        store.save_metadata(
            Metadata(
                place=str(real_path(run.folder)),
                files=Sources.of(config, {}).files,
                checksums={str(Path(n).absolute()): was for n, was in about["sources"].items()},
                kind="images" if about["images"] else cells.kind_of_table(columns),
                columns=columns,
                model_columns=[name for name in columns if name in read],
                is_text=about["is_text"],
                found=about.get("found", {}),
                merged=about.get("merged", {}),
                description=about.get("about"),
                value=config.value,
            )
        )
        store.save(log)
        store.set(
            review=header["review"],
            earlier=[one["run"] for one in header.get("earlier", ())][::-1],
            later=_json(folder / "later.json").get("runs", [])[::-1],
            sheets=_json(folder / "sheets.json").get("sheets"),
            exports=_json(folder / "exports.json"),
        )
    if path == Store.path_in(run) and store.trained_on.exists():
        write_text(store.trained_on, _read_log(store.trained_on, corpus)[0].as_text())


def _json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _read_corpus(folder: Path, files: Path, about: dict[str, Any]) -> Corpus:
    rows = pq.ParquetFile(files / "rows.parquet").read().to_pandas()
    if "keys" not in rows:
        rows = _with_format_2_columns(rows, folder, about)
    # Near copies shared their decisions. Now only rows that are known to be equal do.
    alone = rows.index.where(rows["digests"] == 0, -1)
    copies = rows.groupby(["copies", "digests", alone]).ngroup()
    rows = rows.assign(near=rows["copies"], copies=copies)
    result = _json(folder.parent / "result.json")
    stored = {name: values.to_numpy() for name, values in rows.items()}
    stored |= {name: about[name] for name in ("remaining", "seed", "duplicates") if name in about}
    corpus = corpus_from_stored(stored | {"pooled": result.get("sampling") != "separate"})
    if not corpus.remaining:
        return corpus
    if (folder / "rates.npz").exists():
        saved = read_npz(folder / "rates.npz")
        weights = saved["weights"]
        if (result.get("prior") or {}).get("source") == "estimated":
            # Those draws were too sure, so the ones that follow no mechanism get as much weight.
            weights = np.where(saved["ways"] == "anything", 1.0, weights)
        return replace(corpus, rates=RateDraws(saved["logits"], weights, float(saved["worth"])))

    # Format 1 kept only the listed rows' probabilities, and the interval of their sum.
    from keras_pubn.estimates.posterior import rates_around

    listed = corpus.probabilities[corpus.ranks >= 0]
    value, low, high = (corpus.remaining[end] / len(listed) for end in ("value", "low", "high"))
    return replace(corpus, rates=rates_around(listed, Proportion(value, low, high)))


def _copy_cells(store: Store, files: Path, corpus: Corpus) -> list[str]:
    """Copy the rows' cells and any references. Returns the names of the user's columns."""
    keys = corpus.keys[corpus.keys >= 0]
    with pq.ParquetFile(files / "cells.parquet") as file:
        for sheet in (batch.to_pandas() for batch in file.iter_batches(4096)):
            store.save_cells(keys[: len(sheet)], sheet.fillna(""))
            keys = keys[len(sheet) :]
    if (files / "records.parquet").exists():
        with pq.ParquetFile(files / "records.parquet") as file:
            for batch in file.iter_batches(4096):
                store.insert("records", zip(*batch.to_pydict().values(), strict=True))
    return cells.without_pictures(sheet).columns[len(cells.OWN) :].tolist()


def _read_features(files: Path) -> tuple[list[np.ndarray], sparse.csr_array | None]:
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


def _split_header(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The first line of a file of events, and the lines after it."""
    try:
        head, *lines = (line.decode() for line in path.read_bytes().splitlines())
        version = (header := json.loads(head))["format_version"]
    except (ValueError, KeyError, TypeError):
        raise PUbNError(f"{path} is no file of answers. Name RUN/review/review.sqlite.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise PUbNError(f"{path} has format version {version}. Upgrade keras_pubn.")
    return header, lines


def _read_log(path: Path, corpus: Corpus) -> tuple[EventLog, dict[str, Any]]:
    """A file of events in any format, and its header."""
    header, lines = _split_header(path)
    if header["format_version"] > 1:
        return EventLog(events.parse(lines, path, first=2)), header
    old = _Format1Log.read(path)
    log = old.as_events(min(_trained_lines(path.parent), len(old.lines)), corpus)
    return log, {"review": f"{zlib.crc32(json.dumps(old.fingerprint).encode()):08x}"}


@dataclass(frozen=True)
class _Format1Line:
    """A row was asked about, or with a `decision` it was decided."""

    id: str
    how: events.How
    time: str
    round: int | None = None
    decision: events.Decision | None = None
    chance_drawn: float | None = None


@dataclass(frozen=True)
class _Format1Log:
    """In its methods, the first `trained` lines are from before the run was trained."""

    lines: tuple[_Format1Line, ...]
    strata: dict[int, pd.Series]  # by the line at which an audit begins, and by ID
    fingerprint: dict[str, int]  # of the rows' values

    @classmethod
    def read(cls, path: Path) -> "_Format1Log":
        header, rest = _split_header(path)
        lines = events.parse(rest, path, TypeAdapter(_Format1Line), 2)
        rounds = [line.round for line in lines]
        strata = {
            rounds.index(n): pd.read_parquet(path.with_name(f"audit-{n}.parquet"))["stratum"]
            for n in {line.round for line in lines if line.how == "audit" and line.round}
        }
        return cls(lines, strata, fingerprint(header["data"]))

    def keys(self, trained: int, unlabeled: pd.Index) -> tuple[pd.Index, dict[int, int]]:
        """The ID of each key, and how many keys had joined before some of the lines.

        Format 1 does not say whether `train --from` added rows. So a row joins at the first audit
        that could draw it, or else at that training, and nothing read before is evidence about it.
        """
        seen: dict[str, None] = {}
        key_counts = {}
        for at, line in enumerate(self.lines[:trained]):
            if at in self.strata:
                seen |= dict.fromkeys(self.strata[at].index)
                key_counts[at] = len(seen)
            seen[line.id] = None
        ids = pd.Index(list(seen), dtype="str").append(unlabeled).unique()
        key_counts[trained] = len(ids)
        in_lines = pd.Index([line.id for line in self.lines], dtype="str")
        return ids.append(in_lines).unique(), key_counts

    def as_events(self, trained: int, corpus: Corpus) -> EventLog:
        ids, key_counts = self.keys(trained, corpus.ids[corpus.labels == UNLABELED])
        keys = ids.get_indexer([line.id for line in self.lines]).tolist()
        rows = corpus.rows_of(keys)
        new: list[events.Event] = []
        times: dict[int, tuple[str, ...]] = {}  # Each decision replaced all earlier ones.
        key_count, listed_at = 0, None
        for at, line in enumerate([*self.lines, None]):
            if key_counts.get(at, 0) > key_count:
                key_count = key_counts[at]
                new.append(Joined(keys=key_count, time=line.time if line else ""))
            if line is None:
                break
            same: dict[str, Any] = {"key": keys[at], "id": line.id, "time": line.time}
            same |= {"how": line.how, "round": line.round}
            if at in self.strata:
                strata = self.strata[at].reindex(ids[:key_count], fill_value=-1)
                new.append(Drawn.of(same["round"], strata.to_numpy()))
            if line.decision:
                digest = f"{corpus.digests[rows[at]]:016x}" if rows[at] >= 0 else None
                saw = times.get(keys[at], ())
                new.append(Decided(**same, decision=line.decision, saw=saw, digest=digest))
                times[keys[at]] = (*saw, line.time)
            elif line.how != "listed" or at < trained:
                new.append(Asked(**same, chance_drawn=line.chance_drawn))
            elif listed_at is None:
                listed_at = len(new)
        if listed_at is not None:
            # Rows of ranked.csv counted in the order of handing in, which could fake a stop.
            listed = asking.with_listed_round(corpus, EventLog(tuple(new))).events[len(new) :]
            new[listed_at:listed_at] = listed
        return EventLog(tuple(new))


def _trained_lines(folder: Path) -> int:
    """How many lines of the log in RUN/review/ the run was trained on."""
    path = folder / "trained_on.jsonl"
    lines = path.read_bytes().splitlines() if path.exists() else []
    return max(sum(bool(line.strip()) for line in lines) - 1, 0)


def _with_format_2_columns(rows: pd.DataFrame, folder: Path, about: dict[str, Any]) -> pd.DataFrame:
    """Complete the rows.parquet of format 1."""
    old, trained = _Format1Log.read(folder / "answers.jsonl"), _trained_lines(folder)
    ids, is_unlabeled = pd.Index(rows["ids"]), rows["roles"].to_numpy() == UNLABELED
    decided = ids.isin({line.id for line in old.lines[:trained] if line.decision})
    digests = np.zeros(len(ids), "uint64")
    with pq.ParquetFile(folder / "cells.parquet") as file:
        sample = file.read_row_group(0).to_pandas()
        # Of images and arrays, the folder does not hold the whole content.
        if list(old.fingerprint) not in ([f"column {k!r}"] for k in ("image_bytes", "pixels", "x")):
            parts = [cells.digests(batch.to_pandas()) for batch in file.iter_batches()]
            digests[is_unlabeled] = np.concatenate(parts)
    # The clusters may also hold the user's groups: those of --group, or those given to `fit`.
    has_groups = not about["sources"] or read_json(folder.parent / "config.json").get("group")
    near_copies = None if has_groups else rows["clusters"].to_numpy()
    ranks = _ranks(rows, folder.parent / "ranked.csv")
    return rows.assign(
        keys=np.where(is_unlabeled, old.keys(trained, ids[is_unlabeled])[0].get_indexer(ids), -1),
        digests=digests,
        copies=joined(near_copies, cells.find_copies(digests, sample, is_unlabeled)),
        given=np.where(decided, UNLABELED, rows["trained_on"]).astype("int8"),
        places=ranks,
        scores=np.where(ranks >= 0, -np.log1p(ranks.clip(0)), np.nan),
        stakes=0.0,
    )


def _ranks(rows: pd.DataFrame, ranked: Path) -> np.ndarray:
    """Each row's position in ranked.csv. That file itself only settles ties."""
    listed = np.flatnonzero((rows["roles"] == UNLABELED) & (rows["trained_on"] == UNLABELED))
    ties = np.zeros(len(listed))
    with suppress(OSError, ValueError):  # It may be gone, or saved from a spreadsheet since.
        order = pd.read_csv(ranked, usecols=["id"], dtype=str, keep_default_na=False)["id"]
        ties = pd.Index(order.unique()).get_indexer(rows["ids"].iloc[listed])
    ranks = np.full(len(rows), -1)
    ranks[listed[np.lexsort([ties, -rows["chances"].to_numpy()[listed]])]] = range(len(listed))
    return ranks
