"""Everything that precedes training: features, folds, priors and the recipe's settings."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np
import pyarrow as pa
from scipy import sparse

from keras_pubn import checks, recipes
from keras_pubn.checkpoint import Checkpoints
from keras_pubn.config import Config, Training
from keras_pubn.data.groups import Fold, Groups
from keras_pubn.data.schema import Batch
from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.data.task import Task
from keras_pubn.distribute import choose_strategy
from keras_pubn.errors import PUbNError
from keras_pubn.features.array import ArrayFeatures
from keras_pubn.features.base import Preprocessor
from keras_pubn.methods import METHODS, NEGATIVE, POSITIVE
from keras_pubn.monitor import Monitor
from keras_pubn.networks import OwnNetwork, build_network
from keras_pubn.priors import Share, as_prior, as_rho, estimate_share, settle
from keras_pubn.probe import Probe
from keras_pubn.scorer import PREPROCESSORS
from keras_pubn.trainer import Trainer
from keras_pubn.training import Learner


@dataclass
class Prepared:
    """A task, ready for any number of trainings."""

    task: Task
    config: Config  # with every setting resolved
    folds: list[Fold]
    preprocessor: Preprocessor
    store: FeatureStore
    ids: pa.ChunkedArray
    digests: dict[str, int]  # of each input's values
    prior: Share
    rho: Share
    own_network: OwnNetwork | None = None
    # Each baseline's flags on the holdout rows that `baseline_rows` lists.
    baselines: dict[str, Groups] = field(default_factory=dict)
    baseline_rows: Groups | None = None

    def build_network(self) -> keras.Model:
        return build_network(self.store.layout, self.preprocessor, self.config, self.own_network)

    def with_settings(self, **settings: Any) -> "Prepared":
        return replace(self, config=self.config.replace(**settings))

    def learner(self, strategy: Any, checkpoints: Checkpoints, monitor: Monitor) -> Learner:
        trainer = Trainer(self.store, self.build_network, self.config, strategy, checkpoints)
        return Learner(
            trainer, self.config, self.prior.value, self.rho.value, self.task.size, monitor
        )


def prepare(
    task: Task, config: Config, monitor: Monitor, own_network: OwnNetwork | None = None
) -> Prepared:
    check_method(task, config)
    count = recipes.fold_count(task, config)
    folds = task.folds(count, config.seed, config.common_holdout)
    training = Groups.union([fold.train for fold in folds])
    preprocessor = _fit_preprocessor(task, config, training.rows(), own_network is not None)
    store, ids, digests = _encode(task, preprocessor, config, monitor)

    config = config.replace(folds=count)
    unlabeled = len(folds[0].train.unlabeled)
    if config.recipe == "paper":
        config = config.with_defaults(**recipes.paper_recipe(config, store.layout, unlabeled))
    elif "pixels" in dict(store.layout):
        config = config.with_defaults(augmentation="auto")
    config = _with_augmentation(config, store, folds[0])
    open_settings = Training.model_fields.keys() - config.given().keys()
    if config.recipe == "default":
        config = config.with_defaults(
            **recipes.default_recipe(config, store.layout, unlabeled, count)
        )

    unknown = Share(0, 0, 0, "none")
    prepared = Prepared(
        task, config, folds, preprocessor, store, ids, digests, unknown, unknown, own_network
    )
    _add_priors(prepared, training)
    plain = [name for name, _ in store.layout] == ["vector"] and not config.encoder
    if plain and config.network == "mlp" and own_network is None and "sparsity" in open_settings:
        changes = {k: v for k, v in recipes.SPARSE.items() if k in open_settings}
        return _better(prepared, prepared.with_settings(**changes), monitor)
    return prepared


def _better(one: Prepared, other: Prepared, monitor: Monitor) -> Prepared:
    """`other` if a short first step's validation loss, which is negative, is 5% lower with it.

    A stronger penalty always helps σ̂ a little, even where it then holds the classifier back.
    """

    def loss(prepared: Prepared) -> float:
        short = prepared.with_settings(steps_per_epoch=min(prepared.config.steps_per_epoch, 50))
        learner = short.learner(choose_strategy("one"), Checkpoints(), monitor.fleeting())
        return learner.first_step_loss(prepared.folds)

    return other if loss(other) < 1.05 * loss(one) else one


def check_method(task: Task, config: Config) -> None:
    if task.counts["negative"]:
        if config.method == "pu_pn" and config.rho == 0:
            raise PUbNError(
                "pu_pn needs rho above 0. Give it, or leave it out to have it estimated."
            )
    elif METHODS[config.method].needs_negatives:
        raise PUbNError(
            f"{config.method} needs labeled negatives, and there are none. Use pubn or nnpu."
        )
    elif config.rho:
        raise PUbNError(f"rho is {config.rho}, but no rows are labeled negative. Leave rho out.")


def _fit_preprocessor(
    task: Task, config: Config, rows: np.ndarray, own_network: bool
) -> Preprocessor:
    if own_network and task.schema.kind == "array":
        return ArrayFeatures.untouched(task.schema)

    def sample(size: int) -> Iterator[Batch]:
        chosen = np.random.default_rng(config.seed).choice(
            rows, min(size, len(rows)), replace=False
        )
        return task.source(np.sort(chosen))

    return PREPROCESSORS[task.schema.kind].fit(task.schema, sample, config)


def _encode(
    task: Task, preprocessor: Preprocessor, config: Config, monitor: Monitor
) -> tuple[FeatureStore, pa.ChunkedArray, dict[str, int]]:
    store, ids = None, []
    digests = {"labels": zlib.crc32(np.concatenate(task.groups).tobytes())}
    for batch in monitor.rows(task.source(None), "Reading", task.size):
        features = preprocessor.features(batch)
        store = store or FeatureStore(layout_of(features), task.size, config.memory_mb)
        store.append(features)
        ids.append(pa.array(batch.ids, pa.string()))
        for name, values in batch.inputs.items():
            digests[name] = zlib.crc32(_as_bytes(values), digests.get(name, 0))
    if store is None or sum(map(len, ids)) != task.size:
        raise PUbNError("The data changed while it was being read. Try again.")
    return store, pa.chunked_array(ids), digests


def _as_bytes(values: Any) -> bytes:
    if sparse.issparse(values):
        return values.data.tobytes() + values.indices.tobytes()
    if values.dtype == object:
        return b"\0".join(v if isinstance(v, bytes) else v.encode() for v in values)
    return values.tobytes()


def _with_augmentation(config: Config, store: FeatureStore, fold: Fold) -> Config:
    fitting = ("auto", "photo", "warp") if "pixels" in dict(store.layout) else ("dropout",)
    if config.augmentation not in ("none", *fitting):
        raise PUbNError(
            f"augmentation={config.augmentation} does not fit this input. Use none or {fitting[0]}."
        )
    if config.augmentation != "auto":
        return config
    mirrors = Probe(store, fold.train, config.seed).tolerates_mirroring(fold.validation)
    return config.replace(augmentation="photo" if mirrors else "warp")


def _add_priors(prepared: Prepared, training: Groups) -> None:
    task, config = prepared.task, prepared.config
    wants_rho = bool(task.counts["negative"]) and METHODS[config.method].uses_rho
    if config.rho is not None:
        prepared.rho = Share.given(config.rho)
    if config.prior is not None:
        prepared.prior = Share.given(config.prior)
    estimated_prior = estimated_rho = None
    if config.baselines or config.prior is None or (wants_rho and config.rho is None):
        probe = Probe(prepared.store, training, config.seed)
        against_rest = probe.out_of_fold(probe.groups.positive)
        estimated_prior = as_prior(_share_of(POSITIVE, task, probe, against_rest))
        if config.prior is None:
            prepared.prior = estimated_prior
        if wants_rho:
            scores = probe.out_of_fold(probe.groups.negative)
            estimated_rho = as_rho(_share_of(NEGATIVE, task, probe, scores))
            prepared.rho = estimated_rho if config.rho is None else prepared.rho
        prepared.prior, prepared.rho = settle(prepared.prior, prepared.rho, *task.labeled_shares())
        _add_baselines(prepared, probe, against_rest, prepared.prior.value)
    checks.check_prior(task, prepared.prior, estimated_prior)
    checks.check_rho(task, prepared.prior, prepared.rho, estimated_rho)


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


def _add_baselines(
    prepared: Prepared, probe: Probe, against_rest: np.ndarray, prior: float
) -> None:
    """Flags of the two cheap alternatives, on rows that they did not see either."""
    groups = probe.groups
    holdout = Groups.union([fold.holdout for fold in prepared.folds])
    cross_fitted = np.isin(holdout.positive, groups.positive).any()
    rows = groups if cross_fitted else probe.thinned(holdout)

    def held_out(out_of_fold: np.ndarray, others: np.ndarray | None) -> Groups:
        return probe.by_group(out_of_fold) if cross_fitted else probe.score_new(rows, others)

    cut = np.quantile(probe.by_group(against_rest).unlabeled, 1 - prior)
    prepared.baseline_rows = rows
    prepared.baselines["blank_as_negative"] = held_out(against_rest, None).map(lambda s: s >= cut)
    if len(groups.negative):
        between = probe.out_of_fold(groups.positive, groups.negative)
        checks.check_negatives(prepared.task.findings, probe.by_group(between))
        prepared.baselines["labeled_only"] = held_out(between, groups.negative).map(
            lambda s: s >= 0
        )
