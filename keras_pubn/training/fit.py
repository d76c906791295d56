"""The one training path, for the commands, the estimator and `fit_network`."""

from dataclasses import dataclass, replace

from keras_pubn.config import Config
from keras_pubn.data.task import Task
from keras_pubn.findings import merged
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.models.neural.jobs import StepLearner
from keras_pubn.progress import Progress
from keras_pubn.scoring.scorer import Scorer
from keras_pubn.training import checks
from keras_pubn.training.assess import (
    Assessment,
    assess,
    with_group_split_quality,
    with_time_split_quality,
)
from keras_pubn.training.blend import Models, Networks
from keras_pubn.training.encoding import Encoded
from keras_pubn.training.first_stage import NetworkFirstStage
from keras_pubn.training.plan import Plan
from keras_pubn.training.priors import find_priors
from keras_pubn.training.second_stage import train_models


@dataclass(frozen=True)
class Outcome(Assessment):
    """A finished training, with the rows' features and the model that is saved."""

    rows: Encoded
    scorer: Scorer


def fit(plan: Plan, rows: Encoded, checkpoints: Checkpoints, progress: Progress) -> Outcome:
    """Train the models of a plan, blend and calibrate them, and estimate their quality."""

    def train(plan: Plan, progress: Progress) -> Assessment:
        return assess(plan, train_on_features(plan, rows, checkpoints, progress))

    assessment = train(plan, progress)
    if evaluation := plan.evaluation:
        progress.say(f"Training once more, to measure on the {evaluation.measured_on}.")
        measured = (
            with_time_split_quality
            if evaluation.measured_on == "latest rows"
            else with_group_split_quality
        )
        assessment = measured(assessment, train(evaluation, progress.fleeting()))
    return Outcome(**vars(assessment), rows=rows, scorer=_scorer(assessment, rows))


def train_on_features(
    plan: Plan, rows: Encoded, checkpoints: Checkpoints, progress: Progress
) -> Models:
    """Train all models of a plan on the stored features, going on from any checkpoints."""
    own = checkpoints_of(plan, checkpoints)
    learner = rows.network_learner(plan.config, own) if plan.trains_networks else None
    return train_models(plan, learner, progress)


def fit_own_network(
    task: Task, config: Config, learner: StepLearner, progress: Progress
) -> Assessment:
    """Do what `make_plan` and `fit` do, for a network that reads the user's rows itself."""
    checks.check_knowledge(config, task)
    folds = task.folds(config.folds or 1, config.seed, common_holdout=False)
    stage = NetworkFirstStage(task, folds[0], learner, config.seed, progress)
    priors = find_priors(task, config, lambda: stage, assume_scar=True)
    plan = Plan(task, config, folds, priors, merged(task.findings, priors.findings))
    return assess(plan, train_models(plan, learner, progress))


def checkpoints_of(plan: Plan, checkpoints: Checkpoints) -> Checkpoints:
    """Give a second training a folder of its own within the run's checkpoints."""
    name = {"folds": "", "latest rows": "earlier", "unrelated rows": "unrelated"}[plan.measured_on]
    return replace(checkpoints, folder=checkpoints.folder and checkpoints.folder / name)


def _scorer(assessment: Assessment, rows: Encoded) -> Scorer:
    members, blended = assessment.members, assessment.blended
    others = [(model, w) for model, w in blended.models if not isinstance(model, Networks)]
    of_networks = sum(w for model, w in blended.models if isinstance(model, Networks))
    return Scorer(
        rows.preprocessor,
        [voter.as_layer() for member in members for voter in member.voters],
        len(members[0].voters) if members else 1,
        [member.steps["sigma"].as_layer() for member in members if "sigma" in member.steps],
        assessment.calibration,
        [model.as_layer() for model, _ in others],
        [blended.shift, of_networks, *(weight for _, weight in others)],
    )
