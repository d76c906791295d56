"""A task's columns in words."""

from collections import Counter
from typing import Any

import numpy as np

from keras_pubn.data.notation import MISSING_WORDS
from keras_pubn.data.task import Task
from keras_pubn.findings import Findings


def describe_inputs(task: Task) -> tuple[list[str], Findings]:
    """Each column as the model will see it. This reads every row."""
    schema = task.schema
    missing: Counter[str] = Counter()
    ends: dict[str, list[Any]] = {column.name: [] for column in schema.columns}
    findings: Findings = ()
    for batch in task.source(None):
        findings = batch.findings
        for column in schema.columns:
            values = batch.inputs[column.name]
            if column.type == "number":
                present = values[~np.isnan(values)].tolist()
            else:
                present = [v for v in values if v.strip().lower() not in MISSING_WORDS]
            missing[column.name] += len(values) - len(present)
            if present and column.type in ("number", "date"):
                ends[column.name] += [min(present), max(present)]
    if schema.kind != "table":
        return [
            f"Input: {schema.kind}" + (f" of shape {schema.shape}" if schema.shape else "")
        ], findings
    width = max(len(column.name) for column in schema.columns)
    lines = ["Columns (change one with --type COLUMN=TYPE):"]
    for column in schema.columns:
        facts = [f"{missing[column.name]:,} missing"] if missing[column.name] else []
        if seen := ends[column.name]:
            style = ".7g" if column.type == "number" else ""
            facts.insert(0, f"{min(seen):{style}} to {max(seen):{style}}")
        lines.append(f"  {column.name:<{width}}  {column.type:<8}  {', '.join(facts)}".rstrip())
    return lines, findings
