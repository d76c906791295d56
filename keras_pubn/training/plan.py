"""Everything that precedes training: features, folds, settings and shares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from keras_pubn.config import Config, Encoding, Machine, Quick, Training
from keras_pubn.data import fingerprint
from keras_pubn.data.schema import Batch
from keras_pubn.data.splits import Fold
from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.estimates.shares import Proportion
from keras_pubn.findings import Findings, merged
from keras_pubn.groups import Groups
from keras_pubn.models.candidates import Candidate, Inputs, candidates
from keras_pubn.models.features.base import Preprocessor
from keras_pubn.models.features.kinds import fit_preprocessor
from keras_pubn.models.features.plain import KernelFeatures
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.models.neural.devices import choose_strategy
from keras_pubn.models.neural.learner import NetworkLearner
from keras_pubn.models.neural.networks import OwnNetwork, build_network
from keras_pubn.models.neural.trainer import Trainer
from keras_pubn.progress import Progress
from keras_pubn.training import checks, recipes
from keras_pubn.training.baselines import Baselines
from keras_pubn.training.blend import follows_labels
from keras_pubn.training.first_look import FirstLook, make_cross_fitting
from keras_pubn.training.related import find_related
from keras_pubn.training.shares import Shares, find_shares
from keras_pubn.training.steps import Course, first_step_loss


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
    relatives: np.ndarray | None = None  # clusters that `folds` divide, and new rows may lack
    only_measures: bool = False  # on other folds than those of the posterior's evidence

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
        """The positives' share of the rows that came without a label."""
        return self.task.hidden_share(self.shares.prior.value)

    @property
    def share_to_guess(self) -> float:
        """A low `blank_share`, since false pseudo-labels cost the list more than missing ones."""
        posterior = self.shares.posterior
        return float(posterior.quantiles(np.array(0.2))) if posterior else self.blank_share

    @property
    def say_of_labels(self) -> float:
        """The share of the blend that goes to models of the labeled rows alone."""
        return self.shares.posterior.blend_weight if self.look and self.shares.posterior else 0.0

    @property
    def trains_networks(self) -> bool:
        return self.learner in ("auto", "network")

    @property
    def trained_by(self) -> str:
        """Whether any network minimises the method's own risk."""
        is_guided = self.look and (self.config.guided or follows_labels(self.say_of_labels))
        return "risk" if self.trains_networks and not is_guided else "pseudo_labels"

    def candidates(self) -> dict[str, Candidate]:
        """The learners in use besides the network."""
        every = _candidates(self.task, self.config, self.rows)
        return {name: one for name, one in every.items() if one.is_chosen_by(self.learner)}

    def before_latest_rows(self, progress: Progress) -> "Plan | None":
        """The same plan with the latest rows as its only holdout, if the rows have times."""
        if (fold := self.task.timed_fold(self.config.seed)) is None:
            return None
        return self._to_measure(replace(self.task, times=None), [fold], progress)

    def with_relatives_together(self, progress: Progress) -> "Plan":
        """The same plan with folds that keep `relatives` on one side."""
        task, config = replace(self.task, clusters=self.relatives), self.config
        folds = task.folds(len(self.folds), config.seed, config.common_holdout)
        return self._to_measure(task, folds, progress)

    def _to_measure(self, task: Task, folds: list[Fold], progress: Progress) -> "Plan":
        look = self.look and first_look_at(task, self.config, self.rows, folds, progress)
        baselines = look.baselines() if look and self.shares.baselines.scores else Baselines()
        shares = replace(self.shares, baselines=baselines)
        return replace(self, task=task, folds=folds, shares=shares, look=look, only_measures=True)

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
    prior: Proportion | None = None,
) -> Plan:
    """`prior` is one that an audit has measured."""
    choose_strategy(config.strategy)  # Workers can join only before TensorFlow has run anything.
    checks.check_method(task.counts, config.method, config.rho)
    checks.check_knowledge(config, task.pooled, task.counts["negative"])
    is_own = own_network is not None or ":" in config.network
    pixels = task.schema.kind == "images" and not config.encoder
    learner = recipes.learner_choice(config, pixels, is_own)
    split = (recipes.fold_count(task, config), config.seed, config.common_holdout)
    folds = task.folds(*split)
    training = Groups.union([fold.train for fold in folds]).rows()
    rows = encode(task, config, training, is_own, progress)
    task, apart, about_rows = find_related(
        task, rows.store, rows.preprocessor.origins(), rows.ids, config.seed
    )
    folds = folds if task.clusters is None else task.folds(*split)
    resolved = recipes.resolve(config, rows.store, folds, blends=learner == "auto")

    only_a_network_reads_it = pixels or (is_own and task.schema.kind == "array")
    make_look = _first_look_by_kernel if only_a_network_reads_it else first_look_at
    first_look = cache(lambda: make_look(task, resolved, rows, folds, progress))
    # The mechanisms' signs were learned on tables and texts, and mislead on kernel features.
    shares = find_shares(task, resolved, first_look, prior, assumes_fair=only_a_network_reads_it)
    findings = merged(task.findings, rows.findings, about_rows, shares.findings)
    look = None if learner == "network" else first_look()
    plan = Plan(task, resolved, folds, rows, shares, findings, learner, look, own_network, apart)
    sparse = recipes.sparse_alternative(config, resolved, rows.store.layout)
    # Beside a network, trees already serve the tables in which a few columns say it all.
    if sparse and not is_own and look is None:
        return _better(plan, plan.with_settings(**sparse), progress.fleeting())
    return plan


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


def first_look_at(
    task: Task, config: Config, rows: Encoded, folds: list[Fold], progress: Progress
) -> FirstLook:
    cross_fitting = make_cross_fitting(task, rows.store, folds, config.seed, progress)
    return FirstLook(task, folds, cross_fitting, _candidates(task, config, rows))


def _first_look_by_kernel(
    task: Task, config: Config, rows: Encoded, folds: list[Fold], progress: Progress
) -> FirstLook:
    cross_fitting = make_cross_fitting(task, rows.store, folds, config.seed, progress)
    kernel = KernelFeatures(rows.store, cross_fitting.rows, config.seed)
    learners = candidates(Inputs(kernel.kinds), task.counts["positive"], Quick())
    return FirstLook(task, folds, replace(cross_fitting, take=kernel.take), learners)


def _better(one: Plan, other: Plan, progress: Progress) -> Plan:
    """`other` if a short first step's validation loss, which is negative, is 5% lower with it.

    A stronger penalty always helps σ̂ a little, even where it then holds the classifier back.
    """

    def loss(plan: Plan) -> float:
        short = plan.with_settings(steps_per_epoch=min(plan.config.steps_per_epoch, 50))
        learner = short.network_learner(Checkpoints(), strategy="one")
        return first_step_loss(short.course, learner, "Choosing a penalty", progress)

    return other if loss(other) < 1.05 * loss(one) else one


def encode(
    task: Task, config: Config, training: np.ndarray, own_network: bool, progress: Progress
) -> Encoded:
    """Fit the preprocessor on the `training` rows, and store every row's features."""

    def sample(size: int) -> Iterator[Batch]:
        drawn = np.random.default_rng(config.seed).choice(training, min(size, len(training)), False)
        return task.source(np.sort(drawn))

    preprocessor = fit_preprocessor(task.schema, sample, config.view(Encoding), own_network)
    store, ids, digests, findings = None, [], fingerprint.of_labels(task), task.findings
    for batch in progress.rows(task.source(None), "Reading", task.size):
        features = preprocessor.features(batch)
        store = store or FeatureStore(layout_of(features), task.size, config.memory_mb)
        store.append(features)
        ids.append(pa.array(batch.ids, pa.string()))
        digests, findings = fingerprint.extended(digests, batch), batch.findings
    if store is None or sum(map(len, ids)) != task.size:
        raise PUbNError("The data changed while it was being read. Try again.")
    return Encoded(preprocessor, store, pa.chunked_array(ids), digests, findings)
