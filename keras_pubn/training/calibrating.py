"""A run's calibration and threshold, and the held-out scores on which to measure them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from keras_pubn.data.sampling import some
from keras_pubn.data.splits import is_cross_fitted
from keras_pubn.estimates.calibration import (
    Calibration,
    choose_threshold,
    fit_calibration,
    fit_logistic,
)
from keras_pubn.estimates.counts import Left
from keras_pubn.findings import Findings
from keras_pubn.groups import Groups
from keras_pubn.training.blend import Models, choosing_rows
from keras_pubn.training.plan import Plan
from keras_pubn.training.shares import FAIR

_MOST_ROWS = 100_000


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    # Raw logits, in which P is a fair sample of the positives:
    validation: Groups
    holdout: Groups
    findings: Findings


def calibrate(
    plan: Plan, models: Models, unseen: np.ndarray, listed: np.ndarray, left: Left, prior: float
) -> Calibrated:
    """`unseen` has each row's out-of-fold logit. In `listed`, they follow the list's order."""
    task, config = plan.task, plan.config
    chances = np.zeros(task.size)
    chances[task.groups.positive] = chances[task.found] = 1
    chances[task.undecided] = left.chances
    is_fair = plan.shares.chances["fair"] > 0.5 and task.answers is None

    def scores_of(rows: Groups, logits: np.ndarray) -> Groups:
        """Where the labeled positives are no fair sample, the posterior's stand in for them."""
        own = rows.pick(logits)
        if is_fair:
            return own
        fair = _spread_as(own.unlabeled, chances[rows.unlabeled], len(rows.positive))
        return own._replace(positive=fair)

    rows, logits = _validation_logits(plan, models, unseen)
    if not config.calibrate and not models.say_of_labels:
        calibration = Calibration()
    elif plan.shares.mechanisms == FAIR and task.answers is None:
        shares = task.hidden_share(prior), task.blank_to_population(prior)
        blank = task.without_labeled(rows.unlabeled)
        calibration = fit_calibration(logits[rows.positive], logits[blank], *shares)
    else:
        population = some(task.groups.unlabeled, _MOST_ROWS)
        calibration = fit_logistic(listed[population], chances[population])

    def threshold_on(some_rows: Groups) -> tuple[float, Findings]:
        probabilities = scores_of(some_rows, logits).map(calibration.probabilities)
        return choose_threshold(config.threshold, probabilities, prior)

    (threshold, findings), measured = threshold_on(rows), unseen.copy()
    if isinstance(config.threshold, str) and is_cross_fitted(plan.folds):
        # A threshold looks too good on the rows that chose it, so each fold gets the others'.
        for fold in plan.folds:
            own = fold.holdout.rows()
            theirs, _ = threshold_on(Groups(*(np.setdiff1d(group, own) for group in rows)))
            measured[own] += (logit(threshold) - logit(theirs)) / calibration.slope
    held = Groups.union([fold.holdout for fold in plan.folds])
    calibration = replace(calibration, threshold=threshold)
    return Calibrated(calibration, scores_of(rows, logits), scores_of(held, measured), findings)


def _validation_logits(plan: Plan, models: Models, unseen: np.ndarray) -> tuple[Groups, np.ndarray]:
    """The rows to choose on, and a logit for every row that is one of them."""
    if models.others:
        return choosing_rows(plan.folds), unseen
    total, count = np.zeros(plan.task.size, "float32"), np.zeros(plan.task.size, "int8")
    for member in models.members:
        rows = member.fold.validation.rows()
        total[rows] += member.logits(rows)
        count[rows] += 1
    return Groups.union([fold.validation for fold in plan.folds]), total / np.maximum(count, 1)


def _spread_as(scores: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    order, levels = np.argsort(scores), (np.arange(count) + 0.5) / count
    return np.interp(levels * weights.sum(), weights[order].cumsum(), scores[order])
