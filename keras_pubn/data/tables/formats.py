"""Which format a table has, and the reader for it."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.data.readers.encodings import open_text
from keras_pubn.data.readers.log import Log
from keras_pubn.data.references.records import ReferenceFile, format_of
from keras_pubn.data.tables import parquet, records
from keras_pubn.data.tables.base import Table, numbered, rows_per_chunk
from keras_pubn.data.tables.delimited import delimited_table
from keras_pubn.data.tables.nesting import unnested
from keras_pubn.data.tables.summaries import without_summaries
from keras_pubn.data.tables.workbooks import workbook_table
from keras_pubn.errors import PUbNError, listing

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON = {".jsonl", ".ndjson", ".json"}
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
    return bool(parquet.shards(path)) if path.is_dir() else path.suffix.lower() != ".npz"


def open_table(path: Path, reading: Reading, names: Collection[str], log: Log) -> Table:
    """Open a file or a folder of Parquet shards. Expected `names` help to find the header."""
    file = open_file(path, reading, names, log)
    return file if isinstance(file, Table) else file.table()


def open_file(
    path: Path, reading: Reading, names: Collection[str], log: Log, whole: Collection[str] = ()
) -> Table | ReferenceFile:
    """As `open_table`, but references stay records. Objects named in `whole` are not unnested."""
    table = _open(path, reading, names, log, [*names, *whole])
    if isinstance(table, ReferenceFile):
        return table
    for name in filter(table.find, names):
        table.require(name, "")  # Its formulas may lack their values.
    if table.renamed:
        message = f"{path} repeats column names. The repeats are called {listing(table.renamed)}."
        log.note("repeated_names", message, str(path))
    return table


def as_frame(x: Any) -> Any:
    """A polars frame as a pandas one, and anything else as it is."""
    is_polars = hasattr(x, "to_arrow") and hasattr(x, "columns")
    return parquet.as_pandas(x.to_arrow()) if is_polars and not isinstance(x, pd.DataFrame) else x


def frame_table(frame: pd.DataFrame, name: str = "X", is_batch: bool = False) -> Table:
    def frames() -> Iterator[pd.DataFrame]:
        some = frame.iloc[:: len(frame) // 100 + 1]
        size = rows_per_chunk(len(some), sum(len(v) for v in some.values.flat if type(v) is str))
        for start in range(0, len(frame), size):
            yield numbered(frame.iloc[start : start + size], start)

    return Table(
        name, [str(column) for column in frame.columns], frames, is_file=False, is_batch=is_batch
    )


def _open(
    path: Path, reading: Reading, names: Collection[str], log: Log, whole: Collection[str]
) -> Table | ReferenceFile:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir() or suffix in parquet.ENDINGS:
        return unnested(parquet.parquet_table(path), whole)
    if suffix in _WORKBOOKS:
        return without_summaries(workbook_table(path, reading, names, log), log)
    _refuse_other_formats(path, suffix)
    file = open_text(path, reading.encoding)
    start = file.read(4096)
    if "\0" in start and "\n" not in start.partition("\0")[0]:
        raise PUbNError(
            f"{path} is not text in {file.encoding}. Save it as CSV in UTF-8, or name its "
            "encoding with --encoding."
        )
    if suffix in _JSON or re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
        return unnested(records.json_table(file, start), whole)
    if kind := format_of(start, suffix):
        return ReferenceFile(file, kind)
    return without_summaries(delimited_table(file, reading, names, log), log)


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
