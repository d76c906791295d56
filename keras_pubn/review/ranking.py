"""Rank a review's undecided rows in about a second, from what is known so far.

Random trees score the vectors, and logistic regression scores the terms. They need no trained run,
and start from one positive or from a description of what is sought.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from keras_pubn.data.schema import in_chunks
from keras_pubn.data.splits import fold_numbers
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED, Groups, subsample_groups
from keras_pubn.models.linear import LinearLearner
from keras_pubn.models.trees import Ensemble, TreeLearner
from keras_pubn.models.weights import Weights, against_rest
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.features import RowFeatures

_MOST_ROWS = (2500, 2500, 2500)  # positive, negative and undecided, in one fit
_CHUNK_ROWS = 1 << 16
_TREES = 50
_UNDECIDED_WEIGHT = 0.1  # of each undecided row, for trees
_UNDECIDED_TEXTS = 60  # Together, the undecided rows count as so many negative texts.
_PENALTY = 0.1
_HALF_LIFE = 10  # answers, after which a trained model's ranking has half the weight
_FOLDS = 5
_MOST_WORDS, _MOST_COLUMNS = 10, 5  # as reasons
_LEAST_REASON = 0.2  # as a share of the strongest


@dataclass(frozen=True)
class Ranker:
    """A linear model of the terms, trees on the vectors, or both."""

    features: RowFeatures
    coefficients: np.ndarray | None = None
    forest: Ensemble | None = None

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' standardized scores, which are 0 while no positive is known."""
        total = np.zeros(len(rows))
        if self.coefficients is not None:
            total += _standardized((self.features.terms @ self.coefficients)[rows])
        if self.forest:
            chunks = in_chunks(rows, len(rows), _CHUNK_ROWS)
            parts = [self.forest.scores({"vector": self.features.vectors[c]}) for c in chunks]
            total += _standardized(np.concatenate(parts))
        return _standardized(total)

    def top_words(self, row: int, cells: Mapping[str, str]) -> list[str]:
        """Return the words that raised a row's score most. `cells` has its text by column."""
        terms, vocabulary = self.features.terms, self.features.vocabulary
        if self.coefficients is None or terms is None or vocabulary is None:
            return []
        own = terms[[row]]
        gains = dict(zip(own.indices, own.data * self.coefficients[own.indices], strict=True))
        texts = [cells.get(name, "") for name in self.features.text_columns]
        columns = vocabulary.columns_of_words(texts)
        return _strongest({word: gains.get(at, 0) for word, at in columns.items()}, _MOST_WORDS)

    def top_columns(self, row: int) -> list[str]:
        """Return the columns whose splits raised a row's score most, on its way down the trees."""
        if not self.forest:
            return []
        x, names = self.features.vectors[[row]].astype("float32"), self.features.names
        gains: Counter[str] = Counter()
        for tree, values in zip(self.forest.trees, self.forest.values, strict=True):
            path = tree.decision_path(x).indices
            for entry, gain in zip(tree.feature[path[:-1]], np.diff(values[path]), strict=True):
                if entry < len(names) and names[entry]:
                    gains[names[entry]] += gain
        return _strongest(gains, _MOST_COLUMNS)


def fit(
    corpus: Corpus, features: RowFeatures, known: np.ndarray, about: str | None = None
) -> Ranker:
    """Fit a ranker to the `known` labels and answers. The text `about` counts as one positive."""
    rows, query = _sample(known, corpus.seed), features.query(about) if about else None
    return _fit(features, rows, known[rows], corpus.probabilities[rows], corpus.seed, query)


def rank(corpus: Corpus, known: np.ndarray, ranker: Ranker) -> np.ndarray:
    """Return the undecided rows, likeliest first.

    A trained model's scores are blended with the ranker's, and lose weight with each new answer.
    """
    rows = np.flatnonzero(known == UNLABELED)
    new_answers = ((corpus.labels == UNLABELED) & (known != corpus.trained_on)).sum()
    scores = corpus.scores[rows]  # Among probabilities, a few rows would have all the spread.
    scored = ~np.isnan(scores)
    if len(rows) and not scored.any():
        scores = ranker.scores(rows)
    elif len(rows) and (new_answers or not scored.all()):
        fresh = ranker.scores(rows)
        # A row that the trained model never saw gets its score at the same quantile.
        scores[~scored] = np.interp(fresh[~scored], np.sort(fresh[scored]), np.sort(scores[scored]))
        weight = _HALF_LIFE / (_HALF_LIFE + new_answers)
        scores = weight * _standardized(scores) + (1 - weight) * fresh
    # The stop test needs an order that is no worse than random, which a file's own may be.
    tie_breaks = np.random.default_rng(corpus.seed).random(len(known))[rows]
    return rows[np.lexsort([tie_breaks, corpus.ranks[rows], -scores])]


def out_of_fold_scores(corpus: Corpus, features: RowFeatures) -> np.ndarray:
    """Score each row by a model of the labeled positives against the rest that has not seen it."""
    sample, scores = _sample(corpus.labels, corpus.seed), np.zeros(len(corpus.ids), "float32")
    folds = fold_numbers(corpus.labels, corpus.clusters, _FOLDS, np.random.default_rng(corpus.seed))
    for fold in np.unique(folds).tolist():
        train, rows = sample[folds[sample] != fold], np.flatnonzero(folds == fold)
        labels = np.where(corpus.labels[train] == POSITIVE, POSITIVE, NEGATIVE)
        ranker = _fit(features, train, labels, np.zeros(len(train)), fold, trees=_TREES // 2)
        scores[rows] = ranker.scores(rows)
    return scores


def _sample(labels: np.ndarray, seed: int) -> np.ndarray:
    return subsample_groups(
        Groups.of(np.arange(len(labels)), labels, False), seed, _MOST_ROWS
    ).rows()


def _fit(
    features: RowFeatures,
    rows: np.ndarray,
    labels: np.ndarray,
    probabilities: np.ndarray,
    seed: int,
    query: sparse.csr_array | None = None,
    trees: int = _TREES,
) -> Ranker:
    is_positive, coefficients, forest = labels == POSITIVE, None, None
    if is_positive.all():
        return Ranker(features)
    if features.terms is not None and (is_positive.any() or query is not None):
        coefficients = _fit_linear(features.terms[rows], labels, query)
    if is_positive.any() and not features.is_text:
        # An undecided row counts a little on both sides, by a trained model's probability.
        undecided, width = _UNDECIDED_WEIGHT * (labels == UNLABELED), features.vectors.shape[1]
        as_negative = (labels == NEGATIVE) + undecided * (1 - probabilities)
        weights = Weights(is_positive + undecided * probabilities, as_negative)
        column_share = min(1, 1.5 / width**0.5)
        learner = TreeLearner(np.arange(width), 0, 1.0, trees, column_share=column_share)
        forest = learner.fit({"vector": features.vectors[rows]}, weights, seed)
    return Ranker(features, coefficients, forest)


def _fit_linear(
    terms: sparse.csr_array, labels: np.ndarray, query: sparse.csr_array | None
) -> np.ndarray:
    """Each term's coefficient. Undecided rows stand in for negatives until there are some."""
    if query is not None:
        terms, labels = sparse.vstack([terms, query], "csr"), np.append(labels, POSITIVE)
    undecided = _UNDECIDED_TEXTS / max((labels == UNLABELED).sum(), 2 * _UNDECIDED_TEXTS)
    as_positive, as_negative = against_rest(labels)
    weights = Weights(as_positive, as_negative * np.where(labels == UNLABELED, undecided, 1))
    learner = LinearLearner(np.zeros(0, "float32"), terms.shape[1], 0, _PENALTY)
    return learner.solve(np.zeros((len(labels), 0), "float32"), terms, weights).of_terms


def _strongest(gains: Mapping[str, float], most: int) -> list[str]:
    least = _LEAST_REASON * max([0, *gains.values()])
    return [name for name, gain in Counter(gains).most_common(most) if gain > least]


def _standardized(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / (scores.std() or 1)
