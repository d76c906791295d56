"""How many positives are left, and where: one estimate from labels, answers and audits.

The list is cut into bands by score. `Rates` has draws of each band's share of positives, by the
labels. Answers weigh those draws, and an audit sets their totals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln, expit, logit, softmax

from keras_pubn.roles import POSITIVE, UNLABELED
from keras_pubn.training.metrics import Interval
from keras_pubn.training.priors import Share

BANDS = 40  # One more holds the rows that have no score, as they came after the training.
_DEPTHS = np.outer(10 ** np.arange(1, 9), [1, 2, 5]).ravel()
_DRAWS = 2000
_BAND_ERROR = 0.4  # on the logit scale: how far a band may stray from a draw that is right overall
_PICKING = 1.5  # the sd of how much likelier, in logits, the asked rows are than their band's rest
_UNLEARNED = 3.0  # A model errs on a part of the rows as a count of a third of its positives would.
_SHIFT = 1.0  # the sd of how much likelier a later row is than an earlier one with its score
_ROUNDS_TO_NONE = 0.4
_LEAST_DRAWS = 25  # Answers that would leave fewer draws with a say count for less.
_WIDENING = 0.25  # of the spread, where only so few are left


@dataclass(frozen=True)
class Rates:
    logits: np.ndarray  # [draw, band], in half precision since a review stores them
    weights: np.ndarray
    ways: np.ndarray  # the way of labeling behind each draw
    worth: float  # of a row, which is below 1 where rows come in clusters

    @classmethod
    def of(cls, rates: np.ndarray, weights: np.ndarray, ways: np.ndarray, worth: float) -> "Rates":
        """Little is known of the rows without a score, so their rate is left wide open."""
        later = expit(np.random.default_rng(1).normal(logit(rates[:, BANDS // 2 :].mean(1)), 1.5))
        logits = logit(np.column_stack([rates, later]).clip(1e-7, 1 - 1e-4)).astype("float16")
        return cls(logits, weights, ways, worth)


@dataclass(frozen=True)
class Left:
    """The positives among the undecided rows. Arrays have an entry for each of those rows."""

    bands: np.ndarray
    scores: np.ndarray
    rates: np.ndarray  # [draw, band], all equally likely
    worth: float
    audited: Interval | None = None

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self.bands, minlength=BANDS + 1)

    @cached_property
    def _counts(self) -> np.ndarray:
        independent = np.ceil(self._sizes * self.worth).astype(int).clip(1)
        drawn = np.random.default_rng(0).binomial(independent, self.rates)
        return drawn * self._sizes / independent

    @cached_property
    def remaining(self) -> Interval:
        expected = float(np.median(self.rates @ self._sizes))
        return self.audited or _interval(expected, self._counts.sum(axis=1))

    @cached_property
    def chances(self) -> np.ndarray:
        """They rise with the score, and add up to `remaining`."""
        logits = logit(np.median(self.rates, axis=0).clip(1e-7, 1 - 1e-4))
        own, filled = np.full(len(self.bands), logits[BANDS]), np.flatnonzero(self._sizes[:BANDS])
        if len(filled):
            scored = self.bands < BANDS
            middles = np.bincount(self.bands[scored], self.scores[scored])[filled]
            rising = np.sort(logits[filled])
            own[scored] = np.interp(
                self.scores[scored], (middles / self._sizes[filled])[::-1], rising
            )
        # An audit that found nothing leaves some doubt, and these chances say where it lies.
        total = max(self.remaining["value"], min(self.remaining["high"], _ROUNDS_TO_NONE))
        return with_totals(own[None], np.ones(len(own)), np.array([total]))[0]

    @property
    def gains(self) -> np.ndarray:
        """The share of the doubt about `remaining` that each row's answer would take away."""
        totals, means = self.rates @ self._sizes, self.rates.mean(axis=0)
        together = (totals - totals.mean()) @ self.rates / len(totals)
        return (together**2 / (totals.var() * means * (1 - means) + 1e-12))[self.bands]

    def draws(self, values: np.ndarray, positives: float = np.inf, seed: int = 1) -> np.ndarray:
        """Of the sum of `values` over the positives. For a count, pass which rows count.

        Unless `values` go by the score, pass how many `positives` the model learned from.
        """
        chances, doubt = self.chances, self.chances * (1 - self.chances)
        by_band = np.bincount(self.bands, chances, BANDS + 1) + 1e-12
        means = np.bincount(self.bands, chances * values, BANDS + 1) / by_band
        expected, total = self._counts @ means, max(abs(chances @ values), 1e-9)
        # Which of a band's rows are positive is luck, and the model has learned it only so well.
        luck = doubt @ (values - means[self.bands]) ** 2 / self.worth
        error = np.sqrt(luck * (1 + _UNLEARNED * chances.sum() / positives))
        ends = values[values < 0].sum(), values[values > 0].sum()
        z = np.random.default_rng(seed).standard_normal(len(expected))
        if ends[0] < 0:
            return (expected + error * z).clip(*ends)
        return (expected * np.exp(np.sqrt(np.log1p((error / total) ** 2)) * z)).clip(*ends)

    def total(self, values: np.ndarray, positives: float = np.inf) -> Interval:
        return _interval(float(self.chances @ values), self.draws(values, positives))

    def top(self, places: np.ndarray) -> list[dict[str, float]]:
        """The positives among the first so many rows. `places` are those in the list, from 0."""
        whole, sizes = self.remaining, []
        for depth in _DEPTHS[len(places) > _DEPTHS].tolist():
            within = self.total(1.0 * (places < depth))
            low, high = (min(within[end], whole[end]) for end in ("low", "high"))
            sizes.append({"rows": depth, **within, "low": np.floor(low), "high": np.ceil(high)})
        return [*sizes, {"rows": len(places), **whole}]

    def quality(
        self, flagged: np.ndarray, among: np.ndarray | None = None, positives: float = np.inf
    ) -> dict[str, Interval]:
        """Of the flags on the undecided rows, or `among` some of them."""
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

        values = figures(*(self.chances @ side for side in sides))
        draws = figures(*(self.draws(side, positives, seed) for seed, side in enumerate(sides, 1)))
        return {name: _interval(float(values[name]), draws[name]) for name in values}


def count_left(
    rates: Rates,
    scores: np.ndarray,
    answers: np.ndarray,
    at_random: np.ndarray,
    audited: Interval | None = None,
    later: np.ndarray | None = None,
) -> Left:
    """For the rows that came without a label: each one's score or NaN, and its answer as a role.

    `at_random` marks the answers that no ranking picked. `audited` is an audit's count. `later`
    marks the rows that joined after the last answer was asked for, which nobody has picked over.
    """
    generator, scored = np.random.default_rng(0), ~np.isnan(scores)
    bands = np.full(len(scores), BANDS)
    bands[scored] = bands_of(scores[scored], scored.sum())
    undecided = answers == UNLABELED

    def by_band(rows: np.ndarray) -> np.ndarray:
        return np.bincount(bands[rows], minlength=BANDS + 1)

    # A review learns as it goes, so what it asks about is likelier than the rest of its band.
    picked, is_positive = ~undecided & ~at_random, answers == POSITIVE
    taken = by_band(picked) / by_band(picked | undecided).clip(1)
    lead = np.abs(generator.normal(0, _PICKING, (len(rates.logits), 1)))
    logits, fit = rates.logits.astype(float), np.zeros(len(lead))
    for rows, own in ((picked, logits + lead * (1 - taken)), (~undecided & at_random, logits)):
        seen = (rates.worth * by_band(rows & side) for side in (is_positive, ~is_positive))
        fit += _log_likelihood(own, *seen)
    drawn = _resample(rates, fit)
    sizes = by_band(undecided)
    fresh = 0 if later is None else by_band(undecided & later) / sizes.clip(1)
    picked_over = expit(logits - lead * taken)
    whole = expit(logits + generator.normal(0, _SHIFT, lead.shape))
    left = (picked_over + fresh * (whole - picked_over))[drawn]
    if picked.any():  # With random answers alone, the intervals are wide enough as they are.
        left = _widened(left, np.bincount(drawn) / _DRAWS)
    if audited:
        ranks = (np.argsort(np.argsort(left @ sizes)) + 0.5) / _DRAWS
        rows = max(sizes.sum(), 1)
        share = Share(audited["value"], audited["low"], audited["high"]).times(1 / rows)
        left = with_totals(logit(left), sizes, rows * share.quantiles(ranks))
    return Left(bands[undecided], scores[undecided], left, rates.worth, audited)


def _log_likelihood(logits: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Beta-binomial, up to a constant."""
    used = positives + negatives > 0
    up, down = ((1 + np.exp(sign * logits[:, used])) / _BAND_ERROR**2 for sign in (1, -1))
    return (betaln(up + positives[used], down + negatives[used]) - betaln(up, down)).sum(axis=1)


def _resample(rates: Rates, fit: np.ndarray) -> np.ndarray:
    """Equally likely draws. Each way gets the weight that it has earned, but keeps some variety."""
    weights = softmax(np.log(rates.weights) + fit)
    for own in (rates.ways == way for way in np.unique(rates.ways)):
        for trust in 0.8 ** np.arange(40):
            within = softmax(trust * fit[own])
            if 1 / (within @ within) >= _LEAST_DRAWS:
                break
        weights[own] = weights[own].sum() * within
    return np.searchsorted(weights.cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS)


def _widened(rates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Answers leave few draws with any weight, and the ends of few draws lie too close together."""
    by = _WIDENING * min(np.sqrt(_LEAST_DRAWS * weights @ weights), 1)
    logits = logit(rates.clip(1e-8, 1 - 1e-6))
    return expit(logits + by * (logits - np.median(logits, axis=0)))


def band_edges(size: int) -> np.ndarray:
    """Places in a list of that size. The bands are narrow at its top, where answers come from."""
    places = np.append(0, np.geomspace(0.1, size, 500))
    spacing = np.log1p(places / 20) / np.log1p(size / 20) + places / size
    return np.interp(np.linspace(0, 2, BANDS + 1), spacing, places)


def bands_of(scores: np.ndarray, size: int) -> np.ndarray:
    """`scores` are those of a list of that size, or of a sample of it."""
    places = np.empty(len(scores))
    places[np.argsort(-scores, kind="stable")] = np.arange(len(scores)) + 0.5
    return np.searchsorted(band_edges(size), places * size / len(scores)) - 1


def with_totals(logits: np.ndarray, sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each row of logits as rates, shifted so that they count up to that row's total."""
    shifts, step = np.zeros((len(logits), 1)), 32.0
    for _ in range(30):
        step /= 2
        shifts += step * np.sign(totals - expit(logits + shifts) @ sizes)[:, None]
    return expit(logits + shifts)


def is_pinned(count: Interval) -> bool:
    """Whether its middle is worth quoting."""
    return count["high"] <= 4 * count["low"] + 20


def _interval(value: float, draws: np.ndarray) -> Interval:
    low, high = np.quantile(draws, [0.05, 0.95]).tolist()
    return {"value": value, "low": min(low, value), "high": max(high, value)}
