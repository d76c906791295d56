"""`PUbNModel`: the steps of `train_step.py`, fitted to the rest of Keras.

Nothing here is part of the method. It makes `compile`, `fit`, `evaluate`, saving and export work
as Keras users expect, also with XLA and on several replicas or workers.
"""

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Callbacks look up a monitor's direction only in this class, which has no public name.
from keras.src.trainers.compile_utils import MetricsList

from keras_pubn.errors import PUbNError
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.method import checks, global_batch
from keras_pubn.method.metrics import GivenMetrics
from keras_pubn.method.risks import Risk
from keras_pubn.method.train_step import RiskMinimizer, Tensors


@keras.saving.register_keras_serializable("keras_pubn")
class PUbNModel(RiskMinimizer):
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
    _xla_step = None

    def compile(self, optimizer: Any = "adam", **kwargs: Any) -> None:
        """As `keras.Model.compile`, but the risk takes the place of `loss`.

        `EstimatedPrecision`, `EstimatedRecall` and `EstimatedAUC` are logged on batches from
        `interleave`, and all other metrics on rows with true labels.
        """
        checks.refuse_arguments("compile", kwargs)
        if self.distribute_strategy.num_replicas_in_sync > 1:
            kwargs.update(steps_per_execution=1, jit_compile=False)  # Keras fails with either.
        metrics = kwargs.pop("metrics", None), kwargs.pop("weighted_metrics", None)
        super().compile(optimizer=optimizer, **kwargs)
        with self.distribute_strategy.scope():
            self.given_metrics = GivenMetrics(*metrics)
            if self.network.built:
                self.optimizer.build(self.trainable_weights)
        # XLA drops assertions, so it compiles the update alone, without the checks of the batch.
        xla_step = tf.function(super().train_step, jit_compile=True)
        self.__dict__["_xla_step"] = xla_step if self.jit_compile else None
        self.jit_compile = False

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `keras.Model.fit`, on batches from `interleave`, which has already shuffled them."""
        given = inspect.signature(super().fit).bind(x, y, *args, **kwargs).arguments
        checks.refuse_arguments("fit", given)
        checks.refuse_own_training(self.network)
        if self.risk.overrides("call"):
            steps = given.get("steps_per_epoch") or _length(x)
            self.planned_steps.assign(steps * given.get("epochs", 1))
        if self.risk.overrides("estimate_prior"):
            estimating = _EstimatePrior(given.get("validation_data"))
            given["callbacks"] = [estimating, *(given.get("callbacks") or [])]
        return super().fit(**given | {"shuffle": False})

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """As `keras.Model.evaluate`, on batches from `interleave` or on rows with true labels."""
        figures = super().evaluate(*args, **kwargs)
        checks.require_whole_validation(self.validation_sums.result()[:, -1].numpy())
        return figures

    def train_step(self, data: Any) -> Tensors:
        """Check the batch, and run `RiskMinimizer.train_step` on it."""
        inputs, targets = checks.training_batch(data, self.risk)
        checks.require_negatives(self.table.value, targets["group"])
        # The shapes in a risk's own `call` may vary from batch to batch.
        if self._xla_step and not (has_strings(inputs) or self.risk.overrides("call")):
            return self._xla_step((inputs, targets))
        return self._for_workers(super().train_step((inputs, targets)))

    def test_step(self, data: Any) -> Tensors:
        """Run `RiskMinimizer.test_step`, or on rows with true labels the stock metrics."""
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        if checks.has_groups(targets):
            return self._for_workers(super().test_step((inputs, targets)))
        checks.require_true_labels(targets)
        logits = self.compute_logits(inputs, training=False)
        weights = tf.ones_like(logits) if weights is None else weights
        truth, logits, weights = (
            global_batch.all_rows(tf.cast(tf.reshape(rows, [-1, 1]), "float32"))
            for rows in (targets, logits, weights)
        )
        cross_entropy = tf.nn.sigmoid_cross_entropy_with_logits(truth, logits)
        self.mean_loss.update_state(cross_entropy * weights)
        measured = self.given_metrics.measure(truth, logits, weights[:, 0])
        return self._for_workers({"loss": self.mean_loss.result()} | measured)

    def _for_workers(self, logs: Tensors) -> Tensors:
        """Give the logs a first axis, along which Keras averages them across workers."""
        if isinstance(self.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return {name: value[None] for name, value in logs.items()}
        return logs

    @property
    def metrics(self) -> list[keras.Metric]:
        own = [self.mean_loss, self.reversed_share, *self.given_metrics.all, self.validation_sums]
        return [*own, MetricsList(own)]

    def get_metrics_result(self) -> dict[str, Any]:
        return {}  # Keras then keeps the logs that the last step returned.

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: Keras averages a first batch over replicas, which fails on uneven splits."""

    def set_weights(self, weights: list[np.ndarray]) -> None:
        """Take another model's weights, but not its risk, whose numbers Keras counts among them."""
        super().set_weights(weights)
        self.use(self.risk, self.criterion)

    def load_own_variables(self, store: Any) -> None:
        """The same for weights from a file."""
        super().load_own_variables(store)
        eta = float(self.eta_and_floor[0]) if self.loads_eta else self.risk.eta
        self.use(self.risk.with_values(eta=eta), self.criterion)

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """As `keras.Model.export`. The exported model returns logits."""
        # Keras notes the input's shape on building, and a network that came built has its own.
        came_built = not self.get_build_config() and isinstance(self.network, keras.Model)
        if came_built and len(args) < 3 and kwargs.get("input_signature") is None:
            self.network.export(filepath, *args, **kwargs)
        else:
            super().export(filepath, *args, **kwargs)

    def get_compile_config(self) -> dict[str, Any]:
        metrics = keras.saving.serialize_keras_object(self.given_metrics.by_argument)
        return super().get_compile_config() | metrics if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def get_config(self) -> dict[str, Any]:
        risk = self.risk.get_config() if type(self.risk) is Risk else self.risk
        parts = keras.saving.serialize_keras_object({"network": self.network, "risk": risk})
        return {**parts, "l2": self.l2, "name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "PUbNModel":
        network = keras.saving.deserialize_keras_object(config["network"], custom_objects)
        risk = keras.saving.deserialize_keras_object(config["risk"], custom_objects)
        risk = Risk(**risk) if isinstance(risk, dict) else risk
        return cls(**{**config, "network": network, "risk": risk})


class _EstimatePrior(keras.callbacks.Callback):
    """Calls the risk's `estimate_prior` on the validation rows after each epoch."""

    def __init__(self, validation: Any) -> None:
        super().__init__()
        if validation is None:
            raise PUbNError(
                "The risk estimates π on held-out rows. Pass validation_data=interleave(..., "
                "training=False)."
            )
        self._validation = validation

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        pairs = [(self.model.compute_logits(x, False), y["group"]) for x, y in self._validation]
        logits, group = map(np.concatenate, zip(*pairs, strict=True))
        positive, unlabeled = logits[group == POSITIVE], logits[group == UNLABELED]
        self.model.prior.assign(self.model.risk.estimate_prior(positive, unlabeled))


def has_strings(inputs: Any) -> bool:
    """Whether any input is a string. XLA, which Keras turns on for a GPU, cannot compile those."""
    return any(part.dtype == tf.string for part in tf.nest.flatten(inputs))


def _length(batches: tf.data.Dataset) -> int:
    known = int(batches.cardinality())
    return sum(1 for _ in batches) if known == tf.data.UNKNOWN_CARDINALITY else known
