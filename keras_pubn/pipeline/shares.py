"""π and ρ: as given, as an audit found, or estimated, and then checked against the data."""

from collections.abc import Callable
from dataclasses import dataclass

from keras_pubn.config import Config
from keras_pubn.data.task import Task
from keras_pubn.estimates.priors import Share, as_rho, settle
from keras_pubn.findings import Findings, merged
from keras_pubn.methods import METHODS
from keras_pubn.pipeline import checks
from keras_pubn.pipeline.baselines import Baselines
from keras_pubn.pipeline.first_look import FirstLook
from keras_pubn.roles import NEGATIVE, POSITIVE

_NO_RHO = Share(0, 0, 0, "none")


@dataclass(frozen=True)
class Shares:
    prior: Share
    rho: Share
    baselines: Baselines
    findings: Findings


def find_shares(
    task: Task, config: Config, first_look: Callable[[], FirstLook], audited: Share | None = None
) -> Shares:
    wants_rho = bool(task.counts["negative"]) and METHODS[config.method].uses_rho
    prior = audited if config.prior is None else Share.given(config.prior)
    rho = _NO_RHO if config.rho is None else Share.given(config.rho)
    labeled, baselines = task.labeled_shares(), Baselines()
    estimated_prior = estimated_rho = None
    if prior is None or config.baselines or (wants_rho and config.rho is None):
        look = first_look()
        estimated_prior = look.share(POSITIVE).with_labeled(labeled[POSITIVE])
        if wants_rho:
            estimated_rho = as_rho(look.share(NEGATIVE).with_labeled(labeled[NEGATIVE]))
            rho = estimated_rho if config.rho is None else rho
        prior, rho = settle(prior or estimated_prior, rho, *labeled)
        baselines = look.baselines()
    between = baselines.scores.get("labeled_only")
    findings = merged(
        checks.check_negatives(between) if between else (),
        checks.check_prior(prior, estimated_prior, labeled[POSITIVE]),
        checks.check_rho(prior, rho, estimated_rho),
    )
    return Shares(prior, rho, baselines, findings)
