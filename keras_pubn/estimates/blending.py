"""Weights for several models' held-out scores, chosen without true labels."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import expit

from keras_pubn.estimates.chances import fit_chances, misfit, shift_to_total

# How firmly the weights are held to the default. The data's pull grows with the positives.
_FIRMNESS = 12.0
_LEAST_WEIGHT = 0.04


@dataclass(frozen=True)
class Blend:
    shares: np.ndarray  # of the say, for each model
    weights: np.ndarray  # on its logits
    shift: float

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return scores @ self.weights + self.shift

    def chances(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.logits(scores))

    def joined(self, scores: np.ndarray, own: np.ndarray, says: np.ndarray, say: float) -> "Blend":
        """With the columns that are not its `own`, which divide the share `say` by their `says`."""
        shares = np.where(own, 0, says) / says[~own].sum()
        weights = shares / (scores.std(axis=0) + 1e-6)
        logits, others = self.logits(scores[:, own]), scores @ weights
        weights *= say * logits.std() / (others.std() + 1e-6)
        shares *= say
        shares[own], weights[own] = (1 - say) * self.shares, (1 - say) * self.weights
        return Blend(shares, weights, float(logits.mean() - (scores @ weights).mean()))


def fit_blend(
    positive: np.ndarray,
    unlabeled: np.ndarray,
    hidden: float,
    default: np.ndarray,
    worth: float = 1.0,
) -> Blend:
    """The sum of logits that best explains which rows are in P. Each column is a model's.

    The blend's logits are those of an unlabeled row's chance, as in `chances`. `worth` is what a
    positive counts for, which is less than 1 among copies.
    """
    hidden = float(np.clip(hidden, 0.01, 0.99 * len(unlabeled)))
    alone = [fit_chances(p, u, hidden) for p, u in zip(positive.T, unlabeled.T, strict=True)]
    slopes = np.array([chances.slope for chances in alone])
    center = unlabeled.mean(axis=0)
    on_p, on_u = ((scores - center) * slopes for scores in (positive, unlabeled))
    default, firmness = default / default.sum(), _FIRMNESS / worth

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        says, shift = values[1:], values[0]
        value, in_p, in_u = misfit(on_p @ says + shift, on_u @ says + shift, hidden)
        away = says - default
        gradient = in_p @ on_p + in_u @ on_u + 2 * firmness * away
        return value + firmness * away @ away, np.append(in_p.sum() + in_u.sum(), gradient)

    start = np.append(shift_to_total(on_u @ default, hidden), default)
    bounds = [(None, None)] + [(0, None)] * len(default)
    says = optimize.minimize(cost, start, jac=True, bounds=bounds).x[1:]
    # A model with next to no say would only slow the saved model down.
    says = np.where(says > _LEAST_WEIGHT * says.sum(), says, 0) if says.any() else default
    weights = says * slopes
    joint = fit_chances(positive @ weights, unlabeled @ weights, hidden)
    return Blend(says / says.sum(), weights * joint.slope, joint.shift)
