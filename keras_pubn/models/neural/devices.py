"""Which devices train, and keeping several workers in step."""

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
    """Whether this process is the one that writes the run."""
    try:
        setup = json.loads(os.environ.get("TF_CONFIG") or "{}")
        task, cluster = setup.get("task", {}), setup.get("cluster", {})
    except (ValueError, AttributeError) as error:
        raise PUbNError(f"TF_CONFIG is not a JSON object ({error}). Mend or unset it.") from error
    first = "chief" if "chief" in cluster else "worker"
    return task.get("type", first) == first and int(task.get("index", 0)) == 0


def in_parallel_search() -> bool:
    return "KERASTUNER_ORACLE_IP" in os.environ


def helps_search() -> bool:
    """Whether this is a worker of a parallel search, by keras-tuner's own convention."""
    return in_parallel_search() and "chief" not in os.environ.get("KERASTUNER_TUNER_ID", "")


def joins_cluster(name: str) -> bool:
    return name == "multi_worker" or (name == "auto" and bool(os.environ.get("TF_CONFIG")))


def choose_strategy(name: str) -> Any:
    """Call this before anything else uses TensorFlow: workers can only join at the start."""
    import tensorflow as tf

    if joins_cluster(name):
        if not os.environ.get("TF_CONFIG"):
            raise PUbNError("strategy=multi_worker needs the cluster in the TF_CONFIG variable.")
        return _cluster()
    if tf.distribute.has_strategy():
        return tf.distribute.get_strategy()
    gpus = tf.config.list_logical_devices("GPU")
    if name == "mirrored" or (name == "auto" and len(gpus) > 1):
        return _mirror(tuple(gpus or tf.config.list_logical_devices("CPU")))
    return tf.distribute.get_strategy()


def describe(strategy: Any) -> str:
    import tensorflow as tf

    gpus, replicas = tf.config.get_visible_devices("GPU"), strategy.num_replicas_in_sync
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name") if gpus else None
    device = "CPU" if not gpus else f"GPU ({name})" if name else "GPU"
    return f"Device: {device}" + (f", {replicas} replicas" if replicas > 1 else "")


def check_gpu() -> Findings:
    """TensorFlow falls back to the CPU in silence if it cannot load CUDA."""
    import tensorflow as tf

    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not shutil.which("nvidia-smi") or tf.config.list_physical_devices("GPU"):
        return ()
    message = (
        "This machine has NVIDIA's driver, but TensorFlow finds no GPU, so networks train on the "
        "CPU. Install the gpu extra (Linux only), or set TF_CPP_MIN_LOG_LEVEL=0 to see why."
    )
    return (notice("gpu_unused", message),)


# One of each for a process: a second would reuse the first's keys for collective operations.
@functools.cache
def _mirror(devices: tuple[Any, ...]) -> Any:
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(list(devices))


@functools.cache
def _cluster() -> Any:
    import tensorflow as tf

    return tf.distribute.MultiWorkerMirroredStrategy()


def from_every_worker(strategy: Any, value: float | np.ndarray) -> list[float]:
    """Each replica's copy of some numbers, the chief's first."""
    import tensorflow as tf

    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return np.ravel(value).tolist()
    own = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant(np.ravel(value), "float64")
    )
    return strategy.gather(own, axis=0).numpy().tolist()


def from_the_chief(strategy: Any, values: np.ndarray) -> np.ndarray:
    return np.split(np.array(from_every_worker(strategy, values), values.dtype), [len(values)])[0]


def require_agreement(strategy: Any, value: Any, message: str) -> None:
    digest = zlib.crc32(json.dumps(value, sort_keys=True).encode())
    if len(set(from_every_worker(strategy, digest))) > 1:
        raise PUbNError(message)
