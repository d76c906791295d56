"""Opening a finished run, `evaluate` and `export`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_pubn.config import Config, Reading
from keras_pubn.data.readers.open import existing, load_test_set
from keras_pubn.data.task import TestSet
from keras_pubn.errors import PUbNError
from keras_pubn.files import read_json
from keras_pubn.findings import Findings
from keras_pubn.progress import Progress
from keras_pubn.runs.folder import Run
from keras_pubn.runtime import load_tensorflow
from keras_pubn.scoring.rows import raw_logits

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer


def open_scorer(run: Run, threshold: float | None = None) -> "Scorer":
    if threshold is not None and not 0 < threshold < 1:
        raise PUbNError(f"--threshold is {threshold}. Give a probability between 0 and 1.")
    if not run.model.exists() and read_json(run.result).get("prior") is None:
        raise PUbNError(
            f"{run.folder} is a review without a model. Train one with its answers: "
            f"pubn train --from {run.folder} --out NEW_RUN"
        )
    load_tensorflow()
    from keras_pubn.scoring.scorer import load_scorer

    scorer = load_scorer(run.model)
    if threshold is not None:
        scorer.calibration = replace(scorer.calibration, threshold=threshold)
    return scorer


def evaluate(
    run: Run, path: str, threshold: float | None, flags: dict[str, Any], progress: Progress
) -> tuple[dict[str, Any], Findings]:
    config, source_path = for_new_file(run, flags), existing(path)
    scorer = open_scorer(run, threshold)
    return measure(scorer, load_test_set(source_path, scorer.preprocessor.schema, config), progress)


def measure(scorer: "Scorer", test: TestSet, progress: Progress) -> tuple[dict[str, Any], Findings]:
    from keras_pubn.estimates import metrics
    from keras_pubn.estimates.calibration import calibration_slope

    batches = progress.rows(test.source(None), "Testing", len(test.is_positive))
    (raw, findings), calibration = raw_logits(scorer, batches), scorer.calibration
    probability, flagged = calibration.probabilities(raw), calibration.flags(raw)
    figures = metrics.measure(probability, flagged, test.is_positive)
    slope = calibration_slope(calibration.logits(raw), test.is_positive)
    return figures | {"calibration_slope": slope}, findings


def export(scorer: "Scorer", out: Path, notes: Findings) -> Path:
    from keras_pubn.scoring import export as exporting

    target = exporting.version_folder(out)
    exporting.export(scorer, target, [note.message for note in notes])
    return target


def for_new_file(run: Run, flags: dict[str, Any]) -> Config:
    """The run's column names and label spellings. A new file has its own encoding and layout."""
    return run.config().replace(**{**Reading().model_dump(), **flags})
