"""Which devices train, and keeping several workers in step."""

import functools
import json
import os
import zlib
from typing import Any

from keras_pubn.errors import PUbNError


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


# One of each for a process: a second would reuse the first's keys for collective operations.
@functools.cache
def _mirror(devices: tuple[Any, ...]) -> Any:
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(list(devices))


@functools.cache
def _cluster() -> Any:
    import tensorflow as tf

    return tf.distribute.MultiWorkerMirroredStrategy()


def from_every_worker(strategy: Any, value: float) -> list[float]:
    """Each replica's copy of a number, the chief's first."""
    import tensorflow as tf

    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return [value]
    own = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([value], "float64")
    )
    return strategy.gather(own, axis=0).numpy().tolist()


def require_agreement(strategy: Any, value: Any, message: str) -> None:
    digest = zlib.crc32(json.dumps(value, sort_keys=True).encode())
    if len(set(from_every_worker(strategy, digest))) > 1:
        raise PUbNError(message)
