"""Read the user's files for a review: with any number of labels, and with each row's origin.

A review stores its references with all their fields. So newer searches are merged into those
papers, and the first files need not be there any more.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.data.labels import known_labels, read_labels, spelling
from keras_pubn.data.log import Log
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers import arrays
from keras_pubn.data.readers.collection import Collection
from keras_pubn.data.readers.open import as_task, existing, kind_of, read_collection
from keras_pubn.data.references.decisions import PLACES
from keras_pubn.data.references.loading import Export, labeled_records
from keras_pubn.data.references.papers import Paper, found_in_each_source
from keras_pubn.data.references.records import Record
from keras_pubn.data.tables.formats import open_file
from keras_pubn.data.tables.table import Table
from keras_pubn.data.task import MIN_NEGATIVES, MIN_POSITIVES, Task
from keras_pubn.errors import PUbNError
from keras_pubn.files import real_path
from keras_pubn.groups import GROUP_NAMES
from keras_pubn.review.handover import store_beside
from keras_pubn.review.store import SOURCE_KEYS, Store


@dataclass(frozen=True, kw_only=True)
class CollectedTask(Task):
    """A task that remembers the collection it was made from."""

    collection: Collection
    has_stored_papers: bool = False  # whether it has a review's papers, under their IDs there

    @classmethod
    def of(cls, rows: Collection, config: Config, to_train: bool, **fields: Any) -> Self:
        """Make a task. Only one `to_train` on needs enough labels, and reads the side columns."""
        parts = rows.schema, rows.source, rows.labels, rows.pooled, rows.findings
        task = as_task(rows, config) if to_train else Task.with_any_labels(*parts)
        return cls(**vars(task), collection=rows, **fields)


def collection_of(task: Task) -> Collection:
    """Return a task's collection. One that came from memory has no sources and no duplicates."""
    if isinstance(task, CollectedTask):
        return task.collection
    return Collection(task.schema, task.source, task.labels, task.pooled, pd.DataFrame())


def load_task(config: Config) -> CollectedTask:
    """Read the data for a training. Too few labels will do if answers can make up for them."""
    store, papers = store_beside(Path(config.answers)) if config.answers else None, []
    names = {str(path.absolute()) for path in config.paths()}
    if store and store.sources.checksums.keys() == names and not store.sources.changed():
        papers = _stored_papers(store)
    rows = read_collection(config, for_training=True, known=papers)
    needs_answers = config.answers and lacks_labels(rows.labels)
    return CollectedTask.of(rows, config, not needs_answers, has_stored_papers=bool(papers))


def lacks_labels(labels: np.ndarray) -> bool:
    """Return whether there are too few labels to train on."""
    positives, negatives, _ = np.bincount(labels, minlength=3)
    return bool(positives < MIN_POSITIVES or 0 < negatives < MIN_NEGATIVES)


def merged_ids(rows: Collection) -> dict[str, str]:
    """Return for each duplicate's own ID the ID of the row into which it was merged."""
    if len(rows.found) > 1:  # Several files number their rows alike.
        return {}
    return {one.own_id: one.id for one in rows.duplicates if one.searched and one.own_id != one.id}


def count_duplicates(rows: Collection) -> int:
    """Return how many rows of the search were merged into others."""
    if rows.papers:
        distinct = sum(any(record.searched for record in paper.records) for paper in rows.papers)
        return sum(rows.found.values()) - distinct
    return sum(duplicate.searched for duplicate in rows.duplicates)


def with_files(config: Config, files: Sequence[str], as_input: bool = False) -> Config:
    """Add files to a config, each once: to `input` if it has labels, or else to `unlabeled_data`.

    With `as_input`, they take the place of its `input`.
    """
    kept, paths = ([], config.unlabeled_data) if as_input else (config.input, config.paths())
    named = {real_path(Path(name)) for name in paths}
    new = {path: name for name in files if (path := real_path(existing(name))) not in named}
    labeled = [name for path, name in new.items() if _has_labels(path, config)]
    if as_input and config.label and not labeled:  # The reader then misses the column.
        labeled = list(new.values())
    unlabeled = [*config.unlabeled_data, *(name for name in new.values() if name not in labeled)]
    return config.replace(input=[*kept, *labeled], unlabeled_data=unlabeled)


def _has_labels(path: Path, config: Config) -> bool:
    if kind_of(path) == "folder":
        words = {*known_labels(config), "positives", "negatives"}
        return any(spelling(entry.name) in words for entry in path.iterdir() if entry.is_dir())
    if kind_of(path) == "npz":
        names = {name.lower() for name in arrays.read_npz(path)}
        return bool(names & {(config.label or "y").lower(), *GROUP_NAMES})
    file = open_file(path, config, [], Log())
    if isinstance(file, Table):
        return bool(config.label and file.find(config.label))
    return name_key(config.label or "notes") in PLACES  # where other tools keep decisions


def save_papers(store: Store, papers: Sequence[Paper]) -> None:
    """Store every record of the papers as it was exported."""
    store.insert("records", ((paper.id, *record) for paper in papers for record in paper.records))


def _stored_papers(store: Store) -> list[Paper]:
    records: dict[str, list[Record]] = {}
    for paper_id, *fields, searched in store.query("SELECT * FROM records ORDER BY rowid"):
        records.setdefault(paper_id, []).append(Record._make([*fields, bool(searched)]))
    return [Paper(paper_id, tuple(own)) for paper_id, own in records.items()]


def papers_of(store: Store, config: Config) -> list[Paper]:
    """Return a paper for each of a review's rows, or none if they are no references.

    If the store has none, they are read from the run's files, provided that these are unchanged.
    """
    if papers := _stored_papers(store):
        return papers
    paths, ids = config.paths(), store.corpus.ids.tolist()
    are_tables = paths and all(path.exists() and kind_of(path) == "table" for path in paths)
    if store.metadata.kind != "papers" or not are_tables or store.sources.changed():
        return []
    table = open_file(paths[0], config, [], Log()) if len(paths) == 1 else None
    if isinstance(table, Table) and table.has_references:
        # Training takes the rows of a lone table as they are, and merges none.
        records = labeled_records(Export(paths[0].name, table, None), config, Log(), read_labels)
        pairs = zip(ids, records, strict=True) if len(records) == len(ids) else ()
        return [Paper(row_id, (record,)) for row_id, record in pairs]
    papers = list(read_collection(config, for_training=True).papers)
    return papers if [paper.id for paper in papers] == ids else []


def read_more_papers(config: Config, files: Sequence[str], known: list[Paper]) -> Collection:
    """Read only these files, and merge their records into the `known` papers."""
    labeled = {real_path(Path(name)) for name in (*config.positives, *config.negatives)}
    if any(real_path(Path(name)) in labeled for name in files):
        raise PUbNError(
            "That file holds the known positives or negatives. Put it back as it was, and decide "
            "those papers in the review: the page finds them by their words."
        )
    new = with_files(config.replace(**dict.fromkeys(SOURCE_KEYS, [])), files)
    # The reader would take a known record from a file of the same name for a repeat.
    hidden = [p._replace(records=tuple(r._replace(source="") for r in p.records)) for p in known]
    try:
        rows = read_collection(new, known=hidden)
    except PUbNError:
        if not config.id:
            raise
        # The new export may lack the column of IDs, or use the same IDs for other papers.
        rows = read_collection(new.replace(id=None, ignore=[*new.ignore, config.id]), known=hidden)
    papers = _with_search_names(rows.papers, known)
    # That note would be about the files of the known papers, whose names were hidden.
    findings = tuple(finding for finding in rows.findings if finding.code != "rows_in_two_files")
    return replace(rows, papers=papers, found=found_in_each_source(papers), findings=findings)


def _with_search_names(read: Sequence[Paper], known: list[Paper]) -> list[Paper]:
    """Give the known records their sources back, and name the new records' sources.

    A file with an earlier one's name is that search again if it has all of its records, which then
    count once. Otherwise it is another search, and counts apart, as "export.ris (2)".
    """
    earlier, names = _texts_by_source(known), {}
    for source, texts in _texts_by_source(read).items():
        choices = itertools.chain([source], (f"{source} ({n})" for n in itertools.count(2)))
        names[source] = next(n for n in choices if earlier.setdefault(n, Counter()) <= texts)
    papers = []
    for paper, old in itertools.zip_longest(read, known):
        records = list(old.records if old else ())
        for record in paper.records[len(records) :]:
            repeats = earlier[names[record.source]]
            repeats[record.text] -= 1
            if repeats[record.text] < 0 or not records:
                records.append(record._replace(source=names[record.source]))
        papers.append(paper._replace(records=tuple(records)))
    return papers


def _texts_by_source(papers: Sequence[Paper]) -> dict[str, Counter[str]]:
    texts: dict[str, Counter[str]] = {}
    for record in (record for paper in papers for record in paper.records if record.source):
        texts.setdefault(record.source, Counter())[record.text] += 1
    return texts
