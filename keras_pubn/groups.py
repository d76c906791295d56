"""The three labels of a row, and `Groups`, which holds one array for each of P, bN and U.

P is the labeled positives. bN is the labeled negatives, which may be a biased sample of all
negatives. U is a sample of the whole population. An array of *labels* has POSITIVE, NEGATIVE or
UNLABELED for each row.

With *pooled* sampling all rows come from one table, so U is every row, labeled or not. With
*separate* sampling U was drawn on its own, and is the unlabeled rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

POSITIVE, NEGATIVE, UNLABELED = 0, 1, 2
GROUP_NAMES = ("positive", "negative", "unlabeled")
MOST_ROWS = (5_000, 5_000, 20_000)  # of P, bN and U. More hardly change a ranking or an estimate.


class Groups(NamedTuple):
    """One array for each of P, bN and U: row numbers, or a value for each of those rows."""

    positive: np.ndarray
    negative: np.ndarray
    unlabeled: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, pooled: bool) -> "Groups":
        """Divide the row numbers `rows` by their `labels`. If `pooled`, U is all of them."""
        own = labels[rows]
        population = rows if pooled else rows[own == UNLABELED]
        return cls(rows[own == POSITIVE], rows[own == NEGATIVE], population)

    @classmethod
    def joined(cls, many: Sequence["Groups"]) -> "Groups":
        """Concatenate the arrays of each group."""
        return cls(*(np.concatenate(parts) for parts in zip(*many, strict=True)))

    @classmethod
    def union(cls, many: Sequence["Groups"]) -> "Groups":
        """Return the sorted, distinct row numbers of each group."""
        return cls.joined(many).map(np.unique)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Groups":
        """Apply `function` to each of the three arrays."""
        return Groups(*map(function, self))

    def rows(self) -> np.ndarray:
        """Return the sorted numbers of the rows that are in any group."""
        return np.unique(np.concatenate(self))

    def labels(self, size: int) -> np.ndarray:
        """Return the labels of `size` rows. A labeled row that is also in U keeps its label."""
        labels = np.full(size, UNLABELED, "int8")
        labels[self.negative], labels[self.positive] = NEGATIVE, POSITIVE
        return labels

    def pick(self, values: np.ndarray) -> "Groups":
        """Return each group's entries of `values`, which has one for every row."""
        return self.map(lambda rows: values[rows])

    def split(self, values: np.ndarray) -> "Groups":
        """Divide `values`, which has one for each entry of `np.concatenate(self)`, by group."""
        return Groups(*np.split(values, np.cumsum([len(rows) for rows in self[:2]])))

    def names(self) -> np.ndarray:
        """Return the group of each entry of `np.concatenate(self)`, as a label."""
        return np.repeat(np.arange(3, dtype="int32"), [len(rows) for rows in self])


class EffectiveSize(NamedTuple):
    """The effective sample size per row. It is below 1 where rows come in clusters."""

    positive: float = 1.0
    unlabeled: float = 1.0


ALL_ROWS = EffectiveSize()


def subsample(rows: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """Return a sorted random sample of at most `most` of the rows."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def subsample_groups(groups: Groups, seed: int = 0, most: Sequence[int] = MOST_ROWS) -> Groups:
    """Return a sorted random sample of each group, of at most the sizes in `most`."""
    return Groups(*(subsample(rows, size, seed) for rows, size in zip(groups, most, strict=True)))
