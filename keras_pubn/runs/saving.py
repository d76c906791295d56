"""Writing a finished run."""

import platform
import shutil
import time
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_pubn import __version__
from keras_pubn.config import Config
from keras_pubn.data.schema import in_chunks
from keras_pubn.files import atomic, remove_scratch_files, write_json, write_text
from keras_pubn.runs.folder import Run
from keras_pubn.runs.scores import save_profile, write_scores
from keras_pubn.scoring.profile import Profile
from keras_pubn.upgrade import FORMAT_VERSION

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer
    from keras_pubn.training.fit import Outcome


def describe(outcome: "Outcome", test: dict[str, Any] | None = None) -> dict[str, Any]:
    """The content of result.json, less the time that the run took."""
    return {
        "format_version": FORMAT_VERSION,
        **outcome.result.as_json(),
        **({"test": test} if test else {}),
        "data": outcome.plan.rows.fingerprint,
        "versions": _versions(),
    }


def save_model(run: Run, scorer: "Scorer", config: Config, profile: Profile | None) -> None:
    """All that scoring new rows needs."""
    run.save_config(config)
    with atomic(run.model) as scratch:
        scorer.save(scratch)
    if profile:
        save_profile(run, profile)


def save(run: Run, outcome: "Outcome", profile: Profile, report: str) -> None:
    """The model, its history, scores.csv and the report."""
    plan, calibration = outcome.plan, outcome.scorer.calibration
    save_model(run, outcome.scorer, plan.config, profile)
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
            ids.take(plan.task.undecided[at]).to_numpy(zero_copy_only=False),
            calibration.probabilities(raw[at]),
            calibration.flags(raw[at]),
        )
        for at in in_chunks(ranked, len(ranked), 1 << 14)
    )
    write_scores(run.folder / "scores.csv", chunks)
    write_text(run.folder / "report.html", report)


def finish(run: Run, result: dict[str, Any], started: float | None = None) -> dict[str, Any]:
    if started is not None:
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
