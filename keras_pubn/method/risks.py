"""The risks as tables of coefficients, and each method as a sequence of risks."""

import copy
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.importing import IMPORT_PATH, imported

# A row's weight can reach 1/η.
ETA_FLOOR = 0.01

LossName = Literal["logistic", "sigmoid"]
Loss = LossName | Callable[[Any], Any]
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
    """An objective: one of the paper's by its name, or a subclass that overrides `call`.

    It serves `PUbNModel`, and goes wherever a method's name does. There π and ρ may be left out,
    and are then those of the run.

    Args:
        name: "pn", "upu", "nnpu", "nnpnu", "sigma" (PUbN's first step) or "pubn" (its second).
            A subclass may have any name, and has that of its class unless given.
        prior: π, the share of positives in the population.
        rho: ρ, the share of the population that the biased negatives stand for.
        gamma: nnPNU's weight on the labeled negatives.
        eta: PUbN's threshold on σ̂; see `choose_eta`.
        loss: ℓ: "logistic", "sigmoid", or a function from margins to losses.
        beta: a corrected risk reverses its step when the negative part is below −β.
        reversal_rate: the size of a reversed step.
        unlabeled_share: for "pubn", the share of U that remains if the rows with σ̂ > η,
            whose weight is zero, were left out.
    """

    name: str = ""
    prior: float = math.nan
    rho: float = 0.0
    gamma: float = 0.5
    eta: float = 0.5
    loss: Loss = "logistic"
    beta: float = 0.0
    reversal_rate: float = 1.0
    unlabeled_share: float = 1.0
    reads_negatives: ClassVar[bool] = True  # if not, a run's batches hold none

    def call(self, batch: Any) -> Any:
        """The risk on a `RiskBatch`, which holds the rows of all replicas.

        Return a scalar, or the first part and the negative part. Given those two, the step is
        reversed when the negative part is below −β, as in nnPU.
        """
        raise NotImplementedError

    def estimate_prior(self, positive: np.ndarray, unlabeled: np.ndarray) -> float:
        """Override it to set `batch.prior` anew after each epoch, from the validation logits."""
        raise NotImplementedError

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Risk, method)

    def with_values(self, **values: Any) -> Self:
        """Unlike `dataclasses.replace`, this copies a subclass with a constructor of its own."""
        changed = copy.copy(self)
        changed.__dict__.update(values)
        changed.__post_init__()
        return changed

    def get_config(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise PUbNError(f"A risk's first argument is its name. Give prior={self.name}.")
        if self.overrides("call"):
            self.__dict__["name"] = self.name or type(self).__name__
        elif self.name not in self._all_terms():
            raise PUbNError(f"No risk {self.name!r}. {did_you_mean(self.name, self._all_terms())}")
        if self.loss not in ("logistic", "sigmoid") and not callable(self.loss):
            raise PUbNError(f"loss must be 'logistic', 'sigmoid' or a function, not {self.loss!r}.")
        fits = 0 < self.prior < 1 and 0 <= self.rho <= 1 - self.prior + 1e-9
        if not fits and not math.isnan(self.prior):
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
        if self.overrides("call"):
            return Terms(_ZERO, _ZERO)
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
    def selects_from(self) -> float:
        """The share of the training that must be done before validation may keep an epoch."""
        return 0.0

    @property
    def groups(self) -> list[int]:
        """The groups that the risk reads."""
        if self.overrides("call"):
            return (
                [POSITIVE, NEGATIVE, UNLABELED] if self.reads_negatives else [POSITIVE, UNLABELED]
            )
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
    source: str | Risk | None = None  # a risk, or its import path, in place of the steps' names

    def own_risk(self) -> Risk | None:
        """This may import a user's code, so only training calls it."""
        if not isinstance(self.source, str):
            return self.source
        if self.source.startswith(_OBJECT):
            raise PUbNError(
                f"The risk {self.title} was given as an object. Pass it again from Python, or "
                "name its class, as in method=package.module:name."
            )
        found = imported(self.source)
        risk = found() if isinstance(found, type) and issubclass(found, Risk) else found
        if not isinstance(risk, Risk):
            raise PUbNError(f"{self.source} is no keras_pubn.Risk. Name a subclass or an instance.")
        return risk


class _Methods(dict[str, Method]):
    """The built-in methods. It also describes those of users, without importing them."""

    def __init__(self, built_in: dict[str, Method]) -> None:
        super().__init__(built_in)
        self._given: dict[str, Risk] = {}

    def name_of(self, method: Any) -> Any:
        """What a config holds for a method, which may be a `Risk`. Configs are plain JSON."""
        if not isinstance(method, Risk):
            return method
        name = _OBJECT + re.sub(r"\W", "_", method.name)
        self._given[name] = method
        return name

    def knows(self, name: str) -> bool:
        return name in self or name.startswith(_OBJECT) or bool(re.fullmatch(IMPORT_PATH, name))

    def __missing__(self, name: str) -> Method:
        title, risk = name.rpartition(":")[2], self._given.get(name)
        if risk and not risk.overrides("call") and title in self:
            return replace(self[title], source=risk)
        return Method(title, (Step(title),), uses_rho=True, source=risk or name)


_OBJECT = "<object>:"
_NEWER = "keras_pubn.method.newer"

METHODS = _Methods(
    {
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
        "dist_pu": Method("Dist-PU", (Step("dist_pu"),), source=f"{_NEWER}:DistPU"),
        "vpu": Method("VPU", (Step("vpu"),), source=f"{_NEWER}:VPU"),
        "tedn": Method("TEDⁿ", (Step("tedn"),), source=f"{_NEWER}:TEDn"),
    }
)
