"""The one pass that turns all of a task's rows into features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keras_pubn.config import Config, DeviceConfig, FeatureConfig, NetworkConfig
from keras_pubn.data import fingerprint
from keras_pubn.data.schema import Batch
from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings
from keras_pubn.models.candidates import Inputs
from keras_pubn.models.features.base import Preprocessor
from keras_pubn.models.features.kinds import fit_preprocessor
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.models.neural.devices import choose_strategy
from keras_pubn.models.neural.learner import NetworkLearner
from keras_pubn.models.neural.networks import OwnNetwork, build_network
from keras_pubn.models.neural.trainer import Trainer
from keras_pubn.progress import Progress


@dataclass(frozen=True)
class Encoded:
    """A task's rows as features, with what else the pass over them found."""

    preprocessor: Preprocessor
    store: FeatureStore
    ids: pa.ChunkedArray
    fingerprint: fingerprint.Fingerprint
    findings: Findings
    own_network: OwnNetwork | None = None  # which the features were made for

    def inputs(self, config: Config) -> Inputs:
        """Describe the features for trees and linear models."""
        shapes = {name: shape for name, (shape, _) in self.store.layout}
        kinds = [origin.kind for origin in self.preprocessor.origins()]
        return Inputs(
            kinds or ["component"] * shapes["vector"][0],
            self.preprocessor.term_count if "terms" in shapes else 0,
            shapes.get("terms", [0])[0],
            self.preprocessor.level_count,
            from_encoder=bool(config.encoder),
        )

    def network_learner(self, config: Config, checkpoints: Checkpoints) -> NetworkLearner:
        """Make the learner that trains the config's network on these features."""
        settings = config.view(NetworkConfig)
        trainer = Trainer(
            self.store,
            lambda: build_network(self.store.layout, self.preprocessor, settings, self.own_network),
            settings,
            config.view(DeviceConfig),
            choose_strategy(config.strategy),
            checkpoints,
        )
        return NetworkLearner(trainer, settings)


def encode(
    task: Task,
    config: Config,
    training: np.ndarray,
    progress: Progress,
    own_network: OwnNetwork | None = None,
) -> Encoded:
    """Fit the preprocessor on the `training` rows, and store every row's features."""

    def sample(size: int) -> Iterator[Batch]:
        drawn = np.random.default_rng(config.seed).choice(training, min(size, len(training)), False)
        return task.source(np.sort(drawn))

    is_own = own_network is not None or ":" in config.network
    preprocessor = fit_preprocessor(task.schema, sample, config.view(FeatureConfig), is_own)
    store, ids, digests, findings = None, [], fingerprint.of_labels(task), task.findings
    for batch in progress.rows(task.source(None), "Reading", task.size):
        features = preprocessor.features(batch)
        store = store or FeatureStore(layout_of(features), task.size, config.memory_mb)
        store.append(features)
        ids.append(pa.array(batch.ids, pa.string()))
        digests, findings = fingerprint.extended(digests, batch), batch.findings
    if store is None or sum(map(len, ids)) != task.size:
        raise PUbNError("The data changed while it was being read. Try again.")
    return Encoded(preprocessor, store, pa.chunked_array(ids), digests, findings, own_network)
