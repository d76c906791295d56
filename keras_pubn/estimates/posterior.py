"""What the labels say about the unlabeled rows: how many are positive, and how to rank them.

The pretrained networks of `learned_prior` give a mixture of Gaussians over the *level*, which is
the log-odds of positives in U, and over the slopes of `curves` along the list. This module
restricts that mixture to what the user knows, and draws curves from it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, softmax
from scipy.stats import norm

from keras_pubn.estimates import learned_prior
from keras_pubn.estimates.counts import RateDraws
from keras_pubn.estimates.curves import BINS, curves
from keras_pubn.estimates.learned_prior import BLEND_WEIGHTS, MECHANISMS, Mixture
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.estimates.summaries import FirstStageScores
from keras_pubn.groups import UNLABELED

# The mechanisms that each value of --labeled-by allows.
LABELED_BY = {
    "found": ("fair", "uneven", "both"),
    "checked": ("checked", "ruled"),
    "random": ("random",),
}
_LEVELS = 1000  # at which the posterior of the share is worked out
_DRAWS, _VAGUE_DRAWS = 5000, 1000
_VAGUE = 0.005  # the probability that the prior is wrong, so that answers can overrule it
# How far a true curve strays from three straight pieces, in log-odds, and how alike that is in
# neighbouring bins. Without that, many answers would make the count too sure.
_BEND, _SMOOTHNESS = 0.7, 0.85


@dataclass(frozen=True)
class Posterior:
    """The joint distribution of the labeling mechanism and the share of positives in U.

    Attributes:
        evidence: the first stage's out-of-fold scores.
        allowed: the mechanisms that may hold.
        bounds: what is known of the share of positives in U.
    """

    evidence: FirstStageScores
    allowed: Collection[str] = MECHANISMS
    bounds: tuple[float, float] = (0, 1)

    @cached_property
    def mixture(self) -> Mixture:
        return learned_prior.predict(self.evidence, learned_prior.load(learned_prior.FILE))

    @cached_property
    def _mechanism_of(self) -> np.ndarray:
        """That of each Gaussian, as a place in `MECHANISMS`."""
        return np.resize(learned_prior.COMPONENTS, len(self.mixture.level))

    @cached_property
    def levels(self) -> np.ndarray:
        """Log-odds of positives in U, evenly spaced."""
        return _levels(self.bounds, self.evidence.sizes[UNLABELED], _LEVELS)

    @cached_property
    def joint(self) -> np.ndarray:
        """The probability of each [level, Gaussian]."""
        mixture = self.mixture
        allowed = np.isin(np.array(MECHANISMS)[self._mechanism_of], list(self.allowed))
        density = norm.logpdf(self.levels[:, None], mixture.level, mixture.level_sd)
        return softmax(np.where(allowed, mixture.log_weight + density, -np.inf))

    @cached_property
    def mechanisms(self) -> dict[str, float]:
        """The probability of each labeling mechanism."""
        probabilities = np.bincount(self._mechanism_of, self.joint.sum(axis=0))
        return dict(zip(MECHANISMS, probabilities.tolist(), strict=True))

    def quantiles(self, at: np.ndarray) -> np.ndarray:
        """Return quantiles of the share of positives in U."""
        return expit(np.interp(at, self.joint.sum(axis=1).cumsum(), self.levels))

    @property
    def share(self) -> Proportion:
        """The share of positives in U."""
        return Proportion(*self.quantiles(np.array([0.5, 0.05, 0.95])).tolist())

    @property
    def blend_weight(self) -> float:
        """The weight of the classifiers of P against N that should give the best list."""
        if self.evidence.between is None:
            return 0.0
        return float(BLEND_WEIGHTS[np.argmax(self.joint.sum(axis=0) @ self.mixture.gains)])

    def rates(self, share_from: "Posterior | None" = None) -> RateDraws:
        """Draw curves along the list, with the share of positives of `share_from` if given."""
        generator, mixture = np.random.default_rng(0), self.mixture
        share_from = share_from or self
        # The tails get more than their share of draws, in case the answers lead there.
        marginal = share_from.joint.sum(axis=1)
        proposal = np.sqrt(marginal) / np.sqrt(marginal).sum()
        at = np.searchsorted(proposal.cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        levels, weights = share_from.levels[at], marginal[at] / proposal[at]
        nearest = np.searchsorted(self.levels, levels).clip(None, _LEVELS - 1)
        # The Gumbel-max trick draws a Gaussian for each level.
        log_joint = np.log(self.joint[nearest] + 1e-300)
        gaussian = np.argmax(log_joint + generator.gumbel(size=log_joint.shape), axis=1)
        shift = (
            mixture.slopes_by_level[gaussian]
            * (levels - mixture.level[gaussian]).clip(-4, 4)[:, None]
        )
        slopes = generator.normal(mixture.slopes[gaussian] + shift, mixture.slopes_sd[gaussian])
        scores, size = (
            self.evidence.blend(self.blend_weight).unlabeled,
            self.evidence.sizes[UNLABELED],
        )
        effective_size = self.evidence.effective_size.unlabeled
        if share_from.levels[0] == share_from.levels[-1] and not self.evidence.pooled:
            # That share is the population's, and these rows are only a sample of it.
            error = (effective_size * size * expit(levels) * expit(-levels)) ** -0.5
            levels = generator.normal(levels, error)
        return _with_vague_draws(scores, size, levels, slopes, weights, effective_size)


def rates_around(probabilities: np.ndarray, share: Proportion) -> RateDraws:
    """Draw curves for a list of which only the rows' probabilities and their mean are known."""
    generator, scores = np.random.default_rng(0), logit(probabilities.clip(1e-6, 1 - 1e-6))
    levels, spread = logit(share.draws(generator, _DRAWS)), scores.std() + 1e-6
    slopes = generator.normal([np.log(spread), 0, 0], 0.3, (_DRAWS, 3))
    return _with_vague_draws(scores / spread, len(scores), levels, slopes, np.ones(_DRAWS), 1.0)


def _with_vague_draws(
    scores: np.ndarray,
    size: int,
    levels: np.ndarray,
    slopes: np.ndarray,
    weights: np.ndarray,
    effective_size: float,
) -> RateDraws:
    levels = np.append(levels, _levels((0, 1), size, _VAGUE_DRAWS))
    generator = np.random.default_rng(1)
    slopes = np.vstack([slopes, generator.normal(generator.choice(slopes, _VAGUE_DRAWS), 0.5)])
    weights = np.append(weights / weights.sum(), np.full(_VAGUE_DRAWS, _VAGUE / _VAGUE_DRAWS))
    steps = np.abs(np.subtract.outer(np.arange(BINS), np.arange(BINS)))
    bends = generator.multivariate_normal(
        np.zeros(BINS), _BEND**2 * _SMOOTHNESS**steps, len(levels), method="cholesky"
    )
    return RateDraws.of(
        curves(scores, size, expit(levels), slopes.clip(-5, 4), bends), weights, effective_size
    )


def _levels(bounds: tuple[float, float], size: int, count: int) -> np.ndarray:
    """Evenly spaced log-odds, at most from a fraction of one row to nearly all rows."""
    low, high = logit(np.clip(bounds, 0.1 / size, 0.99))
    return np.linspace(low, high, count)
