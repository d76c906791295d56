"""π, ρ and the simple baselines, all from the probe's out-of-fold scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from keras_pubn.config import Config
from keras_pubn.data.splits import Fold
from keras_pubn.data.store import FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.estimates.priors import Share, as_prior, as_rho, estimate_share, settle
from keras_pubn.findings import Findings, merged
from keras_pubn.methods import METHODS
from keras_pubn.pipeline import checks
from keras_pubn.pipeline.probe import Probe
from keras_pubn.roles import NEGATIVE, POSITIVE, Groups

_NO_RHO = Share(0, 0, 0, "none")


@dataclass(frozen=True)
class Baselines:
    rows: Groups | None = None
    flags: Mapping[str, Groups] = field(default_factory=dict)  # on those rows, by name
    findings: Findings = ()


@dataclass(frozen=True)
class Shares:
    prior: Share
    rho: Share
    baselines: Baselines
    findings: Findings


def find_shares(task: Task, config: Config, store: FeatureStore, folds: list[Fold]) -> Shares:
    wants_rho = bool(task.counts["negative"]) and METHODS[config.method].uses_rho
    rho = _NO_RHO if config.rho is None else Share.given(config.rho)
    estimated_prior = estimated_rho = None
    if config.prior is None or config.baselines or (wants_rho and config.rho is None):
        probe = Probe(store, Groups.union([fold.train for fold in folds]), config.seed)
        against_rest = probe.out_of_fold(probe.groups.positive)
        estimated_prior = as_prior(_share_of(POSITIVE, task, probe, against_rest))
        prior = estimated_prior if config.prior is None else Share.given(config.prior)
        if wants_rho:
            scores = probe.out_of_fold(probe.groups.negative)
            estimated_rho = as_rho(_share_of(NEGATIVE, task, probe, scores))
            rho = estimated_rho if config.rho is None else rho
        prior, rho = settle(prior, rho, *task.labeled_shares())
        baselines = _baselines(probe, folds, against_rest, prior.value)
    else:
        prior, baselines = Share.given(config.prior), Baselines()
    findings = merged(
        baselines.findings,
        checks.check_prior(prior, estimated_prior, task.labeled_shares()[0]),
        checks.check_rho(prior, rho, estimated_rho),
    )
    return Shares(prior, rho, baselines, findings)


def _share_of(group: int, task: Task, probe: Probe, scores: np.ndarray) -> Share:
    """Estimate, score again without the rows of U that are likely of the kind, and re-estimate."""
    labeled, population = probe.groups[group], probe.groups.unlabeled
    # In one table, only the rows outside the group are a sample independent of it.
    others = np.setdiff1d(population, task.groups[group]) if task.pooled else population
    at_labeled, at_others = (np.searchsorted(probe.rows, rows) for rows in (labeled, others))
    first = estimate_share(scores[at_labeled], scores[at_others])
    likely = others[scores[at_others] > np.quantile(scores[at_others], 1 - min(first.value, 0.7))]
    scores = probe.out_of_fold(labeled, np.setdiff1d(probe.rows, likely))
    share = estimate_share(scores[at_labeled], scores[at_others])
    return share.with_labeled(task.labeled_shares()[group])


def _baselines(
    probe: Probe, folds: list[Fold], against_rest: np.ndarray, prior: float
) -> Baselines:
    """Flags of the two cheap alternatives, on rows that they did not see either."""
    groups = probe.groups
    holdout = Groups.union([fold.holdout for fold in folds])
    cross_fitted = np.isin(holdout.positive, groups.positive).any()
    rows = groups if cross_fitted else probe.thinned(holdout)

    def held_out(out_of_fold: np.ndarray, others: np.ndarray | None) -> Groups:
        return probe.by_group(out_of_fold) if cross_fitted else probe.score_new(rows, others)

    cut = np.quantile(probe.by_group(against_rest).unlabeled, 1 - prior)
    flags = {"blank_as_negative": held_out(against_rest, None).map(lambda s: s >= cut)}
    if not len(groups.negative):
        return Baselines(rows, flags)
    between = probe.out_of_fold(groups.positive, groups.negative)
    flags["labeled_only"] = held_out(between, groups.negative).map(lambda s: s >= 0)
    return Baselines(rows, flags, tuple(checks.check_negatives(probe.by_group(between))))
