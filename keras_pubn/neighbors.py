"""Smoothing scores over similar rows, which mends lone mistakes before self-training."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from keras_pubn.data.store import FeatureStore, term_matrix

_BLOCK_ROWS = 512
_NEIGHBORS_SAY = 0.8
_ROUNDS = 10
# Beside shared terms, an embedding's cosines are large, so it gets less weight.
_EMBEDDING_WEIGHT = 0.3


def neighbor_graph(store: FeatureStore, rows: np.ndarray, count: int, embedding_size: int) -> Any:
    """For each row, weights that sum to 1 over those most like it, by cosine."""
    features = store.take(rows)
    views = []
    if "terms" in features:
        views.append(term_matrix(features, int(features["terms"].max()) + 1))
    if embedding_size or not views:
        vectors = features.get("vector", features.get("pixels")).reshape(len(rows), -1)
        views.append(normalize(vectors[:, -embedding_size:]) * _EMBEDDING_WEIGHT**0.5)
    count = min(count, len(rows) - 1)
    nearest, weights = [], []
    for start in range(0, len(rows), _BLOCK_ROWS):
        products = (view[start : start + _BLOCK_ROWS] @ view.T for view in views)
        similar = sum(p.toarray() if sparse.issparse(p) else p for p in products)
        np.fill_diagonal(similar[:, start:], -np.inf)
        nearest.append(np.argpartition(-similar, count, axis=1)[:, :count].copy())
        weights.append(np.take_along_axis(similar, nearest[-1], 1).clip(0))
    starts = np.arange(len(rows) + 1) * count
    parts = (np.concatenate(weights).ravel(), np.concatenate(nearest).ravel(), starts)
    graph = sparse.csr_array(parts, (len(rows), len(rows)))
    return normalize(graph + graph.T, "l1")


def smoothed(logits: np.ndarray, graph: Any, prior: float) -> np.ndarray:
    """Label propagation, from each row's soft vote on which side of the cut at π it lies."""
    margins = logits - np.quantile(logits, 1 - prior)
    scores = own = np.tanh(2 * margins / (margins.std() + 1e-9))
    for _ in range(_ROUNDS):
        scores = _NEIGHBORS_SAY * (graph @ scores) + (1 - _NEIGHBORS_SAY) * own
    return scores
