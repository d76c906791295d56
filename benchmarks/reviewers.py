"""Runs on half-labeled tables, and a simulated reviewer who knows their truth."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import PUBN, timed, train
from draws import as_points, first_labels, read_table, write_task
from sklearn.metrics import average_precision_score

from keras_pubn.config import make_config
from keras_pubn.data.readers.sources import read_collection
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import features, ranking, rounds, status
from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool
from keras_pubn.review.record import Joined, Record
from keras_pubn.review.store import Store
from keras_pubn.runs.folder import Run

# The ranking's settings were chosen on the first four.
DEVELOPED_ON = ("review_antipsychotics", "review_incontinence", "review_nudging", "review_triptans")
KEPT_BACK = ("review_adhd", "review_nsaids", "review_proton_pump", "review_software")
REVIEWS = DEVELOPED_ON + KEPT_BACK
TEXTS = (*REVIEWS, "sms_spam")


@functools.lru_cache(2)
def _rows(folder, name, seed):
    """The rows to review and their truth; and fresh rows with theirs."""
    table, truth = read_table(folder, name, seed)
    size = len(table) if name in TEXTS else min(8000, len(table) * 3 // 4)
    return table[:size], truth[:size], table[size:], truth[size:]


@dataclass(frozen=True)
class Case:
    tables_dir: Path
    out: Path
    name: str
    start: str  # a way of `first_labels`, or "one_each"
    seed: int

    @property
    def folder(self):
        return self.out / f"{self.name}-{self.start}-{self.seed}"

    @property
    def rows(self):
        return _rows(self.tables_dir, self.name, self.seed)

    @functools.cached_property
    def points(self):
        return as_points(self.rows[0])

    def labels(self, seed):
        truth = self.rows[1]
        if self.start != "one_each":
            return first_labels(self.points, truth, self.start, seed)
        labels = np.full(len(truth), UNLABELED, "int8")
        labels[truth.argmax()], labels[truth.argmin()] = POSITIVE, NEGATIVE  # The order is random.
        return labels

    @property
    def file(self):
        if not (path := self.folder / "train.csv").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_task(path, self.rows[0], self.labels(self.seed))
        return path

    def trained(self, name="run", *more):
        learner = "linear" if self.name in TEXTS else "trees"
        flags = ["--label", "label", "--id", "id", "--seed", self.seed, "--learner", learner]
        train(self.folder / name, self.file, *flags, "--set", "baselines=false", *more)
        return self.folder / name

    def average_precision(self, run):
        """On the fresh rows."""
        *_, fresh, truth = self.rows
        fresh.rename_axis("id").to_csv(rows := self.folder / "fresh.csv")
        (scores := self.folder / "scores.csv").unlink(missing_ok=True)
        timed([*PUBN, "predict", run, rows, "--out", scores])
        return average_precision_score(truth, pd.read_csv(scores)["probability"])

    def reviewer(self):
        """After `pubn train`."""
        store = Store.of(Run(self.trained()))
        return Reviewer(store.pool, store.features(), self.rows[1], store.record())

    def beginner(self):
        """With no model, as after `pubn start`."""
        rows = read_collection(make_config({"input": str(self.file), "label": "label", "id": "id"}))
        ids = pd.Index(np.concatenate([batch.ids for batch in rows.source(None)]))
        is_blank = rows.labels == UNLABELED
        pool = Pool.unscored(ids, np.where(is_blank, is_blank.cumsum() - 1, -1), rows.labels)
        matrices, _ = features.make(rows.schema, rows.source, len(ids))
        return Reviewer(pool, matrices, self.rows[1][ids.astype(int)])


class Reviewer:
    """Goes through the product's rounds with a record in memory, and never errs."""

    def __init__(self, pool, matrices, truth, record=None):
        self.pool, self.features, self.truth = pool, matrices, truth
        self.hits = []
        self._take(record or Record().with_events([Joined(keys=int(pool.keys.max()) + 1)]))

    def relabeled(self, labels, seed):
        """With other first labels, and no model."""
        keys = np.where(labels == UNLABELED, np.arange(len(labels)), -1)
        pool = Pool.unscored(self.pool.ids, keys, labels, seed=seed)
        return Reviewer(pool, self.features, self.truth)

    def _take(self, record):
        self.record, self.history, self._ranked = record, History.of(record, self.pool), None

    @property
    def ranked(self):
        if self._ranked is None:
            self._ranked = ranking.rank(self.pool, self.features, self.history.known)
        return self._ranked

    @property
    def left(self):
        return int(self.truth[self.history.undecided].sum())

    def read(self, count):
        asking = rounds.Asking(count)
        asked = rounds.from_the_top(self.pool, self.history, self.ranked, asking)
        self.answer(asked.rows, asked.record)

    def audit(self, count, seed):
        asked = rounds.at_random(replace(self.pool, seed=seed), self.record, self.ranked, count)
        self.answer(asked.rows, asked.record)
        return asked.margin

    def answer(self, rows, record):
        words = np.where(self.truth[rows], "positive", "negative").tolist()
        self.hits = [*self.hits, *self.truth[rows]]
        self._take(record.with_decisions(map(self.pool.decided, rows, words)))

    def status(self, likeness=None):
        return status.assess(self.pool, self.history, 0.95, "strict", lambda: likeness)
