"""The second stage: the models that are kept.

Without trees or linear models, a network follows the method's own steps. In a blend, each model
learns from pseudo-labels: an unlabeled row counts on both sides, by its first-stage probability.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_pubn.config import NetworkConfig, TreeAndLinearConfig
from keras_pubn.data.splits import is_cross_fitted
from keras_pubn.groups import Groups
from keras_pubn.models.candidates import candidates
from keras_pubn.models.crossfit import OUTSIDE, FoldWeights
from keras_pubn.models.linear import sparse_features
from keras_pubn.models.neural.jobs import Job, StepLearner
from keras_pubn.models.topics import by_topics
from keras_pubn.models.weights import Weights, against_rest, between_labels, pseudo_labels
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed
from keras_pubn.training.blend import Component, Models
from keras_pubn.training.first_stage import FirstStage
from keras_pubn.training.plan import Plan
from keras_pubn.training.self_training import self_train
from keras_pubn.training.steps import Member, MethodConfig, run_jobs, train_steps

_DRAWS = 50_000  # for each side, which is about as many as a network's training reads


def train_models(plan: Plan, learner: StepLearner | None, progress: Progress) -> Models:
    """Train all models of a plan. `learner` trains its networks, if it has any."""
    others = train_trees_and_linear(plan)
    return Models(train_networks(plan, learner, progress) if learner else [], others)


def train_networks(
    plan: Plan, learner: StepLearner, progress: Progress, for_sigma: Sequence[StepLearner] = ()
) -> list[Member]:
    """Train a network on each fold. A search passes several learners `for_sigma` to choose from."""
    task, config = plan.task, plan.config
    folds = [replace(fold, train=task.groups_with_answers(fold.train)) for fold in plan.folds]
    prior, rho, settings = (
        plan.priors.prior.value,
        plan.priors.rho.value,
        config.view(NetworkConfig),
    )
    method = MethodConfig(config.method, prior, rho, settings, folds, task.size, config.seed)
    if plan.first_stage and plan.trained_by == "pseudo_labels":
        members = _on_pseudo_labels(plan, plan.first_stage, method, learner, progress)
    else:
        members = train_steps(method, learner, progress, for_sigma)
    return self_train(method, learner, members, progress)


def train_trees_and_linear(plan: Plan) -> list[Component]:
    """Train the trees and linear models. They take seconds, so they need no checkpoint."""
    if (stage := plan.first_stage) is None:
        return []
    every = candidates(
        stage.inputs, plan.task.counts["positive"], plan.config.view(TreeAndLinearConfig)
    )
    chosen = {name: one for name, one in every.items() if one.is_chosen_by(plan.learner)}
    targets: dict[str, FoldWeights] = {
        "pseudo_labels": _pseudo_labels(plan, stage),
        "labels": lambda _: against_rest(stage.labels),
        "topics": lambda fold: _topic_weights(plan, stage, fold),
    }
    jobs = {name: (one.learner, targets[one.targets]) for name, one in chosen.items()}
    fitted = stage.cross_fitting.fit(jobs, "Second stage")
    components = [Component(fitted[name], one.family, one.weight) for name, one in chosen.items()]
    if plan.supervised_weight and stage.supervised:
        models = {name: one for name, one in stage.supervised.fitted.items() if name in chosen}
        scale = plan.supervised_weight / sum(chosen[name].weight for name in models)
        for name, model in models.items():
            weight = scale * chosen[name].weight
            components.append(Component(model, chosen[name].family, weight, supervised=True))
    return components


def _cautious_share(plan: Plan) -> float:
    """A low share of positives in U, since false pseudo-labels cost more than missing ones."""
    if posterior := plan.priors.posterior:
        return float(posterior.quantiles(np.array(0.2)))
    return plan.task.unlabeled_share_of(plan.priors.prior.value)


def _pseudo_labels(plan: Plan, stage: FirstStage) -> FoldWeights:
    probabilities = stage.probabilities(_cautious_share(plan))
    return lambda fold: pseudo_labels(stage.labels, probabilities(fold))


def _topic_weights(plan: Plan, stage: FirstStage, fold: int) -> Weights:
    cross_fitting, share = stage.cross_fitting, _cautious_share(plan)
    seen = cross_fitting.fold_of[cross_fitting.rows] != fold
    texts, weights = cross_fitting.take(cross_fitting.rows[seen]), np.zeros((2, len(seen)))
    bag = sparse_features(texts, texts["terms"].max() + 1)
    weights[:, seen] = by_topics(bag, texts["vector"], stage.labels[seen], share, plan.config.seed)
    return Weights(*weights)


def _on_pseudo_labels(
    plan: Plan, stage: FirstStage, method: MethodConfig, learner: StepLearner, progress: Progress
) -> list[Member]:
    """One supervised step on rows that are drawn by their weights."""
    rows, crossed, jobs = stage.cross_fitting.rows, is_cross_fitted(method.folds), []
    weigh: FoldWeights = _pseudo_labels(plan, stage)
    for number, fold in enumerate(method.folds):
        # The last epoch is kept, so rows that would only validate can train.
        monitored = fold.holdout if crossed else fold.validation
        usable, seed = ~np.isin(rows, monitored.rows()), derive_seed(method.seed, number)
        if plan.network_is_supervised:
            weights = between_labels(stage.labels)
        else:
            weights = weigh(number if crossed else OUTSIDE)
        sides, draw = [usable * side for side in weights], np.random.default_rng(seed).choice
        positive, negative = (draw(rows, _DRAWS, p=side / side.sum()) for side in sides)
        drawn = Groups(positive, negative, fold.train.unlabeled)
        jobs.append(Job("guided", number, seed, method.risk("pn", method.prior), drawn, monitored))
    fitted = run_jobs(learner, jobs, "Second stage: network", progress)
    sigma = stage.sigma(method.prior, method.rho)  # The report shows it.
    return [
        Member(number, fold, {"guided": network}, (network,), sigma)
        for number, (fold, network) in enumerate(zip(method.folds, fitted, strict=True))
    ]
