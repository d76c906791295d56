"""What each command does. TensorFlow loads only after the user's input has been checked."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_pubn import summary
from keras_pubn.config import Config, Reading
from keras_pubn.data.inputs import existing, load_task, load_test_set, open_rows
from keras_pubn.data.protocol import draw_task
from keras_pubn.data.task import Task, TestSet
from keras_pubn.distribute import choose_strategy, is_chief, joins_cluster
from keras_pubn.errors import Findings, PUbNError
from keras_pubn.monitor import Monitor
from keras_pubn.run import Run, comparable, refuse_changes, write_scores
from keras_pubn.runtime import load_tensorflow

if TYPE_CHECKING:
    from keras_pubn.scorer import Scorer


def _load(config: Config) -> tuple[Task, TestSet | None]:
    return draw_task(config) if config.dataset else (load_task(config), None)


def inspect(config: Config) -> None:
    monitor = Monitor(quiet=False)
    task, _ = _load(config)
    lines = summary.describe_inputs(task)
    for line in summary.describe_task(task) + lines:
        monitor.say(line)
    monitor.show(task.findings)


def train(config: Config, run: Run) -> None:
    """Train, or search and then train if the config has a search."""
    started = time.monotonic()
    monitor = Monitor(quiet=not is_chief(), logs=run.folder / "logs" if is_chief() else None)
    if run.result.exists():
        given, saved = config.given().keys() - {"search"}, comparable(run.config())
        refuse_changes(
            run.folder,
            "config",
            saved,
            saved | {k: v for k, v in comparable(config).items() if k in given},
        )
        monitor.say(f"{run.folder} is already finished.")
        return
    if joins_cluster(config.strategy):
        if config.search:
            raise PUbNError(
                "A search spreads over machines through keras-tuner's chief and workers, and not "
                "through TF_CONFIG. Unset it, and see docs/scale.md."
            )
        load_tensorflow()
        choose_strategy(config.strategy)
    task, test = _load(config)
    for line in summary.describe_task(task):
        monitor.say(line)
    monitor.show(task.findings)
    load_tensorflow()
    from keras_pubn.workflow import train_run

    result = train_run(task, test, config, run, monitor, started)
    if result:
        for line in summary.describe_result(result, run.folder):
            monitor.say(line)
        monitor.show(task.findings, repeat_warnings=True)


def _open_run(folder: str, threshold: float | None) -> "Scorer":
    run = Run.finished(folder)
    if threshold is not None and not 0 < threshold < 1:
        raise PUbNError(f"--threshold is {threshold}. Give a probability between 0 and 1.")
    load_tensorflow()
    from keras_pubn.scorer import load_scorer

    scorer = load_scorer(run.model)
    if threshold is not None:
        scorer.calibration = replace(scorer.calibration, threshold=threshold)
    return scorer


def _for_new_file(folder: str, flags: dict[str, Any]) -> Config:
    """The run's column names and label spellings. A new file has its own encoding and layout."""
    return Run.finished(folder).config().replace(**{**Reading().model_dump(), **flags})


def predict(
    folder: str, path: str, out: str, threshold: float | None, flags: dict[str, Any]
) -> None:
    config, source_path = _for_new_file(folder, flags), existing(path)
    if Path(out).resolve() in (source_path.resolve(), Path(folder, "scores.csv").resolve()):
        raise PUbNError(
            f"--out {out} would overwrite the input or the run's own scores. Choose another."
        )
    scorer, findings, monitor = _open_run(folder, threshold), Findings(), Monitor(quiet=False)
    source = open_rows(
        source_path, scorer.preprocessor.schema, config, findings, need_id="id" in flags
    )
    calibration = scorer.calibration
    scored = scorer.score(monitor.rows(source(None), "Scoring"))
    chunks = ((ids, calibration.probabilities(raw), calibration.flags(raw)) for ids, raw in scored)
    count = write_scores(Path(out), chunks)
    monitor.show(findings)
    monitor.say(f"Wrote {count:,} rows to {out}")


def evaluate(folder: str, path: str, threshold: float | None, flags: dict[str, Any]) -> None:
    config, source_path = _for_new_file(folder, flags), existing(path)
    scorer, findings = _open_run(folder, threshold), Findings()
    from keras_pubn.workflow import measure

    monitor = Monitor(quiet=False, stderr=True)
    figures = measure(
        scorer, load_test_set(source_path, scorer.preprocessor.schema, config, findings), monitor
    )
    monitor.show(findings)
    print(json.dumps(figures, indent=2))


def export(folder: str, out: str, threshold: float | None) -> None:
    scorer = _open_run(folder, threshold)
    from keras_pubn import export as exporting

    target = exporting.version_folder(Path(out))
    exporting.export(scorer, target)
    print(f"Wrote the SavedModel and example_request.json to {target}")
