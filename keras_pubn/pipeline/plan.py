"""Everything that precedes training: features, folds, settings and shares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from keras_pubn.config import Config, Encoding, Machine, Training
from keras_pubn.data import fingerprint
from keras_pubn.data.schema import Batch
from keras_pubn.data.splits import Fold
from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.features.base import Preprocessor
from keras_pubn.features.kinds import fit_preprocessor
from keras_pubn.findings import Findings, merged
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.learners.neural.devices import choose_strategy
from keras_pubn.learners.neural.learner import NetworkLearner
from keras_pubn.learners.neural.networks import OwnNetwork, build_network
from keras_pubn.learners.neural.trainer import Trainer
from keras_pubn.pipeline import checks, recipes
from keras_pubn.pipeline.shares import Shares, find_shares
from keras_pubn.pipeline.steps import Course, first_step_loss
from keras_pubn.progress import Progress
from keras_pubn.roles import Groups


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
    own_network: OwnNetwork | None = None

    def with_settings(self, **settings: Any) -> "Plan":
        return replace(self, config=self.config.replace(**settings))

    @property
    def course(self) -> Course:
        config, prior, rho = self.config, self.shares.prior.value, self.shares.rho.value
        settings = config.view(Training)
        return Course(config.method, prior, rho, settings, self.folds, self.task.size, config.seed)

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
    task: Task, config: Config, progress: Progress, own_network: OwnNetwork | None = None
) -> Plan:
    choose_strategy(config.strategy)  # Workers can join only before TensorFlow has run anything.
    checks.check_method(task.counts, config.method, config.rho)
    folds = task.folds(recipes.fold_count(task, config), config.seed, config.common_holdout)
    training = Groups.union([fold.train for fold in folds]).rows()
    preprocessor = _fit_preprocessor(task, config, training, own_network is not None)
    rows = _encode(task, preprocessor, config.memory_mb, progress)
    resolved = recipes.resolve(config, rows.store, folds)
    shares = find_shares(task, resolved, rows.store, folds)
    findings = merged(task.findings, rows.findings, shares.findings)
    plan = Plan(task, resolved, folds, rows, shares, findings, own_network)
    sparse = recipes.sparse_alternative(config, resolved, rows.store.layout)
    if sparse and own_network is None:
        return _better(plan, plan.with_settings(**sparse), progress.fleeting())
    return plan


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
