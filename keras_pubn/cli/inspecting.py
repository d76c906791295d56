"""`pubn inspect`: show how the labels and columns are read. It never loads TensorFlow."""

import argparse
import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.cli.flags import Flags, add_data, configure
from keras_pubn.config import Config
from keras_pubn.console import Console
from keras_pubn.data.labels import count_labels
from keras_pubn.data.notation import MISSING_WORDS
from keras_pubn.data.readers.collection import Collection
from keras_pubn.data.readers.open import as_task, read_collection
from keras_pubn.data.readers.paper_sampling import draw_task
from keras_pubn.data.schema import Batch, Column
from keras_pubn.data.task import Task, check_counts
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings, merged, notice
from keras_pubn.runs.folder import refuse_overwriting
from keras_pubn.runs.report import words
from keras_pubn.runs.tables import check_ending, write_table

_SHOWN_DUPLICATES, _SHOWN_CELLS, _ROWS_FOR_EXAMPLES = 5, 3, 40


class Inspection(NamedTuple):
    lines: list[str]
    findings: Findings


def add_inspect(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_inspect_command)
    add_data(parser)
    parser.add_argument("--duplicates", metavar="FILE", help="list the merged rows in a table")


def _inspect_command(flags: Flags) -> None:
    duplicates, console = flags.pop("duplicates", None), Console()
    lines, findings = inspect(configure(flags).config, duplicates)
    console.say("\n".join(lines))
    console.show(findings)


def inspect(config: Config, duplicates: str | None = None) -> Inspection:
    """Describe the data of `config`, and write its merged rows to the table `duplicates`."""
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
    columns, findings = _describe_columns(task)
    lines = words.describe_task(task) + sources + columns
    return Inspection(lines, merged(task.findings, findings))


def _as_task(rows: Collection, config: Config) -> Task:
    """A literature search may be inspected before it has enough labels to train on."""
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


def _describe_columns(task: Task) -> Inspection:
    """Read every row, and give each column's type, range, missing cells and some examples."""
    schema = task.schema
    columns = [column for column in schema.columns if not column.position]
    missing: Counter[str] = Counter()
    extremes: dict[str, list[Any]] = defaultdict(list)
    examples: dict[str, list[str]] = {}
    findings: Findings = ()
    for batch in task.source(None):
        findings = batch.findings
        for column in columns:
            values = batch.inputs[column.name]
            if column.type == "number":
                present = values[~np.isnan(values)].tolist()
            else:
                present = [v for v in values if v.strip().lower() not in MISSING_WORDS]
            missing[column.name] += len(values) - len(present)
            if present and column.type in ("number", "date"):
                extremes[column.name] += [min(present), max(present)]
            examples[column.name] = examples.get(column.name) or _examples(batch, column)
    if schema.kind != "table":
        shape = f" of shape {schema.shape}" if schema.shape else ""
        return Inspection([f"Input: {schema.kind}{shape}"], findings)

    titles = [column.name if column.words_of else column.heading for column in columns]
    width = max(map(len, titles))
    list_lengths = Counter(column.list_name for column in schema.columns)
    lines = ["Columns (change one with --type COLUMN=TYPE):"]
    for title, column in zip(titles, columns, strict=True):
        facts = []
        if column.list_name:
            facts.append(f"lists of {list_lengths[column.list_name]:,}")
        elif column.log_scale:
            facts.append("very small or very large, so read on a log scale")
        elif seen := extremes[column.name]:
            unit = "(1 is 100%)" if column.unit == "%" else column.unit or ""
            facts.append(f"{_shown(min(seen))} to {_shown(max(seen))} {unit}".rstrip())
        if missing[column.name]:
            facts.append(f"{missing[column.name]:,} missing")
        start = f"  {title:<{width}}  {column.type:<8}  "
        parts = [", ".join(part) for part in (facts, examples[column.name]) if part]
        lines.append((start + f"\n{' ' * len(start)}".join(parts)).rstrip())
    return Inspection(lines, findings)


def _examples(batch: Batch, column: Column) -> list[str]:
    """Return a few texts, or a few numbers or dates that were not written as they are read."""
    if batch.cells is None or column.name not in batch.cells:
        return []
    if column.type == "boolean" or column.log_scale:
        return []
    written = batch.cells[column.name].array[:_ROWS_FOR_EXAMPLES].tolist()
    values = batch.inputs[column.name][:_ROWS_FOR_EXAMPLES].tolist()
    found = []
    for cell, value in dict(zip(map(str, written), values, strict=True)).items():
        if cell.strip().lower() in MISSING_WORDS or pd.isna(value) or value == "":
            continue
        if column.type in ("category", "text"):
            found.append(repr(cell if len(cell) <= 24 else cell[:23] + "…"))
        elif not _reads_as_written(cell, value):
            found.append(f"{cell[:40]!r} → {_shown(value)}")
    return found[:_SHOWN_CELLS] + ["…"] * (len(found) > _SHOWN_CELLS)


def _reads_as_written(cell: str, value: float | str) -> bool:
    if isinstance(value, str):
        return cell.replace("T", " ")[:16] in (value, _shown(value))
    try:
        return math.isclose(float(cell), value, rel_tol=1e-6)
    except ValueError:
        return False


def _shown(value: float | str) -> str:
    return value.removesuffix(" 00:00") if isinstance(value, str) else f"{value:.7g}"
