"""Trains a network on a `Job`: its batch sizes, its checkpoints and the epoch to keep."""

import hashlib
import json
import math
import time
from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_pubn.config import NetworkConfig
from keras_pubn.errors import TrainingFailed
from keras_pubn.groups import UNLABELED
from keras_pubn.models.neural.checkpoints import Checkpoint, Weights
from keras_pubn.models.neural.devices import require_agreement
from keras_pubn.models.neural.jobs import Job
from keras_pubn.models.neural.trainer import Trainer
from keras_pubn.progress import Curve, Watcher

# A checkpoint's key leaves out what its step does not read, so that trials can share it.
_AFTER_SIGMA = {"tau", "eta", "gamma", "learning_rate", "skip_zero_weights", "warm_start"}
_OF_SELF_TRAINING = {"refine_rounds", "refine_share", "refine_growth", "mixup"}


@dataclass(frozen=True)
class Network:
    """The result of a job: the weights of its kept epoch, and its learning curve."""

    trainer: Trainer
    key: str  # of its checkpoint
    weights: Weights
    curve: Curve
    learning_rate: float

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Score rows of the task by their numbers."""
        self.trainer.network.set_weights(self.weights)
        return self.trainer.logits(rows)

    def as_layer(self) -> keras.Model:
        """Return a float32 copy of the network, to be saved."""
        return self.trainer.new_network(0, self.weights)


@dataclass(frozen=True)
class NetworkLearner:
    """The `StepLearner` of the built-in training loop.

    Attributes:
        trainer: runs the epochs.
        settings: the learning rates, batch sizes and number of epochs.
        stop_epoch: pause a method's classifiers after this epoch, on the schedule of the full
            run. Hyperband goes on from there with its best trials.
    """

    trainer: Trainer
    settings: NetworkConfig
    stop_epoch: int | None = None

    @property
    def epochs(self) -> int:
        return min(self.stop_epoch or self.settings.epochs, self.settings.epochs)

    def with_sigma_rate(self, rate: float) -> "NetworkLearner":
        """Return the same learner with another learning rate for σ̂."""
        settings = self.settings.model_copy(update={"sigma_learning_rate": rate})
        return replace(self, settings=settings)

    def fit(self, job: Job, watch: Watcher) -> Network:
        """Train the epochs that the job's checkpoint lacks, and call `watch` after each."""
        key, checkpoints = self._key(job), self.trainer.checkpoints
        stop = self.settings.epochs if job.name == "sigma" or job.refines else self.epochs
        with checkpoints.lock(key):
            checkpoint = checkpoints.load(key)
            require_agreement(
                self.trainer.strategy,
                len(checkpoint.history),
                "The workers see different checkpoints. To resume, all must reach the run folder.",
            )
            if epochs := range(len(checkpoint.history), stop):
                self._train(job, checkpoint, epochs, watch)
        return Network(self.trainer, key, checkpoint.best, checkpoint.curve, self._rate(job))

    def _train(self, job: Job, checkpoint: Checkpoint, epochs: range, watch: Watcher) -> None:
        """Train for `epochs`, and keep `checkpoint` up to date in memory and on disk."""
        trainer, rate = self.trainer, self._rate(job)
        start = job.start if self.settings.warm_start else None
        weights = start.weights if isinstance(start, Network) else None
        state = checkpoint.live or trainer.initial_state(job.seed, weights)
        job, sizes = self._batch_sizes(job)
        earliest = job.selects_from * self.settings.epochs  # the first epoch that may be kept
        saved_at = time.monotonic()
        for epoch, logs in enumerate(trainer.train(job, sizes, rate, epochs, state), epochs.start):
            if not all(map(math.isfinite, logs.values())):
                raise TrainingFailed(
                    f"The loss became NaN or infinite in epoch {epoch + 1}. The likeliest cause "
                    f"is the learning rate ({rate:g}): lower learning_rate and "
                    "sigma_learning_rate. With your own network, check the features for NaN."
                )
            checkpoint.history.append(logs)
            if epoch <= earliest or logs["validation_risk"] < checkpoint.curve.validation_risk:
                checkpoint.best_epoch, checkpoint.best = epoch, trainer.network.get_weights()
            if epoch == epochs[-1] or time.monotonic() - saved_at >= trainer.checkpoint_seconds:
                checkpoint.live = trainer.state() if epoch + 1 < self.settings.epochs else []
                trainer.checkpoints.save(self._key(job), checkpoint)
                saved_at = time.monotonic()
            watch(replace(checkpoint.curve, score=None if job.name == "sigma" else trainer.score))

    def _rate(self, job: Job) -> float:
        settings = self.settings
        return settings.sigma_learning_rate if job.name == "sigma" else settings.learning_rate

    def _batch_sizes(self, job: Job) -> tuple[Job, dict[int, int]]:
        """Return the job less its rows of zero weight, and each group's rows in a batch."""
        settings = self.settings
        sizes = [settings.positive_batch, settings.negative_batch, settings.unlabeled_batch]
        if job.refines:
            sizes = [(settings.positive_batch + settings.unlabeled_batch) // 2] * 2
        elif job.sigma is not None and settings.skip_zero_weights:
            weighted = job.sigma[job.train.unlabeled] <= np.float32(job.risk.eta)
            if share := float(weighted.mean()):
                # A batch holds as many weighted rows as it would have without skipping.
                sizes[UNLABELED] = math.ceil(sizes[UNLABELED] * share)
                train = job.train._replace(unlabeled=job.train.unlabeled[weighted])
                job = replace(job, train=train, risk=job.risk.with_values(unlabeled_share=share))
        return job, {group: sizes[group] for group in job.groups}

    def _key(self, job: Job) -> str:
        """Hash all that the job's result depends on, as the name of its checkpoint."""
        unread = {"refine_rounds"} if job.refines else _OF_SELF_TRAINING
        if job.name == "sigma":
            unread = unread | _AFTER_SIGMA
        settings = self.settings.model_dump(exclude=unread | {"sigma_learning_rate", "guided"})
        previous = job.previous.key if isinstance(job.previous, Network) else ""
        described = json.dumps([previous, self._rate(job), settings], sort_keys=True)
        return f"{job.name}-{job.member}-{hashlib.sha256(described.encode()).hexdigest()[:16]}"
