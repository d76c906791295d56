"""Keras's own `fit` as a `Learner`, over arrays or datasets that the user holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_pubn.learners.neural.jobs import Job, Predictor
from keras_pubn.learners.neural.model import PUbNModel
from keras_pubn.learners.neural.streams import count_rows, interleave, logits_of
from keras_pubn.methods import Risk
from keras_pubn.progress import Curve, Watcher
from keras_pubn.roles import GROUP_NAMES, Groups


@dataclass(frozen=True)
class OwnRows:
    """What `interleave` takes, by group name."""

    train: Mapping[str, Any]
    validation: Mapping[str, Any]
    batch_sizes: Mapping[str, int] | None

    @cached_property
    def numbers(self) -> Groups:
        """The training rows, numbered through P, bN and U."""
        counts = [count_rows(self.train.get(name)) for name in GROUP_NAMES]
        return Groups(*np.split(np.arange(sum(counts)), np.cumsum(counts[:2])))


@dataclass(frozen=True)
class _Fitted:
    model: PUbNModel
    rows: OwnRows

    @property
    def curve(self) -> Curve:
        risks = np.nan_to_num(self.model.history.history["val_selection_risk"], nan=np.inf)
        return Curve(tuple({"validation_risk": risk} for risk in risks), int(risks.argmin()))

    def logits(self, rows: np.ndarray) -> np.ndarray:
        groups = (self.rows.train.get(name) for name in GROUP_NAMES)
        return np.concatenate([logits_of(self.model, g) for g in groups if g is not None])[rows]

    def as_layer(self) -> keras.Layer:
        return self.model


@dataclass(frozen=True)
class StockFit:
    rows: OwnRows
    train: Callable[[Risk, dict[str, Any]], PUbNModel]  # given `fit`'s data arguments
    name: str = "network"
    epochs: int = 0  # Keras's callbacks show the progress.

    def fit(self, job: Job, watch: Watcher) -> Predictor:
        rows, sigma, first_step = self.rows, None, None
        if job.sigma is not None and isinstance(job.previous, _Fitted):
            sigma = dict(zip(GROUP_NAMES, job.train.pick(job.sigma), strict=True))
            first_step = job.previous.model
        streams = {
            "x": interleave(**rows.train, batch_sizes=rows.batch_sizes, sigma=sigma),
            "validation_data": interleave(**rows.validation, sigma=first_step, training=False),
        }
        return _Fitted(self.train(job.risk, streams), rows)
