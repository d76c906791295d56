"""Using a finished run's model: opening it, `predict`, `evaluate`, `export` and `serve`.

`flags` are the config keys that the user gave for the new file, such as `id` or `encoding`.
TensorFlow loads only after the user's input has been checked.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from keras_pubn.config import Config, Reading, validated
from keras_pubn.data.log import Log
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers.open import existing, load_test_set, open_rows
from keras_pubn.data.readers.side_columns import read_values
from keras_pubn.data.schema import Batch
from keras_pubn.data.tables.cells import texts
from keras_pubn.data.tables.formats import open_table
from keras_pubn.data.task import TestSet
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.files import read_json, real_path
from keras_pubn.findings import Findings, notice
from keras_pubn.progress import Progress
from keras_pubn.runs import scores
from keras_pubn.runs.folder import Run, refuse_overwriting
from keras_pubn.runs.tables import Ranking, beside, check_ending, reordered, write_table
from keras_pubn.runtime import TURN, ahead, load_tensorflow, without_tracing
from keras_pubn.scoring.cells import typed_column
from keras_pubn.scoring.reasons import reason_columns, reasons_for
from keras_pubn.scoring.rows import about_level, score
from keras_pubn.windows import listening

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

_SMALL_FILE_BYTES = 1 << 19  # It is scored sooner than a graph is built.
_NO_PROFILE = notice(
    "no_profile",
    "This run is from an earlier release and has no profile of its training data, so changes in "
    "the data go unnoticed. Train again to have them checked.",
)


def open_scorer(run: Run, threshold: float | None = None, tiny_ops: bool = False) -> "Scorer":
    """Load a run's model, with another threshold if one is given."""
    if threshold is not None and not 0 < threshold < 1:
        raise PUbNError(f"--threshold is {threshold}. Give a probability between 0 and 1.")
    if not run.model.exists() and read_json(run.result).get("prior") is None:
        raise PUbNError(
            f"{run.folder} is a review without a model. Train one with its answers: "
            f"pubn train --from {run.folder} --out NEW_RUN"
        )
    load_tensorflow(tiny_ops)
    from keras_pubn.scoring.scorer import load_scorer

    scorer = load_scorer(run.model)
    if threshold is not None:
        scorer.calibration = replace(scorer.calibration, threshold=threshold)
    return scorer


@dataclass(frozen=True)
class PredictOptions:
    """The flags of `pubn predict` that shape its output."""

    threshold: float | None = None
    keep: Sequence[str] = ()
    keep_all: bool = False
    reasons: int = 0
    sort: bool = False
    group: str | None = None
    value: str | None = None
    strict: bool = False


def predict(
    run: Run,
    path: str,
    out: Path,
    options: PredictOptions,
    flags: dict[str, Any],
    progress: Progress,
) -> tuple[int, Findings]:
    """Score the rows at `path` and write them to `out`, a batch at a time.

    Returns:
        The number of rows written, and what the user should know, such as changes in the data.
    """
    config, source_path = _config_for_new_file(run, flags), existing(path)
    refuse_overwriting(out, [source_path, *config.paths()])
    check_ending(out)
    _refuse_a_labeled_table(out, config)
    tiny_ops = config.network == "table" and not config.encoder
    profile, scorer = scores.open_profile(run), open_scorer(run, options.threshold, tiny_ops)
    # It needs scipy.stats, which is slow to import.
    from keras_pubn.scoring.drift import DriftCheck

    schema = scorer.preprocessor.schema
    source = open_rows(source_path, schema, config, need_id="id" in flags)
    reasons = reasons_for(scorer, profile, options.reasons) if options.reasons else None
    watch, ranking = DriftCheck(scorer, profile), Ranking()
    findings: Findings = (_NO_PROFILE,) if not profile and (options.strict or reasons) else ()
    if options.value:
        values, about_values = read_values(source, schema, options.value, config.decimal)
        findings += about_values

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal findings
        done, batches = 0, progress.rows(ahead(source(None)), "Scoring")
        for scored in watch.over(ahead(score(scorer, batches))):
            own = scores.score_columns(scored.batch.ids, scored.probability, scored.prediction)
            if options.value:
                own["expected_value"] = scored.probability * values[done:][: len(scored.batch)]
            own |= reason_columns(reasons(scored), options.reasons) if reasons else {}
            done += len(scored.batch)
            yield beside(own, _kept_cells(scored.batch, options, config.id, path))
            if options.sort or options.group:
                groups = typed_column(scored.batch, options.group) if options.group else None
                ranking.add(own.get("expected_value", scored.raw), groups)
        if not done:
            own = scores.score_columns(*scores.NO_ROWS)
            own |= {"expected_value": np.empty(0)} if options.value else {}
            yield pd.DataFrame(own | reason_columns([], options.reasons))
        findings += watch.findings()
        if options.strict and (problems := [f.message for f in findings if f.is_warning]):
            raise PUbNError("\n  ".join([f"--strict is on, so {out} was not written.", *problems]))

    if options.group:
        arranged = ranking.best_of_groups(frames())
    else:
        arranged = reordered(frames(), ranking.likeliest_first) if options.sort else frames()
    for_people = any([options.keep, options.keep_all, reasons, options.sort, options.group])
    digits = "%.9f" if for_people else scores.EXACT
    with without_tracing(source_path.is_file() and source_path.stat().st_size < _SMALL_FILE_BYTES):
        count = write_table(out, arranged, float_format=digits, for_people=for_people)
    return count, findings + about_level(read_json(run.result))


def evaluate(
    run: Run, path: str, threshold: float | None, flags: dict[str, Any], progress: Progress
) -> tuple[dict[str, Any], Findings]:
    """Measure a run's model on the fully labeled rows at `path`, as `measure` does."""
    config, source_path = _config_for_new_file(run, flags), existing(path)
    scorer = open_scorer(run, threshold)
    return measure(scorer, load_test_set(source_path, scorer.preprocessor.schema, config), progress)


def measure(scorer: "Scorer", test: TestSet, progress: Progress) -> tuple[dict[str, Any], Findings]:
    """Return the model's error, AUC and other figures on a test set, and what reading it found."""
    from keras_pubn.estimates import metrics
    from keras_pubn.estimates.calibration import calibration_slope

    parts = [np.empty(0, "float32")]
    findings: Findings = ()
    for scored in score(scorer, progress.rows(test.source(None), "Testing", len(test.is_positive))):
        parts.append(scored.raw)
        findings = scored.batch.findings
    raw, calibration = np.concatenate(parts), scorer.calibration
    probability, flagged = calibration.probabilities(raw), calibration.flags(raw)
    figures = metrics.measure(probability, flagged, test.is_positive)
    slope = calibration_slope(calibration.logits(raw), test.is_positive)
    return figures | {"calibration_slope": slope}, findings


def export(scorer: "Scorer", out: Path, notes: Findings) -> Path:
    """Write a SavedModel with these notes, and return its folder."""
    from keras_pubn.scoring import export as exporting

    return exporting.export(scorer, out, [note.message for note in notes])


def _config_for_new_file(run: Run, flags: dict[str, Any]) -> Config:
    """Keep the run's column names and label spellings. A new file has its own encoding."""
    return run.config().replace(**{**Reading().model_dump(), **flags})


def _kept_cells(
    batch: Batch, options: PredictOptions, id_column: str | None, path: str
) -> pd.DataFrame | None:
    """Return the user's columns that go into the output."""
    named = dict.fromkeys(options.keep, "--keep")
    named |= {options.group: "--group"} if options.group else {}
    if not (named or options.keep_all):
        return None
    cells = scores.own_cells(batch, id_column)
    if batch.cells is None or cells is None:
        if named:
            raise PUbNError(f"{path} is no table, so it has no columns for --keep or --group.")
        return None
    by_key = {name_key(name): name for name in batch.cells}
    for name, flag in named.items():
        if name_key(name) not in by_key:
            hint = did_you_mean(name, by_key.values())
            raise PUbNError(f"{path} has no column {name!r} ({flag}). {hint}")
    wanted = dict.fromkeys(by_key[name_key(name)] for name in named)
    return cells if options.keep_all else cells[[name for name in wanted if name in cells]]


def _refuse_a_labeled_table(out: Path, config: Config) -> None:
    """Protect a training table that has moved since, and a work list that was filled in."""
    names = [config.label, "decision"] if config.label else ["decision"]
    if out.is_file() and (name := _filled_column(out, names)):
        raise PUbNError(
            f"--out {out} would overwrite a table with labels in its column {name!r}. Choose "
            "another, or delete it."
        )


def _filled_column(path: Path, names: list[str]) -> str | None:
    """Return the first of these columns of a table that is not blank, or None."""
    present: list[str] = []
    try:
        table = open_table(path, Reading(), names[:1], Log())
        present = list(filter(None, map(table.find, names)))
        for frame in table.frames() if present else ():
            for name in present:
                if texts(frame[name]).str.strip().ne("").any():
                    return name
    except PUbNError:  # It is no table, or one whose unread rows may hold labels.
        return present[0] if present else None
    return None


_LOOPBACK = "127.0.0.1"


def serve(
    run: str | Path,
    port: int = 8501,
    host: str = _LOOPBACK,
    *,
    threshold: float | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    on_ready: Callable[[str], Any] = lambda address: None,
) -> None:
    """Answer requests to a run's model until Ctrl-C, as `pubn serve` does.

    Args:
        run: a run folder. Its name is the model's.
        port: 0 takes any free one.
        host: the address to listen on. There is no password, so other machines need to be let in.
        threshold: a probability, in place of the run's.
        decimal, date_order: how to read cells such as 1,234 and 01/02/03, if not as in training.
        on_ready: gets the address of the predict call, once the model answers.
    """
    finished = Run.finished(run)
    config, name = finished.config(), real_path(finished.folder).name
    notation = {"decimal": decimal or config.decimal, "date_order": date_order or config.date_order}
    reading = validated(Reading, notation, "serve")
    with listening(host, port) as listener, suppress(KeyboardInterrupt):
        with TURN:
            scorer = open_scorer(finished, threshold)
            from keras_pubn.scoring.export import LoadedExport
            from keras_pubn.scoring.server import make_app, make_server

            notes = about_level(read_json(finished.result))
            app = make_app(LoadedExport(scorer), name, reading, notes)
            del scorer
        if host == _LOOPBACK:  # A site whose name was made to point here still sends that name.
            app.config["TRUSTED_HOSTS"] = [_LOOPBACK, "localhost"]
        with closing(make_server(app, listener)) as server:
            place = f"[{host}]" if ":" in host else host
            on_ready(f"http://{place}:{listener.getsockname()[1]}/v1/models/{quote(name)}:predict")
            server.run()
