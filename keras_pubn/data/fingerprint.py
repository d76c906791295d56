"""Telling whether a task's data is still what a run was trained on."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from keras_pubn.data.schema import Batch
from keras_pubn.data.task import Task

Fingerprint = Mapping[str, int]
IDS = "IDs"


def in_words(key: str) -> str:
    if key.startswith("rows."):
        return f"the number of {key.removeprefix('rows.')} rows"
    return f"the {key.replace('column', 'values of', 1)}"


def of_counts(counts: Mapping[str, int]) -> Fingerprint:
    return {f"rows.{label}": count for label, count in counts.items()}


def of_labels(task: Task) -> Fingerprint:
    digest = zlib.crc32(np.concatenate(task.groups).tobytes())
    # These decide the folds. With other folds, a checkpoint would be measured on rows that it saw.
    sides = {"groups": task.clusters, "times": task.times}
    return {
        **of_counts(task.counts),
        "labels": digest,
        **{key: zlib.crc32(rows.tobytes()) for key, rows in sides.items() if rows is not None},
    }


def extended(fingerprint: Fingerprint, batch: Batch) -> Fingerprint:
    digests = {**fingerprint, IDS: zlib.crc32(_as_bytes(batch.ids), fingerprint.get(IDS, 0))}
    for name, values in batch.inputs.items():
        key = f"column {name!r}"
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
