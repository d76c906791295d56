"""The count: how many positives are left, and where in the list.

The list is cut into bins by score. `RateDraws` has the posterior's draws of each bin's share of
positives. `count_left` weighs those draws by a review's answers, which is importance sampling,
and an audit sets their totals. A training and a review both get their counts from it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from keras_pubn.estimates.calibration import shift_to_total
from keras_pubn.estimates.curves import BINS, bins_of, with_totals
from keras_pubn.estimates.metrics import Interval, interval
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.groups import POSITIVE, UNLABELED

FIRST_ANSWERS = 50  # So many usually settle the count.
_DEPTHS = np.outer(10 ** np.arange(1, 9), [1, 2, 5]).ravel()
_DRAWS = 2000
_SELECTION_BIAS = 0.5  # By so many logits, on the mean, an asked row is likelier than its bin.
_DRIFT = 1.0  # The sd, in logits, between a later row and an earlier one with its score.
_MODEL_ERROR = 3.0  # A subset's variance grows by the factor 1 + this · left / known positives.
_ROUNDS_TO_NONE = 0.4  # A count below this is shown as 0.
_MOST_EXHAUSTED = 0.4  # At most this share of the draws has none left, so their median has some.
_LEAST_DRAWS = 25  # With fewer that carry weight, an interval's ends would lie too close together.


@dataclass(frozen=True)
class RateDraws:
    """Weighted draws of the share of positives in each bin of a list.

    Attributes:
        logits: [draw, bin], in half precision since a review stores them. One more bin holds the
            rows that have no score, as they came after the training.
        weights: of the draws.
        effective_size: the effective sample size of a row, below 1 where rows come in clusters.
    """

    logits: np.ndarray
    weights: np.ndarray
    effective_size: float

    @classmethod
    def of(cls, logits: np.ndarray, weights: np.ndarray, effective_size: float) -> "RateDraws":
        """Add the bin of the rows without a score. Little is known of them, so it is wide open."""
        logits = logits.clip(-16, 9)
        later = np.random.default_rng(1).normal(logit(expit(logits[:, BINS // 2 :]).mean(1)), 1.5)
        return cls(np.column_stack([logits, later]).astype("float16"), weights, effective_size)


@dataclass(frozen=True)
class Remaining:
    """The positives among the undecided rows. Arrays have an entry for each of those rows."""

    bins: np.ndarray
    scores: np.ndarray
    rates: np.ndarray  # [draw, bin], all equally likely
    effective_size: float
    audited: Interval | None = None

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self.bins, minlength=BINS + 1)

    @cached_property
    def _counts(self) -> np.ndarray:
        independent = np.ceil(self._sizes * self.effective_size).astype(int).clip(1)
        drawn = np.random.default_rng(0).binomial(independent, self.rates)
        return drawn * self._sizes / independent

    @cached_property
    def remaining(self) -> Interval:
        """How many positives are left."""
        expected = float(np.median(self.rates @ self._sizes))
        return self.audited or interval(expected, self._counts.sum(axis=1))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Each row's probability. They rise with the score, and add up to `remaining`."""
        logits = logit(np.median(self.rates, axis=0).clip(1e-7, 1 - 1e-4))
        own, filled = np.full(len(self.bins), logits[BINS]), np.flatnonzero(self._sizes[:BINS])
        if len(filled):
            scored = self.bins < BINS
            middles = np.bincount(self.bins[scored], self.scores[scored])[filled]
            rising = np.sort(logits[filled])
            own[scored] = np.interp(
                self.scores[scored], (middles / self._sizes[filled])[::-1], rising
            )
        # An audit that found nothing leaves some doubt, and these probabilities say where it lies.
        total = max(self.remaining["value"], min(self.remaining["high"], _ROUNDS_TO_NONE))
        return expit(own + shift_to_total(own, total)) if len(own) else own

    def draws(self, values: np.ndarray, positives: float = np.inf, seed: int = 1) -> np.ndarray:
        """Draw the sum of `values` over the positives. For a count, pass which rows count.

        If `values` depend on more than the score, as a region's rows do, the model's own error adds
        to the spread. Then pass how many `positives` it learned from.
        """
        probabilities = self.probabilities
        by_bin = np.bincount(self.bins, probabilities, BINS + 1) + 1e-12
        means = np.bincount(self.bins, probabilities * values, BINS + 1) / by_bin
        expected, total = self._counts @ means, max(abs(probabilities @ values), 1e-9)
        # Which of a bin's rows are positive is luck, and the model has learned it only so well.
        variance = (
            probabilities
            * (1 - probabilities)
            @ (values - means[self.bins]) ** 2
            / self.effective_size
        )
        error = np.sqrt(variance * (1 + _MODEL_ERROR * probabilities.sum() / positives))
        ends = values[values < 0].sum(), values[values > 0].sum()
        z = np.random.default_rng(seed).standard_normal(len(expected))
        if ends[0] < 0:
            return (expected + error * z).clip(*ends)
        return (expected * np.exp(np.sqrt(np.log1p((error / total) ** 2)) * z)).clip(*ends)

    def total(self, values: np.ndarray, positives: float = np.inf) -> Interval:
        """Estimate the sum of `values` over the positives, as in `draws`."""
        return interval(float(self.probabilities @ values), self.draws(values, positives))

    def top(self, places: np.ndarray) -> list[dict[str, float]]:
        """Estimate the positives in the top 10, 20, 50... rows. `places` are the ranks, from 0."""
        whole, sizes = self.remaining, []
        for depth in _DEPTHS[len(places) > _DEPTHS].tolist():
            within = self.total(1.0 * (places < depth))
            low, high = (min(within[end], whole[end]) for end in ("low", "high"))
            sizes.append({"rows": depth, **within, "low": np.floor(low), "high": np.ceil(high)})
        return [*sizes, {"rows": len(places), **whole}]

    def quality(
        self, flagged: np.ndarray, among: np.ndarray | None = None, positives: float = np.inf
    ) -> dict[str, Interval]:
        """Estimate precision, recall and so on for the undecided rows, or `among` some of them."""
        among = np.ones_like(flagged) if among is None else among
        sides, rows = (1.0 * (among & flagged), 1.0 * (among & ~flagged)), among.sum()

        def figures(hits: np.ndarray, misses: np.ndarray) -> dict[str, np.ndarray]:
            flags, left = sides[0].sum(), hits + misses
            return {
                "error": (flags - hits + misses) / rows,
                "precision": hits / max(flags, 1),
                "recall": hits / np.maximum(left, 1e-9),
                "f1": 2 * hits / np.maximum(left + flags, 1e-9),
                "positive_share": left / rows,
            }

        values = figures(*(self.probabilities @ side for side in sides))
        draws = figures(*(self.draws(side, positives, seed) for seed, side in enumerate(sides, 1)))
        return {name: interval(float(values[name]), draws[name]) for name in values}


def count_left(
    rates: RateDraws,
    scores: np.ndarray,
    answers: np.ndarray,
    at_random: np.ndarray,
    audited: Interval | None = None,
    later: np.ndarray | None = None,
    by_hand: np.ndarray | None = None,
) -> Remaining:
    """Count the positives that are left. Arrays have an entry for each row that had no label.

    Args:
        rates: the posterior before any answer.
        scores: by the model that ranked the list, or NaN for a row that it never saw.
        answers: a label for each row, which is `UNLABELED` if it has no answer.
        at_random: whether no ranking picked the answered row.
        audited: an audit's count, which replaces that of the draws.
        later: whether the row joined after the last answer was asked for.
        by_hand: whether a person picked the answered row, and so knew more than the scores.
            Such positives are found, and say nothing of the rest.
    """
    bins, scored = np.full(len(scores), BINS), ~np.isnan(scores)
    bins[scored] = bins_of(scores[scored])
    undecided, is_positive = answers == UNLABELED, answers == POSITIVE
    by_hand = ~undecided & (False if by_hand is None else by_hand)
    asked = ~undecided & ~by_hand

    def by_bin(mask: np.ndarray) -> np.ndarray:
        return np.bincount(bins[mask], minlength=BINS + 1)

    def log_likelihood(logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
        counts = by_bin(mask & is_positive), by_bin(mask & ~is_positive)
        return _log_likelihood(logits, *(rates.effective_size * count for count in counts))

    # 1. Weigh each draw by the answers. A review learns as it goes, so the rows that it picks are
    # likelier than the rest of their bin, by a bias that each draw guesses anew.
    generator, logits = np.random.default_rng(0), rates.logits.astype("float32")
    bias = generator.exponential(_SELECTION_BIAS, (len(logits), 1)).astype("float32")
    picked = asked & ~at_random
    share_picked = by_bin(picked) / by_bin(picked | ~asked).clip(1)
    log_weights = np.log(rates.weights) + log_likelihood(logits + bias * (1 - share_picked), picked)
    log_weights += log_likelihood(logits, asked & at_random)

    # 2. Find each bin's rate among the rows that are left. Nobody has picked over the later ones.
    sizes, rates_left = by_bin(undecided), expit(logits - bias * share_picked)
    if later is not None and (undecided & later).any():
        unpicked = expit(logits + generator.normal(0, _DRIFT, bias.shape))
        rates_left += (unpicked - rates_left) * by_bin(undecided & later) / sizes.clip(1)

    # 3. Take off the finds by hand. They must never make it sure that none is left.
    totals = rates_left @ by_bin(~asked) - (by_hand & is_positive).sum()
    if (exhausted := totals < 0).any() and not exhausted.all():
        log_odds = logsumexp(log_weights[exhausted]) - logsumexp(log_weights[~exhausted])
        log_weights[exhausted] -= max(log_odds - logit(_MOST_EXHAUSTED), 0)
    drawn = _resample(log_weights)
    rates_left, totals = rates_left[drawn], totals[drawn].clip(0)

    # 4. An audit replaces the totals, and the draws keep their order.
    if audited:
        ranks, count = (totals.argsort().argsort() + 0.5) / _DRAWS, max(sizes.sum(), 1)
        totals = count * Proportion.of(audited).times(1 / count).quantiles(ranks)
    if audited or by_hand.any():
        rates_left = expit(with_totals(logit(rates_left), sizes, totals))
    return Remaining(bins[undecided], scores[undecided], rates_left, rates.effective_size, audited)


def _log_likelihood(logits: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Binomial, up to a constant."""
    used = positives + negatives > 0
    return (
        logits[:, used] @ positives[used]
        - np.log1p(np.exp(logits[:, used])) @ (positives + negatives)[used]
    )


def _resample(log_weights: np.ndarray) -> np.ndarray:
    """Pick equally likely draws. The weights are tempered until enough of them count."""
    for power in 0.8 ** np.arange(40):
        weights = softmax(power * log_weights)
        if 1 / (weights @ weights) >= _LEAST_DRAWS:
            break
    return np.searchsorted(weights.cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS)


def is_narrow(count: Interval) -> bool:
    """Tell whether an interval is narrow enough for its middle to be worth quoting."""
    return count["high"] <= 4 * count["low"] + 20
