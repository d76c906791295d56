"""Whether the labeled positives look like the positives that an audit finds."""

from collections.abc import Sequence

import numpy as np

from keras_pubn.data.task import MIN_POSITIVES
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review.audit import Audit

_LEAST_FOUND = 3
_CRITICAL = 1.645


def can_tell(labels: np.ndarray) -> bool:
    return bool((labels == POSITIVE).sum() >= MIN_POSITIVES)


def contradicted(
    audits: Sequence[Audit], labels: np.ndarray, known: np.ndarray, likeness: np.ndarray
) -> bool:
    """`likeness` scores each row by a model of the labeled positives that has not seen it.

    If they are a fair sample, a positive that nobody labeled ranks anywhere among them, and
    on average in the middle.
    """
    weights = np.average([a.weights() for a in audits], 0, [len(a.drawn) for a in audits])
    found = (known == POSITIVE) & (labels == UNLABELED) & (weights > 0)
    if found.sum() < _LEAST_FOUND:
        return False
    labeled = np.sort(likeness[labels == POSITIVE])
    places = sum(np.searchsorted(labeled, likeness[found], side) for side in ("left", "right"))
    ranks, weights = places / (2 * len(labeled)), weights[found] / weights[found].sum()
    mean = weights @ ranks
    variance = weights**2 @ (ranks - mean) ** 2 + (1 / len(labeled) + 1 / found.sum() ** 2) / 12
    return bool(0.5 - mean > _CRITICAL * np.sqrt(variance))
