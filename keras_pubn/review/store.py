"""RUN/review/review.sqlite: a review's rows, events and settings, in one file.

A change is one transaction, so a kill or a full disk leaves all of it or none. A sync replaces the
whole file or none of it, so an event never meets another copy's rows.
"""

import json
import os
import sqlite3
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.errors import PUbNError
from keras_pubn.estimates.counts import Rates
from keras_pubn.files import atomic, real_path
from keras_pubn.review import record as records
from keras_pubn.review.memory import Memory
from keras_pubn.review.pool import Matrices, Pool
from keras_pubn.review.record import FORMAT_VERSION, Record
from keras_pubn.review.sources import Sources, moved
from keras_pubn.runs.folder import Run

Arrays = dict[str, Any]
Kind = Literal["papers", "rows", "images"]

_WAIT_SECONDS = 120
_PART_ROWS = 8192  # SQLite limits the size of one value.
_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE events (number INTEGER PRIMARY KEY, event TEXT);
CREATE TABLE rows (key INTEGER PRIMARY KEY, id TEXT, cells TEXT, png BLOB);
CREATE TABLE records (paper, source, id, format, text, role, searched);
CREATE TABLE arrays (name TEXT, part INTEGER, npz BLOB, PRIMARY KEY (name, part));
"""
ROW_TABLES = ("rows", "records", "arrays")


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class About:
    """What holds for a review's rows until more are added."""

    place: str  # where the run was when these paths were stored
    files: dict[str, list[str]]  # the sources, by their config key
    checksums: dict[str, int]  # of each source as it was read
    kind: Kind
    columns: list[str]  # the user's
    model_columns: list[str]  # those of them that the ranking reads
    is_text: bool
    found: dict[str, int]  # how many rows each source had
    merged: dict[str, str]  # for a duplicate's ID, that of the row that it is part of
    description: str | None = None  # --about
    value: str | None = None  # --value


@dataclass
class Store:
    run: Run
    path: Path
    read_only: bool = False
    _db: sqlite3.Connection | None = None
    _turn: threading.RLock = field(default_factory=threading.RLock)  # among the page's threads
    _read: tuple[Record, str | None] = (Record(), None)  # the record so far, and its last line
    _version: str | None = None  # of the rows, when this was opened

    @staticmethod
    def path_in(run: Run) -> Path:
        return run.folder / "review" / "review.sqlite"

    @classmethod
    def of(cls, run: Run, path: Path | None = None) -> Self:
        """With a `path`, a file that stands in for the run's own, and takes no change."""
        store = cls(run, path or cls.path_in(run), read_only=bool(path))
        if store.query("PRAGMA user_version")[0][0] > FORMAT_VERSION:
            raise PUbNError(f"{store.path} is of a later format. Upgrade keras_pubn.")
        store._version = store.get("rows")
        return store

    @classmethod
    @contextmanager
    def create(cls, run: Run, path: Path | None = None) -> Iterator[Self]:
        """An empty store to fill. It takes its place when it is whole."""
        path = path or cls.path_in(run)
        with atomic(path) as scratch:
            scratch.write_bytes(b"")
            store = cls(run, scratch)
            with store.transaction("PRAGMA journal_mode = OFF;" + _SCHEMA + "BEGIN"):
                store.set(review=new_id(), run=new_id())
                yield store
        store.path = path

    @property
    def trained_on(self) -> Path:
        """The record as it was when the run was trained. Its config names this file."""
        return self.path_in(self.run).with_name("trained_on.jsonl")

    def link_to(self, other: "Store") -> dict[str, Any]:
        """Its way is relative, so that runs which are moved or copied together stay linked."""
        there = real_path(other.run.folder)
        with suppress(ValueError):  # on another drive
            there = Path(os.path.relpath(there, real_path(self.run.folder)))
        return {"way": there.as_posix(), "run": other.get("run"), "rows": other._version}

    @contextmanager
    def transaction(self, begin: str = "BEGIN") -> Iterator[sqlite3.Connection]:
        """Within another, it is part of that. The file is open no longer, so it can be moved."""
        with self._turn:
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

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Nobody else writes from what is read in here to what is saved."""
        with self.transaction("BEGIN IMMEDIATE"):
            yield

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self.transaction() as db:
            return db.execute(statement, values).fetchall()

    def insert(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        with self.transaction() as db:
            marks = ", ".join("?" for _ in db.execute(f"PRAGMA table_info({table})"))
            db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows)

    def clear(self, *tables: str) -> None:
        for table in tables:
            self.query(f"DELETE FROM {table}")

    def get(self, name: str) -> Any:
        found = self.query("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(found[0][0]) if found else None

    def set(self, **settings: Any) -> None:
        self.insert("settings", ((name, json.dumps(value)) for name, value in settings.items()))

    # The rows. All that is read of them is kept, and so a store serves only one version of them.

    @property
    def is_outdated(self) -> bool:
        return self.get("rows") != self._version

    @contextmanager
    def _same_rows(self) -> Iterator[sqlite3.Connection]:
        with self.transaction() as db:
            if self.is_outdated:
                raise PUbNError(f"Rows have just been added to {self.run.folder}. Try again.")
            yield db

    @cached_property
    def about(self) -> About:
        with self._same_rows():
            return About(**self.get("about"))

    @cached_property
    def sources(self) -> Sources:
        about = self.about
        files = {key: list(map(self.located, names)) for key, names in about.files.items()}
        return Sources(files, {self.located(name): was for name, was in about.checksums.items()})

    def located(self, path: str) -> str:
        return moved(path, Path(self.about.place), real_path(self.run.folder))

    def save_about(self, about: About) -> None:
        """This ends a new version of the rows."""
        self._version = new_id()
        self.set(about=asdict(about), rows=self._version)
        for name in ("about", "sources", "pool"):
            vars(self).pop(name, None)

    def arrays(self, name: str) -> Iterator[Arrays]:
        with self._same_rows() as db:
            parts = db.execute("SELECT npz FROM arrays WHERE name = ? ORDER BY part", [name])
            return iter([unpacked(BytesIO(npz)) for (npz,) in parts])

    def save_arrays(self, name: str, parts: Iterable[Arrays]) -> None:
        def packed(arrays: Arrays) -> memoryview:
            np.savez(file := BytesIO(), **arrays)
            return file.getbuffer()

        with self._same_rows():
            self.insert("arrays", ((name, at, packed(part)) for at, part in enumerate(parts)))

    @cached_property
    def pool(self) -> Pool:
        arrays, rates = next(self.arrays("pool")), next(self.arrays("rates"), None)
        others: dict[str, Any] = json.loads(arrays.pop("others").tobytes())
        others["ids"] = pd.Index(others["ids"], dtype="str")
        counts = Rates(**rates) if rates and others["remaining"] else None
        return Pool(labels=arrays.pop("roles"), **arrays, **others, rates=counts)

    def save_pool(self, pool: Pool) -> None:
        values = {one.name: getattr(pool, one.name) for one in fields(pool) if one.name != "rates"}
        arrays = {name: v for name, v in values.items() if isinstance(v, np.ndarray)}
        others = {n: v for n, v in values.items() if n not in arrays} | {"ids": pool.ids.tolist()}
        arrays["roles"] = arrays.pop("labels")
        text = np.frombuffer(json.dumps(others).encode(), "uint8")
        self.save_arrays("pool", [arrays | {"others": text}])
        self.save_arrays("rates", [vars(pool.rates)] if pool.rates else [])

    def features(self) -> Matrices:
        vectors = np.concatenate([part["vectors"] for part in self.arrays("vectors")])
        parts = [
            sparse.csr_array((p["data"].astype("float32"), p["indices"], p["indptr"]), p["shape"])
            for p in self.arrays("terms")
        ]
        return Matrices(vectors, sparse.vstack(parts, "csr") if parts else None, self.about.is_text)

    def save_features(self, vectors: Iterable[np.ndarray], terms: sparse.csr_array | None) -> None:
        def parts(rows: Any) -> Iterator[Any]:
            return (rows[at : at + _PART_ROWS] for at in range(0, rows.shape[0], _PART_ROWS))

        finite = (np.nan_to_num(part).clip(-6e4, 6e4) for some in vectors for part in parts(some))
        self.save_arrays("vectors", ({"vectors": part.astype("float16")} for part in finite))
        self.save_arrays(
            "terms",
            (
                {"data": p.data.astype("f2"), "indices": p.indices, "indptr": p.indptr}
                | {"shape": p.shape}
                for p in (() if terms is None else parts(terms))
            ),
        )

    def cells(self, rows: np.ndarray) -> pd.DataFrame:
        """A sheet of these unlabeled rows, in the order given."""
        with self._same_rows() as db:
            one = "SELECT id, cells, png FROM rows WHERE key = ?"
            found = [db.execute(one, [key]).fetchone() for key in self.pool.keys[rows].tolist()]
        lines = [[name, "", *json.loads(cells)] for name, cells, _ in found]
        sheet = pd.DataFrame(lines, columns=["id", "decision", *self.about.columns], dtype="str")
        if self.about.kind == "images" and "file" in sheet:
            sheet["file"] = sheet["file"].map(self.located)
        elif self.about.kind == "images":
            sheet["png"] = np.array([png for *_, png in found], object)
        return sheet

    def save_cells(self, keys: np.ndarray, sheet: pd.DataFrame, pngs: Iterable[Any]) -> None:
        ids, _, *columns = (sheet[name].tolist() for name in sheet)
        as_json = json.JSONEncoder(ensure_ascii=False).encode
        cells = map(as_json, zip(*columns, strict=True) if columns else [()] * len(ids))
        self.insert("rows", zip(keys.tolist(), ids, cells, pngs, strict=False))

    # What happened.

    def record(self) -> Record:
        """As it is now. Only the events that are new since the last call are parsed."""
        with self._same_rows():
            record, last = self._read
            since = "SELECT event FROM events WHERE number >= ? ORDER BY number"
            lines = [line for (line,) in self.query(since, len(record.events))]
            if last and lines[:1] != [last]:  # Another copy has taken the file's place.
                self._read = Record(), None
                return self.record()
            if lines:
                new = records.parse(lines[bool(last) :], self.path)
                self._read = record.with_events(new), lines[-1]
            return self._read[0]

    def save(self, record: Record) -> None:
        """Add its new events, in the transaction in which it was read."""
        start = len(self.record().events)
        if lines := records.as_lines(record.events[start:]):
            self.insert("events", enumerate(lines, start + 1))
            self._read = record, lines[-1]

    def memory(self) -> Memory:
        sheets = self.get("sheets") or []
        return Memory.parse([sheet | {"name": self.located(sheet["name"])} for sheet in sheets])

    def save_memory(self, memory: Memory) -> None:
        self.set(sheets=memory.as_json())

    def cached(self, name: str) -> Arrays | None:
        return next(self.arrays(name), None)

    def cache(self, name: str, **arrays: Any) -> None:
        """Keep what could be computed again, if the file takes it."""
        with suppress(PUbNError), self.writing():
            self.save_arrays(name, [arrays])


def unpacked(file: BytesIO | Path) -> Arrays:
    with np.load(file) as saved:
        return {name: v if v.ndim else v.item() for name, v in saved.items()}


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
