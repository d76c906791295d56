"""From logits to probabilities and a threshold."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from keras_pubn.estimates.chances import misfit
from keras_pubn.estimates.metrics import curve
from keras_pubn.findings import Findings, warning
from keras_pubn.groups import Groups

_PULL = 0.1  # on the slope, which would be endless where the classes do not overlap


@dataclass(frozen=True)
class Calibration:
    slope: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5

    def logits(self, raw: np.ndarray) -> np.ndarray:
        return self.slope * raw.astype("float64") + self.shift

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        return expit(self.logits(raw))

    def flags(self, raw: np.ndarray) -> np.ndarray:
        return self.logits(raw) >= logit(self.threshold)


def fit_calibration(
    positive: np.ndarray, blank: np.ndarray, share: float, to_population: float = 0.0
) -> Calibration:
    """Platt scaling, by the likelihood in `chances`. `share` of the `blank` rows are positive.

    Two soft terms join it: the chances average `share`, up to sampling noise, and the model's own
    boundary is about right. The second matters when the classes barely overlap: there a share
    that is off by chance would otherwise drag the boundary deep into one class.
    """
    noise = share * (1 - share) / len(blank)

    def cost(parameters: np.ndarray) -> float:
        log_slope, boundary = parameters
        on_p, on_u = (np.exp(log_slope) * (s - boundary) - to_population for s in (positive, blank))
        off = (expit(on_u).mean() - share) ** 2 / (2 * noise)
        return misfit(on_p, on_u, share * len(blank))[0] + off + log_slope**2 + boundary**2 / 2

    log_slope, boundary = optimize.minimize(cost, np.zeros(2), method="Nelder-Mead").x
    return Calibration(float(np.exp(log_slope)), float(-np.exp(log_slope) * boundary))


def fit_logistic(scores: np.ndarray, targets: np.ndarray) -> Calibration:
    """Platt scaling of labels or chances. The fitted chances add up to theirs."""
    center, spread = scores.mean(dtype=float), scores.std(dtype=float) + 1e-9
    standard = (scores - center) / spread

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = values[0] * standard + values[1], _PULL * values[0]
        missed = expit(logits) - targets
        value = np.logaddexp(0, logits).sum() - targets @ logits + pull * values[0] / 2
        return value, np.array([missed @ standard + pull, missed.sum()])

    bounds = [(1e-3, None), (None, None)]  # It never turns the list over.
    slope, shift = optimize.minimize(cost, [1.0, 0.0], jac=True, bounds=bounds).x
    return Calibration(float(slope / spread), float(shift - slope * center / spread))


def calibration_slope(logits: np.ndarray, truth: np.ndarray) -> float | None:
    """Of the truth on the log-odds (Cox, 1958). Below 1, the probabilities are too extreme."""
    return fit_logistic(logits, truth).slope if 0 < truth.mean() < 1 else None


def choose_threshold(
    rule: float | str, probabilities: Groups, prior: float
) -> tuple[float, Findings]:
    """A number as it is, or the threshold for "f1", "precision=0.9" or "recall=0.9"."""
    if not isinstance(rule, str):
        return rule, ()
    candidates = np.unique(probabilities.positive.clip(1e-9, 1 - 1e-9))
    # With few positives above it, a threshold's precision is mostly luck.
    candidates = candidates[: max(1, len(candidates) - 5)] * (1 - 1e-9)
    estimates = curve(probabilities, prior, candidates)
    if rule == "f1":
        return float(candidates[np.argmax(estimates["f1"])]), ()
    name, wanted = rule.split("=")
    reached = np.flatnonzero(estimates[name] >= float(wanted))
    if not len(reached):
        missed = warning(
            "threshold_unreachable",
            f"No threshold reaches a {name} of {wanted}. The one in use comes closest, at about "
            f"{estimates[name].max():.2f}.",
        )
        return float(candidates[np.argmax(estimates[name])]), (missed,)
    return float(candidates[reached[0] if name == "precision" else reached[-1]]), ()
