"""`Task`: the rows and labels that training receives. It has no place for a true label.

π is the share of positives in the population, and ρ the share of it that bN stands for.
P, bN and U are defined in `keras_pubn.groups`.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from keras_pubn.data import splits
from keras_pubn.data.labels import count_labels
from keras_pubn.data.schema import Schema, Source
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED, EffectiveSize, Groups

MIN_POSITIVES = 10
MIN_UNLABELED = 10
MIN_NEGATIVES = 5


def check_counts(counts: dict[str, int]) -> None:
    """Raise a `PUbNError` unless there are enough rows of each label to train on."""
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
            mend = "Add more, or leave them unlabeled" if label == "negative" else "Add more"
            raise PUbNError(
                f"Only {counts[label]} {label} rows: too few to both train and validate on. "
                f"At least {needed} are needed. {mend}."
            )


@dataclass(frozen=True)
class Task:
    """A data set to train on. Its rows are numbered from 0, and stay in their files.

    An *answer* is a label that a row got because a model ranked it high, in a review or under
    `--asked`. Answered rows are a biased sample, so they train the ranking, but stay unlabeled in
    `labels` and `groups`, from which the estimates are made.

    Attributes:
        schema: The inputs that a model gets from each row.
        source: Reads the rows.
        size: The number of rows.
        groups: The row numbers of P, bN and U.
        undecided: The numbers of the rows to rank, which have neither a label nor an answer.
        pooled: Whether the sampling is pooled, so that U also holds the labeled rows.
        findings: Warnings and notices from reading the data.
        labels: Each row's label. It is empty where `fixed_fold` is given.
        fixed_fold: The split, where the paper's protocol prescribes it.
        known_shares: π and ρ under the keys "prior" and "rho", where that protocol gives them.
        clusters: A number for each row. Rows that share one stay on one side of every split.
        copies: A number for each row, which copies and near-copies share.
        times: From `--time`, a number for each row that rises with time, or NaN if it has none.
        values: From `--value`, what each row is worth if it is positive.
        segments: From `--by`, each row's segment, such as its region. Each gets its own count.
        answers: Each row's answer as a label, which is UNLABELED if it has none.
        random_rows: The numbers of the rows that were drawn at random to be answered.
        hand_picked: For each row, whether it was picked by hand or by something other than the
            scores. Its answer then says nothing of how many positives are left.
        added_later: For each row, whether it was added after the last answer was given.
    """

    schema: Schema
    source: Source
    size: int
    groups: Groups
    undecided: np.ndarray
    pooled: bool
    findings: Findings = ()
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, "int8"))
    fixed_fold: splits.Fold | None = None
    known_shares: dict[str, float] = field(default_factory=dict)
    clusters: np.ndarray | None = None
    copies: np.ndarray | None = None
    times: np.ndarray | None = None
    values: np.ndarray | None = None
    segments: pd.Categorical | None = None
    answers: np.ndarray | None = None
    random_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    hand_picked: np.ndarray | None = None
    added_later: np.ndarray | None = None

    @classmethod
    def from_labels(
        cls, schema: Schema, source: Source, labels: np.ndarray, pooled: bool, findings: Findings
    ) -> "Task":
        """Make a task from each row's label, or raise if there are too few to train on."""
        check_counts(count_labels(labels))
        return cls.with_any_labels(schema, source, labels, pooled, findings)

    @classmethod
    def with_any_labels(
        cls, schema: Schema, source: Source, labels: np.ndarray, pooled: bool, findings: Findings
    ) -> "Task":
        """Make a task to inspect or to review, which may have too few labels to train on."""
        rows = np.arange(len(labels), dtype="int32")
        groups, undecided = Groups.of(rows, labels, pooled), rows[labels == UNLABELED]
        return cls(schema, source, len(labels), groups, undecided, pooled, findings, labels)

    def with_answers(self, answers: np.ndarray) -> "Task":
        """Return the task with more answers, given as a label for every row."""
        answers = self.labels_with_answers(answers)
        undecided = self.undecided[answers[self.undecided] == UNLABELED]
        return replace(self, answers=answers, undecided=undecided)

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of positive, negative and undecided rows, by the label's name."""
        positive, negative, _ = map(len, self.groups)
        return {"positive": positive, "negative": negative, "unlabeled": len(self.undecided)}

    @property
    def sampling(self) -> str:
        """Either "pooled" or "separate"."""
        return "pooled" if self.pooled else "separate"

    def labeled_shares(self) -> tuple[float, float]:
        """Return the shares of U that are labeled positive and negative: lower bounds on π, ρ."""
        positive, negative, population = map(len, self.groups)
        return (positive / population, negative / population) if self.pooled else (0.0, 0.0)

    def unlabeled_share_of(self, share: float, label: int = POSITIVE) -> float:
        """Convert π, or ρ if `label` is NEGATIVE, into a share of the unlabeled rows."""
        labeled = self.labeled_shares()
        return float(np.clip((share - labeled[label]) / (1 - sum(labeled)), 1e-6, 0.99))

    def population_logit_offset(self, prior: float) -> float:
        """Return −log(1 − c), where c is the share of the positives that are labeled.

        Added to an unlabeled row's logit, it gives that of a row of the population.
        """
        return -float(np.log1p(-min(self.labeled_shares()[POSITIVE] / prior, 0.99)))

    def without_labeled(self, population: np.ndarray) -> np.ndarray:
        """Return the unlabeled ones among some row numbers of U."""
        return population[self.labels[population] == UNLABELED] if self.pooled else population

    @property
    def unlabeled_rows(self) -> np.ndarray:
        """The numbers of the unlabeled rows, whether they are undecided or answered."""
        return self.undecided if self.answers is None else np.flatnonzero(self.labels == UNLABELED)

    @property
    def answered_positive(self) -> np.ndarray:
        """The numbers of the rows that were answered as positive."""
        if self.answers is None:
            return np.empty(0, int)
        return np.flatnonzero(self.answers == POSITIVE)

    def labels_with_answers(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels`, which has one for every row, with answers in place of UNLABELED."""
        if self.answers is None:
            return labels
        return np.where(labels == UNLABELED, self.answers, labels)

    def groups_with_answers(self, rows: Groups) -> Groups:
        """Return training rows in which the answered rows of U are also in P or bN."""
        if self.answers is None:
            return rows
        answers = self.answers[rows.unlabeled]
        positive = np.union1d(rows.positive, rows.unlabeled[answers == POSITIVE])
        negative = np.union1d(rows.negative, rows.unlabeled[answers == NEGATIVE])
        return Groups(positive, negative, rows.unlabeled)

    def effective_size(self, labeled: np.ndarray, unlabeled: np.ndarray) -> EffectiveSize:
        """Return the effective sample size per row of two sets of rows.

        It is Kish's (1965, "Survey Sampling"), taking the rows of a cluster as fully correlated.
        """

        def per_row(rows: np.ndarray) -> float:
            if self.clusters is None or not len(rows):
                return 1.0
            return len(rows) / float((np.unique_counts(self.clusters[rows]).counts ** 2).sum())

        return EffectiveSize(per_row(labeled), per_row(unlabeled))

    def folds(self, count: int, seed: int, common_holdout: bool) -> list[splits.Fold]:
        """Return `count` folds: the prescribed one, or else those of `splits.make_folds`."""
        if self.fixed_fold:
            return [self.fixed_fold] * count
        labels, clusters = self.labels, self.clusters
        return splits.make_folds(labels, self.pooled, count, seed, common_holdout, clusters)

    def timed_fold(self, seed: int) -> splits.Fold | None:
        """Return a fold that holds out the latest rows, if there are times and labels enough."""
        if self.times is None:
            return None
        return splits.make_timed_fold(self.labels, self.pooled, self.times, seed, self.clusters)


@dataclass(frozen=True)
class TestSet:
    """Rows with true labels, which are only ever used to evaluate a trained model."""

    source: Source
    is_positive: np.ndarray
