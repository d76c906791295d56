"""Everything that precedes the final models: features, folds, settings, π and ρ."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from keras_pubn.config import Config, TreeAndLinearConfig
from keras_pubn.data.splits import Fold
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.findings import Findings, merged, warning
from keras_pubn.groups import Groups
from keras_pubn.models.candidates import Inputs
from keras_pubn.models.features.plain import KernelFeatures
from keras_pubn.models.neural.devices import choose_strategy
from keras_pubn.models.neural.networks import OwnNetwork
from keras_pubn.progress import Progress
from keras_pubn.training import checks, recipes
from keras_pubn.training.baselines import Baselines
from keras_pubn.training.encoding import Encoded, encode
from keras_pubn.training.first_stage import FirstStage, make_cross_fitting
from keras_pubn.training.priors import Priors, find_priors
from keras_pubn.training.related import find_related

_TIME_UNUSED = warning(
    "time_unused",
    "No cut in time leaves enough labeled positives both before and after it. So quality was "
    "measured on rows of all times, and may be lower on new ones.",
)
_TOO_FEW_UNRELATED = warning(
    "repeated_rows",
    "Many rows are copies or share a code, and the labeled ones fall into too few such groups to "
    "measure on unrelated rows. The estimated quality holds only for rows with such relatives.",
)


@dataclass(frozen=True)
class Plan:
    """A task that is ready for any number of trainings.

    Attributes:
        config: with every setting filled in.
        learner: as in the config, but "network" wherever only that can be trained.
        first_stage: None if only networks are trained.
        measured_on: what the folds hold out: "folds", "latest rows" or "unrelated rows".
        evaluation: the same training on other folds, if these would flatter the quality.
            It only measures, and its model is not kept.
    """

    task: Task
    config: Config
    folds: list[Fold]
    priors: Priors
    findings: Findings
    learner: str = "network"
    first_stage: FirstStage | None = None
    measured_on: str = "folds"
    evaluation: "Plan | None" = None

    def with_settings(self, **settings: Any) -> "Plan":
        evaluation = self.evaluation and self.evaluation.with_settings(**settings)
        return replace(self, config=self.config.replace(**settings), evaluation=evaluation)

    @property
    def trains_networks(self) -> bool:
        return self.learner in ("auto", "network")

    @property
    def supervised_weight(self) -> float:
        """The ensemble weight of the models of P against N, which ignore the unlabeled rows."""
        posterior = self.priors.posterior
        # Where P is known to be a fair sample, the blend's fitted weights do better.
        is_open = self.first_stage and not self.priors.assumes_scar
        return posterior.blend_weight if is_open and posterior else 0.0

    @property
    def network_is_supervised(self) -> bool:
        """Whether the network, too, learns P against N."""
        return self.supervised_weight > 0.5

    @property
    def trained_by(self) -> str:
        """Either "risk", if a network minimises the method's own risk, or "pseudo_labels"."""
        by_pseudo_labels = self.first_stage and (self.config.guided or self.network_is_supervised)
        return "risk" if self.trains_networks and not by_pseudo_labels else "pseudo_labels"


def make_plan(
    task: Task,
    config: Config,
    progress: Progress,
    own_network: OwnNetwork | None = None,
    prior: Proportion | None = None,
) -> tuple[Plan, Encoded]:
    """Compute the features, draw the folds, fill in the settings, and settle π and ρ.

    Args:
        own_network: a function that builds the user's network.
        prior: π, if an audit has measured it.

    Returns:
        The plan and the rows' features, both for `fit`.
    """
    choose_strategy(config.strategy)  # Workers can join only before TensorFlow has run anything.
    checks.check_method(task.counts, config.method, config.rho)
    checks.check_knowledge(config, task)
    is_own = own_network is not None or ":" in config.network
    has_pixels = task.schema.kind == "images" and not config.encoder
    learner = recipes.learner_choice(config, has_pixels, is_own)

    split = (recipes.fold_count(task, config), config.seed, config.common_holdout)
    folds = task.folds(*split)
    training = Groups.union([fold.train for fold in folds]).rows()
    rows = encode(task, config, training, progress, own_network)
    task, relatives, about_relatives = find_related(task, rows, config.seed)
    folds = folds if task.clusters is None else task.folds(*split)
    config = recipes.resolve(config, rows.store, folds, blends=learner == "auto")

    # Pixels and raw arrays get kernel features, on which the labeling mechanism cannot be told.
    use_kernel = has_pixels or (is_own and task.schema.kind == "array")
    first_stage = cache(lambda: make_first_stage(task, config, rows, folds, progress, use_kernel))
    priors = find_priors(task, config, first_stage, prior, assume_scar=use_kernel)
    findings = merged(task.findings, rows.findings, about_relatives, priors.findings)
    stage = None if learner == "network" else first_stage()
    plan = Plan(task, config, folds, priors, findings, learner, stage)
    return _with_evaluation(plan, rows, relatives, progress), rows


def make_first_stage(
    task: Task,
    config: Config,
    rows: Encoded,
    folds: list[Fold],
    progress: Progress,
    use_kernel: bool = False,
) -> FirstStage:
    """Set up the first stage on the rows' own features, or on kernel features of those."""
    cross_fitting = make_cross_fitting(task, rows.store, folds, config.seed, progress)
    if not use_kernel:
        return FirstStage(
            task, folds, cross_fitting, rows.inputs(config), config.view(TreeAndLinearConfig)
        )
    kernel = KernelFeatures(rows.store, cross_fitting.rows, config.seed)
    cross_fitting = replace(cross_fitting, take=kernel.take)
    return FirstStage(task, folds, cross_fitting, Inputs(kernel.kinds), TreeAndLinearConfig())


def _with_evaluation(
    plan: Plan, rows: Encoded, relatives: np.ndarray | None, progress: Progress
) -> Plan:
    """Hold out the latest rows if rows have times, or else keep `relatives` on one side."""
    task, config = plan.task, plan.config

    def measuring(name: str, task: Task, folds: list[Fold]) -> Plan:
        stage = plan.first_stage and make_first_stage(task, config, rows, folds, progress)
        baselines = stage.baselines() if stage and plan.priors.posterior else Baselines()
        priors = replace(plan.priors, baselines=baselines)
        evaluation = Plan(task, config, folds, priors, (), plan.learner, stage, measured_on=name)
        return replace(plan, evaluation=evaluation)

    if task.times is not None:
        if fold := task.timed_fold(config.seed):
            return measuring("latest rows", task, [fold])
        plan = replace(plan, findings=merged(plan.findings, [_TIME_UNUSED]))
    if relatives is None:
        return plan
    task = replace(task, clusters=relatives)
    try:
        folds = task.folds(len(plan.folds), config.seed, config.common_holdout)
    except PUbNError:
        return replace(plan, findings=merged(plan.findings, [_TOO_FEW_UNRELATED]))
    return measuring("unrelated rows", task, folds)
