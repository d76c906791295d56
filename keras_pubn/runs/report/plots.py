"""The report's line charts, as plain values.

The macro `chart` of parts.html draws a `Plot` as SVG that stretches with the page.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_pubn.estimates import metrics
from keras_pubn.estimates.counts import is_narrow
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.groups import GROUP_NAMES, Groups
from keras_pubn.progress import Curve

BLUE, ORANGE, GRAY = "#1f6fb2", "#d9730d", "#6b7280"
_COLORS = (BLUE, ORANGE, GRAY, "#2e8b57", "#8e44ad")
_STEP_TITLES = {"guided": "on pseudo-labels", "sigma": "first step (σ̂)"}
_LEARNING_METRICS = {
    "loss": "training loss",
    "validation_risk": "validation loss",
    "reversed": "share of reversed updates",
}


@dataclass(frozen=True)
class Line:
    """A line, perhaps with a shaded `band` from a low to a high value at each x."""

    name: str  # for the legend, or empty
    color: str
    x: Any
    y: Any
    band: tuple[Any, Any] | None = None
    dashed: bool = False


@dataclass(frozen=True)
class Axis:
    """A linear axis from `low` to `high`."""

    title: str
    style: str  # a format for its numbers
    low: float
    high: float

    @classmethod
    def around(cls, title: str, style: str, values: Sequence[Any]) -> "Axis":
        """Return an axis that spans all finite numbers in the arrays of `values`."""
        joined = np.concatenate([np.ravel(part) for part in values]).astype(float)
        finite = joined[np.isfinite(joined)] if np.isfinite(joined).any() else np.zeros(1)
        low, high = finite.min(), finite.max()
        return cls(title, style, low, high if high > low else low + 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Return the places and labels of up to seven round numbers."""
        rough = max((self.high - self.low) / 6, 1 if self.style == ",.0f" else 0)
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
        step = steps[np.argmax(steps >= rough)]
        values = np.arange(np.ceil(self.low / step), self.high / step + 1e-6) * step + 0.0
        return [(self.place(value), format(value, self.style)) for value in values]

    def place(self, value: Any) -> Any:
        """Scale values to 0 at the low end and 1 at the high end."""
        return (np.asarray(value, float) - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Plot:
    """Lines between two axes."""

    x: Axis
    y: Axis
    lines: list[Line]
    mark: tuple[float, str] | None = None  # a named place on the x axis

    def points(self, x: Any, y: Any) -> str:
        """Return SVG points in a square of side 1,000, with the top left at 0."""
        places = 1000 * np.column_stack([self.x.place(x), 1 - self.y.place(y)])
        return " ".join(f"{a:.0f},{b:.0f}" for a, b in places[np.isfinite(places).all(axis=1)])

    def outline(self, line: Line) -> str:
        """Return the SVG points around a line's band."""
        low, high = line.band or (line.y, line.y)
        return self.points(np.r_[line.x, line.x[::-1]], np.r_[low, high[::-1]])


def _with_band(name: str, color: str, x: Any, figures: Sequence[dict[str, float]]) -> Line:
    value, low, high = ([figure[key] for figure in figures] for key in ("value", "low", "high"))
    return Line(name, color, x, value, (low, high))


def found_against_checked(top: list[dict[str, float]]) -> Plot:
    """Plot the positives among the first rows of the list, from `top` of result.json.

    A wide estimate gets no middle line, which a reader would take for the answer.
    """
    total, narrow = top[-1], is_narrow(top[-1])
    end = "value" if narrow else "high"
    last = next(at for at, size in enumerate(top) if size[end] >= 0.95 * total[end])
    sizes = [[one[key] for key in ("rows", "value", "low", "high")] for one in top[: last + 1]]
    rows, value, low, high = np.transpose([[0, 0, 0, 0], *sizes])
    lines = [Line("high end", BLUE, rows, high, (low, high)), Line("low end", GRAY, rows, low)]
    if narrow:
        lines = [
            Line("from the top of the list, with its interval", BLUE, rows, value, (low, high)),
            Line("in random order", GRAY, rows, rows * total["value"] / total["rows"], dashed=True),
        ]
    up = Axis.around("positives found", ",.0f", [0, 1.05 * high])
    return Plot(Axis.around("rows checked", ",.0f", [rows]), up, lines)


def against_threshold(scores: Groups, prior: Proportion, threshold: float) -> Plot:
    """Plot the estimated precision and recall of held-out probabilities at each threshold."""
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
    """Plot what the same predictions' quality would be under other class priors."""
    guessed = (0.75 * prior.value, min(1.25 * prior.value, 0.99))
    priors = np.linspace(*((prior.low, prior.high) if prior.low < prior.high else guessed), 30)
    figures = metrics.curve(scores, priors, threshold)
    named = zip(("precision", "recall", "error"), _COLORS, strict=False)
    lines = [Line(name, color, priors, figures[name]) for name, color in named]
    across = Axis.around("true class prior π", ".1%", [priors, prior.value])
    return Plot(across, Axis("", ".0%", 0, 1), lines, (prior.value, "in use"))


def sigma_histograms(by_group: Groups, eta: float | None) -> Plot:
    """Plot the first step's σ̂ for P, bN and U, and mark η."""
    lines = []
    for name, values, color in zip(GROUP_NAMES, by_group, _COLORS, strict=False):
        if len(values := values[~np.isnan(values)]):  # Not every row gets a σ̂.
            counts, edges = np.histogram(values, 40, (0, 1))
            lines.append(Line(name, color, edges.repeat(2)[1:-1], (counts / len(values)).repeat(2)))
    return Plot(
        Axis("σ̂: probability of being positive or like the negatives", ".1f", 0, 1),
        Axis.around("share of the group", ".0%", [0, *(line.y for line in lines)]),
        lines,
        None if eta is None else (eta, f"η = {eta:.2f}"),
    )


def learning_curves(members: list[dict[str, Curve]]) -> list[Plot]:
    """Plot three metrics by epoch, with a line for each network of `members` and each step."""
    plots = []
    for key, title in _LEARNING_METRICS.items():
        lines = []
        for member in members:
            for color, (step, curve) in zip(itertools.cycle(_COLORS), member.items()):
                name = _STEP_TITLES.get(step, step.replace("refine_", "self-training "))
                values = [epoch[key] for epoch in curve.epochs]
                epochs = np.arange(len(values)) + 1
                lines.append(Line(name if member is members[0] else "", color, epochs, values))
        up = Axis.around(title, ".3g", [line.y for line in lines])
        plots.append(Plot(Axis.around("epoch", ",.0f", [line.x for line in lines]), up, lines))
    return plots
