"""A user's files or Python objects as a `Task`, or as rows for a trained model."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import Data, Reading
from keras_pubn.data.labels import count_labels, read_truth
from keras_pubn.data.readers import arrays, folders
from keras_pubn.data.readers.assembly import as_task
from keras_pubn.data.readers.log import Log
from keras_pubn.data.readers.side_columns import (
    read_side_columns,
    suggest_group,
    with_groups,
    with_side_columns,
)
from keras_pubn.data.readers.sources import (
    array_labels,
    existing,
    folder_labels,
    kind_of,
    label_column,
    read_collection,
)
from keras_pubn.data.references.loading import Export, labeled_records
from keras_pubn.data.schema import Schema, Source
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.formats import as_frame, frame_table, open_file, open_table
from keras_pubn.data.tables.inference import understand_one
from keras_pubn.data.tables.nesting import unnested
from keras_pubn.data.tables.scan import scan_table
from keras_pubn.data.tables.source import TableSource
from keras_pubn.data.tables.summaries import warn_of_summaries
from keras_pubn.data.task import Task, TestSet, check_counts
from keras_pubn.errors import PUbNError
from keras_pubn.groups import POSITIVE, UNLABELED

__all__ = ["existing", "load_task", "load_test_set", "open_rows", "python_rows", "python_task"]


def load_task(config: Data) -> Task:
    return as_task(read_collection(config, for_training=True), config)


def python_task(
    x: Any, labels: np.ndarray, config: Data, own_network: bool, groups: Any = None
) -> Task:
    """A task from a DataFrame, an array or a sparse matrix. Rows of one group stay together."""
    log = Log()
    source: Source
    if isinstance(x := as_frame(x), pd.DataFrame):
        check_counts(count_labels(labels))
        table = unnested(frame_table(x), [*config.ignore, *config.types])
        warn_of_summaries(table, log)
        scan = scan_table(table, None, None, config, labels)
        schema, source = understand_one(table, scan, config, log)
        log.add(*suggest_group(table, config) if groups is None else ())
    else:
        schema = arrays.schema_of(x, own_network)
        source = arrays.array_source(x, schema)
    pooled = config.sampling != "separate"
    task = Task.from_labels(schema, log.attached_to(source), labels, pooled, log.found)
    task = task if groups is None else with_groups(task, groups)
    return with_side_columns(task, read_side_columns(source, task.size, config), config)


def python_rows(x: Any, schema: Schema, reading: Reading) -> Source:
    """A DataFrame, an array or a sparse matrix as new rows for a trained model."""
    if schema.kind != "table":
        return arrays.array_source(x if sparse.issparse(x) else np.asarray(x), schema)
    log, table = Log(), unnested(frame_table(as_frame(x), is_batch=True), schema.headings)
    return log.attached_to(TableSource(table, schema, None, reading, log))


def open_rows(path: Path, schema: Schema, config: Data, need_id: bool = False) -> Source:
    """New rows for a trained model."""
    log = Log()
    return log.attached_to(_open_rows(path, schema, config, log, need_id))


def _open_rows(path: Path, schema: Schema, config: Data, log: Log, need_id: bool) -> Source:
    kind = kind_of(path)
    if schema.kind == "images" and folders.schema_of([path.name]).kind == "images":
        return folders.file_source(path.parent, [path.name], schema, config)
    if kind == "folder" and (
        schema.kind == "images" or (schema.is_text and len(schema.columns) == 1)
    ):
        names = folders.usable(path, folders.list_files(path), schema, log)
        return folders.file_source(path, names, schema, config)
    if kind == "npz" and schema.kind != "table":
        return arrays.array_source(arrays.features_in(arrays.read_npz(path), path), schema)
    if kind == "table" and schema.kind == "table":
        table = open_table(path, config, schema.headings, log)
        id_column = table.find(config.id) if config.id else None
        if config.id and need_id:
            table.require(config.id, "--id")
        elif config.id and not id_column:
            log.note("no_id", f"{path} has no column {config.id!r}, so ids are row numbers.")
        return TableSource(table, schema, id_column, config, log)
    wanted = {"table": "a table", "images": "a folder of images", "array": "an .npz file"}
    raise PUbNError(f"This model reads {wanted[schema.kind]}, and {path} is not one.")


def load_test_set(path: Path, schema: Schema, config: Data) -> TestSet:
    source, log = open_rows(path, schema, config), Log()
    if kind_of(path) == "folder":
        names = folders.usable(path, folders.list_files(path), schema, log)
        labels = folder_labels(path, names, config, read_truth)
    elif kind_of(path) == "npz":
        labels = array_labels(arrays.read_npz(path), path, config, read_truth)
    elif isinstance(file := open_file(path, config, schema.headings, log), Table):
        labels = scan_table(file, label_column(file, config), None, config, read_truth).labels
    else:
        records = labeled_records(Export(str(path), file, None), config, log, read_truth)
        if undecided := [record.id for record in records if record.label == UNLABELED]:
            raise PUbNError(
                f"{path}: record {undecided[0]} has no decision, but every row needs a true label "
                "here. Remove records without one, or name their field with --label."
            )
        labels = np.array([record.label for record in records])
    return TestSet(source, labels == POSITIVE)
