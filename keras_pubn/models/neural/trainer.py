"""Runs epochs of `PUbNModel.train_step` on rows of a feature store.

Keras's `fit` would trace a new graph for each job, and call Python once for each step. With small
networks both cost more than the arithmetic. So one network is traced once and serves every job of
a run, and each call into TensorFlow runs a block of steps. `learner` decides what is trained.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.config import DeviceConfig, NetworkConfig
from keras_pubn.data.store import Features, FeatureStore
from keras_pubn.errors import PUbNError
from keras_pubn.groups import Groups
from keras_pubn.method.losses import validation_risk
from keras_pubn.method.model import PUbNModel
from keras_pubn.method.risks import Risk
from keras_pubn.models.features.base import traced
from keras_pubn.models.neural.augmentation import augmenter
from keras_pubn.models.neural.checkpoints import Checkpoints, Weights
from keras_pubn.models.neural.devices import from_the_chief
from keras_pubn.models.neural.jobs import Job
from keras_pubn.models.neural.layers import ViewContrast
from keras_pubn.models.neural.optimizers import make_optimizer, schedule
from keras_pubn.models.neural.streams import BatchStream
from keras_pubn.runtime import building, cpu_has_bfloat16

_LOGS = ("loss", "reversed")
# A graph traced for one batch size has far fewer ops, which in so many steps repays the tracing.
_STEPS_WORTH_A_TRACE = 5000
_IMAGES_AT_ONCE = 256  # when scoring. The activations of more do not fit a CPU's cache.


class Trainer:
    """One compiled network, into which each job loads its own weights and risk.

    Args:
        store: the features of all rows.
        build_network: makes a new network from features to one logit per row.
        config: the optimizer, schedule, augmentation and number of steps.
        machine: the precision, XLA, and how often to save.
        strategy: the `tf.distribute.Strategy` to train under.
        checkpoints: where the jobs of this network are saved.
    """

    def __init__(
        self,
        store: FeatureStore,
        build_network: Callable[[], keras.Model],
        config: NetworkConfig,
        machine: DeviceConfig,
        strategy: Any,
        checkpoints: Checkpoints,
    ) -> None:
        if machine.xla and config.network == "paper_convnet":
            raise PUbNError("XLA cannot compile network=paper_convnet. Leave xla=true out.")
        self._store, self.strategy = store, strategy
        self.checkpoints, self.checkpoint_seconds = checkpoints, machine.checkpoint_seconds
        self._build_network, self._config = build_network, config
        coupled_decay = config.weight_decay if config.optimizer == "amsgrad" else 0
        with strategy.scope(), building(0, _precision(config, machine)):
            self.network = build_network()
            self._model = PUbNModel(self.network, Risk("pn", 0.5), coupled_decay)
            self._model.compile(make_optimizer(config, machine.xla), jit_compile=machine.xla)
        self._variables = [*self.network.variables, *self._model.optimizer.variables]
        self._new_optimizer_state = _values(self._model.optimizer.variables)
        self._forward = traced(lambda features: tf.cast(self.network(features), "float32"))
        augment = augmenter(config.augmentation, config.dropout)
        self._stream = self._pseudo_label_stream = BatchStream(store, augment)
        self._contrast = [one for one in self.network.layers if isinstance(one, ViewContrast)]
        if config.mixup or self._contrast:
            views = 2 if self._contrast else 1
            self._pseudo_label_stream = BatchStream(store, augment, config.mixup, views)
        self._traced_for: Any = None

    def new_network(self, seed: int, weights: Weights | None) -> keras.Model:
        """Build a float32 network outside the strategy, with `weights` or random ones."""
        with building(seed):
            network = self._build_network()
        if weights:
            network.set_weights(weights)
        return network

    def initial_state(self, seed: int, weights: Weights | None) -> Weights:
        """Return the `state` of a new network and optimizer."""
        return _values(self.new_network(seed, weights).variables) + self._new_optimizer_state

    def state(self) -> Weights:
        """Return all that training goes on from: weights, random state and optimizer."""
        return _values(self._variables)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Score rows of the store with the network's present weights."""
        size = _IMAGES_AT_ONCE if "pixels" in dict(self._store.layout) else len(rows)
        parts = np.split(rows, range(size, len(rows), size))
        chunks = (chunk for part in parts for chunk in self._store.chunks(part))
        return np.concatenate([self.score(chunk) for chunk in chunks])

    def score(self, features: Features) -> np.ndarray:
        """Score any features with the network's present weights."""
        return self._forward(tf.nest.map_structure(tf.constant, features)).numpy().ravel()

    def train(
        self, job: Job, sizes: dict[int, int], rate: float, epochs: range, state: Weights
    ) -> Iterator[dict[str, float]]:
        """Train for some epochs of the schedule.

        Args:
            job: the risk, and the rows to train and validate on.
            sizes: for each group in a batch, its number of rows.
            rate: the highest learning rate.
            epochs: the numbers of the epochs to run, from 0.
            state: the state before the first of them.

        Yields:
            After each epoch, its mean loss, its share of reversed steps and the validation risk.
        """
        config = self._config
        rates = rate * schedule(config.schedule, config.epochs, config.steps_per_epoch)
        stream = self._pseudo_label_stream if job.refines else self._stream
        self._load(job.risk, state, rates.size, stream.views)
        sizes = {group: math.ceil(size / stream.views) for group, size in sizes.items()}
        blocks = stream.start(job, sizes, epochs, config.steps_per_epoch)
        rows = stream.views * sum(sizes.values())
        batch_size = rows if rates.size >= _STEPS_WORTH_A_TRACE else None
        for epoch in epochs:
            if epoch and job.risk.overrides("estimate_prior"):
                logits = self._validation_logits(job)
                prior = job.risk.estimate_prior(logits.positive, logits.unlabeled)
                self._model.prior.assign(self._agreed(prior))
            logs = self._epoch(blocks, tf.constant(rates[epoch], "float32"), batch_size)
            risk = validation_risk(self._validation_logits(job), job.risk, job.criterion)
            yield logs | {"validation_risk": self._agreed(risk)}

    def _load(self, risk: Risk, state: Weights, steps: int, views: int) -> None:
        self._model.use(risk)
        self._model.planned_steps.assign(steps)
        for variable, value in zip(self._variables, state, strict=True):
            variable.assign(value)
        for layer in self._contrast:
            layer.paired = views == 2
        # The paper's risks are numbers in variables, so that they share a trace.
        in_graph = views, risk if risk.overrides("call") else (risk.loss, risk.reversal_rate)
        if in_graph != self._traced_for:
            # AutoGraph takes a second, and only a user's own code may need it.
            is_own = risk.overrides("call") or callable(risk.loss)
            self._traced_for, self._run_block = in_graph, tf.function(self._block, autograph=is_own)

    def _validation_logits(self, job: Job) -> Groups:
        return job.validation.split(self.logits(np.concatenate(job.validation)))

    def _agreed(self, value: float) -> float:
        """Workers may round differently, and all must keep the same epoch."""
        return from_the_chief(self.strategy, np.array([value])).item()

    def _epoch(
        self, blocks: tf.data.Iterator, rates: tf.Tensor, batch_size: int | None
    ) -> dict[str, float]:
        done, totals = 0, np.zeros(len(_LOGS))
        while done < len(rates):
            count, means = self._run_block(blocks, rates, tf.constant(done), batch_size)
            done += int(count)
            totals += int(count) * means.numpy()
        return dict(zip(_LOGS, (totals / done).tolist(), strict=True))

    def _block(
        self, blocks: tf.data.Iterator, rates: tf.Tensor, done: tf.Tensor, batch_size: int | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Train on the next block. Return its number of steps, and the means of its logs."""
        self._model.reset_metrics()
        block = tf.nest.map_structure(
            lambda x: tf.ensure_shape(x, [None, batch_size, *x.shape[2:]]), next(blocks)
        )
        count = tf.shape(block[1]["group"])[0]

        def one_step(step: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            self._model.optimizer.learning_rate = rates[done + step]
            batch = tf.nest.map_structure(operator.itemgetter(step), block)
            results = self.strategy.run(self._replica_step, (batch,))
            logs = self.strategy.experimental_local_results(results)[0]
            return step + 1, tf.reshape([logs[name] for name in _LOGS], [len(_LOGS)])

        return tf.while_loop(lambda step, _: step < count, one_step, (0, tf.zeros(len(_LOGS))))

    def _replica_step(self, batch: Any) -> dict[str, tf.Tensor]:
        """Every replica sees the global batch, and takes every n-th row of it."""
        context = tf.distribute.get_replica_context()
        replica, replicas = context.replica_id_in_sync_group, context.num_replicas_in_sync
        if replicas > 1:
            batch = tf.nest.map_structure(lambda x: x[replica::replicas], batch)
        return self._model.train_step(batch)


def _precision(config: NetworkConfig, machine: DeviceConfig) -> str:
    """Resolve "auto": on a CPU, bfloat16 pays only in wide convolutions."""
    if machine.precision != "auto":
        return machine.precision
    wide = config.network in ("compact", "edges", "contrastive") and config.width >= 32
    on_cpu = not tf.config.list_logical_devices("GPU")
    return "mixed_bfloat16" if wide and on_cpu and cpu_has_bfloat16() else "float32"


def _values(variables: list[keras.Variable]) -> Weights:
    return [variable.numpy() for variable in variables]
