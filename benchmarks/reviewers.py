"""Runs on half-labeled tables, and a simulated reviewer who knows their truth."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from common import remembered
from draws import as_points, first_labels, read_table, write_task
from keras_pubn.labeling.ledger import Ledger
from keras_pubn.runs.review import ReviewFolder
from sklearn.metrics import average_precision_score

from keras_pubn.actions import answers, training
from keras_pubn.config import Reading, make_config
from keras_pubn.labeling import ranking, rounds, status
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.progress import Progress
from keras_pubn.readers.open import python_rows
from keras_pubn.runs import review_saving
from keras_pubn.runs.folder import Run
from keras_pubn.runtime import load_tensorflow

TEXTS = ("review_nudging", "review_software", "sms_spam")


@functools.lru_cache(2)
def _rows(folder, name, seed):
    """The rows to review, their points and truth; and fresh rows with theirs."""
    table, truth = read_table(folder, name, seed)
    size = len(table) if name in TEXTS else min(8000, len(table) * 3 // 4)
    return table[:size], as_points(table[:size]), truth[:size], table[size:], truth[size:]


@dataclass(frozen=True)
class Case:
    tables_dir: Path
    out: Path
    name: str
    start: str
    seed: int

    @property
    def folder(self):
        return self.out / f"{self.name}-{self.start}-{self.seed}"

    @property
    def rows(self):
        return _rows(self.tables_dir, self.name, self.seed)

    def labels(self, seed):
        _, points, truth, *_ = self.rows
        return first_labels(points, truth, self.start, seed)

    def trained(self, run="run", record=None):
        """The average precision on fresh rows. Of the run, only its review folder is written."""
        return remembered(self.folder / f"{run}.json", lambda: self._train(run, record))

    def _train(self, run, record):
        load_tensorflow()
        from keras_pubn.pipeline.fit import fit
        from keras_pubn.pipeline.plan import make_plan

        table, _, _, fresh, truth = self.rows
        write_task(path := self.folder / "train.csv", table, self.labels(self.seed))
        config = make_config({"input": str(path), "label": "label", "id": "id", "seed": self.seed})
        config = config.replace(
            learner="linear" if self.name in TEXTS else "trees", baselines=False
        )
        config = config.replace(answers=record and str(record))
        answered, quiet = answers.take_in(training.load(config)[0], config), Progress()
        plan = make_plan(answered.task, config, quiet, prior=answered.prior)
        outcome = fit(plan, Checkpoints(), quiet)
        review_saving.save(Run(self.folder / run), outcome, answered.ledger)
        if fresh.empty:
            return {}
        batches = python_rows(fresh, plan.task.schema, Reading())(None)
        features = map(plan.rows.preprocessor.features, batches)
        scores = np.concatenate([outcome.scorer.raw_logits(chunk) for chunk in features])
        return {"average_precision": average_precision_score(truth, scores)}

    def reviewer(self):
        self.trained()
        folder = ReviewFolder(Run(self.folder / "run"))
        truth = read_table(self.tables_dir, self.name, self.seed)[1]
        return Reviewer(folder.pool(), folder.features(), truth)


class Reviewer:
    """Goes through the product's rounds with a ledger in memory, and never errs."""

    def __init__(self, pool, features, truth):
        self.pool, self.features, self.truth = pool, features, truth
        self.hits = []
        self._take(Ledger())

    def relabeled(self, roles, seed):
        """With other first labels. A quick model's order stands in for a training."""
        pool = replace(self.pool, roles=roles, seed=seed)
        places = (-ranking.likeness(pool, self.features)).argsort().argsort()
        pool = replace(pool, chances=-np.sort(-pool.chances)[places])
        return Reviewer(pool, self.features, self.truth)

    def _take(self, ledger):
        self.ledger, self.history, self._ranked = ledger, self.pool.history(ledger), None

    @property
    def ranked(self):
        if self._ranked is None:
            self._ranked = ranking.rank(self.pool, self.features, self.history.known)
        return self._ranked

    @property
    def left(self):
        return int(self.truth[self.history.undecided].sum())

    def read(self, count):
        asked = rounds.from_the_top(self.pool, self.features, self.ledger, self.ranked, count)
        self.answer(asked.rows, asked.ledger)

    def audit(self, count, seed):
        asked = rounds.at_random(replace(self.pool, seed=seed), self.ledger, self.ranked, count)
        self.answer(asked.rows, asked.ledger)
        return asked.margin

    def answer(self, rows, ledger):
        words = np.where(self.truth[rows], "positive", "negative").tolist()
        self.hits = [*self.hits, *self.truth[rows]]
        self._take(ledger.with_decisions(dict(zip(self.pool.ids[rows], words, strict=True))))

    def status(self, likeness=None):
        return status.assess(self.pool, self.history, 0.95, lambda: likeness)
