"""Everything that precedes training: features, folds, settings and shares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from keras_pubn.config import Config, Encoding, Machine, Quick, Training
from keras_pubn.data import fingerprint
from keras_pubn.data.duplicates import copy_findings, find_copies, joined
from keras_pubn.data.schema import Batch
from keras_pubn.data.splits import Fold
from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.features.base import Preprocessor
from keras_pubn.features.kinds import fit_preprocessor
from keras_pubn.features.plain import KernelFeatures
from keras_pubn.findings import Findings, merged
from keras_pubn.learners.candidates import Candidate, Inputs, candidates
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.learners.neural.devices import choose_strategy
from keras_pubn.learners.neural.learner import NetworkLearner
from keras_pubn.learners.neural.networks import OwnNetwork, build_network
from keras_pubn.learners.neural.trainer import Trainer
from keras_pubn.pipeline import checks, recipes
from keras_pubn.pipeline.baselines import Baselines
from keras_pubn.pipeline.first_look import FirstLook, make_crossing
from keras_pubn.pipeline.shares import Shares, find_shares
from keras_pubn.pipeline.steps import Course, first_step_loss
from keras_pubn.progress import Progress
from keras_pubn.roles import Groups
from keras_pubn.training.priors import Share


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
    learner: str  # as in the config, but "network" wherever only that can be trained
    look: FirstLook | None  # if learners other than the network are in use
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
    def blank_share(self) -> float:
        """The positives' share of the rows that came without a label, if the labeled are fair."""
        return self.task.hidden_share(self.shares.if_fair.value)

    @property
    def say_of_labels(self) -> float:
        """The share of the blend that goes to models of the labeled rows alone."""
        if self.look is None:
            return 0.0
        return self.shares.reading.say_of_labels(_inputs(self.config, self.rows).is_only_text)

    @property
    def trains_networks(self) -> bool:
        return self.learner in ("auto", "network")

    def candidates(self) -> dict[str, Candidate]:
        """The learners in use besides the network."""
        every = _candidates(self.task, self.config, self.rows)
        return {name: one for name, one in every.items() if one.is_chosen_by(self.learner)}

    def before_latest_rows(self, progress: Progress) -> "Plan | None":
        """The same plan with the latest rows as its only holdout, if the rows have times."""
        if (fold := self.task.timed_fold(self.config.seed)) is None:
            return None
        task = replace(self.task, times=None)
        look = self.look and _first_look(task, self.config, self.rows, [fold], progress)
        baselines = look.baselines() if look and self.shares.baselines.scores else Baselines()
        shares = replace(self.shares, baselines=baselines)
        return replace(self, task=task, folds=[fold], shares=shares, look=look)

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
    checks.check_reading(config.labeled_by, task.pooled, task.counts["negative"])
    is_own = own_network is not None or ":" in config.network
    pixels = task.schema.kind == "images" and not config.encoder
    learner = recipes.learner_choice(config, pixels, is_own)
    split = (recipes.fold_count(task, config), config.seed, config.common_holdout)
    folds = task.folds(*split)
    training = Groups.union([fold.train for fold in folds]).rows()
    preprocessor = _fit_preprocessor(task, config, training, is_own)
    rows = _encode(task, preprocessor, config.memory_mb, progress)
    task, about_rows = _with_copies(task, config, rows)
    folds = folds if task.clusters is None else task.folds(*split)
    resolved = recipes.resolve(config, rows.store, folds, blends=learner == "auto")

    only_a_network_reads_it = pixels or (is_own and task.schema.kind == "array")
    make_look = _first_look_by_kernel if only_a_network_reads_it else _first_look
    first_look = cache(lambda: make_look(task, resolved, rows, folds, progress))
    # The signs of a reading were learned on tables and texts, and mislead on kernel features.
    weighs = bool(config.labeled_by) or not only_a_network_reads_it
    shares = find_shares(task, resolved, first_look, prior, weighs)
    findings = merged(task.findings, rows.findings, about_rows, shares.findings)
    look = None if learner == "network" else first_look()
    plan = Plan(task, resolved, folds, rows, shares, findings, learner, look, own_network)
    sparse = recipes.sparse_alternative(config, resolved, rows.store.layout)
    # Beside a network, trees already serve the tables in which a few columns say it all.
    if sparse and not is_own and look is None:
        return _better(plan, plan.with_settings(**sparse), progress.fleeting())
    return plan


def _with_copies(task: Task, config: Config, rows: Encoded) -> tuple[Task, Findings]:
    if task.fixed_fold:
        return task, ()
    copies = find_copies(rows.store, rows.preprocessor.origins(), task.roles, config.seed)
    together = joined(task.clusters, copies)
    found = copy_findings(copies, task.roles, rows.ids)
    if task.clusters is not None and together is not None:
        # Copies within the groups that the user named are no news.
        named = len(np.unique(together)) >= 0.95 * len(np.unique(task.clusters))
        found = tuple(f for f in found if not (named and f.code == "repeated_rows"))
    return replace(task, clusters=together, copies=copies), found


def _inputs(config: Config, rows: Encoded) -> Inputs:
    preprocessor, shapes = rows.preprocessor, {name: s for name, (s, _) in rows.store.layout}
    return Inputs(
        [origin.kind for origin in preprocessor.origins()] or ["component"] * shapes["vector"][0],
        preprocessor.term_count if "terms" in shapes else 0,
        shapes.get("terms", [0])[0],
        preprocessor.level_count,
        from_encoder=bool(config.encoder),
    )


def _candidates(task: Task, config: Config, rows: Encoded) -> dict[str, Candidate]:
    return candidates(_inputs(config, rows), task.counts["positive"], config.view(Quick))


def _first_look(
    task: Task, config: Config, rows: Encoded, folds: list[Fold], progress: Progress
) -> FirstLook:
    crossing = make_crossing(task, rows.store, folds, config.seed, progress)
    return FirstLook(task, folds, crossing, _candidates(task, config, rows))


def _first_look_by_kernel(
    task: Task, config: Config, rows: Encoded, folds: list[Fold], progress: Progress
) -> FirstLook:
    crossing = make_crossing(task, rows.store, folds, config.seed, progress)
    kernel = KernelFeatures(rows.store, crossing.rows, config.seed)
    learners = candidates(Inputs(kernel.kinds), task.counts["positive"], Quick())
    return FirstLook(task, folds, replace(crossing, take=kernel.take), learners)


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
