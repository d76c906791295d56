"""A column whose repeated values, such as customers' codes, carry the label from row to row."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_pubn.estimates.metrics import area

_LEAST_CODES = 60  # With fewer it is a category, whose values new rows will have too.
_LEAST_GAIN = 0.1  # in AUC


def repeated_code(columns: Mapping[str, np.ndarray], is_positive: np.ndarray) -> str | None:
    """The column in which the other rows with a row's value tell its label best, if any does.

    The rows with the next value must tell much less, or it is a measure and no code.
    """
    best, least = None, max(_LEAST_GAIN, is_positive.sum() ** -0.5)
    for name, cells in columns.items():
        codes, values = pd.factorize(cells, sort=True, use_na_sentinel=False)
        if not _LEAST_CODES < len(values) < len(codes):
            continue
        rows, positives = np.bincount(codes), np.bincount(codes, is_positive)
        surplus = positives - rows * is_positive.mean()
        # In whole numbers first, or a row's own label would show in the rounding.
        others, their_positives = rows[codes] - 1, positives[codes] - is_positive
        own = (their_positives - others * is_positive.mean()) / rows[codes]
        beside = (surplus / (rows + 1))[codes - 1]
        by_own, by_next = (area(s[is_positive], s[~is_positive]) for s in (own, beside))
        if (gain := by_own - max(by_next, 0.5)) > least:
            best, least = name, gain
    return best
