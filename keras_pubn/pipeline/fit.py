"""The one training path: from a plan to members, and from them to a calibrated model.

Validation rows choose: checkpoints, calibration, the threshold. Holdout rows only measure.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_pubn.estimates import metrics
from keras_pubn.estimates.calibration import Calibration, choose_threshold, fit_calibration
from keras_pubn.findings import Findings, merged
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.pipeline import checks
from keras_pubn.pipeline.plan import Plan
from keras_pubn.pipeline.result import Result
from keras_pubn.pipeline.self_training import self_train
from keras_pubn.pipeline.shares import Shares
from keras_pubn.pipeline.steps import Member, train_steps, validation_scores
from keras_pubn.progress import Progress
from keras_pubn.roles import Groups
from keras_pubn.scoring.scorer import Scorer


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    members: list[Member]
    scorer: Scorer
    holdout: Groups  # probabilities, each from a member that has not seen the row
    blank_logits: np.ndarray  # raw, for `plan.task.blank`
    result: Result


def fit(plan: Plan, checkpoints: Checkpoints, progress: Progress) -> Outcome:
    return assess(plan, train(plan, checkpoints, progress))


def train(
    plan: Plan,
    checkpoints: Checkpoints,
    progress: Progress,
    sigma_rates: Sequence[float] = (),
    stop_epoch: int | None = None,
) -> list[Member]:
    """A search passes rates for the first step to choose from, and may pause the second."""
    learner = replace(plan.network_learner(checkpoints), stop_epoch=stop_epoch)
    for_sigma = [learner.with_sigma_rate(rate) for rate in sigma_rates]
    members = train_steps(plan.course, learner, progress, for_sigma)
    return self_train(plan.course, learner, members, progress)


def validation_risk(plan: Plan, members: list[Member]) -> float:
    return metrics.sigmoid_risk(validation_scores(members), plan.shares.prior.value)


def assess(plan: Plan, members: list[Member]) -> Outcome:
    task, config, prior = plan.task, plan.config, plan.shares.prior
    calibration, about_threshold = _calibrate(plan, members)
    scorer = _assemble(plan, members, calibration)
    blank = np.concatenate([scorer.raw_logits(c) for c in plan.rows.store.chunks(task.blank)])

    unseen = _mean_logits(members, [member.fold.holdout for member in members], task.size)
    holdout = Groups.union([fold.holdout for fold in plan.folds]).pick(unseen)
    probabilities, threshold = holdout.map(calibration.probabilities), calibration.threshold
    estimated = metrics.estimate(probabilities, threshold, prior)
    result = Result(
        method=config.method,
        recipe=config.recipe,
        sampling=task.sampling,
        counts=task.counts,
        prior=prior,
        rho=plan.shares.rho,
        eta=[member.eta for member in members if member.eta is not None],
        refined=members[0].refined,
        threshold=threshold,
        flagged=int(calibration.flags(blank).sum()),
        validation_risk=validation_risk(plan, members),
        estimated=estimated,
        estimated_blank=metrics.estimate_rates(
            probabilities, threshold, prior, task.labeled_shares()
        ),
        baselines=_compare(plan.shares, replace(calibration, threshold=0.5).flags(unseen)),
        findings=merged(
            plan.findings,
            about_threshold,
            checks.check_scores(holdout.map(calibration.flags), prior, estimated),
            checks.check_predictions(calibration.flags(blank), prior.value, threshold),
        ),
    )
    return Outcome(plan, members, scorer, probabilities, blank, result)


def _calibrate(plan: Plan, members: list[Member]) -> tuple[Calibration, Findings]:
    task, config, prior = plan.task, plan.config, plan.shares.prior.value
    parts = [member.fold.validation for member in members]
    scores = Groups.union(parts).pick(_mean_logits(members, parts, task.size))
    calibration = fit_calibration(scores, prior, task.pooled) if config.calibrate else Calibration()
    probabilities = scores.map(calibration.probabilities)
    threshold, findings = choose_threshold(config.threshold, probabilities, prior)
    return replace(calibration, threshold=threshold), findings


def _mean_logits(members: list[Member], parts: list[Groups], size: int) -> np.ndarray:
    """For each row, the mean logit of the members whose part holds it."""
    total, count = np.zeros(size, "float32"), np.zeros(size, "int8")
    for member, part in zip(members, parts, strict=True):
        rows = part.rows()
        total[rows] += member.logits(rows)
        count[rows] += 1
    return total / np.maximum(count, 1)


def _assemble(plan: Plan, members: list[Member], calibration: Calibration) -> Scorer:
    voters = [voter.as_layer() for member in members for voter in member.voters]
    first_steps = [m.steps["sigma"].as_layer() for m in members if "sigma" in m.steps]
    return Scorer(plan.rows.preprocessor, voters, len(members[0].voters), first_steps, calibration)


def _compare(shares: Shares, flags: np.ndarray) -> dict[str, Any]:
    """Each baseline's estimated error, and ours less theirs on the same rows."""
    if shares.baselines.rows is None:
        return {}
    ours, prior = shares.baselines.rows.pick(flags), shares.prior
    comparisons = {}
    for name, theirs in shares.baselines.flags.items():
        difference = metrics.error_difference(ours, theirs, prior.value)
        verdict = (
            "better" if difference["high"] < 0 else "worse" if difference["low"] > 0 else "unclear"
        )
        error = metrics.estimate(theirs.map(lambda f: f.astype(float)), 0.5, prior)["error"]
        comparisons[name] = {"error": error, "difference": difference, "verdict": verdict}
    return comparisons
