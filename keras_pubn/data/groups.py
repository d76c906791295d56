"""P, bN and U as row numbers, and their division into training, validation and holdout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.methods import NEGATIVE, POSITIVE, UNLABELED

MIN_POSITIVES = 10
MIN_UNLABELED = 10
MIN_NEGATIVES = 5
_VALIDATION_SHARE = 0.15
_HOLDOUT_SHARE = 0.2


class Groups(NamedTuple):
    """One array for each group: row numbers, or a value for each of those rows.

    `unlabeled` is always a sample of the whole population.
    """

    positive: np.ndarray
    negative: np.ndarray
    unlabeled: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, roles: np.ndarray, pooled: bool) -> "Groups":
        own = roles[rows]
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

    def pick(self, values: np.ndarray) -> "Groups":
        """Each group's entries of `values`, which has one for every row."""
        return Groups(*(values[rows] for rows in self))

    def names(self) -> np.ndarray:
        """The group of each entry of `np.concatenate(self)`."""
        return np.repeat(np.arange(3, dtype="int32"), [len(rows) for rows in self])


@dataclass(frozen=True)
class Fold:
    """The rows of one member of the ensemble. Its holdout neither trains nor selects it."""

    train: Groups
    validation: Groups
    holdout: Groups


def check_counts(counts: dict[str, int]) -> None:
    if not counts["positive"]:
        raise PUbNError(
            "There are no positive rows. Label some as positive, or name their label with "
            "--positive-label."
        )
    if not counts["unlabeled"]:
        raise PUbNError(
            "There are no unlabeled rows. Leave the label blank where it is unknown, or name "
            "that label with --unlabeled-label. If every row has a true label, an ordinary "
            "classifier is the better tool."
        )
    least = {"positive": MIN_POSITIVES, "unlabeled": MIN_UNLABELED, "negative": MIN_NEGATIVES}
    for role, needed in least.items():
        if 0 < counts[role] < needed:
            mend = "Add more" + (", or leave them unlabeled" if role == "negative" else "")
            raise PUbNError(
                f"Only {counts[role]} {role} rows: too few to both train and validate on. "
                f"At least {needed} are needed. {mend}."
            )


def make_folds(
    roles: np.ndarray, pooled: bool, count: int, seed: int, common_holdout: bool = False
) -> list[Fold]:
    """Divide the rows first and pool afterwards, so that no row is on two sides of a fold.

    Several folds hold out each row once. With `common_holdout` they all hold out the same rows,
    which a choice made across folds, as in a search, then cannot have seen.
    """
    # Each role's rows are spread evenly, in random order, around a circle of length 1.
    place = np.empty(len(roles))
    generator = np.random.default_rng(seed)
    for role in np.unique(roles):
        rows = np.flatnonzero(roles == role)
        place[generator.permutation(rows)] = (np.arange(len(rows)) + 0.5) / len(rows)

    def groups(mask: np.ndarray) -> Groups:
        return Groups.of(np.flatnonzero(mask).astype("int32"), roles, pooled)

    folds = []
    for number in range(count):
        if common_holdout or count == 1:
            holdout = place < _HOLDOUT_SHARE
            rest = 1 - _HOLDOUT_SHARE
            start = (place - _HOLDOUT_SHARE - rest * number / count) % rest
        else:
            turned = (place - number / count) % 1
            holdout = (place * count).astype(int) == number
            start = (turned - 1 / count) % 1
        validation = ~holdout & (start < _VALIDATION_SHARE)
        folds.append(Fold(groups(~holdout & ~validation), groups(validation), groups(holdout)))
    return folds
