"""From trained models to the one that is saved, and to what can be said of it.

No row that measures has had a say in its own score. Only the calibration's two numbers and the
threshold are shared between folds.
"""

from dataclasses import dataclass, replace

import numpy as np

from keras_pubn.estimates import counts, metrics
from keras_pubn.estimates.calibration import Calibration, choose_threshold, fit_calibration
from keras_pubn.estimates.chances import chances_adding_up, fit_chances
from keras_pubn.estimates.priors import Share
from keras_pubn.estimates.shapes import Shapes
from keras_pubn.findings import Findings, merged
from keras_pubn.pipeline import checks
from keras_pubn.pipeline.baselines import compare
from keras_pubn.pipeline.blend import Blended, Models, Networks, blend, choosing_rows
from keras_pubn.pipeline.plan import Plan
from keras_pubn.pipeline.result import Result
from keras_pubn.pipeline.steps import Member
from keras_pubn.roles import Groups
from keras_pubn.scoring.scorer import Scorer


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    members: list[Member]  # the networks
    scorer: Scorer
    holdout: Groups  # probabilities, each from models that have not seen the row
    blank_logits: np.ndarray  # raw, for `plan.task.blank`
    chances: np.ndarray  # for the same rows. They add up to `result.remaining`.
    result: Result


def assess(plan: Plan, models: Models) -> Outcome:
    task, config, prior = plan.task, plan.config, plan.shares.prior
    blended = blend(task, plan.folds, models, prior.value, np.arange(task.size))
    validated, validation = _validation_logits(plan, models, blended)
    calibration, about_threshold = _calibrate(plan, validated, validation)
    scorer = _assemble(plan, models.members, blended, calibration)
    blank = blended.listed(task.blank)

    held = Groups.union([fold.holdout for fold in plan.folds])
    holdout, worth = held.pick(blended.unseen), task.worth(held.positive, held.unlabeled)
    probabilities, threshold = holdout.map(calibration.probabilities), calibration.threshold
    estimated = metrics.estimate(probabilities, threshold, prior, worth)
    others = blended.unseen[task.without_labeled(held.unlabeled)]
    curve = fit_chances(holdout.positive, others, task.hidden_share(prior.value) * len(others))
    remaining = plan.remaining
    chances = chances_adding_up(curve.logits(blank), remaining.value)
    answered = np.setdiff1d(task.without_labeled(task.groups.unlabeled), task.blank)
    ranked = counts.Ranked(blank, chances, blended.unseen[answered], blended.unseen[task.found])
    shapes = Shapes(holdout.positive, others, worth)
    flags = calibration.flags(blank)
    expects_flags = task.answers is None or flags.any()  # A review may have found them all.
    result = Result(
        method=config.method,
        recipe=config.recipe,
        sampling=task.sampling,
        counts=task.counts,
        clusters=None if task.clusters is None else len(np.unique(task.clusters)),
        prior=prior,
        rho=plan.shares.rho,
        learners=dict(blended.shares),
        eta=[member.eta for member in models.members if member.eta is not None],
        refined=models.members[0].refined if models.members else None,
        threshold=threshold,
        flagged=int(flags.sum()),
        validation_risk=metrics.sigmoid_risk(validated.pick(validation), prior.value),
        remaining=remaining.as_interval(),
        top=counts.top(ranked, shapes, remaining, worth.unlabeled),
        measured_on="folds",
        estimated=estimated,
        estimated_blank=metrics.estimate_rates(
            probabilities, threshold, prior, task.labeled_shares(), worth
        ),
        baselines=compare(plan.shares.baselines, blended.unseen, calibration, prior, worth),
        findings=merged(
            plan.findings,
            about_threshold,
            checks.check_separation(holdout.positive, others, task.pooled, worth.positive),
            checks.check_keywords(blended.shares),
            checks.check_scores(holdout.map(calibration.flags), prior, estimated, worth),
            checks.check_predictions(flags, prior.value, threshold) if expects_flags else (),
        ),
    )
    return Outcome(plan, models.members, scorer, probabilities, blank, chances, result)


def measured_later(outcome: Outcome, of_earlier_rows: Outcome) -> Outcome:
    """`outcome`, with the quality that a model of earlier rows had on the latest ones."""
    plan, late = of_earlier_rows.plan, of_earlier_rows.holdout
    held, threshold = plan.folds[0].holdout, of_earlier_rows.result.threshold
    prior, labeled = plan.shares.prior, (0.0, 0.0)
    worth = plan.task.worth(held.positive, held.unlabeled)
    about_labels: Findings = ()
    if plan.task.pooled:
        size = len(held.unlabeled)
        labeled = (len(held.positive) / size, len(held.negative) / size)
        change = labeled[0] / plan.task.labeled_shares()[0]
        prior = _widened(prior, change).within(labeled[0], 0.99 - labeled[1])
        about_labels = tuple(checks.check_latest_labels(change, len(held.positive)))
    estimated = metrics.estimate(late, threshold, prior, worth)
    stale = {"few_positives", "no_signal"}
    again = checks.check_scores(late.map(lambda p: p >= threshold), prior, estimated, worth)
    result = replace(
        outcome.result,
        measured_on="latest rows",
        estimated=estimated,
        estimated_blank=metrics.estimate_rates(late, threshold, prior, labeled, worth),
        baselines={**outcome.result.baselines, **of_earlier_rows.result.baselines},
        findings=merged(
            [finding for finding in outcome.result.findings if finding.code not in stale],
            [finding for finding in again if finding.code in stale],
            about_labels,
        ),
    )
    return replace(outcome, holdout=late, result=result)


def _widened(prior: Share, by: float) -> Share:
    """More or fewer labels may mean more or fewer positives, or only more or less labeling."""
    return replace(prior, low=prior.low * min(by, 1), high=prior.high * max(by, 1))


def _validation_logits(plan: Plan, models: Models, blended: Blended) -> tuple[Groups, np.ndarray]:
    """The rows to calibrate on, and a logit for every row that is one of them."""
    if models.others:
        return choosing_rows(plan.folds), blended.unseen
    total, count = np.zeros(plan.task.size, "float32"), np.zeros(plan.task.size, "int8")
    for member in models.members:
        rows = member.fold.validation.rows()
        total[rows] += member.logits(rows)
        count[rows] += 1
    return Groups.union([fold.validation for fold in plan.folds]), total / np.maximum(count, 1)


def _calibrate(plan: Plan, rows: Groups, logits: np.ndarray) -> tuple[Calibration, Findings]:
    config, task, prior = plan.config, plan.task, plan.shares.prior.value
    calibration, blank = Calibration(), task.without_labeled(rows.unlabeled)
    if config.calibrate and len(blank):
        shares = (task.hidden_share(prior), task.blank_to_population(prior))
        calibration = fit_calibration(logits[rows.positive], logits[blank], *shares)
    probabilities = rows.pick(logits).map(calibration.probabilities)
    threshold, findings = choose_threshold(config.threshold, probabilities, prior)
    return replace(calibration, threshold=threshold), findings


def _assemble(
    plan: Plan, members: list[Member], blended: Blended, calibration: Calibration
) -> Scorer:
    others = [(model, w) for model, w in blended.models if not isinstance(model, Networks)]
    of_networks = sum(w for model, w in blended.models if isinstance(model, Networks))
    return Scorer(
        plan.rows.preprocessor,
        [voter.as_layer() for member in members for voter in member.voters],
        len(members[0].voters) if members else 1,
        [member.steps["sigma"].as_layer() for member in members if "sigma" in member.steps],
        calibration,
        [model.as_layer() for model, _ in others],
        [blended.shift, of_networks, *(weight for _, weight in others)],
    )
