"""The one `train_step` and `test_step` that serve every risk."""

import math
from dataclasses import asdict
from typing import Any

import keras
import tensorflow as tf

from keras_pubn.errors import PUbNError
from keras_pubn.learners.neural.losses import group_means, group_sums, row_losses, validation_losses
from keras_pubn.methods import Criterion, Risk
from keras_pubn.roles import GROUP_NAMES, NEGATIVE


@keras.saving.register_keras_serializable("keras_pubn")
class PUbNModel(keras.Model):
    """Trains a network that returns one logit per row on batches from `interleave`.

    `fit` logs `loss`, the risk with its negative part clipped at zero if the risk is corrected,
    and `reversed`, the share of reversed steps. `evaluate` gives `loss` and `selection_risk`,
    the paper's criterion for checkpoints, each over the whole set.

    Args:
        network: any Keras model or layer. Its regularisers apply on reversed steps too.
        risk: what to minimise.
        l2: coupled weight decay: `l2 × weight` is added to every gradient.
    """

    jit_compile: bool

    def __init__(self, network: keras.Layer, risk: Risk, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.l2 = l2
        # The risk lives in variables, so that one traced step serves a method's every step.
        constant = {"trainable": False, "dtype": "float32", "autocast": False}
        self._table = self.add_weight(shape=(3, 4), initializer="zeros", **constant)
        self._eta_and_floor = self.add_weight(shape=(2,), initializer="zeros", **constant)
        self._use(risk)
        self._mean_loss = keras.metrics.Mean("loss")
        self._reversed = keras.metrics.Mean("reversed")
        self._totals = _GroupTotals(columns=4)
        self.built = network.built

    def _use(self, risk: Risk) -> None:
        """Switch to a risk with the same loss and reversal rate, without tracing again."""
        self.risk = risk
        self._table.assign(risk.table)
        self._eta_and_floor.assign([risk.eta, risk.floor])

    def build(self, input_shape: Any) -> None:
        pass  # The network builds itself on its first call.

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return self.network(inputs, training=training)

    def train_step(self, data: tuple[Any, dict[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
        logs, negatives = self.__dict__.get("_compiled_descent", self._descend)(*data)
        # Without this, a risk that lacks its bN term would train on in silence.
        wanted = tf.reduce_any(self._table[NEGATIVE] != 0)
        message = "The risk needs negatives, and the batch has none: pass them, or set rho=0."
        with tf.control_dependencies([tf.Assert(~wanted | (negatives > 0), [message])]):
            return self._logs(**tf.nest.map_structure(tf.identity, logs))

    def _descend(self, inputs: Any, targets: dict[str, tf.Tensor]) -> tuple[Any, tf.Tensor]:
        """One update. Returns the logs, and the number of negatives in the global batch."""
        with tf.GradientTape() as tape:
            losses = self._row_losses(self._logits(inputs, training=True), targets)
            own = group_sums(losses, targets["group"])
            # The correction is not linear, so the global batch decides it. Gradients are summed
            # over replicas, so each descends on its own sums over the global counts.
            overall = _sum_over_replicas(tf.stop_gradient(own))
            first, negative = tf.unstack(group_means(own, overall[:, -1]))
            parts = group_means(overall, overall[:, -1])
            reverse = parts[1] < self._eta_and_floor[1]
            objective = tf.where(reverse, -self.risk.reversal_rate * negative, first + negative)
            objective = self.optimizer.scale_loss(objective + self._penalty())
        weights = self.trainable_weights
        self.optimizer.apply(self._sharing_overflow(tape.gradient(objective, weights)), weights)
        self._mean_loss.update_state(self._logged_loss(parts))
        self._reversed.update_state(tf.cast(reverse, "float32"))
        logs = {"loss": self._mean_loss.result(), "reversed": self._reversed.result()}
        return logs, overall[NEGATIVE, -1]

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

    def test_step(self, data: tuple[Any, dict[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
        inputs, targets = data
        logits, group = self._logits(inputs, training=False), targets["group"]
        criterion: Criterion = "squared" if self.risk.name == "sigma" else "error"
        selection = validation_losses(logits, group, self.risk, criterion)
        losses = tf.concat([self._row_losses(logits, targets), selection], axis=1)
        self._totals.update_state(_sum_over_replicas(group_sums(losses, group)))
        totals = self._totals.result()
        parts = group_means(totals, totals[:, -1])
        return self._logs(loss=self._logged_loss(parts), selection_risk=parts[2])

    def _logits(self, inputs: Any, training: bool) -> tf.Tensor:
        logits = self(inputs, training=training)
        if logits.shape[1:].num_elements() not in (1, None):
            raise PUbNError(
                f"The network returns {logits.shape[1:]} values per row. "
                "End it with Dense(1) and no activation."
            )
        return tf.cast(tf.reshape(logits, [-1]), "float32")

    def _row_losses(self, logits: tf.Tensor, targets: dict[str, tf.Tensor]) -> tf.Tensor:
        if not isinstance(targets, dict) or "group" not in targets:
            raise PUbNError("PUbNModel reads batches from keras_pubn.interleave, not (x, y).")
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
        return [self._mean_loss, self._reversed, self._totals]

    def get_metrics_result(self) -> dict[str, Any]:
        return {}  # Keras then keeps the logs that the last step returned.

    def compile(self, optimizer: Any = "adam", **kwargs: Any) -> None:
        """As `keras.Model.compile`. The risk takes the place of `loss` and `metrics`."""
        if kwargs.get("loss") or kwargs.get("metrics") or kwargs.get("weighted_metrics"):
            raise PUbNError("Compile with an optimizer alone: a batch has no true labels to score.")
        if self.distribute_strategy.num_replicas_in_sync > 1:
            kwargs.update(steps_per_execution=1, jit_compile=False)  # Keras fails with either.
        super().compile(optimizer=optimizer, **kwargs)
        # XLA drops assertions, so it gets the update alone and not all of `train_step`. Through
        # `__dict__`, since Keras would try to save an attribute.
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

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Keras averages a first batch over replicas here, which fails on uneven splits."""

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        own = {"network": network, "risk": asdict(self.risk), "l2": self.l2}
        return {**own, "name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "PUbNModel":
        network = keras.saving.deserialize_keras_object(config["network"], custom_objects)
        return cls(**{**config, "network": network, "risk": Risk(**config["risk"])})


class _GroupTotals(keras.Metric):
    """Sums and counts by group, so that a risk is taken over a whole set and not per batch."""

    def __init__(self, columns: int) -> None:
        super().__init__(name="group_totals", dtype="float32")
        self.totals = self.add_variable((len(GROUP_NAMES), columns), "zeros")

    def update_state(self, sums: tf.Tensor) -> None:
        self.totals.assign_add(sums)

    def result(self) -> tf.Tensor:
        return tf.identity(self.totals.value)


def _sum_over_replicas(value: tf.Tensor) -> tf.Tensor:
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", value) if context.num_replicas_in_sync > 1 else value
