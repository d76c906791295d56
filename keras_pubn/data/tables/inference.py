"""From the tables of a task to its schema, and to their rows as that schema reads them."""

from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from keras_pubn.config import Data
from keras_pubn.data.leaks import without_leaks
from keras_pubn.data.notation import flag
from keras_pubn.data.readers.log import Log
from keras_pubn.data.schema import SCHEMA_VERSION, Schema, Source
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.column_types import infer_columns
from keras_pubn.data.tables.scan import Scan
from keras_pubn.data.tables.source import TableSource
from keras_pubn.errors import PUbNError, listing


def aligned(tables: list[Table], searched: list[Table], log: Log) -> list[Table]:
    """Each table with the columns of all those that are `searched`, blank where it has none."""
    columns = list(searched[0].columns)
    for at, table in enumerate(searched[1:], 1):
        columns += [n for n in table.columns if not any(t.find(n) for t in searched[:at])]

    def completed(table: Table) -> Table:
        own = list(map(table.find, columns))
        if not any(own):
            raise PUbNError(
                f"{table.name} shares no column with {searched[0].name}. {table.hint(columns[0])}"
            )
        if extra := [name for name in table.columns if name not in own]:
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


def understand(
    tables: list[Table], scans: list[Scan], config: Data, log: Log
) -> tuple[Schema, list[TableSource], dict[str, Any]]:
    """The last table has the columns that new rows will have. Its sample's inputs come too."""
    main = tables[-1]
    for name in config.ignore:
        if not any(table.find(name) for table in tables):
            main.require(name, "--ignore")
    for purpose, name in config.side_columns().items():
        main.require(name, purpose)
    aside = [config.label, config.id, *config.ignore, *config.side_columns().values()]
    types = {main.require(name, "--type"): kind for name, kind in config.types.items()}
    names, rest = _feature_names(main, [name for name in aside if name], types)
    samples = [
        scan.sample[[table.require(name, "a feature") for name in names]].set_axis(names, axis=1)
        for table, scan in zip(tables, scans, strict=True)
    ]
    sample = pd.concat(samples)
    share = len(scans[-1].sample) / len(scans[-1].labels)
    for name in main.prose:
        if name in names and sample[name].nunique() > 1:
            types.setdefault(name, "text")
    schema = Schema(
        kind="table",
        version=SCHEMA_VERSION,
        columns=infer_columns(sample, share, types, log),
        delimiter=main.delimiter,
        encoding=main.encoding,
    )
    if rest:
        message = (
            f"{main.name}: the model reads {listing(n for n in names if n in schema.headings)}, "
            f"and not {listing(rest)}. To add one: {flag('--type', f'{rest[0]}=text')}"
        )
        log.note("other_fields", message, main.name)

    def source_of(table: Table, sample: pd.DataFrame | None = None) -> TableSource:
        id_column = table.find(config.id) if config.id and table.ids is None else None
        return TableSource(table, schema, id_column, config, log, sample)

    last = source_of(main, scans[-1].sample)
    schema = schema.model_copy(update={"columns": last.columns})
    sources = [*map(source_of, tables[:-1]), last]
    for source, scan in zip(sources, scans, strict=True):
        inputs = source.checked(scan.sample, whole=len(scan.sample) == len(scan.labels))
    return schema, sources, inputs


def understand_one(table: Table, scan: Scan, config: Data, log: Log) -> tuple[Schema, Source]:
    """One table's sample also shows its leaks."""
    schema, (source,), inputs = understand([table], [scan], config, log)
    labels = scan.labels[scan.sample_rows]
    safe_schema, safe, found = without_leaks(schema, source, inputs, labels, config.types)
    log.add(*found)
    return safe_schema, safe


def _feature_names(
    table: Table, aside: list[str], typed: Collection[str]
) -> tuple[list[str], list[str]]:
    """And the other fields of references, which are read only on request."""
    skipped = set(map(table.find, aside))
    names = [name for name in table.columns if name not in skipped]
    rest = [n for n in names if table.prose and n not in table.prose and n not in typed]
    return [name for name in names if name not in rest], rest
