"""Networks as a `Learner`: each job's batches, learning rate and checkpoint."""

import hashlib
import json
from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_pubn.config import NetworkConfig
from keras_pubn.groups import UNLABELED
from keras_pubn.models.neural.checkpoints import Weights
from keras_pubn.models.neural.jobs import Job, Predictor
from keras_pubn.models.neural.trainer import Lesson, Trainer
from keras_pubn.progress import Curve, Watcher

# A checkpoint's key leaves out what its step does not read, so that trials can share it.
_LATER_SETTINGS = {"tau", "eta", "gamma", "learning_rate", "skip_zero_weights", "warm_start"}
_REFINE_SETTINGS = {"refine_rounds", "refine_share", "refine_growth", "mixup"}


@dataclass(frozen=True)
class Network:
    trainer: Trainer
    key: str
    weights: Weights
    curve: Curve
    learning_rate: float

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self.trainer.logits(self.weights, rows)

    def as_layer(self) -> keras.Model:
        return self.trainer.standalone(self.weights)


@dataclass(frozen=True)
class NetworkLearner:
    trainer: Trainer
    settings: NetworkConfig
    stop_epoch: int | None = None  # pause classifiers here, on the schedule of the full run
    name: str = "network"

    @property
    def epochs(self) -> int:
        return self.stop_epoch or self.settings.epochs

    def with_sigma_rate(self, rate: float) -> "NetworkLearner":
        settings = self.settings.model_copy(update={"sigma_learning_rate": rate})
        return replace(self, settings=settings)

    def fit(self, job: Job, watch: Watcher) -> Predictor:
        settings, first = self.settings, job.name == "sigma"
        rate = settings.sigma_learning_rate if first else settings.learning_rate
        job, sizes = self._batched(job)
        lesson = Lesson(
            self._key(job, rate),
            job.seed,
            job.risk,
            {group: (job.train[group], sizes[group]) for group in job.groups},
            job.validation,
            job.criterion,
            rate,
            job.sigma,
            job.start.weights if settings.warm_start and isinstance(job.start, Network) else None,
            mixup=settings.mixup if job.refines else 0.0,
            keep_last=job.refines,
            stop_epoch=None if first or job.refines else self.stop_epoch,
        )
        state = self.trainer.train(lesson, watch)
        return Network(self.trainer, lesson.key, state.best, state.curve, rate)

    def _batched(self, job: Job) -> tuple[Job, list[int]]:
        """The job less its rows of zero weight, and each group's batch size."""
        settings = self.settings
        if job.refines:
            return job, [(settings.positive_batch + settings.unlabeled_batch) // 2] * 2
        sizes = [settings.positive_batch, settings.negative_batch, settings.unlabeled_batch]
        if job.sigma is None or not settings.skip_zero_weights:
            return job, sizes
        weighted = job.sigma[job.train.unlabeled] <= np.float32(job.risk.eta)
        if not weighted.any():
            return job, sizes
        # A batch holds as many weighted rows as it would have without skipping.
        sizes[UNLABELED] = int(np.ceil(sizes[UNLABELED] * weighted.mean()))
        train = job.train._replace(unlabeled=job.train.unlabeled[weighted])
        risk = job.risk.with_values(unlabeled_share=float(weighted.mean()))
        return replace(job, train=train, risk=risk), sizes

    def _key(self, job: Job, rate: float) -> str:
        """Names all that the result depends on. Interrupted runs find their checkpoints by it."""
        unread = {"refine_rounds"} if job.refines else _REFINE_SETTINGS
        if job.name == "sigma":
            unread = unread | _LATER_SETTINGS
        settings = self.settings.model_dump(exclude=unread | {"sigma_learning_rate", "guided"})
        before = job.previous.key if isinstance(job.previous, Network) else ""
        digest = hashlib.sha256(json.dumps([before, rate, settings], sort_keys=True).encode())
        return f"{job.name}-{job.member}-{digest.hexdigest()[:16]}"
