"""Logistic regression on columns, words and levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit

from keras_pubn.data.store import Features
from keras_pubn.models.weights import Weights

if TYPE_CHECKING:
    import keras

_LEVEL_SCALE = 0.5  # A level has few rows, and so gets a stronger penalty than a word.
_STOP = {"maxiter": 60, "ftol": 1e-4, "maxcor": 5}  # The order of the rows settles early.
# A term counts in full as a keyword if P has it so many standard errors more or less than others.
_KEYWORD_EVIDENCE = 8.0
_RARE_TERM = 5  # texts, added to each term's, so that rare ones do not stand out by chance


@dataclass(frozen=True)
class Coefficients:
    """A fitted logistic regression."""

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

    def as_layer(self, members: Sequence["Coefficients"]) -> "keras.Layer":
        from keras_pubn.models.layers import Linear

        return Linear.holding(
            {n: np.atleast_1d(np.mean([vars(m)[n] for m in members], axis=0)) for n in vars(self)}
        )


@dataclass(frozen=True)
class LinearLearner:
    """Logistic regression with an L2 penalty, in which both sides weigh the same."""

    scales: np.ndarray  # of `vector`'s entries: a smaller one has a stronger penalty
    term_count: int
    level_count: int
    penalty: float

    def fit(self, features: Features, weights: Weights, seed: int) -> Coefficients:
        sparse_columns = sparse_features(features, self.term_count, self.level_count)
        return self.solve(features["vector"], sparse_columns, weights)

    def solve(
        self, vectors: np.ndarray, sparse_columns: sparse.csr_array, weights: Weights
    ) -> Coefficients:
        """Fit on dense vectors, and on terms and levels as `sparse_features` gives them."""
        dense = vectors * self.scales
        width = dense.shape[1]
        up, down = (weights.as_positive.sum() * side / side.sum() for side in weights)

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            w, shrinking = values[1:].astype("float32"), self.penalty * values[1:]
            logits = values[0] + (dense @ w[:width] + sparse_columns @ w[width:]).astype(float)
            slopes = ((up + down) * expit(logits) - up).astype("float32")
            of_rows = (up + down) @ np.logaddexp(0, logits) - up @ logits
            gradient = np.concatenate([slopes @ dense, slopes @ sparse_columns]) + shrinking
            return of_rows + shrinking @ values[1:] / 2, np.append(slopes.sum(), gradient)

        start = np.zeros(1 + width + sparse_columns.shape[1])
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=_STOP).x
        vector, terms, levels = np.split(
            found[1:].astype("float32"), [width, width + self.term_count]
        )
        return Coefficients(vector * self.scales, terms, levels * _LEVEL_SCALE, float(found[0]))


class KeywordLearner(LinearLearner):
    """In a long text, TF-IDF drowns a common word. Here a term weighs as much as it tells."""

    def fit(self, features: Features, weights: Weights, seed: int) -> Coefficients:
        bag = sparse_features(features, self.term_count, self.level_count)[:, : self.term_count]
        present, share = bag != 0, weights.as_positive.mean()
        texts = present.sum(axis=0)
        noise = np.sqrt((texts + _RARE_TERM) * share * (1 - share))
        evidence = (weights.as_positive - share) @ present / noise
        usual_weight = np.maximum(bag.sum(axis=0) / np.maximum(texts, 1), 1e-3)
        scales = np.minimum((evidence / _KEYWORD_EVIDENCE) ** 2, 1) / usual_weight
        scaled = {**features, "weights": features["weights"] * scales[features["terms"]]}
        model = super().fit(scaled, weights, seed)
        return replace(model, of_terms=(model.of_terms * scales).astype("float32"))


def sparse_features(features: Features, term_count: int, level_count: int = 0) -> sparse.csr_array:
    """Put the terms and the levels side by side in one sparse matrix."""
    count = len(features["vector"])
    none = np.zeros((count, 0), "int32")
    levels = features.get("levels", none)
    places = np.hstack([features.get("terms", none), levels + term_count])
    values = np.hstack([features.get("weights", none), np.full(levels.shape, _LEVEL_SCALE)])
    used = values != 0
    starts = np.append(0, used.sum(axis=1).cumsum())
    shape = (count, term_count + level_count)
    return sparse.csr_array((values[used].astype("float32"), places[used], starts), shape)
