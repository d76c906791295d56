"""When to stop reading (Callaghan and Müller-Hansen, Systematic Reviews, 2020).

If many positives were left, the last rows read would have held more of them, even had they been
drawn at random. The test asks nothing of the ranking but to be no worse than that.
"""

import bisect
import math

import numpy as np
from scipy.stats import hypergeom

_LEVEL = 0.05
_MOST_WINDOWS = 64


def most_left(hits: np.ndarray, unread: int) -> int:
    """The most positives among the `unread` rows that the test allows.

    `hits` says of each row that was read, in order, whether it was positive.
    """
    # Of the last rows that hold k positives, the longest stretch is the strongest evidence.
    lengths = np.append(np.flatnonzero(hits[::-1]), len(hits))
    held = np.unique(np.geomspace(1, len(lengths), _MOST_WINDOWS).round().astype(int)) - 1
    lengths = lengths[held]

    def refuted(left: int) -> bool:
        return bool((hypergeom.cdf(held, unread + lengths, left + held, lengths) < _LEVEL).any())

    return bisect.bisect_left(range(1, unread + 1), True, key=refuted)


def allowed_left(positives: int, target: float) -> int:
    """How many positives may stay unfound, with `positives` known, at a recall of `target`."""
    return math.floor(positives / target + 1e-9) - positives
