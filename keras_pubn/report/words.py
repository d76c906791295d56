"""A run in words, for the terminal and the report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_pubn.data.task import Task

if TYPE_CHECKING:
    from keras_pubn.estimates.priors import Share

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
