"""The state of the process: loading TensorFlow quietly, Keras's globals, threads and seeds."""

import ctypes
import gc
import logging
import os
import platform
import random
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

# Keras keeps its seeds, names and precision in globals, and two threads that import TensorFlow
# at once deadlock. So threads take turns at importing, training, loading and saving.
TURN = threading.RLock()
SKIPS_TRACING = ContextVar("skips_tracing", default=False)

Item = TypeVar("Item")


def load_tensorflow(tiny_ops: bool = False) -> None:
    """Import TensorFlow without its chatter. Set TF_CPP_MIN_LOG_LEVEL=0 to see it.

    With `tiny_ops`, cores run ops side by side and never share one, which takes longer than the op.
    """
    with TURN:
        if "tensorflow" not in sys.modules:
            if tiny_ops:
                os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
                _keep_freed_memory()
            _import_tensorflow()


def _keep_freed_memory() -> None:
    """Stop glibc from handing buffers back to the kernel, which the next step must fault in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, megabytes in {trim_threshold: 256, top_pad: 64, mmap_threshold: 32}.items():
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


def _import_tensorflow() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        # TensorFlow leaves oneDNN off on CPUs with AVX2 alone, though it is much faster there too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some lines come from C++ before any log level applies.
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        gc.disable()  # Collecting among its many lasting objects only slows the import.
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
        finally:
            gc.freeze()
            gc.enable()
            os.dup2(saved, 2)
            os.close(saved)
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)


@contextmanager
def without_tracing(wanted: bool = True) -> Iterator[None]:
    """Score eagerly inside. For a few batches, that is quicker than building a graph."""
    token = SKIPS_TRACING.set(wanted)
    try:
        yield
    finally:
        SKIPS_TRACING.reset(token)


def cpu_has_bfloat16() -> bool:
    """Say whether the CPU computes in bfloat16 natively. Only Linux is asked."""
    info = Path("/proc/cpuinfo")
    return info.exists() and any(flag in info.read_text() for flag in ("avx512_bf16", "amx_bf16"))


@contextmanager
def building(seed: int, precision: str = "float32") -> Iterator[None]:
    """Layers made inside start from `seed` and compute in `precision`. Nothing leaks out."""
    import keras

    policy, python_state = keras.config.dtype_policy(), random.getstate()
    keras.config.set_dtype_policy(precision)
    random.seed(seed)  # Keras draws a layer's default seed from here.
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
        random.setstate(python_state)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, each made on another thread while the one before it is in use."""
    fetch = partial(copy_context().run, next, items, None)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(fetch)
        while (item := coming.result()) is not None:
            coming = pool.submit(fetch)
            yield item


def derive_seed(*parts: int) -> int:
    """Mix several numbers, such as a run's seed and a fold, into one seed."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 1)
