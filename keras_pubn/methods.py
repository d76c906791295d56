"""The risks as tables of coefficients, and each method as a sequence of risks."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from keras_pubn.errors import PUbNError, did_you_mean

# A row's weight can reach 1/η.
ETA_FLOOR = 0.01

Loss = Literal["logistic", "sigmoid"]
Triple = tuple[float, float, float]
_ZERO: Triple = (0, 0, 0)


@dataclass(frozen=True)
class Terms:
    """A risk's coefficients on the means over P, bN and U."""

    as_positive: Triple  # of ℓ(g): the first part
    as_negative: Triple  # of ℓ(−g): the negative part, as are the next two
    below_eta: Triple = _ZERO  # of 1(σ̂ ≤ η)·(1 − σ̂)·ℓ(−g)
    above_eta: Triple = _ZERO  # of 1(σ̂ > η)·(1 − σ̂)/σ̂·ℓ(−g)
    corrected: bool = False


@dataclass(frozen=True)
class Risk:
    """An objective for `PUbNModel`.

    Args:
        name: "pn", "upu", "nnpu", "nnpnu", "sigma" (PUbN's first step) or "pubn" (its second).
        prior: π, the share of positives in the population.
        rho: ρ, the share of the population that the biased negatives stand for.
        gamma: nnPNU's weight on the labeled negatives.
        eta: PUbN's threshold on σ̂; see `choose_eta`.
        loss: "logistic" or "sigmoid".
        beta: a corrected risk reverses its step when the negative part is below −β.
        reversal_rate: the size of a reversed step.
        unlabeled_share: for "pubn", the share of U that remains if the rows with σ̂ > η,
            whose weight is zero, were left out.
    """

    name: str
    prior: float
    rho: float = 0.0
    gamma: float = 0.5
    eta: float = 0.5
    loss: Loss = "logistic"
    beta: float = 0.0
    reversal_rate: float = 1.0
    unlabeled_share: float = 1.0

    def __post_init__(self) -> None:
        if self.name not in self._all_terms():
            raise PUbNError(f"No risk {self.name!r}. {did_you_mean(self.name, self._all_terms())}")
        if self.loss not in ("logistic", "sigmoid"):
            raise PUbNError(f"loss must be 'logistic' or 'sigmoid', not {self.loss!r}.")
        if not (0 < self.prior < 1 and 0 <= self.rho <= 1 - self.prior + 1e-9):
            raise PUbNError(
                f"prior ({self.prior}) and rho ({self.rho}) are shares of one population: "
                "give 0 < prior < 1 and 0 ≤ rho ≤ 1 − prior."
            )
        if not (0 < self.eta <= 1 and 0 <= self.gamma <= 1):
            raise PUbNError("Give 0 < eta ≤ 1 and 0 ≤ gamma ≤ 1.")

    def _all_terms(self) -> dict[str, Terms]:
        pi, rho, gamma = self.prior, self.rho, self.gamma
        nnpnu = (-(1 - gamma) * pi, gamma * (1 - pi), 1 - gamma)
        return {
            "pn": Terms((pi, 0, 0), (0, 1 - pi, 0)),
            "upu": Terms((pi, 0, 0), (-pi, 0, 1)),
            "nnpu": Terms((pi, 0, 0), (-pi, 0, 1), corrected=True),
            "nnpnu": Terms((pi, 0, 0), nnpnu, corrected=True),
            "sigma": Terms((pi, rho, 0), (-pi, -rho, 1), corrected=True),
            "pubn": Terms((pi, 0, 0), (0, rho, 0), (0, 0, self.unlabeled_share), (pi, rho, 0)),
        }

    @property
    def terms(self) -> Terms:
        return self._all_terms()[self.name]

    @property
    def table(self) -> np.ndarray:
        """The coefficients, a row for each group."""
        t = self.terms
        return np.array([t.as_positive, t.as_negative, t.below_eta, t.above_eta], "float32").T

    @property
    def floor(self) -> float:
        """The value of the negative part below which a step is reversed."""
        return -self.beta if self.terms.corrected else -math.inf

    @property
    def groups(self) -> list[int]:
        """The groups that the risk reads."""
        return [int(group) for group in np.flatnonzero(self.table.any(axis=1))]


def choose_eta(unlabeled_sigma: ArrayLike, tau: float, prior: float, rho: float = 0.0) -> float:
    """η such that the share τ(1 − π − ρ) of the training U has σ̂ ≤ η, and at least 0.01."""
    share = np.clip(tau * (1 - prior - rho), 0, 1)
    return max(float(np.quantile(np.asarray(unlabeled_sigma), share)), ETA_FLOOR)


# What picks a checkpoint on the validation rows. "error" is the uPU risk with the sigmoid loss,
# "squared" the squared error to σ, and "own" the step's risk with the sigmoid loss.
Criterion = Literal["error", "squared", "own"]


@dataclass(frozen=True)
class Step:
    risk: str
    criterion: Criterion = "error"
    votes: bool = True  # False if the step only supplies σ̂ to the next one
    within_labeled: bool = False  # the population is s = +1, where the prior is π/(π + ρ)


@dataclass(frozen=True)
class Method:
    title: str
    steps: tuple[Step, ...]
    needs_negatives: bool = False
    uses_rho: bool = False
    tunes: tuple[str, ...] = ("learning_rate",)


METHODS = {
    "pubn": Method(
        "PUbN",
        (Step("sigma", "squared", votes=False), Step("pubn")),
        uses_rho=True,
        tunes=("tau", "sigma_learning_rate", "learning_rate"),
    ),
    "nnpu": Method("nnPU", (Step("nnpu"),)),
    "nnpnu": Method(
        "nnPNU", (Step("nnpnu"),), needs_negatives=True, tunes=("gamma", "learning_rate")
    ),
    "pu_pn": Method(
        "PU→PN",
        (Step("sigma", "own"), Step("pn", "own", within_labeled=True)),
        needs_negatives=True,
        uses_rho=True,
        tunes=("sigma_learning_rate", "learning_rate"),
    ),
    "upu": Method("uPU", (Step("upu"),)),
    "pn": Method("PN", (Step("pn"),), needs_negatives=True),
}
