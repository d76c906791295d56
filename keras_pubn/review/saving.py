"""Writing a review's rows to its store, so that it needs neither TensorFlow nor the source."""

import itertools
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.data.duplicates import joined
from keras_pubn.data.store import FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.estimates.counts import Rates
from keras_pubn.files import real_path, write_text
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.models.features.plain import with_flat_vectors
from keras_pubn.review import cells, collecting, features, papers
from keras_pubn.review import record as records
from keras_pubn.review.collecting import Collected
from keras_pubn.review.matching import Carried
from keras_pubn.review.pool import Interval, Pool
from keras_pubn.review.record import Joined, Record
from keras_pubn.review.sources import Sources
from keras_pubn.review.store import ROW_TABLES, About, Store
from keras_pubn.runs.folder import Run

if TYPE_CHECKING:
    from keras_pubn.training.fit import Outcome

_SAMPLE_ROWS = 1024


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


def save_trained(run: Run, trained: Trained, carried: Carried | None) -> Store:
    """`carried` is the review that the run was trained with, and that goes on in it."""
    task, config = trained.task, trained.config
    pool = _with_scores(carried.pool if carried else first_pool(trained.ids, task), trained)
    earlier = carried.live_in if carried else None
    sources = _with_own_copies(Sources.of(config), earlier, run) if earlier else Sources.of(config)
    with Store.create(run) as store:
        save_rows(store, task, pool, config, sources, trained=trained)
        begin(store, config, carried.record if carried else None)
        if earlier:
            store.set(review=earlier.get("review"), predecessor=store.link_to(earlier))
    if carried:
        write_text(store.trained_on, records.as_text(carried.record))
    return store


def _with_own_copies(sources: Sources, earlier: Store, run: Run) -> Sources:
    """Of the rows that the earlier run keeps for a file that was replaced."""
    names, folder = {}, real_path(Store.path_in(run).parent)
    for name in sources.checksums:
        if real_path(Path(name)).parent == real_path(earlier.path).parent:
            folder.mkdir(exist_ok=True)
            names[name] = str(shutil.copy(name, folder))
    files = {key: [names.get(n, n) for n in own] for key, own in sources.files.items()}
    return Sources(files, {names.get(n, n): value for n, value in sources.checksums.items()})


def begin(store: Store, config: Config, record: Record | None = None) -> None:
    store.set(recall=config.recall, stop=config.stop)
    store.save(record or Record((Joined(keys=int(store.pool.keys.max()) + 1),)))


def first_pool(ids: pd.Index, task: Task) -> Pool:
    is_blank = task.labels == UNLABELED
    pool = Pool.unscored(ids, np.where(is_blank, is_blank.cumsum() - 1, -1), task.labels)
    return pool if task.answers is None else replace(pool, given=task.answers.astype("int8"))


def _with_scores(pool: Pool, trained: Trained) -> Pool:
    task = trained.task
    chances, places = np.zeros(task.size), np.full(task.size, -1)
    flagged = np.zeros(task.size, bool)
    chances[task.undecided], places[task.undecided] = trained.chances, trained.places
    flagged[task.undecided] = trained.flagged
    # Answers that stood in for labels are no fair sample, and support no count.
    is_fair = (task.labels == POSITIVE).sum() <= (pool.labels == POSITIVE).sum()
    return replace(
        pool,
        trained_on=np.where(pool.keys >= 0, task.answered(task.labels), UNLABELED).astype("int8"),
        chances=chances,
        scores=np.where(pool.keys >= 0, trained.scores, np.nan),
        stakes=_stakes(trained),
        places=places,
        flagged=flagged,
        clusters=np.arange(task.size) if task.clusters is None else task.clusters,
        near=pool.near if trained.near_copies is None else trained.near_copies,
        remaining=trained.remaining if is_fair else None,
        rates=trained.rates,
    )


def _stakes(trained: Trained) -> np.ndarray:
    """A row is worth asking for its value if that beats the cost, or else the list's mean."""
    if (values := trained.task.values) is None:
        return np.zeros(trained.task.size)
    usual = np.mean(trained.chances * values[trained.task.undecided].clip(0))
    return values / (trained.config.cost or usual or 1)


def save_rows(
    store: Store,
    task: Task,
    pool: Pool,
    config: Config,
    sources: Sources,
    description: str | None = None,
    trained: Trained | None = None,
) -> None:
    """In place of any that the store had. Call it within a transaction."""
    rows = task.rows if isinstance(task, Collected) else None
    store.clear(*ROW_TABLES)
    is_text = _save_features(store, task, description, trained)
    papers.save(store, rows.papers if rows else ())
    pool, columns = _with_cells_saved(store, pool, task, config)
    if rows and rows.papers:  # Their duplicates are merged. An erratum is no copy of its paper.
        pool = replace(pool, near=pool.copies)
    duplicates = collecting.duplicates_in(rows) if rows else 0
    store.save_pool(replace(pool, seed=config.seed, pooled=task.pooled, duplicates=duplicates))
    about = About(
        place=str(real_path(store.run.folder)),
        files=sources.files,
        checksums=sources.checksums,
        kind="images" if task.schema.kind == "images" else papers.kind_of_columns(columns),
        columns=columns,
        model_columns=[name for name in columns if name in task.schema.headings],
        is_text=is_text and not (trained and config.encoder),
        found=rows.found if rows else {},
        merged=collecting.merged_into(rows) if rows else {},
        description=description,
        value=config.value,
    )
    store.save_about(about)


def _save_features(
    store: Store, task: Task, description: str | None, trained: Trained | None
) -> bool:
    """Returns whether they are all text. A run's own vectors may hold an encoder's embedding."""
    own, rest = None, iter(list[np.ndarray]())
    if trained:
        chunks = trained.store.chunks(np.arange(task.size))
        rest = (with_flat_vectors(chunk)["vector"] for chunk in chunks)
        own = next(rest), trained.columns
    matrices, legend = features.make(task.schema, task.source, task.size, own)
    if description:
        legend.about(description)  # It may have no word in common with the rows.
    store.save_features(itertools.chain([matrices.vectors], rest), matrices.terms)
    store.save_arrays("legend", [legend.as_arrays()])
    return matrices.is_text


def _with_cells_saved(
    store: Store, pool: Pool, task: Task, config: Config
) -> tuple[Pool, list[str]]:
    """The pool with its digests and copies, and the names of the user's columns.

    Rows that differ only where the model does not look are lookalikes, and no copies.
    """
    is_blank, start = pool.keys >= 0, 0
    rows, (whole, as_read) = np.flatnonzero(is_blank), np.zeros((2, len(pool.ids)), "uint64")
    sheets = ((batch, cells.shown(batch, config)) for batch in task.source(rows))
    first = next(sheets)
    sample = cells.without_pictures(first[1][:_SAMPLE_ROWS])
    read = [name for name in sample if name in (*cells.OWN, *task.schema.headings)]
    has_more = task.schema.kind == "table" and len(read) < len(sample.columns)
    has_more &= not (isinstance(task, Collected) and task.rows.papers)
    for batch, sheet in itertools.chain([first], sheets):
        own = rows[start : (start := start + len(sheet))]
        whole[own] = cells.digests_of_batch(batch, sheet)
        as_read[own] = cells.digests(sheet[read]) if has_more else 0
        pngs: Any = sheet["png"] if cells.has_pictures(sheet) else itertools.repeat(None)
        store.save_cells(pool.keys[own], sheet[sample.columns].assign(id=pool.ids[own]), pngs)
    copies = cells.find_copies(whole, first[1][:_SAMPLE_ROWS], is_blank)
    near = joined(joined(pool.near, copies), cells.find_copies(as_read, sample[read], is_blank))
    pool = replace(pool, digests=whole, copies=copies, near=pd.factorize(near)[0])
    return pool, sample.columns[len(cells.OWN) :].tolist()
