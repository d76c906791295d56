"""The file that holds a whole review, RUN/review/review.sqlite.

A change is one transaction, so a kill or a full disk leaves all of it or none. A sync replaces the
whole file or none of it, so an event never meets the rows of another copy.
"""

import json
import os
import sqlite3
import threading
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict, astuple, dataclass, field, fields
from functools import cached_property
from io import BytesIO
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import Config
from keras_pubn.errors import PUbNError
from keras_pubn.estimates.counts import RateDraws
from keras_pubn.files import atomic, real_path
from keras_pubn.review import cells, events
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import FORMAT_VERSION, EventLog
from keras_pubn.runs.folder import Run

Arrays = dict[str, Any]

SOURCE_KEYS = ("input", "positives", "negatives", "unlabeled_data")  # of a config
ROW_TABLES = ("rows", "records", "arrays")  # written anew whenever rows are added
_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE events (number INTEGER PRIMARY KEY, event TEXT);
CREATE TABLE rows (key INTEGER PRIMARY KEY, id TEXT, cells TEXT, png BLOB);
CREATE TABLE records (paper, source, id, format, text, role, searched);
CREATE TABLE arrays (name TEXT, part INTEGER, npz BLOB, PRIMARY KEY (name, part));
"""
# The fields of `Corpus` that have another name in the file.
_STORED_NAMES = {
    "labels": "roles",
    "near_copies": "near",
    "probabilities": "chances",
    "value_ratios": "stakes",
    "ranks": "places",
}
_RATE_ARRAYS = ("logits", "weights", "worth")  # the fields of `RateDraws`, in the file
_WAIT_SECONDS = 120
_PART_ROWS = 8192  # SQLite limits the size of one value.


@dataclass(frozen=True)
class Metadata:
    """What holds for a review's rows until more are added. The fields are stored by name."""

    place: str  # the run's folder when these paths were stored
    files: dict[str, list[str]]  # the sources, by their config key
    checksums: dict[str, int]  # of each source as it was read
    kind: cells.Kind
    columns: list[str]  # the user's
    model_columns: list[str]  # those of them that the ranking reads
    is_text: bool  # whether the terms alone rank the rows
    found: dict[str, int]  # how many rows each source had
    merged: dict[str, str]  # for a duplicate's ID, that of the row into which it was merged
    description: str | None = None  # --about
    value: str | None = None  # --value


@dataclass(frozen=True)
class Sources:
    """The files and folders that a review's rows came from."""

    files: dict[str, list[str]]  # by their config key
    checksums: dict[str, int]  # as they were read
    _checked: dict[tuple[str, int, int], int] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config, checksums: dict[str, int] | None = None) -> "Sources":
        """Take a config's sources. Unless `checksums` are given, they are read for those."""
        files = {
            key: [str(Path(name).expanduser().absolute()) for name in getattr(config, key)]
            for key in SOURCE_KEYS
        }
        if checksums is None:
            checksums = {str(path.absolute()): checksum(path) for path in config.paths()}
        return cls(files, checksums)

    def renamed(self, rename: Callable[[str], str]) -> "Sources":
        """Return the sources with another path for each."""
        files = {key: list(map(rename, names)) for key, names in self.files.items()}
        return Sources(files, {rename(name): value for name, value in self.checksums.items()})

    def changed(self) -> list[str]:
        """Return those that have changed. One that is gone does no harm: the rows are stored."""
        changed = []
        for name, stored in self.checksums.items():
            with suppress(FileNotFoundError):
                stat = os.stat(name)
                version = name, stat.st_mtime_ns, stat.st_size
                if version not in self._checked:  # The page asks every few seconds.
                    self._checked[version] = checksum(Path(name))
                if self._checked[version] != stored:
                    changed.append(name)
        return changed


def checksum(path: Path) -> int:
    """Return a CRC of a file's content, or of the names and sizes of the examples in a folder."""
    value = 0
    if path.is_file():
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                value = zlib.crc32(block, value)
    for parent, folders, files in os.walk(path):
        # The run itself, or a sheet, may lie among the examples.
        runs = (Run(Path(parent, name)) for name in sorted(folders))
        folders[:] = [run.folder.name for run in runs if not (run.is_started or run.is_finished)]
        for example in (Path(parent, name) for name in sorted(files) if name[0] != "."):
            if example.suffix.lower() not in (".csv", ".xlsx", ".db", ".ini"):
                line = f"{example.relative_to(path).as_posix()} {example.stat().st_size}"
                value = zlib.crc32(os.fsencode(line), value)
    return value


class Store:
    """Reads and writes one review's file. Other processes may use it at the same time.

    What it reads of the rows is cached, so it serves only the version of them that it was opened
    with. Once another process has added rows, it `is_outdated` and must be opened again.
    """

    def __init__(self, run: Run, path: Path, read_only: bool = False) -> None:
        self.run, self.path, self.read_only = run, path, read_only
        self.version: str | None = None  # of the rows
        self._db: sqlite3.Connection | None = None  # during a transaction
        self._lock = threading.RLock()  # for the page's threads
        self._log, self._last_line = EventLog(), ""

    @staticmethod
    def path_in(run: Run) -> Path:
        """Return the path of a run's store."""
        return run.folder / "review" / "review.sqlite"

    @classmethod
    def of(cls, run: Run, path: Path | None = None) -> Self:
        """Open a run's store, or the read-only stand-in for it at `path`."""
        store = cls(run, path or cls.path_in(run), read_only=bool(path))
        if store.query("PRAGMA user_version")[0][0] > FORMAT_VERSION:
            raise PUbNError(f"{store.path} is of a later format. Upgrade keras_pubn.")
        store.version = store.get("rows")
        return store

    @classmethod
    @contextmanager
    def create(cls, run: Run, path: Path | None = None) -> Iterator[Self]:
        """Yield an empty store to fill. Its file appears only when the block has succeeded."""
        path = path or cls.path_in(run)
        with atomic(path) as scratch:
            scratch.write_bytes(b"")
            store = cls(run, scratch)
            with store.transaction("PRAGMA journal_mode = OFF;" + _SCHEMA + "BEGIN"):
                store.set(review=uuid.uuid4().hex, run=uuid.uuid4().hex)
                yield store
        store.path = path

    @property
    def trained_on(self) -> Path:
        """The file with the events that the run was trained on, which its config names."""
        return self.path_in(self.run).with_name("trained_on.jsonl")

    def link_to(self, other: "Store") -> dict[str, Any]:
        """Return a relative link, so that runs which are moved or copied together stay linked."""
        there = real_path(other.run.folder)
        with suppress(ValueError):  # on another drive
            there = Path(os.path.relpath(there, real_path(self.run.folder)))
        return {"way": there.as_posix(), "run": other.get("run"), "rows": other.version}

    @contextmanager
    def transaction(self, begin: str = "BEGIN") -> Iterator[sqlite3.Connection]:
        """Begin a transaction, or join the open one. The file is closed after it, so can move."""
        with self._lock:
            if self._db:
                yield self._db
                return
            if not self.path.is_file():  # SQLite would make an empty one.
                raise PUbNError(f"{self.path} is gone. If the run has moved, open it there.")
            try:
                with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as db, db:
                    self._db = db
                    db.executescript(f"PRAGMA query_only = {self.read_only}; {begin}")
                    yield db
            except sqlite3.DatabaseError as error:
                raise _explained(error, self.path_in(self.run)) from error
            finally:
                self._db = None

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """Begin a transaction that locks out other writers, from its first read to its end."""
        return self.transaction("BEGIN IMMEDIATE")

    def query(self, statement: str, *values: Any) -> list[Any]:
        """Run one SQL statement, and return its rows."""
        with self.transaction() as db:
            return db.execute(statement, values).fetchall()

    def insert(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        """Insert rows, in place of any with the same primary key."""
        with self.transaction() as db:
            marks = ", ".join("?" for _ in db.execute(f"PRAGMA table_info({table})"))
            db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows)

    def clear(self, *tables: str) -> None:
        """Empty these tables."""
        for table in tables:
            self.query(f"DELETE FROM {table}")

    def get(self, name: str) -> Any:
        """Return a setting, or None."""
        found = self.query("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(found[0][0]) if found else None

    def set(self, **settings: Any) -> None:
        """Store settings as JSON."""
        self.insert("settings", ((name, json.dumps(value)) for name, value in settings.items()))

    @property
    def is_outdated(self) -> bool:
        """Whether rows were added since this was opened."""
        return self.get("rows") != self.version

    @contextmanager
    def _same_rows(self) -> Iterator[sqlite3.Connection]:
        with self.transaction() as db:
            if self.is_outdated:
                raise PUbNError(f"Rows have just been added to {self.run.folder}. Try again.")
            yield db

    @cached_property
    def metadata(self) -> Metadata:
        """What describes the rows."""
        with self._same_rows():
            return Metadata(**self.get("about"))

    def save_metadata(self, metadata: Metadata) -> None:
        """Store the metadata. This comes last when rows are written, and starts a new version."""
        self.version = uuid.uuid4().hex
        self.set(about=asdict(metadata), rows=self.version)
        for name in ("metadata", "sources", "corpus"):
            vars(self).pop(name, None)

    @cached_property
    def sources(self) -> Sources:
        """The sources, where they are now."""
        return Sources(self.metadata.files, self.metadata.checksums).renamed(self.locate)

    def locate(self, path: str) -> str:
        """Return where a stored path is now, if the file has moved together with the run."""
        run_then, run_now = Path(self.metadata.place), real_path(self.run.folder)
        if run_then != run_now and os.path.isabs(path):
            with suppress(ValueError):  # on another drive
                relative = os.path.relpath(os.path.realpath(path), run_then)
                if os.path.exists(moved := os.path.normpath(run_now / relative)):
                    return moved
        return path

    def arrays(self, name: str) -> list[Arrays]:
        """Return the parts that were saved under a name, if any."""
        with self._same_rows() as db:
            parts = db.execute("SELECT npz FROM arrays WHERE name = ? ORDER BY part", [name])
            return [read_npz(BytesIO(npz)) for (npz,) in parts]

    def save_arrays(self, name: str, parts: Iterable[Arrays]) -> None:
        """Save each part as one NPZ file."""
        with self._same_rows():
            for number, arrays in enumerate(parts):
                np.savez(file := BytesIO(), **arrays)
                self.insert("arrays", [(name, number, file.getbuffer())])

    def cache(self, name: str, **arrays: Any) -> None:
        """Save arrays that could be computed again, unless the file cannot be written."""
        with suppress(PUbNError), self.writing():
            self.save_arrays(name, [arrays])

    @cached_property
    def corpus(self) -> Corpus:
        """The rows' identities, labels and scores."""
        stored = self.arrays("pool")[0]
        stored |= json.loads(stored.pop("others").tobytes())
        if stored["remaining"] and (rates := self.arrays("rates")):
            stored["rates"] = RateDraws(*(rates[0][name] for name in _RATE_ARRAYS))
        return corpus_from_stored(stored)

    def save_corpus(self, corpus: Corpus) -> None:
        """Save the corpus: its arrays as they are, and its other fields as JSON."""
        arrays, others = {}, {"ids": corpus.ids.tolist()}
        for name in (one.name for one in fields(corpus) if one.name not in ("ids", "rates")):
            if isinstance(value := getattr(corpus, name), np.ndarray):
                arrays[_STORED_NAMES.get(name, name)] = value
            else:
                others[name] = value
        arrays["others"] = np.frombuffer(json.dumps(others).encode(), "uint8")
        self.save_arrays("pool", [arrays])
        self.save_arrays(
            "rates",
            [dict(zip(_RATE_ARRAYS, astuple(corpus.rates), strict=True))] if corpus.rates else [],
        )

    def features(self) -> tuple[np.ndarray, sparse.csr_array | None]:
        """Return every row's dense vector, and the weights of its terms if it has text."""
        vectors = np.concatenate([part["vectors"] for part in self.arrays("vectors")])
        parts = [
            sparse.csr_array((p["data"].astype("float32"), p["indices"], p["indptr"]), p["shape"])
            for p in self.arrays("terms")
        ]
        return vectors, sparse.vstack(parts, "csr") if parts else None

    def save_features(self, vectors: Iterable[np.ndarray], terms: sparse.csr_array | None) -> None:
        """Save both in half precision. `vectors` comes in chunks of rows."""

        def split(rows: Any) -> Iterator[Any]:
            return (rows[at : at + _PART_ROWS] for at in range(0, rows.shape[0], _PART_ROWS))

        def dense(part: np.ndarray) -> Arrays:
            return {"vectors": np.nan_to_num(part).clip(-6e4, 6e4).astype("float16")}

        def compressed(part: sparse.csr_array) -> Arrays:
            layout = {"indices": part.indices, "indptr": part.indptr, "shape": part.shape}
            return {"data": part.data.astype("float16"), **layout}

        self.save_arrays("vectors", (dense(part) for chunk in vectors for part in split(chunk)))
        self.save_arrays("terms", [] if terms is None else map(compressed, split(terms)))

    def cells(self, rows: np.ndarray) -> pd.DataFrame:
        """Return a sheet of these unlabeled rows, in the order given."""
        with self._same_rows() as db:
            query = "SELECT id, cells, png FROM rows WHERE key = ?"
            found = [db.execute(query, [key]).fetchone() for key in self.corpus.keys[rows].tolist()]
        lines = [[row_id, "", *json.loads(values)] for row_id, values, _ in found]
        sheet = pd.DataFrame(lines, columns=[*cells.OWN, *self.metadata.columns], dtype="str")
        if self.metadata.kind == "images" and "file" in sheet:
            sheet["file"] = sheet["file"].map(self.locate)
        elif self.metadata.kind == "images":
            sheet["png"] = np.array([png for *_, png in found], object)
        return sheet

    def save_cells(self, keys: np.ndarray, sheet: pd.DataFrame) -> None:
        """Save a sheet's rows under these keys."""
        pngs = sheet["png"] if cells.has_pictures(sheet) else repeat(None)
        lines = cells.without_pictures(sheet).to_numpy(object)
        values = map(json.JSONEncoder(ensure_ascii=False).encode, lines[:, 2:].tolist())
        self.insert("rows", zip(keys.tolist(), lines[:, 0], values, pngs, strict=False))

    def log(self) -> EventLog:
        """Return the event log as it is now. Only the events since the last call are parsed."""
        with self._same_rows():
            query = "SELECT event FROM events WHERE number >= ? ORDER BY number"
            lines = [line for (line,) in self.query(query, len(self._log.events))]
            if self._last_line and (not lines or lines.pop(0) != self._last_line):
                # A sync has replaced the file with another copy.
                self._log, self._last_line = EventLog(), ""
                return self.log()
            if lines:
                self._log = self._log.with_events(events.parse(lines, self.path))
                self._last_line = lines[-1]
            return self._log

    def save(self, log: EventLog) -> None:
        """Append the log's new events. Call it in the transaction in which the log was read."""
        start = len(self.log().events)
        if lines := events.as_lines(log.events[start:]):
            self.insert("events", enumerate(lines, start + 1))
            self._log, self._last_line = log, lines[-1]


def corpus_from_stored(stored: Arrays) -> Corpus:
    """Make a corpus from its fields under their stored names."""
    names = {in_file: name for name, in_file in _STORED_NAMES.items()}
    values = {names.get(name, name): value for name, value in stored.items()}
    return Corpus(ids=pd.Index(values.pop("ids"), dtype="str"), **values)


def read_npz(file: BytesIO | Path) -> Arrays:
    """Read all arrays of an NPZ file, and those without a dimension as Python scalars."""
    with np.load(file) as saved:
        return {name: array if array.ndim else array.item() for name, array in saved.items()}


def _explained(error: sqlite3.DatabaseError, path: Path) -> PUbNError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return PUbNError(f"Another process is busy with {path}. Try again.")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        mend = "What was there before is intact. Free some space, then try again."
    elif code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
        mend = "Check that you may write to it, and to its folder."
    else:
        mend = "It may be damaged. If it is being copied, wait. Otherwise restore it."
    return PUbNError(f"Could not use {path}: {error}. {mend}")
