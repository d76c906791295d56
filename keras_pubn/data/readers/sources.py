"""The files, folders and arrays that a config names, as one collection."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.config import Data, Spellings
from keras_pubn.data.labels import read_labels
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers import arrays, folders
from keras_pubn.data.readers.collection import Collection, Piece, of_papers, of_pieces
from keras_pubn.data.readers.log import Log
from keras_pubn.data.readers.side_columns import suggest_group
from keras_pubn.data.references import decisions, loading
from keras_pubn.data.references.papers import Paper
from keras_pubn.data.references.records import usual_name
from keras_pubn.data.schema import Source
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.formats import is_table, open_file
from keras_pubn.data.tables.inference import aligned, understand, understand_one
from keras_pubn.data.tables.scan import LabelCodes, Reader, scan_table
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import merged
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED

_FOLDER_WORDS = {"positives": "positive", "negatives": "negative"}


class Part(NamedTuple):
    name: str  # as much of its path as tells it from the others
    path: Path
    label: int | None  # of all its rows, or None if each has its own label


def read_collection(
    config: Data, for_training: bool = False, known: Sequence[Paper] = ()
) -> Collection:
    """Every row once. References are matched against those that are `known`, which come first.

    Training needs a table's label column, and takes the rows of a lone table as they are. Papers
    that are known to it came from these very files, under whatever names, and so are all there is.
    """
    parts, log = _parts(config), Log()
    kinds = {kind_of(part.path) for part in parts}
    if len(kinds) > 1:
        raise PUbNError(
            "The groups must be of one kind: all tables, all folders or all .npz files."
        )
    if kinds == {"table"}:
        rows = _read_tables(parts, config, log, for_training, known)
    else:
        rows = (_read_folders if kinds == {"folder"} else _read_arrays)(parts, config, log)
    findings = merged(log.found, rows.findings)
    return replace(rows, source=log.attached_to(rows.source), findings=findings)


def existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise PUbNError(f"{name} does not exist. Check the path.")
    return path


def kind_of(path: Path) -> str:
    return "table" if is_table(path) else "folder" if path.is_dir() else "npz"


def _parts(config: Data) -> list[Part]:
    """In an order that does not depend on that of the flags, with the labeled files first."""
    named = {POSITIVE: config.positives, NEGATIVE: config.negatives}
    labels = [*named.items(), (UNLABELED, config.unlabeled_data), (None, config.input)]
    if not config.input and not config.unlabeled_data:
        raise PUbNError(
            "Name the data: a file or folder, --positives, or a --config with a dataset."
        )
    places = {name: existing(name).resolve().parts for _, names in labels for name in names}

    def short_name(own: tuple[str, ...]) -> str:
        others = set(places.values()) - {own}
        depths = range(1, len(own) + 1)
        depth = next((n for n in depths if all(own[-n:] != o[-n:] for o in others)), 0)
        return "/".join(own[-depth:])

    return [
        Part(short, existing(name), label)
        for label, names in labels
        for short, name in sorted({short_name(places[name]): name for name in names}.items())
    ]


def label_column(table: Table, config: Data) -> str:
    if config.label is None:
        raise PUbNError(
            f"Name the label column of {table.name} with --label. Its columns are "
            f"{listing(table.columns, 30)}."
        )
    return table.require(config.label, "--label")


def _read_tables(
    parts: list[Part], config: Data, log: Log, for_training: bool, known: Sequence[Paper]
) -> Collection:
    expected = [name for name in (config.label, config.id) if name]
    whole = [*config.ignore, *config.types]
    files = [open_file(part.path, config, expected, log, whole) for part in parts]
    tables = [file for file in files if isinstance(file, Table)]
    # Without --label, the notes may hold a screening tool's decisions.
    place = config.label or (tables and tables[0].find("notes")) or ""
    in_notes = name_key(place) in decisions.PLACES
    merges = len(parts) > 1 or in_notes or not for_training
    are_references = any(t.has_references for t in tables) and all(map(_names_papers, tables))
    if known or len(tables) < len(files) or (merges and are_references):
        exports = [loading.Export(p.name, f, p.label) for p, f in zip(parts, files, strict=True)]
        return _read_references(exports, config, log, for_training, known)

    labeled, ids = [], []
    for part, table in zip(parts, tables, strict=True):
        has_labels = part.label is None and (
            config.label or (for_training and not config.positives)
        )
        labeled.append(label_column(table, config) if has_labels else None)
        ranked = config.id and part.label in (None, UNLABELED)
        ids.append(table.require(config.id or "", "--id") if ranked else None)
    as_given = tables
    if len(parts) > 1:
        searched = [t for p, t in zip(parts, tables, strict=True) if p.label in (None, UNLABELED)]
        tables = aligned(tables, searched, log)
    scans = []
    for part, table, column, id_column in zip(parts, tables, labeled, ids, strict=True):
        label = read_labels if column else UNLABELED if part.label is None else part.label
        column, id_column = (name and table.find(name) for name in (column, id_column))
        scans.append(scan_table(table, column, id_column, config, label))
    sources: list[Source]
    if len(parts) > 1:
        schema, of_tables, _ = understand(tables, scans, config, log)
        sources = [*of_tables]
    else:
        schema, source = understand_one(tables[0], scans[0], config, log)
        sources = [source]
    log.add(*suggest_group(tables[-1], config))
    pieces = [
        Piece(part.name, source, scan.labels, part.label, pooled=part.label is None)
        for part, source, scan in zip(parts, sources, scans, strict=True)
    ]
    shared = [c.name for c in schema.columns if all(t.find(c.heading) for t in as_given)]
    return of_pieces(schema, pieces, config, shared)


def _names_papers(table: Table) -> bool:
    return any(usual_name(name) in ("title", "doi", "pubmed_id") for name in table.columns)


def _read_references(
    exports: list[loading.Export],
    config: Data,
    log: Log,
    for_training: bool,
    known: Sequence[Paper],
) -> Collection:
    for _, content, _ in exports:
        if isinstance(content, Table) and not _names_papers(content):
            raise PUbNError(
                f"{content.name} has no column 'title', 'doi' or 'pmid', so its rows cannot be "
                f"matched with references. {content.hint('title')}"
            )
    papers = loading.read_papers(exports, config, log, known)
    papers = list(known) if known and for_training else papers  # Reading gave the files' warnings.
    table = loading.papers_table(papers, exports, config)
    if not config.label and not table.prose:
        # Decisions are read from notes without being asked for, so no model may read those.
        decided = any(r.searched and r.label != UNLABELED for p in papers for r in p.records)
        notes = [name for name in ("notes", "research_notes") if decided and table.find(name)]
        config = config.model_copy(update={"ignore": [*config.ignore, *notes]})
    scan = scan_table(table, None, None, config, [paper.label for paper in papers])
    schema, (source,), _ = understand([table], [scan], config, log)
    return of_papers(schema, source, papers, config, pooled=exports[-1].label is None)


def folder_labels(folder: Path, names: list[str], spellings: Spellings, read: Reader) -> np.ndarray:
    if loose := [name for name in names if "/" not in name]:
        raise PUbNError(
            f"{folder}: {listing(loose)} lie outside any subfolder, so they have no label. Put "
            "each file in positive/, negative/ or unlabeled/."
        )
    tops = [name.partition("/")[0] for name in names]
    codes = LabelCodes()
    codes.add(pd.Series([_FOLDER_WORDS.get(top.lower(), top) for top in tops], names), place="")
    return codes.labels(read, spellings, f"The folder {folder}")


def _read_folders(parts: list[Part], config: Data, log: Log) -> Collection:
    listed = [folders.list_files(part.path) for part in parts]
    schema = folders.schema_of([name for names in listed for name in names])
    pieces = []
    for (name, path, label), every_name in zip(parts, listed, strict=True):
        # A README next to the subfolders is no example.
        nested = [n for n in every_name if "/" in n or not n.lower().startswith("readme")]
        names = folders.usable(path, nested, schema, log)
        if label is None:
            labels = folder_labels(path, names, config, read_labels)
        else:
            labels = np.full(len(names), label, "int8")
        source = folders.file_source(path, names, schema, config)
        pieces.append(Piece(name, source, labels, label))
    return of_pieces(schema, pieces, config)


def array_labels(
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
    return codes.labels(read, config, f"{path}, array {name!r}")


def _read_arrays(parts: list[Part], config: Data, log: Log) -> Collection:
    each: list[tuple[str, np.ndarray, np.ndarray, int | None]] = []
    for name, path, label in parts:
        found = arrays.read_npz(path)
        if label is not None:
            by_label = {label: arrays.features_in(found, path)}
        elif {"positive", "unlabeled"} <= set(found):
            by_label = {at: found[group] for at, group in enumerate(GROUP_NAMES) if group in found}
        else:
            x = arrays.features_in(found, path)
            each.append((name, x, array_labels(found, path, config, read_labels), None))
            continue
        each += [(name, x, np.full(len(x), at, "int8"), at) for at, x in by_label.items()]
    schema = arrays.schema_of(each[-1][1])
    pieces = [
        Piece(name, arrays.array_source(x, schema), labels, label, pooled=label is None)
        for name, x, labels, label in each
    ]
    return of_pieces(schema, pieces, config)
