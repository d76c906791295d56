"""A user's files or Python objects as a `Task`, or as rows for a trained model."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import Data, Reading, Spellings
from keras_pubn.data import labels
from keras_pubn.data.leaks import find_leaks
from keras_pubn.data.notation import flag
from keras_pubn.data.schema import SCHEMA_VERSION, Schema, Source, chain
from keras_pubn.data.task import Task, TestSet, check_counts
from keras_pubn.errors import PUbNError, listing
from keras_pubn.readers import arrays, folders
from keras_pubn.readers.assembly import assembled
from keras_pubn.readers.log import Log
from keras_pubn.readers.side_columns import suggest_group, with_groups
from keras_pubn.readers.table.base import Table
from keras_pubn.readers.table.column_types import infer_columns
from keras_pubn.readers.table.formats import as_frame, frame_table, is_table, open_table
from keras_pubn.readers.table.scan import LabelCodes, Reader, Scan, scan_table
from keras_pubn.readers.table.source import TableSource
from keras_pubn.roles import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED

_FOLDER_WORDS = {"positives": "positive", "negatives": "negative"}


def load_task(config: Data) -> Task:
    log = Log()
    parts: list[tuple[Path, int | None]]
    if config.input:
        parts = [(existing(config.input), None)]
    elif config.positives:
        named = {POSITIVE: config.positives, NEGATIVE: config.negatives}
        named[UNLABELED] = config.unlabeled_data
        parts = [(existing(path), role) for role, path in named.items() if path]
    else:
        raise PUbNError(
            "Name the data: a file or folder, --positives, or a --config with a dataset."
        )
    kinds = {_kind(path) for path, _ in parts}
    if len(kinds) > 1:
        raise PUbNError(
            "The groups must be of one kind: all tables, all folders or all .npz files."
        )
    load = {"table": _load_tables, "folder": _load_folders, "npz": _load_arrays}[kinds.pop()]
    schema, source, roles, one_table = load(parts, config, log)
    pooled = config.sampling == "pooled" if config.sampling else one_table
    task = Task.from_roles(schema, log.attached_to(source), roles, pooled, log.found)
    return assembled(task, config)


def python_task(
    x: Any, roles: np.ndarray, config: Data, own_network: bool, groups: Any = None
) -> Task:
    """A task from a DataFrame, an array or a sparse matrix. Rows of one group stay together."""
    log = Log()
    if isinstance(x := as_frame(x), pd.DataFrame):
        check_counts(labels.count_roles(roles))
        table = frame_table(x)
        scan = scan_table(table, None, None, config, roles)
        schema, source = _understand([table], [scan], config, log)
        log.add(*suggest_group(table, config) if groups is None else ())
    else:
        schema = arrays.schema_of(x, own_network)
        source = arrays.array_source(x, schema)
    pooled = config.sampling != "separate"
    task = Task.from_roles(schema, log.attached_to(source), roles, pooled, log.found)
    return assembled(task if groups is None else with_groups(task, groups), config)


def python_rows(x: Any, schema: Schema, reading: Reading) -> Source:
    """A DataFrame, an array or a sparse matrix as new rows for a trained model."""
    if schema.kind != "table":
        return arrays.array_source(x if sparse.issparse(x) else np.asarray(x), schema)
    log, table = Log(), frame_table(as_frame(x), is_batch=True)
    return log.attached_to(TableSource(table, schema, None, reading, log))


def open_rows(path: Path, schema: Schema, config: Data, need_id: bool = False) -> Source:
    """New rows for a trained model."""
    log = Log()
    return log.attached_to(_open_rows(path, schema, config, log, need_id))


def _open_rows(path: Path, schema: Schema, config: Data, log: Log, need_id: bool) -> Source:
    kind = _kind(path)
    if schema.kind == "images" and folders.schema_of([path.name]).kind == "images":
        return folders.file_source(path.parent, [path.name], schema, config, log)
    if kind == "folder" and (
        schema.kind == "images" or (schema.is_text and len(schema.columns) == 1)
    ):
        names = folders.usable(path, folders.list_files(path), schema, log)
        return folders.file_source(path, names, schema, config, log)
    if kind == "npz" and schema.kind != "table":
        return arrays.array_source(arrays.features_in(arrays.read_npz(path), path), schema)
    if kind == "table" and schema.kind == "table":
        table = open_table(path, config, [column.heading for column in schema.columns], log)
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
    if _kind(path) == "folder":
        names = folders.usable(path, folders.list_files(path), schema, log)
        roles = _folder_roles(path, names, config, labels.read_truth)
    elif _kind(path) == "npz":
        roles = _array_roles(arrays.read_npz(path), path, config, labels.read_truth)
    else:
        table = open_table(path, config, [column.heading for column in schema.columns], log)
        roles = scan_table(
            table, _label_column(table, config), None, config, labels.read_truth
        ).roles
    return TestSet(source, roles == POSITIVE)


def existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise PUbNError(f"{name} does not exist. Check the path.")
    return path


def _kind(path: Path) -> str:
    return "table" if is_table(path) else "folder" if path.is_dir() else "npz"


def _label_column(table: Table, config: Data) -> str:
    if config.label is None:
        raise PUbNError(
            f"Name the label column of {table.name} with --label. Its columns are "
            f"{listing(table.columns, 30)}."
        )
    return table.require(config.label, "--label")


Loaded = tuple[Schema, Source, np.ndarray, bool]


def _load_tables(parts: list[tuple[Path, int | None]], config: Data, log: Log) -> Loaded:
    expected = [name for name in (config.label, config.id) if name]
    tables, scans = [], []
    for path, role in parts:
        table = open_table(path, config, expected, log)
        label = _label_column(table, config) if role is None else None
        ranked = config.id and role in (None, UNLABELED)
        id_column = table.require(config.id or "", "--id") if ranked else None
        tables.append(table)
        scans.append(
            scan_table(table, label, id_column, config, labels.read_roles if label else role)
        )
    roles = np.concatenate([scan.roles for scan in scans])
    check_counts(labels.count_roles(roles))
    schema, source = _understand(tables, scans, config, log)
    log.add(*suggest_group(tables[-1], config))
    return schema, source, roles, len(parts) == 1


def _understand(
    tables: list[Table], scans: list[Scan], config: Data, log: Log
) -> tuple[Schema, Source]:
    main = tables[-1]  # The unlabeled rows' table has the columns that new rows will have.
    for name in config.ignore:
        if not any(table.find(name) for table in tables):
            main.require(name, "--ignore")
    for purpose, name in config.side_columns().items():
        main.require(name, purpose)
    aside = [config.label, config.id, *config.ignore, *config.side_columns().values()]
    types = {main.require(name, "--type"): kind for name, kind in config.types.items()}
    names = _feature_names(tables, [name for name in aside if name], types, log)
    samples = [
        scan.sample[[table.require(n, f"it is in {main.name}; or --ignore it") for n in names]]
        for table, scan in zip(tables, scans, strict=True)
    ]
    sample = pd.concat([frame.set_axis(names, axis=1) for frame in samples])
    share = len(scans[-1].sample) / len(scans[-1].roles)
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

    def source_of(table: Table, sample: pd.DataFrame | None = None) -> TableSource:
        id_column = table.find(config.id) if config.id else None
        return TableSource(table, schema, id_column, config, log, sample)

    last = source_of(main, scans[-1].sample)
    schema = schema.model_copy(update={"columns": last.columns})
    sources = [*map(source_of, tables[:-1]), last]
    cleaned = [
        source.checked(scan.sample, whole=len(scan.sample) == len(scan.roles))
        for source, scan in zip(sources, scans, strict=True)
    ]
    inputs = {name: np.concatenate([part[name] for part in cleaned]) for name in cleaned[0]}
    roles = np.concatenate([scan.roles[scan.sample_rows] for scan in scans])
    log.add(*find_leaks(inputs, schema.columns, roles))
    return schema, chain(list(sources), [scan.roles for scan in scans])


def _feature_names(
    tables: list[Table], aside: list[str], typed: Collection[str], log: Log
) -> list[str]:
    def others(table: Table) -> list[str]:
        skipped = set(map(table.find, aside))
        return [name for name in table.columns if name not in skipped]

    main = tables[-1]
    for table in tables[:-1]:
        if not main.prose and (extra := [name for name in others(table) if not main.find(name)]):
            message = f"{table.name}: {listing(extra)} are not in {main.name} and are left out."
            log.note("column_dropped", message, table.name)
    names = others(main)
    if main.prose and (rest := [n for n in names if n not in main.prose and n not in typed]):
        message = (
            f"{main.name}: the model reads {listing(main.prose)}, and not {listing(rest)}. To add "
            f"one: {flag('--type', f'{rest[0]}=text')}"
        )
        log.note("other_fields", message, main.name)
        return [name for name in names if name not in rest]
    return names


def _folder_roles(folder: Path, names: list[str], spellings: Spellings, read: Reader) -> np.ndarray:
    if loose := [name for name in names if "/" not in name]:
        raise PUbNError(
            f"{folder}: {listing(loose)} lie outside any subfolder, so they have no label. Put "
            "each file in positive/, negative/ or unlabeled/."
        )
    tops = [name.partition("/")[0] for name in names]
    codes = LabelCodes()
    codes.add(pd.Series([_FOLDER_WORDS.get(top.lower(), top) for top in tops], names), place="")
    return codes.roles(read, spellings, f"The folder {folder}")


def _load_folders(parts: list[tuple[Path, int | None]], config: Data, log: Log) -> Loaded:
    listed = [folders.list_files(path) for path, _ in parts]
    schema = folders.schema_of([name for names in listed for name in names])
    schema = schema.model_copy(update={"version": SCHEMA_VERSION})
    sources, roles = [], []
    for (path, role), every_name in zip(parts, listed, strict=True):
        # A README next to the subfolders is no example.
        nested = [
            name for name in every_name if "/" in name or not name.lower().startswith("readme")
        ]
        names = folders.usable(path, nested, schema, log)
        sources.append(folders.file_source(path, names, schema, config, log))
        if role is None:
            roles.append(_folder_roles(path, names, config, labels.read_roles))
        else:
            roles.append(np.full(len(names), role, "int8"))
    return schema, chain(sources, roles), np.concatenate(roles), False


def _array_roles(
    found: Mapping[str, np.ndarray], path: Path, config: Data, read: Reader
) -> np.ndarray:
    name = next((n for n in found if n.lower() == (config.label or "y").lower()), None)
    if name is None or found[name].size != len(arrays.features_in(dict(found), path)):
        raise PUbNError(
            f"{path} holds {listing(found)}. It needs x and one label per row in y (or the array "
            "named by --label), or else arrays named positive, unlabeled and perhaps negative."
        )
    codes = LabelCodes()
    codes.add(pd.Series(found[name].ravel()), place="index ")
    return codes.roles(read, config, f"{path}, array {name!r}")


def _load_arrays(parts: list[tuple[Path, int | None]], config: Data, log: Log) -> Loaded:
    by_role = {}
    for path, role in parts:
        found = arrays.read_npz(path)
        if role is not None:
            by_role[role] = arrays.features_in(found, path)
        elif {"positive", "unlabeled"} <= set(found):
            by_role = {at: found[name] for at, name in enumerate(GROUP_NAMES) if name in found}
        else:
            x, roles = (
                arrays.features_in(found, path),
                _array_roles(found, path, config, labels.read_roles),
            )
            schema = arrays.schema_of(x)
            return schema, arrays.array_source(x, schema), roles, True
    schema = arrays.schema_of(by_role[UNLABELED])
    each = [np.full(len(x), role, "int8") for role, x in by_role.items()]
    source = chain([arrays.array_source(x, schema) for x in by_role.values()], each)
    return schema, source, np.concatenate(each), False
