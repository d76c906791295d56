"""Scoring new rows. A row's score does not depend on the rows that come with it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from keras_pubn.data.schema import Batch
from keras_pubn.findings import Findings

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

# Splitting text into words takes some hundred times its size in memory.
_PIECE_CHARACTERS = 1 << 19


@dataclass(frozen=True)
class Scored:
    batch: Batch
    raw: np.ndarray  # logits before calibration
    probability: np.ndarray
    prediction: np.ndarray


def score(scorer: "Scorer", batches: Iterable[Batch]) -> Iterator[Scored]:
    calibration, columns = scorer.calibration, scorer.preprocessor.schema.columns
    texts = [column.name for column in columns if column.type == "text"]
    for batch in (piece for whole in batches for piece in pieces_of(whole, texts)):
        raw = scorer.raw_logits(scorer.preprocessor.features(batch))
        yield Scored(batch, raw, calibration.probabilities(raw), calibration.flags(raw))


def pieces_of(batch: Batch, texts: list[str]) -> Iterator[Batch]:
    if not texts:
        yield batch
        return
    sizes = sum(np.fromiter(map(len, batch.inputs[name]), int) for name in texts)
    piece = np.cumsum(sizes) // _PIECE_CHARACTERS
    yield from (taken(batch, np.flatnonzero(piece == number)) for number in np.unique(piece))


def taken(batch: Batch, at: np.ndarray) -> Batch:
    inputs = {name: values[at] for name, values in batch.inputs.items()}
    cells = None if batch.cells is None else batch.cells.iloc[at]
    return replace(batch, ids=batch.ids[at], inputs=inputs, cells=cells)


def raw_logits(scorer: "Scorer", batches: Iterable[Batch]) -> tuple[np.ndarray, Findings]:
    """Every row's raw logit, and what reading them found."""
    parts: list[np.ndarray] = [np.empty(0, "float32")]
    findings: Findings = ()
    for scored in score(scorer, batches):
        parts.append(scored.raw)
        findings = scored.batch.findings
    return np.concatenate(parts), findings
