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
from keras_pubn.data.readers.open import read_collection
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import asking, features, ranking, status, stop
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import EventLog, Joined
from keras_pubn.review.history import History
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
        return Reviewer(store.corpus, features.RowFeatures.load(store), self.rows[1], store.log())

    def beginner(self):
        """With no model, as after `pubn start`."""
        rows = read_collection(make_config({"input": str(self.file), "label": "label", "id": "id"}))
        ids = pd.Index(np.concatenate([batch.ids for batch in rows.source(None)]))
        encoded = features.make(rows.schema, rows.source, len(ids))
        return Reviewer(Corpus.unscored(ids, rows.labels), encoded, self.rows[1][ids.astype(int)])


class Reviewer:
    """Goes through the product's rounds with a log in memory, and never errs."""

    def __init__(self, corpus, encoded, truth, log=None):
        self.corpus, self.features, self.truth = corpus, encoded, truth
        self.hits = []
        self._take(log or EventLog((Joined(keys=corpus.key_count),)))

    def relabeled(self, labels, seed):
        """With other first labels, and no model."""
        corpus = Corpus.unscored(self.corpus.ids, labels, seed=seed)
        return Reviewer(corpus, self.features, self.truth)

    def _take(self, log):
        self.log, self.history, self._ranked = log, History.of(self.corpus, log), None

    @property
    def ranked(self):
        if self._ranked is None:
            ranker = ranking.fit(self.corpus, self.features, self.history.known)
            self._ranked = ranking.rank(self.corpus, self.history.known, ranker)
        return self._ranked

    @property
    def left(self):
        return int(self.truth[self.history.undecided].sum())

    def read(self, count):
        verdict = stop.judge(self.history, 0.95)
        chosen = asking.from_the_top(self.history, self.ranked, count, verdict)
        self.answer(list(chosen), self.corpus.with_round(self.log, chosen))

    def audit(self, count, seed):
        history = replace(self.history, corpus=replace(self.corpus, seed=seed))
        chosen, log = asking.for_audit(history, self.ranked, count)
        self.answer(list(chosen), log)

    def answer(self, rows, log):
        words = np.where(self.truth[rows], "positive", "negative").tolist()
        self.hits = [*self.hits, *self.truth[rows]]
        self._take(log.with_decisions(map(self.corpus.decided, rows, words)))

    def status(self, scores=None):
        return status.assess(self.history, 0.95, "strict", lambda: scores)
