"""report.html: one self-contained page about a training.

page.html lays it out from result.json, the charts of `plots`, and some of the user's rows. People
pass the page on, so it shows only the columns that the model read.
"""

import base64
import io
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from keras_pubn.data.notation import name_key
from keras_pubn.data.task import Task
from keras_pubn.estimates.counts import is_narrow
from keras_pubn.progress import Curve
from keras_pubn.runs.report import plots, words
from keras_pubn.runs.report.templates import templates
from keras_pubn.scoring.reasons import Reason
from keras_pubn.scoring.study import Study
from keras_pubn.windows import quoted

if TYPE_CHECKING:
    from keras_pubn.training.assess import Assessment

_TOP_ROWS, _LOW_SIGMA_ROWS = 20, 8
_SHOWN_COLUMNS, _SHOWN_VALUES = 10, 20
_THUMBNAIL_SIZE = (96, 96)


class Report(NamedTuple):
    html: str
    model_section: str  # the part of `html` that stays true while a review goes on


class Importance(NamedTuple):
    column: str
    share: float  # of all that the reasons add to the top rows' scores
    values: list[str]  # the commonest among its reasons


def render_report(
    result: dict[str, Any], outcome: "Assessment", rows: dict | None = None, folder: str = "RUN"
) -> Report:
    """Render the report of a run, or of a network that was trained without one.

    Args:
        result: the content of result.json.
        outcome: of the training.
        rows: from `shown_rows`. Without them the page shows no rows and suggests no commands.
        folder: the run's, for those commands.
    """
    held_out = (outcome.holdout, outcome.result.prior, outcome.result.threshold)
    curves = curves_of(outcome)
    charts = {
        "found": plots.found_against_checked(result["top"]),
        "threshold": plots.against_threshold(*held_out),
        "prior": plots.against_prior(*held_out),
        "learning": plots.learning_curves(curves) if curves else [],
    }
    if outcome.members and (first := outcome.members[0]).sigma is not None:
        charts["sigma"] = plots.sigma_histograms(first.fold.train.pick(first.sigma), first.eta)
    values = {"r": result, "rows": rows, "charts": charts, "words": words, "run": quoted(folder)}
    narrow = is_narrow(result["remaining"])
    page: Any = templates().get_template("page.html").make_module({**values, "narrow": narrow})
    return Report(str(page), page.by_level + page.model_section)


def curves_of(outcome: "Assessment") -> list[dict[str, Curve]]:
    """Return each network's learning curves, by the name of their step."""
    return [{name: step.curve for name, step in one.steps.items()} for one in outcome.members]


def lowest_sigma(outcome: "Assessment") -> np.ndarray:
    """Return the positions in `task.undecided` of the few rows least like any labeled row."""
    task = outcome.task
    sigmas = [one.sigma[task.undecided] for one in outcome.members if one.sigma is not None]
    return np.argsort(sum(sigmas), kind="stable")[:_LOW_SIGMA_ROWS] if sigmas else np.empty(0, int)


def shown_rows(outcome: "Assessment", study: Study) -> dict[str, Any]:
    """Gather what the page shows of the user's data.

    Returns:
        `top` and `unusual`: rows from the top of the list and with the lowest σ̂. `thumbnails`:
        the labeled images that the top rows' reasons name, by ID. `importances`: of the columns.
    """

    task = outcome.task

    def listed(positions: np.ndarray, reasons: dict[int, list[Reason]]) -> list[dict[str, Any]]:
        numbers = task.undecided[positions]
        rows = _read_rows(task, study, numbers)
        return [
            rows[number] | {"probability": probability, "reasons": reasons.get(number, [])}
            for number, probability in zip(
                numbers, outcome.left.probabilities[positions], strict=True
            )
        ]

    top = listed(outcome.order[:_TOP_ROWS], study.reasons)
    unusual = listed(lowest_sigma(outcome), {})
    shown: dict[str, Any] = {"top": top, "unusual": unusual, "thumbnails": {}, "importances": []}
    if task.schema.kind == "images":
        named = [study.examples[reason.value] for row in top for reason in row["reasons"]]
        alike = _read_rows(task, study, np.array(named, int)).values()
        return shown | {"thumbnails": {row["id"]: row["thumbnail"] for row in alike}}
    # Further down the list, reasons say little about what the model takes for a positive.
    likely = list(study.reasons.values())[: max(outcome.result.flagged, 50)]
    numeric = {name for name, column in study.profile.columns.items() if column.is_numeric}
    return shown | {"importances": importances(likely, numeric)}


def _read_rows(task: Task, study: Study, numbers: np.ndarray) -> dict[int, dict[str, Any]]:
    """Return the ID, the filled cells and the thumbnail of each of these rows, by its number."""
    numbers, rows = np.unique(numbers), []
    columns, is_images = set(map(name_key, task.schema.headings)), task.schema.kind == "images"
    for batch in study.source(numbers) if len(numbers) else ():
        for at, row_id in enumerate(batch.ids):
            inputs = {name: values[at] for name, values in batch.inputs.items()}
            cells = {
                name: cell
                for name, cell in (inputs if batch.cells is None else batch.cells.iloc[at]).items()
                if name_key(name) in columns and isinstance(cell, str) and cell.strip()
            }
            thumbnail = _thumbnail(next(iter(inputs.values()))) if is_images else None
            rows.append({"id": row_id, "cells": cells, "thumbnail": thumbnail})
    return dict(zip(numbers, rows, strict=True))


def _thumbnail(image: bytes | np.ndarray) -> str | None:
    """Return a small PNG as a data URL, or None if Pillow cannot read what the model could."""
    try:
        if isinstance(image, bytes):
            picture = ImageOps.exif_transpose(Image.open(io.BytesIO(image))).convert("RGBA")
        else:
            picture = Image.fromarray(image.squeeze())
    except (OSError, SyntaxError, ValueError):
        return None
    picture.thumbnail(_THUMBNAIL_SIZE)
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def importances(rows: list[list[Reason]], numeric: set[str]) -> list[Importance]:
    """Add up the rows' reasons by column, and return the columns that count most."""
    effects: dict[str, float] = defaultdict(float)
    values: dict[str, list[str]] = defaultdict(list)
    for reason in (reason for row in rows for reason in row):
        effects[reason.subject] += reason.effect
        values[reason.subject].append(reason.value.strip() or "(blank)")
    total = sum(effects.values())
    return [
        Importance(column, effect / total, _typical(values[column], column in numeric))
        for column, effect in Counter(effects).most_common(_SHOWN_COLUMNS)
        if effect >= 0.01 * total
    ]


def _typical(cells: list[str], is_numeric: bool) -> list[str]:
    """Return the commonest cells, or for numbers the range of the middle 80%, as typed."""
    common = [cell for cell, _ in Counter(cells).most_common(_SHOWN_VALUES)]
    if not is_numeric or len(common) <= 3:
        return common
    numbers = pd.to_numeric(pd.Series(cells, cells), errors="coerce").dropna()
    if len(numbers) < 0.9 * len(cells):
        return [*common[:3], "and others"]
    ordered, tail = numbers.sort_values().index, len(numbers) // 10
    return ["mostly " + " to ".join(dict.fromkeys([ordered[tail], ordered[-1 - tail]]))]
