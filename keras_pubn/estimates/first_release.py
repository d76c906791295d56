"""The estimate of a share as format 1 made it, kept so that its runs can be repeated."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from keras_pubn.estimates.priors import Share
from keras_pubn.roles import Worth

_BINS = 14
_SEPARATIONS = np.linspace(0.25, 6, 24)
_OVERLAP = 2.3
_MOST_EVIDENCE = 400


def estimate_share(labeled: np.ndarray, unlabeled: np.ndarray, _: Worth) -> Share:
    """The posterior of the share, from how the labeled scores spread over U's ranks.

    A cut that keeps the share t of the labeled kind keeps π·t + (1 − π)·Φ(Φ⁻¹(t) − d) of U, if
    the two kinds have a binormal ROC curve with separation d. Where they overlap, d is small and
    many π fit, so the interval widens by itself.
    """
    levels = np.linspace(0, 0.98, _BINS + 1)[1:]
    cuts = np.quantile(labeled, 1 - levels)
    counts = np.diff([0, *(labeled >= cuts[:, None]).sum(axis=1), len(labeled)])
    kept = ((unlabeled >= cuts[:, None]).sum(axis=1) + 0.5) / (len(unlabeled) + 1)
    ceiling = float(np.min((kept + 1 / len(unlabeled)) / levels))

    edges = np.linspace(0, min(3 * ceiling, 1), 251)
    shares = (edges[:-1] + edges[1:])[:, None, None] / 2
    expected = np.diff(_labeled_kept(kept, shares, _SEPARATIONS[:, None]), prepend=0, append=1)
    fit = (counts / len(labeled) * np.log(expected + 1e-4)).sum(axis=2)
    # U's own noise lessens the evidence. It is then halved and capped: the curve is only a model.
    rows = min(0.5 / (1 / len(labeled) + 1 / (ceiling * len(unlabeled))), _MOST_EVIDENCE)
    posterior = np.exp(rows * (fit - fit.max()))
    posterior /= posterior.sum()
    below = np.append(0, posterior.sum(axis=1).cumsum())
    low, value, high = np.interp([0.05, 0.5, 0.95], below, edges).tolist()
    overlap = bool(posterior.sum(axis=0) @ _SEPARATIONS < _OVERLAP)
    return Share(value, low, high, upper_bound_only=overlap)


def _labeled_kept(kept: np.ndarray, share: np.ndarray, separation: np.ndarray) -> np.ndarray:
    """The t at which each share `kept` of U is reached, by bisection."""
    t = np.full(np.broadcast_shapes(kept.shape, share.shape, separation.shape), 0.5)
    for halvings in range(2, 16):
        reached = share * t + (1 - share) * ndtr(ndtri(t) - separation)
        t += np.where(reached > kept, -1, 1) / 2**halvings
    return t


def widened(share: Share) -> Share:
    """Under overlap, negatives that pass for positives cannot be told from them."""
    low = min(share.low, 0.7 * share.value) if share.upper_bound_only else share.low
    return replace(share, low=low)
