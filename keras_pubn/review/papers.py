"""A review's references with all their original fields: kept in its store, and written as RIS."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from keras_pubn.config import Config
from keras_pubn.data.labels import read_labels
from keras_pubn.data.readers.log import Log
from keras_pubn.data.readers.sources import kind_of, read_collection
from keras_pubn.data.references.loading import Export, labeled_records
from keras_pubn.data.references.papers import Paper
from keras_pubn.data.references.records import Record, usual_name
from keras_pubn.data.references.writing import write_ris
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.formats import open_file
from keras_pubn.errors import PUbNError
from keras_pubn.groups import UNLABELED
from keras_pubn.review import notes, sheets
from keras_pubn.review.store import Kind, Store

if TYPE_CHECKING:
    from keras_pubn.review.session import Session


def kind_of_columns(columns: Sequence[str]) -> Kind:
    """A title alone may be a customer's."""
    names = set(map(usual_name, columns))
    return "papers" if "title" in names and names & {"abstract", "doi", "pubmed_id"} else "rows"


def save(store: Store, papers: Sequence[Paper]) -> None:
    store.insert("records", ((paper.id, *record) for paper in papers for record in paper.records))


def stored(store: Store) -> list[Paper]:
    """One for each row, or none."""
    each = itertools.groupby(store.query("SELECT * FROM records ORDER BY rowid"), lambda r: r[0])
    return [
        Paper(name, tuple(Record._make((*r[1:-1], bool(r[-1]))) for r in own)) for name, own in each
    ]


def of(session: "Session") -> list[Paper]:
    """Those, or else the references in the run's files, if these still give the run's rows."""
    store, paths = session.store, session.config.paths()
    if papers := stored(store):
        return papers
    are_tables = paths and all(path.exists() and kind_of(path) == "table" for path in paths)
    if store.about.kind != "papers" or not are_tables or store.sources.changed():
        return []
    ids = session.pool.ids.tolist()
    if records := _of_a_lone_table(session.config):
        pairs = zip(ids, records, strict=True) if len(records) == len(ids) else ()
        return [Paper(name, (record,)) for name, record in pairs]
    papers = list(read_collection(session.config, for_training=True).papers)
    return papers if [paper.id for paper in papers] == ids else []


def _of_a_lone_table(config: Config) -> list[Record]:
    """Training takes its rows as they are, and merges none."""
    path, *others = config.paths()
    table = None if others else open_file(path, config, [], Log())
    if not (isinstance(table, Table) and table.has_references):
        return []
    return labeled_records(Export(path.name, table, None), config, Log(), read_labels)


def export(session: "Session", out: Path) -> int:
    """Write every paper, decided or not."""
    if not (papers := of(session)):
        raise PUbNError(
            f"{session.run.folder} has no references to write as RIS: its rows need a title and an "
            "abstract or DOI, in files that are as they were. End --out with .csv or .xlsx."
        )
    write_ris(out, _decided(session, papers))
    return len(papers)


def _decided(session: "Session", papers: list[Paper]) -> Iterator[tuple[Paper, int, list[str]]]:
    """A paper in conflict goes out undecided, so that no other tool drops it."""
    history = session.history()
    record, standing = history.record, history.record.standing
    for paper, key, label in zip(
        papers, session.pool.keys.tolist(), history.known.tolist(), strict=True
    ):
        said = sheets.who_said(standing.live.get(key, ()))
        lines = notes.lines_of(record, key)
        if key in standing.conflicts:
            label, lines = UNLABELED, [f"Decided both ways: {said}", *lines]
        elif said and len(history.team.reviewers) > 1:
            lines = [f"Decided: {said}", *lines]
        yield paper, label, lines
