"""Write a review's rows to its store, so that it needs neither TensorFlow nor the source files.

`start` and a training both open a review with `create`. A training only adds its scores.
"""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.data.duplicates import joined
from keras_pubn.data.task import Task
from keras_pubn.estimates.counts import Rates
from keras_pubn.files import real_path, write_text
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import cells, collecting, features
from keras_pubn.review.corpus import Corpus, Interval
from keras_pubn.review.events import EventLog, Joined
from keras_pubn.review.matching import CarriedReview
from keras_pubn.review.store import ROW_TABLES, Metadata, Sources, Store
from keras_pubn.runs.folder import Run

_SAMPLE_ROWS = 1024  # to see how varied the rows are


@dataclass(frozen=True)
class ModelOutput:
    """All that a review takes from a trained model."""

    vectors: Iterable[np.ndarray]  # its features of every row in chunks, with any embedding
    vector_columns: list[str]  # the schema's column behind each entry of a vector
    scores: np.ndarray  # of every row
    remaining: Interval  # the count of positives among the undecided rows
    rates: Rates  # the posterior behind it
    # For each of the task's undecided rows:
    probabilities: np.ndarray
    flagged: np.ndarray
    ranks: np.ndarray  # in ranked.csv


def create(
    run: Run,
    task: Task,
    config: Config,
    ids: pd.Index,
    description: str | None = None,
    model: ModelOutput | None = None,
    carried: CarriedReview | None = None,
) -> Store:
    """Create a run's store.

    Args:
        run: Where.
        task: The rows.
        config: With which they were read.
        ids: Their IDs.
        description: The text of --about.
        model: What a training says about the rows.
        carried: The review that it was trained with, and that goes on in this run.
    """
    corpus = carried.corpus if carried else Corpus.of_task(task, ids)
    corpus = _with_scores(corpus, task, config, model) if model else corpus
    earlier, sources = carried and carried.live_in, Sources.of(config)
    if earlier:
        sources = _with_own_copies(sources, earlier, run)
    with Store.create(run) as store:
        save_rows(store, task, config, corpus, sources, description, model)
        store.set(recall=config.recall, stop=config.stop)
        store.save(carried.log if carried else EventLog((Joined(keys=corpus.key_count),)))
        if earlier:
            store.set(review=earlier.get("review"), predecessor=store.link_to(earlier))
    if carried:
        write_text(store.trained_on, carried.log.as_text())
    return store


def _with_own_copies(sources: Sources, earlier: Store, run: Run) -> Sources:
    """Copy the files in which the earlier run keeps the rows of a table that was replaced."""
    copies, folder = {}, real_path(Store.path_in(run).parent)
    for name in sources.checksums:
        if real_path(Path(name)).parent == real_path(earlier.path).parent:
            folder.mkdir(exist_ok=True)
            copies[name] = str(shutil.copy(name, folder))
    files = {
        key: [copies.get(name, name) for name in names] for key, names in sources.files.items()
    }
    return Sources(files, {copies.get(name, name): crc for name, crc in sources.checksums.items()})


def _with_scores(corpus: Corpus, task: Task, config: Config, model: ModelOutput) -> Corpus:
    def of_every_row(values: np.ndarray, others: float) -> np.ndarray:
        every = np.full(task.size, others)
        every[task.undecided] = values
        return every

    value_ratios = corpus.value_ratios
    if task.values is not None:  # A row is worth asking for if it beats the cost, or else the mean.
        mean = np.mean(model.probabilities * task.values[task.undecided].clip(0))
        value_ratios = task.values / (config.cost or mean or 1)
    # Answers that stood in for labels are no fair sample, and support no count.
    is_fair = (task.labels == POSITIVE).sum() <= (corpus.labels == POSITIVE).sum()
    return replace(
        corpus,
        trained_on=np.where(corpus.keys >= 0, task.answered(task.labels), UNLABELED).astype("int8"),
        scores=np.where(corpus.keys >= 0, model.scores, np.nan),
        probabilities=of_every_row(model.probabilities, 0.0),
        ranks=of_every_row(model.ranks, -1),
        flagged=of_every_row(model.flagged, False),
        value_ratios=value_ratios,
        clusters=corpus.clusters if task.clusters is None else task.clusters,
        near_copies=corpus.near_copies if task.copies is None else task.copies,
        remaining=model.remaining if is_fair else None,
        rates=model.rates,
    )


def save_rows(
    store: Store,
    task: Task,
    config: Config,
    corpus: Corpus,
    sources: Sources,
    description: str | None,
    model: ModelOutput | None = None,
) -> None:
    """Write all rows and their features, in place of any before. Call it within a transaction."""
    rows, schema = collecting.collection_of(task), task.schema
    store.clear(*ROW_TABLES)
    is_text = _save_features(store, task, description, model)
    collecting.save_papers(store, rows.papers)
    corpus, columns = _save_cells(store, task, config, corpus)
    duplicates, headings = collecting.count_duplicates(rows), set(schema.headings)
    store.save_corpus(replace(corpus, seed=config.seed, pooled=task.pooled, duplicates=duplicates))
    metadata = Metadata(
        place=str(real_path(store.run.folder)),
        files=sources.files,
        checksums=sources.checksums,
        kind="images" if schema.kind == "images" else cells.kind_of_table(columns),
        columns=columns,
        model_columns=[name for name in columns if name in headings],
        is_text=is_text and not (model and config.encoder),
        found=rows.found,
        merged=collecting.merged_ids(rows),
        description=description,
        value=config.value,
    )
    store.save_metadata(metadata)


def _save_features(
    store: Store, task: Task, description: str | None, model: ModelOutput | None
) -> bool:
    """Returns whether the rows are all text."""
    made = features.make(task.schema, task.source, task.size, only_terms=bool(model))
    if description:
        made.query(description)  # It is refused if it has no word in common with the rows.
    if model:
        headings = {c.name: c.heading for c in task.schema.columns if c.type != "text"}
        made = replace(made, names=[headings.get(name, "") for name in model.vector_columns])
    made.save(store, model.vectors if model else None)
    return made.is_text


def _save_cells(
    store: Store, task: Task, config: Config, corpus: Corpus
) -> tuple[Corpus, list[str]]:
    """Returns the corpus with its digests and copies, and the names of the user's columns.

    Rows that differ only in columns that the model does not read are near copies.
    """
    is_unlabeled, are_papers = corpus.keys >= 0, bool(collecting.collection_of(task).papers)
    digests, model_digests = np.zeros((2, task.size), "uint64")
    headings, sample = {*cells.OWN, *task.schema.headings}, None
    rows = np.flatnonzero(is_unlabeled)
    for batch in task.source(rows):
        own, rows = rows[: len(batch)], rows[len(batch) :]
        sheet = cells.as_sheet(batch, config)
        sample = sheet[:_SAMPLE_ROWS] if sample is None else sample
        read = [name for name in sample if name in headings]
        digests[own] = cells.digests_of_batch(batch, sheet)
        if task.schema.kind == "table" and len(read) < len(sample.columns) and not are_papers:
            model_digests[own] = cells.digests(sheet[read])
        store.save_cells(corpus.keys[own], sheet[sample.columns].assign(id=corpus.ids[own]))
    assert sample is not None
    near_copies = copies = cells.find_copies(digests, sample, is_unlabeled)
    if not are_papers:  # Their duplicates are merged, and an erratum is no copy of its paper.
        as_read = cells.find_copies(model_digests, sample[read], is_unlabeled)
        near_copies = pd.factorize(joined(joined(corpus.near_copies, copies), as_read))[0]
    corpus = replace(corpus, digests=digests, copies=copies, near_copies=near_copies)
    return corpus, cells.without_pictures(sample).columns[len(cells.OWN) :].tolist()
