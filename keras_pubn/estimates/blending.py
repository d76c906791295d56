"""Ensemble weights for several models' out-of-fold scores, chosen without true labels.

This is stacking (Wolpert, 1992) on the likelihood of `calibration`, shrunk toward default weights.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import expit

from keras_pubn.estimates.calibration import fit_pu_logistic, pu_log_loss, shift_to_total

_SHRINKAGE = 12.0  # toward the default weights. The data's pull grows with the positives.
_LEAST_WEIGHT = 0.04  # A model with less would only slow the saved model down.


@dataclass(frozen=True)
class Blend:
    """A linear combination of models' logits.

    Attributes:
        weights: each model's share of the ensemble. They add up to 1.
        coefficients: what each model's logits are multiplied by, which also evens their scales.
        shift: what is added to the sum.
    """

    weights: np.ndarray
    coefficients: np.ndarray
    shift: float

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Combine `scores`, which has a column for each model."""
        return scores @ self.coefficients + self.shift

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.logits(scores))

    def with_fixed(self, scores: np.ndarray, fixed: np.ndarray, weights: np.ndarray) -> "Blend":
        """Add models whose weights are not fitted. The others keep the rest, in proportion.

        Args:
            scores: of the unlabeled rows, with a column for each old and new model.
            fixed: whether each column is a new model's.
            weights: for each column. Those of the new models are their shares of the whole.
        """
        weights = np.where(fixed, weights, 0)
        share, logits = weights.sum(), self.logits(scores[:, ~fixed])
        coefficients = weights / share / (scores.std(axis=0) + 1e-6)
        coefficients *= share * logits.std() / ((scores @ coefficients).std() + 1e-6)
        weights[~fixed] = (1 - share) * self.weights
        coefficients[~fixed] = (1 - share) * self.coefficients
        return Blend(weights, coefficients, float(logits.mean() - (scores @ coefficients).mean()))


def fit_blend(
    positive: np.ndarray,
    unlabeled: np.ndarray,
    hidden: float,
    default: np.ndarray,
    effective_size: float = 1.0,
) -> Blend:
    """Find the blend that best explains which rows are in P.

    Args:
        positive, unlabeled: the scores of P and U, with a column for each model.
        hidden: how many rows of U are positive.
        default: the models' weights, as long as the data shows no better ones.
        effective_size: the effective sample size of one positive.

    Returns:
        A blend whose logits are the log-odds that a row of U is positive.
    """
    hidden = float(np.clip(hidden, 0.01, 0.99 * len(unlabeled)))
    columns = zip(positive.T, unlabeled.T, strict=True)
    slopes = np.array([fit_pu_logistic(p, u, hidden).slope for p, u in columns])
    center = unlabeled.mean(axis=0)
    on_p, on_u = (positive - center) * slopes, (unlabeled - center) * slopes
    default, shrinkage = default / default.sum(), _SHRINKAGE / effective_size

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        shift, weights = values[0], values[1:]
        value, in_p, in_u = pu_log_loss(on_p @ weights + shift, on_u @ weights + shift, hidden)
        away = weights - default
        gradient = in_p @ on_p + in_u @ on_u + 2 * shrinkage * away
        return value + shrinkage * away @ away, np.append(in_p.sum() + in_u.sum(), gradient)

    start = np.append(shift_to_total(on_u @ default, hidden), default)
    bounds = [(None, None)] + [(0, None)] * len(default)
    weights = optimize.minimize(loss, start, jac=True, bounds=bounds).x[1:]
    weights = weights * (weights > _LEAST_WEIGHT * weights.sum()) if weights.any() else default
    coefficients = weights * slopes
    joint = fit_pu_logistic(positive @ coefficients, unlabeled @ coefficients, hidden)
    return Blend(weights / weights.sum(), coefficients * joint.slope, joint.shift)
