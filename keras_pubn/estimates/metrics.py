"""How good a classifier is: estimated from P and U, or measured against true labels.

Here U is a sample of the whole population, and `prior` is π. Recall is the share of P that is
flagged, and with π and the flagged share of U every other figure follows (Jain and others, AAAI
2017). `effective_size` is the effective sample size of a row of P and of U.
"""

from typing import Any

import numpy as np
from scipy.special import expit

from keras_pubn.estimates.proportions import Z_90, Proportion
from keras_pubn.groups import ALL_ROWS, POSITIVE, UNLABELED, EffectiveSize, Groups

Interval = dict[str, float]  # "value", and the "low" and "high" ends of its 90% interval

DRAWS = 4000


def rates(recall: Any, flagged: Any, prior: Any) -> dict[str, np.ndarray]:
    """Compute the population's figures from the shares of P and of U that are flagged."""
    # The flagged positives can exceed neither the flagged rows, nor fall short of those that
    # the negatives cannot account for.
    hits = np.clip(prior * recall, np.maximum(flagged + prior - 1, 0), flagged)
    return {
        "error": prior + flagged - 2 * hits,
        "precision": hits / np.maximum(flagged, 1e-12),
        "recall": hits / prior,
        "f1": 2 * hits / (prior + flagged),
    }


def share_at_least(scores: np.ndarray, thresholds: Any) -> np.ndarray:
    """Return the share of the scores that reach each threshold."""
    return 1 - np.searchsorted(np.sort(scores), thresholds) / len(scores)


def curve(scores: Groups, prior: Any, thresholds: Any) -> dict[str, np.ndarray]:
    """Estimate error, precision, recall and F1 at each threshold."""
    recall, flagged = (share_at_least(s, thresholds) for s in (scores.positive, scores.unlabeled))
    return rates(recall, flagged, prior)


def _share_draws(
    scores: np.ndarray, threshold: float, effective_size: float, generator: np.random.Generator
) -> np.ndarray:
    """Draw from Jeffreys' posterior, which keeps some doubt even where no row was missed."""
    count = (scores >= threshold).sum()
    return generator.beta(
        effective_size * count + 0.5, effective_size * (len(scores) - count) + 0.5, DRAWS
    )


def _placements(scores: np.ndarray, among: np.ndarray) -> np.ndarray:
    ordered = np.sort(among)
    return (np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / (
        2 * len(among)
    )


def interval(value: float, draws: np.ndarray) -> Interval:
    """Return a value with the middle 90% of its draws, widened to hold it."""
    low, high = np.quantile(draws, [0.05, 0.95]).tolist()
    return {"value": value, "low": min(low, value), "high": max(high, value)}


def _share_interval(value: Any, draws: np.ndarray) -> Interval:
    return interval(float(np.clip(value, 0, 1)), draws.clip(0, 1))


def _both_placements(scores: Groups) -> tuple[np.ndarray, np.ndarray]:
    both = (scores.positive, scores.unlabeled)
    return _placements(*both), _placements(*both[::-1])


def _delong(up: np.ndarray, down: np.ndarray, effective_size: EffectiveSize) -> float:
    """The standard error of an AUC, or of a difference of two (DeLong and others, 1988)."""
    of_positives = up.var() / (len(up) * effective_size.positive)
    return float(np.sqrt(of_positives + down.var() / (len(down) * effective_size.unlabeled)))


def auc_between(higher: np.ndarray, lower: np.ndarray) -> float:
    """Return the AUC of one group's scores against another's."""
    return float(_placements(higher, lower).mean())


def auc(scores: Groups, prior: float) -> float:
    """Estimate the AUC of positives against negatives from that of P against U."""
    return (auc_between(scores.positive, scores.unlabeled) - prior / 2) / (1 - prior)


def auc_gain(
    ours: Groups, theirs: Groups, prior: float, effective_size: EffectiveSize = ALL_ROWS
) -> Interval:
    """Estimate our AUC less theirs, from both models' scores of the same rows."""
    pairs = zip(_both_placements(ours), _both_placements(theirs), strict=True)
    up, down = (own - other for own, other in pairs)
    value, spread = (
        float(up.mean()) / (1 - prior),
        Z_90 * _delong(up, down, effective_size) / (1 - prior),
    )
    return {"value": value, "low": value - spread, "high": value + spread}


def estimate(
    scores: Groups, threshold: float, prior: Proportion, effective_size: EffectiveSize = ALL_ROWS
) -> dict[str, Interval]:
    """Estimate the population's figures and its AUC, from rows that the model has not seen."""
    generator = np.random.default_rng(0)
    priors = prior.draws(generator, DRAWS)
    up, down = _both_placements(scores)
    aucs = generator.normal(up.mean(), _delong(up, down, effective_size), DRAWS)
    return {
        **estimate_rates(scores, threshold, prior, effective_size=effective_size),
        "auc": _share_interval(auc(scores, prior.value), (aucs - priors / 2) / (1 - priors)),
    }


def estimate_rates(
    scores: Groups,
    threshold: float,
    prior: Proportion,
    labeled: tuple[float, float] = (0, 0),
    effective_size: EffectiveSize = ALL_ROWS,
) -> dict[str, Interval]:
    """Estimate the figures at a threshold, for the population less its `labeled` P and N."""
    generator = np.random.default_rng(0)
    unlabeled = 1 - sum(labeled)
    negatives = share_at_least(scores.negative, threshold) if len(scores.negative) else 0

    def figures(recall: Any, flagged: Any, population_prior: Any) -> dict[str, Any]:
        share = np.clip((population_prior - labeled[0]) / unlabeled, 1e-6, 1)
        own = np.clip((flagged - labeled[0] * recall - labeled[1] * negatives) / unlabeled, 0, 1)
        return {**rates(recall, own, share), "positive_share": share}

    both = (scores.positive, scores.unlabeled)
    recall, flagged = (share_at_least(s, threshold) for s in both)
    point = figures(recall, flagged, prior.value)
    if any(labeled):
        # The hidden positives are only so many, and their recall varies by chance as P's does.
        hidden = max(prior.value - labeled[0], 0.1 * labeled[0])
        effective_size = effective_size._replace(
            positive=effective_size.positive * hidden / (hidden + labeled[0])
        )
    recall, flagged = (
        _share_draws(s, threshold, w, generator) for s, w in zip(both, effective_size, strict=True)
    )
    draws = figures(recall, flagged, prior.draws(generator, DRAWS))
    return {name: _share_interval(point[name], draws[name]) for name in point}


def sigmoid_risk(logits: Groups, prior: float) -> float:
    """Compute the uPU risk with the sigmoid loss, by which the paper validates every method."""
    return float(prior * (1 - 2 * expit(logits.positive).mean()) + expit(logits.unlabeled).mean())


def error_difference(
    ours: Groups, theirs: Groups, prior: float, effective_size: EffectiveSize = ALL_ROWS
) -> Interval:
    """Estimate our error less theirs, from both models' flags on the same rows."""
    value = variance = 0.0
    for group, weight, each in (
        (POSITIVE, -2 * prior, effective_size[0]),
        (UNLABELED, 1.0, effective_size[1]),
    ):
        change = ours[group].astype(float) - theirs[group]
        value += weight * float(change.mean())
        # A row more in each direction, after Bonett and Price: a few positives on which the
        # models happen to agree do not show that they always do.
        padded = np.append(change, [-1, 1])
        variance += weight**2 * float(padded.var()) / (len(padded) * each)
    spread = Z_90 * variance**0.5
    return {"value": value, "low": value - spread, "high": value + spread}


def measure(probability: np.ndarray, flagged: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Measure against true labels. Figures that the rows cannot define are None."""
    hits = int((flagged & truth).sum())
    bins = np.minimum((probability * 10).astype(int), 9)

    def ratio(part: float, whole: float) -> float | None:
        return float(part / whole) if whole else None

    return {
        "rows": len(truth),
        "error": float((flagged != truth).mean()),
        "auc": auc_between(probability[truth], probability[~truth])
        if 0 < truth.mean() < 1
        else None,
        "precision": ratio(hits, flagged.sum()),
        "recall": ratio(hits, truth.sum()),
        "f1": ratio(2 * hits, flagged.sum() + truth.sum()),
        "brier": float(np.mean((probability - truth) ** 2)),
        "calibration_error": float(
            np.abs(np.bincount(bins, probability - truth)).sum() / len(truth)
        ),
    }
