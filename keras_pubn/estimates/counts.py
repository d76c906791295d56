"""How many positives the blank rows hold, in all and at the top of their list."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from keras_pubn.estimates.metrics import DRAWS, Interval
from keras_pubn.estimates.priors import Share
from keras_pubn.estimates.shapes import Shapes, recall_at

_DEPTHS = np.outer(10 ** np.arange(1, 9), [1, 2, 5]).ravel()
_SHARES = 40
_SUREST = 500  # A longer list's precision is known no better than that of so many rows.
_LOOKALIKES = 0.04  # No curve can show the negatives that look like the clearest positives.


@dataclass(frozen=True)
class Ranked:
    """The scores of the rows that came without a label."""

    blank: np.ndarray
    chances: np.ndarray  # of the blank rows
    answered: np.ndarray  # in a review
    found: np.ndarray  # those of the answered rows that are positive


@dataclass(frozen=True)
class Count:
    value: float
    draws: np.ndarray

    def as_interval(self) -> Interval:
        low, high = np.quantile(self.draws, [0.05, 0.95]).tolist()
        return {"value": self.value, "low": min(low, self.value), "high": max(high, self.value)}


def hidden_positives(
    prior: Share, population: int, labeled: int, rows: int, worth: float = 1.0
) -> Count:
    """Among the `rows` of the `population` that have no label. `labeled` positives have one."""
    generator = np.random.default_rng(0)
    draws = prior.draws(generator, DRAWS) * population
    if prior.source == "given":  # It is a share of the kind of population, not of these very rows.
        independent = round(population * worth)
        draws = generator.binomial(independent, prior.value, DRAWS) * population / independent
    value = float(np.clip(prior.value * population - labeled, 0, rows))
    return Count(value, np.clip(draws - labeled, 0, rows))


def less_found(hidden: Count, found: int, rows: int, is_audited: bool) -> Count:
    """What is left in `rows` rows. Finding some rules out that there were fewer."""
    if not found or is_audited:
        value = float(np.clip(hidden.value - found, 0, rows))
        return Count(value, np.clip(hidden.draws - found, 0, rows))
    possible = hidden.draws[hidden.draws >= found] - found
    if len(possible) < 0.05 * DRAWS:  # The estimate was too low, and says little of the rest.
        possible = np.random.default_rng(0).exponential(0.25 * found, DRAWS)
    possible = np.resize(possible, DRAWS).clip(0, rows)
    return Count(float(np.median(possible)), possible)


def positives_within(
    kept: np.ndarray, shapes: Shapes, shares: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Draws of the share of U that is both positive and within each top share `kept`.

    `shares` are draws of U's share of positives. Each gets ROC curves that fit it and the scores.
    """
    draws = []
    for share in np.quantile(shares, (np.arange(_SHARES) + 0.5) / _SHARES).clip(1e-6, 0.999):
        weights = softmax(shapes.log_weights(share))
        chosen = generator.choice(len(weights), DRAWS // _SHARES, p=weights)
        draws.append(share * recall_at(kept, share)[chosen])
    return np.concatenate(draws)


def top(ranking: Ranked, shapes: Shapes, remaining: Count, worth: float) -> list[dict[str, float]]:
    """The positives among the first so many blank rows.

    A value is the sum of the rows' chances. Its interval does not rest on them, but on `shapes`.
    """
    generator, order = np.random.default_rng(0), np.argsort(-ranking.blank, kind="stable")
    depths = _DEPTHS[len(order) > _DEPTHS]
    cuts, values = (
        ranking.blank[order[depths - 1], None],
        ranking.chances[order].cumsum()[depths - 1],
    )
    # The shapes describe all rows that came unlabeled, of which a review has taken some out.
    size = len(order) + len(ranking.answered)
    kept = (depths + (ranking.answered >= cuts).sum(axis=1)) / size
    shares = (remaining.draws + len(ranking.found)) / size
    hits = size * positives_within(kept, shapes, shares, generator)
    precision = ((hits - (ranking.found >= cuts).sum(axis=1)) / depths).clip(0, 1)
    precision *= np.exp(-generator.exponential(_LOOKALIKES, (len(precision), 1)))
    rows = np.minimum(depths * worth, _SUREST)
    luck = generator.beta(precision * rows + 0.5, (1 - precision) * rows + 0.5)
    low, high = np.quantile(luck * depths, [0.05, 0.95], axis=0)
    whole = remaining.as_interval()
    low = np.floor(np.minimum(low, np.minimum(values, whole["low"])))
    high = np.ceil(np.maximum(np.minimum(high, whole["high"]), values))
    sizes = zip(depths.tolist(), values.tolist(), low.tolist(), high.tolist(), strict=True)
    return [
        *({"rows": k, "value": value, "low": lo, "high": hi} for k, value, lo, hi in sizes),
        {"rows": len(order), **whole},
    ]
