"""Ranking again in about a second: trees for tables and images, a linear model for text."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from keras_pubn.review.pool import Matrices, Pool
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_MOST_PER_ROLE = 2500
_CHUNK_ROWS = 1 << 16
_BLANK_WEIGHT = 0.1
_HALF_LIFE = 10  # answers, after which the run's own ranking counts half
_MOST_LEAN = 0.4
_FOLDS = 5


def rank(pool: Pool, features: Matrices, known: np.ndarray) -> np.ndarray:
    """The undecided rows, likeliest first."""
    rows = np.flatnonzero(known == UNLABELED)
    news = ((pool.roles == UNLABELED) & (known != pool.trained_on)).sum()
    scores = pool.chances[rows].astype(float)
    if news and len(rows):
        seen = _thinned(known, pool.seed)
        targets = np.where(known == UNLABELED, pool.chances, known == POSITIVE)
        quick = _scores(features, seen, known[seen], targets[seen], rows, pool.seed)
        trust = _HALF_LIFE / (_HALF_LIFE + news)
        scores = trust * _standardised(scores) + (1 - trust) * quick
    return rows[np.argsort(-scores, kind="stable")]


def likeness(pool: Pool, features: Matrices) -> np.ndarray:
    """How much each row resembles the labeled positives, by a model that has not seen it."""
    seen = _thinned(pool.roles, pool.seed)
    clusters = np.unique(pool.clusters, return_inverse=True)[1]
    folds = np.random.default_rng(pool.seed).permutation(clusters.max() + 1)[clusters] % _FOLDS
    scores = np.zeros(len(folds), "float32")
    for fold in range(_FOLDS):
        train, rows = seen[folds[seen] != fold], np.flatnonzero(folds == fold)
        roles = np.where(pool.roles[train] == POSITIVE, POSITIVE, NEGATIVE)
        if len(rows) and 0 < (roles == POSITIVE).sum() < len(roles):
            scores[rows] = _scores(features, train, roles, roles == POSITIVE, rows, fold, 25)
    return scores


def _thinned(roles: np.ndarray, seed: int) -> np.ndarray:
    shuffled = np.random.default_rng(seed).permutation(len(roles))
    kept = [shuffled[roles[shuffled] == role][:_MOST_PER_ROLE] for role in range(3)]
    return np.sort(np.concatenate(kept))


def _scores(
    features: Matrices,
    seen: np.ndarray,
    roles: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    seed: int,
    trees: int = 50,
) -> np.ndarray:
    """Standardised scores of `rows`, from models of the rows `seen`."""
    scores = []
    if features.terms is not None:
        scores.append(_by_words(features.terms, seen, roles, rows))
    if not features.is_text:
        predict = _forest(features.vectors[seen], roles, targets, seed, trees)
        chunks = np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS))
        scores.append(np.concatenate([predict(features.vectors[chunk]) for chunk in chunks]))
    return np.mean([_standardised(own) for own in scores], axis=0)


def _by_words(
    terms: sparse.csr_array, seen: np.ndarray, roles: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Ridge regression. Blank rows stand in for negatives until there are some."""
    blank = 10 / max((roles == UNLABELED).sum(), 1) / (1 + (roles == NEGATIVE).sum() / 20)
    weights = np.array([2, 0.7, blank])[roles]
    model = Ridge(solver="sparse_cg", tol=0.01).fit(terms[seen], roles == POSITIVE, weights)
    # Where the known positives are typical of the collection, so are the last ones to be found.
    typical = _standardised(terms @ terms.mean(axis=0))
    lean = np.clip(typical[seen[roles == POSITIVE]].mean(), 0, _MOST_LEAN)
    return _standardised((terms @ model.coef_)[rows]) + lean * typical[rows]


def _forest(
    vectors: np.ndarray, roles: np.ndarray, targets: np.ndarray, seed: int, trees: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Blank rows take part lightly, with what the run believes of them."""
    tried = min(vectors.shape[1], round(1.5 * vectors.shape[1] ** 0.5))
    forest = ExtraTreesRegressor(trees, min_samples_leaf=3, max_features=tried, random_state=seed)
    return forest.fit(vectors, targets, np.where(roles == UNLABELED, _BLANK_WEIGHT, 1)).predict


def _standardised(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / (scores.std() or 1)
