"""Opening a file or a DataFrame as a `Table`, whatever its format.

Parquet and DataFrames already have typed columns, and are read here. Delimited text, workbooks and
JSON each have a module.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_pubn.config import Reading
from keras_pubn.data.encodings import open_text
from keras_pubn.data.log import Log
from keras_pubn.data.references.records import ReferenceFile, format_of
from keras_pubn.data.schema import CHUNK_ROWS
from keras_pubn.data.tables.delimited import delimited_table
from keras_pubn.data.tables.records import json_table, unnested
from keras_pubn.data.tables.table import Table, chunk_characters
from keras_pubn.data.tables.workbooks import workbook_table
from keras_pubn.errors import PUbNError, listing

_PARQUET = {".parquet", ".pq", ".parq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON = {".jsonl", ".ndjson", ".json"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Formats that are not read: their endings, and how they start under any other ending.
_REFUSED: dict[str, tuple[str, bytes | None]] = {
    "BibTeX": (".bib .bibtex", rb"(?s)(?:%[^\n]*\n|\s)*@[A-Za-z]+\s*\{[^\n]*,\s*\w+\s*="),
    "EndNote's own format": (".enw .enl .enlx", rb"\s*%0 [A-Z]"),
    "HTML": (".html .htm .mhtml", rb"(?i)\s*<(?:!doctype html|html|table)[\s>]"),
    "XML": (".xml .rdf .fods", rb"\s*<\?xml"),
    "YAML": (".yaml .yml", None),
    "TOML": (".toml", None),
    "SQL": (".sql", None),
    "Markdown": (".md", None),
    "ARFF": (".arff", rb"(?i)(?:%[^\n]*\n|\s)*@relation\s"),
    "LIBSVM's format": (".libsvm .svmlight", None),
    "a PDF": (".pdf", rb"%PDF-"),
    "a document": (".doc .docx .odt .rtf .pptx", rb"\{\\rtf"),
    "an Apple Numbers file": (".numbers", None),
    "an SPSS file": (".sav .zsav .por", rb"\$FL[23]@"),
    "a Stata file": (".dta", rb"<stata_dta>"),
    "a SAS file": (".sas7bdat .xpt", None),
    "an R file": (".rds .rda .rdata", None),
    "a MATLAB file": (".mat", rb"MATLAB \d\.\d MAT"),
    "a pickle": (".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
    "a single NumPy array": (".npy", rb"\x93NUMPY"),
    "an HDF5 file": (".h5 .hdf5 .hdf", rb"\x89HDF"),
    "an Arrow or Feather file": (".arrow .feather .ipc", rb"ARROW1\0"),
    "an Avro or ORC file": (".avro .orc", rb"Obj\x01"),
    "a database": (".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf", rb"SQLite format 3"),
    "a workbook or a zip archive under another ending": ("", rb"PK\x03\x04|\xd0\xcf\x11\xe0"),
    "an archive": (".zip .7z .rar .tar .tgz .bz2 .xz .zst", rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd"),
    "a picture": (".png .jpg .jpeg .gif .bmp .webp .tif .tiff", rb"\x89PNG|\xff\xd8\xff"),
}


def is_table(path: Path) -> bool:
    """Return whether the path is to be read as a table, and not as arrays or a folder of files."""
    return bool(_shards(path)) if path.is_dir() else path.suffix.lower() != ".npz"


def open_table(path: Path, reading: Reading, names: Collection[str], log: Log) -> Table:
    """As `open_file`, but a file of references becomes a table too."""
    file = open_file(path, reading, names, log)
    return file if isinstance(file, Table) else file.table()


def open_file(
    path: Path, reading: Reading, names: Collection[str], log: Log, whole: Collection[str] = ()
) -> Table | ReferenceFile:
    """Open a table or a file of references. Rows are read, and checked, only when asked for.

    Args:
        path: A file, or a folder of Parquet shards.
        reading: The user's choices of delimiter, encoding, sheet and so on.
        names: Columns that are expected. They help to find the sheet, delimiter and header.
        log: Receives the notes on how the file was read.
        whole: Further columns whose objects are not to be split into fields.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir() or suffix in _PARQUET:
        table = unnested(_parquet_table(path), [*names, *whole])
    elif suffix in _WORKBOOKS:
        table = workbook_table(path, reading, names, log)
    else:
        _refuse_other_formats(path, suffix)
        file = open_text(path, reading.encoding)
        start = file.read(4096)
        if "\0" in start.partition("\n")[0]:
            raise PUbNError(
                f"{path} is not text in {file.encoding}. Save it as CSV in UTF-8, or name its "
                "encoding with --encoding."
            )
        if suffix in _JSON or re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
            table = unnested(json_table(file, start), [*names, *whole])
        elif kind := format_of(start, suffix):
            return ReferenceFile(file, kind)
        else:
            table = delimited_table(file, reading, names, log)
    for name in filter(table.find, names):
        table.require(name, "")  # Its formulas may lack their values.
    if table.renamed:
        message = f"{path} repeats column names. The repeats are called {listing(table.renamed)}."
        log.note("repeated_names", message, str(path))
    return table


def _refuse_other_formats(path: Path, suffix: str) -> None:
    with path.open("rb") as file:
        start = file.read(4096).removeprefix(b"\xef\xbb\xbf")
    by_ending = [name for name, (endings, _) in _REFUSED.items() if suffix in endings.split()]
    by_start = [name for name, (_, mark) in _REFUSED.items() if mark and re.match(mark, start)]
    if found := by_ending + by_start:
        raise PUbNError(
            f"{path} is {found[0]}, which is not read as a table. Save or unpack it as CSV, Excel "
            "(.xlsx), Parquet, JSON or, for references, RIS or PubMed's format."
        )


def as_frame(x: Any) -> Any:
    """Return a polars frame as a pandas one, and anything else as it is."""
    is_polars = hasattr(x, "to_arrow") and hasattr(x, "columns")
    return _as_pandas(x.to_arrow()) if is_polars and not isinstance(x, pd.DataFrame) else x


def frame_table(frame: pd.DataFrame, name: str = "X", is_batch: bool = False) -> Table:
    """Return a DataFrame as a table, with rows numbered from 1. See `Table` for `is_batch`."""

    def frames() -> Iterator[pd.DataFrame]:
        some = frame.iloc[:: len(frame) // 100 + 1]
        characters = sum(len(cell) for cell in some.values.flat if type(cell) is str)
        size = _chunk_rows(len(some), characters, frame.shape[1])
        return _numbered(frame.iloc[start : start + size] for start in range(0, len(frame), size))

    return Table(name, list(map(str, frame.columns)), frames, is_file=False, is_batch=is_batch)


def _chunk_rows(rows: int, characters: int, width: int) -> int:
    """Return the length of a chunk, given that so many rows hold so many characters."""
    return int(np.clip(rows * chunk_characters(width) // max(characters, 1), 1, CHUNK_ROWS))


def _numbered(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    start = 1
    for frame in frames:
        yield frame.set_axis(np.arange(start, start + len(frame)))
        start += len(frame)


def _as_pandas(rows: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    # As objects, long integers next to gaps are not rounded to floats.
    return rows.to_pandas(ignore_metadata=True, integer_object_nulls=True)


def _shards(folder: Path) -> list[Path]:
    """Return the folder's Parquet files. One that holds none itself is searched to any depth."""

    def is_data(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        is_hidden = any(part.startswith((".", "_")) and "=" not in part for part in parts)
        return path.suffix in _PARQUET and path.is_file() and not is_hidden

    own = sorted(filter(is_data, folder.glob("*.p*q*")))
    return own or sorted(filter(is_data, folder.rglob("*.p*q*")))


def _parquet_table(path: Path) -> Table:
    """Open a file or a folder of shards. Partitions such as year=2024/ become columns of text.

    `pyarrow.dataset` would make a number of the partition zip=02139, and would take the columns
    of the first shard for those of all.
    """
    files = _shards(path) if path.is_dir() else [path]
    if not files:
        raise PUbNError(f"{path} is a folder without Parquet files. Name a table.")

    def partition(file: Path) -> dict[str, str]:
        pairs = (name.split("=", 1) for name in file.relative_to(path).parts[:-1] if "=" in name)
        return {unquote(key): unquote(value).replace(_NULL_PARTITION, "") for key, value in pairs}

    def columns_of(file: Path) -> list[str]:
        with _open_parquet(file) as shard:
            stored = [n for n in shard.schema_arrow.names if not n.startswith("__index_level_")]
        return stored + [key for key in partition(file) if key not in stored]

    columns = columns_of(files[0])
    for file in files[1:]:
        if differing := set(columns) ^ set(columns_of(file)):
            raise PUbNError(
                f"{file} and {files[0]} differ in the columns {listing(sorted(differing))}. "
                "Give every shard the same columns."
            )

    def frames() -> Iterator[pd.DataFrame]:
        for file in files:
            with _open_parquet(file) as shard:
                groups = map(shard.metadata.row_group, range(shard.num_row_groups))
                characters = sum(group.total_byte_size for group in groups)
                size = _chunk_rows(shard.metadata.num_rows, characters, len(columns))
                for frame in map(_as_pandas, shard.iter_batches(size, use_threads=False)):
                    frame = frame.assign(
                        **{k: v for k, v in partition(file).items() if k not in frame}
                    )
                    yield frame if list(frame) == columns else frame[columns]

    return Table(str(path), columns, lambda: _numbered(frames()))


@contextmanager
def _open_parquet(file: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile  # It is slow to import.

    try:
        with ParquetFile(file, buffer_size=1 << 16, pre_buffer=False) as shard:
            yield shard
    except (pa.ArrowException, OSError) as error:
        raise PUbNError(f"{file} cannot be read as Parquet ({error}). Write it again.") from error
