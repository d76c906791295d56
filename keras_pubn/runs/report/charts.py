"""The picture of a search's trials."""

import pandas as pd
from matplotlib.figure import Figure

from keras_pubn.runs.report.plots import BLUE, ORANGE


def trials(table: pd.DataFrame, settings: list[str], measure: str) -> Figure:
    """A search's `measure` against each setting. The best trial is the first row."""
    figure = Figure(figsize=(1 + 3.2 * len(settings), 3), layout="constrained")
    axes = figure.subplots(1, len(settings), squeeze=False)[0]
    for axis, name in zip(axes, settings, strict=True):
        values = table[name]
        axis.spines[["top", "right"]].set_visible(False)
        axis.scatter(values, table[measure], color=BLUE, alpha=0.6)
        axis.scatter(values[:1], table[measure][:1], color=ORANGE, label="best")
        wide = values.dtype.kind in "if" and 0 < 10 * values.min() <= values.max()
        axis.set(xlabel=name, **({"xscale": "log"} if wide else {}))
    axes[0].set_ylabel(measure.replace("_", " ").replace("auc", "AUC"))
    axes[0].legend()
    return figure
