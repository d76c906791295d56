"""Everything that precedes training: features, folds, settings and shares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from keras_pubn.config import Config, Encoding, Machine, Training
from keras_pubn.data import fingerprint
from keras_pubn.data.duplicates import copy_findings, find_copies, joined
from keras_pubn.data.schema import Batch
from keras_pubn.data.splits import Fold, worth_of
from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.estimates import counts, first_release
from keras_pubn.estimates.priors import Share, estimate_share
from keras_pubn.features.base import Preprocessor
from keras_pubn.features.kinds import fit_preprocessor
from keras_pubn.findings import Findings, merged, notice
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.learners.neural.devices import choose_strategy
from keras_pubn.learners.neural.learner import NetworkLearner
from keras_pubn.learners.neural.networks import OwnNetwork, build_network
from keras_pubn.learners.neural.trainer import Trainer
from keras_pubn.learners.quick.base import QuickLearner
from keras_pubn.pipeline import candidates, checks, recipes
from keras_pubn.pipeline.baselines import Baselines
from keras_pubn.pipeline.evidence import Evidence, FromProbe, FromQuickLearners
from keras_pubn.pipeline.shares import Shares, find_shares
from keras_pubn.pipeline.steps import Course, first_step_loss
from keras_pubn.pipeline.survey import Survey
from keras_pubn.progress import Progress
from keras_pubn.roles import UNLABELED, Groups

_OLD_PROCEDURE = notice(
    "old_procedure",
    "This config repeats a run of format 1, whose estimates do not allow for copies of rows. "
    "For today's estimates and learners, add --set procedure=2 --learner auto.",
)


@dataclass(frozen=True)
class Encoded:
    """A task's rows after the one pass that reads them all."""

    preprocessor: Preprocessor
    store: FeatureStore
    ids: pa.ChunkedArray
    fingerprint: fingerprint.Fingerprint
    findings: Findings


@dataclass(frozen=True)
class Plan:
    """A task, ready for any number of trainings."""

    task: Task
    config: Config  # with every setting resolved
    folds: list[Fold]
    rows: Encoded
    shares: Shares
    findings: Findings
    learners: tuple[str, ...]
    survey: Survey | None  # the quick learners' first step, if any of them is in use
    own_network: OwnNetwork | None = None

    def with_settings(self, **settings: Any) -> "Plan":
        return replace(self, config=self.config.replace(**settings))

    @property
    def course(self) -> Course:
        config, prior, rho = self.config, self.shares.prior.value, self.shares.rho.value
        settings = config.view(Training)
        folds = [replace(fold, train=self.task.with_answered(fold.train)) for fold in self.folds]
        return Course(config.method, prior, rho, settings, folds, self.task.size, config.seed)

    @property
    def remaining(self) -> counts.Count:
        """The positives among the blank rows."""
        task, prior = self.task, self.shares.prior
        population = task.groups.unlabeled
        labeled, unlabeled = len(task.groups.positive), len(task.without_labeled(population))
        worth = worth_of(population, task.clusters)
        hidden = counts.hidden_positives(
            prior, len(population), labeled * task.pooled, unlabeled, worth
        )
        return counts.less_found(hidden, len(task.found), len(task.blank), prior.source == "audit")

    @property
    def blank_share(self) -> float:
        return self.remaining.value / len(self.task.blank)

    def quick_learners(self) -> list[QuickLearner]:
        """Those in use."""
        if self.survey is None:
            return []
        every = _quick(self.task, self.config, self.rows)
        return [one for one in every if one.name in self.learners]

    def before_latest_rows(self, progress: Progress) -> "Plan | None":
        """The same plan with the latest rows as its only holdout, if the rows have times."""
        if (fold := self.task.timed_fold(self.config.seed)) is None:
            return None
        task = replace(self.task, times=None)
        evidence = _from_quick_learners(task, self.config, self.rows, [fold], progress)
        survey = self.survey and _survey(task, evidence)
        compares = survey and "blank_as_negative" in self.shares.baselines.scores
        shares = replace(self.shares, baselines=evidence.baselines() if compares else Baselines())
        return replace(self, task=task, folds=[fold], shares=shares, survey=survey)

    def network_learner(self, checkpoints: Checkpoints, strategy: str = "") -> NetworkLearner:
        rows, settings = self.rows, self.config.view(Training)
        trainer = Trainer(
            rows.store,
            lambda: build_network(rows.store.layout, rows.preprocessor, settings, self.own_network),
            settings,
            self.config.view(Machine),
            choose_strategy(strategy or self.config.strategy),
            checkpoints,
        )
        return NetworkLearner(trainer, settings)


def make_plan(
    task: Task,
    config: Config,
    progress: Progress,
    own_network: OwnNetwork | None = None,
    prior: Share | None = None,
) -> Plan:
    """`prior` is one that an audit has measured."""
    choose_strategy(config.strategy)  # Workers can join only before TensorFlow has run anything.
    checks.check_method(task.counts, config.method, config.rho)
    is_own, pixels = own_network is not None, task.schema.kind == "images" and not config.encoder
    learners = candidates.learner_names(config, pixels, is_own)
    split = (recipes.fold_count(task, config), config.seed, config.common_holdout)
    folds = task.folds(*split)
    training = Groups.union([fold.train for fold in folds]).rows()
    preprocessor = _fit_preprocessor(task, config, training, is_own)
    rows = _encode(task, preprocessor, config.memory_mb, progress)
    if config.learner == "auto" and _learns_topics(task, rows):
        learners = tuple(name for name in learners if name != "trees")  # They only add noise.
    task, about_rows = _with_copies(task, config, rows)
    folds = folds if task.clusters is None else task.folds(*split)
    resolved = recipes.resolve(config, rows.store, folds)

    quick = _from_quick_learners(task, resolved, rows, folds, progress)
    untouched = is_own and task.schema.kind == "array"

    def gather() -> Evidence:
        if config.procedure > 1 and not pixels and not untouched:
            return quick
        estimate = estimate_share if config.procedure > 1 else first_release.estimate_share
        return FromProbe(task, rows.store, folds, config.seed, estimate)

    shares = find_shares(task, resolved, gather, prior)
    findings = merged(task.findings, rows.findings, about_rows, shares.findings)
    survey = None if learners == ("network",) else _survey(task, quick)
    plan = Plan(task, resolved, folds, rows, shares, findings, learners, survey, own_network)
    sparse = recipes.sparse_alternative(config, resolved, rows.store.layout)
    # Beside a network, trees already serve the tables in which a few columns say it all.
    if sparse and not is_own and survey is None:
        return _better(plan, plan.with_settings(**sparse), progress.fleeting())
    return plan


def _with_copies(task: Task, config: Config, rows: Encoded) -> tuple[Task, Findings]:
    if task.fixed_fold:
        return task, ()
    if config.procedure == 1:
        return task, (_OLD_PROCEDURE,)
    copies = find_copies(rows.store, rows.preprocessor.origins(), task.roles, config.seed)
    together = joined(task.clusters, copies)
    found = copy_findings(copies, task.roles, rows.ids)
    if task.clusters is not None and together is not None:
        # Copies within the groups that the user named are no news.
        named = len(np.unique(together)) >= 0.95 * len(np.unique(task.clusters))
        found = tuple(f for f in found if not (named and f.code == "repeated_rows"))
    return replace(task, clusters=together), found


def _learns_topics(task: Task, rows: Encoded) -> bool:
    return candidates.learns_topics(rows.store.layout, rows.preprocessor, task.counts["positive"])


def _quick(task: Task, config: Config, rows: Encoded) -> list[QuickLearner]:
    return candidates.quick_learners(config, rows.store, rows.preprocessor, task.counts["positive"])


def _from_quick_learners(
    task: Task, config: Config, rows: Encoded, folds: list[Fold], progress: Progress
) -> FromQuickLearners:
    learners = partial(_quick, task, config, rows)
    rounds = 1 if _learns_topics(task, rows) else 3  # Topics are steady, and slower to fit.
    return FromQuickLearners(task, rows.store, folds, learners, config.seed, progress, rounds)


def _survey(task: Task, evidence: FromQuickLearners) -> Survey:
    """Answers train the ranking, and stay out of the survey that estimates π."""
    if task.answers is None:
        return evidence.of_positives
    roles = np.where(task.roles == UNLABELED, task.answers, task.roles)
    return evidence.survey(roles, evidence.rounds)


def _better(one: Plan, other: Plan, progress: Progress) -> Plan:
    """`other` if a short first step's validation loss, which is negative, is 5% lower with it.

    A stronger penalty always helps σ̂ a little, even where it then holds the classifier back.
    """

    def loss(plan: Plan) -> float:
        short = plan.with_settings(steps_per_epoch=min(plan.config.steps_per_epoch, 50))
        learner = short.network_learner(Checkpoints(), strategy="one")
        return first_step_loss(short.course, learner, "Choosing a penalty", progress)

    return other if loss(other) < 1.05 * loss(one) else one


def _fit_preprocessor(
    task: Task, config: Config, rows: np.ndarray, own_network: bool
) -> Preprocessor:
    def sample(size: int) -> Iterator[Batch]:
        generator = np.random.default_rng(config.seed)
        return task.source(np.sort(generator.choice(rows, min(size, len(rows)), replace=False)))

    return fit_preprocessor(task.schema, sample, config.view(Encoding), own_network)


def _encode(task: Task, preprocessor: Preprocessor, memory_mb: int, progress: Progress) -> Encoded:
    store, ids, digests, findings = None, [], fingerprint.of_labels(task), task.findings
    for batch in progress.rows(task.source(None), "Reading", task.size):
        features = preprocessor.features(batch)
        store = store or FeatureStore(layout_of(features), task.size, memory_mb)
        store.append(features)
        ids.append(pa.array(batch.ids, pa.string()))
        digests, findings = fingerprint.extended(digests, batch), batch.findings
    if store is None or sum(map(len, ids)) != task.size:
        raise PUbNError("The data changed while it was being read. Try again.")
    return Encoded(preprocessor, store, pa.chunked_array(ids), digests, findings)
