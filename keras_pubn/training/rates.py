"""What the labels say about the share of positives in each band of the ranked list.

Each way of labeling gives its own draws of those rates. Answers weigh the draws, in `counts`.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import expit, logit, ndtri, softmax

from keras_pubn.roles import Groups, Worth
from keras_pubn.training.calibration import fit_logistic
from keras_pubn.training.counts import BANDS, Rates, band_edges, bands_of, with_totals
from keras_pubn.training.priors import Share
from keras_pubn.training.readings import Ways
from keras_pubn.training.shapes import SEPARATION, Shapes, recall_at

_DRAWS, _SHARES = 800, 40  # for each way, and the totals among them that get their own curves
_ANYTHING = 0.01  # the chance that no way holds, so that answers can overrule them all
_LOOKALIKES = 0.03  # No curve can show the negatives that look like the clearest positives.
_SMOOTHNESS = 0.9  # the correlation of two neighbouring bands' errors
_LEAST_FOUND = 1 / 7  # of the positives, if those that were found are uneven
_LEAST_RULED = 1 / 80  # of what the checked rows suggest, if a rule chose those
_OVERLAP = (1.2, 1.7)  # separations at which the count is only an upper bound, and is not
_CHANCE_OF_FEWER = 0.3  # than it seems, at the first of those


@dataclass(frozen=True)
class Evidence:
    """Held-out scores. `unlabeled` has only rows that came without a label."""

    scores: Groups  # by the model that ranks the list
    between: Groups | None  # by a model of P against bN
    if_fair: Share  # of those rows, if the labeled positives are a fair sample
    labeled: float  # the labeled positives for each such row, or 0 in separate samples
    size: int  # of the list
    worth: Worth


def rates_of(evidence: Evidence, ways: Ways) -> Rates:
    drawing = _Drawing(evidence, np.random.default_rng(0))
    chances = {**ways._asdict(), "anything": _ANYTHING}
    used = [name for name, chance in chances.items() if chance > 1e-4]
    rates = np.concatenate([getattr(drawing, name)() for name in used])
    weights = np.repeat([chances[name] for name in used], _DRAWS)
    return Rates.of(rates, weights, np.repeat(used, _DRAWS), evidence.worth.unlabeled)


def rates_around(chances: np.ndarray, share: Share) -> Rates:
    """For a list of which only the chances and their share's interval are known."""
    generator, sizes = np.random.default_rng(0), np.diff(band_edges(len(chances)))
    shares = np.append(share.draws(generator, _DRAWS), _log_uniform(1 / len(chances), 0.9))
    weights = np.repeat([1, _ANYTHING], _DRAWS)
    rates = _varied(_by_band(chances, chances, len(chances)), shares, 0.3, sizes, generator)
    return Rates.of(rates, weights, np.repeat(["fair", "anything"], _DRAWS), 1.0)


class _Drawing:
    """A method for each of `Ways`, which gives [draw, band]."""

    def __init__(self, evidence: Evidence, generator: np.random.Generator) -> None:
        scores, self.edges = evidence.scores, band_edges(evidence.size)
        self.evidence, self.generator = evidence, generator
        self.shapes = Shapes(scores.positive, scores.unlabeled, evidence.worth)
        self.varied = partial(_varied, sizes=np.diff(self.edges), generator=generator)
        self.share = max(evidence.if_fair.value, 0.5 / evidence.size)
        self.separation = softmax(self.shapes.log_weights(self.share)) @ SEPARATION
        self.luck = (len(scores.positive) * evidence.worth.positive) ** -0.5

    def fair(self) -> np.ndarray:
        if_fair, least = self.evidence.if_fair, self.evidence.labeled / 2
        shares = if_fair.quantiles(_even())
        if if_fair.source == "estimated" and 0 < least < if_fair.low:
            # Negatives that look like positives pass for them, however many they are.
            fewer = self.generator.random(_DRAWS) < np.interp(
                self.separation, _OVERLAP, [_CHANCE_OF_FEWER, 0]
            )
            shares = np.where(fewer, _log_uniform(least, if_fair.low), shares)
        return self._on_curves(shares, None, 0.1)

    def uneven(self) -> np.ndarray:
        """The hidden positives are more than they seem, and no easier to tell than the labeled."""
        most = max(3 * self.share, self.evidence.labeled * (1 / _LEAST_FOUND - 1))
        shares = _log_uniform(self.share, max(min(most, 0.6), 1.1 * self.share))
        return self._on_curves(shares, self.separation, 0.2)

    def anything(self) -> np.ndarray:
        return self._on_curves(_log_uniform(1 / self.evidence.size, 0.9), np.inf, 0.3)

    def random(self) -> np.ndarray:
        """A sample's estimate, made surer by what the model explains."""
        rates, share, error = self._as_labeled
        return self.varied(rates, _log_normal(share, 0, error), self.luck)

    def checked(self) -> np.ndarray:
        """People check the likelier rows, and a model never learns all of what made them so."""
        rates, share, _ = self._as_labeled
        shares = _log_normal(share, -2 * self.luck, np.hypot(0.1, 2.4 * self.luck))
        return self.varied(rates, shares, np.hypot(0.2, self.luck))

    def ruled(self) -> np.ndarray:
        """At most as if the blank rows were as good as the checked ones, and maybe far fewer."""
        shares = 1.2 * self._as_labeled[1] * _LEAST_RULED ** (1 - np.sqrt(_even()))
        return self._on_curves(shares, np.inf, 0.3)

    def _on_curves(self, shares: np.ndarray, separation: float | None, doubt: float) -> np.ndarray:
        """On ROC curves that fit the labeled positives, or on any up to the `separation`."""
        shares, kept = np.sort(shares).clip(1e-6, 0.98), self.edges / self.edges[-1]
        curves = []
        for share in shares.reshape(_SHARES, -1).mean(axis=1):
            if separation is None:
                weights = softmax(self.shapes.log_weights(share))
            else:
                weights = np.minimum(SEPARATION, 1) ** 2 * (max(separation, 1) >= SEPARATION)
            drawn = self.generator.choice(
                len(weights), _DRAWS // _SHARES, p=weights / weights.sum()
            )
            curves.append(share * np.diff(recall_at(kept, share)[drawn]) / np.diff(kept))
        return self.varied(np.concatenate(curves), shares, doubt)

    @cached_property
    def _as_labeled(self) -> tuple[np.ndarray, float, float]:
        """If blank rows are like labeled ones of their score: rates, their mean, and its error."""
        between = self.evidence.between
        assert between is not None
        labeled = np.concatenate(between[:2])
        is_positive = np.arange(len(labeled)) < len(between.positive)
        curve = fit_logistic(labeled, is_positive)
        chances, missed = (
            curve.probabilities(between.unlabeled),
            is_positive - curve.probabilities(labeled),
        )
        error = np.sqrt((missed @ missed + 0.5) / self.evidence.worth.positive) / len(labeled)
        rates = _by_band(chances, self.evidence.scores.unlabeled, self.evidence.size)
        return rates, float(chances.mean()), float(error / chances.mean())


def _by_band(chances: np.ndarray, scores: np.ndarray, size: int) -> np.ndarray:
    """The mean chance in each band. Bands that the rows do not reach take their neighbours'."""
    bands = bands_of(scores, size)
    rows = np.bincount(bands, minlength=BANDS)
    filled = np.flatnonzero(rows)
    return np.interp(np.arange(BANDS), filled, np.bincount(bands, chances)[filled] / rows[filled])


def _varied(
    rates: np.ndarray,
    shares: np.ndarray,
    doubt: float,
    sizes: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """For each share: the rates, tilted and bent by `doubt`, with that share as their mean."""
    apart = np.abs(np.subtract.outer(np.arange(BANDS), np.arange(BANDS)))
    bends = (
        generator.standard_normal((len(shares), BANDS)) @ np.linalg.cholesky(_SMOOTHNESS**apart).T
    )
    tilts = np.exp(doubt * generator.standard_normal((len(shares), 1)))
    highest = np.exp(-generator.exponential(_LOOKALIKES, (len(shares), 1)))
    logits = logit(rates.clip(1e-5, 1 - 1e-3)) * tilts + 2 * doubt * bends
    return highest * with_totals(logits, sizes, shares * sizes.sum() / highest[:, 0])


def _even() -> np.ndarray:
    return (np.arange(_DRAWS) + 0.5) / _DRAWS


def _log_uniform(least: float, most: float) -> np.ndarray:
    return least * (most / least) ** _even()


def _log_normal(share: float, lean: float, error: float) -> np.ndarray:
    """With that lean and error while the share is small. It stays below 1."""
    return expit(logit(share) + (lean + error * ndtri(_even())) / max(1 - share, 0.3))
