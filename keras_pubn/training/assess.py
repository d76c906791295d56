"""From trained models to the one that is saved, and to what can be said of it.

No row that measures has had a say in its own score, or in the threshold that it is held against.
Only the calibration's two numbers are shared between folds.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from keras_pubn.data.sampling import some_of_each
from keras_pubn.estimates import metrics, stakes
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.estimates.counts import Left, Rates
from keras_pubn.estimates.doubts import doubted
from keras_pubn.estimates.posterior import Posterior
from keras_pubn.estimates.prior import MECHANISMS
from keras_pubn.estimates.shares import Proportion
from keras_pubn.findings import Findings, merged
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED, EffectiveSize, Groups
from keras_pubn.scoring.scorer import Scorer
from keras_pubn.training import checks, counting
from keras_pubn.training.baselines import compare
from keras_pubn.training.blend import Blended, Models, Networks, blend
from keras_pubn.training.calibrating import calibrate
from keras_pubn.training.plan import Plan
from keras_pubn.training.result import Result
from keras_pubn.training.shares import FAIR, evidence_of
from keras_pubn.training.steps import Member


class Doubted(NamedTuple):
    rows: np.ndarray
    doubts: np.ndarray  # the model's chance of the other label


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    members: list[Member]  # the networks
    scorer: Scorer
    holdout: Groups  # probabilities, each from models that have not seen the row
    logits: np.ndarray  # raw, for every row
    rates: Rates
    left: Left  # among `plan.task.undecided`
    order: np.ndarray  # of the work list, as positions among those rows
    doubted: Doubted
    result: Result

    @property
    def blank_logits(self) -> np.ndarray:
        return self.logits[self.plan.task.undecided]

    @property
    def chances(self) -> np.ndarray:
        """Of the blank rows. They add up to `result.remaining`."""
        return self.left.chances


def assess(plan: Plan, models: Models) -> Outcome:
    task, config, shares = plan.task, plan.config, plan.shares
    blended = blend(task, plan.folds, models, shares.prior.value, np.arange(task.size))
    logits = blended.unseen.copy()
    logits[task.undecided] = blank = blended.listed(task.undecided)
    held = Groups.union([fold.holdout for fold in plan.folds])
    worth = task.worth(held.positive, held.unlabeled)
    rates = _rates(plan, held, blended.unseen)
    left, prior = counting.left(task, rates, logits, shares.prior), shares.prior
    if prior.source == "estimated" and (task.pooled or task.answers is not None):
        prior = counting.prior_of(task, left.remaining)

    is_found = shares.labeled_by == "found"
    calibrated = calibrate(plan, models, blended.unseen, logits, left, prior.value)
    calibration, holdout = calibrated.calibration, calibrated.holdout
    threshold = calibration.threshold
    probabilities, flags = holdout.map(calibration.probabilities), calibration.flags(blank)
    of_blank = left.quality(flags)
    of_all = worth if shares.mechanisms == FAIR else _as_unsure(worth, of_blank, held)
    estimated = metrics.estimate(probabilities, threshold, prior, of_all)
    others = blended.unseen[task.without_labeled(held.unlabeled)]
    separated = checks.check_separation(
        blended.unseen[held.positive], others, task.pooled, worth.positive
    )
    expects_flags = task.answers is None or flags.any()  # A review may have found them all.
    doubted = _doubted(plan, blended.unseen)
    at_stake = left.chances * (1 if task.values is None else task.values[task.undecided])
    order = np.lexsort([-blank, -at_stake])
    result = Result(
        method=config.method,
        trained_by=plan.trained_by,
        recipe=config.recipe,
        sampling=task.sampling,
        counts=task.counts,
        answers=0 if task.answers is None else int((task.answers != UNLABELED).sum()),
        clusters=None if task.clusters is None else len(np.unique(task.clusters)),
        labeled_by=shares.describe(bool(config.labeled_by)),
        prior=prior,
        rho=shares.rho,
        learners=dict(blended.shares),
        eta=[member.eta for member in models.members if member.eta is not None],
        refined=models.members[0].refined if models.members else None,
        threshold=threshold,
        flagged=int(flags.sum()),
        validation_risk=metrics.sigmoid_risk(calibrated.validation, prior.value),
        remaining=left.remaining,
        top=left.top(order.argsort()),
        **_stakes(plan, left, order, flags),
        doubted=len(doubted.rows),
        measured_on="folds",
        estimated=estimated,
        estimated_blank=of_blank,
        baselines=compare(shares.baselines, blended.unseen, calibration, prior, worth, is_found),
        findings=merged(
            plan.findings,
            calibrated.findings,
            checks.check_narrow(prior),
            separated if is_found else (),
            checks.check_keywords(blended.shares),
            checks.check_scores(holdout.map(calibration.flags), prior, estimated, worth),
            checks.check_predictions(flags, prior.value, threshold) if expects_flags else (),
        ),
    )
    scorer = _assemble(plan, models.members, blended, calibration)
    return Outcome(
        plan, models.members, scorer, probabilities, logits, rates, left, order, doubted, result
    )


def _rates(plan: Plan, held: Groups, unseen: np.ndarray) -> Rates:
    task, posterior = plan.task, plan.shares.posterior
    if plan.look and posterior and not plan.only_measures:
        return posterior.rates()
    # These scores may rank far better or worse than the first stage's, so the curve is their own.
    rows = some_of_each(held._replace(unlabeled=task.without_labeled(held.unlabeled)))
    evidence, share = evidence_of(task, rows, rows.pick(unseen)), plan.blank_share
    if posterior:
        mechanisms = FAIR if plan.shares.mechanisms == FAIR else MECHANISMS
        return Posterior.of(evidence, mechanisms).rates(total=posterior)
    return Posterior.of(evidence, FAIR, (share, share)).rates()


def _stakes(plan: Plan, left: Left, order: np.ndarray, flags: np.ndarray) -> dict[str, Any]:
    task, config = plan.task, plan.config
    found: dict[str, Any] = dict.fromkeys(("value", "cost", "by"))
    values = None if task.values is None else task.values[task.undecided]
    positives = (task.counts["positive"] + len(task.found)) * left.worth
    if values is not None:
        in_all, top = (
            left.total(own, positives) for own in (values, values * (order.argsort() < 100))
        )
        found["value"] = {"column": config.value, "left": in_all, "top_100": top}
    if config.cost:
        each = np.ones(len(flags)) if values is None else values
        found["cost"] = stakes.what_pays(left, each, config.cost, positives)
    if task.levels is not None:
        levels = stakes.by_level(left, task.levels[task.undecided], flags, values, positives)
        found["by"] = {"column": config.by, "levels": levels}
    return found


def _as_unsure(
    worth: EffectiveSize, of_blank: dict[str, metrics.Interval], held: Groups
) -> EffectiveSize:
    """What the positives count for, if the recall of all is no surer than that of the blank."""
    recall = of_blank["recall"]
    variance = ((recall["high"] - recall["low"]) / 3.29) ** 2 + 1e-9
    as_many = max(recall["value"] * (1 - recall["value"]), 0.1) / variance
    return worth._replace(positive=min(worth.positive, as_many / len(held.positive)))


def _doubted(plan: Plan, unseen: np.ndarray) -> Doubted:
    labels = plan.task.answered(plan.task.labels)
    if plan.config.dataset or NEGATIVE not in labels:
        return Doubted(np.empty(0, int), np.empty(0))
    rows, between = np.flatnonzero(labels != UNLABELED), plan.look and plan.look.between
    at, doubts = doubted(
        between.scores(rows) if between else unseen[rows], labels[rows] == POSITIVE
    )
    return Doubted(rows[at], doubts)


def measured_apart(outcome: Outcome, of_unrelated_rows: Outcome) -> Outcome:
    """`outcome`, with the quality on rows that have no relatives, and intervals that span both."""
    estimated = {}
    for name, apart in of_unrelated_rows.result.estimated.items():
        own = outcome.result.estimated[name]
        ends = {"low": min(own["low"], apart["low"]), "high": max(own["high"], apart["high"])}
        estimated[name] = apart | ends
    result = replace(outcome.result, measured_on="unrelated rows", estimated=estimated)
    return replace(outcome, holdout=of_unrelated_rows.holdout, result=result)


def measured_later(outcome: Outcome, of_earlier_rows: Outcome) -> Outcome:
    """`outcome`, with the quality that a model of earlier rows had on the latest ones."""
    plan, late = of_earlier_rows.plan, of_earlier_rows.holdout
    held, threshold = plan.folds[0].holdout, of_earlier_rows.result.threshold
    prior, labeled = outcome.result.prior, (0.0, 0.0)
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


def _widened(prior: Proportion, by: float) -> Proportion:
    """More or fewer labels may mean more or fewer positives, or only more or less labeling."""
    return replace(prior, low=prior.low * min(by, 1), high=prior.high * max(by, 1))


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
