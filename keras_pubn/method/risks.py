"""The risks as formulas, the choice of η, and each method as a sequence of steps.

For a sample A, A⁺ is the mean of ℓ(g) over A, the loss of calling its rows positive, and A⁻ is the
mean of ℓ(−g). Each risk of the paper is a weighted sum of such means, in two parts. The *first
part* holds the terms in ℓ(g), and the *negative part* those in ℓ(−g).

The negative part estimates a loss, which cannot be negative. Where it has a subtraction, a network
that memorises P drives it below zero all the same. A *corrected* risk then reverses its gradient.

This module does not import TensorFlow, so that a config can be checked without it.
"""

import copy
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.importing import IMPORT_PATH, imported

LossName = Literal["logistic", "sigmoid"]
Loss = LossName | Callable[[Any], Any]

ETA_FLOOR = 0.01  # A row's weight can reach 1/η.

# The means that the risks are made of. Each is a [group, term] table that holds a single 1, so a
# formula in them gives the table of its own coefficients. The four terms are:
#   PLUS    ℓ(g)
#   MINUS   ℓ(−g)
#   BELOW   ℓ(−g) · (1 − σ̂)      where σ̂ ≤ η, and otherwise 0
#   ABOVE   ℓ(−g) · (1 − σ̂)/σ̂    where σ̂ > η, and otherwise 0
_MEANS = np.eye(12).reshape(3, 4, 3, 4)
P_PLUS, P_MINUS, _, P_ABOVE = _MEANS[POSITIVE]
BN_PLUS, BN_MINUS, _, BN_ABOVE = _MEANS[NEGATIVE]
_, U_MINUS, U_BELOW, _ = _MEANS[UNLABELED]

_UNCORRECTED = ("pn", "upu", "pubn")
_CORRECTED = ("nnpu", "nnpnu", "sigma")


@dataclass(frozen=True)
class Risk:
    """An objective: one of the paper's by its name, or a subclass that overrides `call`.

    It serves `PUbNModel`, and goes wherever a method's name does. As a method it may leave out π
    and ρ, which are then those of the run.

    Args:
        name: "pn", "upu", "nnpu", "nnpnu", "sigma" (PUbN's first step) or "pubn" (its second).
            A subclass may have any name, and has that of its class unless given.
        prior: π, the share of positives in the population.
        rho: ρ, the share of the population that the biased negatives stand for.
        gamma: γ, nnPNU's weight on the labeled negatives.
        eta: η, PUbN's threshold on σ̂; see `choose_eta`.
        loss: ℓ: "logistic", "sigmoid", or a function from margins to losses.
        beta: β. A corrected risk reverses its gradient when the negative part is below −β.
        reversal_rate: the factor on a reversed gradient.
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
    reads_negatives: ClassVar[bool] = True  # A subclass that says no gets batches without bN.

    @property
    def table(self) -> np.ndarray:
        """The risk's formula, as coefficients: [group, term]. A subclass's are all zero.

        uPU: du Plessis, Niu and Sugiyama, "Convex Formulation for Learning from Positive and
            Unlabeled Data", ICML 2015.
        nnPU: Kiryo, Niu, du Plessis and Sugiyama, "Positive-Unlabeled Learning with Non-Negative
            Risk Estimator", NeurIPS 2017. It is uPU with the correction.
        nnPNU: the risk of Sakai, du Plessis, Niu and Sugiyama, "Semi-Supervised Classification
            Based on Classification from Positive and Unlabeled Data", ICML 2017, with the
            correction that the PUbN paper gives it.
        "sigma" and "pubn": Hsieh, Niu and Sugiyama, "Classification from Positive, Unlabeled and
            Biased Negative Data", ICML 2019.
        """
        if self.overrides("call"):
            return np.zeros((3, 4), "float32")
        pi, rho, gamma = self.prior, self.rho, self.gamma

        pn = pi * P_PLUS + (1 - pi) * BN_MINUS
        pu = pi * P_PLUS + (U_MINUS - pi * P_MINUS)
        pnu = pi * P_PLUS + gamma * (1 - pi) * BN_MINUS + (1 - gamma) * (U_MINUS - pi * P_MINUS)
        sigma = pi * P_PLUS + rho * BN_PLUS + (U_MINUS - pi * P_MINUS - rho * BN_MINUS)
        unseen_negatives = self.unlabeled_share * U_BELOW + pi * P_ABOVE + rho * BN_ABOVE
        pubn = pi * P_PLUS + rho * BN_MINUS + unseen_negatives

        formulas = {"pn": pn, "upu": pu, "nnpu": pu, "nnpnu": pnu, "sigma": sigma, "pubn": pubn}
        return formulas[self.name].astype("float32")

    @property
    def floor(self) -> float:
        """The value of the negative part below which the gradient is reversed."""
        return -self.beta if self.name in _CORRECTED or self.overrides("call") else -math.inf

    @property
    def selects_from(self) -> float:
        """The share of the training that must be done before validation may keep an epoch."""
        return 0.0

    @property
    def groups(self) -> list[int]:
        """The groups whose rows the risk reads."""
        if not self.overrides("call"):
            return np.flatnonzero(self.table.any(axis=1)).tolist()
        return [POSITIVE, NEGATIVE, UNLABELED] if self.reads_negatives else [POSITIVE, UNLABELED]

    def call(self, batch: Any) -> Any:
        """Override this to write a risk of your own.

        Args:
            batch: a `RiskBatch`, which holds the logits of all replicas.

        Returns:
            The risk as a scalar, or its first part and its negative part. Given those two, the
            gradient is reversed when the negative part is below −β, as in nnPU.
        """
        raise NotImplementedError

    def estimate_prior(self, positive: np.ndarray, unlabeled: np.ndarray) -> float:
        """Override this to estimate `batch.prior` anew after each epoch.

        Args:
            positive, unlabeled: the logits of the validation rows of P and of U.
        """
        raise NotImplementedError

    def overrides(self, method: str) -> bool:
        """Whether a subclass has its own "call" or "estimate_prior"."""
        return getattr(type(self), method) is not getattr(Risk, method)

    def with_values(self, **values: Any) -> Self:
        """A copy with other settings, also of a subclass that has a constructor of its own."""
        changed = copy.copy(self)
        changed.__dict__.update(values)
        changed.__post_init__()
        return changed

    def get_config(self) -> dict[str, Any]:
        """Return every attribute, also those that a subclass's own constructor has set."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls.__new__(cls).with_values(**config)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise PUbNError(f"A risk's first argument is its name. Give prior={self.name}.")
        if self.overrides("call"):
            self.__dict__["name"] = self.name or type(self).__name__
        elif self.name not in (names := _UNCORRECTED + _CORRECTED):
            raise PUbNError(f"No risk {self.name!r}. {did_you_mean(self.name, names)}")
        if self.loss not in ("logistic", "sigmoid") and not callable(self.loss):
            raise PUbNError(f"loss must be 'logistic', 'sigmoid' or a function, not {self.loss!r}.")
        fits = 0 < self.prior < 1 and 0 <= self.rho <= 1 - self.prior + 1e-9
        if not fits and not math.isnan(self.prior):
            raise PUbNError(
                f"prior ({self.prior}) and rho ({self.rho}) are shares of one population: "
                "give 0 < prior < 1 and 0 ≤ rho ≤ 1 − prior."
            )
        if not (0 < self.eta <= 1 and 0 <= self.gamma <= 1 and self.beta >= 0):
            raise PUbNError("Give 0 < eta ≤ 1, 0 ≤ gamma ≤ 1 and beta ≥ 0.")


def choose_eta(unlabeled_sigma: ArrayLike, tau: float, prior: float, rho: float = 0.0) -> float:
    """Choose η between PUbN's two steps, so that the share τ(1 − π − ρ) of U has σ̂ ≤ η.

    1 − π − ρ is the share of the negatives that bN lacks. A larger τ leaves more of them to be
    estimated from U, and fewer from P and bN.

    Args:
        unlabeled_sigma: σ̂ of the training rows of U.
        tau: τ. The paper tries 0.5, 0.7 and 0.9.
        prior: π.
        rho: ρ.

    Returns:
        η, which is at least 0.01.
    """
    share = np.clip(tau * (1 - prior - rho), 0, 1)
    return max(float(np.quantile(np.asarray(unlabeled_sigma), share)), ETA_FLOOR)


# What picks a checkpoint on the validation rows. `losses.py` has the formulas.
Criterion = Literal["error", "squared", "own"]


@dataclass(frozen=True)
class Step:
    """One training of a network.

    Attributes:
        risk: the name of the risk that it minimises.
        criterion: what picks its checkpoint.
        votes: whether its logit counts in the final score, which is the lowest of those that do.
        within_labeled: whether its population is only P's and bN's, with the prior π/(π + ρ).
    """

    risk: str
    criterion: Criterion = "error"
    votes: bool = True
    within_labeled: bool = False


@dataclass(frozen=True)
class Method:
    """What `method=` names: steps that are trained one after the other.

    Attributes:
        title: its name in reports.
        needs_negatives: whether it cannot train without bN.
        uses_rho: whether ρ must be given or estimated.
        tunes: the settings that a search varies by default.
        source: a `Risk`, or its import path, to use in place of the steps' names.
    """

    title: str
    steps: tuple[Step, ...]
    needs_negatives: bool = False
    uses_rho: bool = False
    tunes: tuple[str, ...] = ("learning_rate",)
    source: str | Risk | None = None

    def own_risk(self) -> Risk | None:
        """The risk of `source`. This may import a user's code, so only training calls it."""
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
    """The built-in methods by name. A user's method can be looked up too, and is not imported."""

    def __init__(self, **built_in: Method) -> None:
        super().__init__(built_in)
        self._objects: dict[str, Risk] = {}

    def name_of(self, method: Any) -> Any:
        """A name that a JSON config can hold. A `Risk` is remembered under it in this process."""
        if not isinstance(method, Risk):
            return method
        name = _OBJECT + re.sub(r"\W", "_", method.name)
        self._objects[name] = method
        return name

    def knows(self, name: str) -> bool:
        """Whether `name` is a built-in method, an import path or a result of `name_of`."""
        return name in self or name.startswith(_OBJECT) or bool(re.fullmatch(IMPORT_PATH, name))

    def __missing__(self, name: str) -> Method:
        title, risk = name.rpartition(":")[2], self._objects.get(name)
        if risk and not risk.overrides("call") and title in self:  # such as Risk("pubn", beta=1)
            return replace(self[title], source=risk)
        return Method(title, (Step(title),), uses_rho=True, source=risk or name)


_OBJECT = "<object>:"

METHODS = _Methods(
    pubn=Method(
        "PUbN",
        (Step("sigma", "squared", votes=False), Step("pubn")),
        uses_rho=True,
        tunes=("tau", "sigma_learning_rate", "learning_rate"),
    ),
    nnpu=Method("nnPU", (Step("nnpu"),)),
    nnpnu=Method("nnPNU", (Step("nnpnu"),), needs_negatives=True, tunes=("gamma", "learning_rate")),
    pu_pn=Method(
        "PU→PN",
        (Step("sigma", "own"), Step("pn", "own", within_labeled=True)),
        needs_negatives=True,
        uses_rho=True,
        tunes=("sigma_learning_rate", "learning_rate"),
    ),
    upu=Method("uPU", (Step("upu"),)),
    pn=Method("PN", (Step("pn"),), needs_negatives=True),
    # By import path, since their module loads TensorFlow.
    dist_pu=Method("Dist-PU", (Step("dist_pu"),), source="keras_pubn:DistPU"),
    vpu=Method("VPU", (Step("vpu"),), source="keras_pubn:VPU"),
    tedn=Method("TEDⁿ", (Step("tedn"),), source="keras_pubn:TEDn"),
)
