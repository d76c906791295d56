"""Writing RUN/review/, so that a review needs neither TensorFlow nor the source."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from keras_pubn.config import Config
from keras_pubn.data.schema import Source
from keras_pubn.data.store import FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.features.plain import with_flat_vectors
from keras_pubn.files import atomic, write_json
from keras_pubn.review import cells, features
from keras_pubn.review import record as records
from keras_pubn.review.features import Legend
from keras_pubn.review.folder import ReviewFolder, digest_of
from keras_pubn.review.matching import Carried
from keras_pubn.review.pool import Interval, Matrices, Pool
from keras_pubn.review.record import FORMAT_VERSION, Earlier, Joined, Record
from keras_pubn.roles import POSITIVE, UNLABELED
from keras_pubn.runs.folder import Run
from keras_pubn.training.counts import Rates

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
    columns: list[str]  # behind the entries of its vectors
    near_copies: np.ndarray | None  # a number for each row; the user's groups are not in it
    remaining: Interval
    rates: Rates
    scores: np.ndarray  # of every row
    # For each of the task's blank rows:
    chances: np.ndarray
    flagged: np.ndarray
    places: np.ndarray  # in ranked.csv

    @classmethod
    def of(cls, outcome: "Outcome") -> "Trained":
        task, config, rows = outcome.plan.task, outcome.plan.config, outcome.plan.rows
        return cls(
            task=task,
            config=config,
            ids=pd.Index(rows.ids.to_pandas()),
            store=rows.store,
            columns=[origin.column for origin in rows.preprocessor.origins()],
            near_copies=task.copies,
            remaining=outcome.result.remaining,
            rates=outcome.rates,
            scores=outcome.logits,
            chances=outcome.chances,
            flagged=outcome.scorer.calibration.flags(outcome.blank_logits),
            places=outcome.order.argsort(),
        )


def save(run: Run, trained: Trained, carried: Carried | None, more: dict[str, Any]) -> ReviewFolder:
    """`carried` is the review that the run was trained with, and that goes on in it."""
    task, config = trained.task, trained.config
    roles = carried.pool.roles if carried else task.roles
    # Answers that stood in for labels are no fair sample, and support no count.
    is_fair = (task.roles == POSITIVE).sum() <= (roles == POSITIVE).sum()
    about = about_rows(task, config) | {"remaining": trained.remaining if is_fair else None}
    folder = ReviewFolder(
        run, about | {"is_text": task.schema.is_text and not config.encoder} | more
    )
    _save_trained_features(folder, trained)
    pool = carried.pool if carried else first_pool(trained.ids, task)
    pool = with_cells_saved(folder, pool, task.source, config, trained.near_copies)
    folder.save_pool(_with_scores(pool, trained))
    folder.save_rates(trained.rates)
    if carried:
        _save_carried(folder, carried)
    else:
        begin_record(folder, pool)
    write_json(folder.path("review.json"), folder.about)
    return folder


def about_rows(task: Task, config: Config) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "seed": config.seed,
        "images": task.schema.kind == "images",
        "sources": digests_of(config),
    }


def digests_of(config: Config) -> dict[str, int]:
    return {str(path.absolute()): digest_of(path) for path in config.paths()}


def first_pool(ids: pd.Index, task: Task) -> Pool:
    is_blank = task.roles == UNLABELED
    pool = Pool.unscored(ids, np.where(is_blank, is_blank.cumsum() - 1, -1), task.roles)
    return pool if task.answers is None else replace(pool, given=task.answers.astype("int8"))


def begin_record(folder: ReviewFolder, pool: Pool) -> None:
    record = Record.new(uuid.uuid4().hex).with_events([Joined(keys=int(pool.keys.max()) + 1)])
    _save_record(folder.answers, record)


def _with_scores(pool: Pool, trained: Trained) -> Pool:
    task = trained.task
    chances, places = np.zeros(task.size), np.full(task.size, -1)
    flagged = np.zeros(task.size, bool)
    chances[task.blank], places[task.blank] = trained.chances, trained.places
    flagged[task.blank] = trained.flagged
    return replace(
        pool,
        trained_on=np.where(pool.keys >= 0, task.answered(task.roles), UNLABELED).astype("int8"),
        chances=chances,
        scores=np.where(pool.keys >= 0, trained.scores, np.nan),
        stakes=_stakes(trained),
        places=places,
        flagged=flagged,
        clusters=np.arange(task.size) if task.clusters is None else task.clusters,
    )


def _stakes(trained: Trained) -> np.ndarray:
    """A row is worth asking for its value if that beats the cost, or else the list's mean."""
    if (values := trained.task.values) is None:
        return np.zeros(trained.task.size)
    usual = np.mean(trained.chances * values[trained.task.blank].clip(0))
    return values / (trained.config.cost or usual or 1)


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


def _save_trained_features(folder: ReviewFolder, trained: Trained) -> None:
    """The run's own vectors, which may hold an encoder's embedding, a chunk at a time."""
    task, store = trained.task, trained.store
    flat = (with_flat_vectors(chunk)["vector"] for chunk in store.chunks(np.arange(task.size)))
    first = next(flat)
    vectors = map(_packed_vectors, itertools.chain([first], flat))
    _write_arrow(folder.rows_path("vectors.arrow"), vectors)
    _save_terms(
        folder, *features.make(task.schema, task.source, task.size, (first, trained.columns))
    )


def save_features(folder: ReviewFolder, matrices: Matrices, legend: Legend) -> None:
    _write_arrow(folder.rows_path("vectors.arrow"), iter([_packed_vectors(matrices.vectors)]))
    _save_terms(folder, matrices, legend)


def _save_terms(folder: ReviewFolder, matrices: Matrices, legend: Legend) -> None:
    if matrices.terms is not None:
        _write_arrow(folder.rows_path("terms.arrow"), iter([_packed_terms(matrices.terms)]))
    legend.save(folder.rows_path("legend.npz"))


def _write_arrow(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    first = next(batches)
    with atomic(path) as scratch, pa.ipc.new_file(str(scratch), first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


def _packed_vectors(vectors: np.ndarray) -> pa.RecordBatch:
    vectors = np.nan_to_num(vectors).clip(-6e4, 6e4).astype("float16")
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.record_batch({"vector": lists})


def _packed_terms(terms: sparse.csr_array) -> pa.RecordBatch:
    starts = terms.indptr.astype("int32")
    parts = {"terms": terms.indices.astype("int32"), "weights": terms.data.astype("float16")}
    lists = {name: pa.ListArray.from_arrays(starts, values) for name, values in parts.items()}
    return pa.record_batch(lists, metadata={"width": str(terms.shape[1])})


def with_cells_saved(
    folder: ReviewFolder, pool: Pool, source: Source, config: Config, near: np.ndarray | None
) -> Pool:
    """Write the unlabeled rows' cells under the pool's IDs, and give it their digests and copies.

    `near` has a number that a row shares with those that are known to be its near-copies.
    """
    rows, parts, start = np.flatnonzero(pool.keys >= 0), [], 0
    sheets = ((batch, cells.shown(batch, config)) for batch in source(rows))
    first, path = next(sheets), folder.rows_path("cells.parquet")
    schema = pa.Schema.from_pandas(first[1], preserve_index=False)
    with atomic(path) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
        for batch, sheet in itertools.chain([first], sheets):
            ids = pool.ids[rows[start : (start := start + len(sheet))]]
            table = pa.Table.from_pandas(sheet.assign(id=ids), schema, preserve_index=False)
            writer.write_table(table, _GROUP_ROWS)
            parts.append(cells.digests_of_batch(batch, sheet))
    digests = np.zeros(len(pool.ids), "uint64")
    digests[rows] = np.concatenate(parts)
    copies = cells.find_copies(digests, near, first[1][:_GROUP_ROWS], pool.keys >= 0)
    return replace(pool, digests=digests, copies=copies)
