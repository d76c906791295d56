"""A share of the population, such as the class prior π or ρ, with its interval."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

# π + ρ stays this far below 1, so that some of U is left to learn the unlabeled negatives from.
_MARGIN = 0.02
_SMALLEST = 0.002
Z_90 = 1.645  # the standard deviations on each side of a 90% interval


@dataclass(frozen=True)
class Proportion:
    """A share of the population with its 90% interval, as result.json has it.

    `upper_bound_only` marks an interval that is too wide for its middle to mean much.
    """

    value: float
    low: float
    high: float
    source: Literal["given", "estimated", "audit", "none"] = "estimated"
    upper_bound_only: bool = False

    @classmethod
    def given(cls, value: float) -> "Proportion":
        return cls(value, value, value, "given")

    @classmethod
    def of(cls, interval: Mapping[str, float]) -> "Proportion":
        return cls(interval["value"], interval["low"], interval["high"])

    def within(self, least: float, most: float) -> "Proportion":
        """Clip the value and both ends."""
        value, low, high = np.clip(
            [self.value, self.low, self.high], least, max(least, most)
        ).tolist()
        return replace(self, value=value, low=low, high=high)

    def plus(self, amount: float) -> "Proportion":
        value, low, high = (amount + x for x in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    def times(self, factor: float) -> "Proportion":
        value, low, high = (factor * x for x in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    def draws(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return self.quantiles(generator.random(count)).clip(1e-4, 1 - 1e-4)

    def quantiles(self, at: np.ndarray) -> np.ndarray:
        """Return quantiles of a split normal with this median and this interval."""
        z = ndtri(at) / Z_90
        spread = np.where(z < 0, self.value - self.low, self.high - self.value)
        return np.clip(self.value + z * spread, 0, 1)


def cautious_rho(share: Proportion) -> Proportion:
    """Lower an estimate of ρ a little: too low a ρ is still valid, and too high a one is not."""
    return replace(share, value=(share.low + 2 * share.value) / 3)


def clip_to_feasible(
    prior: Proportion, rho: Proportion, least_prior: float, least_rho: float
) -> tuple[Proportion, Proportion]:
    """Move estimates into what the data proves: at least the labeled shares, and π + ρ < 1."""
    if prior.source == "estimated":
        for_rho = rho.value if rho.source == "given" else least_rho
        prior = prior.within(max(least_prior, _SMALLEST), 1 - for_rho - _MARGIN)
    if rho.source == "estimated":
        # With π near 1, ρ may still take half of what is left.
        most_rho = max(1 - prior.value - _MARGIN, (1 - prior.value) / 2)
        rho = rho.within(min(max(least_rho, _SMALLEST), most_rho), most_rho)
    return prior, rho
