"""Which rows to ask about: mostly the likeliest, and some that are unlike all that are known."""

import numpy as np

from keras_pubn.review.history import History
from keras_pubn.review.record import How
from keras_pubn.roles import UNLABELED

_EVERY = 3  # Every third row is there for variety.
_LEAST_CHANCE = 0.1  # of such a row, so that the search for the last positives loses nothing
_MOST_COMPARED = 2000


def choose(
    ranked: np.ndarray, chances: np.ndarray, vectors: np.ndarray, history: History, count: int
) -> dict[int, How]:
    """Rows in the order of asking. Skipped ones return when no other is left.

    The turns go on from the last answer, so a batch and a row at a time get the same mix.
    """
    fresh = ~history.skipped[ranked]
    if not fresh.any():
        return dict.fromkeys(ranked[:count].tolist(), "likely")
    ranked, chances, count = ranked[fresh], chances[fresh], min(count, fresh.sum())
    so_far = (history.answered & ~history.inherited).sum()
    depth = (chances >= _LEAST_CHANCE).sum()
    turns = ((so_far + np.arange(1, count + 1)) % _EVERY == 0) & (depth > count)
    likely = count - turns.sum()
    varied = _unlike(ranked[likely:depth], vectors, history.known, turns.sum())
    rows = np.empty(count, int)
    rows[~turns], rows[turns] = ranked[:likely], varied
    return {int(r): "variety" if turn else "likely" for r, turn in zip(rows, turns, strict=True)}


def _unlike(rows: np.ndarray, vectors: np.ndarray, known: np.ndarray, count: int) -> list[int]:
    """Each next of `rows` is the one farthest from the decided rows and those chosen before."""
    if not count:
        return []
    rows = _spaced(rows, max(count, _MOST_COMPARED))
    decided = vectors[_spaced(np.flatnonzero(known != UNLABELED), _MOST_COMPARED)]
    points = vectors[rows].astype("float32")
    lengths = (points**2).sum(axis=1)

    def distance_to(others: np.ndarray) -> np.ndarray:
        return lengths + ((others**2).sum(axis=1) - 2 * points @ others.T).min(axis=1)

    distances, chosen = distance_to(decided.astype("float32")), []
    for _ in range(count):
        chosen.append(at := int(distances.argmax()))
        distances = np.minimum(distances, distance_to(points[[at]]))
        distances[at] = -np.inf
    return rows[chosen].tolist()


def _spaced(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
