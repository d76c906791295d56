"""Newer PU methods, each written as a user's own `Risk` is.

f is the network's probability, the sigmoid of its logit. None of them reads labeled negatives.
"""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.method.global_batch import RiskBatch
from keras_pubn.method.risks import Risk

mean = tf.reduce_mean


def _cross_entropy(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return mean(targets * tf.nn.softplus(-logits) + (1 - targets) * tf.nn.softplus(logits))


def _entropy(logits: tf.Tensor) -> tf.Tensor:
    return _cross_entropy(tf.sigmoid(logits), logits)


@keras.saving.register_keras_serializable("keras_pubn")
@dataclass(frozen=True)
class DistPU(Risk):
    """Dist-PU: 2π·|mean_P f − 1| + |mean_U f − π|, with terms for entropy and mixup.

    Zhao, Xu, Jiang, Wen and Huang, "Dist-PU: Positive-Unlabeled Learning from a Label Distribution
    Perspective", CVPR 2022.

    Args:
        entropy: the weight of the entropy of f on U, which keeps f from being π everywhere.
        mixup: the weight of the cross-entropy on mixed rows, against the network's own predictions.
        mixed_entropy: the weight of the entropy of f on mixed rows.
        alpha: the proportions of a mixture are drawn from Beta(alpha, alpha).
        warm_up: the share of the training that goes without mixup.
    """

    entropy: float = 0.004
    # A tenth of the authors' two weights, which they use at a tenth of the learning rate.
    mixup: float = 0.5
    mixed_entropy: float = 0.004
    alpha: float = 6.0
    warm_up: float = 0.5
    reads_negatives = False

    @property
    def selects_from(self) -> float:
        """Mixup softens f, so the sigmoid loss would prefer a worse epoch from before it."""
        return self.warm_up if self.mixup else 0.0

    def call(self, batch: RiskBatch) -> tf.Tensor:
        on_p, on_u = mean(tf.sigmoid(batch.positive)), mean(tf.sigmoid(batch.unlabeled))
        risk = 2 * batch.prior * abs(on_p - 1) + abs(on_u - batch.prior)
        risk += self.entropy * _entropy(batch.unlabeled)
        if not (self.mixup and batch.can_mix):
            return risk
        is_positive = batch.group == POSITIVE
        rows = is_positive | (batch.group == UNLABELED)
        # The authors keep each row's probability of an epoch ago, by then nearly 0 or 1. The
        # present probabilities would follow the mixtures, and all drift to the middle.
        guesses = tf.cast(is_positive | (batch.logits > 0), "float32")
        logits, targets = batch.mixup(rows, rows, guesses, self.alpha)
        mixed = self.mixup * _cross_entropy(targets, logits) + self.mixed_entropy * _entropy(logits)
        return risk + tf.where(batch.progress < self.warm_up, 0.0, mixed)


@keras.saving.register_keras_serializable("keras_pubn")
@dataclass(frozen=True)
class VPU(Risk):
    """VPU: log mean_U f − mean_P log f, which needs no π.

    Chen, Liu, Wang, Zhao and Wu, "A Variational Approach for Learning from Positive and Unlabeled
    Data", NeurIPS 2020.

    Args:
        mixup: the weight of the squared error of log f on mixtures of U and P. The formula leaves
            the scale of f open, and this term draws f to 1 on P.
        alpha: the proportions of a mixture are drawn from Beta(alpha, alpha).
    """

    mixup: float = 0.03
    alpha: float = 0.3
    reads_negatives = False

    def call(self, batch: RiskBatch) -> tf.Tensor:
        log_f = tf.math.log_sigmoid
        count = tf.cast(tf.size(batch.unlabeled), "float32")
        log_mean_u = tf.reduce_logsumexp(log_f(batch.unlabeled)) - tf.math.log(count)
        risk = log_mean_u - mean(log_f(batch.positive))
        if not (self.mixup and batch.can_mix):
            return risk
        is_positive = batch.group == POSITIVE
        guesses = tf.where(is_positive, 1.0, tf.sigmoid(batch.logits))
        logits, targets = batch.mixup(batch.group == UNLABELED, is_positive, guesses, self.alpha)
        return risk + self.mixup * mean((tf.math.log(targets + 1e-30) - log_f(logits)) ** 2)


@keras.saving.register_keras_serializable("keras_pubn")
@dataclass(frozen=True)
class TEDn(Risk):
    """TEDⁿ: P against U less its highest-scoring share π, which each epoch estimates anew.

    Garg, Wu, Smola, Balakrishnan and Lipton, "Mixture Proportion Estimation and PU Learning: A
    Modern Approach", NeurIPS 2021.

    Args:
        warm_up: the share of the training in which all of U counts as negative.
    """

    warm_up: float = 0.1
    reads_negatives = False

    def call(self, batch: RiskBatch) -> tf.Tensor:
        on_p, on_u = mean(batch.loss(batch.positive)), batch.loss(-tf.sort(batch.unlabeled))
        kept = tf.round((1 - batch.prior) * tf.cast(tf.size(on_u), "float32"))
        on_kept = mean(on_u[: tf.maximum(tf.cast(kept, "int32"), 1)])
        risk = batch.prior * on_p + (1 - batch.prior) * on_kept
        return tf.where(batch.progress < self.warm_up, (on_p + mean(on_u)) / 2, risk)

    def estimate_prior(self, positive: np.ndarray, unlabeled: np.ndarray) -> float:
        """Best bin estimation (BBE), from the same paper and with its δ = 0.1 and γ = 0.01.

        Above any threshold, the share of U over the share of P is at least π, but for noise. This
        returns that ratio at the threshold where its upper confidence bound is lowest.
        """
        above_p, above_u = (
            1 - np.searchsorted(np.sort(logits), positive) / len(logits)
            for logits in (positive, unlabeled)
        )
        noise = sum(np.sqrt(np.log(4 / 0.1) / (2 * len(z))) for z in (positive, unlabeled))
        best = np.argmin((above_u + 1.01 * noise) / above_p)
        return float(above_u[best] / above_p[best])
