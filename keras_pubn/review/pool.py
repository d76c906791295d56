"""The rows of a review."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.estimates.counts import Rates
from keras_pubn.groups import UNLABELED
from keras_pubn.review.record import Asked, Decided, Decision, How, Noted, Record

Interval = dict[str, float]


@dataclass(frozen=True)
class Pool:
    """Each array has an entry for every row, labeled or not."""

    ids: pd.Index
    keys: np.ndarray  # what the record calls each row, or -1 if it has a label
    digests: np.ndarray  # of its content, or 0 if unknown
    copies: np.ndarray  # a number, from 0, that a row shares with the rows that are equal to it
    near: np.ndarray  # the same for those and its lookalikes, which share no decision
    labels: np.ndarray  # the fair labels, without any answer
    given: np.ndarray  # the answers that came with the data, as roles
    trained_on: np.ndarray  # all the answers that the run was trained with, as roles
    chances: np.ndarray  # the run's, for the rows that were blank to it
    scores: np.ndarray  # its scores of all rows that came without a label, and else NaN
    stakes: np.ndarray  # with --value, each row's value as a multiple of what makes it worth asking
    places: np.ndarray  # of the blank rows in ranked.csv, from 0, or else -1
    flagged: np.ndarray  # those of them that it calls positive
    clusters: np.ndarray  # rows that stay on one side of a split
    remaining: Interval | None  # the run's estimate of the positives among its blank rows
    rates: Rates | None = None  # what is behind that estimate
    seed: int = 0
    pooled: bool = True  # whether the labeled rows came out of the same population
    duplicates: int = 0  # records of the search that were merged into others
    dropped: int = 0  # rows that left the data unread, after the reading had begun

    @classmethod
    def unscored(cls, ids: pd.Index, keys: np.ndarray, labels: np.ndarray, **known: Any) -> "Pool":
        """Rows that no model has seen. `known` has any other fields."""
        rows, blank = np.arange(len(ids)), np.full(len(ids), UNLABELED, "int8")
        fields: dict[str, Any] = {
            "digests": np.zeros(len(ids), "uint64"),
            "copies": rows,
            "near": known.get("copies", rows),
            "given": blank,
            "trained_on": blank,
            "chances": np.zeros(len(ids)),
            "scores": np.full(len(ids), np.nan),
            "stakes": np.zeros(len(ids)),
            "places": np.full(len(ids), -1),
            "flagged": np.zeros(len(ids), bool),
            "clusters": rows,
            "remaining": None,
        }
        return cls(ids=ids, keys=keys, labels=labels, **fields | known)

    def with_scores_of(self, other: "Pool", rows: np.ndarray) -> "Pool":
        """`rows` has the row of `other` for each of these, or -1 if no model has seen it."""
        blank = Pool.unscored(self.ids, self.keys, self.labels)
        scores: dict[str, Any] = {
            name: np.where(rows >= 0, getattr(other, name)[rows], getattr(blank, name))
            for name in ("trained_on", "chances", "scores", "stakes", "places", "flagged")
        }
        return replace(self, **scores, remaining=other.remaining, rates=other.rates)

    def same_content(self, other: "Pool") -> np.ndarray:
        """For each unlabeled row, the one of `other` with the same content, or -1.

        Rows that are equal by chance, and no copies, are told apart by their IDs.
        """

        def frame(pool: Pool) -> pd.DataFrame:
            rows = pd.DataFrame({"digest": pool.digests, "id": pool.ids, "copy": pool.copies})
            rows = rows[(pool.keys >= 0) & (pool.digests != 0)].reset_index(names="row")
            return rows.assign(sure=rows.groupby("digest")["copy"].transform("nunique") == 1)

        found, own, theirs = np.full(len(self.ids), -1), frame(self), frame(other)
        alone = own.merge(theirs[theirs["sure"]].drop_duplicates("digest"), on=["digest", "sure"])
        for pairs in (alone, own.merge(theirs, on=["digest", "id"])):
            found[pairs["row_x"]] = pairs["row_y"]
        return found

    @cached_property
    def _by_key(self) -> np.ndarray:
        rows = np.full(self.keys.max() + 3, -1)  # The last two are for -1 and for higher keys.
        rows[self.keys[self.keys >= 0]] = np.flatnonzero(self.keys >= 0)
        return rows

    def rows_of(self, keys: Any) -> np.ndarray:
        """Each key's row, or -1 if that is gone."""
        return self._by_key[np.minimum(np.array(list(keys), int), len(self._by_key) - 2)]

    def present(self, keys: Any) -> np.ndarray:
        """The rows of those keys that are not gone."""
        return (rows := self.rows_of(keys))[rows >= 0]

    def once(self, rows: np.ndarray, near: bool = False) -> np.ndarray:
        """`rows`, less the copies of earlier ones, and with `near` less their lookalikes too."""
        return rows[~pd.Index((self.near if near else self.copies)[rows]).duplicated()]

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row is one of `rows`, or a copy of one."""
        marked = np.zeros(len(self.copies), bool)
        marked[self.copies[rows]] = True
        return marked[self.copies] & (self.keys >= 0)

    def chances_along(self, ranked: np.ndarray) -> np.ndarray:
        """Rough chances for a new ranking: the run's own, dealt out in the new order."""
        return -np.sort(-self.chances[ranked])

    def asked(self, row: int, how: How, number: int, **more: Any) -> Asked:
        return Asked(key=int(self.keys[row]), id=self.ids[row], how=how, round=number, **more)

    def with_round(self, record: Record, chosen: dict[int, How], **more: Any) -> Record:
        number = record.next_round
        return record.with_events(self.asked(r, how, number, **more) for r, how in chosen.items())

    def decided(self, row: int, decision: Decision, **more: Any) -> Decided:
        key, digest = int(self.keys[row]), f"{self.digests[row]:016x}"
        return Decided(key=key, id=self.ids[row], digest=digest, decision=decision, **more)

    def noted(self, row: int, note: str, reviewer: str) -> Noted:
        return Noted(key=int(self.keys[row]), id=self.ids[row], note=note, reviewer=reviewer)


@dataclass(frozen=True)
class Matrices:
    """The features of every row: dense ones, and for text the weights of its terms."""

    vectors: np.ndarray
    terms: sparse.csr_array | None = None
    is_text: bool = False  # the vectors say nothing but what the text does
