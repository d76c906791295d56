"""What the report shows besides result.json, as plain values."""

import base64
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from keras_pubn.progress import Curve
from keras_pubn.roles import Groups

if TYPE_CHECKING:
    from keras_pubn.pipeline.fit import Outcome

_TOP_ROWS, _ODD_ROWS = 20, 12
_SHOWN_COLUMNS = 12
_THUMBNAIL = 96


@dataclass(frozen=True)
class Example:
    id: str
    probability: float
    cells: dict[str, str]
    thumbnail: str | None


@dataclass(frozen=True)
class Exhibits:
    holdout: Groups  # probabilities
    top: list[Example]
    odd: list[Example]  # least like anything labeled
    sigma: Groups | None  # of the first member's training rows
    curves: list[dict[str, Curve]]  # for each network, by step


def gather(outcome: "Outcome") -> Exhibits:
    networks = [member for member in outcome.members if member.learner == "network"]
    sigmas = [member.sigma for member in networks if member.sigma is not None]
    top = np.argsort(-outcome.blank_logits, kind="stable")[:_TOP_ROWS]
    odd = top[:0]
    if sigmas:
        odd = np.argsort(sum(s[outcome.plan.task.blank] for s in sigmas), kind="stable")[:_ODD_ROWS]
    examples = _examples(outcome, np.union1d(top, odd))
    return Exhibits(
        outcome.holdout,
        [examples[at] for at in top],
        [examples[at] for at in odd],
        networks[0].fold.train.pick(sigmas[0]) if sigmas else None,
        [{name: step.curve for name, step in member.steps.items()} for member in networks],
    )


def _examples(outcome: "Outcome", positions: np.ndarray) -> dict[int, Example]:
    """The blank rows at these sorted positions, as the user gave them."""
    task = outcome.plan.task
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
