"""Parquet: one file, or a folder of shards, perhaps in partitions such as year=2024/."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from keras_pubn.data.tables.base import Table, numbered, rows_per_chunk
from keras_pubn.errors import PUbNError, listing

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
    columns = _columns(files[0], path)
    for file in files[1:]:
        if differing := set(columns) ^ set(_columns(file, path)):
            raise PUbNError(
                f"{file} and {files[0]} differ in the columns {listing(sorted(differing))}. "
                "Give every shard the same columns."
            )

    def frames() -> Iterator[pd.DataFrame]:
        start = 0
        for file in files:
            with _opened(file) as shard:
                groups = map((about := shard.metadata).row_group, range(shard.num_row_groups))
                size = rows_per_chunk(about.num_rows, sum(g.total_byte_size for g in groups))
                for frame in map(as_pandas, shard.iter_batches(size, use_threads=False)):
                    lacking = {k: v for k, v in _partition(file, path).items() if k not in frame}
                    frame = frame.assign(**lacking)
                    yield numbered(frame if list(frame) == columns else frame[columns], start)
                    start += len(frame)

    return Table(str(path), columns, frames)


def _is_bookkeeping(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _partition(file: Path, top: Path) -> dict[str, str]:
    """As text, since Arrow's own reader would make a number of the code 02139."""
    pairs = (name.split("=", 1) for name in file.relative_to(top).parts[:-1] if "=" in name)
    return {unquote(key): unquote(value).replace(_NO_VALUE, "") for key, value in pairs}


def _columns(file: Path, top: Path) -> list[str]:
    with _opened(file) as shard:
        stored = [n for n in shard.schema_arrow.names if not n.startswith("__index_level_")]
    return stored + [key for key in _partition(file, top) if key not in stored]


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False) as shard:
            yield shard
    except (pa.ArrowException, OSError) as error:
        raise PUbNError(f"{file} cannot be read as Parquet ({error}). Write it again.") from error
