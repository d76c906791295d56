"""A run's result in plain sentences, which the terminal and the report share.

`result` is the content of result.json. An *interval* is a dict of `value`, and `low` and `high`
for its 90% interval. Where the count of positives is not *narrow* (`counts.is_narrow`), figures
that rest on it are given as a range alone, since a reader would take the middle for the answer.
"""

from functools import partial
from pathlib import Path
from typing import Any

from keras_pubn.data.task import Task
from keras_pubn.estimates.counts import FIRST_ANSWERS, is_narrow
from keras_pubn.estimates.posterior import LABELED_BY
from keras_pubn.method.risks import METHODS
from keras_pubn.windows import quoted

SAMPLING = {
    "pooled": "labeled and unlabeled rows together are a sample of the population",
    "separate": "the unlabeled rows alone are a sample of the population",
}
FIGURES = {"error": "error", "precision": "precision", "recall": "recall", "f1": "F1", "auc": "AUC"}
LEARNERS = {
    "network": "a neural network",
    "trees": "decision trees",
    "linear": "a linear model",
    "topics": "a topic model",
    "keywords": "a keyword model",
}
_BASELINES = {
    "blank_as_negative": "a classifier that treats all unlabeled rows as negative",
    "labeled_only": "a classifier trained on the labeled rows alone",
    "default_settings": "the same model with the default settings",
}
_VERDICTS = {
    "better": "It ranks better than {}, by {} in AUC.",
    "worse": "It ranks WORSE than {}, by {} in AUC. Prefer that for ranking.",
    "unclear": "It is not shown to rank better than {}: the difference in AUC is {}.",
}
# Each labeling mechanism: what happened, and what that means for the count.
_MECHANISMS = {
    "fair": "the labeled positives are a random sample of all positives (SCAR). If only the "
    "obvious ones were labeled, more positives are left than estimated",
    "uneven": "obvious positives, or some kinds of them, were labeled more often than others "
    "(SAR). The data cannot show how many positives are unlike the labeled ones",
    "both": "some positives were found one by one, and some chosen rows were also checked. "
    "Neither kind of label is then a random sample",
    "checked": "someone checked some kinds of row more than others, and marked each yes or no. "
    "Each unlabeled row is judged by the checked rows that are like it",
    "ruled": "someone checked only the rows that a rule or a search put first, and marked each yes "
    "or no. No row like the others was checked, so the labels cannot say how many are positive",
    "random": "someone checked rows at random, and marked each yes or no. Their share of positives "
    "then holds for the rest",
}


def figure(interval: dict[str, float], style: str, narrow: bool = True) -> str:
    """Format an interval as "5 (3 to 8)", or unless `narrow` as "3 to 8"."""
    span = f"{interval['low']:{style}} to {interval['high']:{style}}"
    return f"{interval['value']:{style}} ({span})" if narrow else span


def amount_style(interval: dict[str, float]) -> str:
    """Return a format for an amount of --value, which may be of any size."""
    return ",.0f" if max(map(abs, interval.values())) >= 100 else ".3g"


def describe_task(task: Task) -> list[str]:
    """Return the lines that open a run: the numbers of rows, and how they were sampled."""
    counts = ", ".join(f"{count:,} {label}" for label, count in task.counts.items())
    lines = [f"Rows: {counts}", f"Sampling: {task.sampling} ({SAMPLING[task.sampling]})"]
    return lines + ([f"Encoding: {task.schema.encoding}"] if task.schema.encoding else [])


def describe_estimates(result: dict[str, Any]) -> dict[str, str]:
    """Return the headline figures for the unlabeled rows, each under its title."""
    span = partial(figure, narrow=is_narrow(result["remaining"]))
    top = next((size for size in result["top"] if size["rows"] >= 100), result["top"][-1])
    figures = {
        "Positives left": span(result["remaining"], ",.0f"),
        f"Positives in the top {top['rows']:,}": span(top, ",.0f"),
    }
    if value := result["value"]:
        left, in_top = (span(value[key], amount_style(value[key])) for key in ("left", "top_100"))
        figures["Value left"] = f"{left} by {value['column']}, and {in_top} in the top 100"
    if cost := result["cost"]:
        gain = span(cost["gain"], amount_style(cost["gain"]))
        figures["Checking pays"] = f"for the top {cost['rows']:,} rows, and gains {gain}"
    flagged, quality = result["flagged"], result["estimated_blank"]
    figures["Flagged as positive"] = f"{flagged:,} rows, at the threshold {result['threshold']:.3g}"
    if flagged:
        precision, recall = span(quality["precision"], ".0%"), span(quality["recall"], ".0%")
        where = ", on the latest rows" if result["measured_on"] == "latest rows" else ""
        figures["Precision"] = f"{precision} of the flagged rows are positive{where}"
        figures["Recall"] = f"{recall} of the positives left are flagged{where}"
    return figures


def describe_share(share: dict[str, Any]) -> str:
    """Format π or ρ, and say where it came from."""
    if share["source"] == "given":
        return f"{share['value']:.1%}, as given"
    return figure(share, ".1%") + (", by an audit" if share["source"] == "audit" else ", estimated")


def describe_priors(result: dict[str, Any]) -> str:
    """Return a line for the class prior π, and one for ρ if the method uses it."""
    prior, rho = describe_share(result["prior"]), describe_share(result["rho"])
    line = f"The population's share of positives, the class prior π: {prior}"
    if result["rho"]["source"] == "none":
        return line
    return f"{line}\nThe population's share like your labeled negatives, ρ: {rho}"


def describe_labeling(labeled_by: dict[str, Any]) -> str:
    """Say which labeling mechanism the estimates rest on, and how sure that is."""
    probabilities, family = labeled_by["ways"], LABELED_BY[labeled_by["value"]]
    story = _MECHANISMS[max(family, key=probabilities.get)]
    if labeled_by["source"] == "given":
        return f"The estimates assume that {story}."
    return (
        f"The data suggests that {story}. The intervals allow for other ways of labeling. If you "
        "know how the rows were labeled, give --labeled-by found, checked or random."
    )


def describe_model(result: dict[str, Any]) -> str:
    """Name the learners with their ensemble weights, and the objective that really trained them."""
    used = [(w, LEARNERS.get(name, name)) for name, w in result["learners"].items() if w > 0]
    model = used[0][1]
    if len(used) > 1:
        *first, last = (f"{name} (weight {w:.0%})" for w, name in sorted(used, reverse=True))
        model = f"an ensemble of {', '.join(first)} and {last}"
    method = METHODS[result["method"]].title
    if result["trained_by"] == "risk":
        return f"The model is {model}. The network was trained with {method}'s loss."
    return (
        f"The model is {model}. It was trained by weighted pseudo-labeling of the unlabeled rows. "
        f"To train with {method}'s own loss, give --learner network."
    )


def describe_baseline(name: str, comparison: dict[str, Any]) -> str:
    """Say whether the model's ranking beats that of a baseline."""
    gain = figure(comparison["auc_gain"], "+z.3f")
    return _VERDICTS[comparison["verdict"]].format(_BASELINES.get(name, name), gain)


def is_unverified(result: dict[str, Any]) -> bool:
    """Whether the count rests on assumptions. A named data set, which has a test, meets them."""
    return result["prior"]["source"] != "audit" and "test" not in result


def caveats(result: dict[str, Any]) -> list[str]:
    """Return what a reader must know before quoting the count."""
    lines = []
    if not is_narrow(result["remaining"]):
        lines.append("The labels cannot pin down how many positives are left, so these are ranges.")
    few_left = result["remaining"]["low"] <= result["counts"]["positive"] / 9
    if few_left and result["sampling"] == "pooled":
        lines.append("At the low end, at least nine in ten positives are labeled already.")
    if is_unverified(result):
        lines.append(describe_labeling(result["labeled_by"]))
    return lines


def describe_result(result: dict[str, Any], folder: Path) -> list[str]:
    """Return the terminal's summary of a run in `folder`."""
    lines = ["", f"Among the {result['counts']['unlabeled']:,} unlabeled rows (90% intervals):"]
    lines += [f"  {title:<26}{text}" for title, text in describe_estimates(result).items()]
    lines += [*caveats(result), describe_priors(result), "", describe_model(result)]
    lines += [describe_baseline(*baseline) for baseline in result["baselines"].items()]
    if test := result.get("test"):
        auc = "" if test["auc"] is None else f", AUC {test['auc']:.4f}"
        lines.append(f"Test error {test['error']:.2%}{auc}, on {test['rows']:,} labeled rows")
    lines += ["", f"Done in {result['seconds']:.0f} s. Ranked rows: {folder / 'ranked.csv'}"]
    by = f", with the figures for each {result['by']['column']}" if result["by"] else ""
    lines.append(f"Report{by}: {folder / 'report.html'}")
    if result["doubted"]:
        lines.append(f"{result['doubted']:,} label(s) that may be wrong: {folder / 'doubted.csv'}")
    return lines


def needs_answers(result: dict[str, Any]) -> bool:
    """Whether the run has seen too few of a review's answers for them to narrow its count."""
    return is_unverified(result) and result["answers"] < FIRST_ANSWERS


def next_step(result: dict[str, Any], folder: Path) -> str:
    """Say how to check the count of a run that `is_unverified`."""
    run = quoted(str(folder))
    if not needs_answers(result):
        return f"To verify the count on a random sample: pubn next {run} --audit --out audit.xlsx"
    return (
        f"Next, answer about {FIRST_ANSWERS} rows with yes or no, which narrows the count and "
        f"finds positives: pubn review {run} (or, on a sheet: pubn next {run} --out batch.xlsx)"
    )
