"""The first look needs no π. It gives the evidence, the baselines and the chance of each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from keras_pubn.data.sampling import MOST_ROWS, some_of_each
from keras_pubn.data.splits import Fold, is_cross_fitted, make_parts
from keras_pubn.data.store import FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.estimates.blending import Blend, fit_blend
from keras_pubn.estimates.summaries import Evidence
from keras_pubn.groups import NEGATIVE, POSITIVE, Groups
from keras_pubn.models.candidates import Candidate
from keras_pubn.models.crossfit import OUTSIDE, CrossFitted, CrossFitting
from keras_pubn.models.weights import Weights, against_rest, between_labels
from keras_pubn.progress import Progress
from keras_pubn.training.baselines import Baselines
from keras_pubn.training.shares import evidence_of

_PARTS = 5
LEAST_PARTS = 3  # Nested models go without two parts.
_MOST_BYTES = 256 << 20  # of the sample


def open_rows(folds: Sequence[Fold]) -> Groups:
    """Those that some fold trains or validates on."""
    return Groups.union([part for fold in folds for part in (fold.train, fold.validation)])


def make_cross_fitting(
    task: Task, store: FeatureStore, folds: Sequence[Fold], seed: int, progress: Progress
) -> CrossFitting:
    """Its parts are the folds' holdouts where those hold each row once. Of copies it has one."""
    rows, parts = open_rows(folds).rows(), np.full(task.size, OUTSIDE, "int8")
    labels = open_rows(folds).labels(task.size)
    if is_cross_fitted(folds) and len(folds) >= LEAST_PARTS:
        for number, fold in enumerate(folds):
            parts[fold.holdout.rows()] = number
    else:
        clusters = None if task.clusters is None else task.clusters[rows]
        parts[rows] = make_parts(labels[rows], clusters, _PARTS, np.random.default_rng(seed))
        parts[rows] = np.unique_inverse(parts[rows]).inverse_indices
    known = task.answered(labels)
    if task.copies is not None:
        rows = rows[np.unique(3 * task.copies[rows] + known[rows], return_index=True)[1]]
    room = min(1, _MOST_BYTES / store.row_bytes / sum(MOST_ROWS))
    most = [int(room * count) + 10 for count in MOST_ROWS]
    sample = some_of_each(Groups.of(rows, known, pooled=False), seed, most).rows()
    return CrossFitting(store.take, sample, parts, seed, progress)


@dataclass(frozen=True)
class Look:
    """Every learner, cross-fitted on the same weights."""

    fitted: Mapping[str, CrossFitted]
    says: np.ndarray

    def columns(self, rows: np.ndarray, without: int = OUTSIDE) -> np.ndarray:
        return np.stack([one.logits(rows, without) for one in self.fitted.values()], axis=1)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """The held-out logits, each on the same scale and with its usual say."""
        sample = next(iter(self.fitted.values())).cross_fitting.rows
        spreads = self.columns(sample).std(axis=0) + 1e-6
        return self.columns(rows) @ (self.says / self.says.sum() / spreads)


@dataclass(frozen=True)
class FirstLook:
    task: Task
    folds: Sequence[Fold]
    cross_fitting: CrossFitting
    candidates: Mapping[str, Candidate]

    @cached_property
    def _labels(self) -> np.ndarray:
        return open_rows(self.folds).labels(self.task.size)

    @cached_property
    def labels(self) -> np.ndarray:
        """Of the sample's rows, with the answers of a review."""
        return self.task.answered(self._labels)[self.cross_fitting.rows]

    @cached_property
    def sampled(self) -> Groups:
        """P, bN and the rows that came without a label, as a fair sample for the estimates."""
        rows = open_rows(self.folds)
        blank = self.task.without_labeled(rows.unlabeled)
        return some_of_each(rows._replace(unlabeled=blank), self.cross_fitting.seed)

    def _look(self, weights: Weights, title: str, nested: bool = False) -> Look:
        used = {name: one for name, one in self.candidates.items() if one.source == "chances"}
        jobs = {name: (one.learner, lambda _: weights) for name, one in used.items()}
        fitted = self.cross_fitting.fit(jobs, f"A first look at {title}", nested)
        return Look(fitted, np.array([one.say for one in used.values()]))

    @cached_property
    def at_positives(self) -> Look:
        labels = self._labels[self.cross_fitting.rows]
        return self._look(against_rest(labels), "the positives", nested=True)

    @cached_property
    def _at_negatives(self) -> Look:
        return self._look(
            against_rest(self._labels[self.cross_fitting.rows], NEGATIVE), "the negatives"
        )

    @cached_property
    def _with_answers(self) -> Look:
        """Answers train the ranking, and stay out of the looks that estimate π and ρ."""
        if self.task.answers is None:
            return self.at_positives
        return self._look(against_rest(self.labels), "the answers", nested=True)

    @cached_property
    def between_labeled(self) -> Look | None:
        labels = self._labels[self.cross_fitting.rows]
        return self._look(between_labels(labels), "the labels") if NEGATIVE in labels else None

    @cached_property
    def between(self) -> Look | None:
        """Positives against negatives, whether labeled or answered."""
        if self.task.answers is None or NEGATIVE not in self.labels:
            return self.between_labeled
        return self._look(between_labels(self.labels), "the labels and answers")

    def evidence(self, label: int = POSITIVE) -> Evidence:
        """Out-of-fold scores of the `sampled` rows, with those of that role as P."""
        rows, look = self.sampled, self.at_positives if label == POSITIVE else self._at_negatives
        evidence = evidence_of(self.task, rows, rows.map(look.scores), label)
        if label == NEGATIVE or self.between_labeled is None:
            return evidence
        negative, between = (rows.map(o.scores) for o in (self._at_negatives, self.between_labeled))
        return replace(evidence, negative=negative, between=between)

    def _blend(self, look: Look, label: int, share: float) -> Blend:
        """The look's logits as chances, if `share` of the blank rows are of the role's kind."""
        labeled, blank = self.sampled[label], self.sampled.unlabeled
        worth = self.task.worth(labeled, blank).positive
        columns = (look.columns(labeled), look.columns(blank))
        return fit_blend(*columns, share * len(blank), look.says, worth)

    def chances(self, share: float) -> np.ndarray:
        """[part, row of the sample], from models that saw neither the row nor that part.

        `share` is that of the positives among the rows that came without a label.
        """
        look, parts = self._with_answers, range(self.cross_fitting.parts.max() + 1)
        blend = self._blend(look, POSITIVE, share)
        return np.array(
            [blend.chances(look.columns(self.cross_fitting.rows, n)) for n in (*parts, -1)]
        )

    def sigma(self, prior: float, rho: float) -> np.ndarray:
        """σ̂, the chance that a row is of a labeled kind. NaN for the rows outside the sample."""
        rows, sigma = self.cross_fitting.rows, np.full(self.task.size, np.nan)
        sigma[rows] = self.chances(self.task.hidden_share(prior))[OUTSIDE]
        if rho:
            look, share = self._at_negatives, self.task.hidden_share(rho, NEGATIVE)
            sigma[rows] += self._blend(look, NEGATIVE, share).chances(look.columns(rows))
        return sigma.clip(0, 1)

    def baselines(self) -> Baselines:
        held = Groups.union([fold.holdout for fold in self.folds])
        rows, looks = (
            some_of_each(held, self.cross_fitting.seed),
            {"blank_as_negative": self.at_positives},
        )
        if self.between_labeled:
            looks["labeled_only"] = self.between_labeled
        return Baselines(rows, {name: rows.map(look.scores) for name, look in looks.items()})
