"""The share of a labeled group's kind in the population, from out-of-fold scores."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

_RESAMPLES = 200
# π + ρ stays this far below 1, so that some of U is left to learn the unlabeled negatives from.
_MARGIN = 0.02
_SMALLEST = 0.002


@dataclass(frozen=True)
class Share:
    """A share of the population with its 90% interval."""

    value: float
    low: float
    high: float
    source: Literal["given", "estimated", "none"] = "estimated"
    upper_bound_only: bool = False

    @classmethod
    def given(cls, value: float) -> "Share":
        return cls(value, value, value, "given")

    def within(self, least: float, most: float) -> "Share":
        value, low, high = np.clip(
            [self.value, self.low, self.high], least, max(least, most)
        ).tolist()
        return replace(self, value=value, low=low, high=high)

    def draws(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Values with this median and this interval."""
        z = generator.standard_normal(count) / 1.645
        spread = np.where(z < 0, self.value - self.low, self.high - self.value)
        return np.clip(self.value + z * spread, 1e-4, 1 - 1e-4)


def estimate_share(labeled: np.ndarray, unlabeled: np.ndarray, seed: int = 0) -> Share:
    generator = np.random.default_rng(seed)
    cuts = np.unique(np.quantile(labeled, np.linspace(0, 0.95, 96), method="lower"))
    q_l, q_u = _tails(labeled, cuts, generator), _tails(unlabeled, cuts, generator)
    margin = sum(np.sqrt(np.log(40) / 2 / len(s)) for s in (labeled, unlabeled)) / 3
    best = np.argmin((q_u + margin) / q_l, axis=1)
    draws = (q_u / q_l)[np.arange(_RESAMPLES), best]
    low, value, high = np.quantile(draws, [0.05, 0.5, 0.95])
    return Share(float(value), float(low), float(high))


def _tails(scores: np.ndarray, cuts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The share of scores at or above each cut, in each Bayesian bootstrap resample."""
    counts = np.bincount(np.searchsorted(cuts, scores, "right"), minlength=len(cuts) + 1)
    weights = generator.dirichlet(counts + 0.5 / len(counts), _RESAMPLES)
    return np.cumsum(weights[:, ::-1], axis=1)[:, ::-1][:, 1:]


def settle(prior: Share, rho: Share, least_prior: float, least_rho: float) -> tuple[Share, Share]:
    """Move estimates into what the data proves: at least the labeled shares, and π + ρ < 1."""
    if prior.source == "estimated":
        taken = rho.value if rho.source == "given" else least_rho
        prior = prior.within(max(least_prior, _SMALLEST), 1 - taken - _MARGIN)
    if rho.source == "estimated":
        room = max(1 - prior.value - _MARGIN, (1 - prior.value) / 2)
        rho = rho.within(min(max(least_rho, _SMALLEST), room), room)
    return prior, rho
