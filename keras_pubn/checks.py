"""Warnings that catch a wrong run."""

import numpy as np
from scipy import stats

from keras_pubn.data.groups import Groups
from keras_pubn.data.task import Task
from keras_pubn.errors import Findings
from keras_pubn.metrics import Interval
from keras_pubn.priors import Share

_FEW_POSITIVES = 100
# A given share is questioned only when it lies this far outside the estimate's interval.
_SLACK = 0.03


def check_prior(task: Task, prior: Share, estimated: Share | None) -> None:
    findings, least = task.findings, task.labeled_shares()[0]
    if prior.source == "estimated":
        if prior.upper_bound_only:
            findings.warn(
                "prior_upper_bound",
                "The classes overlap, so the data bounds the share of positives only from above: "
                f"it is at most about {prior.high:.2f} and may be lower. The interval is "
                "widened for that. If you know the share, pass --prior.",
            )
        return
    mend = "Check --prior, which is the share in the whole population, or leave it out."
    if prior.value < least:
        message = f"The prior is {prior.value:g}, but {least:.3f} of the rows are labeled positive."
        findings.warn("prior_contradicted", f"{message} {mend}")
    elif estimated and not 0.75 * estimated.low <= prior.value <= estimated.high + _SLACK:
        findings.warn(
            "prior_contradicted",
            f"The prior is {prior.value:g}, but the data puts the share of positives at "
            f"{estimated.value:.2f} ({estimated.low:.2f} to {estimated.high:.2f}). {mend}",
        )


def check_rho(task: Task, prior: Share, rho: Share, estimated: Share | None) -> None:
    most = min(1 - prior.value, estimated.high + _SLACK if estimated else 1)
    if rho.source == "given" and rho.value > most + 1e-9:
        task.findings.warn(
            "rho_too_high",
            f"rho is {rho.value:g}, but at most about {most:.2f} of the population looks like the "
            "labeled negatives. Lower --rho or leave it out: too low is safe, too high is not.",
        )


def check_negatives(findings: Findings, scores: Groups) -> None:
    """`scores` come, out of fold, from a classifier of P against bN."""
    pairs = len(scores.positive) * len(scores.negative)
    auc = stats.mannwhitneyu(scores.positive, scores.negative).statistic / pairs
    if auc < 0.7:
        findings.warn(
            "negatives_like_positives",
            f"The labeled negatives look like the positives (AUC {auc:.2f}, where 0.5 is chance). "
            "Check the labels, and that the features say something about them.",
        )


def check_scores(
    findings: Findings, flags: Groups, prior: Share, estimated: dict[str, Interval]
) -> None:
    """`flags` are the predictions on the holdout rows."""
    count = len(flags.positive)
    if count < _FEW_POSITIVES:
        recall = estimated["recall"]
        findings.warn(
            "few_positives",
            f"Only {count} positives stand behind the estimates, so they are rough: recall may be "
            f"anywhere from {recall['low']:.0%} to {recall['high']:.0%}. More labels narrow them.",
        )
    recall, flagged = flags.positive.mean(), flags.unlabeled.mean()
    noise = np.sqrt(
        prior.value**2 * (recall * (1 - recall) + 1 / count) / count + 0.25 / len(flags.unlabeled)
    )
    if prior.low * recall - flagged > 3 * noise:
        findings.warn(
            "prior_contradicted",
            f"The model finds {recall:.0%} of the positives in {flagged:.0%} of the population, "
            f"which a prior of {prior.value:g} does not allow. Lower --prior or leave it out.",
        )
    if estimated["auc"]["low"] <= 0.5:
        findings.warn(
            "no_signal",
            "The model ranks held-out positives no better than chance would. The features may "
            "say nothing about the label, or there are too few positives.",
        )


def check_predictions(
    findings: Findings, flags: np.ndarray, prior: float, threshold: float
) -> None:
    if flags.all() or not flags.any():
        findings.warn(
            "one_class",
            f"The model calls every unlabeled row {'positive' if flags.any() else 'negative'}. "
            f"Likely causes: a wrong prior ({prior:.3g}), features too weak for any row to cross "
            f"the threshold ({threshold:.3g}), or a learning rate that is too high or too low. "
            "The ranking may still serve: see the AUC, and try --threshold f1.",
        )
