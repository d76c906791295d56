"""The division of rows into training, validation and holdout."""

from dataclasses import dataclass

import numpy as np

from keras_pubn.roles import Groups

_VALIDATION_SHARE = 0.15
_HOLDOUT_SHARE = 0.2


@dataclass(frozen=True)
class Fold:
    """The rows of one member of the ensemble. Its holdout neither trains nor selects it."""

    train: Groups
    validation: Groups
    holdout: Groups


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
