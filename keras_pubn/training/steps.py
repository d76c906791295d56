"""The steps of a method, for any learner and on each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from keras_pubn.config import Training
from keras_pubn.data.splits import Fold
from keras_pubn.errors import TrainingFailed
from keras_pubn.groups import Groups
from keras_pubn.method.risks import METHODS, Risk, Step, choose_eta
from keras_pubn.models.neural.jobs import Job, Learner, Predictor
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed


@dataclass(frozen=True)
class Course:
    """What is to be learned. There is no place in it for a true label."""

    method: str
    prior: float
    rho: float
    settings: Training
    folds: Sequence[Fold]
    size: int  # of the task, in rows
    seed: int

    def risk(self, name: str, prior: float, rho: float = 0.0, given: Risk | None = None) -> Risk:
        """A `given` risk keeps its own settings, unless the config changes them."""
        own = {
            key: getattr(self.settings, key) for key in ("gamma", "loss", "beta", "reversal_rate")
        }
        if given is None:
            return Risk(name, prior, rho, **own)
        changed = {k: v for k, v in own.items() if v != Training.model_fields[k].default}
        # The steps of PUbN share the one that was given.
        name = name if len(METHODS[self.method].steps) > 1 else given.name
        return given.with_values(name=name, prior=prior, rho=rho, **changed)


@dataclass(frozen=True)
class Member:
    """One learner's model of one fold, as far as it has been trained."""

    learner: str
    number: int
    fold: Fold
    steps: Mapping[str, Predictor] = field(default_factory=dict)
    voters: tuple[Predictor, ...] = ()  # the lowest of their logits counts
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
    return Groups.joined([member.scores(member.fold.validation) for member in members])


def train_steps(
    course: Course, learner: Learner, progress: Progress, for_sigma: Sequence[Learner] = ()
) -> list[Member]:
    """Of several learners `for_sigma`, the first step's own validation loss picks one."""
    members = [Member(learner.name, number, fold) for number, fold in enumerate(course.folds)]
    steps = METHODS[course.method].steps
    for at, step in enumerate(steps, 1):
        title = f"Step {at}/{len(steps)}: {step.risk}"
        jobs = [_job(course, member, step) for member in members]
        rivals = for_sigma if step.risk == "sigma" and for_sigma else [learner]
        fitted = _best_of(rivals, jobs, title, progress)
        members = [
            _after(course, member, step, job, predictor)
            for member, job, predictor in zip(members, jobs, fitted, strict=True)
        ]
    return members


def first_step_loss(course: Course, learner: Learner, title: str, progress: Progress) -> float:
    """How well a learner finds σ, by the squared error on the validation rows."""
    step = METHODS["pubn"].steps[0]
    jobs = [_job(course, Member(learner.name, *at), step) for at in enumerate(course.folds)]
    return _mean_risk(run_jobs(learner, jobs, title, progress))


def run_jobs(learner: Learner, jobs: list[Job], title: str, progress: Progress) -> list[Predictor]:
    with progress.step(title, jobs[0].name, len(jobs), learner.epochs) as watcher:
        return [learner.fit(job, watcher(job.member)) for job in jobs]


def _best_of(
    learners: Sequence[Learner], jobs: list[Job], title: str, progress: Progress
) -> list[Predictor]:
    fitted = []
    for learner in learners:
        try:
            fitted.append(run_jobs(learner, jobs, title, progress))
        except TrainingFailed as error:
            if learner is learners[-1] and not fitted:
                raise
            progress.say(f"{title}: {error}")
    return fitted[0] if len(fitted) == 1 else min(fitted, key=_mean_risk)


def _job(course: Course, member: Member, step: Step) -> Job:
    prior, rho, settings = course.prior, course.rho, course.settings
    if step.within_labeled:
        prior, rho = prior / (prior + rho), 0.0
    risk, sigma = course.risk(step.risk, prior, rho, METHODS[course.method].own_risk()), None
    if step.risk == "pubn" and member.sigma is not None:
        sigma = member.sigma
        unlabeled = sigma[member.fold.train.unlabeled]
        risk = risk.with_values(eta=settings.eta or choose_eta(unlabeled, settings.tau, prior, rho))
    return Job(
        step.risk,
        member.number,
        derive_seed(course.seed, member.number, len(member.steps)),
        risk,
        member.fold.train,
        member.fold.validation,
        step.criterion,
        sigma,
        previous=member.last_step,
        start=member.steps.get("sigma"),
    )


def _after(course: Course, member: Member, step: Step, job: Job, fitted: Predictor) -> Member:
    finds_sigma = step.risk == "sigma"
    return replace(
        member,
        steps={**member.steps, step.risk: fitted},
        voters=(*member.voters, fitted) if step.votes else member.voters,
        sigma=expit(fitted.logits(np.arange(course.size))) if finds_sigma else member.sigma,
        eta=job.risk.eta if step.risk == "pubn" else None,
    )


def _mean_risk(fitted: list[Predictor]) -> float:
    return float(np.mean([predictor.curve.validation_risk for predictor in fitted]))
