"""Fewer rows, where all would take too long."""

from collections.abc import Sequence

import numpy as np

from keras_pubn.groups import Groups

MOST_ROWS = (5_000, 5_000, 20_000)  # of P, bN and U. More hardly change a ranking or an estimate.


def some(rows: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """At most so many of the rows, drawn at random and then sorted."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def some_of_each(groups: Groups, seed: int = 0, most: Sequence[int] = MOST_ROWS) -> Groups:
    return Groups(*(some(rows, own, seed) for rows, own in zip(groups, most, strict=True)))
