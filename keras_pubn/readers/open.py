"""A user's files or Python objects as a `Task`, or as rows for a trained model."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import Data, Reading
from keras_pubn.data import labels
from keras_pubn.data.schema import Schema, Source
from keras_pubn.data.task import Task, TestSet, check_counts
from keras_pubn.errors import PUbNError
from keras_pubn.readers import arrays, folders
from keras_pubn.readers.assembly import as_task
from keras_pubn.readers.log import Log
from keras_pubn.readers.references.loading import Export, labeled_records
from keras_pubn.readers.side_columns import (
    read_side_columns,
    suggest_group,
    with_groups,
    with_side_columns,
)
from keras_pubn.readers.sources import (
    array_roles,
    existing,
    folder_roles,
    kind_of,
    label_column,
    read_collection,
)
from keras_pubn.readers.table.base import Table
from keras_pubn.readers.table.formats import as_frame, frame_table, open_file, open_table
from keras_pubn.readers.table.inference import understand_one
from keras_pubn.readers.table.nesting import unnested
from keras_pubn.readers.table.scan import scan_table
from keras_pubn.readers.table.source import TableSource
from keras_pubn.readers.table.summaries import warn_of_summaries
from keras_pubn.roles import POSITIVE, UNLABELED

__all__ = ["existing", "load_task", "load_test_set", "open_rows", "python_rows", "python_task"]


def load_task(config: Data) -> Task:
    return as_task(read_collection(config, for_training=True), config)


def python_task(
    x: Any, roles: np.ndarray, config: Data, own_network: bool, groups: Any = None
) -> Task:
    """A task from a DataFrame, an array or a sparse matrix. Rows of one group stay together."""
    log = Log()
    source: Source
    if isinstance(x := as_frame(x), pd.DataFrame):
        check_counts(labels.count_roles(roles))
        table = unnested(frame_table(x), [*config.ignore, *config.types])
        warn_of_summaries(table, log)
        scan = scan_table(table, None, None, config, roles)
        schema, source = understand_one(table, scan, config, log)
        log.add(*suggest_group(table, config) if groups is None else ())
    else:
        schema = arrays.schema_of(x, own_network)
        source = arrays.array_source(x, schema)
    pooled = config.sampling != "separate"
    task = Task.from_roles(schema, log.attached_to(source), roles, pooled, log.found)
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
        roles = folder_roles(path, names, config, labels.read_truth)
    elif kind_of(path) == "npz":
        roles = array_roles(arrays.read_npz(path), path, config, labels.read_truth)
    elif isinstance(file := open_file(path, config, schema.headings, log), Table):
        roles = scan_table(file, label_column(file, config), None, config, labels.read_truth).roles
    else:
        records = labeled_records(Export(str(path), file, None), config, log, labels.read_truth)
        if undecided := [record.id for record in records if record.role == UNLABELED]:
            raise PUbNError(
                f"{path}: record {undecided[0]} has no decision, but every row needs a true label "
                "here. Remove records without one, or name their field with --label."
            )
        roles = np.array([record.role for record in records])
    return TestSet(source, roles == POSITIVE)
