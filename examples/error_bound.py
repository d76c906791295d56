"""PUbN's measured excess risk under the paper's bound, on a mixture where σ is known.

Usage: python examples/error_bound.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize
from scipy.special import expit, logit

from keras_pubn import error_bound, linear_rademacher

# Positives, the negatives that get labels, and the negatives that never do.
CENTERS, SHARES = np.array([[1.0, 0], [-1, 0], [0.5, 2]]), np.array([0.4, 0.3, 0.3])
PRIOR, RHO, ETA, NORM, REACH = 0.4, 0.3, 0.5, 3.0, 5.0
SIZES = [30, 100, 300, 1000, 3000, 10_000, 30_000]
generator = np.random.default_rng(0)


def draw(count: int, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points with a constant third feature, and whether each is positive."""
    kind = generator.choice(3, 2 * count, p=shares)
    x = np.column_stack([CENTERS[kind] + generator.normal(size=(2 * count, 2)), np.ones(2 * count)])
    inside = np.flatnonzero(np.linalg.norm(x, axis=1) < REACH)[:count]  # The loss must be bounded.
    return x[inside], kind[inside] == 0


def sigma(x: np.ndarray, shift: float) -> np.ndarray:
    """σ, with its log-odds moved by `shift`."""
    density = SHARES * np.exp(-((x[:, None, :2] - CENTERS) ** 2).sum(axis=2) / 2)
    return expit(logit(density[:, :2].sum(axis=1) / density.sum(axis=1)) + shift)


def risk(w: np.ndarray, x: np.ndarray, as_positive: np.ndarray, as_negative: np.ndarray) -> float:
    return as_positive @ np.logaddexp(0, -x @ w) + as_negative @ np.logaddexp(0, x @ w)


def minimise(*sample: np.ndarray) -> np.ndarray:
    ball = {"type": "ineq", "fun": lambda w: NORM**2 - w @ w}
    return optimize.minimize(risk, np.zeros(3), sample, constraints=ball, tol=1e-9).x


def trial(count: int, shift: float) -> tuple[float, float]:
    """The excess risk of a linear PUbN classifier, and its bound."""
    shares = {"positive": [1, 0, 0], "negative": [0, 1, 0], "unlabeled": SHARES}
    samples = {name: draw(count, np.array(mix))[0] for name, mix in shares.items()}
    p, n, u = (sigma(x, shift) for x in samples.values())
    weights = [
        PRIOR * (p > ETA) * (1 - p) / p,
        RHO * (1 + (n > ETA) * (1 - n) / n),
        (u <= ETA) * (1 - u),
    ]
    x = np.vstack(list(samples.values()))
    w = minimise(x, np.repeat([PRIOR, 0, 0], count) / count, np.concatenate(weights) / count)
    bound = error_bound(
        prior=PRIOR,
        rho=RHO,
        eta=ETA,
        counts=dict.fromkeys(samples, count),
        rademacher={name: linear_rademacher(rows, NORM) for name, rows in samples.items()},
        max_loss=np.logaddexp(0, NORM * REACH),
        sigma_error=np.mean((u - sigma(samples["unlabeled"], 0)) ** 2),
        share_below_eta=np.mean(u <= ETA),
    )
    return risk(w, *population) - least_risk, bound.total


everyone, positive = draw(300_000, SHARES)
population = everyone, positive / len(everyone), ~positive / len(everyone)
least_risk = risk(minimise(*population), *population)

figure = Figure(figsize=(7, 4), layout="constrained")
axis = figure.subplots()
for shift, label, color in ((0, "exact σ", "#1f6fb2"), (1, "perturbed σ̂", "#d9730d")):
    excess, bound = np.mean([[trial(n, shift) for n in SIZES] for _ in range(5)], axis=0).T
    axis.loglog(SIZES, bound, "--", color=color, label=f"bound, {label}")
    axis.loglog(SIZES, excess, "o-", color=color, label=f"measured, {label}")
    print(f"{label}, n = {SIZES[-1]:,}: excess risk {excess[-1]:.5f}, bound {bound[-1]:.2f}")
axis.set(xlabel="rows in each of P, bN and U", ylabel="excess logistic risk, mean of 5 draws")
axis.legend(frameon=False, ncols=2)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "error_bound.png", dpi=110)
