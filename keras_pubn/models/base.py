"""A learner fits weighted rows and knows nothing else. `weights.py` makes the weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from keras_pubn.data.store import Features
from keras_pubn.models.weights import Weights

if TYPE_CHECKING:
    import keras


class Model(Protocol):
    def scores(self, features: Features) -> np.ndarray:
        """One for each row, higher for likelier positives. They are averaged over folds."""

    def link(self, scores: np.ndarray) -> np.ndarray:
        """Averaged scores as logits."""

    def as_layer(self, members: Sequence[Any]) -> "keras.Layer":
        """A layer of `layers.py` that gives the linked mean of the members' scores."""


class Learner(Protocol):
    def fit(self, features: Features, weights: Weights, seed: int) -> Model: ...


def rows_of(features: Features, rows: np.ndarray) -> Features:
    return {name: values[rows] for name, values in features.items()}
