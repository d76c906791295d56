"""A task's columns in words."""

import math
from collections import Counter
from typing import Any

import numpy as np

from keras_pubn.data.notation import MISSING_WORDS
from keras_pubn.data.schema import Batch, Column
from keras_pubn.data.task import Task
from keras_pubn.findings import Findings

_EXAMPLES = 3
_ROWS_FOR_EXAMPLES = 40


def describe_inputs(task: Task) -> tuple[list[str], Findings]:
    """Each column as the model will see it. This reads every row."""
    schema = task.schema
    columns = [column for column in schema.columns if not column.position]
    missing: Counter[str] = Counter()
    ends: dict[str, list[Any]] = {column.name: [] for column in columns}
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
                ends[column.name] += [min(present), max(present)]
            examples[column.name] = examples.get(column.name) or _examples(batch, column)
    if schema.kind != "table":
        shape = f" of shape {schema.shape}" if schema.shape else ""
        return [f"Input: {schema.kind}{shape}"], findings
    width = max(len(_title(column)) for column in columns)
    lengths = Counter(column.list_name for column in schema.columns)
    lines = ["Columns (change one with --type COLUMN=TYPE):"]
    for column in columns:
        facts = []
        if column.list_name:
            facts.append(f"lists of {lengths[column.list_name]:,}")
        elif column.log_scale:
            facts.append("very small or very large, and kept in their order")
        elif seen := ends[column.name]:
            unit = {"%": " (1 is 100%)", "": "", None: ""}.get(column.unit, f" {column.unit}")
            facts.append(f"{_shown(min(seen))} to {_shown(max(seen))}{unit}")
        facts += [f"{missing[column.name]:,} missing"] if missing[column.name] else []
        start = f"  {_title(column):<{width}}  {column.type:<8}  "
        told = [", ".join(part) for part in (facts, examples[column.name]) if part]
        lines.append((start + f"\n{' ' * len(start)}".join(told)).rstrip())
    return lines, findings


def _title(column: Column) -> str:
    return column.name if column.words_of else column.heading


def _shown(value: Any) -> str:
    return value.removesuffix(" 00:00") if isinstance(value, str) else f"{value:.7g}"


def _examples(batch: Batch, column: Column) -> list[str]:
    """A few cells beside what they became, where that took a guess."""
    if batch.cells is None or column.name not in batch.cells:
        return []
    if column.type == "boolean" or column.log_scale:
        return []
    written = batch.cells[column.name].array[:_ROWS_FOR_EXAMPLES].tolist()
    values = batch.inputs[column.name][:_ROWS_FOR_EXAMPLES].tolist()
    found: dict[str, str] = {}
    for cell, value in zip(map(str, written), values, strict=True):
        if cell.strip().lower() in MISSING_WORDS or value != value or value == "":
            continue
        if column.type in ("category", "text"):
            found[cell] = repr(cell if len(cell) <= 24 else cell[:23] + "…")
        elif not _is_plain(cell, value):
            found[cell] = f"{cell[:40]!r} → {_shown(value)}"
        if len(found) == _EXAMPLES:
            break
    return list(found.values())


def _is_plain(cell: str, value: Any) -> bool:
    if isinstance(value, str):
        return cell.replace("T", " ")[:16] in (value, _shown(value))
    try:
        return math.isclose(float(cell), value, rel_tol=1e-6)
    except ValueError:
        return False
