"""The report's charts, as data URLs."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_pubn.estimates import metrics
from keras_pubn.estimates.priors import Share
from keras_pubn.progress import Curve
from keras_pubn.roles import GROUP_NAMES, Groups

_BLUE, _ORANGE, _GRAY = "#1f6fb2", "#d9730d", "#6b7280"
_COLORS = {"precision": _BLUE, "recall": _ORANGE, "error": _GRAY}


def _figure(columns: int = 1) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(9, 3))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.17, top=0.9, wspace=0.28)
    axes = list(figure.subplots(1, columns, squeeze=False)[0])
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _url(figure: Figure) -> str:
    encoded = io.BytesIO()
    figure.savefig(encoded, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(encoded.getvalue()).decode()


def _finish(axis: Any, in_use: float, label: str) -> None:
    axis.axvline(in_use, color="black", linestyle=":", label="in use")
    axis.set(xlabel=label, ylim=(0, 1.02))
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    axis.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 0.98))


def against_threshold(scores: Groups, prior: Share, threshold: float) -> str:
    figure, (axis,) = _figure()
    thresholds = np.linspace(0.01, 0.99, 50)
    # With nothing flagged there is no precision.
    thresholds = thresholds[thresholds <= np.sort(scores.unlabeled)[-min(5, len(scores.unlabeled))]]
    points = [metrics.estimate_rates(scores, at, prior) for at in thresholds]
    for name in ("precision", "recall"):
        value, low, high = (
            [point[name][key] for point in points] for key in ("value", "low", "high")
        )
        axis.plot(thresholds, value, color=_COLORS[name], label=name)
        axis.fill_between(thresholds, low, high, color=_COLORS[name], alpha=0.15, linewidth=0)
    axis.set_xlim(0, 1)
    _finish(axis, threshold, "threshold on the probability")
    return _url(figure)


def against_prior(scores: Groups, prior: Share, threshold: float) -> str:
    figure, (axis,) = _figure()
    ends = (
        (prior.low, prior.high)
        if prior.low < prior.high
        else (0.75 * prior.value, min(1.25 * prior.value, 0.99))
    )
    priors = np.linspace(*ends, 30)
    figures = metrics.curve(scores, priors, threshold)
    for name, color in _COLORS.items():
        axis.plot(priors, figures[name], color=color, label=name)
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    _finish(axis, prior.value, "true share of positives, π")
    return _url(figure)


def sigma_histograms(by_group: Groups, eta: float | None) -> str:
    figure, (axis,) = _figure()
    for name, values, color in zip(GROUP_NAMES, by_group, (_BLUE, _ORANGE, _GRAY), strict=True):
        if len(values):
            counts, edges = np.histogram(values, 40, (0, 1))
            axis.stairs(
                counts / len(values),
                edges,
                color=color,
                label=name,
                fill=name == "unlabeled",
                alpha=0.5 if name == "unlabeled" else 1,
                linewidth=1.5,
            )
    if eta is not None:
        axis.axvline(eta, color="black", linestyle=":", label=f"η = {eta:.2f}")
    axis.set(xlabel="σ̂: how much a row resembles the labeled rows", ylabel="share of the group")
    axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 0.98))
    return _url(figure)


def trials(table: pd.DataFrame, settings: list[str]) -> Figure:
    """A search's validation risk against each setting. The best trial is the first row."""
    figure, axes = _figure(len(settings))
    figure.set_figwidth(1 + 3.2 * len(settings))
    figure.set_layout_engine("constrained")
    for axis, name in zip(axes, settings, strict=True):
        values = table[name]
        axis.scatter(values, table.validation_risk, color=_BLUE, alpha=0.6)
        axis.scatter(values[:1], table.validation_risk[:1], color=_ORANGE, label="best")
        wide = values.dtype.kind in "if" and 0 < 10 * values.min() <= values.max()
        axis.set(xlabel=name, **({"xscale": "log"} if wide else {}))
    axes[0].set_ylabel("validation risk")
    axes[0].legend()
    return figure


def learning_curves(members: list[dict[str, Curve]]) -> str:
    titles = {
        "loss": "training risk",
        "validation_risk": "validation risk",
        "reversed": "share of reversed steps",
    }
    figure, axes = _figure(len(titles))
    for axis, (key, title) in zip(axes, titles.items(), strict=True):
        for number, step in enumerate(members[0]):
            for member in members:
                values = [epoch[key] for epoch in member[step].epochs]
                label = step.replace("refine_", "self-training ") if member is members[0] else None
                axis.plot(
                    range(1, len(values) + 1), values, color=f"C{number}", label=label, linewidth=1
                )
        axis.set(title=title, xlabel="epoch")
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes[2].set_ylim(-0.02, 1)
    axes[2].legend(frameon=False, fontsize="small", loc="upper left")
    return _url(figure)
