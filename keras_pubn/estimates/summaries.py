"""The summary statistics of a table's out-of-fold scores, which are all that the posterior reads.

U is the rows that came without a label. After any change here, run `benchmarks/fit_prior.py`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

from keras_pubn.estimates.calibration import fit_logistic
from keras_pubn.estimates.metrics import auc_between, share_at_least
from keras_pubn.groups import ALL_ROWS, EffectiveSize, Groups

_RECALLS = np.array([0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95])  # of P, at the cuts that are read


class Estimate(NamedTuple):
    """The log-odds of positives in U, with its standard error."""

    level: float
    error: float

    @classmethod
    def of(cls, share: float, relative_error: float) -> "Estimate":
        share = float(np.clip(share, 1e-5, 0.95))
        return cls(float(logit(share)), min(float(relative_error) / (1 - share), 1.0))


@dataclass(frozen=True)
class FirstStageScores:
    """Out-of-fold scores of a sample of P, N and U, and how large the groups are.

    Attributes:
        positive: by a classifier of P against the rest.
        negative: by a classifier of N against the rest, if there is one.
        between: by a classifier of P against N, if there is one.
        sizes: the rows of P, N and U, before they were sampled.
        pooled: whether P and N came out of the same table as U.
        effective_size: the effective sample size of a row.
    """

    positive: Groups
    negative: Groups | None
    between: Groups | None
    sizes: tuple[int, int, int]
    pooled: bool
    effective_size: EffectiveSize = ALL_ROWS

    def blend(self, weight: float) -> Groups:
        """Return standardised scores, in which the classifier of P against N has that weight."""
        own, other = _standardised(self.positive), _standardised(self.between or self.positive)
        mixed = ((1 - weight) * a + weight * b for a, b in zip(own, other, strict=True))
        return _standardised(Groups(*mixed))

    @cached_property
    def if_scar(self) -> Estimate:
        """The positives in U, if P is a fair sample of them and the top of the list is pure.

        This is the best-bin estimate of Garg and others (NeurIPS 2021): the least ratio of U's
        share above a cut to P's, where each ratio is raised by its standard error to choose.
        """
        ratios, errors = self._ratios(self.positive, np.linspace(0.1, 0.98, 23))
        best = np.argmin(ratios + 3 * errors)
        return Estimate.of(np.exp(ratios[best]), errors[best])

    @cached_property
    def if_checked(self) -> Estimate:
        """The positives in U, if its rows are like the labeled rows with their score."""
        if self.between is None:
            return self.if_scar
        labeled = np.concatenate(self.between[:2])
        is_positive = np.arange(len(labeled)) < len(self.between.positive)
        curve = fit_logistic(labeled, is_positive)
        sampled = np.divide([len(own) for own in self.between[:2]], self.sizes[:2])
        logits = curve.logits(self.between.unlabeled) + np.log(sampled[1] / sampled[0])
        missed = is_positive - curve.probabilities(labeled)
        error = np.sqrt((missed @ missed + 0.5) / self.effective_size.positive) / is_positive.sum()
        return Estimate.of(expit(logits).mean(), error)

    @cached_property
    def summaries(self) -> dict[str, float]:
        """The statistics by name. Those that need negatives are left out if there are none."""
        positives, _, unlabeled = map(len, self.positive)
        ratios, errors = self._ratios(self.positive, _RECALLS)
        own, bound = _standardised(self.positive), log_expit(self.if_scar.level)
        share = np.exp(bound)
        overlap = 1 - (auc_between(own.positive, own.unlabeled) - share / 2) / (1 - share)
        found = {
            "pooled": float(self.pooled),
            "has negatives": float(self.between is not None),
            "positives": np.log(positives * self.effective_size.positive),
            "unlabeled": np.log(unlabeled * self.effective_size.unlabeled),
            "clustered": np.log(self.effective_size.positive),
            "if SCAR": self.if_scar.level,
            "its error": np.log(self.if_scar.error),
            "overlap if SCAR": np.arcsinh(100 * overlap),
            "rise of the ratio": np.arcsinh(10 * (ratios[5] - ratios[1])),
            "its significance": np.arcsinh((ratios[5] - ratios[1]) / errors[1]),
            "AUC of P": _log_odds_auc(own.positive, own.unlabeled),
            "mean of P": np.arcsinh(own.positive.mean()),
            "spread of P": np.log(own.positive.std() + 0.05),
            **_numbered("ratio", np.arcsinh(3 * (ratios - bound))),
            **_numbered("quantile", np.quantile(own.unlabeled, [0.1, 0.5, 0.8, 0.98])),
        }
        if self.pooled:
            labeled = np.log(self.sizes[0] / self.sizes[2])
            found |= {"labeled": labeled, "found if SCAR": labeled - bound}
        return found | self._about_negatives()

    def _about_negatives(self) -> dict[str, float]:
        """Whoever checks rows picks P and N alike, so their classifiers learn that in common."""
        if self.negative is None or self.between is None:
            return {}
        own, negative, between = map(_standardised, (self.positive, self.negative, self.between))
        either = Groups(*map(np.logaddexp, own, negative))
        chosen = _log_odds_auc(np.concatenate(either[:2]), either.unlabeled)
        surprises = [self._unlike_u(scores) for scores in (either, own, negative, between)]
        cut = np.median(between.positive)
        clear = Groups(*(s[b >= cut] for s, b in zip(negative, between, strict=True)))
        checked, odds = self.if_checked, np.log(self.sizes[0] / self.sizes[1])
        ratios, _ = self._ratios(between, _RECALLS[1::2])
        return {
            "negatives": np.log(len(own.negative) * self.effective_size.positive),
            "negatives for each row": np.log(self.sizes[1] / self.sizes[2]) * self.pooled,
            "if checked": checked.level - self.if_scar.level,
            "its error, if checked": np.log(checked.error),
            "if checked, against the labels": np.arcsinh(3 * (checked.level - odds)),
            "AUC of the labeled": chosen,
            **_numbered("labeled against U", np.arcsinh(np.ravel(surprises) / 2)),
            "labeled unlike U": np.log(np.mean(np.square(surprises)) + 1),
            "labeled like U": np.exp(-np.mean(np.square(surprises)) / 3),
            "AUC of N, as positive": _log_odds_auc(own.negative, own.unlabeled),
            "AUC of P against N, as positive": _log_odds_auc(own.positive, own.negative),
            "AUC of P, as negative": _log_odds_auc(negative.positive, negative.unlabeled),
            "AUC of N, as negative": _log_odds_auc(negative.negative, negative.unlabeled),
            "AUC of the clearest P, as negative": _log_odds_auc(clear.positive, clear.unlabeled),
            "AUC of P, between": _log_odds_auc(between.positive, between.unlabeled),
            "AUC of N, between": _log_odds_auc(between.negative, between.unlabeled),
            "AUC of P against N": _log_odds_auc(between.positive, between.negative),
            **_numbered("ratio, between", ratios - log_expit(checked.level)),
            **_numbered("correlation", np.array([*map(_correlation, own, negative)])),
            **_numbered("correlation, between", np.array([*map(_correlation, own, between)])),
        }

    def _unlike_u(self, scores: Groups) -> tuple[float, float]:
        """Two z-scores that are near 0 if rows were checked at random: by AUC, and at the top."""
        labeled, cut = np.concatenate(scores[:2]), np.median(scores.positive)
        sizes = self.effective_size.positive * np.array([len(labeled), len(scores.unlabeled)])
        by_auc = (auc_between(labeled, scores.unlabeled) - 0.5) / np.sqrt((1 / sizes).sum() / 12)
        top = sizes * [np.mean(labeled >= cut), np.mean(scores.unlabeled >= cut)] + 0.5
        return by_auc, -np.diff(np.log(top / sizes))[0] / np.sqrt((1 / top).sum())

    def _ratios(self, scores: Groups, recalls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At the cuts that keep those shares of P: the log of U's share over P's, and its error."""
        cuts = np.quantile(scores.positive, 1 - recalls)
        positives, unlabeled = len(scores.positive), len(scores.unlabeled)
        of_p = share_at_least(scores.positive, cuts)
        of_u = (share_at_least(scores.unlabeled, cuts) * unlabeled + 0.5) / (unlabeled + 1)
        variance = (1 - of_p + 1 / positives) / (of_p * positives * self.effective_size.positive)
        variance += (1 - of_u) / (of_u * unlabeled * self.effective_size.unlabeled)
        return np.log(of_u / of_p), np.sqrt(variance)


def _standardised(scores: Groups) -> Groups:
    center, spread = scores.unlabeled.mean(dtype=float), scores.unlabeled.std(dtype=float) + 1e-6
    return scores.map(lambda own: (own - center) / spread)


def _log_odds_auc(higher: np.ndarray, lower: np.ndarray) -> float:
    return float(logit(np.clip(auc_between(higher, lower), 0.002, 0.998))) if len(lower) else 0.0


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.cov(one, other, bias=True)[0, 1] / (one.std() * other.std() + 1e-12))


def _numbered(name: str, values: np.ndarray) -> dict[str, float]:
    return {f"{name} {number}": float(value) for number, value in enumerate(values, 1)}
