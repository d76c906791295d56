"""From the tables of a task to its labels, its schema and a source for each table.

`scan_table` makes the first pass, for the labels, the IDs and a random sample of the rows.
`understand` infers each column's type and format from the samples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import DataConfig, LabelSpellings
from keras_pubn.data.labels import spelling
from keras_pubn.data.leaks import without_leaks
from keras_pubn.data.log import Log
from keras_pubn.data.notation import flag
from keras_pubn.data.schema import SCHEMA_VERSION, Schema, Source
from keras_pubn.data.tables import cells
from keras_pubn.data.tables.column_types import infer_columns
from keras_pubn.data.tables.source import TableSource
from keras_pubn.data.tables.table import Table
from keras_pubn.errors import PUbNError, listing

_SAMPLE_ROWS = 10_000  # A long table's sample has between this many rows and twice as many.

# Gives each spelling its label. It takes the place where each spelling first stands, the user's
# spellings, and the name of the column for messages.
Reader = Callable[[dict[str, str], LabelSpellings, str], dict[str, int]]


class LabelCodes:
    """Gathers the cells of a label column chunk by chunk, as one small integer for each row."""

    def __init__(self) -> None:
        self._first_seen: dict[str, str] = {}
        self._codes: dict[str, int] = {}
        self._chunks: list[np.ndarray] = []

    def add(self, values: pd.Series, place: str = "row ") -> None:
        """Add cells. Messages name a cell by `place` and its index."""
        text = cells.texts(values)
        codes = {}
        for position, value in text.drop_duplicates().items():
            label = spelling(value)
            self._first_seen.setdefault(label, f"{place}{position}")
            codes[value] = self._codes.setdefault(label, len(self._codes))
        self._chunks.append(text.map(codes).to_numpy("int32"))

    def labels(self, read: Reader, spellings: LabelSpellings, where: str) -> np.ndarray:
        """Return every row's label, as `read` interprets the spellings in the column `where`."""
        meanings = read(self._first_seen, spellings, where)
        by_code = np.array([meanings[label] for label in self._codes], "int8")
        return by_code[np.concatenate(self._chunks)]


@dataclass(frozen=True)
class Scan:
    """The result of the first pass over a table."""

    labels: np.ndarray  # of every row
    sample: pd.DataFrame
    sample_rows: np.ndarray  # the positions of the sample's rows


def scan_table(
    table: Table, label: str | None, id_column: str | None, spellings: LabelSpellings, labels: Any
) -> Scan:
    """Read the labels, check that the IDs are unique and draw a sample, all in one pass.

    Args:
        table: The table to read.
        label: Its label column, if it has one.
        id_column: Its column of IDs, if it has one.
        spellings: How the user says that labels are spelled.
        labels: The `Reader` of the label column. Without one, the label of all rows or of each.
    """
    codes, id_hashes, size = LabelCodes(), [], 0
    # The sample is the rows whose random draw lies below a threshold, which halves as needed.
    generator, threshold = np.random.default_rng(0), 1.0
    kept: list[tuple[pd.DataFrame, pd.Series]] = []

    def below_threshold(frame: pd.DataFrame, draws: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
        chosen = draws.to_numpy() < threshold
        return frame[chosen], draws[chosen]

    for frame in table.frames():
        if label:
            codes.add(frame[label])
        if id_column:
            id_hashes.append(pd.util.hash_array(cells.texts(frame[id_column]).to_numpy(object)))
        draws = pd.Series(generator.random(len(frame)), size + np.arange(len(frame)))
        kept.append(below_threshold(frame, draws))
        size += len(frame)
        if sum(len(rows) for rows, _ in kept) > 2 * _SAMPLE_ROWS:
            threshold /= 2
            kept = [below_threshold(*pair) for pair in kept]
    if not size:
        raise PUbNError(f"{table.name} has a header and no rows.")
    if id_column:
        _check_unique(table, id_column, np.concatenate(id_hashes))
    if label:
        labels = codes.labels(labels, spellings, f"{table.name}, column {label!r}")
    sample = pd.concat([frame for frame, _ in kept])
    sample_rows = np.concatenate([draws.index for _, draws in kept])
    return Scan(np.broadcast_to(labels, size).astype("int8"), sample, sample_rows)


def _check_unique(table: Table, column: str, hashes: np.ndarray) -> None:
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return
    ids = pd.concat(cells.texts(frame[column]) for frame in table.frames())[hashes == repeated[0]]
    raise PUbNError(
        f"{table.name}, column {column!r} has {len(repeated):,} duplicate ID(s): {ids.iloc[0]!r} "
        f"is in rows {ids.index[0]} and {ids.index[1]}. Remove the repeats, or keep the rows of "
        f"one ID together with this in place of --id: {flag('--group', column)}"
    )


def aligned(tables: list[Table], searched: list[Table], log: Log) -> list[Table]:
    """Give all tables the columns of the `searched` ones, which hold the unlabeled rows.

    A column that a table lacks is blank in it. Its further columns come last.
    """
    columns = list(searched[0].columns)
    for at, table in enumerate(searched[1:], 1):
        columns += [n for n in table.columns if not any(t.find(n) for t in searched[:at])]

    def completed(table: Table) -> Table:
        own = list(map(table.find, columns))
        if not any(own):
            raise PUbNError(
                f"{table.name} shares no column with {searched[0].name}. {table.hint(columns[0])}"
            )
        shared = set(own)
        if extra := [name for name in table.columns if name not in shared]:
            message = f"{table.name}: {listing(extra)} are not among the unlabeled rows' columns."
            log.note("other_columns", message, table.name)
        if lacking := [name for name, found in zip(columns, own, strict=True) if not found]:
            message = f"{table.name} lacks the column(s) {listing(lacking)}."
            log.note("lacking_columns", message, table.name)

        def frames() -> Iterator[pd.DataFrame]:
            for frame in table.frames():
                blank = pd.Series("", frame.index, "str")
                parts = [frame[name] if name else blank for name in own]
                yield pd.concat([*parts, frame[extra]], axis=1)

        same = own == columns == table.columns
        return table if same else table.with_frames(columns + extra, frames)

    return list(map(completed, tables))


def infer_schema(
    tables: list[Table], scans: list[Scan], config: DataConfig, log: Log
) -> tuple[Schema, list[TableSource], dict[str, Any]]:
    """Infer the schema from the samples of aligned tables.

    Args:
        tables: The last one has the columns and the formats that new rows will have.
        scans: The first pass over each.
        config: Names the columns that are no features, and any types that the user has set.
        log: Receives the notes on columns and cells.

    Returns:
        The schema, a source for each table, and the inputs of the last table's sample.
    """
    main, main_scan = tables[-1], scans[-1]
    for name in config.ignore:
        if not any(table.find(name) for table in tables):
            main.require(name, "--ignore")
    for purpose, name in config.side_columns().items():
        main.require(name, purpose)
    types = {main.require(name, "--type"): kind for name, kind in config.types.items()}
    aside = [config.label, config.id, *config.ignore, *config.side_columns().values()]
    skipped = {main.find(name) for name in aside if name}
    names = [name for name in main.columns if name not in skipped]
    # The other fields of references are read only on request.
    unread = [n for n in names if main.prose and n not in main.prose and n not in types]
    names = [name for name in names if name not in unread]
    sample = pd.concat(
        scan.sample[[table.require(name, "a feature") for name in names]].set_axis(names, axis=1)
        for table, scan in zip(tables, scans, strict=True)
    )
    for name in main.prose:
        if name in names and sample[name].nunique() > 1:
            types.setdefault(name, "text")
    schema = Schema(
        kind="table",
        version=SCHEMA_VERSION,
        columns=infer_columns(sample, len(main_scan.sample) / len(main_scan.labels), types, log),
        delimiter=main.delimiter,
        encoding=main.encoding,
    )
    if unread:
        message = (
            f"{main.name}: the model reads {listing(n for n in names if n in schema.headings)}, "
            f"and not {listing(unread)}. To add one: {flag('--type', f'{unread[0]}=text')}"
        )
        log.note("other_fields", message, main.name)

    def source_of(table: Table, sample: pd.DataFrame | None = None) -> TableSource:
        id_column = table.find(config.id) if config.id and table.ids is None else None
        return TableSource(table, schema, id_column, config, log, sample)

    main_source = source_of(main, main_scan.sample)
    schema = schema.model_copy(update={"columns": list(main_source.columns.values())})
    sources = [*map(source_of, tables[:-1]), main_source]
    for source, scan in zip(sources, scans, strict=True):
        inputs = source.convert_sample(scan.sample, len(scan.sample) == len(scan.labels))
    return schema, sources, inputs


def infer_schema_without_leaks(
    table: Table, scan: Scan, config: DataConfig, log: Log
) -> tuple[Schema, Source]:
    """As `understand` for a single table, less the columns that leak its labels."""
    schema, (source,), inputs = infer_schema([table], [scan], config, log)
    labels = scan.labels[scan.sample_rows]
    safe_schema, safe, found = without_leaks(schema, source, inputs, labels, config.types)
    log.add(*found)
    return safe_schema, safe
