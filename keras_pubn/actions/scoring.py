"""`predict`, `evaluate` and `export`: using a finished run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_pubn.config import Config, Reading
from keras_pubn.data.notation import name_key
from keras_pubn.data.task import TestSet
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings
from keras_pubn.progress import Progress
from keras_pubn.readers.open import column_names, existing, load_test_set, open_rows
from keras_pubn.runs.folder import Run, refuse_overwriting
from keras_pubn.runs.scores import write_scores
from keras_pubn.runtime import load_tensorflow
from keras_pubn.scoring.rows import raw_logits, score

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer


@dataclass(frozen=True)
class Predicted:
    rows: int
    findings: Findings


def open_scorer(run: Run, threshold: float | None = None) -> "Scorer":
    if threshold is not None and not 0 < threshold < 1:
        raise PUbNError(f"--threshold is {threshold}. Give a probability between 0 and 1.")
    load_tensorflow()
    from keras_pubn.scoring.scorer import load_scorer

    scorer = load_scorer(run.model)
    if threshold is not None:
        scorer.calibration = replace(scorer.calibration, threshold=threshold)
    return scorer


def predict(
    run: Run,
    path: str,
    out: Path,
    threshold: float | None,
    flags: dict[str, Any],
    progress: Progress,
) -> Predicted:
    config, source_path = _for_new_file(run, flags), existing(path)
    refuse_overwriting(out, [source_path, *config.paths()])
    _refuse_a_labeled_table(out, config)
    scorer = open_scorer(run, threshold)
    source = open_rows(source_path, scorer.preprocessor.schema, config, need_id="id" in flags)
    findings: Findings = ()

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        nonlocal findings
        for scored in score(scorer, progress.rows(source(None), "Scoring")):
            findings = scored.batch.findings
            yield scored.batch.ids, scored.probability, scored.prediction

    count = write_scores(out, chunks())
    return Predicted(count, findings)


def evaluate(
    run: Run, path: str, threshold: float | None, flags: dict[str, Any], progress: Progress
) -> tuple[dict[str, Any], Findings]:
    config, source_path = _for_new_file(run, flags), existing(path)
    scorer = open_scorer(run, threshold)
    return measure(scorer, load_test_set(source_path, scorer.preprocessor.schema, config), progress)


def measure(scorer: "Scorer", test: TestSet, progress: Progress) -> tuple[dict[str, Any], Findings]:
    from keras_pubn.estimates import metrics

    batches = progress.rows(test.source(None), "Testing", len(test.is_positive))
    (raw, findings), calibration = raw_logits(scorer, batches), scorer.calibration
    probability, flagged = calibration.probabilities(raw), calibration.flags(raw)
    return metrics.measure(probability, flagged, test.is_positive), findings


def export(run: Run, out: Path, threshold: float | None) -> Path:
    scorer = open_scorer(run, threshold)
    from keras_pubn.scoring import export as exporting

    target = exporting.version_folder(out)
    exporting.export(scorer, target)
    return target


def _for_new_file(run: Run, flags: dict[str, Any]) -> Config:
    """The run's column names and label spellings. A new file has its own encoding and layout."""
    return run.config().replace(**{**Reading().model_dump(), **flags})


def _refuse_a_labeled_table(out: Path, config: Config) -> None:
    """The training table may have moved since, so its path alone does not protect it."""
    names = column_names(out, [config.label]) if config.label and out.is_file() else set()
    if config.label and name_key(config.label) in names and "probability" not in names:
        raise PUbNError(
            f"--out {out} would overwrite a table with the labels {config.label!r}. Choose another."
        )
