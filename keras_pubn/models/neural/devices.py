"""Chooses the devices to train on, and keeps several processes in agreement.

Processes cooperate in two ways. In a *cluster*, described by TF_CONFIG, workers train one network
together. In a *parallel search*, described by keras-tuner's variables, each trains other trials.
Either has one *chief*, which writes the run. Importing this module does not load TensorFlow.
"""

import functools
import json
import os
import shutil
import zlib
from typing import Any

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings, notice


def is_chief() -> bool:
    """Whether this process is a cluster's chief, or is in no cluster."""
    try:
        setup = json.loads(os.environ.get("TF_CONFIG") or "{}")
        task, cluster = setup.get("task", {}), setup.get("cluster", {})
    except (ValueError, AttributeError) as error:
        raise PUbNError(f"TF_CONFIG is not a JSON object ({error}). Mend or unset it.") from error
    first = "chief" if "chief" in cluster else "worker"
    return task.get("type", first) == first and int(task.get("index", 0)) == 0


def in_parallel_search() -> bool:
    """Whether this process is the chief or a worker of a parallel search."""
    return "KERASTUNER_ORACLE_IP" in os.environ


def helps_search() -> bool:
    """Whether this process is a worker of a parallel search."""
    return in_parallel_search() and "chief" not in os.environ.get("KERASTUNER_TUNER_ID", "")


def joins_cluster(name: str) -> bool:
    """Whether the config's `strategy` makes this process a part of a cluster."""
    return name == "multi_worker" or (name == "auto" and bool(os.environ.get("TF_CONFIG")))


def choose_strategy(name: str) -> Any:
    """Return the `tf.distribute.Strategy` for the config's `strategy`.

    Call this before anything else uses TensorFlow, since workers can only join at the start.
    """
    import tensorflow as tf

    if joins_cluster(name):
        if not os.environ.get("TF_CONFIG"):
            raise PUbNError("strategy=multi_worker needs the cluster in the TF_CONFIG variable.")
        return _only_instance(tf.distribute.MultiWorkerMirroredStrategy)
    gpus = tf.config.list_logical_devices("GPU")
    mirrors = name == "mirrored" or (name == "auto" and len(gpus) > 1)
    if tf.distribute.has_strategy() or not mirrors:
        return tf.distribute.get_strategy()
    devices = tuple(gpus or tf.config.list_logical_devices("CPU"))
    return _only_instance(tf.distribute.MirroredStrategy, devices)


@functools.cache
def _only_instance(strategy_class: Any, *arguments: Any) -> Any:
    """A second strategy would reuse the first one's keys for collective operations."""
    return strategy_class(*arguments)


def describe(strategy: Any) -> str:
    """Return the line that names a run's device."""
    import tensorflow as tf

    device, replicas = "CPU", strategy.num_replicas_in_sync
    if gpus := tf.config.get_visible_devices("GPU"):
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name")
        device = f"GPU ({name})" if name else "GPU"
    return f"Device: {device}" + (f", {replicas} replicas" if replicas > 1 else "")


def check_gpu() -> Findings:
    """Point out a GPU that TensorFlow cannot use, since it falls back to the CPU in silence."""
    import tensorflow as tf

    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not shutil.which("nvidia-smi") or tf.config.list_physical_devices("GPU"):
        return ()
    message = (
        "This machine has NVIDIA's driver, but TensorFlow finds no GPU, so networks train on the "
        "CPU. Install the gpu extra (Linux only), or set TF_CPP_MIN_LOG_LEVEL=0 to see why."
    )
    return (notice("gpu_unused", message),)


def from_the_chief(strategy: Any, values: np.ndarray) -> np.ndarray:
    """Return the chief's copy of an array that every worker has computed."""
    return _from_every_worker(strategy, values)[0].astype(values.dtype)


def require_agreement(strategy: Any, value: Any, message: str) -> None:
    """Raise `message` on every worker, unless all have the same `value`, which must fit JSON."""
    digest = zlib.crc32(json.dumps(value, sort_keys=True).encode())
    if np.ptp(_from_every_worker(strategy, np.array(digest))):
        raise PUbNError(message)


def _from_every_worker(strategy: Any, values: np.ndarray) -> np.ndarray:
    """Stack each replica's copy of `values`, the chief's first."""
    import tensorflow as tf

    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return values[None]
    own = tf.constant(values[None].astype("float64"))
    copies = strategy.experimental_distribute_values_from_function(lambda _: own)
    return strategy.gather(copies, axis=0).numpy()
