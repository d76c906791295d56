"""Half-labeled tables in situations that are drawn at random, from fully labeled ones.

What is drawn here is what the learned prior expects of real tables, so it is wide on purpose.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from draws import as_points, with_near_copies
from scipy.special import expit, logit
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression

from keras_pubn.data.task import MIN_NEGATIVES, MIN_POSITIVES
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

_LEAST_POSITIVES = 30  # in a table, labeled or not


class Population(NamedTuple):
    table: pd.DataFrame  # the columns that the product sees
    points: np.ndarray  # what the people who labeled saw, which may be more
    truth: np.ndarray
    groups: np.ndarray | None


class Situation(NamedTuple):
    rows: np.ndarray  # of the population
    new: np.ndarray  # other rows of it, with the same share of positives
    labels: np.ndarray
    pooled: bool
    mechanism: str


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(max(low, high)))))


def choose(rng, **weights):
    return str(rng.choice(list(weights), p=np.divide([*weights.values()], sum(weights.values()))))


def made_up_table(rng, least_apart=1, most_positive=0.6):
    """Clusters in a few dimensions, from barely apart to cleanly so, and columns of noise."""
    size, width, clusters = 12_000, rng.integers(2, 8), rng.choice([1, 1, 2, 4], 2)
    truth = (rng.random(size) < log_uniform(rng, most_positive / 20, most_positive)).astype(int)
    centers = (
        rng.normal(size=(clusters.sum(), width))
        * log_uniform(rng, least_apart, 9)
        / (2 * width) ** 0.5
    )
    cluster = np.where(truth, clusters[0], 0) + rng.integers(clusters[truth])
    signal = centers[cluster] + rng.normal(size=(size, width))
    cells = np.hstack([signal, rng.normal(size=(size, rng.integers(12)))])
    return pd.DataFrame(cells.round(3)).add_prefix("v").astype(str), truth


def with_other_target(table, truth, rng):
    """One of the columns as the truth, if one can serve. That makes many tables of one."""
    for name in rng.permutation(table.columns)[:5]:
        numbers = pd.to_numeric(table[name], errors="coerce") * rng.choice([-1, 1])
        if numbers.nunique() > 5:
            target = numbers > numbers.quantile(1 - log_uniform(rng, 0.04, 0.6))
        else:
            target = table[name] == rng.choice(table[name].value_counts().index[:5])
        if 0.02 < target.mean() < 0.7:
            return table.drop(columns=name), target.to_numpy(int)
    return table, truth


def population(table, truth, rng) -> Population:
    """The table, perhaps with another target, with few of its columns, or with rows in groups."""
    if table.shape[1] > 4 and rng.random() < 0.35:
        table, truth = with_other_target(table, truth, rng)
    groups = None
    if len(table) > 3000 and rng.random() < 0.08:
        table, groups = with_near_copies(table[:3000], int(rng.integers(1 << 30)))
        table, truth = table.astype(str), truth[groups]
    points = as_points(table)
    if table.shape[1] > 4 and rng.random() < 0.25:
        table = table.sample(max(3, table.shape[1] // 3), axis=1, random_state=rng)
    return Population(table, points, truth, groups)


def situation(people: Population, rng, most: float = 1.0, story: str = "") -> Situation | None:
    """At `most` that share of the rows, with labels, or None if those are too few to train on."""
    rows, new = _some_rows(people, rng, most)
    labeler = _Labeler(people.points[rows], people.truth[rows], rng)
    story = story or choose(rng, found=5, checked=3.2, both=0.9, separate=1.1)
    mechanism = getattr(labeler, story)()
    labels = labeler.labels
    if people.groups is not None and rng.random() < 0.6:  # Whole groups get their label at once.
        _, first, group = np.unique(people.groups[rows], return_index=True, return_inverse=True)
        labels = labels[first][group]
    if story != "separate" and rng.random() < 0.06:  # The latest rows have no labels yet.
        time = labeler.by_a_column() + rng.random(len(rows)) * log_uniform(rng, 1, 10)
        labels[time > np.quantile(time, rng.uniform(0.6, 0.95))] = UNLABELED
    if rng.random() < 0.1:
        wrong = rng.random(len(rows)) < log_uniform(rng, 0.01, 0.08)
        labels = np.where(wrong & (labels != UNLABELED), POSITIVE + NEGATIVE - labels, labels)
    if (labels == NEGATIVE).sum() < MIN_NEGATIVES:
        labels[labels == NEGATIVE] = UNLABELED
    if (labels == POSITIVE).sum() < MIN_POSITIVES or (labels == UNLABELED).sum() < 50:
        return None
    return Situation(rows, new, labels.astype("int8"), story != "separate", mechanism)


def _some_rows(people, rng, most):
    rows = rng.permutation(len(people.truth))
    if people.groups is not None:
        rows = rows[np.argsort(rng.permutation(len(rows))[people.groups[rows]], kind="stable")]
    truth = people.truth[rows]
    if rng.random() < 0.35:  # a rarer class
        kept = max(log_uniform(rng, 0.003, truth.mean()) * len(rows), 2 * _LEAST_POSITIVES)
        rows = rows[(truth == 0) | (rng.random(len(rows)) < kept / truth.sum())]
    enough = np.searchsorted(people.truth[rows].cumsum(), _LEAST_POSITIVES) + 1
    size = max(enough, int(min(log_uniform(rng, 600, 20_000), most * len(rows))))
    return np.sort(rows[:size]), rows[size:][:5000]


class _Labeler:
    """Each story fills in `roles`, and returns the name of its labeling mechanism."""

    def __init__(self, points, truth, rng):
        self.points, self.truth, self.rng = points, truth, rng
        self.labels = np.full(len(truth), UNLABELED, "int8")

    def found(self):
        mechanism = self._find_positives(expit(self.rng.uniform(logit(0.02), logit(0.98))))
        self._find_negatives()
        return mechanism

    def separate(self):
        """The rows that are left over serve as the sample of the population."""
        mechanism = self._find_positives(expit(self.rng.uniform(-3, 2.2)), unevenly=0.15)
        self._find_negatives()
        return mechanism

    def checked(self):
        how = choose(self.rng, rule=3, column=0.7, clusters=2, top=2, random=2.6)
        order = self._in_turn(np.arange(len(self.truth)), how)
        enough = np.searchsorted(self.truth[order].cumsum(), MIN_POSITIVES + 2) + 1
        rows = order[: max(enough, int(log_uniform(self.rng, 0.015, 0.7) * len(order)))]
        self.labels[rows] = np.where(self.truth[rows], POSITIVE, NEGATIVE)
        return {"top": "ruled", "random": "random"}.get(how, "checked")

    def both(self):
        self._find_positives(expit(self.rng.uniform(logit(0.02), logit(0.98))))
        self.checked()
        return "both"

    def _find_positives(self, share, unevenly=0.42):
        how = "random"
        if self.rng.random() < unevenly:
            how = choose(self.rng, rule=4, clusters=2.5, column=2.5, top=0.5)
        order = self._in_turn(np.flatnonzero(self.truth), how)
        self.labels[order[: max(MIN_POSITIVES + 2, int(share * len(order)))]] = POSITIVE
        return "fair" if how == "random" else "uneven"

    def _find_negatives(self):
        how = choose(self.rng, none=5, clusters=5, easy=4, column=4, rule=2, top=0.5, random=1.5)
        if how != "none":
            order = self._in_turn(np.flatnonzero(self.truth == 0), how)
            count = log_uniform(self.rng, 12, min(3000, len(order) / 2.5))
            self.labels[order[: int(count)]] = NEGATIVE

    def _in_turn(self, rows, how):
        """`rows` in the order in which they get a label."""
        rng, urgency = self.rng, np.ones(len(self.truth))
        if how == "top":
            return rows[np.argsort(-self._by_an_old_rule()[rows])]
        if how in ("rule", "easy"):
            ranks = self._by_an_old_rule()
            ranks = ranks if how == "rule" else 1 - ranks
            urgency = ranks ** rng.uniform(1.5, 9) + log_uniform(rng, 0.003, 0.03)
        elif how == "column":
            urgency = np.exp(rng.uniform(1.5, 9) * self.by_a_column())
        elif how == "clusters":
            clustering = KMeans(rng.integers(4, 11), n_init=1, max_iter=20, random_state=0)
            turns = rng.random(10)[clustering.fit_predict(self.points[rows])]
            first = turns <= np.quantile(turns, rng.uniform(0.15, 0.6))
            urgency[rows[first]] = log_uniform(rng, 4, 1000)
        return rows[np.argsort(rng.exponential(1 / urgency[rows]))]

    def by_a_column(self):
        column = self.points[:, self.rng.integers(self.points.shape[1])]
        return pd.Series(column * self.rng.choice([-1, 1])).rank(pct=True).to_numpy()

    def _by_an_old_rule(self):
        """Ranks from 0 to 1, by a linear model that knows some of the columns."""
        width = self.points.shape[1]
        used = self.rng.permutation(width)[: max(2, int(self.rng.uniform(0.15, 0.55) * width))]
        rule = LogisticRegression(tol=1e-3).fit(self.points[:, used], self.truth)
        scores = rule.decision_function(self.points[:, used])
        return pd.Series(scores + 1e-6 * self.rng.random(len(scores))).rank(pct=True).to_numpy()
