"""A run in words, for the terminal and the report."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_pubn.data.cells import MISSING_WORDS
from keras_pubn.data.task import Task

if TYPE_CHECKING:
    from keras_pubn.priors import Share

SAMPLING = {
    "pooled": "the labeled rows came out of this table, so all rows together are the population",
    "separate": "the unlabeled rows are a sample of the whole population on their own",
}
BASELINES = {
    "blank_as_negative": "taking blank as negative, cut at the share of positives",
    "labeled_only": "training on the labeled rows only",
}
VERDICTS = {"better": "Better than", "worse": "WORSE than", "unclear": "Not measurably better than"}
FIGURES = {"error": "error", "precision": "precision", "recall": "recall", "f1": "F1", "auc": "AUC"}


def describe_task(task: Task) -> list[str]:
    counts = ", ".join(f"{count:,} {role}" for role, count in task.counts.items())
    return [f"Rows: {counts}", f"Sampling: {task.sampling} ({SAMPLING[task.sampling]})"]


def describe_inputs(task: Task) -> list[str]:
    """Each column as the model will see it. This reads every row."""
    schema = task.schema
    missing: Counter[str] = Counter()
    ends: dict[str, list[Any]] = {column.name: [] for column in schema.columns}
    for batch in task.source(None):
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
        return [f"Input: {schema.kind}" + (f" of shape {schema.shape}" if schema.shape else "")]
    width = max(len(column.name) for column in schema.columns)
    lines = ["Columns (change one with --type COLUMN=TYPE):"]
    for column in schema.columns:
        facts = [f"{missing[column.name]:,} missing"] if missing[column.name] else []
        if seen := ends[column.name]:
            style = ".7g" if column.type == "number" else ""
            facts.insert(0, f"{min(seen):{style}} to {max(seen):{style}}")
        lines.append(f"  {column.name:<{width}}  {column.type:<8}  {', '.join(facts)}".rstrip())
    return lines


def describe_priors(prior: "Share", rho: "Share") -> str:
    def one(share: "Share") -> str:
        span = f", {share.low:.3f} to {share.high:.3f}" if share.source == "estimated" else ""
        return f"{share.value:.3f} ({share.source}{span})"

    negatives = "" if rho.source == "none" else f"; share like the labeled negatives ρ: {one(rho)}"
    return f"Share of positives π: {one(prior)}{negatives}"


def describe_result(result: dict[str, Any], folder: Path) -> list[str]:
    lines = ["", "Estimated for the whole population, without true labels (90% interval):"]
    for key, name in FIGURES.items():
        figure = result["estimated"][key]
        lines.append(
            f"  {name:<10}{figure['value']:6.1%}  ({figure['low']:.1%} to {figure['high']:.1%})"
        )
    lines += [
        f"{VERDICTS[c['verdict']]} {BASELINES[name]}." for name, c in result["baselines"].items()
    ]
    if test := result.get("test"):
        auc = "" if test["auc"] is None else f", AUC {test['auc']:.4f}"
        lines.append(
            f"Test error {test['error']:.2%}{auc}, on {test['rows']:,} rows with true labels"
        )
    return [
        *lines,
        f"{result['flagged']:,} of {result['counts']['unlabeled']:,} unlabeled rows are flagged at "
        f"the threshold {result['threshold']:.3g}.",
        f"Done in {result['seconds']:.0f} s. Ranked rows: {folder / 'scores.csv'}. "
        f"Report: {folder / 'report.html'}",
    ]
