"""The report's line charts. A template draws them, since a plotting library takes seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_pubn.estimates import metrics
from keras_pubn.estimates.counts import is_narrow
from keras_pubn.estimates.shares import Proportion
from keras_pubn.groups import GROUP_NAMES, Groups
from keras_pubn.progress import Curve

BLUE, ORANGE, GRAY = "#1f6fb2", "#d9730d", "#6b7280"
_COLORS = (BLUE, ORANGE, GRAY, "#2e8b57", "#8e44ad")


@dataclass(frozen=True)
class Line:
    name: str  # for the legend, or empty
    color: str
    x: Any
    y: Any
    band: tuple[Any, Any] | None = None
    dashed: bool = False


@dataclass(frozen=True)
class Axis:
    title: str
    style: str  # a format for its numbers
    low: float
    high: float

    @classmethod
    def around(cls, title: str, style: str, values: Sequence[Any]) -> "Axis":
        joined = np.concatenate([np.ravel(part) for part in values]).astype(float)
        finite = joined[np.isfinite(joined)] if np.isfinite(joined).any() else np.zeros(1)
        low, high = finite.min(), finite.max()
        return cls(title, style, low, high if high > low else low + 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        rough = max((self.high - self.low) / 6, 1 if self.style == ",.0f" else 0)
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
        step = steps[np.argmax(steps >= rough)]
        values = np.arange(np.ceil(self.low / step), self.high / step + 1e-6) * step + 0.0
        return [(self.place(value), format(value, self.style)) for value in values]

    def place(self, value: Any) -> Any:
        """From 0 at the low end to 1 at the high end."""
        return (np.asarray(value, float) - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    lines: list[Line]
    mark: tuple[float, str] | None = None  # a named place on the x axis

    def points(self, x: Any, y: Any) -> str:
        """In a square of side 1,000, with the top left at 0."""
        places = 1000 * np.column_stack([self.x.place(x), 1 - self.y.place(y)])
        return " ".join(f"{a:.0f},{b:.0f}" for a, b in places[np.isfinite(places).all(axis=1)])

    def outline(self, line: Line) -> str:
        low, high = line.band or (line.y, line.y)
        return self.points(np.r_[line.x, line.x[::-1]], np.r_[low, high[::-1]])


def _with_band(name: str, color: str, x: Any, figures: Sequence[dict[str, float]]) -> Line:
    value, low, high = ([figure[key] for figure in figures] for key in ("value", "low", "high"))
    return Line(name, color, x, value, (low, high))


def found_against_checked(top: list[dict[str, float]]) -> Plot:
    """Up to a little past the place where the list has given nearly all that it holds.

    A count that is not pinned gets no middle line, which a reader would take for the answer.
    """
    everything, pinned = top[-1], is_narrow(top[-1])
    end = "value" if pinned else "high"
    enough = next(size["rows"] for size in top if size[end] >= 0.98 * everything[end])
    last = next((at for at, size in enumerate(top) if size["rows"] >= 1.5 * enough), len(top))
    sizes = [dict.fromkeys(everything, 0.0), *top[: last + 1]]
    rows = np.array([size["rows"] for size in sizes])
    if pinned:
        by_chance = rows * everything["value"] / everything["rows"]
        lines = [
            _with_band("from the top of the list, with its range", BLUE, rows, sizes),
            Line("in random order", GRAY, rows, by_chance, dashed=True),
        ]
    else:
        low, high = ([size[end] for size in sizes] for end in ("low", "high"))
        lines = [Line("high end", BLUE, rows, high, (low, high)), Line("low end", GRAY, rows, low)]
    return Plot(
        Axis.around("rows checked", ",.0f", [rows]),
        Axis.around("positives found", ",.0f", [0, *(1.05 * size["high"] for size in sizes)]),
        lines,
    )


def against_threshold(scores: Groups, prior: Proportion, threshold: float) -> Plot:
    thresholds = np.linspace(0.02, 0.98, 17)
    # With nothing flagged there is no precision.
    thresholds = thresholds[thresholds <= np.sort(scores.unlabeled)[-min(5, len(scores.unlabeled))]]
    points = [metrics.estimate_rates(scores, at, prior) for at in thresholds]
    lines = [
        _with_band(name, color, thresholds, [point[name] for point in points])
        for name, color in (("precision", BLUE), ("recall", ORANGE))
    ]
    across = Axis("threshold on the probability", ".1f", 0, 1)
    return Plot(across, Axis("", ".0%", 0, 1), lines, (threshold, "in use"))


def against_prior(scores: Groups, prior: Proportion, threshold: float) -> Plot:
    guessed = (0.75 * prior.value, min(1.25 * prior.value, 0.99))
    priors = np.linspace(*((prior.low, prior.high) if prior.low < prior.high else guessed), 30)
    figures = metrics.curve(scores, priors, threshold)
    named = zip(("precision", "recall", "error"), _COLORS, strict=False)
    lines = [Line(name, color, priors, figures[name]) for name, color in named]
    across = Axis.around("true share of positives, π", ".1%", [priors, prior.value])
    return Plot(across, Axis("", ".0%", 0, 1), lines, (prior.value, "in use"))


def sigma_histograms(by_group: Groups, eta: float | None) -> Plot:
    lines = []
    for name, values, color in zip(GROUP_NAMES, by_group, _COLORS, strict=False):
        if len(values):
            counts, edges = np.histogram(values, 40, (0, 1))
            lines.append(Line(name, color, edges.repeat(2)[1:-1], (counts / len(values)).repeat(2)))
    return Plot(
        Axis("σ̂: how much a row resembles the labeled rows", ".1f", 0, 1),
        Axis.around("share of the group", ".0%", [0, *(line.y for line in lines)]),
        lines,
        None if eta is None else (eta, f"η = {eta:.2f}"),
    )


def learning_curves(members: list[dict[str, Curve]]) -> list[Plot]:
    titles = {"loss": "training risk", "validation_risk": "validation risk"}
    plots = []
    for key, title in (titles | {"reversed": "share of reversed steps"}).items():
        lines = [
            Line(
                step.replace("refine_", "self-training ") if member is members[0] else "",
                _COLORS[number % len(_COLORS)],
                np.arange(len(curve.epochs)) + 1,
                [epoch[key] for epoch in curve.epochs],
            )
            for member in members
            for number, (step, curve) in enumerate(member.items())
        ]
        up = Axis.around(title, ".3g", [line.y for line in lines])
        across = Axis.around("epoch", ",.0f", [line.x for line in lines])
        plots.append(Plot(across, up if key in titles else Axis(title, ".0%", 0, 1), lines))
    return plots
