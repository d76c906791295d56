"""The share of a labeled group's kind in the population, from out-of-fold scores."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri, softmax

from keras_pubn.roles import ALL_ROWS, Worth
from keras_pubn.training.shapes import SEPARATION, Shapes

_OVERLAP = 2.2  # the separation at an AUC of 0.94
_RARE = 0.01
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

    def times(self, factor: float) -> "Share":
        value, low, high = (factor * x for x in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    def draws(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return self.quantiles(generator.random(count)).clip(1e-4, 1 - 1e-4)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Of a distribution with this median and this interval."""
        z = ndtri(levels) / 1.645
        spread = np.where(z < 0, self.value - self.low, self.high - self.value)
        return np.clip(self.value + z * spread, 0, 1)


def estimate_share(labeled: np.ndarray, unlabeled: np.ndarray, worth: Worth = ALL_ROWS) -> Share:
    """The posterior over all shapes. Under overlap many shares fit, and the interval widens."""
    shapes = Shapes(labeled, unlabeled, worth)
    edges = np.linspace(0, shapes.ceiling(5), 101)
    shares = (edges[:-1] + edges[1:]) / 2
    # Beforehand, a small share is likelier than a large one.
    posterior = softmax([shapes.log_weights(s) - np.log(s + _RARE) / 2 for s in shares])
    below = np.append(0, posterior.sum(axis=1).cumsum())
    # The interval leans up: to say that too few are left would end a review too soon.
    low, value, high = np.interp([0.06, 0.5, 0.96], below, edges).tolist()
    # No shape makes it surer than a plain count is at the cut that keeps three quarters.
    luck = 1.645 * value / (3 * len(labeled) * worth.positive) ** 0.5
    low, high = max(min(low, value - luck), 0.0), min(max(high, value + luck), 1.0)
    overlap = bool(posterior.sum(axis=0) @ SEPARATION < _OVERLAP)
    return Share(value, low, high, upper_bound_only=overlap)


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
