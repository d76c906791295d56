"""What is computed from the training rows once the model is done: the profile, and reasons."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_pubn.data.schema import Batch, Source
from keras_pubn.data.task import Task
from keras_pubn.groups import GROUP_NAMES, subsample
from keras_pubn.runtime import without_tracing
from keras_pubn.scoring.cells import as_typed, column_types, columns_of
from keras_pubn.scoring.profile import Profile, probability_quantiles, profile_columns, sample_size
from keras_pubn.scoring.reasons import Reason, embed_examples, has_reasons, reasons_for
from keras_pubn.scoring.rows import score, take_rows, text_lengths

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

REASONS = 3
_LEAST_EXPLAINED, _MOST_EXPLAINED = 20, 2000
_EXPLAINED_SIZE = 400_000  # in cells, and characters of text
_EXPLAINED_IMAGES = _EXAMPLES_PER_LABEL = 200


@dataclass(frozen=True)
class Study:
    """What the work list and the report show of the training rows."""

    profile: Profile
    reasons: dict[int, list[Reason]]  # by row number, likeliest first
    examples: dict[str, int]  # the row numbers of the profile's labeled images, by ID
    source: Source  # quick for the rows that were named when it was made


def make_profile(
    scorer: "Scorer", task: Task, probabilities: list[np.ndarray], source: Source | None = None
) -> Profile:
    """Describe the training rows.

    Args:
        probabilities: the model's, for the population and for the unlabeled rows.
        source: a quicker way to read rows than the task's own.
    """
    schema, source = task.schema, source or task.source
    names = column_types(schema)
    parts = [columns_of(batch, schema) for batch in source(_sampled(task))] if names else []
    sample = {name: np.concatenate([part[name] for part in parts]) for name in names}
    examples = None
    if schema.kind == "images":
        labels = _labeled(task)
        examples = embed_examples(scorer, source(np.array([*labels])), [*labels.values()])
    return Profile(
        columns=profile_columns(sample, schema),
        probabilities=[probability_quantiles(p) for p in probabilities if len(p)],
        rows=len(probabilities[0]),
        examples=examples,
    )


def explain_training_rows(
    scorer: "Scorer",
    task: Task,
    probabilities: list[np.ndarray],
    ranked: np.ndarray,
    extra_rows: np.ndarray,
) -> Study:
    """Make the profile, and find the reasons of the top rows, in one pass over the data.

    Args:
        probabilities: as for `make_profile`.
        ranked: the numbers of the unlabeled rows, likeliest first.
        extra_rows: further rows that the result's `source` should keep in memory.
    """
    top = ranked[: _EXPLAINED_IMAGES if task.schema.kind == "images" else _MOST_EXPLAINED]
    source = _in_memory(task, np.unique(np.concatenate([_sampled(task), top, extra_rows])))
    profile, reasons = make_profile(scorer, task, probabilities, source), {}
    if has_reasons(task.schema) and len(top):
        top = top[: _explained_count(scorer, source, top)]
        explain = reasons_for(scorer, profile, REASONS)
        with without_tracing():
            found = [r for scored in score(scorer, source(np.sort(top))) for r in explain(scored)]
        by_row = dict(zip(np.sort(top).tolist(), found, strict=True))
        reasons = {row: by_row[row] for row in top.tolist()}
    examples = zip(profile.examples.ids, _labeled(task), strict=True) if profile.examples else ()
    return Study(profile, reasons, dict(examples), source)


def _sampled(task: Task) -> np.ndarray:
    return subsample(task.groups.unlabeled, sample_size(task.schema))


def _labeled(task: Task) -> dict[int, str]:
    """Pick some positive and some negative rows. Return their labels by row number, in order."""
    groups = zip(GROUP_NAMES, (task.groups.positive, task.groups.negative), strict=False)
    labels = {row: name for name, rows in groups for row in subsample(rows, _EXAMPLES_PER_LABEL)}
    return dict(sorted(labels.items()))


def _explained_count(scorer: "Scorer", source: Source, top: np.ndarray) -> int:
    """Decide how many of the top rows get reasons. Large rows cost more, and encoders far more."""
    schema = scorer.preprocessor.schema
    if schema.kind != "table":
        return len(top)
    if "encoder" in scorer.preprocessor.parts:
        return _LEAST_EXPLAINED
    lengths = np.concatenate([text_lengths(batch, schema) for batch in source(np.sort(top))])
    return max(_LEAST_EXPLAINED, int(_EXPLAINED_SIZE / (len(schema.columns) + lengths.mean())))


def _in_memory(task: Task, rows: np.ndarray) -> Source:
    """Return a source of these rows. A table is read from its start each time, so keep its rows."""
    if task.schema.kind != "table":
        return task.source
    batches = list(task.source(rows))
    inputs = {name: np.concatenate([b.inputs[name] for b in batches]) for name in batches[0].inputs}
    frames = [batch.cells for batch in batches if batch.cells is not None]
    cells = pd.concat(frames, ignore_index=True).apply(as_typed) if frames else None
    whole = Batch(np.concatenate([batch.ids for batch in batches]), inputs, cells)

    def read(wanted: np.ndarray | None) -> Iterator[Batch]:
        yield whole if wanted is None else take_rows(whole, np.searchsorted(rows, wanted))

    return read
