"""The posterior of a task, and π and ρ: as given, as an audit found, or from that posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from keras_pubn.config import Config, ends_of_range
from keras_pubn.data.leaks import CHOSEN_BY_COLUMN
from keras_pubn.data.task import Task
from keras_pubn.estimates.posterior import LABELED_BY, Posterior
from keras_pubn.estimates.prior import MECHANISMS
from keras_pubn.estimates.shares import Proportion, as_rho, settle
from keras_pubn.estimates.summaries import Evidence
from keras_pubn.findings import Findings, merged
from keras_pubn.groups import NEGATIVE, POSITIVE, Groups
from keras_pubn.method.risks import METHODS
from keras_pubn.training import checks
from keras_pubn.training.baselines import Baselines

_NO_RHO = Proportion(0, 0, 0, "none")
FAIR = ("fair",)


class FirstStage(Protocol):
    """Classifiers that need no class prior."""

    def evidence(self, label: int = POSITIVE) -> Evidence:
        """Out-of-fold scores, with the rows of that role as P."""

    def baselines(self) -> Baselines: ...


@dataclass(frozen=True)
class Shares:
    posterior: Posterior | None  # None if all was given, and no first stage was needed
    mechanisms: tuple[str, ...]  # those that were weighed
    prior: Proportion
    rho: Proportion
    baselines: Baselines
    findings: Findings

    @property
    def chances(self) -> dict[str, float]:
        """Of each labeling mechanism."""
        if self.posterior:
            return self.posterior.mechanisms
        return {name: float(name in FAIR) for name in MECHANISMS}

    @property
    def labeled_by(self) -> str:
        return max(
            LABELED_BY, key=lambda name: sum(map(self.chances.__getitem__, LABELED_BY[name]))
        )

    def describe(self, given: bool) -> dict[str, Any]:
        """`labeled_by` of result.json. `given` is whether the user said it."""
        source = "given" if given or self.mechanisms == FAIR else "estimated"
        ways = {name: round(chance, 3) for name, chance in self.chances.items()}
        return {"value": self.labeled_by, "source": source, "ways": ways}


def find_shares(
    task: Task,
    config: Config,
    first_stage: Callable[[], FirstStage],
    audited: Proportion | None = None,
    assumes_fair: bool = False,
) -> Shares:
    """With `assumes_fair`, the positives are a fair sample unless the config says otherwise."""
    wants_rho = bool(task.counts["negative"]) and METHODS[config.method].uses_rho
    rho = _NO_RHO if config.rho is None else Proportion.given(config.rho)
    known, labeled = _known_prior(task, config), task.labeled_shares()
    if audited and not isinstance(config.prior, float):  # It beats any rough knowledge.
        known = audited
    is_exact = known is not None and known.low == known.high
    mechanisms = _mechanisms(task, config, assumes_fair or bool(task.fixed_fold))
    about_prior = checks.check_least_prior(known, labeled[POSITIVE])
    needs_first_stage = config.baselines or mechanisms != FAIR or (wants_rho and config.rho is None)
    if known and is_exact and not needs_first_stage:
        findings = merged(about_prior, checks.check_rho(known, rho, None))
        return Shares(None, mechanisms, known, rho, Baselines(), findings)

    stage = first_stage()
    posterior = Posterior.of(evidence := stage.evidence(), mechanisms)
    prior = by_labels = _in_population(task, posterior.share, POSITIVE)
    if known:
        bounds = task.hidden_share(known.low), task.hidden_share(known.high)
        posterior = Posterior.of(evidence, mechanisms, bounds)
        within = _in_population(task, posterior.share, POSITIVE)
        prior = known if is_exact or known.source == "audit" else within
    estimated_rho = None
    if wants_rho:
        of_its_kind = Posterior.of(stage.evidence(NEGATIVE), FAIR).share
        estimated_rho = as_rho(_in_population(task, of_its_kind, NEGATIVE))
        rho = estimated_rho if config.rho is None else rho
    prior, rho = settle(prior, rho, *labeled)
    shares = Shares(posterior, mechanisms, prior, rho, stage.baselines(), ())
    # Rows that were chosen for looking alike are no sign of wrong labels.
    between = shares.labeled_by != "checked" and shares.baselines.scores.get("labeled_only")
    findings = merged(
        checks.check_negatives(between) if between else (),
        about_prior or checks.check_prior(known, by_labels),
        checks.check_rho(prior, rho, estimated_rho),
    )
    return replace(shares, findings=findings)


def evidence_of(task: Task, rows: Groups, scores: Groups, label: int = POSITIVE) -> Evidence:
    """From one classifier's out-of-fold `scores` of `rows`, with the rows of that role as P."""
    own = Groups(scores[label], scores[1 - label], scores.unlabeled)
    sizes = len(task.groups[label]), len(task.groups[1 - label]), len(task.listed)
    return Evidence(own, None, None, sizes, task.pooled, task.worth(rows[label], rows.unlabeled))


def _known_prior(task: Task, config: Config) -> Proportion | None:
    """π as --prior or --found gives it, which may be a range."""
    if config.prior is not None:
        low, high = ends_of_range(config.prior)
    elif config.found is not None:
        found = np.maximum(ends_of_range(config.found), 1e-9)
        high, low = np.minimum(task.labeled_shares()[POSITIVE] / found, 0.99).tolist()
    else:
        return None
    return Proportion((low + high) / 2, low, high, "given")


def _mechanisms(task: Task, config: Config, assumes_fair: bool) -> tuple[str, ...]:
    allowed: tuple[str, ...] = MECHANISMS
    if assumes_fair:
        allowed = FAIR
    elif not (task.pooled and task.counts["negative"]):
        allowed = LABELED_BY["found"]
    if config.labeled_by == "checked":  # perhaps at random
        allowed = LABELED_BY["checked"] + LABELED_BY["random"]
    elif config.labeled_by == "random" or (config.labeled_by and not assumes_fair):
        allowed = LABELED_BY[config.labeled_by]
    # That column tells the labeled rows from the others, and the classifiers never saw it.
    if len(allowed) > 1 and any(finding.code == CHOSEN_BY_COLUMN for finding in task.findings):
        allowed = tuple(name for name in allowed if name != "random")
    return allowed


def _in_population(task: Task, of_unlabeled: Proportion, label: int) -> Proportion:
    """From a kind's share of the rows that came without a label, to its share of all rows."""
    labeled = task.labeled_shares()
    return of_unlabeled.times(1 - sum(labeled)).plus(labeled[label])
