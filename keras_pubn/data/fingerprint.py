"""Telling whether a task's data is still what a run was trained on."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from keras_pubn.data.schema import Batch
from keras_pubn.data.task import Task

# Each key completes the sentence "... changed".
Fingerprint = Mapping[str, int]


def of_counts(counts: Mapping[str, int]) -> Fingerprint:
    return {f"the number of {role} rows": count for role, count in counts.items()}


def of_labels(task: Task) -> Fingerprint:
    digest = zlib.crc32(np.concatenate(task.groups).tobytes())
    return {**of_counts(task.counts), "the values of 'labels'": digest}


def extended(fingerprint: Fingerprint, batch: Batch) -> Fingerprint:
    digests = dict(fingerprint)
    for name, values in batch.inputs.items():
        key = f"the values of {name!r}"
        digests[key] = zlib.crc32(_as_bytes(values), digests.get(key, 0))
    return digests


def of_task(task: Task) -> Fingerprint:
    """This reads every row."""
    fingerprint = of_labels(task)
    for batch in task.source(None):
        fingerprint = extended(fingerprint, batch)
    return fingerprint


def _as_bytes(values: Any) -> bytes:
    if sparse.issparse(values):
        return values.data.tobytes() + values.indices.tobytes()
    if values.dtype == object:
        return b"\0".join(v if isinstance(v, bytes) else v.encode() for v in values)
    return values.tobytes()
