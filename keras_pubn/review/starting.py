"""Open a review from files, and add rows to it.

`create` writes all rows to a new store, so that a review needs neither TensorFlow nor the source
files. `start` calls it without any model, and a training calls it with its model's output.
"""

import shutil
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn import __version__
from keras_pubn.config import Config
from keras_pubn.data.duplicates import joined
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers.open import existing, kind_of, read_collection
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.estimates.counts import RateDraws
from keras_pubn.estimates.metrics import Interval
from keras_pubn.files import real_path, write_json, write_text
from keras_pubn.findings import notice
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import cells, collecting, features
from keras_pubn.review.collecting import CollectedTask
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import EventLog, Joined
from keras_pubn.review.matching import CarriedReview, EarlierReview, carry_over
from keras_pubn.review.session import Session
from keras_pubn.review.store import ROW_TABLES, Metadata, Sources, Store, checksum
from keras_pubn.runs.folder import Run, claim, keep_private, starting
from keras_pubn.runs.tables import write_table
from keras_pubn.upgrade import FORMAT_VERSION

_SAMPLE_ROWS = 1024  # to see how varied the rows are


@dataclass(frozen=True)
class ModelOutput:
    """All that a review takes from a trained model."""

    vectors: Iterable[np.ndarray]  # its features of every row in chunks, with any embedding
    vector_columns: list[str]  # the schema's column behind each entry of a vector
    scores: np.ndarray  # of every row
    remaining: Interval  # the count of positives among the undecided rows
    rates: RateDraws  # the posterior behind it
    # For each of the task's undecided rows:
    probabilities: np.ndarray
    flagged: np.ndarray
    ranks: np.ndarray  # in ranked.csv


def start(config: Config, about: str | None = None) -> tuple[Run, CollectedTask]:
    """Open a review in the config's `out`, and return that run and its rows.

    A file or folder in the config's `input` may have no labels. `about` describes what is sought.
    """
    if not (files := config.input or config.unlabeled_data):
        raise PUbNError("Name the rows to review: pubn start FILE --out RUN")
    name = real_path(Path(files[0])).name.partition(".")[0]
    with claim(config.out, name or "review", resume=False) as run:
        config = collecting.with_files(config, config.input, as_input=True)
        task = CollectedTask.of(read_collection(config), config, to_train=False)
        if not len(task.undecided):
            raise PUbNError("Every row has a label, so there is nothing to review.")
        if not ((task.labels == POSITIVE).any() or about):
            raise PUbNError(
                "Nothing says what you are looking for. Give at least one positive with "
                "--positives FILE or --label COL, or describe it with --about TEXT."
            )
        ids = [paper.id for paper in task.collection.papers]
        ids = ids or [row_id for batch in task.source(None) for row_id in batch.ids]
        keep_private(run.folder, config.paths())
        with starting(run):
            create(run, task, config, pd.Index(ids, dtype="str"), about)
            run.save_config(config)
            result = {"format_version": FORMAT_VERSION, "counts": task.counts}
            result |= {"prior": None, "remaining": None, "versions": {"keras_pubn": __version__}}
            write_json(run.result, result)
    Session(run).status()  # This writes the first report.
    return run, task


def add(run: Run, files: Sequence[str]) -> tuple[CollectedTask, int]:
    """Add the rows of some files to a review. Returns all its rows, and how many are new.

    No row leaves, whatever has become of its file. All rows are written anew in one transaction.
    """
    session = Session(run)
    store, config = session.store, session.config
    if not files or not config.paths():
        raise PUbNError(
            f"Give files to add, to a run that was made from files. {run.folder} stays."
        )
    files = [str(existing(name).absolute()) for name in files]
    papers, wider = collecting.papers_of(store, config), collecting.with_files(config, files)
    with session.changing():
        earlier = EarlierReview(store.path, store.log(), store.corpus, store)
        if papers:
            rows = collecting.read_more_papers(config, files, papers)
            task = CollectedTask.of(rows, wider, to_train=bool(config.asked))
            carried = carry_over(earlier, task, wider, same_ids=True, adding=True)
            checksums = store.sources.checksums | {name: checksum(Path(name)) for name in files}
        else:
            task, carried, wider = _read_all_again(store, earlier, wider)
            checksums = None
        keep_private(run.folder, list(map(Path, files)))
        corpus, sources = _with_earlier_rows(carried, store.corpus), Sources.of(wider, checksums)
        _save_rows(store, task, wider, corpus, sources, store.metadata.description)
        store.save(carried.log)
    run.save_config(wider)
    return task, carried.added


def _read_all_again(
    store: Store, earlier: EarlierReview, config: Config
) -> tuple[CollectedTask, CarriedReview, Config]:
    """Rows that none of the files has any more get a file in the run, which joins the config."""

    def read(config: Config) -> tuple[CollectedTask, CarriedReview]:
        if gone := [str(path) for path in config.paths() if not path.exists()]:
            raise PUbNError(f"{gone[0]} is gone, and adding rows reads it again. Put it back.")
        rows = read_collection(config, for_training=True)
        task = CollectedTask.of(rows, config, to_train=bool(config.asked))
        return task, carry_over(earlier, task, config, adding=True)

    def refusal(what: str) -> PUbNError:
        return PUbNError(
            f"{what} would be gone, and adding takes none away. Put the file that had them back as "
            "it was, and add the new rows under another name."
        )

    task, carried = read(config)
    if (task.labels != UNLABELED).sum() < (store.corpus.labels != UNLABELED).sum():
        raise refusal("Some labeled rows")
    if len(lost := carried.lost) and all(kind_of(path) == "table" for path in config.paths()):
        sheet = store.cells(lost)
        table = sheet.drop(columns=cells.OWN).rename(columns=_name_in_the_source)
        table = table.assign(**{config.id: sheet["id"]}) if config.id else table
        kept = real_path(store.path).with_name(f"earlier_rows_{uuid.uuid4().hex[:6]}.parquet")
        write_table(kept, [table])
        config = config.replace(unlabeled_data=[*config.unlabeled_data, str(kept)])
        task, carried = read(config)
        message = f"{len(lost):,} row(s) are no longer in your files. They stay, in {kept.name}."
        task = replace(task, findings=(*task.findings, notice("rows_kept", message)))
    if len(carried.lost):
        raise refusal(f"The rows {listing(store.corpus.ids[carried.lost])}")
    return task, carried, config


def _name_in_the_source(column: str) -> str:
    """On a sheet, a user's column `id` or `decision` is called `id_input` or `decision_input`."""
    own = column.removesuffix("_input")
    return own if name_key(own) in cells.OWN else column


def _with_earlier_rows(carried: CarriedReview, old: Corpus) -> Corpus:
    """The new corpus, in which the earlier rows keep their IDs and a model's scores."""
    corpus, was = carried.corpus, old.rows_of(carried.corpus.keys)
    ids, taken = np.where(was >= 0, old.ids[was], corpus.ids), set(old.ids[was[was >= 0]])
    for row in np.flatnonzero(was < 0):
        name, number = ids[row], 2
        while ids[row] in taken:
            ids[row], number = f"{name}_{number}", number + 1
        taken.add(ids[row])
    return replace(
        corpus.with_scores_of(old, was),
        ids=pd.Index(ids, dtype="str"),
        clusters=corpus.near_copies,
        remaining=None if carried.added else old.remaining,  # No model has seen the new rows.
    )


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
        _save_rows(store, task, config, corpus, sources, description, model)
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
    return sources.renamed(lambda name: copies.get(name, name))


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
        trained_on=np.where(
            corpus.keys >= 0, task.labels_with_answers(task.labels), UNLABELED
        ).astype("int8"),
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


def _save_rows(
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
