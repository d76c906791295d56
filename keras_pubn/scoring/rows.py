"""Scoring batches of new rows. A row's score does not depend on the rows that come with it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_pubn.data.schema import CHUNK_ROWS, Batch, Schema
from keras_pubn.estimates.counts import FIRST_ANSWERS
from keras_pubn.findings import Findings, notice

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

# Splitting text into words takes some hundred times its size in memory.
_MOST_CHARACTERS = 1 << 19
# Wide tables get fewer rows at a time, but enough to be worth the work that each column takes.
_MOST_CELLS, _LEAST_ROWS = 1 << 21, 512


@dataclass(frozen=True)
class Scored:
    """A batch with the model's outputs, one for each row."""

    batch: Batch
    raw: np.ndarray  # logits before calibration
    probability: np.ndarray
    prediction: np.ndarray


def score(scorer: "Scorer", batches: Iterable[Batch]) -> Iterator[Scored]:
    """Score batches as they come. A large one is scored, and returned, in several parts."""
    calibration, preprocessor = scorer.calibration, scorer.preprocessor
    for batch in split(batches, preprocessor.schema):
        raw = scorer.raw_logits(preprocessor.features(batch))
        yield Scored(batch, raw, calibration.probabilities(raw), calibration.flags(raw))


def split(batches: Iterable[Batch], schema: Schema, most_rows: int = CHUNK_ROWS) -> Iterator[Batch]:
    """Cut batches into parts whose features fit in little memory, and skip empty ones."""
    most_rows = min(most_rows, max(_MOST_CELLS // (len(schema.columns) + 1), _LEAST_ROWS))
    for batch in batches:
        parts = np.arange(len(batch)) // most_rows
        parts += np.cumsum(text_lengths(batch, schema)) // _MOST_CHARACTERS
        for part in np.unique(parts):
            yield take_rows(batch, np.flatnonzero(parts == part)) if parts[-1] else batch


def text_lengths(batch: Batch, schema: Schema) -> np.ndarray:
    """Count each row's characters in the text columns."""
    texts = (batch.inputs[column.name] for column in schema.columns if column.type == "text")
    return sum((np.fromiter(map(len, cells), int) for cells in texts), np.zeros(len(batch), int))


def take_rows(batch: Batch, at: np.ndarray) -> Batch:
    """Return the rows at these positions of the batch."""
    inputs = {name: values[at] for name, values in batch.inputs.items()}
    cells = None if batch.cells is None else batch.cells.iloc[at]
    return replace(batch, ids=batch.ids[at], inputs=inputs, cells=cells)


_CLOSE_BY_LABELS, _CLOSE_BY_ANSWERS = 1.25, 2.0  # factors by which it may be off without a word


def about_level(result: dict[str, Any]) -> Findings:
    """Return a note if the class prior is uncertain. `result` is the run's result.json."""
    prior, is_answered = result["prior"], result.get("answers", 0) >= FIRST_ANSWERS
    low, high = (prior[end] / prior["value"] for end in ("low", "high"))
    close = _CLOSE_BY_ANSWERS if is_answered else _CLOSE_BY_LABELS
    if prior["source"] != "estimated" or (1 / close <= low and high <= close):
        return ()
    rows = "more" if is_answered else f"about {FIRST_ANSWERS}"
    message = (
        f"The probabilities' mean is a guess: the true share of positives may be {low:.2g} to "
        f"{high:.2g} times as high. Their order does not depend on it. Give the class prior if you "
        f"know it. A run of `pubn train` can also learn it from {rows} answers of a review."
    )
    return (notice("level_guessed", message),)
