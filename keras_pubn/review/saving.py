"""Writing RUN/review/ after a fit, so that a review needs neither TensorFlow nor the source."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from keras_pubn.config import Config
from keras_pubn.data.duplicates import find_copies
from keras_pubn.data.store import Features, FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.files import atomic, write_json
from keras_pubn.review import cells
from keras_pubn.review import record as records
from keras_pubn.review.folder import ReviewFolder, digest_of
from keras_pubn.review.matching import Carried
from keras_pubn.review.pool import Interval, Pool
from keras_pubn.review.record import FORMAT_VERSION, Earlier, Joined, Record
from keras_pubn.roles import UNLABELED
from keras_pubn.runs.folder import Run

if TYPE_CHECKING:
    from keras_pubn.pipeline.fit import Outcome

_GROUP_ROWS = 1024  # The page reads one such group to show a row.


@dataclass(frozen=True)
class Trained:
    """All that a review takes from a training."""

    task: Task
    config: Config
    ids: pd.Index
    store: FeatureStore
    near_copies: np.ndarray | None  # a number for each row; the user's groups are not in it
    remaining: Interval
    # For each of the task's blank rows:
    chances: np.ndarray
    flagged: np.ndarray
    places: np.ndarray  # in ranked.csv

    @classmethod
    def of(cls, outcome: "Outcome") -> "Trained":
        task, config, rows = outcome.plan.task, outcome.plan.config, outcome.plan.rows
        near_copies = None
        if task.clusters is not None:
            origins = rows.preprocessor.origins()
            near_copies = find_copies(rows.store, origins, task.roles, config.seed)
        return cls(
            task=task,
            config=config,
            ids=pd.Index(rows.ids.to_pandas()),
            store=rows.store,
            near_copies=near_copies,
            remaining=outcome.result.remaining,
            chances=outcome.chances,
            flagged=outcome.scorer.calibration.flags(outcome.blank_logits),
            places=np.lexsort([-outcome.blank_logits, -outcome.chances]).argsort(),
        )


def save(run: Run, trained: Trained, carried: Carried | None = None) -> None:
    """`carried` is the review that the run was trained with, and that goes on in it."""
    folder, task, config = ReviewFolder(run), trained.task, trained.config
    _save_features(folder, trained)
    digests, sample = _save_cells(folder.path("cells.parquet"), trained)
    folder.save_pool(pool := _pool(trained, digests, sample, carried))
    if carried:
        _save_carried(folder, carried)
    else:
        record = Record.new(uuid.uuid4().hex).with_events([Joined(keys=int(pool.keys.max()) + 1)])
        _save_record(folder.answers, record)
    about = {
        "format_version": FORMAT_VERSION,
        "seed": config.seed,
        "remaining": trained.remaining,
        "is_text": task.schema.is_text and not config.encoder,
        "images": task.schema.kind == "images",
        "sources": {str(path.absolute()): digest_of(path) for path in config.paths()},
    }
    write_json(folder.path("review.json"), about)


def _pool(
    trained: Trained, digests: np.ndarray, sample: pd.DataFrame, carried: Carried | None
) -> Pool:
    task = trained.task
    is_blank, no_answers = task.roles == UNLABELED, np.full(task.size, UNLABELED, "int8")
    answers = no_answers if task.answers is None else task.answers.astype("int8")
    chances, places = np.zeros(task.size), np.full(task.size, -1)
    flagged = np.zeros(task.size, bool)
    chances[task.blank], places[task.blank] = trained.chances, trained.places
    flagged[task.blank] = trained.flagged
    return Pool(
        ids=trained.ids,
        keys=carried.pool.keys if carried else np.where(is_blank, is_blank.cumsum() - 1, -1),
        digests=digests,
        copies=cells.find_copies(digests, trained.near_copies, sample, is_blank),
        roles=task.roles,
        given=carried.pool.given if carried else answers,
        trained_on=answers,
        chances=chances,
        places=places,
        flagged=flagged,
        clusters=np.arange(task.size) if task.clusters is None else task.clusters,
        remaining=trained.remaining,
    )


def _save_carried(folder: ReviewFolder, carried: Carried) -> None:
    record, earlier = carried.record, []
    if source := carried.live_in:
        earlier = [
            replace(one, run=folder.way_to(source.beside(one.run))) for one in record.header.earlier
        ]
        earlier.append(Earlier(folder.way_to(source), carried.shared_keys, carried.size))
    for path, follows in ((folder.trained_on, ()), (folder.answers, tuple(earlier))):
        header = replace(record.header, earlier=follows)
        _save_record(path, replace(record, header=header), like=carried.path)
    if source:
        folder.save_memory(source.memory())
        source.note_later(folder)


def _save_record(path: Path, record: Record, like: Path | None = None) -> None:
    with atomic(path, like) as scratch:
        scratch.write_bytes(records.as_bytes(record))


def _save_features(folder: ReviewFolder, trained: Trained) -> None:
    task = trained.task
    chunks = trained.store.chunks(np.arange(task.size))
    _write_arrow(folder.path("vectors.arrow"), map(_packed_vectors, chunks))
    if any(column.type == "text" for column in task.schema.columns):
        from keras_pubn.features.terms import weighted_terms

        terms = weighted_terms(task.schema, task.source, task.size)
        _write_arrow(folder.path("terms.arrow"), map(_packed_terms, terms))


def _write_arrow(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    first = next(batches)
    with atomic(path) as scratch, pa.ipc.new_file(str(scratch), first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


def _packed_vectors(features: Features) -> pa.RecordBatch:
    from keras_pubn.features.plain import with_flat_vectors

    vectors = np.nan_to_num(with_flat_vectors(features)["vector"]).clip(-6e4, 6e4).astype("float16")
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.record_batch({"vector": lists})


def _packed_terms(terms: sparse.csr_array) -> pa.RecordBatch:
    starts = terms.indptr.astype("int32")
    parts = {"terms": terms.indices.astype("int32"), "weights": terms.data.astype("float16")}
    return pa.record_batch({name: pa.ListArray.from_arrays(starts, v) for name, v in parts.items()})


def _save_cells(path: Path, trained: Trained) -> tuple[np.ndarray, pd.DataFrame]:
    """Returns every row's digest, which is 0 if it has a label, and the first rows' cells."""
    rows = np.flatnonzero(trained.task.roles == UNLABELED)
    sheets = ((batch, cells.shown(batch, trained.config)) for batch in trained.task.source(rows))
    first, parts = next(sheets), []
    schema = pa.Schema.from_pandas(first[1], preserve_index=False)
    with atomic(path) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
        for batch, sheet in itertools.chain([first], sheets):
            writer.write_table(pa.Table.from_pandas(sheet, preserve_index=False), _GROUP_ROWS)
            parts.append(cells.digests_of_batch(batch, sheet))
    digests = np.zeros(trained.task.size, "uint64")
    digests[rows] = np.concatenate(parts)
    return digests, first[1][:_GROUP_ROWS]
