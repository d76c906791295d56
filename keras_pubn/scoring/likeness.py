"""An image's reasons: the labeled images that are most like it, as the model sees them."""

import base64
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_pubn.data.schema import Batch
from keras_pubn.scoring.explain import Reason
from keras_pubn.scoring.profile import Examples
from keras_pubn.scoring.rows import Scored

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer


def _view(scorer: "Scorer") -> Callable[[Batch], np.ndarray]:
    """From images to an encoder's vectors, or to what a network's last layer reads."""
    import keras

    def up_to_last(network: Any) -> Callable[[Any], Any]:
        last = network.layers[-1]
        before = keras.Model(network.input, last.input)
        if not isinstance(last, keras.layers.Wrapper):
            return before
        inner = up_to_last(last.layer)
        return lambda features: inner(before(features))

    inside = cache(lambda: up_to_last(scorer.networks[0]))

    def view(batch: Batch) -> np.ndarray:
        features = scorer.preprocessor.features(batch)
        vectors = features["vector"] if "vector" in features else inside()(features)
        return np.asarray(vectors, "float32").reshape(len(batch), -1)

    return view


def remember(scorer: "Scorer", batches: Iterable[Batch], labels: list[str]) -> Examples:
    view, ids, vectors = _view(scorer), [], []
    for batch in batches:
        ids += list(batch.ids)
        vectors.append(view(batch))
    packed = np.concatenate(vectors).clip(-6e4, 6e4).astype("<f2").tobytes()
    return Examples(ids=ids, roles=labels, vectors=base64.b64encode(packed).decode())


class Likeness:
    def __init__(self, scorer: "Scorer", examples: Examples, count: int) -> None:
        self._view, self._examples, self._count = _view(scorer), examples, count
        packed = np.frombuffer(base64.b64decode(examples.vectors), "<f2")
        vectors = packed.astype("float32").reshape(len(examples.ids), -1)
        self._center = vectors.mean(axis=0)
        self._known = self._directions(vectors)

    def _directions(self, vectors: np.ndarray) -> np.ndarray:
        centered = vectors - self._center
        return centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-9)

    def __call__(self, scored: Scored) -> list[list[Reason]]:
        labels, ids = self._examples.roles, self._examples.ids
        return [
            [
                Reason("image", labels[at], ids[at], float(cosines[at]))
                for at in np.argsort(-cosines, kind="stable")[: self._count]
            ]
            for cosines in self._directions(self._view(scored.batch)) @ self._known.T
        ]
