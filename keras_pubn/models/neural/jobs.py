"""What the pipeline asks of a network, which unlike other learners follows a `Risk`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from keras_pubn.groups import Groups
from keras_pubn.method.risks import Criterion, Risk
from keras_pubn.progress import Curve, Watcher

if TYPE_CHECKING:
    import keras


class Predictor(Protocol):
    """A trained network, with the figures of its epochs."""

    @property
    def curve(self) -> Curve: ...

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """For rows of the task that it was fitted on."""

    def as_layer(self) -> "keras.Layer":
        """A registered layer from features to one logit a row, which holds only arrays."""


@dataclass(frozen=True)
class Job:
    """One step of a method, on one fold."""

    name: str  # the risk's name, "guided", or "refine_N" for a round of self-training
    member: int
    seed: int
    risk: Risk
    train: Groups
    validation: Groups
    criterion: Criterion = "error"
    sigma: np.ndarray | None = None  # σ̂ of every row of the task
    previous: Predictor | None = None  # the step before
    start: Predictor | None = None  # what a warm start begins from
    least_steps: int = 0  # however short a training the user has asked for

    @property
    def groups(self) -> list[int]:
        """Those that its batches hold."""
        return [group for group in self.risk.groups if len(self.train[group])]

    @property
    def refines(self) -> bool:
        """Whether its two sides are pseudo-labels."""
        return self.name.startswith(("refine", "guided"))

    @property
    def selects_from(self) -> float:
        """As in `Risk`. On pseudo-labels, only the last epoch is kept."""
        return 1 if self.refines else self.risk.selects_from


class StepLearner(Protocol):
    """Trains networks: on stored features, or with Keras's `fit` on the user's own rows."""

    @property
    def epochs(self) -> int:
        """How often `fit` calls its watcher."""

    def fit(self, job: Job, watch: Watcher) -> Predictor: ...
