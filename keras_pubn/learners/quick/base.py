"""What the pipeline asks of a quick learner.

These learners cannot follow a risk with negative weights, so they reach PUbN's two steps another
way. The first tells P from all other rows, and needs no π. The second uses π to turn the first's
scores into each unlabeled row's weight as a positive and as a negative, and learns again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from keras_pubn.data.store import Features

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Lesson:
    """The training rows of one member."""

    features: Features
    roles: np.ndarray
    seed: int


class Model(Protocol):
    def scores(self, features: Features) -> np.ndarray:
        """Scores that may be averaged over members."""

    def link(self, scores: np.ndarray) -> np.ndarray:
        """Averaged scores as logits."""

    @classmethod
    def as_layer(cls, members: Sequence[Any]) -> "keras.Layer":
        """A registered layer from features to the members' joint logit, which holds only arrays."""


@dataclass(frozen=True)
class FirstStep:
    models: Mapping[str, Model]
    guide: np.ndarray  # a score for each row of the lesson


class QuickLearner(Protocol):
    @property
    def name(self) -> str: ...

    def first_step(self, lesson: Lesson) -> FirstStep: ...

    def second_step(self, lesson: Lesson, guide: np.ndarray, hidden: float) -> Mapping[str, Model]:
        """`hidden` is the number of positives among the lesson's unlabeled rows."""


def rows_of(features: Features, rows: np.ndarray) -> Features:
    return {name: values[rows] for name, values in features.items()}
