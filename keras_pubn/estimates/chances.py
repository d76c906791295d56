"""Each unlabeled row's chance of being positive, from scores of P and of those rows.

With fair positives, rows with the chance t are in P rather than unlabeled with the odds
t·|P|/hidden, where `hidden` counts the positives among the unlabeled rows. That holds for one
table and for separate samples alike, and gives a likelihood that needs no true label.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

# Lets a few wrong labels pass without flattening everything.
_FLOOR = 0.002
_MOST_ROWS = 4000  # of U, at even ranks, which stand for all of it


@dataclass(frozen=True)
class Chances:
    slope: float
    shift: float

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return self.slope * scores + self.shift

    def of(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.logits(scores))


def misfit(
    positive: np.ndarray, unlabeled: np.ndarray, hidden: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The negative log-likelihood of two groups' logits, and its gradient in each."""
    odds, floor = len(positive) / hidden, _FLOOR * hidden / len(unlabeled)
    s_p, s_u = expit(positive), expit(unlabeled)
    t_p, t_u = floor + (1 - floor) * s_p, floor + (1 - floor) * s_u
    value = np.log1p(odds * t_u).sum() - np.log(t_p / (1 + odds * t_p)).sum()
    in_positive = -(1 - floor) * s_p * (1 - s_p) / (t_p * (1 + odds * t_p))
    in_unlabeled = (1 - floor) * s_u * (1 - s_u) * odds / (1 + odds * t_u)
    return float(value), in_positive, in_unlabeled


def shift_to_total(logits: np.ndarray, total: float) -> float:
    """What to add to the logits for their chances to add up to `total`."""
    total = float(np.clip(total, 1e-6, len(logits) - 1e-6))
    # Even chances would all lie at this logit, so the shift moves some row onto it.
    even = logit(total / len(logits))
    ends = (even - logits.max() - 1, even - logits.min() + 1)
    return float(optimize.brentq(lambda s: np.log(expit(logits + s).sum() / total), *ends))


def fit_chances(positive: np.ndarray, unlabeled: np.ndarray, hidden: float) -> Chances:
    """The likeliest slope among those curves whose chances add up to `hidden`."""
    positive, unlabeled = positive.astype(float), unlabeled.astype(float)
    hidden = float(np.clip(hidden, 0.01, 0.99 * len(unlabeled)))
    spread = max(float(np.concatenate([positive, unlabeled]).std()), 1e-6)
    step = 1 + len(unlabeled) // _MOST_ROWS
    some = np.sort(unlabeled)[step // 2 :: step]
    among_some = hidden * len(some) / len(unlabeled)

    def cost(log_steepness: float) -> float:
        slope = np.exp(log_steepness) / spread
        shift = shift_to_total(slope * some, among_some)
        fit = misfit(slope * positive + shift, slope * some + shift, among_some)[0]
        return fit + (log_steepness - 0.7) ** 2 / 2  # Few positives cannot rule out a sheer cliff.

    best = optimize.minimize_scalar(cost, bounds=(-4, 3.5), options={"xatol": 0.02}).x
    slope = float(np.exp(best) / spread)
    return Chances(slope, shift_to_total(slope * unlabeled, hidden))
