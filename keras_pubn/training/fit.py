"""The one training path: from a plan to models, and from them to an outcome."""

from collections.abc import Sequence
from dataclasses import replace

from keras_pubn.findings import merged, warning
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.models.weights import between_labels
from keras_pubn.progress import Progress
from keras_pubn.training.assess import Outcome, assess, measured_apart, measured_later
from keras_pubn.training.blend import Models, Trained, follows_labels
from keras_pubn.training.plan import Plan
from keras_pubn.training.second_step import by_chances, second_step
from keras_pubn.training.self_training import guided, self_train
from keras_pubn.training.steps import Member, train_steps

__all__ = ["Outcome", "fit", "train", "train_networks", "train_quick"]

_TIME_UNUSED = warning(
    "time_unused",
    "No cut in time leaves enough labeled positives both before and after it. So quality was "
    "measured on rows of all times, and may be lower on new ones.",
)


def fit(plan: Plan, checkpoints: Checkpoints, progress: Progress) -> Outcome:
    outcome = assess(plan, train(plan, checkpoints, progress))

    def again(other: Plan, name: str) -> Outcome:
        apart = replace(checkpoints, folder=checkpoints.folder and checkpoints.folder / name)
        return assess(other, train(other, apart, progress.fleeting()))

    if plan.task.times is not None:
        if earlier := plan.before_latest_rows(progress):
            progress.say("Training on the earlier rows alone, to measure on the latest ones.")
            return measured_later(outcome, again(earlier, "earlier"))
        findings = merged(outcome.result.findings, [_TIME_UNUSED])
        outcome = replace(outcome, result=replace(outcome.result, findings=findings))
    if plan.relatives is not None:
        progress.say("Training with related rows kept together, to measure on unrelated ones.")
        return measured_apart(outcome, again(plan.with_relatives_together(progress), "unrelated"))
    return outcome


def train(plan: Plan, checkpoints: Checkpoints, progress: Progress) -> Models:
    others = train_quick(plan)
    return Models(train_networks(plan, checkpoints, progress), others)


def train_networks(
    plan: Plan,
    checkpoints: Checkpoints,
    progress: Progress,
    sigma_rates: Sequence[float] = (),
    stop_epoch: int | None = None,
) -> list[Member]:
    """A search passes rates for the first step to choose from, and may pause the second."""
    if not plan.trains_networks:
        return []
    learner = replace(plan.network_learner(checkpoints), stop_epoch=stop_epoch)
    by_labels = follows_labels(plan.say_of_labels)
    if plan.look and plan.trained_by == "pseudo_labels":
        labels = between_labels(plan.look.labels)
        weigh = (lambda _: labels) if by_labels else by_chances(plan.look, plan.share_to_guess)
        sigma = plan.look.sigma(plan.shares.prior.value, plan.shares.rho.value)
        members = guided(plan.course, learner, plan.look.cross_fitting, weigh, progress)
        members = [replace(member, sigma=sigma) for member in members]
    else:
        for_sigma = [learner.with_sigma_rate(rate) for rate in sigma_rates]
        members = train_steps(plan.course, learner, progress, for_sigma)
    return self_train(plan.course, learner, members, progress)


def train_quick(plan: Plan) -> list[Trained]:
    """They take seconds and depend only on the seed, so they need no checkpoint."""
    if plan.look is None:
        return []
    chosen = plan.candidates()
    fitted = second_step(plan.look, chosen, plan.share_to_guess)
    trained = [Trained(fitted[name], one.family, one.say) for name, one in chosen.items()]
    if not (say := plan.say_of_labels) or plan.look.between is None:
        return trained
    of_labels = [(chosen[n], one) for n, one in plan.look.between.fitted.items() if n in chosen]
    say /= sum(one.say for one, _ in of_labels)
    return trained + [Trained(model, one.family, say * one.say, True) for one, model in of_labels]
