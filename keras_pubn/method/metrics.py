"""Keras metrics: estimates that need no true labels, and stock metrics for rows that have them.

P is a sample of the positives and U one of the population, so at any threshold:

    recall      the share of P that is flagged
    precision   π · recall / the share of U that is flagged
    AUC         (the AUC of P against U − π/2) / (1 − π)
"""

from typing import Any

import keras
import tensorflow as tf
from scipy.special import logit

from keras_pubn.errors import PUbNError
from keras_pubn.groups import GROUP_NAMES, POSITIVE, UNLABELED
from keras_pubn.method.global_batch import all_rows
from keras_pubn.method.losses import flat

_AUC_BINS = 2000


class _Estimated(keras.Metric):
    """A figure of the population, from each group's histogram of logits.

    `update_state` takes the rows' groups, as `interleave` numbers them, and their logits.
    """

    _direction = "up"  # as Keras's own metrics tell callbacks

    def __init__(self, bins: int, prior: float | None, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.prior = prior
        self.prior_in_use = prior  # A `PUbNModel` fills it in from its risk.
        self.counts = self.add_variable((len(GROUP_NAMES), bins), "zeros")

    def _bin(self, logits: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def _figure(self, positive: tf.Tensor, unlabeled: tf.Tensor, prior: float) -> tf.Tensor:
        """Compute the figure from the share of P, and of U, in each bin."""
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        bins = tf.cast(self._bin(flat(y_pred)), "int32")
        cells = tf.stack([tf.cast(flat(y_true), "int32"), bins], axis=1)
        ones = tf.ones_like(bins, "float32")
        self.counts.assign_add(tf.scatter_nd(cells, ones, self.counts.shape))

    def result(self) -> tf.Tensor:
        if self.prior_in_use is None:
            raise PUbNError(f"Outside a PUbNModel, {type(self).__name__} needs prior=.")
        counts = self.counts.value
        shares = tf.math.divide_no_nan(counts, tf.reduce_sum(counts, axis=1, keepdims=True))
        figure = self._figure(shares[POSITIVE], shares[UNLABELED], self.prior_in_use)
        return tf.clip_by_value(figure, 0, 1)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "prior": self.prior}


class _AtThreshold(_Estimated):
    """A figure from two bins, of which the second holds the flagged rows."""

    default_name: str

    def __init__(
        self, threshold: float = 0.5, prior: float | None = None, name: str | None = None
    ) -> None:
        if not 0 < threshold < 1:
            raise PUbNError(f"threshold is {threshold}. Give a probability between 0 and 1.")
        super().__init__(2, prior, name or self.default_name)
        self.threshold = threshold

    def _bin(self, logits: tf.Tensor) -> tf.Tensor:
        return logits >= float(logit(self.threshold))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}


@keras.saving.register_keras_serializable("keras_pubn")
class EstimatedRecall(_AtThreshold):
    """The recall, estimated as the share of P that is flagged.

    Args:
        threshold: the probability from which a row is flagged.
        prior: π. Inside a `PUbNModel`, it is by default that of the risk.
        name: its key in the logs, by default "estimated_recall".
    """

    default_name = "estimated_recall"

    def _figure(self, positive: tf.Tensor, unlabeled: tf.Tensor, prior: float) -> tf.Tensor:
        return positive[1]


@keras.saving.register_keras_serializable("keras_pubn")
class EstimatedPrecision(_AtThreshold):
    """The precision, estimated as π × recall over the share of U that is flagged.

    Args:
        threshold: the probability from which a row is flagged.
        prior: π. Inside a `PUbNModel`, it is by default that of the risk.
        name: its key in the logs, by default "estimated_precision".
    """

    default_name = "estimated_precision"

    def _figure(self, positive: tf.Tensor, unlabeled: tf.Tensor, prior: float) -> tf.Tensor:
        return prior * positive[1] / tf.maximum(unlabeled[1], 1e-12)


@keras.saving.register_keras_serializable("keras_pubn")
class EstimatedAUC(_Estimated):
    """The AUC of positives against negatives, estimated from that of P against U.

    Args:
        prior: π. Inside a `PUbNModel`, it is by default that of the risk.
        name: its key in the logs.
    """

    def __init__(self, prior: float | None = None, name: str = "estimated_auc") -> None:
        super().__init__(_AUC_BINS, prior, name)

    def _bin(self, logits: tf.Tensor) -> tf.Tensor:
        # The sigmoid would put all confident rows in one bin.
        place = tf.cast((tf.nn.softsign(logits / 2) + 1) / 2 * _AUC_BINS, "int32")
        return tf.clip_by_value(place, 0, _AUC_BINS - 1)

    def _figure(self, positive: tf.Tensor, unlabeled: tf.Tensor, prior: float) -> tf.Tensor:
        against_unlabeled = tf.reduce_sum(positive * (tf.cumsum(unlabeled) - unlabeled / 2))
        return (against_unlabeled - prior / 2) / (1 - prior)


class GroupSums(keras.Metric):
    """Adds up `losses.group_sums` of the validation criterion's terms over the batches."""

    _direction = "down"  # of the criterion, which is logged under this metric's name

    def __init__(self) -> None:
        super().__init__(name="selection_risk", dtype="float32")
        self.sums = self.add_variable((len(GROUP_NAMES), 4), "zeros")

    def update_state(self, sums: tf.Tensor) -> None:
        self.sums.assign_add(sums)

    def result(self) -> tf.Tensor:
        return tf.identity(self.sums.value)


class GivenMetrics:
    """The metrics that a user gave to `compile`. Each is updated on the batches that suit it."""

    def __init__(self, metrics: Any = None, weighted_metrics: Any = None) -> None:
        plain, self._weighted = metric_objects(metrics), metric_objects(weighted_metrics)
        self.by_argument = {"metrics": plain, "weighted_metrics": self._weighted}
        self.all = plain + self._weighted

    def estimate(self, group: tf.Tensor, logits: tf.Tensor, prior: float) -> dict[str, tf.Tensor]:
        """Update the estimates with a replica's part of a batch from `interleave`, and log them."""
        logs = {}
        for metric in self.all:
            if isinstance(metric, _Estimated):
                metric.prior_in_use = metric.prior or prior
                metric.update_state(all_rows(group), all_rows(logits))
                logs[metric.name] = metric.result()
        return logs

    def measure(self, truth: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> dict[str, Any]:
        """Update the stock metrics with a global batch that has true labels, and log them."""
        logs = {}
        for metric in self.all:
            if not isinstance(metric, _Estimated):
                scores = logits if _reads_logits(metric) else tf.sigmoid(logits)
                weighted = {"sample_weight": weights} if metric in self._weighted else {}
                metric.update_state(truth, scores, **weighted)
                logs[metric.name] = metric.result()
        return logs


def metric_objects(given: Any) -> list[keras.Metric]:
    """Turn what `compile` takes as `metrics` into objects: names, functions or objects."""
    found = []
    for one in tf.nest.flatten(given or []):
        accuracy = isinstance(one, str) and one.lower() in ("accuracy", "acc")
        metric = keras.metrics.BinaryAccuracy() if accuracy else keras.metrics.get(one)
        if not isinstance(metric, keras.Metric):
            metric = keras.metrics.MeanMetricWrapper(metric, metric.__name__)
        if isinstance(one, str):
            metric.name = one
        found.append(metric)
    return found


def _reads_logits(metric: keras.Metric) -> bool:
    """Whether a stock metric was set up for logits. All others expect probabilities."""
    config = metric.get_config()
    thresholds = tf.nest.flatten(config.get("threshold", config.get("thresholds")))
    return bool(config.get("from_logits")) or thresholds == [0]
