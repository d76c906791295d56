"""RUN/review/: what a review needs of a run, and the record of its answers."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from scipy import sparse

from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, could_not_write, read_json
from keras_pubn.labeling import ledger
from keras_pubn.labeling.ledger import Ledger
from keras_pubn.labeling.pool import Matrices, Pool
from keras_pubn.runs.folder import Run

FORMAT_VERSION = 1
_LOCK_SECONDS = 120


class ReviewFolder:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._last: tuple[bytes, Ledger | None] = b"", None

    def path(self, name: str) -> Path:
        return self.run.folder / "review" / name

    @property
    def answers(self) -> Path:
        return self.path("answers.jsonl")

    @property
    def trained_on(self) -> Path:
        """The answers as they were when the run was trained. Its config names this file."""
        return self.path("trained_on.jsonl")

    def about(self) -> dict[str, Any]:
        folder, path = self.run.folder, self.path("review.json")
        if not path.is_file() and self.run.config().dataset:
            raise PUbNError(
                f"{folder} was trained on a named data set, whose true labels are known. Only a "
                "run on your own files can be reviewed: pubn train FILE --label COL"
            )
        if not path.is_file():
            raise PUbNError(
                f"{folder} has no review/review.json, as runs of release 0.1.0 have not. Train it "
                f"again with the same data and settings: pubn train --from {folder} --out NEW_RUN"
            )
        about = read_json(path)
        if about.get("format_version") != FORMAT_VERSION:
            raise PUbNError(f"{path} is of a later format. Upgrade keras_pubn.")
        return about

    def pool(self) -> Pool:
        about, rows = self.about(), pd.read_parquet(self.path("rows.parquet"))
        ids = pd.Index(rows.pop("ids"))
        columns = {name: values.to_numpy() for name, values in rows.items()}
        return Pool(ids, **columns, remaining=about["remaining"], seed=about["seed"])

    def features(self) -> Matrices:
        table = _mapped(self.path("vectors.arrow"))
        vectors = _joined(table["vector"], "float16").reshape(len(table), -1)
        if not self.path("terms.arrow").exists():
            return Matrices(vectors)
        table = _mapped(self.path("terms.arrow"))
        lengths = np.concatenate([chunk.value_lengths() for chunk in table["terms"].chunks])
        starts, columns = np.append(0, np.cumsum(lengths)), _joined(table["terms"], "int32")
        parts = _joined(table["weights"], "float32"), columns, starts.astype("int32")
        terms = sparse.csr_array(parts, (len(table), columns.max(initial=0) + 1))
        return Matrices(vectors, terms, self.about()["is_text"])

    def cells(self, positions: np.ndarray) -> pd.DataFrame:
        """The user's columns for these of the unlabeled rows, in the order given."""
        with pq.ParquetFile(self.path("cells.parquet")) as file:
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

    def remembered(self, name: str, key: int) -> np.ndarray | None:
        with suppress(FileNotFoundError), np.load(self.path(f"{name}.npz")) as saved:
            return saved["values"] if saved["key"] == key else None
        return None

    def remember(self, name: str, key: int, values: np.ndarray) -> None:
        """Keep what could be computed again, if there is room."""
        with suppress(PUbNError), atomic(self.path(f"{name}.npz")) as scratch:
            np.savez(scratch, key=key, values=values)

    def ledger(self) -> Ledger:
        """As it is on disk now. It is parsed again only if someone else has added to it."""
        content, (parsed, record) = self.answers.read_bytes(), self._last
        if record is None or content != parsed:
            self._last = content, (record := ledger.read(self.answers))
        return record

    def add(self, before: Ledger, after: Ledger) -> None:
        """The lock must have been held since `before` was read."""
        if len(after.events) > len(before.events):
            ledger.write(self.answers, after, before)
            self._last = self.answers.read_bytes(), after

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held from reading the ledger to adding to it, until the end or this process's death."""
        lock = FileLock(self.path(".lock"))
        try:
            lock.acquire(_LOCK_SECONDS)
        except Timeout:
            raise PUbNError(f"Another process is busy with {self.answers}. Try again.") from None
        except OSError as error:
            raise could_not_write(self.answers, error) from error
        try:
            yield
        finally:
            lock.release()

    def refuse_changed_sources(self) -> None:
        """A source that is gone does no harm: the run has its own copy of the rows."""
        for name, was in self.about()["sources"].items():
            if Path(name).exists() and digest_of(Path(name)) != was:
                raise PUbNError(
                    f"{name} has changed since {self.run.folder} was trained, so its rows may no "
                    "longer be those that were ranked. Nothing was recorded. Put it back as it "
                    f"was, or take it in with `pubn train --from {self.run.folder} --out NEW_RUN` "
                    "and go on there. If you pasted decisions into it, mark those rows with "
                    "--asked COL, or they break the estimates."
                )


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
