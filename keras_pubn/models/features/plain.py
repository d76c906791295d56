"""Vectors for trees and linear models, from features that only a network could read.

Those are pixels, and arrays left as they came. The vectors need no TensorFlow. They serve
estimates and choices during training, and are no part of the saved model.
"""

from collections.abc import Callable

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import normalize

from keras_pubn.data.store import Features, FeatureStore
from keras_pubn.groups import subsample

_LANDMARKS = 500
_MOST_TREE_COLUMNS = 300


class KernelFeatures:
    """Approximates an RBF kernel, with which a linear model can fit a curved boundary.

    It uses the Nyström method (Williams and Seeger, 2001). The entries of a narrow array come
    first, standardized, for trees.

    Args:
        rows: the training rows, of which some become the kernel's landmarks.
    """

    def __init__(self, store: FeatureStore, rows: np.ndarray, seed: int) -> None:
        self._store = store
        landmarks = _flat(store.take(subsample(rows, _LANDMARKS, seed)))
        gamma = 0.5 / max(float(landmarks.var(axis=0).sum()), 1e-9)
        self._kernel = Nystroem(gamma=gamma, n_components=len(landmarks), random_state=seed)
        self._spread = self._kernel.fit_transform(landmarks).std(axis=0).mean() + 1e-9
        self._center, self._scale = landmarks.mean(axis=0), landmarks.std(axis=0) + 1e-9
        is_table = store.layout[0][0] == "vector" and landmarks.shape[1] <= _MOST_TREE_COLUMNS
        self._columns = landmarks.shape[1] if is_table else 0
        self.kinds = ["rank"] * self._columns + ["component"] * len(landmarks)

    def take(self, rows: np.ndarray, change: Callable[[Features], Features] = dict) -> Features:
        """Return the vectors of these rows, after `change` has altered their stored features."""
        flat = np.concatenate([_flat(change(chunk)) for chunk in self._store.chunks(rows)])
        columns = ((flat - self._center) / self._scale)[:, : self._columns]
        vector = np.hstack([columns, self._kernel.transform(flat) / self._spread])
        return {"vector": vector.astype("float32")}


def _flat(features: Features) -> np.ndarray:
    return np.nan_to_num(with_flat_vectors(features)["vector"])


def with_flat_vectors(features: Features) -> Features:
    """Return the features with a flat `vector`, which for images describes edges and colors."""
    if "pixels" in features:
        return {"vector": _edges_and_colors(features["pixels"])}
    return {**features, "vector": features["vector"].reshape(len(features["vector"]), -1)}


def _edges_and_colors(pixels: np.ndarray) -> np.ndarray:
    """Return histograms of edge direction, and mean colors, on a grid of 4 × 4 cells."""
    images = pixels.astype("float32") / 255
    down, right = np.gradient(images.mean(axis=3), axis=(1, 2))
    angles = np.arange(8, dtype="float32") * np.float32(np.pi / 4)
    along = down[..., None] * np.sin(angles) + right[..., None] * np.cos(angles)
    edges = np.maximum(along - 0.6 * np.hypot(down, right)[..., None], 0)

    colors = _pooled(images)
    return np.hstack([normalize(np.sqrt(_pooled(edges))), 1.5 * colors / np.sqrt(colors.shape[1])])


def _pooled(values: np.ndarray) -> np.ndarray:
    """Average each channel around the centers of 4 × 4 cells, with linearly falling weights."""
    side = values.shape[1]
    distances = np.abs((np.arange(side) + 0.5) * 4 / side - 0.5 - np.arange(4)[:, None])
    weights = np.maximum(1 - distances, 0)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype("float32")
    cells = np.einsum("nhwc,ih,jw->nijc", values, weights, weights, optimize=True)
    return cells.reshape(len(values), -1)
