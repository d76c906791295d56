"""Cross-fitting: every row gets a score from models that never saw it, nor a copy of it.

A learner is fitted once without each fold. Those fits are the members of one ensemble.
"""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from keras_pubn.data.store import Features
from keras_pubn.models.base import Learner, Model, rows_of
from keras_pubn.models.weights import Weights
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed

if TYPE_CHECKING:
    import keras

OUTSIDE = -1  # the fold of the rows that no model learns from
_CHUNK_ROWS = 4096

# The weights of the sample's rows, for a model that must know nothing of the given fold.
FoldWeights = Callable[[int], Weights]


@dataclass(frozen=True)
class CrossFitting:
    """A sample of the rows to learn from, and a division of all rows into folds.

    Attributes:
        take: from row numbers to their features.
        rows: the sample, sorted.
        fold_of: the fold of every row of the task, or `OUTSIDE`.
    """

    take: Callable[[np.ndarray], Features]
    rows: np.ndarray
    fold_of: np.ndarray
    seed: int
    progress: Progress = field(default_factory=Progress)

    def fit(
        self, jobs: Mapping[str, tuple[Learner, FoldWeights]], title: str, nested: bool = False
    ) -> dict[str, "CrossFitted"]:
        """Fit each learner once without each fold or, if `nested`, without each pair of folds.

        Scores that are to become another step's weights must be nested. Otherwise a held-out
        positive raises its neighbours' weights, and through them its own score.
        """
        features, numbers = self.take(self.rows), range(self.fold_of.max() + 1)
        left_out = list(itertools.combinations(numbers, 1 + nested))
        unseen = np.array([[n in (*out, OUTSIDE) for n in (*numbers, OUTSIDE)] for out in left_out])

        def member(name: str, number: int) -> tuple[Model, np.ndarray]:
            learner, weigh = jobs[name]
            seen = ~unseen[number, self.fold_of[self.rows]]
            # Where few groups hold all of a side, any row stands in for it.
            up, down = (w * seen if w[seen].any() else seen for w in weigh(left_out[number][0]))
            used = up + down > 0
            weights, seed = Weights(up[used], down[used]), derive_seed(self.seed, number, nested)
            model = learner.fit(rows_of(features, used), weights, seed)
            return model, model.scores(features)

        work = list(itertools.product(jobs, range(len(left_out))))
        # Two at a time, as each holds a copy of the rows.
        pool = ThreadPoolExecutor(1 if os.environ.get("OMP_NUM_THREADS") == "1" else 2)
        try:
            with threadpool_limits(1, "blas"):  # whose idle threads spin on the other core
                results = pool.map(lambda job: member(*job), work)
                done = {job: next(results) for job in self.progress.counted(work, title)}
        finally:
            pool.shutdown(cancel_futures=True)
        fitted = {}
        for name in jobs:
            models, scores = zip(*(done[name, n] for n in range(len(left_out))), strict=True)
            fitted[name] = CrossFitted(self, models, unseen, np.array(scores, "float32"))
        return fitted


@dataclass(frozen=True)
class CrossFitted:
    """One learner's members, with their scores of the sample."""

    cross_fitting: CrossFitting
    members: Sequence[Model]
    unseen: np.ndarray  # [member, fold], with `OUTSIDE` last
    sample_scores: np.ndarray  # [member, row of the sample]

    def logits(self, rows: np.ndarray, without: int = OUTSIDE) -> np.ndarray:
        """Score by the members that saw neither the row's own fold nor the fold `without`."""
        votes = self.unseen[:, self.cross_fitting.fold_of[rows]] & self.unseen[:, [without]]
        return self.members[0].link((self._scores(rows) * votes).sum(axis=0) / votes.sum(axis=0))

    def joint_logits(self, rows: np.ndarray) -> np.ndarray:
        """Score by all members together."""
        return self.members[0].link(self._scores(rows).mean(axis=0))

    def as_layer(self) -> "keras.Layer":
        return self.members[0].as_layer(self.members)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        sample = self.cross_fitting.rows
        at = np.minimum(np.searchsorted(sample, rows), len(sample) - 1)
        scores, new = self.sample_scores[:, at], np.flatnonzero(sample[at] != rows)
        for start in range(0, len(new), _CHUNK_ROWS):
            chunk = new[start : start + _CHUNK_ROWS]
            features = self.cross_fitting.take(rows[chunk])
            scores[:, chunk] = [member.scores(features) for member in self.members]
        return scores
