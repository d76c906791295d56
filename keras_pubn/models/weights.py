"""How much each row counts on either side, which is all that a learner knows of the labels."""

from typing import NamedTuple

import numpy as np

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

# Blank rows together count as so many positives for each labeled one. With more, the second step
# mostly repeats the first look's mistakes.
_GUESSED = 0.3


class Weights(NamedTuple):
    """Two numbers for each row, neither negative. A label counts 1.

    A learner balances the two sides as suits it, since its scores are calibrated afterwards.
    """

    as_positive: np.ndarray
    as_negative: np.ndarray


def against_rest(labels: np.ndarray, label: int = POSITIVE) -> Weights:
    return Weights(1.0 * (labels == label), 1.0 * (labels != label))


def between_labels(labels: np.ndarray) -> Weights:
    return Weights(1.0 * (labels == POSITIVE), 1.0 * (labels == NEGATIVE))


def self_training(labels: np.ndarray, chances: np.ndarray) -> Weights:
    """Labeled rows as they are, and a blank row on both sides by its chance of being positive."""
    known, blank = between_labels(labels), labels == UNLABELED
    share = min(1, _GUESSED * known.as_positive.sum() / max(chances[blank].sum(), 1e-9))
    return Weights(
        known.as_positive + share * chances * blank, known.as_negative + (1 - chances) * blank
    )
