"""What can be said of trained models without true labels: the count, the list and the quality.

No holdout row has influenced its own score, or the threshold that it is held against.
Only the calibration's two numbers are shared between folds.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_pubn.config import Config
from keras_pubn.data.splits import held_out
from keras_pubn.data.task import Task
from keras_pubn.estimates import metrics, stakes
from keras_pubn.estimates.calibration import Calibration, doubted_labels
from keras_pubn.estimates.counts import RateDraws, Remaining, count_left, is_narrow
from keras_pubn.estimates.learned_prior import MECHANISMS
from keras_pubn.estimates.posterior import Posterior
from keras_pubn.estimates.proportions import Z_90, Proportion
from keras_pubn.findings import Findings, merged
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED, EffectiveSize, Groups, subsample_groups
from keras_pubn.training import checks
from keras_pubn.training.baselines import compare
from keras_pubn.training.blend import Blended, Models, blend
from keras_pubn.training.calibrating import calibrate
from keras_pubn.training.first_stage import evidence_of
from keras_pubn.training.plan import Plan
from keras_pubn.training.priors import SCAR
from keras_pubn.training.result import Result
from keras_pubn.training.steps import Member


@dataclass(frozen=True)
class Assessment:
    """Trained models, and all that was estimated of them.

    Attributes:
        config: with every setting filled in.
        members: the network of each fold.
        holdout_rows: the rows that measure the quality.
        holdout: their probabilities, each from models that have not seen the row.
        logits: of every row, before calibration.
        rates: the posterior along the list, which a review goes on to update.
        left: the positives among `task.undecided`, and each such row's probability.
        order: of the ranked list, as positions among those rows.
        doubted: the rows whose label is doubted, and the probability of the other label.
    """

    task: Task
    config: Config
    members: list[Member]
    blended: Blended
    calibration: Calibration
    holdout_rows: Groups
    holdout: Groups
    logits: np.ndarray
    rates: RateDraws
    left: Remaining
    order: np.ndarray
    doubted: tuple[np.ndarray, np.ndarray]
    result: Result


def assess(plan: Plan, models: Models) -> Assessment:
    """Blend and calibrate the models, count the positives left, and estimate the quality."""
    task, config, priors = plan.task, plan.config, plan.priors
    blended = blend(plan, models, np.arange(task.size))
    out_of_fold, logits = blended.out_of_fold, blended.out_of_fold.copy()
    logits[task.undecided] = ranking = blended.for_ranking(task.undecided)
    held = held_out(plan.folds)
    effective_size = task.effective_size(held.positive, held.unlabeled)

    rates = _rates(plan, held, out_of_fold)
    left, prior = _count(task, rates, logits, priors.prior)
    expected = left.probabilities * (1 if task.values is None else task.values[task.undecided])
    order = np.lexsort([-ranking, -expected])

    calibrated = calibrate(plan, models, out_of_fold, logits, left.probabilities, prior.value)
    calibration = calibrated.calibration
    holdout, flags = calibrated.holdout.map(calibration.probabilities), calibration.flags(ranking)
    of_undecided = left.quality(flags)
    size = (
        effective_size
        if priors.assumes_scar
        else _cap_effective_size(of_undecided["recall"], effective_size, held)
    )
    estimated = metrics.estimate(holdout, calibration.threshold, prior, size)

    is_found = priors.labeled_by == "found"
    unlabeled = out_of_fold[task.without_labeled(held.unlabeled)]
    leak = checks.check_separation(
        out_of_fold[held.positive], unlabeled, task.pooled, effective_size[0]
    )
    expects_flags = task.answers is None or flags.any()  # A review may have found them all.
    doubted = _doubted(plan, out_of_fold)
    result = Result(
        method=config.method,
        trained_by=plan.trained_by,
        recipe=config.recipe,
        sampling=task.sampling,
        counts=task.counts,
        answers=0 if task.answers is None else int((task.answers != UNLABELED).sum()),
        clusters=None if task.clusters is None else len(np.unique(task.clusters)),
        labeled_by={
            "value": priors.labeled_by,
            "source": "given" if config.labeled_by or priors.assumes_scar else "estimated",
            "ways": {name: round(p, 3) for name, p in priors.mechanisms.items()},
        },
        prior=prior,
        rho=priors.rho,
        learners=dict(blended.weights),
        eta=[member.eta for member in models.members if member.eta is not None],
        refined=models.members[0].refined if models.members else None,
        threshold=calibration.threshold,
        flagged=int(flags.sum()),
        validation_risk=metrics.sigmoid_risk(calibrated.validation, prior.value),
        remaining=left.remaining,
        top=left.top(order.argsort()),
        **_value_and_levels(task, config, left, order, flags),
        doubted=len(doubted[0]),
        measured_on=plan.measured_on,
        estimated=estimated,
        estimated_blank=of_undecided,
        baselines=compare(
            priors.baselines, out_of_fold, calibration, prior, effective_size, is_found
        ),
        findings=merged(
            plan.findings,
            calibrated.findings,
            checks.check_narrow(prior),
            leak if is_found else (),
            checks.check_keywords(blended.weights),
            checks.check_scores(
                calibrated.holdout.map(calibration.flags), prior, estimated, effective_size
            ),
            checks.check_predictions(flags, prior.value, calibration.threshold)
            if expects_flags
            else (),
        ),
    )
    return Assessment(
        task=task,
        config=config,
        members=models.members,
        blended=blended,
        calibration=calibration,
        holdout_rows=held,
        holdout=holdout,
        logits=logits,
        rates=rates,
        left=left,
        order=order,
        doubted=doubted,
        result=result,
    )


def _rates(plan: Plan, held: Groups, out_of_fold: np.ndarray) -> RateDraws:
    task, priors = plan.task, plan.priors
    if plan.first_stage and priors.posterior and plan.measured_on == "folds":
        return priors.posterior.rates()
    # These scores may rank far better or worse than the first stage's, so the curve is their own.
    rows = subsample_groups(held._replace(unlabeled=task.without_labeled(held.unlabeled)))
    evidence = evidence_of(task, rows, rows.pick(out_of_fold))
    share = task.unlabeled_share_of(priors.prior.value)
    bounds = (0, 1) if priors.posterior else (share, share)
    own = Posterior(evidence, SCAR if priors.assumes_scar else MECHANISMS, bounds)
    return own.rates(share_from=priors.posterior)


def _count(
    task: Task, rates: RateDraws, logits: np.ndarray, prior: Proportion
) -> tuple[Remaining, Proportion]:
    """Count the positives left. Returns them, and π as that count has it."""
    listed, population = task.unlabeled_rows, len(task.groups.unlabeled)
    known = len(task.answered_positive) + (len(task.groups.positive) if task.pooled else 0)
    audited = None
    if prior.source == "audit":
        count = prior.times(population).plus(-known).within(0, len(task.undecided))
        audited = {"value": count.value, "low": count.low, "high": count.high}
    answers = np.full(len(listed), UNLABELED) if task.answers is None else task.answers[listed]
    later, by_hand = (
        None if own is None else own[listed] for own in (task.added_later, task.hand_picked)
    )
    at_random = np.isin(listed, task.random_rows)
    left = count_left(rates, logits[listed], answers, at_random, audited, later, by_hand)
    if prior.source == "estimated" and (task.pooled or task.answers is not None):
        prior = Proportion.of(left.remaining).plus(known).times(1 / population)
        prior = replace(prior, upper_bound_only=not is_narrow(left.remaining))
    return left, prior


def _value_and_levels(
    task: Task, config: Config, left: Remaining, order: np.ndarray, flags: np.ndarray
) -> dict[str, Any]:
    """The figures of --value, --cost and --by."""
    found: dict[str, Any] = dict.fromkeys(("value", "cost", "by"))
    values = None if task.values is None else task.values[task.undecided]
    positives = (task.counts["positive"] + len(task.answered_positive)) * left.effective_size
    if values is not None:
        in_all = left.total(values, positives)
        top = left.total(values * (order.argsort() < 100), positives)
        found["value"] = {"column": config.value, "left": in_all, "top_100": top}
    if config.cost:
        each = np.ones(len(flags)) if values is None else values
        found["cost"] = stakes.what_pays(left, each, config.cost, positives)
    if task.segments is not None:
        levels = stakes.by_level(left, task.segments[task.undecided], flags, values, positives)
        found["by"] = {"column": config.by, "levels": levels}
    return found


def _cap_effective_size(
    recall: metrics.Interval, effective_size: EffectiveSize, held: Groups
) -> EffectiveSize:
    """Shrink P's effective size until its recall is as unsure as that of the unlabeled rows."""
    variance = ((recall["high"] - recall["low"]) / (2 * Z_90)) ** 2 + 1e-9
    as_many = max(recall["value"] * (1 - recall["value"]), 0.1) / variance
    return effective_size._replace(
        positive=min(effective_size.positive, as_many / len(held.positive))
    )


def _doubted(plan: Plan, out_of_fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels and answers are calibrated apart, since their shares of positives differ so much."""
    task, found = plan.task, [(np.empty(0, int), np.empty(0))]
    known = task.labels_with_answers(task.labels)
    supervised = plan.first_stage and plan.first_stage.supervised
    for is_answer in (False, True):
        rows = np.flatnonzero((known != UNLABELED) & ((task.labels == UNLABELED) == is_answer))
        if NEGATIVE in known[rows]:
            scores = supervised.scores(rows) if supervised and not is_answer else out_of_fold[rows]
            at, doubts = doubted_labels(scores, known[rows] == POSITIVE)
            found.append((rows[at], doubts))
    rows, doubts = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-doubts, kind="stable")
    return rows[order], doubts[order]


def with_group_split_quality(own: Assessment, unrelated: Assessment) -> Assessment:
    """Take the quality from a training that kept relatives together. The intervals span both."""
    estimated = {}
    for name, apart in unrelated.result.estimated.items():
        usual = own.result.estimated[name]
        ends = {"low": min(usual["low"], apart["low"]), "high": max(usual["high"], apart["high"])}
        estimated[name] = apart | ends
    result = replace(own.result, measured_on=unrelated.result.measured_on, estimated=estimated)
    return replace(own, holdout=unrelated.holdout, result=result)


def with_time_split_quality(own: Assessment, earlier: Assessment) -> Assessment:
    """Take the quality that a model of the earlier rows had on the latest ones."""
    task, held, late = own.task, earlier.holdout_rows, earlier.holdout
    threshold, prior, labeled = earlier.result.threshold, own.result.prior, (0.0, 0.0)
    effective_size = task.effective_size(held.positive, held.unlabeled)
    about_labels: Findings = ()
    if task.pooled:
        size = len(held.unlabeled)
        labeled = (len(held.positive) / size, len(held.negative) / size)
        change = labeled[0] / task.labeled_shares()[0]
        # More or fewer labels may mean more or fewer positives, or only more or less labeling.
        prior = replace(prior, low=prior.low * min(change, 1), high=prior.high * max(change, 1))
        prior = prior.within(labeled[0], 0.99 - labeled[1])
        about_labels = tuple(checks.check_latest_labels(change, len(held.positive)))
    estimated = metrics.estimate(late, threshold, prior, effective_size)
    stale = {"few_positives", "no_signal"}
    again = checks.check_scores(
        late.map(lambda p: p >= threshold), prior, estimated, effective_size
    )
    result = replace(
        own.result,
        measured_on=earlier.result.measured_on,
        estimated=estimated,
        estimated_blank=metrics.estimate_rates(late, threshold, prior, labeled, effective_size),
        baselines={**own.result.baselines, **earlier.result.baselines},
        findings=merged(
            [finding for finding in own.result.findings if finding.code not in stale],
            [finding for finding in again if finding.code in stale],
            about_labels,
        ),
    )
    return replace(own, holdout=late, result=result)
