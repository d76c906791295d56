"""The share of a labeled group's kind in the population, from out-of-fold scores."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr

from keras_pubn.roles import ALL_ROWS, Worth

_BINS = 14
_SEPARATIONS = np.geomspace(0.4, 6, 20)
# Above 0, the other kind reaches further into the top scores than equal spreads would have it.
_TILTS = np.linspace(-0.45, 0.55, 11)
_TRUST = 0.8
_OVERLAP = 2.0  # the separation at an AUC of 0.92
_RARE = 0.01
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

    def times(self, factor: float) -> "Share":
        value, low, high = (factor * x for x in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    def draws(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Values with this median and this interval."""
        z = generator.standard_normal(count) / 1.645
        spread = np.where(z < 0, self.value - self.low, self.high - self.value)
        return np.clip(self.value + z * spread, 1e-4, 1 - 1e-4)


def estimate_share(labeled: np.ndarray, unlabeled: np.ndarray, worth: Worth = ALL_ROWS) -> Share:
    """The posterior of the share, from how the labeled scores spread over U's ranks.

    A cut that keeps the share t of the labeled kind keeps π·t + (1 − π)·f(t) of U, where f is the
    ROC curve of the two kinds. The posterior runs over many shapes of f. Where the kinds overlap,
    many π fit one shape or another, so the interval widens by itself.
    """
    levels = np.linspace(0, 0.98, _BINS + 1)[1:]
    cuts = np.quantile(labeled, 1 - levels)
    counts = np.diff([0, *(labeled >= cuts[:, None]).sum(axis=1), len(labeled)])
    kept = ((unlabeled >= cuts[:, None]).sum(axis=1) + 0.5) / (len(unlabeled) + 1)
    ceiling = float(np.min((kept + 1 / len(unlabeled)) / levels))
    rows = 1 / (
        1 / (len(labeled) * worth.positive) + 1 / (ceiling * len(unlabeled) * worth.unlabeled)
    )
    edges = np.linspace(0, min((1.3 + 4 / rows**0.5) * ceiling, 1), 101)
    recall, false_alarms, belief, separation = _shapes()

    def fit(share: float) -> np.ndarray:
        reached = share * recall + (1 - share) * false_alarms
        expected = np.diff(_interpolated(kept, reached, recall), prepend=0, append=1)
        return np.log(expected.clip(0) + 1e-4) @ counts / len(labeled)

    shares = (edges[:-1] + edges[1:]) / 2
    fits = np.array([fit(share) for share in shares])
    # The evidence is lessened and capped, since even many shapes are only a model.
    posterior = np.exp(min(_TRUST * rows, _MOST_EVIDENCE) * (fits - fits.max())) * belief
    posterior /= np.sqrt(shares[:, None] + _RARE)  # Small shares are the commoner ones.
    posterior /= posterior.sum()
    below = np.append(0, posterior.sum(axis=1).cumsum())
    low, value, high = np.interp([0.05, 0.5, 0.95], below, edges).tolist()
    # No shape makes it surer than a plain count is at the cut that keeps three quarters.
    luck = 1.645 * value / np.sqrt(3 * len(labeled) * worth.positive)
    low, high = max(min(low, value - luck), 0.0), min(max(high, value + luck), 1.0)
    return Share(value, float(low), float(high), upper_bound_only=bool(posterior.sum(0) @ separation < _OVERLAP))


def _shapes() -> tuple[np.ndarray, ...]:
    """Binormal ROC curves on a common grid of recall, the belief in each, and its separation."""
    separation, tilt = (grid.reshape(-1, 1) for grid in np.meshgrid(_SEPARATIONS, _TILTS))
    z = np.concatenate([[-40], np.linspace(-4, 4, 80), [40]])
    belief = np.exp(-((np.log(separation / 1.7) / 0.45) ** 2) / 2 - ((tilt - 0.2) / 0.4) ** 2 / 2)
    return ndtr(z), ndtr((1 - tilt) * z - separation), belief.ravel(), separation.ravel()


def _interpolated(at: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """`np.interp` for every row of `xs`, each of which rises from 0 to 1."""
    apart = 2 * np.arange(len(xs))[:, None]
    return np.interp(at + apart, (xs + apart).ravel(), np.tile(ys, len(xs)))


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
