"""The share of positives along a ranked list, which is cut into bins by score."""

import numpy as np
from scipy.special import expit

BINS = 40
_KNOTS = (0.03, 0.25)  # the shares of the list at which the top ends and the tail begins


def bin_edges(size: int) -> np.ndarray:
    """Cut a list of that size into bins, which are narrow at its top, where answers come from."""
    places = np.append(0, np.geomspace(0.1, size, 500))
    spacing = np.log1p(places / 20) / np.log1p(size / 20) + places / size
    return np.interp(np.linspace(0, 2, BINS + 1), spacing, places)


def bins_of(scores: np.ndarray) -> np.ndarray:
    """Return the bin of each score of a list."""
    places = np.empty(len(scores))
    places[np.argsort(-scores, kind="stable")] = np.arange(len(scores)) + 0.5
    return np.searchsorted(bin_edges(len(scores)), places) - 1


def curves(
    scores: np.ndarray,
    size: int,
    shares: np.ndarray,
    slopes: np.ndarray,
    bends: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return the log-odds of being positive, as [curve, bin]. A curve is three straight pieces.

    Args:
        scores: standardised, of a list or of a sample of it.
        size: the rows of that list.
        shares: each curve's share of positives in the whole list.
        slopes: [curve, 3]. The log of the slope in the middle of the list, and the logs of the
            top's and the tail's slopes as multiples of that.
        bends: [curve, bin], to add to those straight pieces.
    """
    edges = bin_edges(size) / size
    middles = np.quantile(scores, 1 - (edges[:-1] + edges[1:]) / 2)
    top, tail = np.quantile(scores, np.subtract(1, _KNOTS))
    pieces = [middles.clip(tail, top), middles.clip(top), middles.clip(None, tail)]
    steepness = np.exp(slopes + slopes[:, :1] * [0, 1, 1])
    return with_totals(steepness @ np.array(pieces) + bends, np.diff(edges), shares)


def with_totals(logits: np.ndarray, sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Shift each curve until its probabilities times the bins' `sizes` add up to its total.

    It bisects thousands of curves at once, for which `shift_to_total` would be too slow.
    """
    low, high = -logits.max(axis=1) - 25, -logits.min(axis=1) + 25
    for _ in range(27):
        middle = (low + high) / 2
        too_few = expit(logits + middle[:, None]) @ sizes < totals
        low, high = np.where(too_few, middle, low), np.where(too_few, high, middle)
    return logits + middle[:, None]
