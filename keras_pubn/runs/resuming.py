"""Making sure that a run goes on with the config and the data that it started with."""

import shutil
from collections.abc import Mapping
from typing import Any

from keras_pubn import upgrade
from keras_pubn.config import RECIPE_KEYS, Config, make_config
from keras_pubn.data import fingerprint
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.files import read_json, write_json
from keras_pubn.findings import Findings, notice
from keras_pubn.runs.folder import PATH_KEYS, Run

# These say where and how fast a run goes, and do not change its result.
_FREE_SETTINGS = {"out", "strategy", "memory_mb", "checkpoint_seconds", "recall", "stop"}
_FREE_SETTINGS |= {"log_test_error"}
_TRAINED_AGAIN = notice(
    "trained_again",
    "An earlier release started this run, and its checkpoints do not fit today's training. "
    "The run keeps its settings, and those steps start again.",
)


def comparable(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude=_FREE_SETTINGS | PATH_KEYS)


def as_started(run: Run, config: Config) -> Config:
    """`config` with what the run had settled for itself, perhaps under an earlier release."""
    if not run.is_started:
        return config
    shares = {"prior", "rho"} if config.dataset else set()  # which its classes gave
    settled = _started_config(run).model_dump(include=RECIPE_KEYS | {"learner"} | shares)
    return config.with_defaults(**settled)


def start(run: Run, config: Config, data: fingerprint.Fingerprint, writes: bool) -> Findings:
    """Record what the run starts with, or refuse if it started with something else."""
    findings: Findings = ()
    if run.is_started:
        started = upgrade.started(read_json(run.started_with))
        before = started["data"]
        now = {key: data.get(key) for key in before} if started["stale"] else data
        _refuse_changes(run, "config", comparable(_started_config(run)), comparable(config))
        _refuse_changes(run, "data", before, now)
        if not started["stale"]:
            return ()
        findings = (_TRAINED_AGAIN,)
    if writes and findings:
        shutil.rmtree(run.checkpoint / "trials", ignore_errors=True)
        for step in run.checkpoint.glob("*.npz"):
            step.unlink()
    if writes:
        write_json(run.started_with, {"config": comparable(config), "data": data})
    return findings


def confirm_finished(run: Run, config: Config, task: Task) -> Findings:
    """Refuse unless the finished run is what this config and this data would give."""
    saved, result = comparable(Run.finished(run.folder).config()), read_json(run.result)
    given = {k: v for k, v in comparable(config).items() if k in config.given() and k != "search"}
    _refuse_changes(run, "config", saved, saved | given)
    if "data" in result:
        _refuse_changes(run, "data", upgrade.fingerprint(result["data"]), fingerprint.of_task(task))
        return ()
    _refuse_changes(
        run, "data", fingerprint.of_counts(result["counts"]), fingerprint.of_counts(task.counts)
    )
    message = "This run is of format 1, so only the numbers of rows could be compared."
    return (notice("data_unchecked", message),)


def _started_config(run: Run) -> Config:
    return make_config(upgrade.config(read_json(run.started_with)["config"]), str(run.started_with))


def _refuse_changes(run: Run, what: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    digests = what == "data"
    changes = [
        f"{fingerprint.in_words(key)} changed"
        if digests
        else f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in {**before, **now}
        if before.get(key) != now.get(key)
    ]
    if changes:
        raise PUbNError(
            f"Cannot resume {run.folder}, since its {what} differs: {'; '.join(changes[:8])}. "
            "Change it back, or start afresh with another --out."
        )
