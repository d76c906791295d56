"""The first look for rows that only the user's network can read.

It trains that network to tell a labeled group from U, which needs no π. To cross-fit would take
five trainings, so the estimates rest on the rows that one fold does not train on.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keras_pubn.config import Config
from keras_pubn.data.splits import Fold
from keras_pubn.data.task import Task
from keras_pubn.estimates.summaries import Evidence
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, Groups
from keras_pubn.method.risks import Risk
from keras_pubn.models.neural.jobs import Job, Learner, Predictor
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed
from keras_pubn.training.baselines import Baselines
from keras_pubn.training.shares import Shares, evidence_of, find_shares
from keras_pubn.training.steps import run_jobs

# A network that has only begun to learn takes the nearest negatives for positives. Its scores
# show no sign of that, and would give too high a share with a narrow interval.
_LEAST_STEPS = 500


@dataclass(frozen=True)
class NetworkLook:
    task: Task
    fold: Fold
    learner: Learner
    seed: int
    progress: Progress

    def _against_unlabeled(self, label: int) -> Predictor:
        def sides(rows: Groups) -> Groups:
            rest = self.task.without_labeled(rows.unlabeled)
            return Groups(rows[label], rest, rest)

        name, validation = f"{GROUP_NAMES[label]}s against unlabeled", sides(self.fold.validation)
        validation = validation._replace(negative=validation.negative[:0])
        seed = derive_seed(self.seed, 100 + label)
        train = sides(self.fold.train)
        job = Job(name, 0, seed, Risk("pn", 0.5), train, validation, least_steps=_LEAST_STEPS)
        return run_jobs(self.learner, [job], f"A first look: {name}", self.progress)[0]

    @cached_property
    def _at_positives(self) -> Predictor:
        return self._against_unlabeled(POSITIVE)

    def evidence(self, label: int = POSITIVE) -> Evidence:
        """Scores of the rows that it did not train on, with those of that role as P."""
        network = self._against_unlabeled(label) if label == NEGATIVE else self._at_positives
        rows = Groups.union([self.fold.validation, self.fold.holdout])
        rows = rows._replace(unlabeled=self.task.without_labeled(rows.unlabeled))
        scores = rows.split(network.logits(np.concatenate(rows)))
        return evidence_of(self.task, rows, scores, label)

    def shares(self, config: Config) -> Shares:
        """With the positives as a fair sample: to weigh that takes cross-fitted learners."""
        return find_shares(self.task, config, lambda: self, assumes_fair=True)

    def baselines(self) -> Baselines:
        rows = self.fold.holdout
        return Baselines(rows, {"blank_as_negative": rows.map(self._at_positives.logits)})
