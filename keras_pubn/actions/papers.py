"""A review's references with all their original fields: kept in its folder, and written as RIS."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from keras_pubn.config import Config
from keras_pubn.data import labels
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic
from keras_pubn.readers.log import Log
from keras_pubn.readers.references.loading import Export, labeled_records
from keras_pubn.readers.references.papers import Paper
from keras_pubn.readers.references.records import Record
from keras_pubn.readers.references.writing import write_ris
from keras_pubn.readers.sources import kind_of, read_collection
from keras_pubn.readers.table.base import Table
from keras_pubn.readers.table.formats import open_file
from keras_pubn.review import notes, sheets
from keras_pubn.review.folder import ReviewFolder
from keras_pubn.review.session import Session
from keras_pubn.roles import UNLABELED

_CHUNK_PAPERS = 4096


def save(folder: ReviewFolder, papers: Sequence[Paper]) -> None:
    if not papers:
        return
    names = ["paper", *Record._fields]
    kinds = [pa.string()] * 5 + [pa.int8(), pa.bool_()]
    path, schema = folder.rows_path("records.parquet"), pa.schema(zip(names, kinds, strict=True))
    with atomic(path) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
        for start in range(0, len(papers), _CHUNK_PAPERS):
            rows = ((p.id, *r) for p in papers[start : start + _CHUNK_PAPERS] for r in p.records)
            writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=schema))


def stored(folder: ReviewFolder) -> list[Paper]:
    """One for each row, or none."""
    if not (path := folder.rows_path("records.parquet")).exists():
        return []
    with pq.ParquetFile(path) as file:
        batches = (batch.to_pydict().values() for batch in file.iter_batches(_CHUNK_PAPERS))
        rows = (row for columns in batches for row in zip(*columns, strict=True))
        each = itertools.groupby(rows, lambda row: row[0])
        return [Paper(name, tuple(Record(*row[1:]) for row in own)) for name, own in each]


def of(session: Session) -> list[Paper]:
    """Those, or else the references in the run's files, if these still give the run's rows."""
    folder, paths = session.folder, session.config.paths()
    if papers := stored(folder):
        return papers
    if (
        not paths
        or folder.changed_sources()
        or any(not p.exists() or kind_of(p) != "table" for p in paths)
    ):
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
    return labeled_records(Export(path.name, table, None), config, Log(), labels.read_roles)


def export(session: Session, out: Path) -> int:
    """Write every paper, decided or not."""
    if not (papers := of(session)):
        raise PUbNError(
            f"{session.run.folder} has no references to write as RIS: its rows need a title and an "
            "abstract or DOI, in files that are as they were. End --out with .csv or .xlsx."
        )
    write_ris(out, _decided(session, papers))
    return len(papers)


def _decided(session: Session, papers: list[Paper]) -> Iterator[tuple[Paper, int, list[str]]]:
    """A paper in conflict goes out undecided, so that no other tool drops it."""
    history = session.history()
    record, standing = history.record, history.record.standing
    for paper, key, role in zip(
        papers, session.pool.keys.tolist(), history.known.tolist(), strict=True
    ):
        said = sheets.who_said(standing.live.get(key, ()))
        lines = notes.lines_of(record, key)
        if key in standing.conflicts:
            role, lines = UNLABELED, [f"Decided both ways: {said}", *lines]
        elif said and len(history.team.reviewers) > 1:
            lines = [f"Decided: {said}", *lines]
        yield paper, role, lines
