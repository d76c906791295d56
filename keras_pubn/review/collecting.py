"""The rows of a review, read with where they came from, and with any number of labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_pubn.config import Config
from keras_pubn.data.readers.assembly import as_task
from keras_pubn.data.readers.collection import Collection
from keras_pubn.data.readers.sources import read_collection
from keras_pubn.data.task import MIN_NEGATIVES, MIN_POSITIVES, Task
from keras_pubn.review import papers
from keras_pubn.review.handover import holder_of


@dataclass(frozen=True, kw_only=True)
class Collected(Task):
    rows: Collection
    has_known_papers: bool = False  # those of a review, under the IDs that they have there

    @classmethod
    def of(cls, rows: Collection, config: Config, **more: Any) -> Self:
        """Fit to train on."""
        return cls(**vars(as_task(rows, config)), rows=rows, **more)

    @classmethod
    def unchecked(cls, rows: Collection, **more: Any) -> Self:
        task = Task.with_any_labels(
            rows.schema, rows.source, rows.labels, rows.pooled, rows.findings
        )
        return cls(**vars(task), rows=rows, **more)


def lacks_labels(labels: np.ndarray) -> bool:
    positives, negatives, _ = np.bincount(labels, minlength=3)
    return bool(positives < MIN_POSITIVES or 0 < negatives < MIN_NEGATIVES)


def load_task(config: Config) -> Collected:
    """For training. Too few labels will do if there are answers, which can make up for them."""
    store, known = holder_of(Path(config.answers)) if config.answers else None, []
    names = {str(path.absolute()) for path in config.paths()}
    if store and store.sources.checksums.keys() == names and not store.sources.changed():
        known = papers.stored(store)
    rows = read_collection(config, for_training=True, known=known)
    if config.answers and lacks_labels(rows.labels):
        return Collected.unchecked(rows, has_known_papers=bool(known))
    return Collected.of(rows, config, has_known_papers=bool(known))


def merged_into(rows: Collection) -> dict[str, str]:
    """Each duplicate's own ID, where that is unique, and the ID of the row that it is part of."""
    searched = [duplicate for duplicate in rows.duplicates if duplicate.searched]
    if len(rows.found) > 1:  # Several files number their rows alike.
        return {}
    return {one.own_id: one.id for one in searched if one.own_id != one.id}


def duplicates_in(rows: Collection) -> int:
    """How many rows of the search were merged into others."""
    if rows.papers:
        distinct = sum(any(record.searched for record in p.records) for p in rows.papers)
        return sum(rows.found.values()) - distinct
    return sum(duplicate.searched for duplicate in rows.duplicates)
