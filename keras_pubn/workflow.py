"""Training into a run folder."""

import platform
import shutil
import time
from importlib import metadata
from typing import Any

import numpy as np
import tensorflow as tf

from keras_pubn import __version__, metrics, summary
from keras_pubn.checkpoint import Checkpoints
from keras_pubn.config import FORMAT_VERSION, Config
from keras_pubn.data.schema import in_chunks
from keras_pubn.data.task import Task, TestSet
from keras_pubn.distribute import choose_strategy, is_chief, joins_cluster, require_agreement
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, remove_partial_files, write_json, write_text
from keras_pubn.fitting import Outcome, fit
from keras_pubn.monitor import Monitor
from keras_pubn.preparation import Prepared, prepare
from keras_pubn.report import render_report
from keras_pubn.run import Run, comparable, write_scores
from keras_pubn.scorer import Scorer

_LOST_WORKER = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)
_GO_ON = "The last checkpoint is intact: run the same command with --resume."


def train_run(
    task: Task, test: TestSet | None, config: Config, run: Run, monitor: Monitor, started: float
) -> dict[str, Any] | None:
    """The run's result, or None in a process that only helps."""
    strategy = choose_strategy(config.strategy)
    prepared = prepare(task, config, monitor)
    monitor.say(summary.describe_priors(prepared.prior, prepared.rho))
    monitor.show(task.findings)
    data = _fingerprint(prepared)
    checkpoints = Checkpoints(run.checkpoint, writes=is_chief())
    try:
        run.start(prepared.config, data, writes=is_chief())
        different = (
            "The workers differ in their config or data. Give all the same command and files."
        )
        require_agreement(strategy, [comparable(prepared.config), data], different)
        if config.search:
            from keras_pubn.search import search

            if (best := search(prepared, run, strategy, monitor)) is None:
                return None
            prepared = best
        outcome = fit(prepared, strategy, checkpoints, monitor)
    except tf.errors.ResourceExhaustedError as error:
        raise PUbNError(
            f"Memory or disk space ran out ({error.message[:200]}). Free some. {_GO_ON}"
        ) from error
    except tf.errors.OpError as error:
        lost = isinstance(error, _LOST_WORKER) or "ollective" in error.message
        if lost and joins_cluster(config.strategy):
            raise PUbNError(f"A worker stopped answering. Restart all of them. {_GO_ON}") from error
        raise
    if not is_chief():
        return None
    result = {"format_version": FORMAT_VERSION, **outcome.result}
    if test:
        result["test"] = measure(outcome.scorer, test, monitor)
    result |= task.findings.as_json()
    result["versions"] = _versions()
    _save(outcome, result, run)
    result["seconds"] = round(time.monotonic() - started, 1)
    write_json(run.result, result)
    shutil.rmtree(run.checkpoint)
    remove_partial_files(run.folder)
    return result


def measure(scorer: Scorer, test: TestSet, monitor: Monitor) -> dict[str, Any]:
    raw = scorer.score_all(monitor.rows(test.source(None), "Testing", len(test.is_positive)))
    return metrics.measure(
        scorer.calibration.probabilities(raw), scorer.calibration.flags(raw), test.is_positive
    )


def _fingerprint(prepared: Prepared) -> dict[str, Any]:
    counts = {f"the number of {role} rows": count for role, count in prepared.task.counts.items()}
    return counts | {f"the values of {name!r}": digest for name, digest in prepared.digests.items()}


def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("keras", "numpy", "scikit-learn")}
    return {
        "keras_pubn": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        **libraries,
    }


def _save(outcome: Outcome, result: dict[str, Any], run: Run) -> None:
    prepared, calibration = outcome.prepared, outcome.scorer.calibration
    run.save_config(prepared.config)
    with atomic(run.model) as scratch:
        outcome.scorer.save(scratch)
    history = [
        {
            name: {"best_epoch": step.best_epoch + 1, "epochs": step.history}
            for name, step in member.steps.items()
        }
        for member in outcome.members
    ]
    write_json(run.folder / "history.json", {"members": history})

    ranked = np.argsort(-outcome.blank_logits, kind="stable")
    ids, raw = prepared.ids.combine_chunks(), outcome.blank_logits
    chunks = (
        (
            ids.take(prepared.task.blank[at]).to_pylist(),
            calibration.probabilities(raw[at]),
            calibration.flags(raw[at]),
        )
        for at in in_chunks(ranked, len(ranked), 1 << 14)
    )
    write_scores(run.folder / "scores.csv", chunks)
    write_text(run.folder / "report.html", render_report(outcome, result))
