"""Keras metrics: those that need no true labels, and the stock ones for rows that have them."""

from typing import Any

import keras
import tensorflow as tf
from scipy.special import logit

from keras_pubn.errors import PUbNError
from keras_pubn.groups import GROUP_NAMES, POSITIVE, UNLABELED

_BINS = 2000


class Estimated(keras.Metric):
    """A figure of the population, from how many rows of P and of U fall in each bin of logits.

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
        """From the share of P, and of U, in each bin."""
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        bins = tf.cast(self._bin(tf.cast(tf.reshape(y_pred, [-1]), "float32")), "int32")
        cells = tf.stack([tf.cast(tf.reshape(y_true, [-1]), "int32"), bins], axis=1)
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


class _AtThreshold(Estimated):
    def __init__(
        self, threshold: float = 0.5, prior: float | None = None, name: str | None = None
    ) -> None:
        if not 0 < threshold < 1:
            raise PUbNError(f"threshold is {threshold}. Give a probability between 0 and 1.")
        super().__init__(2, prior, name or type(self).__name__.lower().replace("ted", "ted_"))
        self.threshold = threshold

    def _bin(self, logits: tf.Tensor) -> tf.Tensor:
        return logits >= float(logit(self.threshold))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}


@keras.saving.register_keras_serializable("keras_pubn")
class EstimatedRecall(_AtThreshold):
    """The share of P whose probability reaches `threshold`."""

    def _figure(self, positive: tf.Tensor, unlabeled: tf.Tensor, prior: float) -> tf.Tensor:
        return positive[1]


@keras.saving.register_keras_serializable("keras_pubn")
class EstimatedPrecision(_AtThreshold):
    """π × recall, over the share of U whose probability reaches `threshold`."""

    def _figure(self, positive: tf.Tensor, unlabeled: tf.Tensor, prior: float) -> tf.Tensor:
        return prior * positive[1] / tf.maximum(unlabeled[1], 1e-12)


@keras.saving.register_keras_serializable("keras_pubn")
class EstimatedAUC(Estimated):
    """The AUC of positives against negatives, from that of P against U."""

    def __init__(self, prior: float | None = None, name: str = "estimated_auc") -> None:
        super().__init__(_BINS, prior, name)

    def _bin(self, logits: tf.Tensor) -> tf.Tensor:
        # The sigmoid would put all confident rows in one bin.
        place = tf.cast((tf.nn.softsign(logits / 2) + 1) / 2 * _BINS, "int32")
        return tf.clip_by_value(place, 0, _BINS - 1)

    def _figure(self, positive: tf.Tensor, unlabeled: tf.Tensor, prior: float) -> tf.Tensor:
        area = tf.reduce_sum(positive * (tf.cumsum(unlabeled) - unlabeled / 2))
        return (area - prior / 2) / (1 - prior)


def metric_objects(given: Any) -> list[keras.Metric]:
    """What `compile` takes as `metrics`: objects, names and functions."""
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


def reads_logits(metric: keras.Metric) -> bool:
    """Whether a stock metric was set up for logits. All others expect probabilities."""
    config = metric.get_config()
    thresholds = tf.nest.flatten(config.get("threshold", config.get("thresholds")))
    return bool(config.get("from_logits")) or thresholds == [0]
