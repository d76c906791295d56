"""A run's calibration and threshold, and the held-out scores on which to measure them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from keras_pubn.data.splits import held_out, is_cross_fitted
from keras_pubn.estimates.calibration import (
    Calibration,
    choose_threshold,
    fit_calibration,
    fit_logistic,
)
from keras_pubn.findings import Findings
from keras_pubn.groups import Groups, subsample
from keras_pubn.training.blend import Models, selection_rows
from keras_pubn.training.plan import Plan

_MOST_ROWS = 100_000


@dataclass(frozen=True)
class Calibrated:
    """A calibration, and raw logits to choose and to measure on, whose P is a fair sample."""

    calibration: Calibration
    validation: Groups
    holdout: Groups
    findings: Findings


def calibrate(
    plan: Plan,
    models: Models,
    out_of_fold: np.ndarray,
    listed: np.ndarray,
    undecided: np.ndarray,
    prior: float,
) -> Calibrated:
    """Fit the calibration and choose the threshold.

    Args:
        out_of_fold: each row's out-of-fold logit.
        listed: the same, but following the ranked list's order.
        undecided: the posterior probability of each undecided row.
        prior: π.
    """
    task, config = plan.task, plan.config
    posterior = np.zeros(task.size)
    posterior[task.groups.positive] = posterior[task.answered_positive] = 1
    posterior[task.undecided] = undecided
    is_fair = plan.priors.mechanisms["fair"] > 0.5 and task.answers is None

    def scores_of(rows: Groups, logits: np.ndarray) -> Groups:
        """Where the labeled positives are no fair sample, the posterior's stand in for them."""
        own = rows.pick(logits)
        if is_fair:
            return own
        fair = _weighted_quantiles(own.unlabeled, posterior[rows.unlabeled], len(rows.positive))
        return own._replace(positive=fair)

    rows, logits = _validation_logits(plan, models, out_of_fold)
    if not config.calibrate and not plan.supervised_weight:
        calibration = Calibration()
    elif plan.priors.assumes_scar and task.answers is None:
        shares = task.unlabeled_share_of(prior), task.population_logit_offset(prior)
        unlabeled = task.without_labeled(rows.unlabeled)
        calibration = fit_calibration(logits[rows.positive], logits[unlabeled], *shares)
    else:
        population = subsample(task.groups.unlabeled, _MOST_ROWS)
        calibration = fit_logistic(listed[population], posterior[population])

    def threshold_on(some_rows: Groups) -> tuple[float, Findings]:
        probabilities = scores_of(some_rows, logits).map(calibration.probabilities)
        return choose_threshold(config.threshold, probabilities, prior)

    (threshold, findings), measured = threshold_on(rows), out_of_fold.copy()
    if isinstance(config.threshold, str) and is_cross_fitted(plan.folds):
        # A threshold looks too good on the rows that chose it, so each fold gets the others'.
        for fold in plan.folds:
            own = fold.holdout.rows()
            theirs, _ = threshold_on(Groups(*(np.setdiff1d(group, own) for group in rows)))
            measured[own] += (logit(threshold) - logit(theirs)) / calibration.slope
    held = held_out(plan.folds)
    calibration = replace(calibration, threshold=threshold)
    return Calibrated(calibration, scores_of(rows, logits), scores_of(held, measured), findings)


def _validation_logits(
    plan: Plan, models: Models, out_of_fold: np.ndarray
) -> tuple[Groups, np.ndarray]:
    """The rows to choose on, and a logit for every row that is one of them."""
    if models.others:
        return selection_rows(plan.folds), out_of_fold
    total, count = np.zeros(plan.task.size, "float32"), np.zeros(plan.task.size, "int8")
    for member in models.members:
        rows = member.fold.validation.rows()
        total[rows] += member.logits(rows)
        count[rows] += 1
    return Groups.union([fold.validation for fold in plan.folds]), total / np.maximum(count, 1)


def _weighted_quantiles(scores: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    order, levels = np.argsort(scores), (np.arange(count) + 0.5) / count
    return np.interp(levels * weights.sum(), weights[order].cumsum(), scores[order])
