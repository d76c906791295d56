"""All rows of a review as arrays: their identities, their labels and a trained model's scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.data.task import Task
from keras_pubn.estimates.counts import RateDraws
from keras_pubn.estimates.metrics import Interval
from keras_pubn.groups import UNLABELED
from keras_pubn.review.events import Asked, Decided, Decision, EventLog, How, Noted

_FROM_TRAINING = ("trained_on", "probabilities", "scores", "value_ratios", "ranks", "flagged")


@dataclass(frozen=True)
class Corpus:
    """The rows of a review. Each array has an entry for every row, labeled or not."""

    ids: pd.Index
    labels: np.ndarray  # without any answer
    keys: np.ndarray  # -1 for a labeled row
    digests: np.ndarray  # a hash of the content, or 0 if unknown
    copies: np.ndarray  # a group number from 0, which equal rows share
    near_copies: np.ndarray  # the same for equal or similar rows
    clusters: np.ndarray  # the same for rows that must stay in one fold
    given: np.ndarray  # the answers that came with the data, by --asked

    # From a training, if there was one:
    trained_on: np.ndarray  # all the answers that it had
    probabilities: np.ndarray  # of being positive, for the rows in ranked.csv, and else 0
    scores: np.ndarray  # NaN for labeled rows, and for rows that the model has not seen
    value_ratios: np.ndarray  # a row's --value, over the expected value that is worth asking for
    ranks: np.ndarray  # in ranked.csv from 0, or else -1
    flagged: np.ndarray  # whether the model calls a row of ranked.csv positive
    remaining: Interval | None = None  # its estimate of the positives in ranked.csv
    rates: RateDraws | None = None  # the posterior behind that estimate

    seed: int = 0
    pooled: bool = True  # whether labeled and unlabeled rows come from one population
    duplicates: int = 0  # how many records of the search were merged into others
    dropped: int = 0  # how many rows left the data unread, after the first decision

    @classmethod
    def unscored(cls, ids: pd.Index, labels: np.ndarray, **fields: Any) -> "Corpus":
        """Make a corpus that no model has seen. Any field that is not given gets a default."""
        size, is_unlabeled = len(ids), labels == UNLABELED
        defaults: dict[str, Any] = {
            "keys": np.where(is_unlabeled, is_unlabeled.cumsum() - 1, -1),
            "digests": np.zeros(size, "uint64"),
            "copies": np.arange(size),
            "near_copies": fields.get("copies", np.arange(size)),
            "clusters": np.arange(size),
            "given": np.full(size, UNLABELED, "int8"),
            "trained_on": np.full(size, UNLABELED, "int8"),
            "probabilities": np.zeros(size),
            "scores": np.full(size, np.nan),
            "value_ratios": np.zeros(size),
            "ranks": np.full(size, -1),
            "flagged": np.zeros(size, bool),
        }
        return cls(ids, labels, **defaults | fields)

    @classmethod
    def of_task(cls, task: Task, ids: pd.Index, **fields: Any) -> "Corpus":
        """Make an unscored corpus with a task's labels, and any answers that came with its data."""
        given = {} if task.answers is None else {"given": task.answers.astype("int8")}
        return cls.unscored(ids, task.labels, **given, **fields)

    def with_scores_of(self, other: "Corpus", rows: np.ndarray) -> "Corpus":
        """Take over a training's results. `rows` has each row's position in `other`, or -1."""
        unscored = Corpus.unscored(self.ids, self.labels)
        scores: dict[str, Any] = {
            name: np.where(rows >= 0, getattr(other, name)[rows], getattr(unscored, name))
            for name in _FROM_TRAINING
        }
        return replace(self, **scores, remaining=other.remaining, rates=other.rates)

    @cached_property
    def key_count(self) -> int:
        """One more than the highest key."""
        return int(self.keys.max(initial=-1)) + 1

    @cached_property
    def _row_by_key(self) -> np.ndarray:
        rows = np.full(self.key_count + 1, -1)  # The last entry serves -1 and all higher keys.
        rows[self.keys[self.keys >= 0]] = np.flatnonzero(self.keys >= 0)
        return rows

    def rows_of(self, keys: Iterable[int]) -> np.ndarray:
        """Return each key's row, or -1 if that has left the corpus."""
        return self._row_by_key[np.minimum(np.array(list(keys), int), self.key_count)]

    def present(self, keys: Iterable[int]) -> np.ndarray:
        """Return the rows of those keys that are still in the corpus."""
        rows = self.rows_of(keys)
        return rows[rows >= 0]

    def distinct(self, rows: np.ndarray, near: bool = False) -> np.ndarray:
        """Return `rows` without the copies of earlier ones, or without their `near` copies."""
        groups = self.near_copies if near else self.copies
        return rows[~pd.Index(groups[rows]).duplicated()]

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the unlabeled rows that are among `rows`, or a copy of one."""
        marked = np.zeros(len(self.copies), bool)
        marked[self.copies[rows]] = True
        return marked[self.copies] & (self.keys >= 0)

    def mask_of(self, keys: Iterable[int]) -> np.ndarray:
        """Return a mask of the rows with these keys, and of their copies."""
        return self.with_copies(self.present(keys))

    def asked(self, row: int, how: How, number: int, **fields: Any) -> Asked:
        """Make the event of asking about a row, in the round with that number."""
        return Asked(key=int(self.keys[row]), id=self.ids[row], how=how, round=number, **fields)

    def with_round(self, log: EventLog, chosen: Mapping[int, How], **fields: Any) -> EventLog:
        """Return the log with a new round that asks about the `chosen` rows."""
        number = log.next_round
        events = [self.asked(row, how, number, **fields) for row, how in chosen.items()]
        return log.with_events(events)

    def decided(self, row: int, decision: Decision, **fields: Any) -> Decided:
        """Make the event of deciding a row."""
        key, digest = int(self.keys[row]), f"{self.digests[row]:016x}"
        return Decided(key=key, id=self.ids[row], digest=digest, decision=decision, **fields)

    def noted(self, row: int, note: str, reviewer: str) -> Noted:
        """Make the event of writing a note on a row."""
        return Noted(key=int(self.keys[row]), id=self.ids[row], note=note, reviewer=reviewer)
