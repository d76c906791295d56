"""The quick learners' first step, which needs no π and so can be used to estimate it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keras_pubn.estimates.blending import fit_blend
from keras_pubn.learners.quick.base import QuickLearner
from keras_pubn.pipeline.candidates import default_say
from keras_pubn.pipeline.crossing import Crossed, Crossing, Ranking
from keras_pubn.progress import Progress


@dataclass(frozen=True)
class Survey:
    crossing: Crossing
    first_steps: Mapping[str, Crossed]  # by learner

    @classmethod
    def of(
        cls, crossing: Crossing, learners: Sequence[QuickLearner], progress: Progress
    ) -> "Survey":
        return cls(crossing, {one.name: crossing.first_step(one, progress) for one in learners})

    @property
    def rankings(self) -> list[Ranking]:
        return [ranking for step in self.first_steps.values() for ranking in step.rankings]

    @property
    def _says(self) -> np.ndarray:
        kinds = [ranking.kind for ranking in self.rankings]
        return np.array([default_say(kind, kinds) for kind in kinds])

    def _columns(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([ranking.logits(rows) for ranking in self.rankings], axis=1)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """The plain mean of the models' held-out logits, each on the same scale."""
        spreads = np.array([ranking.held_out.std() + 1e-6 for ranking in self.rankings])
        return self._columns(rows) @ (self._says / spreads)

    def blended(
        self, labeled: np.ndarray, others: np.ndarray, share: float, worth: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sharper scores for both, given roughly the `share` of the others that are of the kind."""
        on_labeled, on_others = self._columns(labeled), self._columns(others)
        blend = fit_blend(on_labeled, on_others, share * len(others), self._says, worth)
        return blend.logits(on_labeled), blend.logits(on_others)
