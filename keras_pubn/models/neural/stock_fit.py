"""Keras's own `fit` as a `Learner`, over arrays or datasets that the user holds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.method.interleaving import flat, for_fit, side_by_side, sizes_by_group
from keras_pubn.method.model import PUbNModel
from keras_pubn.models.neural.devices import from_the_chief
from keras_pubn.models.neural.jobs import Job, Predictor
from keras_pubn.models.neural.own_rows import Dataset, OwnRows
from keras_pubn.progress import Curve, Watcher


@dataclass(frozen=True)
class Fitted:
    model: PUbNModel
    rows: OwnRows
    keeps_last: bool

    @property
    def curve(self) -> Curve:
        logs = self.model.history.history
        risks = np.nan_to_num(logs["val_loss"], nan=np.inf)
        epochs = zip(logs["loss"], logs["reversed"], risks.tolist(), strict=True)
        names = ("loss", "reversed", "validation_risk")
        best = len(risks) - 1 if self.keeps_last else int(risks.argmin())
        return Curve(tuple(dict(zip(names, epoch, strict=True)) for epoch in epochs), best)

    @cached_property
    def _every_logit(self) -> np.ndarray:
        """Computed once, so that a row has one score however its dataset augments it."""
        forward = tf.function(lambda inputs: flat(self.model(inputs)), reduce_retracing=True)
        streams = self.rows.once(np.arange(self.rows.size))
        logits = np.concatenate([forward(inputs) for stream in streams for _, inputs in stream])
        # Each worker augments in its own way, and all must come to the same π and η.
        return from_the_chief(self.model.distribute_strategy, logits)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self._every_logit[rows]

    def as_layer(self) -> keras.Layer:
        return self.model.network


@dataclass(frozen=True)
class StockFit:
    rows: OwnRows
    train: Callable[[Job, dict[str, Any]], PUbNModel]  # given `fit`'s arguments about the data
    batch_sizes: Mapping[str, int] | None = None
    least_steps: int = 1  # of an epoch, which is otherwise one pass over U
    name: str = "network"
    epochs: int = 0  # Keras's callbacks show the progress.

    def fit(self, job: Job, watch: Watcher) -> Predictor:
        sizes = sizes_by_group(self.batch_sizes)
        steps = math.ceil(max(map(len, job.train)) / sizes[UNLABELED])
        if UNLABELED not in job.groups:  # Then the two sides share the room.
            sizes = [(sizes[POSITIVE] + sizes[UNLABELED]) // 2] * 2
        batches = [
            self.rows.endless(job.train[group], job.seed + group)
            .batch(sizes[group])
            .map(partial(_with_targets, group, job.sigma))
            for group in job.groups
        ]
        validation = [
            stream.map(partial(_with_targets, group, None))
            for group, rows in enumerate(job.validation)
            for stream in self.rows.once(rows)
        ]
        # Autotuning so branched a pipeline keeps a core busy, and `fit` waits for it at the end.
        untuned = tf.data.Options()
        untuned.autotune.enabled = False
        arguments = {
            "x": for_fit(side_by_side(batches)).with_options(untuned),
            "steps_per_epoch": max(steps, self.least_steps),
            "validation_data": for_fit(reduce(Dataset.concatenate, validation)),
        }
        return Fitted(self.train(job, arguments), self.rows, job.refines)


def _with_targets(group: int, sigma: np.ndarray | None, numbers: tf.Tensor, inputs: Any) -> Any:
    targets = {"group": tf.fill(tf.shape(numbers), group)}
    return inputs, targets if sigma is None else {**targets, "sigma": tf.gather(sigma, numbers)}
