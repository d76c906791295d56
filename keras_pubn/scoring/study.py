"""One look at a task's rows after training: their profile, and the reasons of the top rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_pubn.data.sampling import some
from keras_pubn.data.schema import Batch, Source
from keras_pubn.data.task import Task
from keras_pubn.groups import GROUP_NAMES, Groups
from keras_pubn.scoring import likeness
from keras_pubn.scoring import profile as profiles
from keras_pubn.scoring.cells import as_typed, column_types, columns_of
from keras_pubn.scoring.explain import Reason
from keras_pubn.scoring.profile import Profile
from keras_pubn.scoring.reasons import has_reasons, reasons_for
from keras_pubn.scoring.rows import score, taken

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

REASONS = 3
EXPLAINED_ROWS = 2000
_EXPLAINED_CHARACTERS, _LEAST_EXPLAINED = 400_000, 20
_EXPLAINED_IMAGES = _EXAMPLES_PER_LABEL = 200


@dataclass(frozen=True)
class Study:
    profile: Profile
    reasons: dict[int, list[Reason]]  # by row number, likeliest first
    examples: dict[str, int]  # the row numbers of the profile's labeled images, by ID
    source: Source  # quick for the rows that were named to `study`


def make_profile(
    scorer: "Scorer", task: Task, probabilities: list[np.ndarray], source: Source | None = None
) -> Profile:
    """`probabilities` are those of the population, and of the blank rows."""
    schema, source = task.schema, source or task.source
    batches = source(_sampled(task)) if column_types(schema) else iter(())
    parts = [columns_of(batch, schema) for batch in batches]
    sample = {name: np.concatenate([part[name] for part in parts]) for name in column_types(schema)}
    examples = None
    if schema.kind == "images":
        rows, labels = _labeled(task)
        examples = likeness.remember(scorer, source(rows), [GROUP_NAMES[label] for label in labels])
    return Profile(
        columns=profiles.profile_columns(sample, schema),
        probabilities=[profiles.probability_quantiles(p) for p in probabilities if len(p)],
        rows=len(probabilities[0]),
        examples=examples,
    )


def study(
    scorer: "Scorer",
    task: Task,
    probabilities: list[np.ndarray],
    ranked: np.ndarray,
    also: np.ndarray,
) -> Study:
    """`ranked` are the blank rows, likeliest first. `also` are further rows to have at hand."""
    top = ranked[: _EXPLAINED_IMAGES if task.schema.kind == "images" else EXPLAINED_ROWS]
    source = _held(task, np.unique(np.concatenate([_sampled(task), top, also])))
    profile, reasons = make_profile(scorer, task, probabilities, source), {}
    if has_reasons(task.schema) and len(top):
        top = top[: _affordable(scorer, source, top)]
        explain = reasons_for(scorer, profile, REASONS)
        found = [own for scored in score(scorer, source(np.sort(top))) for own in explain(scored)]
        by_row = dict(zip(np.sort(top).tolist(), found, strict=True))
        reasons = {row: by_row[row] for row in top.tolist()}
    examples = zip(profile.examples.ids, _labeled(task)[0], strict=True) if profile.examples else ()
    return Study(profile, reasons, dict(examples), source)


def _sampled(task: Task) -> np.ndarray:
    return some(task.groups.unlabeled, profiles.sample_size(task.schema))


def _labeled(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Some labeled rows, in order, and their roles."""
    chosen = task.groups.map(lambda rows: some(rows, _EXAMPLES_PER_LABEL))
    labeled = Groups(chosen.positive, chosen.negative, chosen.unlabeled[:0])
    rows, first = np.unique(np.concatenate(labeled), return_index=True)
    return rows, labeled.names()[first]


def _affordable(scorer: "Scorer", source: Source, top: np.ndarray) -> int:
    """How many of the top rows get reasons. Texts cost by their length, and encoders far more."""
    preprocessor = scorer.preprocessor
    texts = [column.name for column in preprocessor.schema.columns if column.type == "text"]
    if not texts or "encoder" in preprocessor.parts:
        return _LEAST_EXPLAINED if texts else len(top)
    size = sum(len(t) for batch in source(np.sort(top)) for n in texts for t in batch.inputs[n])
    return max(_LEAST_EXPLAINED, len(top) * _EXPLAINED_CHARACTERS // max(size, 1))


def _held(task: Task, rows: np.ndarray) -> Source:
    """A source of these rows. A table is read from its start each time, so its rows are kept."""
    if task.schema.kind != "table":
        return task.source
    batches = list(task.source(rows))
    inputs = {name: np.concatenate([b.inputs[name] for b in batches]) for name in batches[0].inputs}
    typed = [b.cells.apply(as_typed) for b in batches if b.cells is not None]
    cells = pd.concat(typed, ignore_index=True) if typed else None
    whole = Batch(np.concatenate([batch.ids for batch in batches]), inputs, cells)

    def read(wanted: np.ndarray | None) -> Iterator[Batch]:
        yield whole if wanted is None else taken(whole, np.searchsorted(rows, wanted))

    return read
