"""The class prior π and ρ of a task: as given, as an audit found, or from the first stage."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from keras_pubn.config import Config, ends_of_range
from keras_pubn.data.leaks import CHOSEN_BY_COLUMN
from keras_pubn.data.task import Task
from keras_pubn.estimates.learned_prior import MECHANISMS
from keras_pubn.estimates.posterior import LABELED_BY, Posterior
from keras_pubn.estimates.proportions import Proportion, cautious_rho, clip_to_feasible
from keras_pubn.findings import Findings, merged
from keras_pubn.groups import NEGATIVE, POSITIVE
from keras_pubn.method.risks import METHODS
from keras_pubn.training import checks
from keras_pubn.training.baselines import Baselines
from keras_pubn.training.first_stage import FirstStage, NetworkFirstStage

# The only one of `MECHANISMS` in which the labeled positives were selected completely at random.
SCAR = ("fair",)


@dataclass(frozen=True)
class Priors:
    """What is known of a task before its final models train.

    Attributes:
        prior: π.
        rho: ρ.
        posterior: of the positives among the unlabeled rows. None if no first stage was needed.
        baselines: the first stage's scores.
        findings: where the data contradicts what was given.
    """

    prior: Proportion
    rho: Proportion
    posterior: Posterior | None = None
    baselines: Baselines = Baselines()
    findings: Findings = ()

    @property
    def assumes_scar(self) -> bool:
        """Whether no other labeling mechanism was considered."""
        return self.posterior is None or self.posterior.allowed == SCAR

    @property
    def mechanisms(self) -> dict[str, float]:
        """The probability of each labeling mechanism."""
        if self.posterior:
            return self.posterior.mechanisms
        return {name: float(name in SCAR) for name in MECHANISMS}

    @property
    def labeled_by(self) -> str:
        """The likeliest value of --labeled-by."""
        return max(LABELED_BY, key=lambda name: sum(self.mechanisms[m] for m in LABELED_BY[name]))


def find_priors(
    task: Task,
    config: Config,
    first_stage: Callable[[], FirstStage | NetworkFirstStage],
    audited: Proportion | None = None,
    assume_scar: bool = False,
) -> Priors:
    """Settle π and ρ, and check those that were given against the data.

    Args:
        first_stage: called only if something must be estimated.
        audited: π as an audit has measured it.
        assume_scar: whether the positives are a fair sample unless the config says otherwise.
    """
    wants_rho = bool(task.counts["negative"]) and METHODS[config.method].uses_rho
    rho = Proportion(0, 0, 0, "none") if config.rho is None else Proportion.given(config.rho)
    known = _given_prior(task, config)
    if audited and not isinstance(config.prior, float):  # It beats any rough knowledge.
        known = audited
    is_exact = known is not None and known.low == known.high
    mechanisms = _mechanisms(task, config, assume_scar or bool(task.fixed_fold))
    must_estimate = config.baselines or mechanisms != SCAR or (wants_rho and config.rho is None)
    if known and is_exact and not must_estimate:
        return Priors(known, rho, findings=tuple(checks.check_rho(known, rho, None)))

    stage = first_stage()
    posterior = Posterior(stage.evidence(), mechanisms)
    prior = from_data = _in_population(task, posterior.share, POSITIVE)
    if known:
        bounds = task.unlabeled_share_of(known.low), task.unlabeled_share_of(known.high)
        posterior = replace(posterior, bounds=bounds)
        in_range = _in_population(task, posterior.share, POSITIVE)
        prior = known if is_exact or known.source == "audit" else in_range
    estimated_rho = None
    if wants_rho:
        share_like_n = Posterior(stage.evidence(NEGATIVE), SCAR).share
        estimated_rho = cautious_rho(_in_population(task, share_like_n, NEGATIVE))
        rho = estimated_rho if config.rho is None else rho
    prior, rho = clip_to_feasible(prior, rho, *task.labeled_shares())
    priors = Priors(prior, rho, posterior, stage.baselines())
    # Checked rows were often picked for looking positive, so there P and N may well look alike.
    p_against_n = None if priors.labeled_by == "checked" else posterior.evidence.between
    findings = merged(
        checks.check_negatives(p_against_n) if p_against_n else (),
        checks.check_prior(known, from_data),
        checks.check_rho(prior, rho, estimated_rho),
    )
    return replace(priors, findings=findings)


def _given_prior(task: Task, config: Config) -> Proportion | None:
    """π as --prior or --found gives it, which may be a range."""
    if config.prior is not None:
        low, high = ends_of_range(config.prior)
    elif config.found is not None:
        found = np.maximum(ends_of_range(config.found), 1e-9)
        # π is the labeled share divided by the share found, so the ends swap.
        high, low = np.minimum(task.labeled_shares()[POSITIVE] / found, 0.99).tolist()
    else:
        return None
    return Proportion((low + high) / 2, low, high, "given")


def _mechanisms(task: Task, config: Config, assume_scar: bool) -> tuple[str, ...]:
    """Those that the data and --labeled-by allow."""
    allowed: tuple[str, ...] = MECHANISMS
    if assume_scar:
        allowed = SCAR
    elif not (task.pooled and task.counts["negative"]):
        allowed = LABELED_BY["found"]
    if config.labeled_by == "checked":  # That includes checks at random.
        allowed = LABELED_BY["checked"] + LABELED_BY["random"]
    elif config.labeled_by == "random" or (config.labeled_by and not assume_scar):
        allowed = LABELED_BY[config.labeled_by]
    # If a column that was left out decided which rows got labels, they were not chosen at random.
    if len(allowed) > 1 and any(finding.code == CHOSEN_BY_COLUMN for finding in task.findings):
        allowed = tuple(name for name in allowed if name != "random")
    return allowed


def _in_population(task: Task, of_unlabeled: Proportion, label: int) -> Proportion:
    """From a class's share of the rows that came without a label, to its share of all rows."""
    labeled = task.labeled_shares()
    return of_unlabeled.times(1 - sum(labeled)).plus(labeled[label])
