"""The way from a user's files or Python objects to a `Task`, or to rows for a trained model.

`load_task` takes two steps. `read_collection` opens each file with the reader for its kind, and
puts their rows together. `as_task` checks the labels, takes out leaks between files, and applies
the columns of `--group`, `--time` and the like.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import DataConfig, Reading
from keras_pubn.data.duplicates import joined
from keras_pubn.data.labels import count_labels, read_labels, read_truth
from keras_pubn.data.leaks import without_leaks_across_files
from keras_pubn.data.log import Log
from keras_pubn.data.readers import arrays, folders, side_columns
from keras_pubn.data.readers.collection import Collection, Part, collect
from keras_pubn.data.references import loading as references
from keras_pubn.data.references.papers import Paper
from keras_pubn.data.schema import Schema, Source
from keras_pubn.data.tables.formats import as_frame, frame_table, is_table, open_file, open_table
from keras_pubn.data.tables.grid import warn_of_summaries
from keras_pubn.data.tables.inference import (
    aligned,
    infer_schema,
    infer_schema_without_leaks,
    scan_table,
)
from keras_pubn.data.tables.records import unnested
from keras_pubn.data.tables.source import TableSource
from keras_pubn.data.tables.table import Table
from keras_pubn.data.task import Task, TestSet, check_counts
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import merged
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED


class _File(NamedTuple):
    name: str  # as much of its path as tells it from the others
    path: Path
    label: int | None  # of all its rows, or None if each has its own label


def load_task(config: DataConfig) -> Task:
    """Read the files that the config names as a task to train on."""
    return as_task(read_collection(config, for_training=True), config)


def read_collection(
    config: DataConfig, for_training: bool = False, known: Sequence[Paper] = ()
) -> Collection:
    """Read the files that the config names, with each row once and any number of labels.

    Args:
        config: Names the files, which must be all tables, all folders or all .npz files.
        for_training: Whether a table must have a label column, and a lone table's rows are taken
            as they are, even if they are references.
        known: Papers that were read before. See `references.loading.read_references`.
    """
    files, log = _files(config), Log()
    kinds = {kind_of(file.path) for file in files}
    if kinds == {"table"}:
        rows = _read_tables(files, config, log, for_training, known)
    elif kinds == {"folder"}:
        rows = _read_folders(files, config, log)
    elif kinds == {"npz"}:
        rows = _read_arrays(files, config, log)
    else:
        raise PUbNError("The files must be of one kind: all tables, all folders or all .npz files.")
    findings = merged(log.found, rows.findings)
    return replace(rows, source=log.attached_to(rows.source), findings=findings)


def as_task(rows: Collection, config: DataConfig) -> Task:
    """Make a task to train on, or raise a `PUbNError` if the rows have too few labels."""
    try:
        task = Task.from_labels(rows.schema, rows.source, rows.labels, rows.pooled, rows.findings)
    except PUbNError as error:
        causes = [f.message for f in rows.findings if f.code == "rows_in_two_files"]
        raise PUbNError(" ".join([*causes, str(error)])) from None
    if rows.files is not None and rows.schema.kind == "table":
        schema, source, leaks = without_leaks_across_files(
            rows.schema, rows.source, rows.labels, rows.files, config.types
        )
        task = replace(task, schema=schema, source=source, findings=merged(rows.findings, leaks))
    task = side_columns.with_side_columns(task, rows.side, config)
    return replace(task, clusters=joined(task.clusters, rows.clusters))


def python_task(
    x: Any, labels: np.ndarray, config: DataConfig, own_network: bool, groups: Any = None
) -> Task:
    """Make a task from data in memory.

    Args:
        x: A pandas or polars DataFrame, an array or a sparse matrix.
        labels: Each row's label.
        config: How to read a DataFrame's columns, and the sampling.
        own_network: Whether the user's own network reads an array, which then stays as it is.
        groups: A value for each row. Rows that share one stay on one side of every split.
    """
    log = Log()
    if isinstance(x := as_frame(x), pd.DataFrame):
        check_counts(count_labels(labels))  # With no rows, the columns' errors would mislead.
        table = unnested(frame_table(x), [*config.ignore, *config.types])
        warn_of_summaries(table, log)
        scan = scan_table(table, None, None, config, labels)
        schema, source = infer_schema_without_leaks(table, scan, config, log)
        log.add(*side_columns.suggest_group(table, config) if groups is None else ())
    else:
        schema = arrays.schema_of(x, own_network)
        source = arrays.checked_source(x, schema, "X", log)
    rows = collect(schema, [Part("X", log.attached_to(source), labels, None, pooled=True)], config)
    task = as_task(replace(rows, findings=log.found), config)
    return task if groups is None else side_columns.with_groups(task, groups)


def python_rows(x: Any, schema: Schema, reading: Reading) -> Source:
    """Read a DataFrame, an array or a sparse matrix as new rows for a model with this schema."""
    if schema.kind != "table":
        return arrays.checked_source(x if sparse.issparse(x) else np.asarray(x), schema, "X", Log())
    log, table = Log(), unnested(frame_table(as_frame(x), is_batch=True), schema.headings)
    return log.attached_to(TableSource(table, schema, None, reading, log))


def open_rows(path: Path, schema: Schema, config: DataConfig, need_id: bool = False) -> Source:
    """Read a file or folder as new rows for a model with this schema.

    A table without the config's ID column is an error if `need_id`, and else gets row numbers.
    """
    log, kind = Log(), kind_of(path)
    reads_files = schema.kind == "images" or (schema.is_text and len(schema.columns) == 1)
    if schema.kind == "images" and folders.schema_of([path.name]).kind == "images":
        return folders.file_source(path.parent, [path.name], schema, config)
    if kind == "folder" and reads_files:
        names = folders.usable(path, folders.list_files(path), schema, log)
        return log.attached_to(folders.file_source(path, names, schema, config))
    if kind == "npz" and schema.kind != "table":
        x = arrays.features_in(arrays.read_npz(path), path)
        return arrays.checked_source(x, schema, str(path), log)
    if kind == "table" and schema.kind == "table":
        table = open_table(path, config, schema.headings, log)
        id_column = table.find(config.id) if config.id else None
        if config.id and need_id:
            table.require(config.id, "--id")
        elif config.id and not id_column:
            log.note("no_id", f"{path} has no column {config.id!r}, so ids are row numbers.")
        return log.attached_to(TableSource(table, schema, id_column, config, log))
    wanted = {"table": "a table", "images": "a folder of images", "array": "an .npz file"}
    raise PUbNError(f"This model reads {wanted[schema.kind]}, and {path} is not one.")


def load_test_set(path: Path, schema: Schema, config: DataConfig) -> TestSet:
    """As `open_rows`, with a true label for every row."""
    source, log = open_rows(path, schema, config), Log()
    if kind_of(path) == "folder":
        names = folders.usable(path, folders.list_files(path), schema, log)
        labels = folders.labels_of(path, names, config, read_truth)
    elif kind_of(path) == "npz":
        labels = arrays.labels_in(arrays.read_npz(path), path, config, read_truth)
    elif isinstance(file := open_file(path, config, schema.headings, log), Table):
        labels = scan_table(file, _label_column(file, config), None, config, read_truth).labels
    else:
        labels = references.true_labels(references.Export(str(path), file, None), config)
    return TestSet(source, labels == POSITIVE)


def existing(name: str) -> Path:
    """Return a path that the user gave, or raise a `PUbNError` if nothing is there."""
    path = Path(name).expanduser()
    if not path.exists():
        raise PUbNError(f"{name} does not exist. Check the path.")
    return path


def kind_of(path: Path) -> str:
    """Return "table", "folder" or "npz". References and folders of Parquet files are tables."""
    if is_table(path):
        return "table"
    return "folder" if path.is_dir() else "npz"


def _files(config: DataConfig) -> list[_File]:
    """List the files with the labeled ones first, whatever the order of the flags."""
    if not config.input and not config.unlabeled_data:
        raise PUbNError(
            "Name the data: a file or folder, --positives, or a --config with a dataset."
        )
    by_label = {POSITIVE: config.positives, NEGATIVE: config.negatives}
    given = [*by_label.items(), (UNLABELED, config.unlabeled_data), (None, config.input)]
    paths = {name: existing(name).resolve().parts for _, names in given for name in names}

    def short_name(own: tuple[str, ...]) -> str:
        others = set(paths.values()) - {own}
        depths = range(1, len(own) + 1)
        depth = next((n for n in depths if all(own[-n:] != o[-n:] for o in others)), 0)
        return "/".join(own[-depth:])

    return [
        _File(short, existing(name), label)
        for label, names in given
        for short, name in sorted({short_name(paths[name]): name for name in names}.items())
    ]


def _label_column(table: Table, config: DataConfig) -> str:
    if config.label is None:
        raise PUbNError(
            f"Name the label column of {table.name} with --label. Its columns are "
            f"{listing(table.columns, 30)}."
        )
    return table.require(config.label, "--label")


def _read_tables(
    files: list[_File], config: DataConfig, log: Log, for_training: bool, known: Sequence[Paper]
) -> Collection:
    expected = [name for name in (config.label, config.id) if name]
    whole = [*config.ignore, *config.types]
    exports = [
        references.Export(name, open_file(path, config, expected, log, whole), label)
        for name, path, label in files
    ]
    if known or references.are_references(exports, config, for_training):
        return references.read_references(exports, config, log, for_training, known)

    tables = given = [export.content for export in exports if isinstance(export.content, Table)]
    if len(files) > 1:
        ranked = [
            t for file, t in zip(files, given, strict=True) if file.label in (None, UNLABELED)
        ]
        tables = aligned(given, ranked, log)
    needs_labels = config.label or (for_training and not config.positives)
    scans = []
    for file, own, table in zip(files, given, tables, strict=True):
        label_column = id_column = None
        if file.label is None and needs_labels:
            label_column = table.find(_label_column(own, config))
        if config.id and file.label in (None, UNLABELED):
            id_column = table.find(own.require(config.id, "--id"))
        label = UNLABELED if file.label is None else file.label
        reader = read_labels if label_column else label
        scans.append(scan_table(table, label_column, id_column, config, reader))
    sources: list[Source]
    if len(files) > 1:
        schema, readers, _ = infer_schema(tables, scans, config, log)
        sources = list(readers)
    else:
        schema, source = infer_schema_without_leaks(tables[0], scans[0], config, log)
        sources = [source]
    log.add(*side_columns.suggest_group(tables[-1], config))
    parts = [
        Part(file.name, source, scan.labels, file.label, pooled=file.label is None)
        for file, source, scan in zip(files, sources, scans, strict=True)
    ]
    lacking = {c.name for c in schema.columns if not all(t.find(c.heading) for t in given)}
    return collect(schema, parts, config, lacking)


def _read_folders(files: list[_File], config: DataConfig, log: Log) -> Collection:
    listings = [folders.list_files(file.path) for file in files]
    schema = folders.schema_of([name for names in listings for name in names])
    parts = []
    for (name, path, label), names in zip(files, listings, strict=True):
        # A README next to the subfolders is no example.
        names = [n for n in names if "/" in n or not n.lower().startswith("readme")]
        names = folders.usable(path, names, schema, log)
        if label is None:
            labels = folders.labels_of(path, names, config, read_labels)
        else:
            labels = np.full(len(names), label, "int8")
        source = folders.file_source(path, names, schema, config)
        parts.append(Part(name, source, labels, label, pooled=False))
    return collect(schema, parts, config)


def _read_arrays(files: list[_File], config: DataConfig, log: Log) -> Collection:
    found = [
        (name, *array)
        for name, path, label in files
        for array in arrays.labeled_arrays(path, label, config)
    ]
    schema = arrays.schema_of(found[-1][1])
    parts = []
    for name, x, labels, label in found:
        place = name if label is None else f"{name} ({GROUP_NAMES[label]})"
        source = arrays.checked_source(x, schema, place, log)
        parts.append(Part(name, source, labels, label, pooled=label is None))
    return collect(schema, parts, config)
