"""Refusals and warnings that catch a wrong run. Each is a function of plain values."""

from collections.abc import Iterator, Mapping

import numpy as np

from keras_pubn.config import Config, ends_of_range
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.estimates.metrics import Interval, auc_between
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.findings import Finding, Findings, notice, warning
from keras_pubn.groups import ALL_ROWS, EffectiveSize, Groups
from keras_pubn.method.risks import METHODS

_FEW_POSITIVES = 100
_LEAST_SEPARATED = 15
# A given share is questioned only when it lies this far outside the estimate's interval.
_SLACK = 0.03
_MEND_PRIOR = "Check --prior, which is the share in the whole population, or --found."


def check_method(counts: Mapping[str, int], method: str, rho: float | None) -> None:
    """Refuse a method or a ρ that needs labeled negatives where there are none."""
    if counts["negative"]:
        if method == "pu_pn" and rho == 0:
            raise PUbNError(
                "pu_pn needs rho above 0. Give it, or leave it out to have it estimated."
            )
    elif METHODS[method].needs_negatives:
        raise PUbNError(f"{method} needs labeled negatives, and there are none. Use pubn or nnpu.")
    elif rho:
        raise PUbNError(f"rho is {rho}, but no rows are labeled negative. Leave rho out.")


def check_knowledge(config: Config, task: Task) -> None:
    """Refuse a --prior, --found or --labeled-by that the data rules out."""
    pooled, least = task.pooled, task.labeled_shares()[0]
    if config.prior is not None and (most := ends_of_range(config.prior)[1]) < least:
        raise PUbNError(
            f"--prior is at most {most:g}, but {least:.3f} of the rows are already labeled "
            "positive. Give the share of positives among all rows, the labeled ones included, or "
            "leave it out."
        )
    if config.found is not None and not pooled:
        raise PUbNError(
            "--found is the share of one collection's positives that have a label, but these are "
            "separate samples. Give --prior, or add --sampling pooled if they are one collection."
        )
    if (labeled_by := config.labeled_by) in (None, "found"):
        return
    if not task.counts["negative"]:
        raise PUbNError(
            f"--labeled-by {labeled_by} means that rows were marked either way, but none is "
            "labeled negative. Label those that were not positive, or leave --labeled-by out."
        )
    if not pooled:
        raise PUbNError(
            f"--labeled-by {labeled_by} means that the labeled rows came out of the same "
            "collection as the others. If they did, add --sampling pooled."
        )


def check_narrow(prior: Proportion) -> Iterator[Finding]:
    """Warn if π's interval is too wide for its middle to mean much."""
    if prior.upper_bound_only:
        yield warning(
            "prior_upper_bound",
            f"The labels leave the share of positives open: anything from {prior.low:.1%} to "
            f"{prior.high:.1%} of all rows fits them.",
        )


def check_prior(known: Proportion | None, estimated: Proportion) -> Findings:
    """Warn if a given π lies far from what the labels suggest."""
    if not known or known.source != "given":
        return ()
    if known.high >= 0.75 * estimated.low and known.low <= estimated.high + _SLACK:
        return ()
    message = (
        f"You put the share of positives at {_given(known)}, but the data puts it at "
        f"{estimated.value:.2f} ({estimated.low:.2f} to {estimated.high:.2f}). {_MEND_PRIOR}"
    )
    return (warning("prior_contradicted", message),)


def _given(share: Proportion) -> str:
    return f"{share.low:.3g} to {share.high:.3g}" if share.low < share.high else f"{share.low:.3g}"


def check_rho(
    prior: Proportion, rho: Proportion, estimated: Proportion | None
) -> Iterator[Finding]:
    """Warn if a given ρ is too high."""
    most = min(1 - prior.value, estimated.high + _SLACK if estimated else 1)
    if rho.source == "given" and rho.value > most + 1e-9:
        yield warning(
            "rho_too_high",
            f"rho is {rho.value:g}, but at most about {most:.2f} of the population looks like the "
            "labeled negatives. Lower --rho or leave it out: too low is safe, too high is not.",
        )


def check_negatives(scores: Groups) -> Iterator[Finding]:
    """Warn if the out-of-fold `scores` of a classifier of P against N hardly tell them apart."""
    auc = auc_between(scores.positive, scores.negative)
    if auc < 0.7:
        yield warning(
            "negatives_like_positives",
            f"The labeled negatives look like the positives (AUC {auc:.2f}, where 0.5 is chance). "
            "Check the labels, and that the features say something about them.",
        )


def check_separation(
    positive: np.ndarray, unlabeled: np.ndarray, pooled: bool, effective_size: float = 1.0
) -> Iterator[Finding]:
    """Warn if held-out positives score above nearly all unlabeled rows, as with a leak."""
    for cut in np.quantile(positive, [0.2, 0.5, 0.7]):
        above, alike = int((positive > cut).sum()), int((unlabeled > cut).sum())
        rare = pooled or alike <= 0.001 * len(unlabeled)
        if above * effective_size >= _LEAST_SEPARATED and alike <= 0.1 * above and rare:
            yield warning(
                "label_leak",
                f"{above:,} of {len(positive):,} held-out positives score above all but {alike:,} "
                "of the unlabeled rows. Either you have found nearly all positives already, or "
                "something in the input gives the label away, and then no estimate holds. See "
                "what the model relies on in the report, and drop such a column with --ignore.",
            )
            return


def check_scores(
    flags: Groups,
    prior: Proportion,
    estimated: dict[str, Interval],
    effective_size: EffectiveSize = ALL_ROWS,
) -> Iterator[Finding]:
    """Warn of few positives, too high a π, or no signal. `flags` are held-out predictions."""
    count = max(1, round(len(flags.positive) * effective_size.positive))
    if count < _FEW_POSITIVES:
        kind = (
            "held-out positives"
            if effective_size.positive == 1
            else "independent held-out positives"
        )
        yield warning(
            "few_positives",
            f"Only {count} {kind} stand behind the estimates, so they are rough. Go by their "
            "intervals, which more labels would narrow.",
        )
    recall, flagged = flags.positive.mean(), flags.unlabeled.mean()
    noise = np.sqrt(
        prior.value**2 * (recall * (1 - recall) + 1 / count) / count
        + 0.25 / (len(flags.unlabeled) * effective_size.unlabeled)
    )
    if prior.low * recall - flagged > 3 * noise:
        yield warning(
            "prior_contradicted",
            f"The model finds {recall:.0%} of the positives in {flagged:.0%} of the population, "
            f"which a prior of {prior.value:g} does not allow. Lower --prior or leave it out.",
        )
    if estimated["auc"]["low"] <= 0.5:
        yield warning(
            "no_signal",
            "The model ranks held-out positives no better than chance would. The features may "
            "say nothing about the label, or there are too few positives.",
        )


def check_keywords(learners: Mapping[str, float]) -> Iterator[Finding]:
    """Warn if the keyword model leads the blend, as it does after a keyword search."""
    if learners.get("keywords", 0) > 1 / 3:
        yield warning(
            "few_words",
            "A few words set the labeled positives apart. If you found them by searching for those "
            "words, the list and the estimates miss the positives that lack them.",
        )


def check_latest_labels(change: float, positives: int) -> Iterator[Finding]:
    """Note it if labeled positives are `change` times as common in the latest rows as in all."""
    if abs(np.log(change)) > max(np.log(1.3), 2 / np.sqrt(positives)):
        yield notice(
            "latest_labels",
            f"Labeled positives are {change:.1f} times as common in the latest rows as in all. "
            "Their figures assume that only the labeling has changed, and their intervals allow "
            "that the share of positives has.",
        )


def check_predictions(flags: np.ndarray, prior: float, threshold: float) -> Iterator[Finding]:
    """Warn if every row gets the same prediction."""
    if flags.all() or not flags.any():
        yield warning(
            "one_class",
            f"The model calls every unlabeled row {'positive' if flags.any() else 'negative'}. "
            f"Likely causes: a wrong prior ({prior:.3g}), features too weak for any row to cross "
            f"the threshold ({threshold:.3g}), or a learning rate that is too high or too low. "
            "The ranking may still serve: see the AUC, and try --threshold f1.",
        )
