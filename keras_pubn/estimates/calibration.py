"""From logits to probabilities and a threshold, with P and U alone."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from keras_pubn.estimates.chances import misfit
from keras_pubn.estimates.metrics import curve
from keras_pubn.findings import Findings, warning
from keras_pubn.roles import Groups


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
