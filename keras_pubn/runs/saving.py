"""Writing a finished run."""

import platform
import shutil
import time
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_pubn import __version__
from keras_pubn.config import FORMAT_VERSION
from keras_pubn.data.schema import in_chunks
from keras_pubn.files import atomic, remove_scratch_files, write_json, write_text
from keras_pubn.runs.folder import Run
from keras_pubn.runs.scores import write_scores

if TYPE_CHECKING:
    from keras_pubn.pipeline.fit import Outcome


def describe(outcome: "Outcome", test: dict[str, Any] | None = None) -> dict[str, Any]:
    """The content of result.json, less the time that the run took."""
    return {
        "format_version": FORMAT_VERSION,
        **outcome.result.as_json(),
        **({"test": test} if test else {}),
        "data": outcome.plan.rows.fingerprint,
        "versions": _versions(),
    }


def save(run: Run, outcome: "Outcome", report: str) -> None:
    """Everything but result.json."""
    plan, calibration = outcome.plan, outcome.scorer.calibration
    run.save_config(plan.config)
    with atomic(run.model) as scratch:
        outcome.scorer.save(scratch)
    history = [
        {
            name: {"best_epoch": step.curve.best + 1, "epochs": step.curve.epochs}
            for name, step in member.steps.items()
        }
        for member in outcome.members
        if member.learner == "network"
    ]
    write_json(run.folder / "history.json", {"members": history})

    ranked = np.argsort(-outcome.blank_logits, kind="stable")
    ids, raw = plan.rows.ids.combine_chunks(), outcome.blank_logits
    chunks = (
        (
            ids.take(plan.task.blank[at]).to_pylist(),
            calibration.probabilities(raw[at]),
            calibration.flags(raw[at]),
        )
        for at in in_chunks(ranked, len(ranked), 1 << 14)
    )
    write_scores(run.folder / "scores.csv", chunks)
    write_text(run.folder / "report.html", report)


def finish(run: Run, result: dict[str, Any], started: float) -> dict[str, Any]:
    result = {**result, "seconds": round(time.monotonic() - started, 1)}
    write_json(run.result, result)
    if run.is_started:
        shutil.rmtree(run.checkpoint)
    remove_scratch_files(run.folder)
    return result


def _versions() -> dict[str, str]:
    import tensorflow as tf  # Its package has several names.

    libraries = {name: metadata.version(name) for name in ("keras", "numpy", "scikit-learn")}
    return {
        "keras_pubn": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        **libraries,
    }
