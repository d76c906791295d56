"""The search of `pubn tune`, with the files that it leaves in the run."""

import contextlib
import math
from dataclasses import asdict
from typing import TYPE_CHECKING

import pandas as pd

from keras_pubn.config import Search
from keras_pubn.files import atomic, write_text
from keras_pubn.learners.neural.devices import helps_search
from keras_pubn.progress import Progress
from keras_pubn.report import charts
from keras_pubn.runs.folder import Run

if TYPE_CHECKING:
    from keras_pubn.pipeline.plan import Plan
    from keras_pubn.pipeline.search import Trial


def tune(plan: "Plan", run: Run, progress: Progress) -> "Plan | None":
    """`plan` with the best settings, or None in a worker of a parallel search."""
    from keras_pubn.pipeline.search import search, with_best

    trials = search(plan, run.checkpoint, progress, lambda name, trial: _log(run, name, trial))
    if helps_search():
        return None
    best = with_best(plan, trials)
    table = pd.DataFrame([t.settings | asdict(t) for t in trials]).drop(columns="settings")
    write_text(run.folder / "trials.csv", table.to_csv(index=False, lineterminator="\n"))
    with atomic(run.folder / "trials.png") as scratch:
        searched = list((plan.config.search or Search()).space)
        charts.trials(table, searched).savefig(scratch, dpi=120)
    progress.say(f"Best of {len(trials)} trials: {trials[0].words}")
    return best


def _log(run: Run, name: str, trial: "Trial") -> None:
    import tensorflow as tf
    from tensorboard.plugins.hparams import api as hparams

    writer = tf.summary.create_file_writer(str(run.folder / "logs" / f"trial-{name}"))
    with contextlib.closing(writer), writer.as_default():
        hparams.hparams({**trial.settings, "epochs": trial.epochs}, trial_id=name)
        risk = math.nan if trial.failure else trial.validation_risk
        tf.summary.scalar("validation_risk", risk, step=trial.epochs)
