"""What a risk of the user's sees of a training step: the whole batch, on any number of replicas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.method.losses import surrogate
from keras_pubn.method.risks import Loss


@dataclass(frozen=True)
class RiskBatch:
    """The argument of `Risk.call`.

    Attributes:
        logits: of all rows. `positive`, `negative` and `unlabeled` hold those of one group.
        group: for each row, 0 if it is positive, 1 if negative and 2 if unlabeled.
        prior: π, or the latest result of the risk's `estimate_prior`.
        progress: the share of the training's steps that are done, from 0 to 1.
    """

    logits: tf.Tensor
    group: tf.Tensor
    prior: tf.Tensor
    progress: tf.Tensor
    _loss: Loss
    _inputs: Any  # of this replica
    _network: Callable[[Any], tf.Tensor]
    _step: tf.Tensor

    @property
    def positive(self) -> tf.Tensor:
        return self.logits[self.group == POSITIVE]

    @property
    def negative(self) -> tf.Tensor:
        return self.logits[self.group == NEGATIVE]

    @property
    def unlabeled(self) -> tf.Tensor:
        return self.logits[self.group == UNLABELED]

    def loss(self, logits: tf.Tensor) -> tf.Tensor:
        """ℓ, the risk's loss for calling each row positive. For negative, pass `-logits`."""
        return surrogate(self._loss)(logits)

    @property
    def can_mix(self) -> bool:
        """Whether the inputs are numbers or pixels. Words and codes have nothing in between."""
        return all(
            x.dtype.is_floating or x.dtype == tf.uint8 for x in tf.nest.flatten(self._inputs)
        )

    def mixup(self, first: Any, second: Any, targets: tf.Tensor, alpha: float) -> tuple[Any, Any]:
        """The logits and the targets of mixed rows (Zhang and others, ICLR 2018).

        Args:
            first: marks the rows to mix.
            second: marks the rows of which each gets a random one as its partner.
            targets: one for each row of the batch. No gradient flows through them.
            alpha: a pair's proportions are drawn from Beta(alpha, alpha).
        """
        ours, pool = (tf.where(marks)[:, 0] for marks in (first, second))
        seeds = tf.random.split(tf.stack([tf.cast(self._step, "int64"), 0]), 2)
        picks = tf.random.stateless_uniform(tf.shape(ours), seeds[0], 0, tf.size(pool), "int32")
        theirs = tf.gather(pool, picks)
        draws = tf.random.stateless_gamma([2, tf.size(ours)], seeds[1], alpha)
        shares = draws[0] / tf.reduce_sum(draws, 0)

        def mixed(values: tf.Tensor) -> tf.Tensor:
            one, other = (tf.cast(tf.gather(values, rows), "float32") for rows in (ours, theirs))
            share = tf.reshape(shares, [-1] + [1] * (values.shape.rank - 1))
            between = share * one + (1 - share) * other
            return tf.cast(between if values.dtype.is_floating else tf.round(between), values.dtype)

        inputs = tf.nest.map_structure(lambda part: mixed(from_all_replicas(part)), self._inputs)
        logits = self._network(inputs)
        # Every replica computes all of these, and their gradients are summed.
        part = logits / tf.distribute.get_replica_context().num_replicas_in_sync
        return part + tf.stop_gradient(logits - part), tf.stop_gradient(mixed(targets))


def from_all_replicas(rows: tf.Tensor) -> tf.Tensor:
    context = tf.distribute.get_replica_context()
    return context.all_gather(rows, 0) if context.num_replicas_in_sync > 1 else rows


def global_logits(logits: tf.Tensor) -> tf.Tensor:
    """Those of all replicas. Gradients reach this one's alone, so that their sum is the whole."""
    sizes = from_all_replicas(tf.shape(logits))
    own = tf.distribute.get_replica_context().replica_id_in_sync_group
    around = [tf.reduce_sum(sizes[:own]), tf.reduce_sum(sizes[own + 1 :])]
    fixed = tf.stop_gradient(logits)
    return from_all_replicas(fixed) + tf.pad(logits - fixed, [around])
