"""`start` and `add`: open a review from files, and add rows to it, without any training."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn import __version__
from keras_pubn.config import Config
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers.sources import existing, kind_of, read_collection
from keras_pubn.errors import PUbNError, listing
from keras_pubn.files import real_path, write_json
from keras_pubn.findings import notice
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import cells, collecting, saving
from keras_pubn.review.collecting import CollectedTask
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.matching import CarriedReview, EarlierReview, carry_over
from keras_pubn.review.session import Session
from keras_pubn.review.store import Sources, Store, checksum
from keras_pubn.runs import claiming
from keras_pubn.runs.folder import Run
from keras_pubn.runs.tables import write_table
from keras_pubn.upgrade import FORMAT_VERSION


def start(config: Config, about: str | None = None) -> tuple[Run, CollectedTask]:
    """Open a review in the config's `out`, and return that run and its rows.

    A file or folder in the config's `input` may have no labels. `about` describes what is sought.
    """
    if not (files := config.input or config.unlabeled_data):
        raise PUbNError("Name the rows to review: pubn start FILE --out RUN")
    name = real_path(Path(files[0])).name.partition(".")[0]
    with claiming.claim(config.out, name or "review", resume=False) as run:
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
        claiming.keep_private(run.folder, config.paths())
        with claiming.starting(run):
            saving.create(run, task, config, pd.Index(ids, dtype="str"), about)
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
        claiming.keep_private(run.folder, list(map(Path, files)))
        corpus, sources = _with_earlier_rows(carried, store.corpus), Sources.of(wider, checksums)
        saving.save_rows(store, task, wider, corpus, sources, store.metadata.description)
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
        task = CollectedTask.of(
            read_collection(config, for_training=True), config, bool(config.asked)
        )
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
