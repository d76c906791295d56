"""Vectors for rows whose features only a network reads: pixels, and arrays left as they came.

They serve estimates and choices during training, and are no part of the saved model.
"""

from collections.abc import Callable

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import normalize

from keras_pubn.data.sampling import some
from keras_pubn.data.store import Features, FeatureStore

_LANDMARKS = 500
_MOST_TREE_COLUMNS = 300


class KernelFeatures:
    """Each row's likeness to some others, with which a linear model can draw a curve.

    The entries of a narrow array follow as they are, for trees.
    """

    def __init__(self, store: FeatureStore, rows: np.ndarray, seed: int) -> None:
        self._store = store
        landmarks = _flat(store.take(some(rows, _LANDMARKS, seed)))
        gamma = 0.5 / max(float(landmarks.var(axis=0).sum()), 1e-9)
        self._kernel = Nystroem(gamma=gamma, n_components=len(landmarks), random_state=seed)
        self._spread = self._kernel.fit_transform(landmarks).std(axis=0).mean() + 1e-9
        self._center, self._scale = landmarks.mean(axis=0), landmarks.std(axis=0) + 1e-9
        is_table = store.layout[0][0] == "vector" and landmarks.shape[1] <= _MOST_TREE_COLUMNS
        self._columns = landmarks.shape[1] if is_table else 0
        self.kinds = ["rank"] * self._columns + ["component"] * len(landmarks)

    def take(self, rows: np.ndarray, change: Callable[[Features], Features] = dict) -> Features:
        flat = np.concatenate([_flat(change(chunk)) for chunk in self._store.chunks(rows)])
        columns = ((flat - self._center) / self._scale)[:, : self._columns]
        vector = np.hstack([columns, self._kernel.transform(flat) / self._spread])
        return {"vector": vector.astype("float32")}


def _flat(features: Features) -> np.ndarray:
    return np.nan_to_num(with_flat_vectors(features)["vector"])


def with_flat_vectors(features: Features) -> Features:
    if "pixels" in features:
        return {"vector": _edges_and_colors(features["pixels"])}
    return {**features, "vector": features["vector"].reshape(len(features["vector"]), -1)}


def _edges_and_colors(pixels: np.ndarray) -> np.ndarray:
    """Histograms of edge direction, and mean colors, on a grid of 4 × 4 cells."""
    images = pixels.astype("float32") / 255
    down, right = np.gradient(images.mean(axis=3), axis=(1, 2))
    angles = np.arange(8, dtype="float32") * np.float32(np.pi / 4)
    along = down[..., None] * np.sin(angles) + right[..., None] * np.cos(angles)
    edges = np.maximum(along - 0.6 * np.hypot(down, right)[..., None], 0)

    def cells(values: np.ndarray) -> np.ndarray:
        side = values.shape[1]
        tents = np.maximum(
            1 - np.abs((np.arange(side) + 0.5) * 4 / side - 0.5 - np.arange(4)[:, None]), 0
        )
        tents = (tents / tents.sum(axis=1, keepdims=True)).astype("float32")
        return np.einsum("nhwc,ih,jw->nijc", values, tents, tents, optimize=True).reshape(
            len(values), -1
        )

    colors = cells(images)
    return np.hstack([normalize(np.sqrt(cells(edges))), 1.5 * colors / np.sqrt(colors.shape[1])])
