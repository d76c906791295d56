"""Methods side by side, from a table with a row for each method and seed."""

import warnings

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from keras_pubn.method.risks import METHODS
from keras_pubn.runs.report.plots import BLUE, GRAY

_LEVEL = 0.05
_ESTIMATES_ONLY = (
    "There are no true test labels, so these figures are ESTIMATES from held-out positive and "
    "unlabeled rows. They are only as right as π, and assume that the labeled positives are a "
    "fair sample. To measure instead, pass a fully labeled file with --test."
)
_TESTED = (
    "p is from a t-test on the errors, paired by seed, against the method with the lowest mean. "
    f"Bold marks that method and those that the test cannot tell from it at {_LEVEL:.0%}."
)
_SAME_ROWS = (
    "All seeds divide the same rows. So the sd and p cover the luck of splits and training, and "
    "not the luck of having these rows."
)
_BLENDED = (
    "A blend has other learners besides the network. To compare the risks on one network, add "
    "--learner network."
)


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """For each method: the mean and sd of its error and AUC, and `p` against the best."""
    by_method = runs.groupby("method", sort=False)
    table = by_method.agg(
        error=("error", "mean"),
        error_sd=("error", "std"),
        auc=("auc", "mean"),
        auc_sd=("auc", "std"),
        seconds=("seconds", "mean"),
    )
    errors = runs.pivot(index="seed", columns="method", values="error")
    best = errors[table["error"].idxmin()]
    with warnings.catch_warnings(action="ignore"):  # One seed, or equal errors, give NaN.
        return table.assign(p=[stats.ttest_rel(errors[m], best).pvalue for m in table.index])


def in_markdown(runs: pd.DataFrame, draws_rows: bool) -> str:
    """`draws_rows` if each seed has a sample of its own."""
    table, seeds = summary(runs), runs["seed"].nunique()
    tested = seeds > 1 and len(table) > 1
    lines = [
        ["Method", _error_title(runs), "AUC, %", *["p"] * tested, "Seconds"],
        ["---"] * (4 + tested),
    ]
    for method, row in table.iterrows():
        error = _with_sd(row["error"], row["error_sd"])
        error = f"**{error}**" if tested and not row["p"] < _LEVEL else error
        p = ["" if np.isnan(row["p"]) else f"{row['p']:.2g}"] * tested
        auc = _with_sd(row["auc"], row["auc_sd"])
        lines.append([_title(runs, method), error, auc, *p, f"{row['seconds']:.0f}"])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    notes = [
        f"Mean ± sd over {seeds} seeds." if seeds > 1 else "One seed gives no sd and no test.",
        _TESTED * tested,
        _ESTIMATES_ONLY if _is_estimated(runs) else "The figures are measured on true labels.",
        _SAME_ROWS * (seeds > 1 and not draws_rows),
        _BLENDED * ((runs["learners"] == "network").nunique() > 1),
    ]
    return "\n".join([*rows, "", *filter(None, notes), ""])


def chart(runs: pd.DataFrame) -> Figure:
    table = summary(runs)
    errors = 100 * runs.pivot(index="method", columns="seed", values="error").loc[table.index]
    figure = Figure(figsize=(2.5 + 1.3 * len(table), 3.6), layout="constrained")
    axis, places = figure.subplots(), np.arange(len(table))
    seeds = axis.plot(places, errors, ".-", color=GRAY, alpha=0.5, linewidth=0.8)
    means = axis.errorbar(
        places + 0.1, 100 * table["error"], 100 * table["error_sd"], fmt="o", color=BLUE, capsize=4
    )
    axis.set_xticks(places, [_title(runs, method) for method in table.index])
    axis.set(ylabel=_error_title(runs), xlim=(-0.5, len(table) - 0.5))
    axis.spines[["top", "right"]].set_visible(False)
    seeds[0].set_label("one seed")
    means.set_label("mean ± sd")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _is_estimated(runs: pd.DataFrame) -> bool:
    return bool((runs["measured_by"] == "estimate").any())


def _error_title(runs: pd.DataFrame) -> str:
    return "Estimated error, %" if _is_estimated(runs) else "Test error, %"


def _title(runs: pd.DataFrame, method: str) -> str:
    own = runs[runs["method"] == method]
    several = own["learners"].str.contains(" ").any()
    kind = "blend" if several or own["learners"].nunique() > 1 else own["learners"].iloc[0]
    return METHODS[method].title + f" ({kind})" * (kind != "network")


def _with_sd(mean: float, sd: float) -> str:
    if np.isnan(mean):
        return ""
    return f"{100 * mean:.2f}" + ("" if np.isnan(sd) else f" ± {100 * sd:.2f}")
