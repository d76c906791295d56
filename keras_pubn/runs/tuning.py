"""The search of `pubn tune`, and its files: trials.csv, trials.png and TensorBoard logs."""

import contextlib
import math
from dataclasses import asdict
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.figure import Figure

from keras_pubn.files import atomic, write_text
from keras_pubn.models.neural.devices import helps_search
from keras_pubn.progress import Progress
from keras_pubn.runs.folder import Run
from keras_pubn.runs.report.plots import BLUE, ORANGE
from keras_pubn.windows import for_tensorflow

if TYPE_CHECKING:
    from keras_pubn.training.encoding import Encoded
    from keras_pubn.training.plan import Plan
    from keras_pubn.training.search import Trial


def tune(plan: "Plan", rows: "Encoded", run: Run, progress: Progress) -> "Plan":
    """Run the search, and return `plan` with the best settings.

    A worker of a parallel search only runs trials. It writes no summary, and has no best settings.
    """
    from keras_pubn.training.search import chooses_by_risk, search, with_best

    trials = search(
        plan, rows, run.checkpoint, progress, lambda name, trial: _log(run, name, trial)
    )
    if helps_search():
        return plan
    best = with_best(plan, rows, trials, run.checkpoint)
    table = pd.DataFrame([t.settings | asdict(t) for t in trials]).drop(columns="settings")
    write_text(run.folder / "trials.csv", table.to_csv(index=False, lineterminator="\n"))
    objective = "validation_risk" if chooses_by_risk(plan.config) else "validation_auc"
    with atomic(run.folder / "trials.png") as scratch:
        _chart(table, list(trials[0].settings), objective).savefig(scratch, dpi=120)
    verdict = " That is the default: no trial beat it." if trials[0].is_default else ""
    progress.say(f"Best of {len(trials)} trials: {trials[0].words}.{verdict}")
    return best


def _log(run: Run, name: str, trial: "Trial") -> None:
    """Log a trial for TensorBoard's HParams dashboard."""
    import tensorflow as tf
    from tensorboard.plugins.hparams import api as hparams

    given = {key: value for key, value in trial.settings.items() if value is not None}
    with (
        for_tensorflow(run.folder / "logs" / f"trial-{name}") as logs,
        contextlib.closing(tf.summary.create_file_writer(logs)) as writer,
        writer.as_default(),
    ):
        hparams.hparams({**given, "epochs": trial.epochs}, trial_id=name)
        risk = math.nan if trial.failure else trial.validation_risk
        tf.summary.scalar("validation_risk", risk, step=trial.epochs)
        tf.summary.scalar("validation_auc", trial.validation_auc or math.nan, step=trial.epochs)


def _chart(trials: pd.DataFrame, settings: list[str], objective: str) -> Figure:
    """Plot the objective against each setting. The best trial is the first row."""
    figure = Figure(figsize=(1 + 3.2 * len(settings), 3), layout="constrained")
    axes = figure.subplots(1, len(settings), squeeze=False)[0]
    for axis, name in zip(axes, settings, strict=True):
        values = trials[name]
        axis.scatter(values, trials[objective], color=BLUE, alpha=0.6)
        axis.scatter(values[:1], trials[objective][:1], color=ORANGE, label="best")
        axis.set(xlabel=name, ylabel=objective)
        if values.dtype.kind in "if" and 0 < 10 * values.min() <= values.max():
            axis.set_xscale("log")
    axes[0].legend()
    return figure
