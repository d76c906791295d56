"""The one `train_step` and `test_step` that serve every risk.

A batch is a pair of the network's inputs and a dict of targets, each with an entry for every row:

    "group"    0 for P, 1 for bN and 2 for U
    "sigma"    σ̂, which only PUbN's second step needs
    "shares"   optional, after mixup: how much of the row comes from each group, [rows, 3]
"""

import math
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from keras_pubn.errors import PUbNError
from keras_pubn.method import checks, global_batch, losses
from keras_pubn.method.metrics import GivenMetrics, GroupSums
from keras_pubn.method.risks import Criterion, Risk

Tensors = dict[str, tf.Tensor]


class RiskMinimizer(keras.Model):
    """A network and the risk that it minimises. Users get it as its subclass, `PUbNModel`."""

    def __init__(self, network: keras.Layer, risk: Risk, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.l2 = l2
        # The risk's numbers are variables, so that one traced graph serves every step of a method.
        constant = {"trainable": False, "dtype": "float32", "autocast": False}
        self.table = self.add_weight(shape=(3, 4), initializer="zeros", **constant)
        self.eta_and_floor = self.add_weight(shape=(2,), initializer="zeros", **constant)
        # For a risk's own `call`. They go through `__dict__`, so that Keras does not save them.
        self.__dict__["prior"] = tf.Variable(0.0, trainable=False)
        self.__dict__["planned_steps"] = tf.Variable(math.inf, trainable=False)
        self.use(risk)
        self.mean_loss = keras.metrics.Mean("loss")
        self.reversed_share = keras.metrics.Mean("reversed")
        self.validation_sums = GroupSums()
        self.given_metrics = GivenMetrics()
        self.built = network.built

    def train_step(self, data: tuple[Any, Tensors]) -> Tensors:
        """Update the network on one batch, and return the logs."""
        inputs, targets = data
        with tf.GradientTape() as tape:
            logits = self.compute_logits(inputs, training=True)
            first, negative = self._risk_parts(inputs, logits, targets)
            # The gradient reversal of nnPU: below its floor, ascend on the negative part alone.
            reverse = negative < self.eta_and_floor[1]
            objective = tf.where(reverse, -self.risk.reversal_rate * negative, first + negative)
            objective = self.optimizer.scale_loss(objective + self._penalty())
        gradients = tape.gradient(objective, self.trainable_weights)
        gradients = global_batch.share_overflow(gradients, self.optimizer)
        self.optimizer.apply(gradients, self.trainable_weights)
        return self._logs(first, negative, reverse) | self._estimates(logits, targets)

    def test_step(self, data: tuple[Any, Tensors]) -> Tensors:
        """Return the validation criterion over all batches so far, not a mean of theirs."""
        inputs, targets = data
        logits = self.compute_logits(inputs, training=False)
        sums = losses.group_sums(losses.criterion_terms(logits), targets["group"])
        self.validation_sums.update_state(global_batch.total(sums))
        value = losses.selection_risk(self.validation_sums.result(), self.risk, self.criterion)
        return {"loss": value, "selection_risk": value} | self._estimates(logits, targets)

    def use(self, risk: Risk, criterion: Criterion | None = None) -> None:
        """Switch to another risk, and keep the network's weights.

        Among the paper's risks, a traced `train_step` follows the switch, as long as `loss` and
        `reversal_rate` stay. For any other change, call `compile` again.

        Args:
            risk: what to minimise from now on.
            criterion: what `evaluate` computes: "error", "squared" or "own". By default it is
                "squared" for PUbN's first step, and otherwise "error".
        """
        if math.isnan(risk.prior):
            raise PUbNError("The risk needs prior=, by which the validation picks checkpoints.")
        self.risk = risk
        self.criterion: Criterion = criterion or ("squared" if risk.name == "sigma" else "error")
        self.prior.assign(risk.prior)
        self.table.assign(risk.table)
        self.eta_and_floor.assign([risk.eta, risk.floor])

    def build(self, input_shape: Any) -> None:
        """Do nothing: the network builds itself on its first call."""

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return self.network(inputs, training=training)

    def compute_logits(self, inputs: Any, training: bool) -> tf.Tensor:
        """g as float32, [rows]. A network that returns anything else is refused."""
        outputs = self(inputs, training=training)
        checks.require_logits(outputs)
        return losses.flat(outputs)

    def _risk_parts(self, inputs: Any, logits: tf.Tensor, targets: Tensors) -> Any:
        """The risk's first part and its negative part, on the rows of all replicas."""
        if self.risk.overrides("call"):
            return self._own_risk_parts(inputs, logits, targets["group"])
        if "shares" in targets:
            coefficients = targets["shares"] @ self.table.value
        else:
            coefficients = tf.gather(self.table.value, targets["group"])
        sigma = targets.get("sigma", tf.ones_like(logits))
        rows = losses.row_losses(logits, coefficients, sigma, self.eta_and_floor[0], self.risk.loss)
        sums = global_batch.total(losses.group_sums(rows, targets["group"]))
        return tf.unstack(tf.reduce_sum(losses.group_means(sums), axis=0))

    def _own_risk_parts(self, inputs: Any, logits: tf.Tensor, group: tf.Tensor) -> Any:
        """The same from a subclass's `call`. A risk in one piece has no negative part."""
        step = self.optimizer.iterations.value
        batch = global_batch.RiskBatch(
            logits=global_batch.all_logits(logits),
            group=global_batch.all_rows(group),
            loss=losses.surrogate(self.risk.loss),
            prior=tf.identity(self.prior),
            progress=tf.minimum(tf.cast(step, "float32") / self.planned_steps, 1),
            inputs=inputs,
            network=partial(self.compute_logits, training=True),
            step=step,
        )
        risk = self.risk.call(batch)
        if any(tf.convert_to_tensor(part).shape.rank for part in tf.nest.flatten(risk)):
            raise PUbNError(f"{self.risk.name} must return scalars. Take the mean over the rows.")
        return risk if isinstance(risk, tuple | list) else (risk, 0.0)

    def _penalty(self) -> tf.Tensor:
        """The regularisers and the weight decay, shared out since replicas sum their gradients."""
        terms = [tf.cast(tf.reduce_sum(loss), "float32") for loss in self.losses]
        if self.l2:
            terms += [self.l2 * tf.nn.l2_loss(weight.value) for weight in self.trainable_weights]
        return tf.add_n([tf.constant(0.0), *terms]) / self.distribute_strategy.num_replicas_in_sync

    def _logs(self, first: tf.Tensor, negative: tf.Tensor, reverse: tf.Tensor) -> Tensors:
        """The epoch's means so far. A corrected risk's negative part counts as at least zero."""
        corrected = tf.math.is_finite(self.eta_and_floor[1])
        self.mean_loss.update_state(first + tf.where(corrected & (negative < 0), 0.0, negative))
        self.reversed_share.update_state(tf.cast(reverse, "float32"))
        return {"loss": self.mean_loss.result(), "reversed": self.reversed_share.result()}

    def _estimates(self, logits: tf.Tensor, targets: Tensors) -> Tensors:
        return self.given_metrics.estimate(targets["group"], logits, self.risk.prior)
