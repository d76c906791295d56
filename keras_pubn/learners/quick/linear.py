"""Logistic regression on columns, words and levels, with a weight for each row on either side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit

from keras_pubn.data.store import Features
from keras_pubn.learners.quick.base import FirstStep, Lesson
from keras_pubn.learners.quick.layers import Linear
from keras_pubn.roles import POSITIVE, UNLABELED

# Of the hidden positives, this share is taken as found, and each then counts for so much.
_SURE_SHARE, _SURE_WEIGHT = 0.4, 0.4
_FIRST_PENALTY, _SECOND_PENALTY = 5.0, 1.0
_LEVEL_SCALE = 0.5
# A term counts in full as a keyword if P has it so many standard errors more or less than others.
_KEYWORD_EVIDENCE = 8.0


@dataclass(frozen=True)
class Coefficients:
    of_vector: np.ndarray
    of_terms: np.ndarray
    of_levels: np.ndarray
    intercept: float

    def scores(self, features: Features) -> np.ndarray:
        total = features["vector"] @ self.of_vector + self.intercept
        if "terms" in features:
            total += (self.of_terms[features["terms"]] * features["weights"]).sum(axis=1)
        if "levels" in features:
            total += self.of_levels[features["levels"]].sum(axis=1)
        return total

    def link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    @classmethod
    def as_layer(cls, members: Sequence["Coefficients"]) -> Linear:
        names = ("of_vector", "of_terms", "of_levels", "intercept")
        return Linear.holding(
            {n: np.atleast_1d(np.mean([getattr(m, n) for m in members], axis=0)) for n in names}
        )


@dataclass(frozen=True)
class LinearLearner:
    scales: np.ndarray  # of `vector`'s entries: a smaller one has a stronger penalty
    term_count: int
    level_count: int
    penalty_scale: float = 1.0
    tries_keywords: bool = False
    name: str = "linear"

    def first_step(self, lesson: Lesson) -> FirstStep:
        positive = lesson.roles == POSITIVE
        model = self._fit(lesson.features, 1.0 * positive, 1.0 * ~positive, _FIRST_PENALTY)
        return FirstStep({"linear": model}, model.scores(lesson.features))

    def second_step(
        self, lesson: Lesson, guide: np.ndarray, hidden: float
    ) -> Mapping[str, Coefficients]:
        # The guide has seen these rows, so its order can be trusted but not its scale.
        unlabeled = np.flatnonzero(lesson.roles == UNLABELED)
        ranked = unlabeled[np.argsort(-guide[unlabeled], kind="stable")]
        hidden = min(hidden, 0.9 * len(ranked))
        as_positive = 1.0 * (lesson.roles == POSITIVE)
        as_negative = 1 - as_positive
        as_negative[ranked[: round(hidden)]] = 0
        as_positive[ranked[: round(_SURE_SHARE * hidden)]] = _SURE_WEIGHT
        penalty = _SECOND_PENALTY * self.penalty_scale
        models = {"linear": self._fit(lesson.features, as_positive, as_negative, penalty)}
        return models | ({"keywords": self._by_keywords(lesson)} if self.tries_keywords else {})

    def _by_keywords(self, lesson: Lesson) -> Coefficients:
        """In a long text, TF-IDF drowns a common word. Here a term weighs as much as it tells."""
        features, positive = lesson.features, 1.0 * (lesson.roles == POSITIVE)
        bag, share = self._scattered(features)[:, : self.term_count], positive.mean()
        present = bag != 0
        texts = present.sum(axis=0)
        # The 5 keeps rare terms from standing out by chance.
        evidence = (positive - share) @ present / np.sqrt((texts + 5) * share * (1 - share))
        usual_weight = np.maximum(bag.sum(axis=0) / np.maximum(texts, 1), 1e-3)
        scales = np.minimum((evidence / _KEYWORD_EVIDENCE) ** 2, 1) / usual_weight
        scaled = {**features, "weights": features["weights"] * scales[features["terms"]]}
        model = self._fit(scaled, positive, 1 - positive, _FIRST_PENALTY)
        return replace(model, of_terms=(model.of_terms * scales).astype("float32"))

    def _fit(
        self, features: Features, as_positive: np.ndarray, as_negative: np.ndarray, penalty: float
    ) -> Coefficients:
        """Both sides get the same total weight."""
        dense, scattered = features["vector"] * self.scales, self._scattered(features)
        half, width = len(dense) / 2, dense.shape[1]
        up, down = (half * side / side.sum() for side in (as_positive, as_negative))

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            w = values[1:].astype("float32")
            logits = values[0] + (dense @ w[:width] + scattered @ w[width:]).astype(float)
            slopes = ((up + down) * expit(logits) - up).astype("float32")
            of_rows = (up + down) @ np.logaddexp(0, logits) - up @ logits
            gradient = np.concatenate([slopes @ dense, slopes @ scattered]) + penalty * values[1:]
            return of_rows + penalty * values[1:] @ values[1:] / 2, np.append(
                slopes.sum(), gradient
            )

        start = np.zeros(1 + width + scattered.shape[1])
        options = {"maxiter": 60, "ftol": 1e-4, "maxcor": 5}
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
        vector, terms, levels = np.split(
            found[1:].astype("float32"), [width, width + self.term_count]
        )
        return Coefficients(vector * self.scales, terms, levels * _LEVEL_SCALE, float(found[0]))

    def _scattered(self, features: Features) -> sparse.csr_array:
        count = len(features["vector"])
        none = np.zeros((count, 0), "int32")
        levels = features.get("levels", none)
        places = np.hstack([features.get("terms", none), levels + self.term_count])
        values = np.hstack([features.get("weights", none), np.full(levels.shape, _LEVEL_SCALE)])
        used = values != 0
        starts = np.append(0, used.sum(axis=1).cumsum())
        shape = (count, self.term_count + self.level_count)
        return sparse.csr_array((values[used].astype("float32"), places[used], starts), shape)
