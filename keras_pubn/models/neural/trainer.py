"""The training loop: one network, traced once, serves every step and fold of a run."""

import math
import operator
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.config import DeviceConfig, NetworkConfig
from keras_pubn.data.store import FeatureStore
from keras_pubn.errors import PUbNError, TrainingFailed
from keras_pubn.groups import Groups
from keras_pubn.method import losses
from keras_pubn.method.model import PUbNModel
from keras_pubn.method.risks import Criterion, Risk
from keras_pubn.models.features.base import traced
from keras_pubn.models.neural.augmentation import augmenter
from keras_pubn.models.neural.checkpoints import Checkpoints, StepState, Weights
from keras_pubn.models.neural.devices import from_every_worker, require_agreement
from keras_pubn.models.neural.optimizers import make_optimizer
from keras_pubn.models.neural.streams import Replayable
from keras_pubn.progress import Watcher
from keras_pubn.runtime import building, cpu_has_bfloat16

_LOGS = ("loss", "reversed")
# A graph traced for one batch size has far fewer ops, which in so many steps repays the tracing.
_STEPS_WORTH_A_TRACE = 5000


@dataclass(frozen=True)
class Lesson:
    """One training of the network, with everything settled."""

    key: str  # names everything that the result depends on
    seed: int
    risk: Risk
    batches: dict[int, tuple[np.ndarray, int]]  # each group's rows and batch size
    validation: Groups
    criterion: Criterion
    learning_rate: float
    sigma: np.ndarray | None = None
    start: Weights | None = None
    mixup: float = 0.0
    keep_last: bool = False
    stop_epoch: int | None = None  # pause here, with the schedule of the full run


class Trainer:
    def __init__(
        self,
        store: FeatureStore,
        build_network: Callable[[], keras.Model],
        config: NetworkConfig,
        machine: DeviceConfig,
        strategy: Any,
        checkpoints: Checkpoints,
    ) -> None:
        self._store, self._config, self._strategy = store, config, strategy
        self._build_network, self._checkpoints = build_network, checkpoints
        self._checkpoint_seconds = machine.checkpoint_seconds
        if machine.xla and config.network == "paper_convnet":
            raise PUbNError("XLA cannot compile network=paper_convnet. Leave xla=true out.")
        coupled = config.optimizer == "amsgrad"
        with strategy.scope(), building(0, _precision(config, machine)):
            risk = Risk("pn", 0.5)
            self._model = PUbNModel(build_network(), risk, config.weight_decay if coupled else 0)
            self._model.compile(make_optimizer(config, machine.xla), jit_compile=machine.xla)
        self._network = self._model.network
        self._fresh_optimizer = _values(self._model.optimizer.variables)
        self._forward = traced(lambda features: tf.cast(self._network(features), "float32"))
        self._stream = Replayable(
            store, augmenter(config.augmentation, config.dropout), mixes=config.mixup > 0
        )
        self._traced_for: Any = None

    def standalone(self, weights: Weights) -> keras.Model:
        """A new float32 network, free of the strategy and the precision that trained it."""
        with building(0):
            network = self._build_network()
        network.set_weights(weights)
        return network

    def logits(self, weights: Weights, rows: np.ndarray) -> np.ndarray:
        self._network.set_weights(weights)
        return self._logits(rows)

    def _logits(self, rows: np.ndarray) -> np.ndarray:
        chunks = (tf.nest.map_structure(tf.constant, chunk) for chunk in self._store.chunks(rows))
        return np.concatenate([self._forward(chunk).numpy().ravel() for chunk in chunks])

    def train(self, lesson: Lesson, watch: Watcher) -> StepState:
        """Run the lesson, or as much of it as its checkpoint has not."""
        with self._checkpoints.claim(lesson.key):
            state = self._checkpoints.load(lesson.key)
            require_agreement(
                self._strategy,
                len(state.history),
                "The workers see different checkpoints. To resume, all must reach the run folder.",
            )
            stop = min(lesson.stop_epoch or self._config.epochs, self._config.epochs)
            if len(state.history) < stop:
                self._restore(lesson, state)
                self._run_epochs(lesson, state, stop, watch)
            return state

    def _restore(self, lesson: Lesson, state: StepState) -> None:
        self._model.use(lesson.risk)
        self._trace_for(lesson.risk)
        self._model.planned_steps.assign(self._config.epochs * self._config.steps_per_epoch)
        if not state.live:
            with building(lesson.seed):
                fresh = self._build_network()
            if lesson.start:
                fresh.set_weights(lesson.start)
            state.live = _values(fresh.variables) + self._fresh_optimizer
        for variable, value in zip(self._live_variables(), state.live, strict=True):
            variable.assign(value)

    def _live_variables(self) -> list[keras.Variable]:
        return [*self._network.variables, *self._model.optimizer.variables]

    def _run_epochs(self, lesson: Lesson, state: StepState, stop: int, watch: Watcher) -> None:
        config, length = self._config, self._config.steps_per_epoch
        epochs = range(len(state.history), stop)
        blocks = self._stream.start(
            lesson.batches, lesson.sigma, lesson.seed, epochs, length, lesson.mixup
        )
        rates = lesson.learning_rate * schedule(config.schedule, config.epochs, length)
        rows = sum(size for _, size in lesson.batches.values())
        size = rows if rates.size >= _STEPS_WORTH_A_TRACE else None
        saved_at = time.monotonic()
        for epoch in epochs:
            if epoch and lesson.risk.overrides("estimate_prior"):
                positive, _, unlabeled = self._validation_logits(lesson)
                prior = lesson.risk.estimate_prior(positive, unlabeled)
                self._model.prior.assign(from_every_worker(self._strategy, prior)[0])
            entry = self._epoch(blocks, rates[epoch], size)
            logits = self._validation_logits(lesson)
            risk = losses.validation_risk(logits, lesson.risk, lesson.criterion)
            entry["validation_risk"] = from_every_worker(self._strategy, risk)[0]
            if not all(map(math.isfinite, entry.values())):
                raise TrainingFailed(
                    f"The loss became NaN or infinite in epoch {epoch + 1}. The likeliest cause "
                    f"is the learning rate ({lesson.learning_rate:g}): lower learning_rate and "
                    "sigma_learning_rate. With your own network, check the features for NaN."
                )
            state.history.append(entry)
            if (
                not epoch
                or lesson.keep_last
                or entry["validation_risk"] < state.curve.validation_risk
            ):
                state.best_epoch, state.best = epoch, self._network.get_weights()
            if epoch + 1 == stop or time.monotonic() - saved_at >= self._checkpoint_seconds:
                state.live = _values(self._live_variables()) if epoch + 1 < config.epochs else []
                self._checkpoints.save(lesson.key, state)
                saved_at = time.monotonic()
            watch(state.curve)

    def _validation_logits(self, lesson: Lesson) -> Groups:
        return lesson.validation.split(self._logits(np.concatenate(lesson.validation)))

    def _trace_for(self, risk: Risk) -> None:
        """The paper's risks are numbers in variables, so that they share a trace."""
        fixed = risk if risk.overrides("call") else (risk.loss, risk.reversal_rate)
        if fixed != self._traced_for:
            self._traced_for, self._run_block = fixed, tf.function(self._block)

    def _epoch(
        self, blocks: tf.data.Iterator, rates: np.ndarray, size: int | None
    ) -> dict[str, float]:
        done, totals = 0, np.zeros(len(_LOGS))
        while done < len(rates):
            count, means = self._run_block(
                blocks, tf.constant(rates, "float32"), tf.constant(done), size
            )
            done, totals = done + int(count), totals + int(count) * means.numpy()
        return dict(zip(_LOGS, (totals / done).tolist(), strict=True))

    def _block(
        self, blocks: tf.data.Iterator, rates: tf.Tensor, done: tf.Tensor, size: int | None
    ) -> Any:
        """Many steps in one call, since a small step costs less than a call does."""
        self._model.reset_metrics()
        block, means = next(blocks), tf.zeros(len(_LOGS))
        block = tf.nest.map_structure(
            lambda x: tf.ensure_shape(x, [None, size, *x.shape[2:]]), block
        )
        count = tf.shape(block[1]["group"])[0]
        for at in tf.range(count):
            self._model.optimizer.learning_rate = rates[done + at]
            batch = tf.nest.map_structure(operator.itemgetter(at), block)
            results = self._strategy.run(self._replica_step, batch)
            logs = self._strategy.experimental_local_results(results)[0]
            means = tf.reshape([logs[name] for name in _LOGS], [len(_LOGS)])
        return count, means

    def _replica_step(self, features: Any, targets: Any) -> dict[str, tf.Tensor]:
        context = tf.distribute.get_replica_context()
        batch = (features, targets)
        count = context.num_replicas_in_sync  # AutoGraph warns of := here.
        if count > 1:
            batch = tf.nest.map_structure(
                lambda x: x[context.replica_id_in_sync_group :: count], batch
            )
        return self._model.train_step(batch)


def schedule(name: str, epochs: int, steps_per_epoch: int) -> np.ndarray:
    """The factor on the learning rate at each [epoch, step]."""
    done = np.arange(epochs * steps_per_epoch).reshape(epochs, -1) / (epochs * steps_per_epoch)
    if name == "cosine":
        return np.minimum(0.01 + done / 0.05, (1 + np.cos(np.pi * done)) / 2)
    if name == "steps":
        return 0.1 ** np.digitize(done, [0.4, 0.6])
    return np.ones_like(done)


def _precision(config: NetworkConfig, machine: DeviceConfig) -> str:
    if machine.precision != "auto":
        return machine.precision
    faster = config.network in ("compact", "edges") and config.width >= 32 and cpu_has_bfloat16()
    return "mixed_bfloat16" if faster and not tf.config.list_logical_devices("GPU") else "float32"


def _values(variables: list[keras.Variable]) -> Weights:
    return [variable.numpy() for variable in variables]
