"""The one training path: from a plan to models, and from them to an outcome."""

from collections.abc import Sequence
from dataclasses import replace

from keras_pubn.findings import merged, warning
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.pipeline.assess import Outcome, assess, measured_later
from keras_pubn.pipeline.blend import Models
from keras_pubn.pipeline.crossing import Ranking
from keras_pubn.pipeline.plan import Plan
from keras_pubn.pipeline.self_training import self_train
from keras_pubn.pipeline.steps import Member, train_steps
from keras_pubn.progress import Progress

__all__ = ["Outcome", "fit", "train", "train_networks", "train_quick"]

_TIME_UNUSED = warning(
    "time_unused",
    "No cut in time leaves enough labeled positives both before and after it. So quality was "
    "measured on rows of all times, and may be lower on new ones.",
)


def fit(plan: Plan, checkpoints: Checkpoints, progress: Progress) -> Outcome:
    outcome = assess(plan, train(plan, checkpoints, progress))
    if plan.task.times is None:
        return outcome
    if (earlier := plan.before_latest_rows(progress)) is None:
        findings = merged(outcome.result.findings, [_TIME_UNUSED])
        return replace(outcome, result=replace(outcome.result, findings=findings))
    progress.say("Training on the earlier rows alone, to measure on the latest ones.")
    apart = replace(checkpoints, folder=checkpoints.folder and checkpoints.folder / "earlier")
    return measured_later(outcome, fit(earlier, apart, progress.fleeting()))


def train(plan: Plan, checkpoints: Checkpoints, progress: Progress) -> Models:
    quick = train_quick(plan, progress)
    return replace(quick, members=train_networks(plan, checkpoints, progress))


def train_networks(
    plan: Plan,
    checkpoints: Checkpoints,
    progress: Progress,
    sigma_rates: Sequence[float] = (),
    stop_epoch: int | None = None,
) -> list[Member]:
    """A search passes rates for the first step to choose from, and may pause the second."""
    if "network" not in plan.learners:
        return []
    learner = replace(plan.network_learner(checkpoints), stop_epoch=stop_epoch)
    for_sigma = [learner.with_sigma_rate(rate) for rate in sigma_rates]
    members = train_steps(plan.course, learner, progress, for_sigma)
    return self_train(plan.course, learner, members, progress)


def train_quick(plan: Plan, progress: Progress) -> Models:
    """They take seconds and depend only on the seed, so they need no checkpoint."""
    rankings: list[Ranking] = []
    baselines: list[Ranking] = []
    for learner in plan.quick_learners():
        assert plan.survey
        crossing, first = plan.survey.crossing, plan.survey.first_steps[learner.name]
        rankings += crossing.second_step(learner, first, plan.blank_share, progress)
        baselines += first.rankings
    return Models([], rankings, baselines)
