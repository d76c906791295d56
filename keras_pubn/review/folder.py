"""RUN/review/: a review's rows, and the record of its answers."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, could_not_write, read_json, real_path, write_json
from keras_pubn.review import record as records
from keras_pubn.review import upgrade
from keras_pubn.review.memory import Memory
from keras_pubn.review.pool import Matrices, Pool
from keras_pubn.review.record import FORMAT_VERSION, Joined, Record, Said
from keras_pubn.runs.folder import Run
from keras_pubn.training.counts import Rates

_LOCK_SECONDS = 120


class ReviewFolder:
    """An older format is upgraded as it is read, and on disk with the first change."""

    def __init__(self, run: Run, about: dict[str, Any] | None = None) -> None:
        """`about` is for rows that are being written, and that review.json does not name yet."""
        self.run = run
        if about:
            self.about = about
        self._lock = FileLock(self.path(".lock"))
        self._last: tuple[bytes, Record | None] = b"", None
        self._earlier: dict[str, ReviewFolder] = {}

    def path(self, name: str) -> Path:
        return self.run.folder / "review" / name

    def rows_path(self, name: str) -> Path:
        """Adding rows writes all their files anew in a subfolder, which review.json then names."""
        return self.path(self.about.get("rows", "")) / name

    @property
    def is_outdated(self) -> bool:
        """Whether rows were added since this was opened."""
        return read_json(self.path("review.json")).get("rows") != self.about.get("rows")

    @property
    def answers(self) -> Path:
        return self.path("answers.jsonl")

    @property
    def trained_on(self) -> Path:
        """The answers as they were when the run was trained. Its config names this file."""
        return self.path("trained_on.jsonl")

    @cached_property
    def about(self) -> dict[str, Any]:
        folder, path = self.run.folder, self.path("review.json")
        if not path.is_file() and self.run.config().dataset:
            raise PUbNError(
                f"{folder} was trained on a named data set, whose true labels are known. Only a "
                "run on your own files can be reviewed: pubn start FILE --out RUN"
            )
        if not path.is_file():
            raise PUbNError(
                f"{folder} has no review/review.json, as runs of release 0.1.0 have not. Train it "
                f"again with the same data and settings: pubn train --from {folder} --out NEW_RUN"
            )
        about = read_json(path)
        if about.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise PUbNError(f"{path} is of a later format. Upgrade keras_pubn.")
        return about

    @cached_property
    def pool(self) -> Pool:
        about, rows = self.about, pq.ParquetFile(self.rows_path("rows.parquet")).read().to_pandas()
        if "keys" not in rows:
            rows = upgrade.as_columns(rows, self.path(""), about)
        ids = pd.Index(rows.pop("ids"))
        columns = {name: values.to_numpy() for name, values in rows.items()}
        figures = {
            name: about[name] for name in ("remaining", "seed", "duplicates") if name in about
        }
        pool = Pool(ids, **columns, **figures)
        if not pool.remaining:
            return pool
        if not self.path("rates.npz").exists():
            return replace(
                pool, rates=upgrade.rates(pool.chances[pool.places >= 0], pool.remaining)
            )
        with np.load(self.path("rates.npz")) as saved:
            return replace(pool, rates=Rates(**{**saved, "worth": float(saved["worth"])}))

    def save_rates(self, rates: Rates) -> None:
        with atomic(self.path("rates.npz")) as scratch:
            np.savez_compressed(scratch, **vars(rates))

    def save_pool(self, pool: Pool) -> None:
        values = {field.name: getattr(pool, field.name) for field in fields(pool)}
        columns = {name: v for name, v in values.items() if isinstance(v, np.ndarray | pd.Index)}
        with atomic(self.rows_path("rows.parquet")) as scratch:
            pq.write_table(pa.table(columns), scratch, compression="zstd")

    def features(self) -> Matrices:
        from scipy import sparse

        table = _mapped(self.rows_path("vectors.arrow"))
        vectors = _joined(table["vector"], "float16").reshape(len(table), -1)
        if not self.rows_path("terms.arrow").exists():
            return Matrices(vectors)
        table = _mapped(self.rows_path("terms.arrow"))
        lengths = np.concatenate([chunk.value_lengths() for chunk in table["terms"].chunks])
        starts, columns = np.append(0, np.cumsum(lengths)), _joined(table["terms"], "int32")
        parts = _joined(table["weights"], "float32"), columns, starts.astype("int32")
        width = (table.schema.metadata or {}).get(b"width") or columns.max(initial=0) + 1
        terms = sparse.csr_array(parts, (len(table), int(width)))
        return Matrices(vectors, terms, self.about["is_text"])

    def cells(self, rows: np.ndarray) -> pd.DataFrame:
        """A sheet of these unlabeled rows, in the order given."""
        positions = np.flatnonzero(self.pool.keys >= 0).searchsorted(rows)
        with pq.ParquetFile(self.rows_path("cells.parquet")) as file:
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
            starts, order = np.append(0, np.cumsum(sizes)), np.argsort(positions)
            wanted = np.split(positions[order], np.searchsorted(positions[order], starts[1:-1]))
            parts = [
                file.read_row_group(at).take(own - starts[at])
                for at, own in enumerate(wanted)
                if len(own)
            ]
            table = pa.concat_tables([file.schema_arrow.empty_table(), *parts])
        return table.take(np.argsort(order)).to_pandas()

    def search(self, words: list[str], most: int) -> np.ndarray:
        """The first unlabeled rows that have all these words in their ID or cells, in any case."""
        found, start = np.empty(0, int), 0
        with pq.ParquetFile(self.rows_path("cells.parquet")) as file:
            texts = [c.name for c in file.schema_arrow if not pa.types.is_binary(c.type)]
            for batch in file.iter_batches(4096, columns=texts):
                rows = np.arange(start, start := start + len(batch))
                for word in words:
                    has = (pc.match_substring(c, word, ignore_case=True) for c in batch.columns)
                    kept = np.any([own.fill_null(False).to_numpy(False) for own in has], axis=0)
                    batch, rows = batch.filter(kept), rows[kept]
                if len(found := np.append(found, rows)) >= most:
                    break
        return np.flatnonzero(self.pool.keys >= 0)[found[:most]]

    @cached_property
    def columns(self) -> list[str]:
        return pq.read_schema(self.rows_path("cells.parquet")).names

    def remembered(self, name: str, key: int) -> np.ndarray | None:
        with suppress(FileNotFoundError), np.load(self.rows_path(f"{name}.npz")) as saved:
            return saved["values"] if saved["key"] == key else None
        return None

    def remember(self, name: str, key: int, values: np.ndarray) -> None:
        """Keep what could be computed again, if there is room."""
        with suppress(PUbNError), atomic(self.rows_path(f"{name}.npz")) as scratch:
            np.savez(scratch, key=key, values=values)

    def read(self, path: Path) -> Record:
        """One of this folder's records. It is parsed again only if it has changed."""
        content, (parsed, record) = path.read_bytes(), self._last
        if record is not None and content == parsed:
            return record
        if records.version_of(content, path) < FORMAT_VERSION:
            old = upgrade.OldRecord.read(path)
            trained = min(upgrade.trained_lines(path.parent), len(old.lines))
            record = upgrade.as_record(old, trained, self.pool)
        elif record is not None and parsed.endswith(b"\n") and content.startswith(parsed):
            record = records.parse_more(record, parsed, content, path)
        else:
            record = records.parse(content, path)
        self._last = content, record
        return record

    def record(self) -> Record:
        """As it is now, with all that was decided since in the runs that this one came from."""
        record = self.read(self.answers)
        if self.is_outdated:
            raise PUbNError(f"Rows have just been added to {self.run.folder}. Try again.")
        if self._completed(record) is record:
            return record
        try:
            with self.locked():
                self.save(record := self._completed(self.read(self.answers)))
        except PUbNError:  # They count also where this run cannot be written to.
            return self._completed(self.read(self.answers))
        return record

    def _completed(self, record: Record) -> Record:
        if (keys := int(self.pool.keys.max()) + 1) > record.keys:
            record = record.with_events([Joined(keys=keys)])
        return record.with_decisions(news) if (news := self._decided_earlier(record)) else record

    def _decided_earlier(self, record: Record) -> list[Said]:
        events: dict[tuple[str, int, str], Said] = {}
        for earlier in record.header.earlier:
            folder = self._earlier.setdefault(earlier.run, self.beside(earlier.run))
            with suppress(OSError):  # It may be gone.
                if folder.answers.stat().st_size == earlier.size:
                    continue
                if (theirs := folder.read(folder.answers)).header.review == record.header.review:
                    events |= {at: e for at, e in _said(theirs).items() if e.key < earlier.keys}
        own = _said(record) if events else {}
        return sorted((e for at, e in events.items() if at not in own), key=lambda e: e.time)

    def save(self, record: Record) -> None:
        """Add its new events, all or none. The lock must have been held since it was read."""
        stored = self.read(self.answers)
        if len(record.events) == len(stored.events):
            return
        self.upgrade()
        content = (
            self.answers.read_bytes().rstrip()
            + b"\n"
            + records.as_lines(record.events[len(stored.events) :])
        )
        # A copy takes the file's place, since appending can stop in the middle of a sheet.
        with atomic(self.answers) as scratch:
            scratch.write_bytes(content)
        self._last = content, record

    def upgrade(self) -> None:
        """On disk, with the lock held."""
        if records.version_of(self.answers.read_bytes(), self.answers) == FORMAT_VERSION:
            return
        paths = [path for path in (self.answers, self.trained_on) if path.exists()]
        upgraded = {path: records.as_bytes(self.read(path)) for path in paths}
        self.save_pool(self.pool)
        write_json(self.path("review.json"), self.about | {"format_version": FORMAT_VERSION})
        for path, content in upgraded.items():
            with atomic(path) as scratch:
                scratch.write_bytes(content)

    def memory(self) -> Memory:
        path = self.path("sheets.json")
        return Memory.parse(path.read_bytes(), path) if path.exists() else Memory()

    def save_memory(self, memory: Memory) -> None:
        with atomic(self.path("sheets.json"), like=self.answers) as scratch:
            scratch.write_bytes(memory.as_bytes())

    def _exports(self) -> dict[str, int]:
        return read_json(path) if (path := self.path("exports.json")).exists() else {}

    def is_as_exported(self, file: Path) -> bool:
        return self._exports().get(str(real_path(file))) == digest_of(file)

    def note_export(self, file: Path) -> None:
        with suppress(PUbNError):  # The run may be read-only.
            still = {name: was for name, was in self._exports().items() if Path(name).exists()}
            write_json(self.path("exports.json"), still | {str(real_path(file)): digest_of(file)})

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held from reading the record to adding to it, until the end or this process's death."""
        try:
            self._lock.acquire(_LOCK_SECONDS)
        except Timeout:
            raise PUbNError(f"Another process is busy with {self.answers}. Try again.") from None
        except OSError as error:
            raise could_not_write(self.answers, error) from error
        try:
            yield
        finally:
            self._lock.release()

    def way_to(self, other: "ReviewFolder") -> str:
        """Relative, so that runs which are moved or copied together still find each other."""
        there = real_path(other.run.folder)
        with suppress(ValueError):  # on another drive
            there = Path(os.path.relpath(there, real_path(self.run.folder)))
        return there.as_posix()

    def beside(self, way: str) -> "ReviewFolder":
        return ReviewFolder(Run(real_path(real_path(self.run.folder) / way)))

    def _named_as_later(self) -> list[str]:
        path = self.path("later.json")
        return read_json(path)["runs"] if path.exists() else []

    def note_later(self, later: "ReviewFolder") -> None:
        with suppress(PUbNError):  # The later run finds this one's decisions without it.
            runs = [*self._named_as_later(), self.way_to(later)]
            write_json(self.path("later.json"), {"runs": list(dict.fromkeys(runs))})

    def later_runs(self) -> list[Path]:
        """Those that were trained from this one, and still take in its decisions."""
        found = []
        for later in map(self.beside, self._named_as_later()):
            with suppress(OSError, ValueError), later.answers.open("rb") as file:
                ways = [one["run"] for one in json.loads(file.readline()).get("earlier", ())]
                found += [later.run.folder] if later.way_to(self) in ways else []
        return found

    def changed_sources(self) -> list[str]:
        """A source that is gone does no harm: the run has its own copy of the rows."""
        sources = self.about["sources"].items()
        return [
            name for name, was in sources if Path(name).exists() and digest_of(Path(name)) != was
        ]


def holder_of(record: Path) -> ReviewFolder | None:
    """The folder of that record, unless it was taken out of it."""
    parent = record.absolute().parent
    is_in_a_run = parent.name == "review" and (parent / "review.json").is_file()
    return ReviewFolder(Run(parent.parent)) if is_in_a_run else None


def _said(record: Record) -> dict[tuple[str, int, str], Said]:
    return {(e.event, e.key, e.time): e for e in record.events if isinstance(e, Said)}


def _mapped(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def _joined(lists: pa.ChunkedArray, kind: str) -> np.ndarray:
    return np.concatenate([chunk.flatten().to_numpy() for chunk in lists.chunks], dtype=kind)


def digest_of(path: Path) -> int:
    """Of a file's content, or of the names and sizes of the examples in a folder."""
    digest = 0
    if path.is_file():
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest = zlib.crc32(block, digest)
    for parent, folders, files in os.walk(path):
        # The run itself, or a sheet, may lie among the examples.
        folders[:] = sorted(name for name in folders if not _is_run(Path(parent, name)))
        for file_path in (Path(parent, name) for name in sorted(files)):
            if not _is_by_product(file_path):
                line = f"{file_path.relative_to(path).as_posix()} {file_path.stat().st_size}"
                digest = zlib.crc32(os.fsencode(line), digest)
    return digest


def _is_run(folder: Path) -> bool:
    return Run(folder).is_started or Run(folder).is_finished


def _is_by_product(file: Path) -> bool:
    return file.name.startswith(".") or file.suffix.lower() in (".csv", ".xlsx", ".db", ".ini")
