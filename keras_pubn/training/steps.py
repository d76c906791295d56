"""Training a network on each fold through the steps of a method, which `method.risks` lists.

For PUbN, step 1 fits σ̂. Step 2 chooses η from it, and fits the classifier.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from keras_pubn.config import NetworkConfig
from keras_pubn.data.splits import Fold
from keras_pubn.errors import TrainingFailed
from keras_pubn.groups import Groups
from keras_pubn.method.risks import METHODS, Risk, Step, choose_eta
from keras_pubn.models.neural.jobs import Job, Predictor, StepLearner
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed


@dataclass(frozen=True)
class MethodConfig:
    """A method with its π, ρ and settings, and the folds to train it on."""

    method: str
    prior: float
    rho: float
    settings: NetworkConfig
    folds: Sequence[Fold]
    size: int  # of the task, in rows
    seed: int

    def risk(self, name: str, prior: float, rho: float = 0.0, given: Risk | None = None) -> Risk:
        """Make a step's risk. A `given` one keeps the settings that the config leaves alone."""
        own = {
            key: getattr(self.settings, key) for key in ("gamma", "loss", "beta", "reversal_rate")
        }
        if given is None:
            return Risk(name, prior, rho, **own)
        changed = {k: v for k, v in own.items() if v != NetworkConfig.model_fields[k].default}
        # The steps of PUbN share the one that was given.
        name = name if len(METHODS[self.method].steps) > 1 else given.name
        return given.with_values(name=name, prior=prior, rho=rho, **changed)


@dataclass(frozen=True)
class Member:
    """The ensemble member of one fold, as far as it has been trained.

    Attributes:
        steps: the network that each step gave.
        voters: those that predict. The lowest of their logits counts, as PU→PN asks.
        sigma: σ̂ of every row.
        refined: whether self-training's result was kept, if there was any.
    """

    number: int
    fold: Fold
    steps: Mapping[str, Predictor] = field(default_factory=dict)
    voters: tuple[Predictor, ...] = ()
    sigma: np.ndarray | None = None
    eta: float | None = None
    refined: bool | None = None

    @property
    def last_step(self) -> Predictor | None:
        return next(reversed(list(self.steps.values())), None)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return np.min([voter.logits(rows) for voter in self.voters], axis=0)

    def scores(self, groups: Groups) -> Groups:
        return groups.split(self.logits(np.concatenate(groups)))


def validation_scores(members: Sequence[Member]) -> Groups:
    """Return each member's logits of its own validation rows."""
    return Groups.joined([member.scores(member.fold.validation) for member in members])


def train_steps(
    config: MethodConfig,
    learner: StepLearner,
    progress: Progress,
    for_sigma: Sequence[StepLearner] = (),
) -> list[Member]:
    """Train all steps. Of several learners `for_sigma`, the best on the validation rows is kept."""
    members = [Member(number, fold) for number, fold in enumerate(config.folds)]
    steps = METHODS[config.method].steps
    for at, step in enumerate(steps, 1):
        title = f"Step {at}/{len(steps)}: {'classifier' if step.votes else 'estimate σ'}"
        jobs = [_job(config, member, step) for member in members]
        rivals = for_sigma if step.risk == "sigma" and for_sigma else [learner]
        fitted = _best_of(rivals, jobs, title, progress)
        members = [
            _after(config, member, step, job, predictor)
            for member, job, predictor in zip(members, jobs, fitted, strict=True)
        ]
    return members


def run_jobs(
    learner: StepLearner, jobs: list[Job], title: str, progress: Progress
) -> list[Predictor]:
    """Fit one step on every fold, under one progress bar."""
    with progress.step(title, jobs[0].name, len(jobs), learner.epochs) as watcher:
        return [learner.fit(job, watcher(job.member)) for job in jobs]


def _best_of(
    learners: Sequence[StepLearner], jobs: list[Job], title: str, progress: Progress
) -> list[Predictor]:
    fitted = []
    for learner in learners:
        try:
            fitted.append(run_jobs(learner, jobs, title, progress))
        except TrainingFailed as error:
            if learner is learners[-1] and not fitted:
                raise
            progress.say(f"{title}: {error}")
    if len(fitted) == 1:
        return fitted[0]
    return min(fitted, key=lambda folds: np.mean([one.curve.validation_risk for one in folds]))


def _job(config: MethodConfig, member: Member, step: Step) -> Job:
    prior, rho, settings = config.prior, config.rho, config.settings
    if step.within_labeled:
        prior, rho = prior / (prior + rho), 0.0
    risk, sigma = config.risk(step.risk, prior, rho, METHODS[config.method].own_risk()), None
    if step.risk == "pubn" and member.sigma is not None:
        sigma = member.sigma
        unlabeled = sigma[member.fold.train.unlabeled]
        risk = risk.with_values(eta=settings.eta or choose_eta(unlabeled, settings.tau, prior, rho))
    return Job(
        step.risk,
        member.number,
        derive_seed(config.seed, member.number, len(member.steps)),
        risk,
        member.fold.train,
        member.fold.validation,
        step.criterion,
        sigma,
        previous=member.last_step,
        start=member.steps.get("sigma"),
    )


def _after(config: MethodConfig, member: Member, step: Step, job: Job, fitted: Predictor) -> Member:
    finds_sigma = step.risk == "sigma"
    return replace(
        member,
        steps={**member.steps, step.risk: fitted},
        voters=(*member.voters, fitted) if step.votes else member.voters,
        sigma=expit(fitted.logits(np.arange(config.size))) if finds_sigma else member.sigma,
        eta=job.risk.eta if step.risk == "pubn" else None,
    )
