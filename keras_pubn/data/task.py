"""What training receives, and the true labels that it does not."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from keras_pubn.data.labels import count_labels
from keras_pubn.data.schema import Schema, Source
from keras_pubn.data.splits import Fold, make_folds, make_timed_fold, worth_of
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED, EffectiveSize, Groups

MIN_POSITIVES = 10
MIN_UNLABELED = 10
MIN_NEGATIVES = 5


def check_counts(counts: dict[str, int]) -> None:
    if not counts["positive"]:
        raise PUbNError(
            "There are no positive rows. Label some as positive, or name their label with "
            "--positive-label."
        )
    if not counts["unlabeled"]:
        raise PUbNError(
            "There are no unlabeled rows. Leave the label blank where it is unknown, or name "
            "that label with --unlabeled-label. If every row has a true label, an ordinary "
            "classifier is the better tool."
        )
    least = {"positive": MIN_POSITIVES, "unlabeled": MIN_UNLABELED, "negative": MIN_NEGATIVES}
    for label, needed in least.items():
        if 0 < counts[label] < needed:
            mend = "Add more" + (", or leave them unlabeled" if label == "negative" else "")
            raise PUbNError(
                f"Only {counts[label]} {label} rows: too few to both train and validate on. "
                f"At least {needed} are needed. {mend}."
            )


@dataclass(frozen=True)
class Task:
    """Numbered rows and their groups. There is no place in it for a true label."""

    schema: Schema
    source: Source
    size: int
    groups: Groups
    undecided: np.ndarray  # the rows to rank
    pooled: bool
    findings: Findings = ()
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, "int8"))
    fixed_fold: Fold | None = None  # where a protocol prescribes the split
    known_shares: dict[str, float] = field(default_factory=dict)  # and gives "prior" and "rho"
    clusters: np.ndarray | None = None  # a number for each row; rows that share one stay together
    copies: np.ndarray | None = None  # the same for copies and near-copies alone
    times: np.ndarray | None = None  # a number for each row that rises with time
    values: np.ndarray | None = None  # what each row is worth if it is positive
    levels: pd.Categorical | None = None  # each row's part of the table, to be counted apart
    # Each row's role as decided because a model asked. Such rows are no fair sample, so they
    # train the ranking, and stay unlabeled in `roles` and `groups`.
    answers: np.ndarray | None = None
    at_random: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # rows so answered
    by_liking: np.ndarray | None = None  # whether a row's answer is no evidence for the count
    later: np.ndarray | None = None  # whether a row joined after the last answer

    @classmethod
    def from_labels(
        cls, schema: Schema, source: Source, labels: np.ndarray, pooled: bool, findings: Findings
    ) -> "Task":
        check_counts(count_labels(labels))
        return cls.with_any_labels(schema, source, labels, pooled, findings)

    @classmethod
    def with_any_labels(
        cls, schema: Schema, source: Source, labels: np.ndarray, pooled: bool, findings: Findings
    ) -> "Task":
        """To look at or to review. It may have too few to train on."""
        rows = np.arange(len(labels), dtype="int32")
        groups, undecided = Groups.of(rows, labels, pooled), rows[labels == UNLABELED]
        return cls(schema, source, len(labels), groups, undecided, pooled, findings, labels)

    def with_answers(self, answers: np.ndarray) -> "Task":
        """`answers` has a role for every row. The rows that it decides are no longer blank."""
        if self.answers is not None:
            answers = np.where(answers == UNLABELED, self.answers, answers)
        return replace(
            self, answers=answers, undecided=self.undecided[answers[self.undecided] == UNLABELED]
        )

    @property
    def counts(self) -> dict[str, int]:
        positive, negative, _ = map(len, self.groups)
        return {"positive": positive, "negative": negative, "unlabeled": len(self.undecided)}

    @property
    def sampling(self) -> str:
        return "pooled" if self.pooled else "separate"

    def labeled_shares(self) -> tuple[float, float]:
        """The least that π and ρ can be: in one table, the shares of rows labeled so."""
        positive, negative, population = map(len, self.groups)
        return (positive / population, negative / population) if self.pooled else (0.0, 0.0)

    def hidden_share(self, share: float, label: int = POSITIVE) -> float:
        """From π or ρ to the kind's share of the rows that came without a label."""
        labeled = self.labeled_shares()
        return float(np.clip((share - labeled[label]) / (1 - sum(labeled)), 1e-6, 0.99))

    def blank_to_population(self, prior: float) -> float:
        """What to add to a blank row's logit for that of any row, which may be a labeled one."""
        return -float(np.log1p(-min(self.labeled_shares()[POSITIVE] / prior, 0.99)))

    def without_labeled(self, population: np.ndarray) -> np.ndarray:
        """Of a sample of U, the rows that came without a label."""
        return population[self.labels[population] == UNLABELED] if self.pooled else population

    @property
    def listed(self) -> np.ndarray:
        """The rows to rank, and those of them that have been answered since."""
        if self.answers is None:
            return self.undecided
        answered = (self.labels == UNLABELED) & (self.answers != UNLABELED)
        return np.union1d(self.undecided, np.flatnonzero(answered))

    @property
    def found(self) -> np.ndarray:
        """The rows that were answered as positive."""
        return (
            self.undecided[:0] if self.answers is None else np.flatnonzero(self.answers == POSITIVE)
        )

    def answered(self, labels: np.ndarray) -> np.ndarray:
        """Every row's role, with the answered rows as labeled."""
        return (
            labels if self.answers is None else np.where(labels == UNLABELED, self.answers, labels)
        )

    def with_answered(self, rows: Groups) -> Groups:
        """Training rows in which the answered ones count as labeled."""
        if self.answers is None:
            return rows
        decided = self.answers[rows.unlabeled]
        positive, negative = (
            np.union1d(rows[label], rows.unlabeled[decided == label])
            for label in (POSITIVE, NEGATIVE)
        )
        return Groups(positive, negative, rows.unlabeled)

    def worth(self, labeled: np.ndarray, unlabeled: np.ndarray) -> EffectiveSize:
        return EffectiveSize(worth_of(labeled, self.clusters), worth_of(unlabeled, self.clusters))

    def folds(self, count: int, seed: int, common_holdout: bool) -> list[Fold]:
        if self.fixed_fold:
            return [self.fixed_fold] * count
        return make_folds(self.labels, self.pooled, count, seed, common_holdout, self.clusters)

    def timed_fold(self, seed: int) -> Fold | None:
        """The latest rows held out from earlier ones, if there are times and the labels allow."""
        if self.times is None:
            return None
        return make_timed_fold(self.labels, self.pooled, self.times, seed, self.clusters)


@dataclass(frozen=True)
class TestSet:
    source: Source
    is_positive: np.ndarray
