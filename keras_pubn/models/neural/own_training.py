"""A user's network, optimizer and callbacks, made afresh for each step of a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.errors import PUbNError, TrainingFailed
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.method.metrics import metric_objects
from keras_pubn.method.model import PUbNModel, has_strings
from keras_pubn.models.neural.jobs import Job
from keras_pubn.runtime import building


@dataclass
class OwnTraining:
    network: Callable[[], keras.Model]
    sample: Any  # a batch of inputs
    optimizer: Any
    metrics: Any
    callbacks: Sequence[keras.callbacks.Callback]
    strategy: Any
    warm_start: bool
    options: dict[str, Any]  # of `fit`
    _made: list[keras.Model] = field(default_factory=list)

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
        with self.strategy.scope():
            self._fresh(0)  # so that shared layers show before the first step has trained

    def __call__(self, job: Job, streams: dict[str, Any]) -> PUbNModel:
        arguments = streams | self.options
        steps, least = arguments["steps_per_epoch"], -(-job.least_steps // arguments["epochs"])
        arguments["steps_per_epoch"] = max(steps, least)
        with self.strategy.scope():
            network = self._fresh(job.seed)
            if self.warm_start and job.start:
                network.set_weights(job.start.as_layer().get_weights())
            model = PUbNModel(network, job.risk)
            model.use(job.risk, job.criterion)
            metrics = [_copy(metric) for metric in metric_objects(self.metrics)]
            optimizer = self._optimizer()
            if least > steps:
                optimizer = _unscheduled(optimizer, steps * arguments["epochs"])
            model.compile(optimizer, metrics=metrics)
        for callback, best in self._bests:
            callback.best = best
        # Ours come first, so that a callback of the user's that restores weights has the last word.
        callbacks = [_KeepBest(job.refines), keras.callbacks.TerminateOnNaN()]
        swap = keras.callbacks.SwapEMAWeights
        if any(one.use_ema for one in _nested(optimizer)):  # Validate and keep the average.
            callbacks.insert(0, swap(swap_on_epoch=True))
        callbacks += [one for one in self.callbacks if not isinstance(one, swap)]
        history = model.fit(**arguments, callbacks=callbacks).history
        if not np.isfinite([history["loss"], history["val_loss"]]).all():
            raise TrainingFailed(
                f"The loss became NaN or infinite in epoch {len(history['loss'])}. Check the rows "
                "for NaN, or lower the optimizer's learning rate."
            )
        return model

    def _fresh(self, seed: int) -> keras.Model:
        with building(seed, keras.config.dtype_policy()):
            network = self.network()
            if not isinstance(network, keras.Layer):
                raise PUbNError(f"The function returned {network!r}. Return a Keras model.")
            try:
                # Given (x, y), a network of one input would only warn, and drop y.
                parts = self.sample if isinstance(self.sample, tuple) else ()
                if len(parts) > (count := len(getattr(network, "inputs", parts))):
                    raise ValueError(f"The network has {count} input(s).")
                network(self.sample)
            except (ValueError, TypeError, KeyError, tf.errors.InvalidArgumentError) as error:
                shapes = tf.nest.map_structure(lambda part: part.shape[1:], self.sample)
                raise PUbNError(
                    f"The network cannot read rows of shape {shapes}. A dataset must hold inputs "
                    f"alone, without labels, and batches from a generator need None as their first "
                    f"size. {error}"
                ) from error
        earlier = {id(weight) for other in self._made for weight in other.trainable_weights}
        if any(id(weight) in earlier for weight in network.trainable_weights):
            raise PUbNError(
                "The function returns the same trainable layers each time, so one step would "
                "overwrite another. Make or load them inside it, or set trainable = False."
            )
        self._made = [network]
        return network

    def _optimizer(self) -> keras.Optimizer:
        if isinstance(self.optimizer, keras.Optimizer):
            return _copy_optimizer(self.optimizer)
        return keras.optimizers.get(
            self.optimizer() if callable(self.optimizer) else self.optimizer
        )

    def assembled(self, members: list[list[keras.Model]], calibration: Calibration) -> keras.Model:
        """Stock layers from inputs to a probability, as `Scorer` computes it from its networks."""
        layers, inputs = keras.layers, _inputs(members[0][0], self.sample)

        def joined(kind: type, parts: list[Any]) -> Any:
            return kind(dtype="float32")(parts) if len(parts) > 1 else parts[0]

        def logit(network: keras.Model, name: str) -> Any:
            if self.strategy.num_replicas_in_sync > 1:  # Its variables are bound to the replicas.
                network, weights = self._fresh(0), network.get_weights()
                network.set_weights(weights)
            network.name = name
            return layers.Reshape([1], dtype="float32")(network(inputs))

        lowest = [
            joined(layers.Minimum, [logit(one, f"network_{n}_{at}") for at, one in enumerate(own)])
            for n, own in enumerate(members)
        ]
        scale, shift = float(calibration.slope), float(calibration.shift)
        logits = layers.Rescaling(scale, shift, dtype="float32")(joined(layers.Average, lowest))
        model = keras.Model(inputs, layers.Activation("sigmoid", dtype="float32")(logits))
        if has_strings(self.sample):
            model.supports_jit = model.jit_compile = False
        return model


class _KeepBest(keras.callbacks.Callback):
    """Ends with the weights of the epoch with the lowest `val_loss`, or else of the last."""

    def __init__(self, keeps_last: bool) -> None:
        super().__init__()
        self._keeps_last, self._lowest = keeps_last, np.inf
        self._weights: list[np.ndarray] = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not epoch or self._keeps_last or logs["val_loss"] < self._lowest:
            self._lowest, self._weights = logs["val_loss"], self.model.get_weights()

    def on_train_end(self, logs: Any = None) -> None:
        self.model.set_weights(self._weights)


def _nested(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """An optimizer and those that it wraps, for loss scaling or for parts of the network."""
    inner = getattr(optimizer, "inner_optimizer", None)
    wrapped = [inner] if inner else getattr(optimizer, "optimizers", [])
    return [optimizer, *(one for each in wrapped for one in _nested(each))]


def _copy_optimizer(original: keras.Optimizer, **changes: Any) -> keras.Optimizer:
    """With its exclusions from weight decay, which its config lacks and no public name shows."""
    copy = _copy(original, **changes)
    for old, new in zip(_nested(original), _nested(copy), strict=True):
        if getattr(old, "_exclude_from_weight_decay", None):
            raise PUbNError(
                "The optimizer's var_list names the weights of one network, and each step builds "
                "its own. Call exclude_from_weight_decay with var_names."
            )
        if pattern := getattr(old, "_exclude_from_weight_decay_pattern", None):
            new.exclude_from_weight_decay(var_names=[pattern.pattern])
    return copy


def _copy(original: Any, **changes: Any) -> Any:
    """With the same settings and no state."""
    try:
        return type(original).from_config(original.get_config() | changes)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise PUbNError(
            f"Each step needs a copy of {type(original).__name__}, and Keras cannot make one from "
            "its config. Register your own classes with keras.saving.register_keras_serializable, "
            "or pass the optimizer as a function that makes it."
        ) from error


def _unscheduled(optimizer: keras.Optimizer, steps: int) -> keras.Optimizer:
    """At the mean rate of its schedule, which was made for so many steps and no more."""
    config = optimizer.get_config()
    if not isinstance(config.get("learning_rate"), dict):
        return optimizer
    schedule = keras.optimizers.schedules.deserialize(config["learning_rate"])
    rate = np.mean([schedule(step) for step in range(0, steps, 1 + steps // 20)])
    return _copy_optimizer(optimizer, learning_rate=float(rate))


def _inputs(network: keras.Model, sample: Any) -> Any:
    """Like the network's own, or like the rows if it declares none."""
    if isinstance(network, keras.Sequential):
        like = network.inputs[0] if len(network.inputs) == 1 else sample
    else:
        like = getattr(network, "input", sample) if hasattr(network, "outputs") else sample

    def fresh(part: Any) -> Any:
        dtype = keras.backend.standardize_dtype(part.dtype).replace("float64", "float32")
        name = part.name if isinstance(part, keras.KerasTensor) else None
        return keras.Input(tuple(part.shape[1:]), dtype=dtype, name=name)

    return keras.tree.map_structure(fresh, like)
