"""How much each row counts on either side, which is all that a learner knows of the labels."""

from typing import NamedTuple

import numpy as np

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

# Unlabeled rows together count as so many positives for each labeled one. With more, the second
# stage mostly repeats the mistakes of the first.
_PSEUDO_POSITIVES = 0.3


class Weights(NamedTuple):
    """Two numbers for each row, neither negative. A label counts 1.

    A learner balances the two sides as suits it, since its scores are calibrated afterwards.
    """

    as_positive: np.ndarray
    as_negative: np.ndarray


def against_rest(labels: np.ndarray, label: int = POSITIVE) -> Weights:
    """Set the rows with that label against all others."""
    return Weights(1.0 * (labels == label), 1.0 * (labels != label))


def between_labels(labels: np.ndarray) -> Weights:
    """Set P against N, and leave the unlabeled rows out."""
    return Weights(1.0 * (labels == POSITIVE), 1.0 * (labels == NEGATIVE))


def pseudo_labels(labels: np.ndarray, probabilities: np.ndarray) -> Weights:
    """Keep the labels, and put each unlabeled row on both sides by its probability."""
    known, unlabeled = between_labels(labels), labels == UNLABELED
    share = min(
        1, _PSEUDO_POSITIVES * known.as_positive.sum() / max(probabilities[unlabeled].sum(), 1e-9)
    )
    return Weights(
        known.as_positive + share * probabilities * unlabeled,
        known.as_negative + (1 - probabilities) * unlabeled,
    )
