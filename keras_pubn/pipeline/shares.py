"""How the rows got their labels, π and ρ: as given, as an audit found, or estimated."""

from collections.abc import Callable
from dataclasses import dataclass

from keras_pubn.config import Config
from keras_pubn.data.leaks import CHOSEN_BY_COLUMN
from keras_pubn.data.task import Task
from keras_pubn.findings import Findings, merged
from keras_pubn.methods import METHODS
from keras_pubn.pipeline import checks, counting
from keras_pubn.pipeline.baselines import Baselines
from keras_pubn.pipeline.first_look import FirstLook, Look
from keras_pubn.roles import NEGATIVE, POSITIVE
from keras_pubn.training import readings
from keras_pubn.training.priors import Share, as_rho, settle
from keras_pubn.training.readings import Reading

_NO_RHO = Share(0, 0, 0, "none")


@dataclass(frozen=True)
class Shares:
    reading: Reading
    prior: Share
    if_fair: Share  # π, if the labeled positives are a fair sample
    rho: Share
    between: Look | None  # P against bN, if the count rests on it
    baselines: Baselines
    findings: Findings


def find_shares(
    task: Task,
    config: Config,
    first_look: Callable[[], FirstLook],
    audited: Share | None = None,
    weighs_readings: bool = True,
) -> Shares:
    wants_rho = bool(task.counts["negative"]) and METHODS[config.method].uses_rho
    prior = if_fair = audited if config.prior is None else Share.given(config.prior)
    rho = _NO_RHO if config.rho is None else Share.given(config.rho)
    labeled, baselines, reading = task.labeled_shares(), Baselines(), readings.PAPERS
    if weighs_readings and task.pooled and config.prior is None:
        rows = first_look().sampled
        worth = task.worth(rows.positive, rows.unlabeled).positive
        set_apart = any(finding.code == CHOSEN_BY_COLUMN for finding in task.findings)
        reading = readings.weigh(first_look().looks, config.labeled_by, worth, set_apart)
    estimated_prior = estimated_rho = None
    if prior is None or config.baselines or (wants_rho and config.rho is None):
        look = first_look()
        estimated_prior = look.share(POSITIVE).with_labeled(labeled[POSITIVE])
        if_fair = prior or settle(estimated_prior, rho, *labeled)[0]
        if prior is None and reading != readings.PAPERS:
            scores, between = look.looks.positive, look.looks.between
            rates = counting.rates(task, reading, if_fair, look.sampled, scores, between)
            prior = counting.prior_by_labels(task, rates)
        if wants_rho:
            estimated_rho = as_rho(look.share(NEGATIVE).with_labeled(labeled[NEGATIVE]))
            rho = estimated_rho if config.rho is None else rho
        prior, rho = settle(prior or if_fair, rho, *labeled)
        baselines = look.baselines()
    # Rows that were chosen for looking alike are no sign of wrong labels.
    between_labels = reading.value != "checked" and baselines.scores.get("labeled_only")
    findings = merged(
        checks.check_negatives(between_labels) if between_labels else (),
        checks.check_prior(prior, estimated_prior, labeled[POSITIVE]),
        checks.check_rho(prior, rho, estimated_rho),
    )
    by_labels = (
        first_look().between_labeled
        if reading.chances["checked"] + reading.chances["random"] > 0
        else None
    )
    return Shares(reading, prior, if_fair or prior, rho, by_labels, baselines, findings)
