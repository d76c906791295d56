"""Stock `fit` on two local workers against one process. Run as a script, this file is a worker."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from samples import pooled

import keras_pubn


def weights_and_logs(strategy):
    """Of a built-in risk, and of one with its own `call` that mixes rows."""
    tf.random.set_seed(None)  # One that another test has set would change the shuffles.
    x, y, _ = pooled(512)
    groups, found = {"positive": x[y == 1], "negative": x[y == 0], "unlabeled": x}, []
    for risk in (keras_pubn.Risk("sigma", 0.3, 0.3), keras_pubn.VPU(prior=0.3)):
        with strategy.scope():
            layer = keras.layers.Dense(1, kernel_initializer="ones")
            model = keras_pubn.PUbNModel(keras.Sequential([keras.Input((2,)), layer]), risk)
            model.compile(keras.optimizers.SGD(0.5), metrics=[keras_pubn.EstimatedAUC()])
        validation = keras_pubn.interleave(**groups, training=False)
        fit = model.fit(keras_pubn.interleave(**groups), validation_data=validation, verbose=0)
        found += [*layer.get_weights(), *(fit.history[name] for name in sorted(fit.history))]
    return np.concatenate([np.ravel(values) for values in found])


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.slow
def test_two_workers_match_one_process(tmp_path):
    cluster, workers = {"worker": [free_address(), free_address()]}, []
    try:
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = {"TF_CONFIG": config, "PYTHONPATH": os.pathsep.join(sys.path)}
            command = [sys.executable, __file__, tmp_path / f"{index}.npy"]
            workers.append(subprocess.Popen(command, env=os.environ | environment))
        assert [worker.wait(600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    expected = weights_and_logs(tf.distribute.get_strategy())
    for index in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{index}.npy"), expected, atol=1e-5)


if __name__ == "__main__":
    np.save(Path(sys.argv[1]), weights_and_logs(tf.distribute.MultiWorkerMirroredStrategy()))
