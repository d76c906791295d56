"""Categories of many levels as one number each, which a tree can split on."""

import numpy as np

_PARTS = 5


def fit_level_rates(
    levels: np.ndarray, is_positive: np.ndarray, count: int, generator: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """How much more often than usual each level is positive, and the same for each row.

    A row's own value comes from other rows alone, or the trees would read its label in it.
    """

    def rates(rows: np.ndarray) -> np.ndarray:
        found = np.bincount(levels[rows & is_positive].ravel(), minlength=count)
        expected = np.bincount(levels[rows].ravel(), minlength=count) * is_positive[rows].mean()
        return np.log((found + 1) / (expected + 1)).astype("float32")

    part = generator.permutation(len(levels)) % _PARTS
    own = np.empty(levels.shape, "float32")
    for number in range(_PARTS):
        own[part == number] = rates(part != number)[levels[part == number]]
    return rates(np.ones(len(levels), bool)), own
