"""The labels that a model most doubts."""

import numpy as np

from keras_pubn.estimates.calibration import fit_logistic

_LEAST_DOUBT = 0.8
_MOST_SHARE, _MOST_ROWS = 0.04, 200  # People err on a few rows, and look again at few.


def doubted(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions, most doubted first, and the model's chance of the other label for each.

    `scores` come from models that did not see the row.
    """
    doubt = np.abs(is_positive - fit_logistic(scores, is_positive).probabilities(scores))
    most = min(int(np.ceil(_MOST_SHARE * len(scores))), _MOST_ROWS)
    first = np.argsort(-doubt, kind="stable")[:most]
    first = first[doubt[first] >= _LEAST_DOUBT]
    return first, doubt[first]
