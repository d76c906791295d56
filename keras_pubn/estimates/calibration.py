"""From scores to probabilities by Platt scaling (Platt, 1999), and from those to a threshold.

Without labeled negatives the fit needs another likelihood. If P is a fair sample of the positives
(SCAR), a row that is positive with probability t is in P rather than in U with the odds
t·|P|/hidden, where `hidden` counts the positives in U (Elkan and Noto, KDD 2008). That holds for
one table and for separate samples alike.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from keras_pubn.estimates.metrics import curve
from keras_pubn.findings import Findings, warning
from keras_pubn.groups import Groups

_SLOPE_PENALTY = 0.1  # Without one, the slope would be endless where the classes do not overlap.
_LABEL_NOISE = 0.002  # lets a few wrong labels pass without flattening everything
_MOST_ROWS = 4000  # of U, at even ranks, which stand for all of it
_LEAST_DOUBT = 0.8
_MOST_DOUBTED_SHARE, _MOST_DOUBTED = 0.04, 200  # People err on a few rows, and look again at few.


@dataclass(frozen=True)
class Calibration:
    """A logistic curve from a model's raw scores to probabilities, and the decision threshold."""

    slope: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5

    def logits(self, raw: np.ndarray) -> np.ndarray:
        return self.slope * raw.astype("float64") + self.shift

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        return expit(self.logits(raw))

    def flags(self, raw: np.ndarray) -> np.ndarray:
        """Whether each row is predicted positive."""
        return self.logits(raw) >= logit(self.threshold)


def pu_log_loss(
    positive: np.ndarray, unlabeled: np.ndarray, hidden: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the negative log-likelihood of P's and U's logits, and its gradient in each."""
    odds, floor = len(positive) / hidden, _LABEL_NOISE * hidden / len(unlabeled)
    s_p, s_u = expit(positive), expit(unlabeled)
    t_p, t_u = floor + (1 - floor) * s_p, floor + (1 - floor) * s_u
    value = np.log1p(odds * t_u).sum() - np.log(t_p / (1 + odds * t_p)).sum()
    in_positive = -(1 - floor) * s_p * (1 - s_p) / (t_p * (1 + odds * t_p))
    in_unlabeled = (1 - floor) * s_u * (1 - s_u) * odds / (1 + odds * t_u)
    return float(value), in_positive, in_unlabeled


def shift_to_total(logits: np.ndarray, total: float) -> float:
    """Find what to add to `logits` for their probabilities to add up to `total`."""
    total = float(np.clip(total, 1e-6, len(logits) - 1e-6))
    # Equal probabilities would all lie at this logit, so the shift moves some row onto it.
    even = logit(total / len(logits))
    ends = (even - logits.max() - 1, even - logits.min() + 1)
    return float(optimize.brentq(lambda s: np.log(expit(logits + s).sum() / total), *ends))


def fit_pu_logistic(positive: np.ndarray, unlabeled: np.ndarray, hidden: float) -> Calibration:
    """Calibrate scores of any scale, so that U's probabilities add up to `hidden`."""
    positive, unlabeled = positive.astype(float), unlabeled.astype(float)
    hidden = float(np.clip(hidden, 0.01, 0.99 * len(unlabeled)))
    spread = max(float(np.concatenate([positive, unlabeled]).std()), 1e-6)
    step = 1 + len(unlabeled) // _MOST_ROWS
    sample = np.sort(unlabeled)[step // 2 :: step]
    in_sample = hidden * len(sample) / len(unlabeled)

    def loss(log_slope: float) -> float:
        slope = np.exp(log_slope) / spread
        shift = shift_to_total(slope * sample, in_sample)
        fit = pu_log_loss(slope * positive + shift, slope * sample + shift, in_sample)[0]
        return fit + (log_slope - 0.7) ** 2 / 2  # Few positives cannot rule out a sheer cliff.

    best = optimize.minimize_scalar(loss, bounds=(-4, 3.5), options={"xatol": 0.02}).x
    slope = float(np.exp(best) / spread)
    return Calibration(slope, shift_to_total(slope * unlabeled, hidden))


def fit_calibration(
    positive: np.ndarray, unlabeled: np.ndarray, share: float, to_population: float = 0.0
) -> Calibration:
    """Calibrate a classifier's logits, and keep its own decision boundary where that is sound.

    Unlike `fit_pu_logistic`, this holds U's mean probability to `share` only up to sampling noise.
    That matters when the classes barely overlap: there a share that is off by chance would drag
    the boundary deep into one class.

    Args:
        positive, unlabeled: the logits of P and U.
        share: of the positives in U.
        to_population: what to add to the logit of a row of U for that of any row.
    """
    variance = share * (1 - share) / len(unlabeled)

    def loss(parameters: np.ndarray) -> float:
        log_slope, boundary = parameters
        on_p = np.exp(log_slope) * (positive - boundary) - to_population
        on_u = np.exp(log_slope) * (unlabeled - boundary) - to_population
        off = (expit(on_u).mean() - share) ** 2 / (2 * variance)
        fit = pu_log_loss(on_p, on_u, share * len(unlabeled))[0]
        return fit + off + log_slope**2 + boundary**2 / 2

    log_slope, boundary = optimize.minimize(loss, np.zeros(2), method="Nelder-Mead").x
    return Calibration(float(np.exp(log_slope)), float(-np.exp(log_slope) * boundary))


def fit_logistic(scores: np.ndarray, targets: np.ndarray) -> Calibration:
    """Calibrate scores to labels or probabilities. The fitted probabilities add up to theirs."""
    center, spread = scores.mean(dtype=float), scores.std(dtype=float) + 1e-9
    standard = (scores - center) / spread

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = values[0] * standard + values[1], _SLOPE_PENALTY * values[0]
        residuals = expit(logits) - targets
        value = np.logaddexp(0, logits).sum() - targets @ logits + pull * values[0] / 2
        return value, np.array([residuals @ standard + pull, residuals.sum()])

    bounds = [(1e-3, None), (None, None)]  # It never turns the list over.
    slope, shift = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=bounds).x
    return Calibration(float(slope / spread), float(shift - slope * center / spread))


def calibration_slope(logits: np.ndarray, truth: np.ndarray) -> float | None:
    """Regress the truth on the logits (Cox, 1958). Below 1, the probabilities are too extreme."""
    return fit_logistic(logits, truth).slope if 0 < truth.mean() < 1 else None


def doubted_labels(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the labels that out-of-fold `scores` contradict most.

    Returns:
        Their positions, most doubted first, and the probability of the other label for each.
    """
    doubt = np.abs(is_positive - fit_logistic(scores, is_positive).probabilities(scores))
    most = min(int(np.ceil(_MOST_DOUBTED_SHARE * len(scores))), _MOST_DOUBTED)
    first = np.argsort(-doubt, kind="stable")[:most]
    first = first[doubt[first] >= _LEAST_DOUBT]
    return first, doubt[first]


def choose_threshold(
    rule: float | str, probabilities: Groups, prior: float
) -> tuple[float, Findings]:
    """Return a number as it is, or find the threshold for "f1", "precision=0.9" or "recall=0.9"."""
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
