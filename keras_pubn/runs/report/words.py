"""A run in words, for the terminal and the report."""

from functools import partial
from pathlib import Path
from typing import Any

from keras_pubn.data.task import Task
from keras_pubn.estimates.counts import FIRST_ANSWERS, is_narrow
from keras_pubn.estimates.posterior import LABELED_BY
from keras_pubn.method.risks import METHODS
from keras_pubn.windows import quoted

SAMPLING = {
    "pooled": "the labeled rows came out of this table, so all rows together are the population",
    "separate": "the unlabeled rows are a sample of the whole population on their own",
}
BASELINES = {
    "blank_as_negative": "taking blank as negative",
    "labeled_only": "training on the labeled rows only",
    "default_settings": "the default settings",
}
VERDICTS = {"better": "Better than", "worse": "WORSE than", "unclear": "Not measurably better than"}
FIGURES = {"error": "error", "precision": "precision", "recall": "recall", "f1": "F1", "auc": "AUC"}
LEARNERS = {
    "network": "a neural network",
    "trees": "decision trees",
    "linear": "a linear model",
    "topics": "a topic model",
    "keywords": "a keyword model",
}
# For each way of labeling: what was taken to have happened, the sign of it, and what follows.
_WAYS = {
    "fair": (
        "your positives turned up by themselves, and are a fair sample of all positives",
        "little in the table suggests that they were picked together with the negatives",
        "If only the obvious ones turned up, more are left than it says.",
    ),
    "uneven": (
        "your positives turned up by themselves, and may be mostly the obvious ones or some kinds",
        "many of the rows that look like the clearest positives already have a label",
        "The table cannot show how many positives are unlike them.",
    ),
    "both": (
        "some of your positives turned up by themselves, and someone also checked some rows",
        "your negatives share traits with your positives, which are more than such checks find",
        "Neither kind of label is then a fair sample.",
    ),
    "checked": (
        "someone checked some kinds of row more than others, and marked each yes or no",
        "your positives and negatives share traits that are rarer among the unlabeled rows",
        "Each unlabeled row is judged by how the checked rows like it turned out.",
    ),
    "ruled": (
        "someone checked the rows that a rule or a search put first, and marked each yes or no",
        "hardly any unlabeled row looks like a labeled one",
        "Rows like those were never checked, so the labels cannot say how many are positive.",
    ),
    "random": (
        "someone checked rows at random, and marked each yes or no",
        "the labeled rows cannot be told from the unlabeled ones",
        "They are a sample, so their share of positives counts for the rest.",
    ),
}
_WORTH_NAMING = 0.1  # the chance of another reading


def describe_task(task: Task) -> list[str]:
    counts = ", ".join(f"{count:,} {label}" for label, count in task.counts.items())
    lines = [f"Rows: {counts}", f"Sampling: {task.sampling} ({SAMPLING[task.sampling]})"]
    return lines + ([f"Encoding: {task.schema.encoding}"] if task.schema.encoding else [])


def describe_priors(result: dict[str, Any]) -> str:
    def one(share: dict[str, Any]) -> str:
        span = f", {share['low']:.3f} to {share['high']:.3f}" * (share["low"] < share["high"])
        return f"{share['value']:.3f} ({share['source']}{span})"

    rho = result["rho"]
    negatives = f"; share like the labeled negatives ρ: {one(rho)}" * (rho["source"] != "none")
    return f"The share of positives π: {one(result['prior'])}{negatives}"


def describe_training(result: dict[str, Any]) -> str:
    """The method that really ran."""
    title = METHODS[result["method"]].title
    if result["trained_by"] == "risk":
        return f"The network was trained on the risk of {title}."
    return (
        f"It was trained by weighted pseudo-labeling, and not on the risk of {title}, which "
        "--learner network uses."
    )


def by_share_found(result: dict[str, Any]) -> list[dict[str, float]]:
    """For some shares of all positives that the labels may be: how many are then left."""
    labeled, unlabeled = result["counts"]["positive"], result["counts"]["unlabeled"]
    steps = [{"found": c, "left": labeled * (1 - c) / c} for c in (0.95, 0.9, 0.75, 0.5, 0.25, 0.1)]
    low, high = result["remaining"]["low"], result["remaining"]["high"]
    return [one | {"fits": low <= one["left"] <= high} for one in steps if one["left"] <= unlabeled]


def may_be_nearly_done(result: dict[str, Any]) -> bool:
    """Whether the interval allows that nine in ten positives have a label."""
    few = result["remaining"]["low"] <= result["counts"]["positive"] / 9
    return few and result["sampling"] == "pooled"


def describe_learners(result: dict[str, Any]) -> str:
    used = sorted(
        ((w, name) for name, w in result["learners"].items() if w > 0),
        reverse=True,
    )
    if len(used) == 1:
        return LEARNERS.get(used[0][1], used[0][1])
    *first, last = (f"{LEARNERS.get(name, name)} ({weight:.0%})" for weight, name in used)
    return f"a blend of {', '.join(first)} and {last}"


def top_hundred(top: list[dict[str, float]]) -> dict[str, float]:
    """Or all blank rows, if they are fewer."""
    return next((size for size in top if size["rows"] >= 100), top[-1])


def milestones(top: list[dict[str, float]]) -> list[dict[str, float]]:
    """The top hundred, and the shortest lists that hold a half, 80% and 95% of what is left."""
    left = top[-1]["value"]
    sizes = [next(s for s in top if s["value"] >= share * left) for share in (0.5, 0.8, 0.95)]
    by_rows = {size["rows"]: size for size in (top_hundred(top), *sizes)}
    return [{**by_rows[n], "share": by_rows[n]["value"] / (left or 1)} for n in sorted(by_rows)]


def describe_reading(labeled_by: dict[str, Any]) -> str:
    ways, family = labeled_by["ways"], LABELED_BY[labeled_by["value"]]
    story, sign, follows = _WAYS[max(family, key=ways.get)]
    if labeled_by["source"] == "given":
        return f"The figures assume that {story}. {follows}"
    doubt = ""
    if (other := 1 - sum(ways[name] for name in family)) >= _WORTH_NAMING:
        doubt = f" The intervals allow a chance of {other:.0%} that it went another way."
    return (
        f"It looks as if {story}: {sign}. {follows}{doubt} If you know how the rows got their "
        "labels, say so with --labeled-by found, checked or random."
    )


def figure(interval: dict[str, float], style: str, pinned: bool = True) -> str:
    """Without a middle if the count that it rests on is not `pinned`."""
    span = f"{interval['low']:{style}} to {interval['high']:{style}}"
    return f"{interval['value']:{style}} ({span})" if pinned else span


def amount_style(interval: dict[str, float]) -> str:
    return ",.0f" if max(map(abs, interval.values())) >= 100 else ".3g"


def is_unchecked(result: dict[str, Any]) -> bool:
    """A named data set, which alone has a test set, draws its positives fairly."""
    return result["prior"]["source"] != "audit" and "test" not in result


def needs_answers(result: dict[str, Any]) -> bool:
    return is_unchecked(result) and result["answers"] < FIRST_ANSWERS


def describe_result(result: dict[str, Any], folder: Path) -> list[str]:
    pinned = is_narrow(result["remaining"])
    span = partial(figure, pinned=pinned)
    top, blank = top_hundred(result["top"]), result["estimated_blank"]
    figures = {
        "positives left": span(result["remaining"], ",.0f"),
        f"positives in the top {top['rows']:,}": span(top, ",.0f"),
    }
    if value := result["value"]:
        figures["value left"] = (
            f"{span(value['left'], amount_style(value['left']))}, by {value['column']}"
        )
    if cost := result["cost"]:
        gain = span(cost["gain"], amount_style(cost["gain"]))
        figures["checking pays"] = f"for the top {cost['rows']:,} rows, and gains {gain}"
    which = "likeliest rows" if value else "from the top"
    figures["rows flagged"] = (
        f"{result['flagged']:,} {which} (threshold {result['threshold']:.3g} in scores.csv)"
    )
    if result["flagged"]:
        where = ", on the latest rows" if result["measured_on"] == "latest rows" else ""
        figures["flagged rows that are positive"] = span(blank["precision"], ".0%") + where
        figures["positives that are flagged"] = span(blank["recall"], ".0%") + where
    lines = [
        "",
        *([] if pinned else ["The labels cannot pin down how many positives are left."]),
        f"Estimated for the {result['counts']['unlabeled']:,} unlabeled rows (90% interval):",
        *(f"  {name:<32}{text}" for name, text in figures.items()),
    ]
    if may_be_nearly_done(result):
        lines.append("Nearly all positives may be found already: the low end allows that.")
    lines.append(describe_priors(result))
    if is_unchecked(result):
        lines.append(describe_reading(result["labeled_by"]))
    if by := result["by"]:
        lines.append(f"The report has these figures for each {by['column']}.")
    if result["doubted"]:
        lines.append(
            f"{result['doubted']:,} label(s) deserve a second look: {folder / 'doubted.csv'}"
        )
    lines.append(f"The model is {describe_learners(result)}. {describe_training(result)}")
    lines += [
        f"{VERDICTS[c['verdict']]} {BASELINES.get(name, name)}."
        for name, c in result["baselines"].items()
    ]
    if test := result.get("test"):
        auc = "" if test["auc"] is None else f", AUC {test['auc']:.4f}"
        lines.append(
            f"Test error {test['error']:.2%}{auc}, on {test['rows']:,} rows with true labels"
        )
    return [
        *lines,
        f"Done in {result['seconds']:.0f} s. Work list: {folder / 'ranked.csv'}. "
        f"Report: {folder / 'report.html'}",
    ]


def next_step(result: dict[str, Any], folder: Path) -> list[str]:
    """The run's last line, if its count is still to be checked."""
    run = quoted(str(folder))
    if not is_unchecked(result):
        return []
    if needs_answers(result):
        return [
            f"Next, answer about {FIRST_ANSWERS} rows, which settles the count and finds "
            f"positives: pubn review {run} (or, on a sheet: pubn next {run} --out batch.xlsx)"
        ]
    return [f"To verify the count: pubn next {run} --audit --out audit.xlsx"]
