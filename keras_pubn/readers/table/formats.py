"""One way to read every table format: a chunk at a time, as often as needed."""

import itertools
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from keras_pubn.config import Reading
from keras_pubn.data.notation import name_key
from keras_pubn.data.schema import CHUNK_ROWS
from keras_pubn.errors import PUbNError, did_you_mean, listing
from keras_pubn.readers import limits
from keras_pubn.readers.encodings import detect_encoding, read_lines
from keras_pubn.readers.log import Log
from keras_pubn.readers.table import sheets

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_PARQUET = {".parquet", ".pq"}


@dataclass
class Table:
    """Frames have `columns`, and are indexed by the row numbers that messages quote."""

    name: str
    columns: list[str]
    raw_frames: Callable[[], Iterator[pd.DataFrame]]
    delimiter: str | None = None

    def __post_init__(self) -> None:
        if len(self.columns) > limits.MAX_COLUMNS:
            raise PUbNError(
                f"{self.name} has {len(self.columns):,} columns, and the limit is "
                f"{limits.MAX_COLUMNS:,}. Save wide numeric data as .npz."
            )
        self.columns = [
            " ".join(name.split()) or f"column_{at}" for at, name in enumerate(self.columns, 1)
        ]
        counts = Counter(map(name_key, self.columns))
        if twice := [name for name in self.columns if counts[name_key(name)] > 1]:
            raise PUbNError(f"{self.name} has columns of one name: {listing(twice)}. Rename one.")
        self._by_key = {name_key(name): name for name in self.columns}

    def frames(self) -> Iterator[pd.DataFrame]:
        return (frame.set_axis(self.columns, axis=1) for frame in self.raw_frames() if len(frame))

    def find(self, name: str) -> str | None:
        """The column of that name, whatever its case or padding."""
        return self._by_key.get(name_key(name))

    def require(self, name: str, purpose: str) -> str:
        if (found := self.find(name)) is None:
            raise PUbNError(
                f"{self.name} has no column {name!r} ({purpose}). "
                + did_you_mean(name, self.columns)
            )
        return found


def is_table(path: Path) -> bool:
    return bool(_shards(path)) if path.is_dir() else path.suffix.lower() != ".npz"


def open_table(path: Path, reading: Reading, names: Collection[str], log: Log) -> Table:
    """Open a file or a folder of Parquet shards. Expected `names` help to find the header."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir() or suffix in _PARQUET:
        return _parquet(path)
    if suffix in _WORKBOOKS:
        check_unpacked_size(path)
        rows = sheets.sheet_rows(path, reading.sheet, names, log)
        grid = sheets.Grid(path, lambda: iter(rows), reading.header_row, names, log)
        return Table(str(path), grid.header, lambda: grid.frames(CHUNK_ROWS))
    encoding = detect_encoding(path, reading.encoding, log)
    if suffix in _JSON_LINES:
        return _json_lines(path, encoding)
    delimiter = sheets.detect_delimiter(path, encoding, reading, names)
    grid = sheets.Grid(
        path,
        lambda: sheets.delimited_rows(path, encoding, delimiter),
        reading.header_row,
        names,
        log,
    )
    return Table(str(path), grid.header, lambda: grid.frames(CHUNK_ROWS), delimiter)


def frame_table(frame: pd.DataFrame, name: str = "X") -> Table:
    def frames() -> Iterator[pd.DataFrame]:
        for start in range(0, len(frame), CHUNK_ROWS):
            yield _numbered(frame.iloc[start : start + CHUNK_ROWS], start)

    return Table(name, [str(column) for column in frame.columns], frames)


def check_unpacked_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > limits.MAX_UNPACKED_BYTES:
        raise PUbNError(
            f"{path} unpacks to {size >> 20:,} MB, and the limit is "
            f"{limits.MAX_UNPACKED_BYTES >> 20:,} MB. Use CSV, Parquet or a folder, which stream."
        )


def _numbered(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    return frame.set_axis(np.arange(start + 1, start + 1 + len(frame)))


def _shards(folder: Path) -> list[Path]:
    files = (path for suffix in _PARQUET for path in folder.glob(f"*{suffix}"))
    return sorted(path for path in files if not path.name.startswith((".", "_")))


def _parquet(path: Path) -> Table:
    shards = _shards(path) if path.is_dir() else [path]

    def damaged(shard: Path, error: Exception) -> PUbNError:
        return PUbNError(f"{shard} cannot be read as Parquet ({error}). Write it again.")

    def columns_of(shard: Path) -> list[str]:
        try:
            return [n for n in pq.read_schema(shard).names if not n.startswith("__index_level_")]
        except (pa.ArrowException, OSError) as error:
            raise damaged(shard, error) from error

    columns = columns_of(shards[0])
    for shard in shards[1:]:
        if differing := set(columns) ^ set(columns_of(shard)):
            raise PUbNError(
                f"{shard} and {shards[0]} differ in the columns {listing(sorted(differing))}. "
                "Give every shard the same columns."
            )

    def frames() -> Iterator[pd.DataFrame]:
        start = 0
        for shard in shards:
            try:
                with pq.ParquetFile(shard, buffer_size=1 << 16, pre_buffer=False) as file:
                    for batch in file.iter_batches(CHUNK_ROWS, columns=columns, use_threads=False):
                        # As objects, long integers next to gaps are not rounded to floats.
                        frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                        yield _numbered(frame[columns], start)
                        start += len(frame)
            except (pa.ArrowException, OSError) as error:
                raise damaged(shard, error) from error

    return Table(str(path), columns, frames)


def _json_lines(path: Path, encoding: str) -> Table:
    def records() -> Iterator[tuple[int, dict[str, object]]]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise PUbNError(
                    f"{path}, line {number} is not a JSON object. Write one {{...}} on each line."
                )
            yield number, record

    columns = list(dict.fromkeys(key for _, record in records() for key in record))

    if not columns:
        raise PUbNError(f"{path} is empty. Write one {{...}} on each line.")

    def frames() -> Iterator[pd.DataFrame]:
        remaining = records()
        while chunk := dict(itertools.islice(remaining, CHUNK_ROWS)):
            yield pd.DataFrame(list(chunk.values()), list(chunk), columns, dtype=object)

    return Table(str(path), columns, frames)
