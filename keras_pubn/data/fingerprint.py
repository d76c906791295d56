"""Checksums that tell whether a task's data is still what a run was trained on.

A *fingerprint* maps each part of the data, such as the labels or one column, to a count or a
CRC-32. Runs store it, so neither its keys nor its values may change between releases.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from keras_pubn.data.schema import Batch
from keras_pubn.data.task import Task

Fingerprint = Mapping[str, int]


def in_words(key: str) -> str:
    """Describe the part of the data that a key stands for, for a message."""
    if key.startswith("rows."):
        return f"the number of {key.removeprefix('rows.')} rows"
    return f"the {key.replace('column', 'values of', 1)}"


def of_counts(counts: Mapping[str, int]) -> Fingerprint:
    """Return the fingerprint of `Task.counts` alone."""
    return {f"rows.{label}": count for label, count in counts.items()}


def of_labels(task: Task) -> Fingerprint:
    """Return the fingerprint of all that decides the folds, without reading any row."""
    # With other folds, a checkpoint would be measured on rows that it was trained on.
    arrays = {"labels": np.concatenate(task.groups), "groups": task.clusters, "times": task.times}
    checksums = {key: zlib.crc32(a.tobytes()) for key, a in arrays.items() if a is not None}
    return {**of_counts(task.counts), **checksums}


def extended(fingerprint: Fingerprint, batch: Batch) -> Fingerprint:
    """Return the fingerprint with the IDs and inputs of the next batch added."""
    columns = {f"column {name!r}": values for name, values in batch.inputs.items()}
    checksums = dict(fingerprint)
    for key, values in {"IDs": batch.ids, **columns}.items():
        checksums[key] = zlib.crc32(_as_bytes(values), checksums.get(key, 0))
    return checksums


def of_task(task: Task) -> Fingerprint:
    """Return the whole fingerprint. This reads every row."""
    fingerprint = of_labels(task)
    for batch in task.source(None):
        fingerprint = extended(fingerprint, batch)
    return fingerprint


def _as_bytes(values: Any) -> bytes:
    if sparse.issparse(values):
        return values.data.tobytes() + values.indices.tobytes()
    if values.dtype != object:
        return values.tobytes()
    return b"\0".join(values) if isinstance(values[0], bytes) else "\0".join(values).encode()
