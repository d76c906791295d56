"""The bound on the excess risk of PUbN's second step (Hsieh, Niu and Sugiyama, ICML 2019).

Let ℓ be L-Lipschitz and at most C, and let 𝔑 be the model class's Rademacher complexity on a sample
of n rows. With probability 1 − δ, the excess risk is at most the sum of

    w · (4L·𝔑 + 2C·√(ln(6/δ) / 2n))   for P, bN and U, whose weights w are π/η, ρ/η and 1
    2C·√ε · (√ζ + √(1 − ζ)/η)         for the error of σ̂

where ε is the mean of (σ̂ − σ)², and ζ the share of the population with σ̂ ≤ η. As the samples grow,
only the last term remains.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from keras_pubn.errors import PUbNError


@dataclass(frozen=True)
class Bound:
    """One term for the sampling noise of each group, and one for the error of σ̂."""

    positive: float
    negative: float
    unlabeled: float
    bias: float

    @property
    def total(self) -> float:
        return self.positive + self.negative + self.unlabeled + self.bias


def linear_rademacher(x: ArrayLike, weight_norm: float) -> float:
    """Return an upper bound on the Rademacher complexity of the linear models x ↦ w·x.

    Args:
        x: the sample, [rows, features].
        weight_norm: the largest ‖w‖₂ in the class.
    """
    rows = np.asarray(x, "float64")
    if rows.ndim != 2 or not len(rows) or weight_norm < 0:
        raise PUbNError("Give a matrix with a row for each example, and weight_norm ≥ 0.")
    return float(weight_norm * np.linalg.norm(rows) / len(rows))


def error_bound(
    *,
    prior: float,
    rho: float,
    eta: float,
    counts: Mapping[str, int],
    rademacher: Mapping[str, float],
    max_loss: float,
    lipschitz: float = 1.0,
    sigma_error: float = 0.0,
    share_below_eta: float = 0.0,
    delta: float = 0.05,
) -> Bound:
    """Bound how far the risk of PUbN's classifier exceeds the best in its model class.

    Args:
        prior: π.
        rho: ρ. If it is 0, "negative" may be left out of `counts` and `rademacher`.
        eta: η.
        counts: the size of the "positive", "negative" and "unlabeled" samples.
        rademacher: the model class's complexity on each, such as from `linear_rademacher`.
        max_loss: the loss's largest value over the model's outputs.
        lipschitz: the loss's Lipschitz constant: 1 for the logistic loss, ¼ for the sigmoid.
        sigma_error: ε, the mean of (σ̂ − σ)².
        share_below_eta: ζ, the share of the population with σ̂ ≤ η.
        delta: δ.

    Returns:
        The bound's four terms. With probability 1 − δ, the excess risk is at most their `total`.
    """
    if not (0 < prior < 1 and 0 <= rho <= 1 - prior + 1e-9 and 0 < eta <= 1 and 0 < delta < 1):
        raise PUbNError("Give 0 < prior < 1, 0 ≤ rho ≤ 1 − prior, 0 < eta ≤ 1 and 0 < delta < 1.")
    if min(max_loss, lipschitz, sigma_error) < 0 or not 0 <= share_below_eta <= 1:
        raise PUbNError("Give max_loss, lipschitz, sigma_error ≥ 0 and 0 ≤ share_below_eta ≤ 1.")

    def sampling(group: str, weight: float) -> float:
        if not weight:
            return 0.0
        if counts.get(group, 0) < 1 or rademacher.get(group, -1) < 0:
            raise PUbNError(f"Give counts[{group!r}] ≥ 1 and rademacher[{group!r}] ≥ 0.")
        noise = math.sqrt(math.log(6 / delta) / (2 * counts[group]))
        return weight * (4 * lipschitz * rademacher[group] + 2 * max_loss * noise)

    spread = math.sqrt(share_below_eta) + math.sqrt(1 - share_below_eta) / eta
    return Bound(
        sampling("positive", prior / eta),
        sampling("negative", rho / eta),
        sampling("unlabeled", 1),
        2 * max_loss * math.sqrt(sigma_error) * spread,
    )
