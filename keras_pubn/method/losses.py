"""Stateless functions from logits to the value of a risk, and to the validation criterion.

Both are sums of means over the groups. Means do not add up over replicas or batches, but sums and
counts do. So `group_sums` comes first, and `group_means` divides at the end.

The criterion picks checkpoints and settings without true labels. With f the sigmoid of the logit:

    "error"     π − 2π·mean_P f + mean_U f: the uPU risk with the sigmoid loss, for classifiers
    "squared"   mean_U f² − 2π·mean_P f − 2ρ·mean_bN f: the squared error to σ, less a constant
    "own"       the step's own risk with the sigmoid loss, uncorrected, for the steps of PU→PN
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy.special import expit

from keras_pubn.groups import GROUP_NAMES, Groups
from keras_pubn.method.risks import Criterion, Loss, Risk

_SURROGATES = {
    "logistic": lambda margins: tf.nn.softplus(-margins),
    "sigmoid": lambda margins: tf.sigmoid(-margins),
}


def flat(outputs: tf.Tensor) -> tf.Tensor:
    """One float32 for each row, from an output of the shape [rows] or [rows, 1]."""
    return tf.cast(tf.reshape(outputs, [-1]), "float32")


def surrogate(loss: Loss) -> Callable[[tf.Tensor], tf.Tensor]:
    """ℓ as a function from margins to losses."""
    return loss if callable(loss) else _SURROGATES[loss]


def row_losses(
    logits: tf.Tensor, coefficients: tf.Tensor, sigma: tf.Tensor, eta: tf.Tensor, loss: Loss
) -> tf.Tensor:
    """Each row's weighted loss in the first part and in the negative part.

    Args:
        logits: g, [rows].
        coefficients: for each row, its group's row of `Risk.table`: [rows, 4].
        sigma: σ̂, [rows].
        eta: η.
        loss: ℓ.

    Returns:
        [rows, 2]
    """
    plus, minus, below, above = tf.unstack(coefficients, axis=1)
    # The maximum keeps the branch that is not taken from dividing by zero.
    minus += (1 - sigma) * tf.where(sigma <= eta, below, above / tf.maximum(sigma, eta))
    ell = surrogate(loss)
    return tf.stack([plus * ell(logits), minus * ell(-logits)], axis=1)


def group_sums(values: tf.Tensor, group: tf.Tensor) -> tf.Tensor:
    """From [rows, columns] to [group, columns + 1]: each group's sums, and last its count."""
    counted = tf.concat([values, tf.ones_like(values[:, :1])], axis=1)
    return tf.matmul(tf.one_hot(group, len(GROUP_NAMES)), counted, transpose_a=True)


def group_means(sums: tf.Tensor) -> tf.Tensor:
    """From `group_sums` to [group, columns]. The means of a group without rows are zero."""
    return tf.math.divide_no_nan(sums[:, :-1], tf.stop_gradient(sums[:, -1:]))


def criterion_terms(logits: tf.Tensor) -> tf.Tensor:
    """1 − f, f and f², of which every criterion is made: [rows, 3]."""
    return tf.stack([tf.sigmoid(-logits), tf.sigmoid(logits), tf.sigmoid(logits) ** 2], axis=1)


def selection_risk(sums: tf.Tensor, risk: Risk, criterion: Criterion) -> tf.Tensor:
    """The validation criterion, from the `group_sums` of `criterion_terms`. Lower is better."""
    return tf.reduce_sum(_criterion_table(risk, criterion) * group_means(sums))


def validation_risk(logits: Groups, risk: Risk, criterion: Criterion) -> float:
    """`selection_risk` from each group's logits, in NumPy, as eager TensorFlow is far slower."""
    return sum(
        float(weights @ np.mean([expit(-g), expit(g), expit(g) ** 2], axis=1))
        for weights, g in zip(_criterion_table(risk, criterion), logits, strict=True)
        if len(g)
    )


def _criterion_table(risk: Risk, criterion: Criterion) -> np.ndarray:
    """The coefficients on each group's means of `criterion_terms`: [group, 3]."""
    if criterion == "squared":
        return np.array([[0, -2 * risk.prior, 0], [0, -2 * risk.rho, 0], [0, 0, 1]], "float32")
    # Under the sigmoid loss, ℓ(g) is 1 − f and ℓ(−g) is f.
    table = (risk if criterion == "own" else Risk("upu", risk.prior)).table
    return np.pad(table[:, :2], [[0, 0], [0, 1]])
