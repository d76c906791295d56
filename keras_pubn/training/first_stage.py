"""The first stage: classifiers of P and of N against the rest, which need no class prior.

Their out-of-fold scores give the class prior, the baselines, and the second stage's pseudo-labels.
They are fitted on a sample of the rows. Here U is only the rows that came without a label, whereas
`Task.groups.unlabeled` is the paper's U, a sample of the whole population.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from keras_pubn.config import TreeAndLinearConfig
from keras_pubn.data.splits import Fold, fold_numbers, held_out, is_cross_fitted
from keras_pubn.data.store import FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.estimates.blending import Blend, fit_blend
from keras_pubn.estimates.summaries import FirstStageScores
from keras_pubn.groups import GROUP_NAMES, MOST_ROWS, NEGATIVE, POSITIVE, Groups, subsample_groups
from keras_pubn.method.risks import Risk
from keras_pubn.models.candidates import Inputs, candidates
from keras_pubn.models.crossfit import OUTSIDE, CrossFitted, CrossFitting
from keras_pubn.models.neural.jobs import Job, Predictor, StepLearner
from keras_pubn.models.weights import Weights, against_rest, between_labels
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed
from keras_pubn.training.baselines import Baselines
from keras_pubn.training.steps import run_jobs

_FOLDS = 5
LEAST_FOLDS = 3  # Models whose scores become pseudo-labels leave two folds out.
_MOST_BYTES = 256 << 20  # of the sample
# A network that has only begun to learn takes the nearest negatives for positives. Its scores
# show no sign of that, and would give too high a share with a narrow interval.
_LEAST_STEPS = 500


def evidence_of(
    task: Task, rows: Groups, scores: Groups, label: int = POSITIVE
) -> FirstStageScores:
    """Wrap one classifier's out-of-fold `scores` of `rows`, with the rows of `label` as P."""
    own = Groups(scores[label], scores[1 - label], scores.unlabeled)
    sizes = len(task.groups[label]), len(task.groups[1 - label]), len(task.unlabeled_rows)
    return FirstStageScores(
        own, None, None, sizes, task.pooled, task.effective_size(rows[label], rows.unlabeled)
    )


def _fitting_rows(folds: Sequence[Fold]) -> Groups:
    """Those that some fold trains or validates on."""
    return Groups.union([rows for fold in folds for rows in (fold.train, fold.validation)])


def make_cross_fitting(
    task: Task, store: FeatureStore, folds: Sequence[Fold], seed: int, progress: Progress
) -> CrossFitting:
    """Sample the rows to fit on, with one of each set of copies, and give every row a fold.

    Where the run's folds hold each row out once, they serve here too.
    """
    groups = _fitting_rows(folds)
    rows, labels = groups.rows(), groups.labels(task.size)
    fold_of = np.full(task.size, OUTSIDE, "int8")
    if is_cross_fitted(folds) and len(folds) >= LEAST_FOLDS:
        for number, fold in enumerate(folds):
            fold_of[fold.holdout.rows()] = number
    else:
        clusters = None if task.clusters is None else task.clusters[rows]
        drawn = fold_numbers(labels[rows], clusters, _FOLDS, np.random.default_rng(seed))
        fold_of[rows] = np.unique_inverse(drawn).inverse_indices
    known = task.labels_with_answers(labels)
    if task.copies is not None:  # Keep one row for each set of copies and each of the 3 labels.
        rows = rows[np.unique(3 * task.copies[rows] + known[rows], return_index=True)[1]]
    room = min(1, _MOST_BYTES / store.row_bytes / sum(MOST_ROWS))
    most = [int(room * count) + 10 for count in MOST_ROWS]
    sample = subsample_groups(Groups.of(rows, known, pooled=False), seed, most).rows()
    return CrossFitting(store.take, sample, fold_of, seed, progress)


@dataclass(frozen=True)
class Classifiers:
    """Several learners, cross-fitted to the same targets, and their default ensemble weights."""

    fitted: Mapping[str, CrossFitted]
    weights: np.ndarray

    def logits(self, rows: np.ndarray, without: int = OUTSIDE) -> np.ndarray:
        """Return out-of-fold logits, with a column for each learner."""
        return np.stack([one.logits(rows, without) for one in self.fitted.values()], axis=1)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the learners' standardised logits."""
        return self.logits(rows) @ self._coefficients

    @cached_property
    def _coefficients(self) -> np.ndarray:
        sample = next(iter(self.fitted.values())).cross_fitting.rows
        return self.weights / self.weights.sum() / (self.logits(sample).std(axis=0) + 1e-6)


@dataclass(frozen=True)
class FirstStage:
    """Cross-fitted trees and linear models. Each set is fitted when it is first asked for.

    A review's answers are no fair sample. They train the ranking, and stay out of the classifiers
    that estimate π and ρ.
    """

    task: Task
    folds: Sequence[Fold]
    cross_fitting: CrossFitting
    inputs: Inputs
    settings: TreeAndLinearConfig

    @cached_property
    def _all_labels(self) -> np.ndarray:
        return _fitting_rows(self.folds).labels(self.task.size)

    @cached_property
    def _sample_labels(self) -> np.ndarray:
        return self._all_labels[self.cross_fitting.rows]

    @cached_property
    def labels(self) -> np.ndarray:
        """Those of the sample's rows, with the answers of a review."""
        return self.task.labels_with_answers(self._all_labels)[self.cross_fitting.rows]

    @cached_property
    def estimate_rows(self) -> Groups:
        """A fair sample of P, N and U, for the estimates."""
        rows = _fitting_rows(self.folds)
        unlabeled = self.task.without_labeled(rows.unlabeled)
        return subsample_groups(rows._replace(unlabeled=unlabeled), self.cross_fitting.seed)

    def _fit(self, weights: Weights, title: str, nested: bool = False) -> Classifiers:
        every = candidates(self.inputs, self.task.counts["positive"], self.settings)
        used = {name: one for name, one in every.items() if one.targets == "pseudo_labels"}
        jobs = {name: (one.learner, lambda _: weights) for name, one in used.items()}
        fitted = self.cross_fitting.fit(jobs, f"First stage: {title}", nested)
        return Classifiers(fitted, np.array([one.weight for one in used.values()]))

    @cached_property
    def p_against_rest(self) -> Classifiers:
        return self._fit(against_rest(self._sample_labels), "the positives", nested=True)

    @cached_property
    def _n_against_rest(self) -> Classifiers:
        return self._fit(against_rest(self._sample_labels, NEGATIVE), "the negatives")

    @cached_property
    def _p_against_n(self) -> Classifiers | None:
        if NEGATIVE not in self._sample_labels:
            return None
        return self._fit(between_labels(self._sample_labels), "the labeled rows")

    @cached_property
    def _known_against_rest(self) -> Classifiers:
        if self.task.answers is None:
            return self.p_against_rest
        return self._fit(against_rest(self.labels), "the answers", nested=True)

    @cached_property
    def supervised(self) -> Classifiers | None:
        """Positives against negatives, whether labeled or answered."""
        if self.task.answers is None or NEGATIVE not in self.labels:
            return self._p_against_n
        return self._fit(between_labels(self.labels), "the labels and answers")

    def evidence(self, label: int = POSITIVE) -> FirstStageScores:
        """Return the out-of-fold scores of the `estimate_rows` rows, with those of `label` as P."""
        rows = self.estimate_rows
        if label == NEGATIVE:
            return evidence_of(self.task, rows, rows.map(self._n_against_rest.scores), label)
        evidence = evidence_of(self.task, rows, rows.map(self.p_against_rest.scores))
        if self._p_against_n is None:
            return evidence
        negative = rows.map(self._n_against_rest.scores)
        return replace(evidence, negative=negative, between=rows.map(self._p_against_n.scores))

    def _blend(self, classifiers: Classifiers, label: int, share: float) -> Blend:
        """Calibrate the classifiers, given that `share` of U is like the rows of `label`."""
        labeled, unlabeled = self.estimate_rows[label], self.estimate_rows.unlabeled
        effective_size = self.task.effective_size(labeled, unlabeled).positive
        logits = classifiers.logits(labeled), classifiers.logits(unlabeled)
        return fit_blend(*logits, share * len(unlabeled), classifiers.weights, effective_size)

    def probabilities(self, share: float) -> Callable[[int], np.ndarray]:
        """Calibrate for that share of positives in U.

        Returns:
            A function from a fold to the probability that each row of the sample is positive,
            by models that saw neither that row nor that fold.
        """
        classifiers, rows = self._known_against_rest, self.cross_fitting.rows
        blend = self._blend(classifiers, POSITIVE, share)
        return lambda fold: blend.probabilities(classifiers.logits(rows, without=fold))

    def sigma(self, prior: float, rho: float) -> np.ndarray:
        """Return σ̂ for every row of the task, and NaN for those outside the sample."""
        rows, sigma = self.cross_fitting.rows, np.full(self.task.size, np.nan)
        sigma[rows] = self.probabilities(self.task.unlabeled_share_of(prior))(OUTSIDE)
        if rho:
            classifiers, share = self._n_against_rest, self.task.unlabeled_share_of(rho, NEGATIVE)
            blend = self._blend(classifiers, NEGATIVE, share)
            sigma[rows] += blend.probabilities(classifiers.logits(rows))
        return sigma.clip(0, 1)

    def baselines(self) -> Baselines:
        held = held_out(self.folds)
        rows = subsample_groups(held, self.cross_fitting.seed)
        scores = {"blank_as_negative": rows.map(self.p_against_rest.scores)}
        if self._p_against_n:
            scores["labeled_only"] = rows.map(self._p_against_n.scores)
        return Baselines(rows, scores)


@dataclass(frozen=True)
class NetworkFirstStage:
    """The first stage for rows that only the user's network can read.

    To cross-fit would take five trainings, so the estimates rest on the rows that one fold does
    not train on.
    """

    task: Task
    fold: Fold
    learner: StepLearner
    seed: int
    progress: Progress
    _fitted: dict[int, Predictor] = field(default_factory=dict)

    def _against_unlabeled(self, label: int) -> Predictor:
        if label not in self._fitted:
            train, validation = self.fold.train, self.fold.validation
            rest = self.task.without_labeled(train.unlabeled)
            others = self.task.without_labeled(validation.unlabeled)
            job = Job(
                f"{GROUP_NAMES[label]}s against unlabeled",
                0,
                derive_seed(self.seed, 100 + label),
                Risk("pn", 0.5),
                Groups(train[label], rest, rest),  # U stands in for the negatives.
                Groups(validation[label], others[:0], others),
                least_steps=_LEAST_STEPS,
            )
            title = f"First stage: {job.name}"
            self._fitted[label] = run_jobs(self.learner, [job], title, self.progress)[0]
        return self._fitted[label]

    def evidence(self, label: int = POSITIVE) -> FirstStageScores:
        """Return the scores of rows that the network did not train on, with `label` as P."""
        rows = Groups.union([self.fold.validation, self.fold.holdout])
        rows = rows._replace(unlabeled=self.task.without_labeled(rows.unlabeled))
        scores = rows.split(self._against_unlabeled(label).logits(np.concatenate(rows)))
        return evidence_of(self.task, rows, scores, label)

    def baselines(self) -> Baselines:
        rows, network = self.fold.holdout, self._against_unlabeled(POSITIVE)
        return Baselines(rows, {"blank_as_negative": rows.map(network.logits)})
