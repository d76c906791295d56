"""The one `train_step` and `test_step` that serve every risk."""

import inspect
import math
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Callbacks look up a monitor's direction only in this class, which has no public name.
from keras.src.trainers.compile_utils import MetricsList

from keras_pubn.errors import PUbNError
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.method.losses import (
    criterion_terms,
    group_means,
    group_sums,
    row_losses,
    selection_risk,
)
from keras_pubn.method.metrics import Estimated, metric_objects, reads_logits
from keras_pubn.method.risk_batch import RiskBatch, from_all_replicas, global_logits
from keras_pubn.method.risks import Criterion, Risk

_NOT_PAIRS = "PUbNModel trains on batches from keras_pubn.interleave, not on (x, y)."
_WEIGHED = "The risk weighs the rows, by π and ρ. To flag more or fewer rows, move the threshold."
_REFUSED = {
    "y": _NOT_PAIRS,
    "loss": "The risk takes its place. For the sigmoid loss, use Risk(..., loss='sigmoid').",
    "loss_weights": _WEIGHED,
    "class_weight": _WEIGHED,
    "sample_weight": _WEIGHED,
    "validation_split": "Each group needs its own split. Pass validation_data=interleave(..., "
    "training=False), or let keras_pubn.fit_network hold rows out.",
}
# TensorFlow's operations that give no negative value, and those that keep it so.
_NEVER_NEGATIVE = {"Sigmoid", "Softmax", "Relu", "Relu6", "Softplus", "Exp"}
_KEEPING_SIGN = {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Mean"}


@keras.saving.register_keras_serializable("keras_pubn")
class PUbNModel(keras.Model):
    """Trains a network that returns one logit per row on batches from `interleave`.

    `fit` logs `loss`, the risk with its negative part clipped at zero if the risk is corrected,
    and `reversed`, the share of reversed steps. `evaluate` gives the paper's criterion for
    checkpoints over the whole set, as `selection_risk` and also as `loss`, which callbacks watch
    by default. On rows with true labels, its `loss` is the cross-entropy.

    Args:
        network: any Keras model or layer. Its regularisers apply on reversed steps too.
        risk: what to minimise.
        l2: coupled weight decay: `l2 × weight` is added to every gradient.
    """

    jit_compile: bool
    loads_eta = False  # whether η comes with saved weights, as it does for a tuner's trial

    def __init__(self, network: keras.Layer, risk: Risk, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.l2 = l2
        # The risk lives in variables, so that one traced step serves a method's every step.
        constant = {"trainable": False, "dtype": "float32", "autocast": False}
        self._table = self.add_weight(shape=(3, 4), initializer="zeros", **constant)
        self._eta_and_floor = self.add_weight(shape=(2,), initializer="zeros", **constant)
        # For a risk's own `call`. They are no weights, so Keras does not save them.
        self.__dict__["prior"] = tf.Variable(0.0, trainable=False)
        self.__dict__["planned_steps"] = tf.Variable(math.inf, trainable=False)
        self.use(risk)
        self._mean_loss = keras.metrics.Mean("loss")
        self._reversed = keras.metrics.Mean("reversed")
        self._totals = _GroupTotals(columns=4)
        # Through `__dict__`, since Keras would save an attribute with the weights.
        self.__dict__["_user_metrics"] = {"metrics": [], "weighted_metrics": []}
        self.built = network.built

    def use(self, risk: Risk, criterion: Criterion | None = None) -> None:
        """Switch to another risk. Between the paper's, with one loss, that needs no new trace."""
        if math.isnan(risk.prior):
            raise PUbNError("The risk needs prior=, by which the validation picks checkpoints.")
        self.risk = risk
        self.prior.assign(risk.prior)
        self._criterion: Criterion = criterion or ("squared" if risk.name == "sigma" else "error")
        self._table.assign(risk.table)
        self._eta_and_floor.assign([risk.eta, risk.floor])

    # Keras counts the risk's variables among the weights, but another model's weights, as in a
    # warm start, must not bring its risk along.
    def set_weights(self, weights: list[np.ndarray]) -> None:
        super().set_weights(weights)
        self.use(self.risk, self._criterion)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        eta = float(self._eta_and_floor[0]) if self.loads_eta else self.risk.eta
        self.use(self.risk.with_values(eta=eta), self._criterion)

    def build(self, input_shape: Any) -> None:
        pass  # The network builds itself on its first call.

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return self.network(inputs, training=training)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `keras.Model.fit`, on batches from `interleave`."""
        _refuse(
            "fit", {**kwargs, "y": y, "validation_split": kwargs.get("validation_split") or None}
        )
        _refuse_own_training(self.network)
        given = inspect.signature(super().fit).bind(x, y, *args, **kwargs).arguments
        if self.risk.overrides("call"):
            steps = given.get("steps_per_epoch") or _length(x)
            self.planned_steps.assign(steps * given.get("epochs", 1))
        if self.risk.overrides("estimate_prior"):
            estimating = _EstimatePrior(given.get("validation_data"))
            given["callbacks"] = [estimating, *(given.get("callbacks") or [])]
        return super().fit(**given | {"shuffle": False})  # `interleave` does.

    def train_step(self, data: tuple[Any, dict[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        _refuse("fit", {"sample_weight": weights})
        if not _has_groups(targets):
            raise PUbNError(_NOT_PAIRS)
        plain = has_strings(inputs) or self.risk.overrides("call")  # Its shapes may vary.
        compiled = None if plain else self.__dict__.get("_compiled_descent")
        logs, logits, negatives = (compiled or self._descend)(inputs, targets)
        logs |= self._estimates(targets["group"], logits)
        # Without this, a risk that lacks its bN term would train on in silence.
        wanted = tf.reduce_any(self._table[NEGATIVE] != 0)
        message = "The risk needs negatives, and the batch has none: pass them, or set rho=0."
        with tf.control_dependencies([tf.Assert(~wanted | (negatives > 0), [message])]):
            return self._logs(**tf.nest.map_structure(tf.identity, logs))

    def _descend(self, inputs: Any, targets: dict[str, tf.Tensor]) -> tuple[Any, ...]:
        """One update. Returns the logs, the logits, and the global batch's count of negatives."""
        with tf.GradientTape() as tape:
            logits = self._logits(inputs, training=True)
            if self.risk.overrides("call"):
                objective, loss, reverse, negatives = self._own_risk(inputs, logits, targets)
            else:
                objective, loss, reverse, negatives = self._tabled_risk(logits, targets)
            objective = self.optimizer.scale_loss(objective + self._penalty())
        weights = self.trainable_weights
        self.optimizer.apply(self._sharing_overflow(tape.gradient(objective, weights)), weights)
        self._mean_loss.update_state(loss)
        self._reversed.update_state(tf.cast(reverse, "float32"))
        logs = {"loss": self._mean_loss.result(), "reversed": self._reversed.result()}
        return logs, logits, negatives

    def _tabled_risk(self, logits: tf.Tensor, targets: dict[str, tf.Tensor]) -> tuple[Any, ...]:
        """What to descend on, what to log, whether the step is reversed, and the negatives."""
        own = group_sums(self._row_losses(logits, targets), targets["group"])
        # The correction is not linear, so the global batch decides it. Gradients are summed
        # over replicas, so each descends on its own sums over the global counts.
        overall = _sum_over_replicas(tf.stop_gradient(own))
        first, negative = tf.unstack(group_means(own, overall[:, -1]))
        parts = group_means(overall, overall[:, -1])
        reverse = parts[1] < self._eta_and_floor[1]
        objective = tf.where(reverse, -self.risk.reversal_rate * negative, first + negative)
        return objective, self._logged_loss(parts), reverse, overall[NEGATIVE, -1]

    def _own_risk(self, inputs: Any, logits: tf.Tensor, targets: Any) -> tuple[Any, ...]:
        """The same from a subclass's `call`."""
        group, step = from_all_replicas(targets["group"]), self.optimizer.iterations.value
        progress = tf.minimum(tf.cast(step, "float32") / self.planned_steps, 1)
        network = partial(self._logits, training=True)
        shown = (global_logits(logits), group, tf.identity(self.prior), progress)
        risk = self.risk.call(RiskBatch(*shown, self.risk.loss, inputs, network, step))
        negatives = tf.math.count_nonzero(group == NEGATIVE)
        if any(tf.convert_to_tensor(part).shape.rank for part in tf.nest.flatten(risk)):
            raise PUbNError(f"{self.risk.name} must return scalars. Take the mean over the rows.")
        if not isinstance(risk, tuple | list):
            return risk, risk, False, negatives
        first, negative = risk
        reverse = negative < -self.risk.beta
        objective = tf.where(reverse, -self.risk.reversal_rate * negative, first + negative)
        return objective, first + tf.maximum(negative, 0), reverse, negatives

    def _sharing_overflow(self, gradients: list[Any]) -> list[Any]:
        """NaN on every replica if one overflowed, since loss scaling looks at the first alone."""
        scaled = isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer)
        if not scaled or self.distribute_strategy.num_replicas_in_sync == 1:
            return gradients
        overflows = _sum_over_replicas(
            1 - tf.cast(self.optimizer.check_finite(gradients), "float32")
        )
        factor = tf.where(overflows > 0, math.nan, 1.0)
        return [None if each is None else tf.scalar_mul(factor, each) for each in gradients]

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """As `keras.Model.evaluate`, on batches from `interleave` or on rows with true labels."""
        figures, counts = super().evaluate(*args, **kwargs), self._totals.result()[:, -1].numpy()
        if counts.any() and not (counts[POSITIVE] and counts[UNLABELED]):
            raise PUbNError(
                "The validation ended before it had seen both positive and unlabeled rows, which "
                "come one group after the other. Leave out validation_steps and steps."
            )
        return figures

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        logits = self._logits(inputs, training=False)
        if not _has_groups(targets):
            return self._logs(**self._against_truth(targets, logits, weights))
        sums = group_sums(criterion_terms(logits), targets["group"])
        self._totals.update_state(_sum_over_replicas(sums))
        risk = selection_risk(self._totals.result(), self.risk, self._criterion)
        estimates = self._estimates(targets["group"], logits)
        return self._logs(loss=risk, selection_risk=risk, **estimates)

    def _estimates(self, group: tf.Tensor, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        metrics = [metric for metric in self._given_metrics() if isinstance(metric, Estimated)]
        batch = [from_all_replicas(rows) for rows in (group, logits)] if metrics else []
        for metric in metrics:
            metric.prior_in_use = metric.prior or self.risk.prior
            metric.update_state(*batch)
        return {metric.name: metric.result() for metric in metrics}

    def _against_truth(self, truth: Any, logits: tf.Tensor, weights: Any) -> dict[str, tf.Tensor]:
        if truth is None:
            raise PUbNError("evaluate needs true labels, or batches from keras_pubn.interleave.")
        weights = tf.ones_like(logits) if weights is None else weights
        truth, logits, weights = (
            from_all_replicas(tf.cast(tf.reshape(rows, [-1, 1]), "float32"))
            for rows in (truth, logits, weights)
        )
        message = "True labels are 1 or 0. Unlabeled rows go through keras_pubn.interleave."
        with tf.control_dependencies([tf.Assert(tf.reduce_all(truth * truth == truth), [message])]):
            losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.identity(truth), logits)
        self._mean_loss.update_state(losses * weights)
        logs = {"loss": self._mean_loss.result()}
        for kind, metrics in self._user_metrics.items():
            for metric in (one for one in metrics if not isinstance(one, Estimated)):
                scores = logits if reads_logits(metric) else tf.sigmoid(logits)
                weighted = {"sample_weight": weights[:, 0]} if kind == "weighted_metrics" else {}
                metric.update_state(truth, scores, **weighted)
                logs[metric.name] = metric.result()
        return logs

    def _logits(self, inputs: Any, training: bool) -> tf.Tensor:
        logits = self(inputs, training=training)
        if logits.shape[1:].num_elements() not in (1, None):
            raise PUbNError(
                f"The network returns {logits.shape[1:]} values per row. "
                "End it with Dense(1) and no activation."
            )
        if _is_never_negative(logits):
            raise PUbNError(
                "The network must return one logit: end it with Dense(1) and no activation."
            )
        return tf.cast(tf.reshape(logits, [-1]), "float32")

    def _row_losses(self, logits: tf.Tensor, targets: dict[str, tf.Tensor]) -> tf.Tensor:
        if self.risk.name == "pubn" and "sigma" not in targets:
            raise PUbNError("The 'pubn' risk needs σ̂: pass sigma= to keras_pubn.interleave.")
        sigma = targets["sigma"] if "sigma" in targets else tf.ones_like(logits)
        table, eta = self._table.value, self._eta_and_floor[0]
        if "shares" in targets:  # Mixup has made each row of several groups.
            coefficients = targets["shares"] @ table
        else:
            coefficients = tf.gather(table, targets["group"])
        return row_losses(logits, coefficients, sigma, eta, self.risk.loss)

    def _logged_loss(self, parts: tf.Tensor) -> tf.Tensor:
        corrected = tf.math.is_finite(self._eta_and_floor[1])
        return parts[0] + tf.where(corrected & (parts[1] < 0), 0.0, parts[1])

    def _penalty(self) -> tf.Tensor:
        terms = [tf.cast(tf.reduce_sum(loss), "float32") for loss in self.losses]
        if self.l2:
            terms += [self.l2 * tf.nn.l2_loss(weight.value) for weight in self.trainable_weights]
        return tf.add_n([tf.constant(0.0), *terms]) / self.distribute_strategy.num_replicas_in_sync

    def _logs(self, **logs: tf.Tensor) -> dict[str, tf.Tensor]:
        # Across workers, Keras averages logs along their first axis.
        if isinstance(self.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return {name: value[None] for name, value in logs.items()}
        return logs

    @property
    def metrics(self) -> list[keras.Metric]:
        own = [self._mean_loss, self._reversed, *self._given_metrics(), self._totals]
        return [*own, MetricsList(own)]

    def _given_metrics(self) -> list[keras.Metric]:
        return [metric for metrics in self._user_metrics.values() for metric in metrics]

    def get_metrics_result(self) -> dict[str, Any]:
        return {}  # Keras then keeps the logs that the last step returned.

    def compile(self, optimizer: Any = "adam", **kwargs: Any) -> None:
        """As `keras.Model.compile`, but the risk takes the place of `loss`.

        `EstimatedPrecision`, `EstimatedRecall` and `EstimatedAUC` are logged on batches from
        `interleave`, and all other metrics on rows with true labels.
        """
        _refuse("compile", kwargs)
        with self.distribute_strategy.scope():
            for kind in self._user_metrics:
                self._user_metrics[kind] = metric_objects(kwargs.pop(kind, None))
        if self.distribute_strategy.num_replicas_in_sync > 1:
            kwargs.update(steps_per_execution=1, jit_compile=False)  # Keras fails with either.
        super().compile(optimizer=optimizer, **kwargs)
        # XLA drops assertions, so it gets the update alone and not all of `train_step`.
        self.__dict__.pop("_compiled_descent", None)
        if self.jit_compile:
            self.__dict__["_compiled_descent"] = tf.function(self._descend, jit_compile=True)
            self.jit_compile = False
        if self.network.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_weights)

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """As `keras.Model.export`. The exported model returns logits."""
        # Keras notes the input's shape on building, and a network that came built has its own.
        came_built = not self.get_build_config() and isinstance(self.network, keras.Model)
        if came_built and len(args) < 3 and kwargs.get("input_signature") is None:
            self.network.export(filepath, *args, **kwargs)
        else:
            super().export(filepath, *args, **kwargs)

    def get_compile_config(self) -> dict[str, Any]:
        metrics = keras.saving.serialize_keras_object(self._user_metrics)
        return super().get_compile_config() | metrics if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Keras averages a first batch over replicas here, which fails on uneven splits."""

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        risk = self.risk.get_config() if type(self.risk) is Risk else self.risk
        own = {"network": network, "risk": keras.saving.serialize_keras_object(risk), "l2": self.l2}
        return {**own, "name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "PUbNModel":
        network = keras.saving.deserialize_keras_object(config["network"], custom_objects)
        risk = keras.saving.deserialize_keras_object(config["risk"], custom_objects)
        risk = Risk(**risk) if isinstance(risk, dict) else risk
        return cls(**{**config, "network": network, "risk": risk})


class _EstimatePrior(keras.callbacks.Callback):
    def __init__(self, validation: Any) -> None:
        super().__init__()
        if validation is None:
            raise PUbNError(
                "The risk estimates π on held-out rows. Pass validation_data=interleave(..., "
                "training=False)."
            )
        self._validation = validation

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        pairs = [(np.ravel(self.model(x)), y["group"]) for x, y in self._validation]
        logits, group = map(np.concatenate, zip(*pairs, strict=True))
        of_groups = (logits[group == one].astype("float32") for one in (POSITIVE, UNLABELED))
        self.model.prior.assign(self.model.risk.estimate_prior(*of_groups))


class _GroupTotals(keras.Metric):
    """Sums and counts by group, so that a risk is taken over a whole set and not per batch."""

    _direction = "down"  # of the figure that is logged under its name

    def __init__(self, columns: int) -> None:
        super().__init__(name="selection_risk", dtype="float32")
        self.totals = self.add_variable((len(GROUP_NAMES), columns), "zeros")

    def update_state(self, sums: tf.Tensor) -> None:
        self.totals.assign_add(sums)

    def result(self) -> tf.Tensor:
        return tf.identity(self.totals.value)


def has_strings(inputs: Any) -> bool:
    """XLA, which Keras turns on wherever it sees a GPU, cannot compile them."""
    return any(part.dtype == tf.string for part in tf.nest.flatten(inputs))


def _length(batches: tf.data.Dataset) -> int:
    known = int(batches.cardinality())
    return sum(1 for _ in batches) if known == tf.data.UNKNOWN_CARDINALITY else known


def _has_groups(targets: Any) -> bool:
    return isinstance(targets, dict) and "group" in targets


def _refuse(call: str, arguments: dict[str, Any]) -> None:
    for name, reason in _REFUSED.items():
        if arguments.get(name) is not None:
            raise PUbNError(f"{call} takes no {name}. {reason}")


def _refuse_own_training(network: keras.Layer) -> None:
    for name in ("train_step", "compute_loss"):
        stock = getattr(keras.Model, name)
        if isinstance(network, keras.Model) and getattr(type(network), name) is not stock:
            raise PUbNError(
                f"The network has its own {name}, which would never run: the risk takes its "
                "place. Add further terms with add_loss in call. To train without it, pass "
                "keras.Sequential([network])."
            )


def _is_never_negative(output: tf.Tensor) -> bool:
    """By the two signs of a probability that Keras's own cross-entropy goes by."""
    if not tf.is_symbolic_tensor(output):
        return hasattr(output, "_keras_logits")
    while output.op.type in _KEEPING_SIGN:
        output = output.op.inputs[0]
    return output.op.type in _NEVER_NEGATIVE


def _sum_over_replicas(value: tf.Tensor) -> tf.Tensor:
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", value) if context.num_replicas_in_sync > 1 else value
