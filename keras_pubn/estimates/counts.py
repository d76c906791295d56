"""How many positives the blank rows hold, in all and at the top of their list."""

from dataclasses import dataclass

import numpy as np

from keras_pubn.estimates.metrics import DRAWS, Interval
from keras_pubn.estimates.priors import Share
from keras_pubn.roles import Worth

_DEPTHS = np.outer(10 ** np.arange(1, 9), [1, 2, 5]).ravel()


@dataclass(frozen=True)
class Count:
    value: float
    draws: np.ndarray

    def as_interval(self) -> Interval:
        low, high = np.quantile(self.draws, [0.05, 0.95]).tolist()
        return {"value": self.value, "low": min(low, self.value), "high": max(high, self.value)}


def hidden_positives(prior: Share, population: int, labeled: int, rows: int) -> Count:
    """Among the `rows` of the `population` that have no label. `labeled` positives have one."""
    generator = np.random.default_rng(0)
    draws = prior.draws(generator, DRAWS) * population
    if prior.source == "given":  # It is a share of the kind of population, not of these very rows.
        draws = generator.binomial(population, prior.value, DRAWS).astype(float)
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


def top(
    blank: np.ndarray,
    chances: np.ndarray,
    positive: np.ndarray,
    found: np.ndarray,
    remaining: Count,
    worth: Worth,
) -> list[dict[str, float]]:
    """The positives among the first 10, 20, 50, … blank rows.

    `blank`, `positive` (held out) and `found` (in a review) are scores. A value is the sum of the
    rows' chances. Its interval does not trust them, and rests on how much of P scores as high.
    """
    generator = np.random.default_rng(0)
    order = np.argsort(-blank, kind="stable")
    depths = _DEPTHS[len(blank) > _DEPTHS]
    cuts, values = blank[order[depths - 1]], np.cumsum(chances[order])[depths - 1]
    above, found_above = ((s >= cuts[:, None]).sum(axis=1) for s in (positive, found))
    # Rows that tie with the last one share its place.
    ties = depths / (blank >= cuts[:, None]).sum(axis=1)
    kept, lost = above * worth.positive + 0.5, (len(positive) - above) * worth.positive + 0.5
    recall = generator.beta(kept, lost, (DRAWS, len(depths)))
    left = remaining.draws[:, None]
    precision = ((left + len(found)) * recall - found_above) * ties / depths
    # Precision does not rise down the list, so a deeper cut bounds it from below.
    least = np.quantile(precision.clip(0, 1), 0.05, axis=0)
    least = np.maximum.accumulate(least[::-1])[::-1]
    most = np.quantile(precision.clip(0, 1), 0.95, axis=0)
    luck = np.sqrt(values * (1 - values / depths) / worth.unlabeled)
    whole = remaining.as_interval()
    low = np.minimum(least * depths, values - 1.645 * luck).clip(0)
    high = np.maximum(most * depths, values + 1.645 * luck)
    high = np.minimum(high, np.minimum(depths, whole["high"]))
    rows = zip(depths.tolist(), values.tolist(), np.floor(low), np.ceil(high), strict=True)
    return [
        *({"rows": k, "value": v, "low": float(lo), "high": float(hi)} for k, v, lo, hi in rows),
        {"rows": len(blank), **whole},
    ]
