"""The global batch: the rows of all replicas together.

A corrected risk is not linear in the rows, and a user's own need not be. So each replica computes
the risk of the global batch, but lets gradients flow only through its own rows. Keras sums the
replicas' gradients, which gives exactly the gradient of one device with the whole batch.

`x - tf.stop_gradient(x)` does that: its value is zero, and its gradient is that of x.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED


@dataclass(frozen=True)
class RiskBatch:
    """The argument of `Risk.call`.

    Attributes:
        logits: of all rows. `positive`, `negative` and `unlabeled` hold those of one group.
        group: for each row, 0 if it is positive, 1 if negative and 2 if unlabeled.
        loss: ℓ. `loss(logits)` is the loss of calling each row positive, `loss(-logits)` negative.
        prior: π, or the latest result of the risk's `estimate_prior`.
        progress: the share of the training's steps that are done, from 0 to 1.
        inputs, network, step: for `mixup`: this replica's inputs alone, the function from inputs
            to logits, and the number of updates so far, which seeds the draws.
    """

    logits: tf.Tensor
    group: tf.Tensor
    loss: Callable[[tf.Tensor], tf.Tensor]
    prior: tf.Tensor
    progress: tf.Tensor
    inputs: Any
    network: Callable[[Any], tf.Tensor]
    step: tf.Tensor

    @property
    def positive(self) -> tf.Tensor:
        return self.logits[self.group == POSITIVE]

    @property
    def negative(self) -> tf.Tensor:
        return self.logits[self.group == NEGATIVE]

    @property
    def unlabeled(self) -> tf.Tensor:
        return self.logits[self.group == UNLABELED]

    @property
    def can_mix(self) -> bool:
        """Whether the inputs are numbers or pixels. Words and codes cannot be interpolated."""
        return all(x.dtype.is_floating or x.dtype == tf.uint8 for x in tf.nest.flatten(self.inputs))

    def mixup(self, first: Any, second: Any, targets: tf.Tensor, alpha: float) -> tuple[Any, Any]:
        """Interpolate pairs of rows, and run the network on the results.

        Zhang, Cisse, Dauphin and Lopez-Paz, "mixup: Beyond Empirical Risk Minimization", ICLR 2018.

        Args:
            first: a mask of the rows to mix.
            second: a mask of the rows from which each of those gets a random partner.
            targets: one for each row of the batch. No gradient flows through them.
            alpha: a pair's proportions are drawn from Beta(alpha, alpha).

        Returns:
            The logit and the mixed target of each pair.
        """
        rows, pool = tf.where(first)[:, 0], tf.where(second)[:, 0]
        seeds = tf.random.split(tf.stack([tf.cast(self.step, "int64"), 0]), 2)
        picks = tf.random.stateless_uniform(tf.shape(rows), seeds[0], 0, tf.size(pool), "int32")
        partners = tf.gather(pool, picks)
        draws = tf.random.stateless_gamma([2, tf.size(rows)], seeds[1], alpha)
        shares = draws[0] / tf.reduce_sum(draws, 0)

        def mixed(values: tf.Tensor) -> tf.Tensor:
            one, other = (tf.cast(tf.gather(values, at), "float32") for at in (rows, partners))
            share = tf.reshape(shares, [-1] + [1] * (values.shape.rank - 1))
            between = share * one + (1 - share) * other
            return tf.cast(between if values.dtype.is_floating else tf.round(between), values.dtype)

        logits = self.network(tf.nest.map_structure(lambda x: mixed(all_rows(x)), self.inputs))
        # Every replica computes all of these, so each takes only its share of their gradient.
        part = logits / _replicas()
        return part + tf.stop_gradient(logits - part), tf.stop_gradient(mixed(targets))


def total(own: tf.Tensor) -> tf.Tensor:
    """The sum of a value over the replicas, with the gradient of this replica's term."""
    if _replicas() == 1:
        return own
    fixed = tf.stop_gradient(own)
    return tf.distribute.get_replica_context().all_reduce("SUM", fixed) + (own - fixed)


def all_rows(own: tf.Tensor) -> tf.Tensor:
    """The rows of all replicas, one replica after the other."""
    if _replicas() == 1:
        return own
    # Across workers, the tensor needs a device, which the inputs of a traced function lack.
    return tf.distribute.get_replica_context().all_gather(tf.identity(own), 0)


def all_logits(own: tf.Tensor) -> tf.Tensor:
    """`all_rows` of the logits, with gradients for those of this replica."""
    sizes = all_rows(tf.shape(own))
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    before, after = tf.reduce_sum(sizes[:replica]), tf.reduce_sum(sizes[replica + 1 :])
    fixed = tf.stop_gradient(own)
    return all_rows(fixed) + tf.pad(own - fixed, [[before, after]])


def share_overflow(gradients: list[Any], optimizer: keras.Optimizer) -> list[Any]:
    """Make all replicas' gradients NaN if one's overflowed. Loss scaling checks only the first."""
    if _replicas() == 1 or not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return gradients
    overflows = total(1 - tf.cast(optimizer.check_finite(gradients), "float32"))
    factor = tf.where(overflows > 0, math.nan, 1.0)
    return [None if each is None else tf.scalar_mul(factor, each) for each in gradients]


def _replicas() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync
