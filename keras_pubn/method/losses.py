"""Stateless functions from logits to risks.

Every risk is a sum of group means. Functions here return sums and counts per group, which add up
over replicas and over batches; `group_means` divides at the end.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy.special import expit

from keras_pubn.groups import GROUP_NAMES, Groups
from keras_pubn.method.risks import Criterion, Loss, Risk


def _logistic(margins: tf.Tensor) -> tf.Tensor:
    return tf.nn.softplus(-margins)


def _sigmoid(margins: tf.Tensor) -> tf.Tensor:
    return tf.sigmoid(-margins)


def surrogate(loss: Loss) -> Callable[[tf.Tensor], tf.Tensor]:
    return loss if callable(loss) else {"logistic": _logistic, "sigmoid": _sigmoid}[loss]


def row_losses(
    logits: tf.Tensor,
    coefficients: tf.Tensor,
    sigma: tf.Tensor,
    eta: tf.Tensor,
    loss: Loss,
) -> tf.Tensor:
    """Each row's weighted loss in the first part and in the negative part: [rows, 2].

    `coefficients` holds, for each row, its group's row of `Risk.table`.
    """
    as_positive, as_negative, below, above = tf.unstack(coefficients, axis=1)
    as_negative += (1 - sigma) * tf.where(sigma <= eta, below, above / tf.maximum(sigma, eta))
    ell = surrogate(loss)
    return tf.stack([as_positive * ell(logits), as_negative * ell(-logits)], 1)


def criterion_terms(logits: tf.Tensor) -> tf.Tensor:
    """What every criterion for checkpoints is made of: [rows, 3]."""
    return tf.stack([tf.sigmoid(-logits), tf.sigmoid(logits), tf.sigmoid(logits) ** 2], 1)


def selection_risk(sums: tf.Tensor, risk: Risk, criterion: Criterion) -> tf.Tensor:
    """The criterion that picks checkpoints, from the `group_sums` of `criterion_terms`."""
    means = tf.math.divide_no_nan(sums[:, :-1], sums[:, -1:])
    return tf.reduce_sum(_criterion_table(risk, criterion) * means)


def validation_risk(logits: Groups, risk: Risk, criterion: Criterion) -> float:
    """The same criterion over a whole set, in NumPy, which is far quicker than eager TensorFlow."""
    return sum(
        float(weights @ np.mean([expit(-z), expit(z), expit(z) ** 2], axis=1))
        for weights, z in zip(_criterion_table(risk, criterion), logits, strict=True)
        if len(z)
    )


def _criterion_table(risk: Risk, criterion: Criterion) -> np.ndarray:
    """For each group, the weights of 1 − s, s and s², where s is the sigmoid of a logit."""
    if criterion == "squared":
        return np.array([[0, -2 * risk.prior, 0], [0, -2 * risk.rho, 0], [0, 0, 1]], "float32")
    table = (risk if criterion == "own" else Risk("upu", risk.prior)).table
    return np.pad(np.asarray(table, "float32")[:, :2], [[0, 0], [0, 1]])


def group_sums(values: tf.Tensor, group: tf.Tensor) -> tf.Tensor:
    """Sums of each column by group, with the group's count as a last column."""
    counted = tf.concat([values, tf.ones_like(values[:, :1])], axis=1)
    return tf.matmul(tf.one_hot(group, len(GROUP_NAMES)), counted, transpose_a=True)


def group_means(sums: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """For each column of `sums` but the count, the total of its group means."""
    return tf.reduce_sum(tf.math.divide_no_nan(sums[:, :-1], counts[:, None]), axis=0)
