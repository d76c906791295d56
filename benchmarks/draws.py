"""Half-labeled draws of fully labeled tables, whose true label is the column `y`."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from keras_pubn.data.task import MIN_NEGATIVES
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

STARTS = ("fair", "obvious", "some_kinds")
FOUND, CHECKED = (*STARTS, "near_misses"), ("random", "worked", "segment", "top")
WAYS = FOUND + CHECKED
_MOST_LABELS, _KINDS = 300, 8


def read_table(folder: Path, name: str, seed: int):
    """The rows in a random order, and their truth."""
    table = pd.read_csv(folder / f"{name}.csv.gz", dtype=str, keep_default_na=False)
    table = table.sample(frac=1, random_state=seed, ignore_index=True)
    return table.drop(columns="y"), table["y"].astype(int).to_numpy()


def as_points(table):
    """Numbers to tell kinds of row apart by, made without the product."""

    def block(cells):
        numbers = pd.to_numeric(cells, errors="coerce")
        if numbers.count() > len(cells) / 2:
            return 3 * numbers.rank(pct=True).fillna(0.5).to_frame()
        if cells.str.len().mean() <= 40:
            return pd.get_dummies(cells).filter(cells.value_counts().index[:20]).astype(float)
        words = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(cells)
        return 5 * TruncatedSVD(40, random_state=0).fit_transform(words)

    return np.hstack([block(cells) for _, cells in table.items()])


def first_labels(points, truth, way, seed):
    """A role for each row, in one of the `WAYS`."""
    generator, labels = np.random.default_rng(seed), np.full(len(truth), UNLABELED, "int8")

    def of_some_kinds(rows, share):
        kinds = KMeans(_KINDS, n_init=1, random_state=seed).fit_predict(points[rows])
        turns = generator.permutation(_KINDS)[kinds]
        return rows[turns <= np.quantile(turns, share, method="higher")]

    def by_old_rule():
        """Ranks from 0 to 1, by a linear model that knows a third of the features."""
        known = generator.permutation(points, axis=1)[:, : max(2, points.shape[1] // 3)]
        rule = LogisticRegression(max_iter=300).fit(known, truth).decision_function(known)
        return pd.Series(rule).rank(method="first", pct=True).to_numpy()

    if way in CHECKED:
        rows, urgency = np.arange(len(truth)), np.ones(len(truth))
        if way == "segment":
            urgency[of_some_kinds(rows, 0.3)] = 30
        elif way == "worked":
            urgency = by_old_rule() ** 6 + 0.01
        turns = -by_old_rule() if way == "top" else generator.exponential(1 / urgency)
        checked = _worked_through(np.argsort(turns), truth)
        labels[checked] = np.where(truth[checked], POSITIVE, NEGATIVE)
        too_few = (labels == NEGATIVE).sum() < MIN_NEGATIVES
        return np.where(too_few & (labels == NEGATIVE), UNLABELED, labels).astype("int8")

    others = np.flatnonzero(truth == 0)
    if way == "near_misses":
        easy = others[np.argsort(by_old_rule()[others])[-len(others) // 5 :]]
    else:
        easy = others if way == "random_negatives" else of_some_kinds(others, 0.25)
    labels[generator.permutation(easy)[: min(_MOST_LABELS, len(easy) // 2)]] = NEGATIVE
    rows, weights = np.flatnonzero(truth), None
    count = min(_MOST_LABELS, int(0.35 * len(rows)))
    if way == "some_kinds":
        rows = of_some_kinds(rows, 0.5)
    if way == "obvious":
        forest = ExtraTreesRegressor(
            50, min_samples_leaf=5, max_features="sqrt", bootstrap=True, oob_score=True
        )
        plain = forest.set_params(random_state=seed).fit(points, truth).oob_prediction_[rows]
        weights = pd.Series(plain).rank() ** 2
        weights /= weights.sum()
    labels[generator.choice(rows, count, replace=False, p=weights)] = POSITIVE
    return labels


def _worked_through(order, truth):
    """600 rows or a fifth of all, but on to 20 positives and never past half of them."""
    found, half = truth[order].cumsum(), truth.sum() / 2
    planned = min(2 * _MOST_LABELS, len(order) // 5, (found < half).sum())
    return order[: max(planned, (found < min(20, half)).sum() + 1)]


def half_labeled(folder: Path, name: str, seed: int, way: str = "fair"):
    """At most 8,000 rows: the table, its roles and its truth."""
    table, truth = (part[:8000] for part in read_table(folder, name, seed))
    return table, first_labels(as_points(table), truth, way, seed), truth


def with_near_copies(table, seed: int):
    """Every row four times, with a little noise in its numbers, and each new row's origin."""
    generator = np.random.default_rng(seed)
    origin = generator.permutation(4 * len(table)) // 4
    table = table.iloc[origin].reset_index(drop=True)
    for column, cells in table.items():
        numbers = pd.to_numeric(cells, errors="coerce")
        if numbers.nunique() > 20:
            table[column] = numbers + generator.normal(0, 0.01 * numbers.std(), len(numbers))
    return table, origin


def with_stakes(table, seed: int):
    """With a skewed `amount` that says nothing of the truth, and four clusters as a `region`."""
    amount = np.random.default_rng(seed).lognormal(5, 1.5, len(table)).round(2)
    region = KMeans(4, n_init=1, random_state=seed).fit_predict(as_points(table))
    return table.assign(amount=amount, region=[f"r{number}" for number in region])


def with_flips(labels, seed: int):
    """One label in twenty is the other one."""
    flipped = (np.random.default_rng(seed).random(len(labels)) < 0.05) & (labels != UNLABELED)
    return np.where(flipped & (NEGATIVE in labels), POSITIVE + NEGATIVE - labels, labels)


def write_task(path: Path, table, labels) -> None:
    words = np.array(["positive", "negative", ""])[labels]
    table.assign(label=words).rename_axis("id").to_csv(path)
