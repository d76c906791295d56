"""Ranking again in about a second: trees for tables and images, a linear model for text.

It needs no trained run, and starts from one positive or from a description of what is sought.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from keras_pubn.data.sampling import some_of_each
from keras_pubn.data.schema import in_chunks
from keras_pubn.data.splits import make_parts
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED, Groups
from keras_pubn.models.linear import LinearLearner
from keras_pubn.models.trees import Ensemble, TreeLearner
from keras_pubn.models.weights import Weights, against_rest
from keras_pubn.review.features import Legend
from keras_pubn.review.pool import Matrices, Pool

_MOST_ROWS = (2500, 2500, 2500)  # of each role, in one fit
_CHUNK_ROWS = 1 << 16
_TREES = 50
_BLANK_WEIGHT = 0.1  # of each blank row, for trees
_BLANK_TEXTS = 60  # Together, the blank rows count as so many negative texts.
_PENALTY = 0.1
_HALF_LIFE = 10  # answers, after which the run's own ranking counts half
_FOLDS = 5
_MOST_WORDS, _MOST_CELLS = 10, 5
_LEAST_REASON = 0.2  # as a share of the strongest


class Reasons(NamedTuple):
    """What raised a row's score, the strongest first."""

    words: list[str]  # as its texts have them, in lower case
    columns: list[str]


@dataclass(frozen=True)
class Ranker:
    features: Matrices
    of_terms: np.ndarray | None = None
    forest: Ensemble | None = None

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Standardised among `rows`. All are 0 while nothing is known of the positives."""
        scores = []
        if self.of_terms is not None:
            scores.append((self.features.terms @ self.of_terms)[rows])
        if self.forest:
            chunks = in_chunks(rows, len(rows), _CHUNK_ROWS)
            parts = [self.forest.scores({"vector": self.features.vectors[c]}) for c in chunks]
            scores.append(np.concatenate(parts))
        return _standardised(sum(map(_standardised, scores), np.zeros(len(rows))))

    def reasons(self, row: int, cells: Mapping[str, str], legend: Legend) -> Reasons:
        """`cells` has the row's cells by heading. This takes milliseconds: keep the ranker."""
        words: dict[str, float] = {}
        columns: dict[str, float] = {}
        if self.of_terms is not None and self.features.terms is not None and legend.vocabulary:
            own = self.features.terms[[row]]
            worth = (own.data * self.of_terms[own.indices]).tolist()
            texts = [cells.get(name, "") for name in legend.texts]
            words = legend.vocabulary.credit(
                texts, dict(zip(own.indices.tolist(), worth, strict=True))
            )
        if self.forest and legend.columns:
            gains = _gains(self.forest, self.features.vectors[row])
            for at in np.flatnonzero(gains).tolist():
                if name := legend.columns[at]:
                    columns[name] = columns.get(name, 0) + gains[at]
        return Reasons(_strongest(words, _MOST_WORDS), _strongest(columns, _MOST_CELLS))


def fit(
    pool: Pool, features: Matrices, known: np.ndarray, about: sparse.csr_array | None = None
) -> Ranker:
    """`known` has every row's role so far. `about` is from `Legend.about`."""
    seen = _sample(known, pool.seed)
    return _fit(features, seen, known[seen], pool.chances[seen], pool.seed, about)


def rank(
    pool: Pool, features: Matrices, known: np.ndarray, ranker: Ranker | None = None
) -> np.ndarray:
    """The undecided rows, likeliest first. `ranker` is what `fit` gave, if it is at hand."""
    rows = np.flatnonzero(known == UNLABELED)
    news = ((pool.labels == UNLABELED) & (known != pool.trained_on)).sum()
    scores = pool.scores[rows]  # Its chances would not do: a few at the top have all the spread.
    scored = ~np.isnan(scores)
    if len(rows) and (news or not scored.all()):
        quick = (ranker or fit(pool, features, known)).scores(rows)
        if scored.any():  # A row that the run never saw gets the score of its place among those.
            scores[~scored] = np.interp(quick[~scored], *np.sort([quick[scored], scores[scored]]))
        trust = _HALF_LIFE / (_HALF_LIFE + news)
        scores = trust * _standardised(scores) + (1 - trust) * quick if scored.any() else quick
    # The stop test needs an order that is no worse than random, which a file's own may be.
    lots = np.random.default_rng(pool.seed).random(len(known))[rows]
    return rows[np.lexsort([lots, pool.places[rows], -scores])]


def likeness(pool: Pool, features: Matrices) -> np.ndarray:
    """How much each row resembles the labeled positives, by a model that has not seen it."""
    seen, scores = _sample(pool.labels, pool.seed), np.zeros(len(pool.labels), "float32")
    parts = make_parts(pool.labels, pool.clusters, _FOLDS, np.random.default_rng(pool.seed))
    for part in np.unique(parts).tolist():
        train, rows = seen[parts[seen] != part], np.flatnonzero(parts == part)
        labels = np.where(pool.labels[train] == POSITIVE, POSITIVE, NEGATIVE)
        ranker = _fit(features, train, labels, np.zeros(len(train)), part, trees=_TREES // 2)
        scores[rows] = ranker.scores(rows)
    return scores


def _sample(labels: np.ndarray, seed: int) -> np.ndarray:
    return some_of_each(Groups.of(np.arange(len(labels)), labels, False), seed, _MOST_ROWS).rows()


def _fit(
    features: Matrices,
    seen: np.ndarray,
    labels: np.ndarray,
    chances: np.ndarray,
    seed: int,
    about: sparse.csr_array | None = None,
    trees: int = _TREES,
) -> Ranker:
    has_positive, of_terms, forest = (labels == POSITIVE).any(), None, None
    if (labels == POSITIVE).all():
        return Ranker(features)
    if features.terms is not None and (has_positive or about is not None):
        of_terms = _by_words(features.terms[seen], labels, about)
    if has_positive and not features.is_text:
        forest = _by_cells(features.vectors[seen], labels, chances, seed, trees)
    return Ranker(features, of_terms, forest)


def _by_words(
    terms: sparse.csr_array, labels: np.ndarray, about: sparse.csr_array | None
) -> np.ndarray:
    """Each term's coefficient. Blank rows stand in for negatives until there are some."""
    if about is not None:
        terms, labels = sparse.vstack([terms, about], "csr"), np.append(labels, POSITIVE)
    blank = _BLANK_TEXTS / max((labels == UNLABELED).sum(), 2 * _BLANK_TEXTS)
    up, down = against_rest(labels)
    weights = Weights(up, down * np.where(labels == UNLABELED, blank, 1))
    learner = LinearLearner(np.zeros(0, "float32"), terms.shape[1], 0, _PENALTY)
    return learner.solve(np.zeros((len(labels), 0), "float32"), terms, weights).of_terms


def _by_cells(
    vectors: np.ndarray, labels: np.ndarray, chances: np.ndarray, seed: int, trees: int
) -> Ensemble:
    """Blank rows take part lightly, with what the run believes of them."""
    width, blank = vectors.shape[1], _BLANK_WEIGHT * (labels == UNLABELED)
    up, down = (labels == POSITIVE) + blank * chances, (labels == NEGATIVE) + blank * (1 - chances)
    learner = TreeLearner(np.arange(width), 0, 1.0, trees, column_share=min(1, 1.5 / width**0.5))
    return learner.fit({"vector": vectors}, Weights(up, down), seed)


def _gains(forest: Ensemble, vector: np.ndarray) -> np.ndarray:
    """For each entry, what the splits on it added to the score on the way down the trees."""
    gains, x = np.zeros(len(vector)), vector[None].astype("float32")
    for tree, values in zip(forest.trees, forest.values, strict=True):
        path = tree.decision_path(x).indices
        np.add.at(gains, tree.feature[path[:-1]], np.diff(values[path]))
    return gains


def _strongest(gains: dict[str, float], most: int) -> list[str]:
    least = _LEAST_REASON * max([0, *gains.values()])
    return sorted((name for name in gains if gains[name] > least), key=lambda n: -gains[n])[:most]


def _standardised(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / (scores.std() or 1)
