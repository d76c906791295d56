"""Training a user's own network with Keras's stock `fit`, for `fit_network` and the hypermodel.

`StockFit` is the `Learner`: it turns a `Job` into batches of the user's rows. `OwnTraining` fits a
new network on them, with copies of the user's optimizer and metrics.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.errors import PUbNError, TrainingFailed
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.method.batches import Dataset, for_fit, side_by_side, sizes_by_group
from keras_pubn.method.losses import flat
from keras_pubn.method.metrics import metric_objects
from keras_pubn.method.model import PUbNModel
from keras_pubn.models.neural.devices import from_the_chief
from keras_pubn.models.neural.jobs import Job, Predictor
from keras_pubn.models.neural.own_rows import OwnRows
from keras_pubn.progress import Curve, Watcher
from keras_pubn.runtime import building


@dataclass(frozen=True)
class StockFit:
    """A `Learner` over arrays or datasets that the user holds.

    Attributes:
        train: fits a model, given the job and the arguments of `fit` that are about the data.
        batch_sizes: as for `interleave`.
        least_steps: of an epoch, which is otherwise one pass over U.
    """

    rows: OwnRows
    train: Callable[[Job, dict[str, Any]], PUbNModel]
    batch_sizes: Mapping[str, int] | None = None
    least_steps: int = 1
    epochs: int = 0  # Keras's callbacks show the progress.

    def fit(self, job: Job, watch: Watcher) -> Predictor:
        sizes = sizes_by_group(self.batch_sizes)
        steps = math.ceil(max(map(len, job.train)) / sizes[UNLABELED])
        if UNLABELED not in job.groups:  # Then positives and negatives each get half of a batch.
            sizes = [(sizes[POSITIVE] + sizes[UNLABELED]) // 2] * 2
        batches = [
            self.rows.endless(job.train[group], job.seed + group)
            .batch(sizes[group])
            .map(partial(_with_targets, group, job.sigma))
            for group in job.groups
        ]
        validation = [
            self.rows.once(rows).map(partial(_with_targets, group, None))
            for group, rows in enumerate(job.validation)
            if len(rows)
        ]
        # Autotuning so branched a pipeline keeps a core busy, and `fit` waits for it at the end.
        untuned = tf.data.Options()
        untuned.autotune.enabled = False
        arguments = {
            "x": for_fit(side_by_side(batches)).with_options(untuned),
            "steps_per_epoch": max(steps, self.least_steps),
            "validation_data": for_fit(reduce(Dataset.concatenate, validation)),
        }
        return _Fitted(self.train(job, arguments), self.rows, job)


def _with_targets(group: int, sigma: np.ndarray | None, numbers: tf.Tensor, inputs: Any) -> Any:
    targets = {"group": tf.fill(tf.shape(numbers), group)}
    return inputs, targets if sigma is None else {**targets, "sigma": tf.gather(sigma, numbers)}


@dataclass(frozen=True)
class _Fitted:
    """A trained model as a `Predictor`."""

    model: PUbNModel
    rows: OwnRows
    job: Job

    @property
    def curve(self) -> Curve:
        logs = self.model.history.history
        risks = np.nan_to_num(logs["val_loss"], nan=np.inf)
        epochs = zip(logs["loss"], logs["reversed"], risks.tolist(), strict=True)
        names = ("loss", "reversed", "validation_risk")
        planned = self.model.history.params["epochs"]
        first = min(int(self.job.selects_from * planned), len(risks) - 1)
        best = first + int(risks[first:].argmin())
        return Curve(tuple(dict(zip(names, epoch, strict=True)) for epoch in epochs), best)

    @cached_property
    def _every_logit(self) -> np.ndarray:
        """Computed once, so that a row has one score however its dataset augments it."""
        forward = tf.function(lambda inputs: flat(self.model(inputs)), reduce_retracing=True)
        batches = self.rows.once(np.arange(self.rows.size))
        logits = np.concatenate([forward(inputs) for _, inputs in batches])
        # Each worker augments in its own way, and all must come to the same π and η.
        return from_the_chief(self.model.distribute_strategy, logits)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self._every_logit[rows]

    def as_layer(self) -> keras.Layer:
        return self.model.network


@dataclass
class OwnTraining:
    """A user's network, optimizer, metrics and callbacks, started afresh for each job.

    Attributes:
        sample: a batch of inputs, on which each network is built and checked.
        warm_start: whether a job that has a `start` begins from its weights.
        options: further arguments of `fit`, with "epochs" among them.

    The other attributes are the arguments of `fit_network`.
    """

    network: Callable[[], keras.Model]
    sample: Any
    optimizer: Any
    metrics: Any
    callbacks: Sequence[keras.callbacks.Callback]
    strategy: Any
    warm_start: bool
    options: dict[str, Any]

    def __post_init__(self) -> None:
        if isinstance(self.network, keras.Layer) or not callable(self.network):
            raise PUbNError(
                "Each step trains a network of its own. Pass a function that builds one, and not "
                "the network itself."
            )
        if any(isinstance(one, keras.callbacks.BackupAndRestore) for one in self.callbacks):
            raise PUbNError(
                "BackupAndRestore would restore one step's weights into another. Leave it out, or "
                "train each step yourself with PUbNModel."
            )
        # Keras's callbacks keep their best figure from one `fit` to the next.
        self._bests = [(one, one.best) for one in self.callbacks if hasattr(one, "best")]
        self._last_weights: list[keras.Variable] = []
        with self.strategy.scope():
            self._new_network(0)  # so that shared layers show before the first step has trained

    def fit(self, job: Job, data: dict[str, Any]) -> PUbNModel:
        """Train a new network, and return it with the weights of its best epoch."""
        arguments = data | self.options
        steps, epochs = arguments["steps_per_epoch"], arguments["epochs"]
        arguments["steps_per_epoch"] = max(steps, math.ceil(job.least_steps / epochs))
        with self.strategy.scope():
            network = self._new_network(job.seed)
            if self.warm_start and job.start:
                network.set_weights(job.start.as_layer().get_weights())
            model = PUbNModel(network, job.risk)
            model.use(job.risk, job.criterion)
            optimizer = _new_optimizer(self.optimizer)
            if arguments["steps_per_epoch"] > steps:
                optimizer = _at_constant_rate(optimizer, steps * epochs)
            model.compile(optimizer, metrics=[_copy(one) for one in metric_objects(self.metrics)])
        history = model.fit(**arguments, callbacks=self._callbacks(job, optimizer)).history
        if not np.isfinite([history["loss"], history["val_loss"]]).all():
            raise TrainingFailed(
                f"The loss became NaN or infinite in epoch {len(history['loss'])}. Check the rows "
                "for NaN, or lower the optimizer's learning rate."
            )
        return model

    def off_replicas(self, network: keras.Model) -> keras.Model:
        """The network, or a plain copy of it if its variables are bound to several replicas."""
        if self.strategy.num_replicas_in_sync == 1:
            return network
        copy = self._new_network(0)
        copy.set_weights(network.get_weights())
        return copy

    def _callbacks(self, job: Job, optimizer: keras.Optimizer) -> list[keras.callbacks.Callback]:
        """The user's come last, so that the weights which one of them restores are kept."""
        for callback, best in self._bests:
            callback.best = best
        swap = keras.callbacks.SwapEMAWeights
        ours = [
            _KeepBest(job.selects_from),
            keras.callbacks.TerminateOnNaN(),
        ]
        if any(one.use_ema for one in _with_wrapped(optimizer)):  # Validate and keep the average.
            ours.insert(0, swap(swap_on_epoch=True))
        return ours + [one for one in self.callbacks if not isinstance(one, swap)]

    def _new_network(self, seed: int) -> keras.Model:
        with building(seed, keras.config.dtype_policy()):
            network = self.network()
            _build_on(network, self.sample)
        if set(map(id, network.trainable_weights)) & set(map(id, self._last_weights)):
            raise PUbNError(
                "The function returns the same trainable layers each time, so one step would "
                "overwrite another. Make or load them inside it, or set trainable = False."
            )
        self._last_weights = network.trainable_weights
        return network


def _build_on(network: Any, sample: Any) -> None:
    """Call what the user's function returned on a batch, and explain it if that fails."""
    if not isinstance(network, keras.Layer):
        raise PUbNError(f"The function returned {network!r}. Return a Keras model.")
    try:
        # Given (x, y), a network of one input would only warn, and drop y.
        if isinstance(sample, tuple) and len(sample) > len(getattr(network, "inputs", sample)):
            raise ValueError(f"The network has {len(network.inputs)} input(s).")
        network(sample)
    except (ValueError, TypeError, KeyError, tf.errors.InvalidArgumentError) as error:
        shapes = tf.nest.map_structure(lambda part: part.shape[1:], sample)
        raise PUbNError(
            f"The network cannot read rows of shape {shapes}. A dataset must hold inputs alone, "
            f"without labels, and batches from a generator need None as their first size. {error}"
        ) from error


class _KeepBest(keras.callbacks.Callback):
    """Ends with the weights of the lowest `val_loss`, after the share `start` of the epochs."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self._start, self._lowest = start, np.inf

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch <= self._start * self.params["epochs"] or logs["val_loss"] < self._lowest:
            self._lowest, self._weights = logs["val_loss"], self.model.get_weights()

    def on_train_end(self, logs: Any = None) -> None:
        self.model.set_weights(self._weights)


def _new_optimizer(given: Any, **changes: Any) -> keras.Optimizer:
    """From a name, a function, or an optimizer, which is copied with `changes` to its config."""
    if not isinstance(given, keras.Optimizer):
        return keras.optimizers.get(given() if callable(given) else given)
    copy = _copy(given, **changes)
    # The config lacks the exclusions from weight decay, and no public name shows them.
    for old, new in zip(_with_wrapped(given), _with_wrapped(copy), strict=True):
        if getattr(old, "_exclude_from_weight_decay", None):
            raise PUbNError(
                "The optimizer's var_list names the weights of one network, and each step builds "
                "its own. Call exclude_from_weight_decay with var_names."
            )
        if pattern := getattr(old, "_exclude_from_weight_decay_pattern", None):
            new.exclude_from_weight_decay(var_names=[pattern.pattern])
    return copy


def _with_wrapped(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """An optimizer and those that it wraps, for loss scaling or for parts of the network."""
    inner = getattr(optimizer, "inner_optimizer", None)
    wrapped = [inner] if inner else getattr(optimizer, "optimizers", [])
    return [optimizer, *(one for each in wrapped for one in _with_wrapped(each))]


def _at_constant_rate(optimizer: keras.Optimizer, steps: int) -> keras.Optimizer:
    """Replace a schedule for `steps` steps by its mean rate, since it may end at zero."""
    schedule = optimizer.get_config().get("learning_rate")
    if not isinstance(schedule, dict):
        return optimizer
    rate_at = keras.optimizers.schedules.deserialize(schedule)
    rate = np.mean([rate_at(step) for step in range(0, steps, 1 + steps // 20)])
    return _new_optimizer(optimizer, learning_rate=float(rate))


def _copy(original: Any, **changes: Any) -> Any:
    """A Keras object with the same settings and no state."""
    try:
        return type(original).from_config(original.get_config() | changes)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise PUbNError(
            f"Each step needs a copy of {type(original).__name__}, and Keras cannot make one from "
            "its config. Register your own classes with keras.saving.register_keras_serializable, "
            "or pass the optimizer as a function that makes it."
        ) from error
