"""Which epoch of a job is kept, from scripted validation risks."""

from unittest import mock

import numpy as np
import pytest

from keras_pubn.config import NetworkConfig
from keras_pubn.groups import Groups
from keras_pubn.method.newer import DistPU
from keras_pubn.method.risks import Risk
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.models.neural.jobs import Job
from keras_pubn.models.neural.learner import NetworkLearner


@pytest.mark.parametrize(
    ("name", "risk", "kept"),
    [
        ("nnpu", Risk("nnpu", 0.5), 1),
        ("dist_pu", DistPU(prior=0.5), 4),
        ("dist_pu", DistPU(prior=0.5, mixup=0), 1),
        ("refine_1", Risk("pn", 0.5), 5),
    ],
)
def test_the_best_epoch_is_kept_but_not_of_a_warm_up_or_on_pseudo_labels(name, risk, kept):
    trainer = mock.Mock(checkpoints=Checkpoints(), checkpoint_seconds=10)
    trainer.train.return_value = [{"validation_risk": value} for value in (9, 1, 2, 5, 3, 4)]
    trainer.network.get_weights.side_effect = lambda: [len(seen)]
    rows, seen = Groups(*np.arange(3)[:, None]), []
    job = Job(name, 0, 0, risk, rows, rows)
    network = NetworkLearner(trainer, NetworkConfig(epochs=6)).fit(job, seen.append)
    assert (network.curve.best, network.weights) == (kept, [kept])
