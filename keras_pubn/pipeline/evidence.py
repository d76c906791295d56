"""Held-out scores that need no prior, from which π, ρ and the baselines come.

Tables, texts and embeddings get them from the quick learners, and pixels from the probe.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from keras_pubn.data.splits import Fold, is_cross_fitted
from keras_pubn.data.store import FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.estimates.priors import Share, estimate_share
from keras_pubn.learners.quick.base import QuickLearner
from keras_pubn.pipeline.baselines import Baselines
from keras_pubn.pipeline.crossing import Crossing
from keras_pubn.pipeline.probe import Probe, thinned
from keras_pubn.pipeline.survey import Survey
from keras_pubn.progress import Progress
from keras_pubn.roles import POSITIVE, Groups, Worth

Estimator = Callable[[np.ndarray, np.ndarray, Worth], Share]


class Evidence(Protocol):
    def share(self, group: int) -> Share:
        """The share of the group's kind among the rows of U that are not in the group."""

    def baselines(self) -> Baselines: ...


@dataclass(frozen=True)
class FromQuickLearners:
    task: Task
    store: FeatureStore
    folds: Sequence[Fold]
    learners: Callable[[], Sequence[QuickLearner]]
    seed: int
    progress: Progress
    rounds: int  # of folds

    @cached_property
    def _open(self) -> Groups:
        return Groups.union([part for fold in self.folds for part in (fold.train, fold.validation)])

    def survey(self, roles: np.ndarray, rounds: int, rows: np.ndarray | None = None) -> Survey:
        rows = self._open.rows() if rows is None else rows
        crossing = Crossing(self.store, rows, roles, self.task.clusters, self.seed, rounds)
        return Survey.of(crossing, self.learners(), self.progress)

    @cached_property
    def of_positives(self) -> Survey:
        return self.survey(self._open.roles(self.task.size), self.rounds)

    def share(self, group: int) -> Share:
        if group == POSITIVE:
            survey = self.of_positives
        else:
            swapped = Groups(self._open.negative, self._open.positive, self._open.unlabeled)
            survey = self.survey(swapped.roles(self.task.size), rounds=1)
        sampled = self._open.map(lambda rows: np.intersect1d(rows, survey.crossing.rows))
        # Rows with the other label hold none of this kind, and only need to be counted.
        labeled, others = sampled[group], self.task.without_labeled(sampled.unlabeled)
        worth = self.task.worth(labeled, others)
        rough = estimate_share(survey.scores(labeled), survey.scores(others), worth)
        share = estimate_share(*survey.blended(labeled, others, rough.value, worth.positive), worth)
        known = self.task.labeled_shares()
        return share.times((1 - sum(known)) / (1 - known[group]))

    def baselines(self) -> Baselines:
        rows = thinned(Groups.union([fold.holdout for fold in self.folds]), self.seed)
        scores = {"blank_as_negative": rows.map(self.of_positives.scores)}
        if len(self._open.negative):
            labeled = Groups(self._open.positive, self._open.positive[:0], self._open.negative)
            between = self.survey(labeled.roles(self.task.size), 1, labeled.rows())
            scores["labeled_only"] = rows.map(between.scores)
        return Baselines(rows, scores)


class FromProbe:
    def __init__(
        self, task: Task, store: FeatureStore, folds: Sequence[Fold], seed: int, estimate: Estimator
    ) -> None:
        self._task, self._folds, self._seed, self._estimate = task, folds, seed, estimate
        training = Groups.union([fold.train for fold in folds])
        self._probe = Probe(store, training, seed, task.clusters)
        self._against_rest = self._probe.out_of_fold(self._probe.groups.positive)

    def share(self, group: int) -> Share:
        """Estimate, score again without the rows that are likely of the kind, and re-estimate."""
        probe = self._probe
        task, labeled, others = self._task, probe.groups[group], probe.groups.unlabeled
        # In one table, only the rows outside the group are a sample independent of it.
        others = np.setdiff1d(others, task.groups[group]) if task.pooled else others
        worth = task.worth(labeled, others)
        scores = self._against_rest if group == POSITIVE else probe.out_of_fold(labeled)
        at_labeled, at_others = (np.searchsorted(probe.rows, rows) for rows in (labeled, others))
        first = self._estimate(scores[at_labeled], scores[at_others], worth)
        cut = np.quantile(scores[at_others], 1 - min(first.value, 0.7))
        likely = others[scores[at_others] > cut]
        scores = probe.out_of_fold(labeled, np.setdiff1d(probe.rows, likely))
        return self._estimate(scores[at_labeled], scores[at_others], worth)

    def baselines(self) -> Baselines:
        probe, groups = self._probe, self._probe.groups
        holdout = Groups.union([fold.holdout for fold in self._folds])
        crossed = is_cross_fitted(self._folds)
        rows = groups if crossed else thinned(holdout, self._seed)
        scores = {
            "blank_as_negative": probe.by_group(self._against_rest)
            if crossed
            else probe.score_new(rows)
        }
        if len(groups.negative):
            scores["labeled_only"] = (
                probe.by_group(probe.out_of_fold(groups.positive, groups.negative))
                if crossed
                else probe.score_new(rows, groups.negative)
            )
        return Baselines(rows, scores)
