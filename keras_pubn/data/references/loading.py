"""From the files of a literature search to a `Collection` with a row for each paper."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.config import DataConfig
from keras_pubn.data.labels import read_labels, read_truth
from keras_pubn.data.log import Log
from keras_pubn.data.notation import flag, name_key
from keras_pubn.data.readers.collection import Collection, Duplicate
from keras_pubn.data.readers.side_columns import read_side_columns
from keras_pubn.data.references import decisions
from keras_pubn.data.references.papers import Paper, found_in_each_source, merge, record_id
from keras_pubn.data.references.records import (
    PROSE,
    USUAL_COLUMNS,
    Record,
    ReferenceFile,
    table_records,
    usual_name,
)
from keras_pubn.data.tables.inference import LabelCodes, Reader, infer_schema, scan_table
from keras_pubn.data.tables.table import Table, chunked
from keras_pubn.errors import PUbNError, did_you_mean, listing
from keras_pubn.groups import UNLABELED


class Export(NamedTuple):
    """One opened file, which may hold references."""

    source: str  # its short name
    content: ReferenceFile | Table
    label: int | None  # of all its records, or None if each has its own label


def are_references(exports: Sequence[Export], config: DataConfig, for_training: bool) -> bool:
    """Return whether the files are to be merged as references, and not read as plain tables."""
    tables = [export.content for export in exports if isinstance(export.content, Table)]
    if len(tables) < len(exports):
        return True
    # Training takes a lone table as it is, unless its notes may hold a screening tool's decisions.
    label_column = name_key(config.label or tables[0].find("notes") or "")
    if for_training and len(tables) == 1 and label_column not in decisions.PLACES:
        return False
    return any(table.has_references for table in tables) and all(map(_names_papers, tables))


def read_references(
    exports: Sequence[Export],
    config: DataConfig,
    log: Log,
    for_training: bool,
    known: Sequence[Paper],
) -> Collection:
    """Read the exports, and merge the records of each paper.

    Args:
        exports: The opened files, with the labeled ones first.
        config: The columns of the labels and IDs, and how to read the others.
        log: Takes the warnings.
        for_training: Whether `known`, if there are any, came from these very files. They are then
            all the papers there are, and the files are read only for their warnings.
        known: The papers from before, which come first and keep their IDs.
    """
    records = [r for export in exports for r in labeled_records(export, config, log, read_labels)]
    papers = list(known) if known and for_training else _merged(records, known, config.id)
    table = _papers_table(papers, exports, config)
    if not config.label and not table.prose:
        # Decisions are read from notes without being asked for, so no model may read those.
        decided = any(r.searched and r.label != UNLABELED for p in papers for r in p.records)
        notes = [name for name in ("notes", "research_notes") if decided and table.find(name)]
        config = config.model_copy(update={"ignore": [*config.ignore, *notes]})
    scan = scan_table(table, None, None, config, [paper.label for paper in papers])
    schema, (source,), _ = infer_schema([table], [scan], config, log)
    duplicates = [
        Duplicate(paper.id, r.source, r.id, r.searched, r.row().get("title", ""))
        for paper in papers
        for r in paper.records[1:]
    ]
    collection = Collection(
        schema,
        source,
        scan.labels,
        pooled=config.sampling == "pooled" if config.sampling else exports[-1].label is None,
        side=read_side_columns(source, config.side_columns()),
        found=found_in_each_source(papers),
        duplicates=duplicates,
        papers=papers,
        files=pd.factorize(np.array([paper.records[0].source for paper in papers]))[0],
    )
    # A search that holds most of the known papers is no separate sample, whatever is said.
    labeled = [
        (p, label) for p in papers for label in {r.label for r in p.records if not r.searched}
    ]
    labels = np.array([label for _, label in labeled], int)
    matched = np.array([paper.records[0].searched for paper, _ in labeled], bool)
    return collection.with_merges(labels, matched, [p.id for p in papers if len(p.votes) > 1])


def labeled_records(export: Export, config: DataConfig, log: Log, read: Reader) -> list[Record]:
    """Return a file's records, each with the label that its file, a field or a mark gives it."""
    source, content, label = export
    if isinstance(content, ReferenceFile):
        records = list(content.records(source))
    elif not _names_papers(content):
        raise PUbNError(
            f"{content.name} has no column 'title', 'doi' or 'pmid', so its rows cannot be "
            f"matched with references. {content.hint('title')}"
        )
    elif faulty := content.faults.keys() - set(map(content.find, config.ignore)):
        raise PUbNError(content.faults[min(faulty)])
    elif not (records := list(table_records(content, source))):
        raise PUbNError(f"{source} has a header and no rows.")
    if label is not None:
        return [record._replace(label=label, searched=label == UNLABELED) for record in records]
    place = usual_name(name_key(config.label or "notes"))
    if place in decisions.PLACES:
        labels = _labels_from_votes(records, place, config, log)
    else:
        labels = _labels_from_field(records, export, config, read)
    return [record._replace(label=label) for record, label in zip(records, labels, strict=True)]


def true_labels(export: Export, config: DataConfig) -> np.ndarray:
    """Return the label of each record in a test file, in which every record must have one."""
    records = labeled_records(export, config, Log(), read_truth)
    if undecided := [record.id for record in records if record.label == UNLABELED]:
        raise PUbNError(
            f"{export.source}: record {undecided[0]} has no decision, but every row needs a true "
            "label here. Remove records without one, or name their field with --label."
        )
    return np.array([record.label for record in records])


def _names_papers(table: Table) -> bool:
    return any(usual_name(name) in ("title", "doi", "pubmed_id") for name in table.columns)


def _labels_from_votes(
    records: list[Record], place: str, config: DataConfig, log: Log
) -> list[int]:
    words = decisions.words_for(place, config) if config.label else {}
    labels, disputed, source = [], [], records[0].source
    for record in records:
        text = record.text.lower()
        may_have_votes = words or "asreview_" in text or "rayyan-" in text  # Parsing is slow.
        votes = decisions.votes_of(record.entries(), place, words) if may_have_votes else set()
        labels.append(min(votes) if len(votes) == 1 else UNLABELED)
        if len(votes) > 1:
            disputed.append(record.id)
    if disputed:
        message = (
            f"{source}: the decisions on {len(disputed):,} record(s) disagree, so they count as "
            f"unlabeled: {listing(disputed)}."
        )
        log.warn("conflicting_labels", message, source)
    return labels


def _labels_from_field(
    records: list[Record], export: Export, config: DataConfig, read: Reader
) -> list[int]:
    name, place = str(config.label), "record "
    cells = _cells(records, name)
    if isinstance(export.content, Table):
        export.content.require(name, "--label")
        place = "row "
    elif not any(cells):
        hint = did_you_mean(name, dict.fromkeys(n for r in records[:100] for n in r.row()))
        raise PUbNError(f"{export.source} has no field {name!r} (--label). {hint}")
    codes = LabelCodes()
    codes.add(pd.Series(cells, [record.id for record in records]), place)
    return codes.labels(read, config, f"{export.source}, column {name!r}").tolist()


def _cells(records: Sequence[Record], column: str) -> list[str]:
    """Return each record's cell in a column, whatever the case of its name, or empty text."""
    wanted, key = name_key(usual_name(column)), cache(name_key)
    rows = (record.row() for record in records)
    return [next((cell for name, cell in row.items() if key(name) == wanted), "") for row in rows]


def _merged(records: list[Record], known: Sequence[Paper], id_column: str | None) -> list[Paper]:
    """As `merge`, with IDs from `--id`. New papers that only a labeled file holds come first."""
    papers = merge(records, known)
    old, new = papers[: len(known)], papers[len(known) :]
    if id_column:
        new = _with_own_ids(new, id_column, {paper.id for paper in known})
    new.sort(key=lambda paper: UNLABELED if paper.records[0].searched else paper.records[0].label)
    return old + new


def _with_own_ids(papers: list[Paper], column: str, taken: set[str]) -> list[Paper]:
    """Name the papers by their cells of `--id`, after their file's name if two files share IDs."""
    leads = [paper.records[0] for paper in papers]
    cells = _cells(leads, column)
    if leads and not any(cells):
        raise PUbNError(f"{leads[0].source} has no column {column!r} (--id), or it is empty.")
    for with_source in (False, True):
        ids = [
            record_id(lead._replace(id=cell), with_source) if cell else paper.id
            for paper, lead, cell in zip(papers, leads, cells, strict=True)
        ]
        repeated = [name for name, count in Counter([*taken, *ids]).items() if count > 1]
        if not repeated:
            return [paper._replace(id=name) for paper, name in zip(papers, ids, strict=True)]
        if not taken and len({lead.source for lead in leads if lead.searched}) == 1:
            break
    raise PUbNError(
        f"Different papers have the same ID in {column!r}: {listing(repeated)}. Leave out "
        f"{flag('--id', column)}, and they are numbered."
    )


def _papers_table(papers: Sequence[Paper], exports: Sequence[Export], config: DataConfig) -> Table:
    """Return a row for each paper. If the search came as tables alone, their headings stay."""
    searches = [e.content for e in exports if e.label in (None, UNLABELED)]
    tables = [content for content in searches if isinstance(content, Table)]
    as_table = len(tables) == len(searches)
    headings = {usual_name(n): n for table in tables[::-1] if as_table for n in table.columns}
    first = [n for table in tables for n in table.columns] if as_table else USUAL_COLUMNS
    side = {name_key(usual_name(name)) for name in config.side_columns().values()}
    rows = (paper.row(side) for paper in papers)
    frames = [
        pd.DataFrame(chunk, dtype="str")
        for chunk in chunked(rows, lambda row: sum(map(len, row.values())))
    ]
    columns = list(dict.fromkeys([*map(usual_name, first), *(n for f in frames for n in f)]))

    def filled() -> Iterator[pd.DataFrame]:
        stop = 1
        for frame in frames:
            start, stop = stop, stop + len(frame)
            yield (
                frame.reindex(columns=columns).astype("str").fillna("").set_axis(range(start, stop))
            )

    main = searches[0]
    return Table(
        " and ".join(e.source for e in exports if e.label in (None, UNLABELED)),
        [headings.get(column, column) for column in columns],
        filled,
        delimiter=tables[0].delimiter if as_table else None,
        encoding=main.encoding if isinstance(main, Table) else main.file.encoding,
        prose=() if as_table else PROSE,
        ids=[paper.id for paper in papers],
    )
