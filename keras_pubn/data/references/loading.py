"""From the files of a literature search to one table of papers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.config import Data
from keras_pubn.data.labels import read_labels
from keras_pubn.data.notation import flag, name_key
from keras_pubn.data.readers.log import Log
from keras_pubn.data.references import decisions
from keras_pubn.data.references.papers import Paper, merge, record_id
from keras_pubn.data.references.records import (
    PROSE,
    USUAL_COLUMNS,
    Record,
    ReferenceFile,
    table_records,
    usual_name,
)
from keras_pubn.data.tables.base import Table, chunked
from keras_pubn.data.tables.scan import LabelCodes, Reader
from keras_pubn.errors import PUbNError, did_you_mean, listing
from keras_pubn.groups import UNLABELED


class Export(NamedTuple):
    source: str
    content: ReferenceFile | Table
    label: int | None  # of all its records, or None if each has its own label


def read_papers(
    exports: Sequence[Export], config: Data, log: Log, known: Sequence[Paper] = ()
) -> list[Paper]:
    """As `merge`, from files. Papers that only a file of labeled ones holds come first."""
    records = []
    for export in exports:
        records += labeled_records(export, config, log, read_labels)
    papers = merge(records, known)
    new = papers[len(known) :]
    if config.id:
        new = _with_own_ids(new, config.id, {paper.id for paper in known})
    new.sort(key=lambda paper: UNLABELED if paper.records[0].searched else paper.records[0].label)
    return [*papers[: len(known)], *new]


def labeled_records(export: Export, config: Data, log: Log, read: Reader) -> list[Record]:
    source, content, label = export
    is_table = isinstance(content, Table)
    if isinstance(content, Table):
        for name in content.faults.keys() - set(map(content.find, config.ignore)):
            raise PUbNError(content.faults[name])
    records = list(
        table_records(content, source) if isinstance(content, Table) else content.records(source)
    )
    if not records:
        raise PUbNError(f"{source} has a header and no rows.")
    if label is not None:
        return [record._replace(label=label, searched=label == UNLABELED) for record in records]
    place = usual_name(name_key(config.label or "notes"))
    if place in decisions.PLACES:
        words = decisions.words_for(place, config) if config.label else {}
        labels = _decided(records, place, words, source, log)
    else:
        cells = _cells(records, str(config.label))
        if isinstance(content, Table):
            content.require(str(config.label), "--label")
        elif not any(cells):
            names = dict.fromkeys(name for record in records[:100] for name in record.row())
            hint = did_you_mean(str(config.label), names)
            raise PUbNError(f"{source} has no field {config.label!r} (--label). {hint}")
        codes = LabelCodes()
        codes.add(pd.Series(cells, [r.id for r in records]), "row " if is_table else "record ")
        labels = codes.labels(read, config, f"{source}, column {config.label!r}").tolist()
    return [record._replace(label=label) for record, label in zip(records, labels, strict=True)]


def _cells(records: Sequence[Record], column: str) -> list[str]:
    wanted = name_key(usual_name(column))
    keys: dict[str, str] = {}

    def cell(row: dict[str, str]) -> str:
        keys.update({name: name_key(name) for name in row.keys() - keys.keys()})
        return next((value for name, value in row.items() if keys[name] == wanted), "")

    return [cell(record.row()) for record in records]


def _decided(
    records: Sequence[Record], place: str, words: dict[str, int], source: str, log: Log
) -> list[int]:
    labels, disputed = [], []
    for record in records:
        may_have = words or "asreview_" in (text := record.text.lower()) or "rayyan-" in text
        votes = decisions.votes_of(record.entries(), place, words) if may_have else set()
        labels.append(min(votes) if len(votes) == 1 else UNLABELED)
        disputed += [record.id] if len(votes) > 1 else []
    if disputed:
        message = (
            f"{source}: the decisions on {len(disputed):,} record(s) disagree, so they count as "
            f"unlabeled: {listing(disputed)}."
        )
        log.warn("conflicting_labels", message, source)
    return labels


def _with_own_ids(papers: list[Paper], column: str, taken: set[str]) -> list[Paper]:
    """The cells of --id, after their file's name where two files use the same ones."""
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


def papers_table(papers: Sequence[Paper], exports: Sequence[Export], config: Data) -> Table:
    """A row for each paper. If the search came as tables alone, their headings stay."""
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
        start = 0
        for frame in frames:
            numbers = np.arange(start, start := start + len(frame)) + 1
            yield frame.reindex(columns=columns).astype("str").fillna("").set_axis(numbers)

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
