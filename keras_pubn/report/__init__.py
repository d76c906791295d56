"""One self-contained page about a run."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageOps

from keras_pubn import summary
from keras_pubn.fitting import Outcome
from keras_pubn.methods import METHODS
from keras_pubn.report import charts

_TOP_ROWS, _ODD_ROWS = 20, 12
_SHOWN_COLUMNS = 12
_THUMBNAIL = 96


@dataclass(frozen=True)
class Example:
    id: str
    probability: float
    cells: dict[str, str]
    thumbnail: str | None


def render_report(outcome: Outcome, result: dict[str, Any]) -> str:
    task, members = outcome.prepared.task, outcome.members
    sigmas = [member.sigma for member in members if member.sigma is not None]
    top = np.argsort(-outcome.blank_logits, kind="stable")[:_TOP_ROWS]
    odd = (
        np.argsort(sum(s[task.blank] for s in sigmas), kind="stable")[:_ODD_ROWS]
        if sigmas
        else top[:0]
    )
    examples = _examples(outcome, np.union1d(top, odd))
    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = lambda value, digits=0: f"{value:.{digits}%}"
    environment.filters["count"] = lambda value: f"{round(value):,}"
    return environment.get_template("page.html").render(
        r=result,
        method=METHODS[result["method"]].title,
        folds=len(members),
        holdout_positives=len(outcome.holdout.positive),
        words=summary,
        top=[examples[at] for at in top],
        odd=[examples[at] for at in odd],
        threshold_chart=charts.against_threshold(
            outcome.holdout, outcome.prepared.prior, result["threshold"]
        ),
        prior_chart=charts.against_prior(
            outcome.holdout, outcome.prepared.prior, result["threshold"]
        ),
        sigma_chart=charts.sigma_histograms(members[0]) if sigmas else None,
        learning_chart=charts.learning_curves(members),
    )


def _examples(outcome: Outcome, positions: np.ndarray) -> dict[int, Example]:
    """The blank rows at these sorted positions, as the user gave them."""
    task = outcome.prepared.task
    probabilities = outcome.scorer.calibration.probabilities(outcome.blank_logits[positions])
    rows = (
        (batch, at) for batch in task.source(task.blank[positions]) for at in range(len(batch.ids))
    )
    examples = {}
    for position, probability, (batch, at) in zip(positions, probabilities, rows, strict=True):
        cells = {
            c.name: _cell(batch.inputs[c.name][at]) for c in task.schema.columns[:_SHOWN_COLUMNS]
        }
        images = task.schema.kind == "images"
        thumbnail = _thumbnail(next(iter(batch.inputs.values()))[at]) if images else None
        examples[position] = Example(batch.ids[at], probability, cells, thumbnail)
    return examples


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if len(value) <= 240 else value[:240] + "…"
    return "" if np.isnan(value) else f"{value:.7g}"


def _thumbnail(image: bytes | np.ndarray) -> str | None:
    try:
        picture = (
            Image.open(io.BytesIO(image))
            if isinstance(image, bytes)
            else Image.fromarray(image.squeeze())
        )
        picture = ImageOps.exif_transpose(picture).convert("RGBA")
    except (OSError, SyntaxError, ValueError):
        return (
            None  # Pillow is stricter than the model's decoder, and a picture is only a courtesy.
        )
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
