"""From trained members to a calibrated model and an honest account of it.

Validation rows choose: checkpoints, calibration, the threshold. Holdout rows only measure.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_pubn import checks, metrics
from keras_pubn.calibration import Calibration, choose_threshold, fit_calibration
from keras_pubn.checkpoint import Checkpoints, Weights
from keras_pubn.data.groups import Groups
from keras_pubn.monitor import Monitor
from keras_pubn.preparation import Prepared
from keras_pubn.runtime import building
from keras_pubn.scorer import Scorer
from keras_pubn.training import Learner, Member


@dataclass(frozen=True)
class Outcome:
    prepared: Prepared
    members: list[Member]
    scorer: Scorer
    holdout: Groups  # probabilities
    blank_logits: np.ndarray  # raw, for `task.blank`
    result: dict[str, Any]


def fit(prepared: Prepared, strategy: Any, checkpoints: Checkpoints, monitor: Monitor) -> Outcome:
    """The one training path of the command, the estimator and the search."""
    task, config, prior = prepared.task, prepared.config, prepared.prior
    learner = prepared.learner(strategy, checkpoints, monitor)
    members = learner.train(prepared.folds)

    calibration = _calibrate(prepared, learner, members)
    scorer = _assemble(prepared, members, calibration)
    blank = np.concatenate(
        [scorer.raw_logits(chunk) for chunk in prepared.store.chunks(task.blank)]
    )

    unseen = _holdout_logits(learner, members, task.size)
    holdout = Groups.union([fold.holdout for fold in prepared.folds]).pick(unseen)
    probabilities = holdout.map(calibration.probabilities)
    estimated = metrics.estimate(probabilities, calibration.threshold, prior)
    checks.check_scores(task.findings, holdout.map(calibration.flags), prior, estimated)
    checks.check_predictions(
        task.findings, calibration.flags(blank), prior.value, calibration.threshold
    )
    result = {
        "method": config.method,
        "recipe": config.recipe,
        "sampling": task.sampling,
        "counts": task.counts,
        "prior": asdict(prior),
        "rho": asdict(prepared.rho),
        "eta": [member.eta for member in members if member.eta is not None],
        "refined": members[0].refined,
        "threshold": calibration.threshold,
        "flagged": int(calibration.flags(blank).sum()),
        "validation_risk": learner.validation_risk(members),
        "estimated": estimated,
        "estimated_blank": metrics.estimate_rates(
            probabilities, calibration.threshold, prior, task.labeled_shares()
        ),
        "baselines": _compare(prepared, replace(calibration, threshold=0.5).flags(unseen)),
    }
    return Outcome(prepared, members, scorer, probabilities, blank, result)


def _calibrate(prepared: Prepared, learner: Learner, members: list[Member]) -> Calibration:
    task, config, prior = prepared.task, prepared.config, prepared.prior.value
    logits = _mean_logits(learner, members, [m.fold.validation for m in members], task.size)
    scores = Groups.union([member.fold.validation for member in members]).pick(logits)
    calibration = fit_calibration(scores, prior, task.pooled) if config.calibrate else Calibration()
    probabilities = scores.map(calibration.probabilities)
    return replace(
        calibration,
        threshold=choose_threshold(config.threshold, probabilities, prior, task.findings),
    )


def _holdout_logits(learner: Learner, members: list[Member], size: int) -> np.ndarray:
    return _mean_logits(learner, members, [member.fold.holdout for member in members], size)


def _mean_logits(
    learner: Learner, members: list[Member], parts: list[Groups], size: int
) -> np.ndarray:
    """For each row, the mean logit of the members whose part holds it."""
    total, count = np.zeros(size, "float32"), np.zeros(size, "int8")
    for member, part in zip(members, parts, strict=True):
        rows = part.rows()
        total[rows] += learner.logits(member, rows)
        count[rows] += 1
    return total / np.maximum(count, 1)


def _assemble(prepared: Prepared, members: list[Member], calibration: Calibration) -> Scorer:
    """New float32 networks, free of the strategy and the precision that trained them."""

    def network(weights: Weights) -> keras.Model:
        with building(0):
            model = prepared.build_network()
        model.set_weights(weights)
        return model

    voters = [network(weights) for member in members for weights in member.voters]
    first_steps = [network(member.sigma_weights) for member in members if member.sigma_weights]
    return Scorer(prepared.preprocessor, voters, len(members[0].voters), first_steps, calibration)


def _compare(prepared: Prepared, flags: np.ndarray) -> dict[str, Any]:
    """Each baseline's estimated error, and ours less theirs on the same rows."""
    if prepared.baseline_rows is None:
        return {}
    ours, prior = prepared.baseline_rows.pick(flags), prepared.prior
    comparisons = {}
    for name, theirs in prepared.baselines.items():
        difference = metrics.error_difference(ours, theirs, prior.value)
        verdict = (
            "better" if difference["high"] < 0 else "worse" if difference["low"] > 0 else "unclear"
        )
        error = metrics.estimate(theirs.map(lambda f: f.astype(float)), 0.5, prior)["error"]
        comparisons[name] = {"error": error, "difference": difference, "verdict": verdict}
    return comparisons
