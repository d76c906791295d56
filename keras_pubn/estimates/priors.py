"""The share of a labeled group's kind in the population, from out-of-fold scores."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr, ndtri

_BINS = 14
_SEPARATIONS = np.linspace(0.25, 6, 24)
_OVERLAP = 2.3  # the separation at an AUC of 0.95
_MOST_EVIDENCE = 400
# π + ρ stays this far below 1, so that some of U is left to learn the unlabeled negatives from.
_MARGIN = 0.02
_SMALLEST = 0.002


@dataclass(frozen=True)
class Share:
    """A share of the population with its 90% interval."""

    value: float
    low: float
    high: float
    source: Literal["given", "estimated", "audit", "none"] = "estimated"
    upper_bound_only: bool = False

    @classmethod
    def given(cls, value: float) -> "Share":
        return cls(value, value, value, "given")

    def within(self, least: float, most: float) -> "Share":
        value, low, high = np.clip(
            [self.value, self.low, self.high], least, max(least, most)
        ).tolist()
        return replace(self, value=value, low=low, high=high)

    def with_labeled(self, labeled: float) -> "Share":
        """From a share of the other rows to a share of all, of which `labeled` are of the kind."""
        value, low, high = (labeled + (1 - labeled) * x for x in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    def draws(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Values with this median and this interval."""
        z = generator.standard_normal(count) / 1.645
        spread = np.where(z < 0, self.value - self.low, self.high - self.value)
        return np.clip(self.value + z * spread, 1e-4, 1 - 1e-4)


def estimate_share(labeled: np.ndarray, unlabeled: np.ndarray) -> Share:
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


def as_prior(share: Share) -> Share:
    """Under overlap, negatives that pass for positives cannot be told from them."""
    low = min(share.low, 0.7 * share.value) if share.upper_bound_only else share.low
    return replace(share, low=low)


def as_rho(share: Share) -> Share:
    """Too low a ρ is still valid and too high a one is not, so it leans low."""
    return replace(share, value=(share.low + 2 * share.value) / 3)


def settle(prior: Share, rho: Share, least_prior: float, least_rho: float) -> tuple[Share, Share]:
    """Move estimates into what the data proves: at least the labeled shares, and π + ρ < 1."""
    if prior.source == "estimated":
        taken = rho.value if rho.source == "given" else least_rho
        prior = prior.within(max(least_prior, _SMALLEST), 1 - taken - _MARGIN)
    if rho.source == "estimated":
        room = max(1 - prior.value - _MARGIN, (1 - prior.value) / 2)
        rho = rho.within(min(max(least_rho, _SMALLEST), room), room)
    return prior, rho
