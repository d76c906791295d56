"""The three roles of a row, and P, bN and U as one array each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

POSITIVE, NEGATIVE, UNLABELED = 0, 1, 2
GROUP_NAMES = ("positive", "negative", "unlabeled")


class Groups(NamedTuple):
    """One array for each group: row numbers, or a value for each of those rows.

    `unlabeled` is always a sample of the whole population.
    """

    positive: np.ndarray
    negative: np.ndarray
    unlabeled: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, pooled: bool) -> "Groups":
        own = labels[rows]
        population = rows if pooled else rows[own == UNLABELED]
        return cls(rows[own == POSITIVE], rows[own == NEGATIVE], population)

    @classmethod
    def joined(cls, many: Sequence["Groups"]) -> "Groups":
        return cls(*(np.concatenate(parts) for parts in zip(*many, strict=True)))

    @classmethod
    def union(cls, many: Sequence["Groups"]) -> "Groups":
        return cls.joined(many).map(np.unique)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Groups":
        return Groups(*map(function, self))

    def rows(self) -> np.ndarray:
        return np.unique(np.concatenate(self))

    def labels(self, size: int) -> np.ndarray:
        """A role for each of `size` rows. A row that is also in U keeps its label."""
        labels = np.full(size, UNLABELED, "int8")
        labels[self.negative], labels[self.positive] = NEGATIVE, POSITIVE
        return labels

    def pick(self, values: np.ndarray) -> "Groups":
        """Each group's entries of `values`, which has one for every row."""
        return Groups(*(values[rows] for rows in self))

    def split(self, values: np.ndarray) -> "Groups":
        """`values`, which has one for each entry of `np.concatenate(self)`, by group."""
        return Groups(*np.split(values, np.cumsum([len(rows) for rows in self[:2]])))

    def names(self) -> np.ndarray:
        """The group of each entry of `np.concatenate(self)`."""
        return np.repeat(np.arange(3, dtype="int32"), [len(rows) for rows in self])


class EffectiveSize(NamedTuple):
    """What a row counts for in an interval. It is below 1 where rows come in clusters."""

    positive: float = 1.0
    unlabeled: float = 1.0


ALL_ROWS = EffectiveSize()
