"""What the report shows besides result.json, as plain values."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from keras_pubn.data.notation import name_key
from keras_pubn.data.schema import Batch
from keras_pubn.groups import Groups
from keras_pubn.progress import Curve
from keras_pubn.scoring.explain import Reason
from keras_pubn.scoring.study import Study

if TYPE_CHECKING:
    from keras_pubn.training.fit import Outcome

_TOP_ROWS, _ODD_ROWS = 20, 8
_SHOWN_COLUMNS, _SHOWN_VALUES = 10, 20
_THUMBNAIL = 96


@dataclass(frozen=True)
class Example:
    id: str
    chance: float
    cells: dict[str, str]
    thumbnail: str | None = None
    reasons: list[Reason] = field(default_factory=list)


@dataclass(frozen=True)
class Reliance:
    column: str
    share: float  # of all that the reasons add to the top rows' scores
    values: list[str]  # the commonest among those reasons


@dataclass(frozen=True)
class Exhibits:
    holdout: Groups  # probabilities
    found: list[dict[str, float]]  # as result.json's `top`, at many more depths
    top: list[Example]
    odd: list[Example]  # least like anything labeled
    reliance: list[Reliance]
    explained: int  # rows with reasons
    thumbnails: dict[str, str | None]  # of the labeled images that reasons name
    sigma: Groups | None  # of one member's training rows
    eta: float | None  # of that member
    curves: list[dict[str, Curve]]  # for each network, by step


def odd_rows(outcome: "Outcome") -> np.ndarray:
    """The positions of the blank rows that are least like anything labeled."""
    blank = outcome.plan.task.undecided
    sigmas = [member.sigma[blank] for member in outcome.members if member.sigma is not None]
    return np.argsort(sum(sigmas), kind="stable")[:_ODD_ROWS] if sigmas else blank[:0]


def gather(outcome: "Outcome", study: Study) -> Exhibits:
    order = outcome.order
    top, odd, blank = order[:_TOP_ROWS], odd_rows(outcome), outcome.plan.task.undecided
    schema, positions = outcome.plan.task.schema, np.union1d(top, odd)
    images = schema.kind == "images"
    shown, examples = _shown(study, blank[positions], images, schema.headings), {}
    for at, (name, cells, thumbnail) in zip(positions, shown, strict=True):
        reasons = study.reasons.get(blank[at], []) if at in top else []
        examples[at] = Example(name, float(outcome.chances[at]), cells, thumbnail, reasons)
    named = {reason.value for at in top for reason in examples[at].reasons} if images else set()
    alike = _shown(study, np.array(sorted(study.examples[name] for name in named), int), images)
    first = next((member for member in outcome.members if member.sigma is not None), None)
    # Further down the list, reasons say little about what the model takes for a positive.
    likely = list(study.reasons.values())[: max(outcome.result.flagged, 50)]
    return Exhibits(
        holdout=outcome.holdout,
        found=at_many_depths(outcome.result.top, outcome.chances[order]),
        top=[examples[at] for at in top],
        odd=[examples[at] for at in odd],
        reliance=[] if images else reliance(likely, _numeric(study)),
        explained=len(study.reasons),
        thumbnails={name: thumbnail for name, _, thumbnail in alike},
        sigma=_known(first.fold.train, first.sigma) if first and first.sigma is not None else None,
        eta=first.eta if first else None,
        curves=[
            {name: step.curve for name, step in member.steps.items()}
            for member in outcome.members
            if member.learner == "network"
        ],
    )


def _known(rows: Groups, sigma: np.ndarray) -> Groups:
    return rows.pick(sigma).map(lambda values: values[~np.isnan(values)])


def at_many_depths(top: list[dict[str, float]], chances: np.ndarray) -> list[dict[str, float]]:
    """`chances` are in the list's order. Between two depths of `top`, a margin is interpolated."""
    depths = np.outer(10 ** np.arange(8), np.arange(10, 100)).ravel()
    depths = np.append(depths[depths < len(chances)], len(chances))
    known, values = pd.DataFrame(top), chances.cumsum()[depths - 1]
    low, high = (
        (values + np.interp(values, known["value"], known[end] - known["value"])).clip(0, depths)
        for end in ("low", "high")
    )
    return pd.DataFrame({"rows": depths, "value": values, "low": low, "high": high}).to_dict(
        "records"
    )


def _numeric(study: Study) -> set[str]:
    return {name for name, column in study.profile.columns.items() if column.is_numeric}


def reliance(rows: list[list[Reason]], numeric: set[str]) -> list[Reliance]:
    effects: defaultdict[str, float] = defaultdict(float)
    values: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for reason in (reason for own in rows for reason in own):
        effects[reason.subject] += reason.effect
        values[reason.subject][reason.value.strip() or "(blank)"] += 1
    found = [
        Reliance(name, effect / sum(effects.values()), _summary(values[name], name in numeric))
        for name, effect in effects.items()
    ]
    largest = sorted(found, key=lambda one: -one.share)[:_SHOWN_COLUMNS]
    return [one for one in largest if one.share >= 0.01]


def _summary(values: Counter[str], is_numeric: bool) -> list[str]:
    common = [value for value, _ in values.most_common(_SHOWN_VALUES)]
    if not is_numeric or len(values) <= 3:
        return common
    cells = list(values.elements())
    numbers = pd.to_numeric(pd.Series(cells, cells), errors="coerce").dropna()
    if len(numbers) < 0.9 * len(cells):
        return [*common[:3], "and others"]
    ordered, tail = numbers.sort_values().index, len(numbers) // 10
    return ["mostly " + " to ".join(dict.fromkeys([ordered[tail], ordered[-1 - tail]]))]


def _shown(
    study: Study, rows: np.ndarray, images: bool, columns: Sequence[str] = ()
) -> list[tuple[str, dict[str, str], str | None]]:
    """The ID, the filled cells and the thumbnail of each of these sorted rows.

    People pass the report on, so it has only the `columns` that the model read.
    """
    keys = set(map(name_key, columns))
    return [
        (
            name,
            {n: cell for n, cell in _cells(batch, at).items() if name_key(n) in keys},
            _thumbnail(next(iter(batch.inputs.values()))[at]) if images else None,
        )
        for batch in (study.source(rows) if len(rows) else ())
        for at, name in enumerate(batch.ids)
    ]


def _cells(batch: Batch, at: int) -> dict[str, str]:
    own = (
        {n: v[at] for n, v in batch.inputs.items()} if batch.cells is None else batch.cells.iloc[at]
    )
    return {name: cell for name, cell in own.items() if isinstance(cell, str) and cell.strip()}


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
