"""`inspect`: the data as it is understood, without TensorFlow."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from keras_pubn.config import Config
from keras_pubn.data.labels import count_labels
from keras_pubn.data.readers.assembly import as_task
from keras_pubn.data.readers.collection import Collection
from keras_pubn.data.readers.paper_sampling import draw_task
from keras_pubn.data.readers.sources import read_collection
from keras_pubn.data.task import Task, check_counts
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings, merged, notice
from keras_pubn.runs.folder import refuse_overwriting
from keras_pubn.runs.report import columns, words
from keras_pubn.runs.tables import check_ending, write_table

_SHOWN_DUPLICATES = 5


@dataclass(frozen=True)
class Inspection:
    lines: list[str]
    findings: Findings


def inspect(config: Config, duplicates: str | None = None) -> Inspection:
    """`duplicates` names a table for the rows that were merged."""
    if duplicates:
        if config.dataset:
            raise PUbNError("--duplicates is for your own files, and not for a named data set.")
        check_ending(Path(duplicates))
        refuse_overwriting(Path(duplicates), config.paths())
    if config.dataset:
        task, sources = draw_task(config, config.seed)[0], []
    else:
        rows = read_collection(config, for_training=True)
        task, sources = _as_task(rows, config), _describe_sources(rows)
        if duplicates:
            names = ["id", "source", "own_id", "title"]
            listed = [[getattr(each, name) for name in names] for each in rows.duplicates]
            write_table(Path(duplicates), [pd.DataFrame(listed, columns=names, dtype="str")])
    lines, found = columns.describe_inputs(task)
    return Inspection(words.describe_task(task) + sources + lines, merged(task.findings, found))


def _as_task(rows: Collection, config: Config) -> Task:
    """A literature search may be looked at before it has the labels to train on."""
    try:
        check_counts(count_labels(rows.labels))
    except PUbNError as error:
        if rows.papers:
            found = (*rows.findings, notice("too_few_labels", f"Not enough to train on. {error}"))
            return Task.with_any_labels(rows.schema, rows.source, rows.labels, rows.pooled, found)
    return as_task(rows, config)


def _describe_sources(rows: Collection) -> list[str]:
    lines = []
    if len(rows.found) > 1:
        lines.append("Found: " + ", ".join(f"{n:,} in {name}" for name, n in rows.found.items()))
    if rows.duplicates:
        lines.append(f"Merged: {len(rows.duplicates):,}, such as")
    for each in rows.duplicates[:_SHOWN_DUPLICATES]:
        lines.append(f"  {each.own_id} of {each.source} into {each.id}  {each.title[:60]}".rstrip())
    return lines
