"""`predict`: new rows as scores, or as a work list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from keras_pubn.config import Config, Reading
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers.log import Log
from keras_pubn.data.readers.open import existing, open_rows
from keras_pubn.data.readers.stakes import read_values
from keras_pubn.data.schema import Batch
from keras_pubn.data.tables.cells import texts
from keras_pubn.data.tables.formats import open_table
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.files import read_json
from keras_pubn.findings import Findings, notice
from keras_pubn.progress import Progress
from keras_pubn.runs import scores
from keras_pubn.runs.evaluating import for_new_file, open_scorer
from keras_pubn.runs.folder import Run, refuse_overwriting
from keras_pubn.runs.sorting import Ranking, reordered
from keras_pubn.runs.tables import beside, check_ending, write_table
from keras_pubn.runtime import ahead
from keras_pubn.scoring.cells import typed_column
from keras_pubn.scoring.drift import Watch
from keras_pubn.scoring.level import about_level
from keras_pubn.scoring.reasons import reason_columns, reasons_for
from keras_pubn.scoring.rows import score

_NO_PROFILE = notice(
    "no_profile",
    "This run is from an earlier release and has no profile of its training data, so changes in "
    "the data go unnoticed. Train again to have them checked.",
)


@dataclass(frozen=True)
class Wishes:
    threshold: float | None = None
    keep: Sequence[str] = ()
    keep_all: bool = False
    reasons: int = 0
    sort: bool = False
    group: str | None = None
    value: str | None = None
    strict: bool = False

    @property
    def is_for_people(self) -> bool:
        return bool(self.keep or self.keep_all or self.reasons or self.sort or self.group)


@dataclass(frozen=True)
class Predicted:
    rows: int
    findings: Findings


def predict(
    run: Run, path: str, out: Path, wishes: Wishes, flags: dict[str, Any], progress: Progress
) -> Predicted:
    config, source_path = for_new_file(run, flags), existing(path)
    refuse_overwriting(out, [source_path, *config.paths()])
    check_ending(out)
    _refuse_a_labeled_table(out, config)
    profile, scorer = scores.open_profile(run), open_scorer(run, wishes.threshold)
    schema = scorer.preprocessor.schema
    source = open_rows(source_path, schema, config, need_id="id" in flags)
    reasons = reasons_for(scorer, profile, wishes.reasons) if wishes.reasons else None
    watch, ranking = Watch(scorer, profile), Ranking()
    findings: Findings = (_NO_PROFILE,) if not profile and (wishes.strict or reasons) else ()

    if wishes.value:
        values, about = read_values(source, schema, wishes.value, config.decimal)
        findings += about

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal findings
        at, scored, batches = slice(0, 0), None, progress.rows(ahead(source(None)), "Scoring")
        for scored in watch.over(score(scorer, batches)):
            own = scores.score_columns(scored.batch.ids, scored.probability, scored.prediction)
            at = slice(at.stop, at.stop + len(scored.batch))
            if wishes.value:
                own["expected_value"] = scored.probability * values[at]
            own |= reason_columns(reasons(scored), wishes.reasons) if reasons else {}
            yield beside(own, _kept(scored.batch, wishes, config.id, path))
            if wishes.sort or wishes.group:
                groups = typed_column(scored.batch, wishes.group) if wishes.group else None
                ranking.add(own.get("expected_value", scored.raw), groups)
        if scored is None:
            yield pd.DataFrame(
                scores.score_columns(*scores.NO_ROWS)
                | ({"expected_value": []} if wishes.value else {})
                | reason_columns([], wishes.reasons)
            )
        findings += watch.findings()
        if wishes.strict and (problems := [f.message for f in findings if f.is_warning]):
            raise PUbNError("\n  ".join([f"--strict is on, so {out} was not written.", *problems]))

    if wishes.group:
        arranged = ranking.best_of_groups(frames())
    else:
        arranged = reordered(frames(), ranking.likeliest_first) if wishes.sort else frames()
    digits = "%.9f" if wishes.is_for_people else scores.EXACT
    count = write_table(out, arranged, float_format=digits, for_people=wishes.is_for_people)
    return Predicted(count, findings + about_level(read_json(run.result)))


def _kept(batch: Batch, wishes: Wishes, id_column: str | None, path: str) -> pd.DataFrame | None:
    named = dict.fromkeys(wishes.keep, "--keep") | (
        {wishes.group: "--group"} if wishes.group else {}
    )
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
    return cells if wishes.keep_all else cells[[name for name in wanted if name in cells]]


def _refuse_a_labeled_table(out: Path, config: Config) -> None:
    """The training table may have moved since, and a work list may have been filled in."""
    names = [config.label, "decision"] if config.label else ["decision"]
    if out.is_file() and (name := _filled_column(out, names)):
        raise PUbNError(
            f"--out {out} would overwrite a table with labels in its column {name!r}. Choose "
            "another, or delete it."
        )


def _filled_column(path: Path, names: list[str]) -> str | None:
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
