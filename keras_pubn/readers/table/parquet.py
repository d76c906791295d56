"""Parquet: one file, or a folder of shards, perhaps in partitions such as year=2024/."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from keras_pubn.errors import PUbNError, listing
from keras_pubn.readers.table.base import Table, numbered, rows_per_chunk

ENDINGS = {".parquet", ".pq", ".parq"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def shards(folder: Path) -> list[Path]:
    """The folder's Parquet files. A folder that holds none itself is searched to any depth."""
    for pattern in ("*", "**/*"):
        files = (path for path in folder.glob(f"{pattern}.p*q*") if path.suffix in ENDINGS)
        found = [
            path
            for path in files
            if path.is_file()
            and not any(_is_bookkeeping(part) for part in path.relative_to(folder).parts)
        ]
        if found:
            return sorted(found)
    return []


def as_pandas(rows: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    # As objects, long integers next to gaps are not rounded to floats.
    return rows.to_pandas(ignore_metadata=True, integer_object_nulls=True)


def parquet_table(path: Path) -> Table:
    files = shards(path) if path.is_dir() else [path]
    if not files:
        raise PUbNError(f"{path} is a folder without Parquet files. Name a table.")
    partitions = {file: _partition(file.relative_to(path).parts[:-1]) for file in files}
    stored = {file: _stored_columns(file) for file in files}
    columns = stored[files[0]] + [
        key for key in partitions[files[0]] if key not in stored[files[0]]
    ]
    for file in files[1:]:
        if differing := set(columns) ^ {*stored[file], *partitions[file]}:
            raise PUbNError(
                f"{file} and {files[0]} differ in the columns {listing(sorted(differing))}. "
                "Give every shard the same columns."
            )

    def frames() -> Iterator[pd.DataFrame]:
        start = 0
        for file in files:
            for frame in _frames(file):
                for key, value in partitions[file].items():
                    frame[key] = frame.get(key, value)
                same_order = list(frame.columns) == columns
                yield numbered(frame if same_order else frame[columns], start)
                start += len(frame)

    return Table(str(path), columns, frames)


def _is_bookkeeping(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _partition(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in folders if "=" in name)
    return {unquote(key): unquote(value).replace(_NO_VALUE, "") for key, value in pairs}


def _stored_columns(file: Path) -> list[str]:
    try:
        return [n for n in pq.read_schema(file).names if not n.startswith("__index_level_")]
    except (pa.ArrowException, OSError) as error:
        raise _damaged(file, error) from error


def _frames(path: Path) -> Iterator[pd.DataFrame]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = rows_per_chunk(file.metadata.num_rows, sum(g.total_byte_size for g in groups))
            for batch in file.iter_batches(size, use_threads=False):
                frame = as_pandas(batch)
                yield frame.loc[:, ~frame.columns.str.startswith("__index_level_")]
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from error


def _damaged(file: Path, error: Exception) -> PUbNError:
    return PUbNError(f"{file} cannot be read as Parquet ({error}). Write it again.")
