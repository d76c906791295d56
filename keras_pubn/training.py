"""The steps of a method, then self-training, for each member of the ensemble."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import expit

from keras_pubn.checkpoint import StepState, Weights
from keras_pubn.config import Config, Training
from keras_pubn.data.groups import Fold, Groups
from keras_pubn.errors import TrainingFailed
from keras_pubn.methods import METHODS, NEGATIVE, POSITIVE, UNLABELED, Risk, Step, choose_eta
from keras_pubn.metrics import error_difference
from keras_pubn.monitor import Monitor
from keras_pubn.risks import validation_risk
from keras_pubn.runtime import derive_seed
from keras_pubn.trainer import Job, Trainer

_LATER_SETTINGS = {"tau", "eta", "gamma", "learning_rate", "skip_zero_weights", "warm_start"}
_REFINE_SETTINGS = {"refine_rounds", "refine_share"}
_RATES = {"sigma_learning_rate"}


@dataclass
class Member:
    """One fold's model, as far as it has been trained."""

    number: int
    fold: Fold
    voters: list[Weights] = field(default_factory=list)  # the lowest of their logits counts
    sigma_weights: Weights | None = None
    sigma: np.ndarray | None = None
    sigma_learning_rate: float | None = None
    eta: float | None = None
    refined: bool | None = None
    steps: dict[str, StepState] = field(default_factory=dict)
    key: str = ""


class Learner:
    """Trains members from P, bN and U. It is given nothing else."""

    def __init__(
        self,
        trainer: Trainer,
        config: Config,
        prior: float,
        rho: float,
        size: int,
        monitor: Monitor,
    ) -> None:
        self._trainer, self._config, self._monitor = trainer, config, monitor
        self._prior, self._rho, self._size = prior, rho, size

    def train(
        self,
        folds: list[Fold],
        sigma_rates: list[float] | None = None,
        stop_epoch: int | None = None,
    ) -> list[Member]:
        """Of several `sigma_rates`, the first step's own validation loss picks one."""
        members = [Member(number, fold) for number, fold in enumerate(folds)]
        steps = METHODS[self._config.method].steps
        for at, step in enumerate(steps, 1):
            title = f"Step {at}/{len(steps)}: {step.risk}"
            if step.risk == "sigma":
                rates = sigma_rates or [self._config.sigma_learning_rate]
                states = self._first_step(members, step, title, rates)
                everything = np.arange(self._size)
                for member, state in zip(members, states, strict=True):
                    member.sigma = expit(self._trainer.logits(state.best, everything))
                continue
            jobs = [
                replace(self._job(m, step, self._config.learning_rate), stop_epoch=stop_epoch)
                for m in members
            ]
            for member, state in zip(
                members, self._run(members, jobs, title, step.risk), strict=True
            ):
                member.voters.append(state.best)
        if self._config.refine_rounds:
            self._refine(members)
        return members

    def first_step_loss(self, folds: list[Fold]) -> float:
        """How well these settings learn σ, by the squared error on the validation rows."""
        members = [Member(number, fold) for number, fold in enumerate(folds)]
        step, rates = METHODS["pubn"].steps[0], [self._config.sigma_learning_rate]
        return _mean_risk(self._first_step(members, step, "Choosing a penalty", rates))

    def logits(self, member: Member, rows: np.ndarray) -> np.ndarray:
        return np.min([self._trainer.logits(weights, rows) for weights in member.voters], axis=0)

    def scores(self, member: Member, groups: Groups) -> Groups:
        logits = self.logits(member, np.concatenate(groups))
        return Groups(*np.split(logits, np.cumsum([len(rows) for rows in groups[:2]])))

    def validation_risk(self, members: list[Member]) -> float:
        """The uPU risk with the sigmoid loss, which is the same yardstick for every method."""
        scores = Groups.joined([self.scores(m, m.fold.validation) for m in members])
        risk = Risk("upu", self._prior)
        return validation_risk(np.concatenate(scores), scores.names(), risk, "error")

    def _run(
        self, members: list[Member], jobs: list[Job], title: str, name: str
    ) -> list[StepState]:
        with self._monitor.step(
            title, name, len(jobs), jobs[0].stop_epoch or self._config.epochs
        ) as watch:
            for member, job in zip(members, jobs, strict=True):
                member.steps[name] = self._trainer.train(job, watch(member.number))
                member.key = job.key
        return [member.steps[name] for member in members]

    def _first_step(
        self, members: list[Member], step: Step, title: str, rates: list[float]
    ) -> list[StepState]:
        jobs = {rate: [self._job(member, step, rate) for member in members] for rate in rates}
        states = {}
        for rate in rates:
            try:
                states[rate] = self._run(members, jobs[rate], title, step.risk)
            except TrainingFailed as error:
                if rate == rates[-1] and not states:
                    raise
                self._monitor.say(f"{title}: {error}")
        rate = min(states, key=lambda r: _mean_risk(states[r]))
        for member, job, state in zip(members, jobs[rate], states[rate], strict=True):
            member.steps[step.risk], member.key = state, job.key
            member.sigma_weights, member.sigma_learning_rate = state.best, rate
            member.voters += [state.best] * step.votes
        return states[rate]

    def _job(self, member: Member, step: Step, rate: float) -> Job:
        config, rows = self._config, member.fold.train
        prior, rho = self._prior, self._rho
        if step.within_labeled:
            prior, rho = prior / (prior + rho), 0.0
        options = {"loss": config.loss, "beta": config.beta, "reversal_rate": config.reversal_rate}
        risk = Risk(step.risk, prior, rho, config.gamma, **options)  # type: ignore[arg-type]
        sizes = [config.positive_batch, config.negative_batch, config.unlabeled_batch]
        if step.risk == "pubn" and member.sigma is not None:
            sigma = member.sigma[rows.unlabeled]
            member.eta = config.eta or choose_eta(sigma, config.tau, prior, rho)
            risk = replace(risk, eta=member.eta)
            weighted = sigma <= np.float32(member.eta)
            if config.skip_zero_weights and weighted.any():
                rows = rows._replace(unlabeled=rows.unlabeled[weighted])
                risk = replace(risk, unlabeled_share=float(weighted.mean()))
                # A batch holds as many weighted rows as it would have without skipping.
                sizes[UNLABELED] = int(np.ceil(sizes[UNLABELED] * weighted.mean()))
        skipped = _REFINE_SETTINGS | (_LATER_SETTINGS if step.risk == "sigma" else set())
        return Job(
            self._key(member, step.risk, rate, skipped),
            derive_seed(
                config.seed, member.number, len(member.steps) if step.risk != "sigma" else 0
            ),
            risk,
            {group: (rows[group], sizes[group]) for group in risk.groups},
            member.fold.validation,
            step.criterion,
            rate,
            member.sigma if step.risk == "pubn" else None,
            member.sigma_weights if config.warm_start else None,
        )

    def _key(self, member: Member, name: str, rate: float, skipped: set[str]) -> str:
        settings: dict[str, Any] = self._config.model_dump(
            include=set(Training.model_fields) - skipped - _RATES
        )
        digest = hashlib.sha256(json.dumps([member.key, rate, settings], sort_keys=True).encode())
        return f"{name}-{member.number}-{digest.hexdigest()[:16]}"

    def _refine(self, members: list[Member]) -> None:
        """Train on the confident part of U, and keep the result unless validation objects."""
        config = self._config
        students = [replace(member) for member in members]
        for done in range(config.refine_rounds):
            share = 1 - (1 - config.refine_share) / 2**done
            jobs = [self._refinement(student, share, done) for student in students]
            title = f"Self-training {done + 1}/{config.refine_rounds}"
            states = self._run(students, jobs, title, f"refine_{done + 1}")
            for student, state in zip(students, states, strict=True):
                student.voters = [state.best]
        keep = not self._clearly_worse(students, members)
        for member, student in zip(members, students, strict=True):
            member.refined = keep
            member.voters = student.voters if keep else member.voters

    def _refinement(self, member: Member, share: float, done: int) -> Job:
        config, rows = self._config, member.fold.train
        ranked = rows.unlabeled[np.argsort(-self.logits(member, rows.unlabeled), kind="stable")]
        top = ranked[: int(share * self._prior * len(ranked))]
        bottom = ranked[::-1][: max(1, int(share * (1 - self._prior) * len(ranked)))]
        # Real labels overrule the model's, and count twice.
        positive = np.concatenate([np.setdiff1d(top, rows.negative), rows.positive, rows.positive])
        negative = np.concatenate(
            [np.setdiff1d(bottom, rows.positive), rows.negative, rows.negative]
        )
        size = (config.positive_batch + config.unlabeled_batch) // 2
        return Job(
            self._key(member, f"refine_{done + 1}", config.learning_rate, {"refine_rounds"}),
            derive_seed(config.seed, member.number, 10 + done),
            Risk("pn", self._prior, loss=config.loss, reversal_rate=config.reversal_rate),
            {POSITIVE: (positive, size), NEGATIVE: (negative, size)},
            member.fold.validation,
            "error",
            config.learning_rate,
            start=member.voters[0] if config.warm_start else None,
            keep_last=True,
        )

    def _clearly_worse(self, new: list[Member], old: list[Member]) -> bool:
        """Whether the estimated error rose by more than its noise, comparing row by row."""

        def flags(members: list[Member]) -> Groups:
            scores = Groups.joined([self.scores(m, m.fold.validation) for m in members])
            return scores.map(lambda logits: logits > 0)

        return error_difference(flags(new), flags(old), self._prior)["low"] > 0


def _mean_risk(states: list[StepState]) -> float:
    return float(np.mean([state.validation_risk for state in states]))
