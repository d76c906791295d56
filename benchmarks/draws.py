"""Half-labeled draws of fully labeled tables, whose true label is the column `y`."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import TfidfVectorizer

from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

STARTS = ("fair", "obvious", "some_kinds")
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


def first_labels(points, truth, start, seed):
    """Roles: 35% of the positives and some kinds of negative, at most 300 of each."""
    generator, roles = np.random.default_rng(seed), np.full(len(truth), UNLABELED, "int8")

    def of_some_kinds(rows, share):
        kinds = KMeans(_KINDS, n_init=1, random_state=seed).fit_predict(points[rows])
        turns = generator.permutation(_KINDS)[kinds]
        return rows[turns <= np.quantile(turns, share, method="higher")]

    easy = generator.permutation(of_some_kinds(np.flatnonzero(truth == 0), 0.25))
    roles[easy[: min(_MOST_LABELS, len(easy) // 2)]] = NEGATIVE
    rows, weights = np.flatnonzero(truth), None
    count = min(_MOST_LABELS, int(0.35 * len(rows)))
    if start == "some_kinds":
        rows = of_some_kinds(rows, 0.5)
    if start == "obvious":
        forest = ExtraTreesRegressor(
            50, min_samples_leaf=5, max_features="sqrt", bootstrap=True, oob_score=True
        )
        plain = forest.set_params(random_state=seed).fit(points, truth).oob_prediction_[rows]
        weights = pd.Series(plain).rank() ** 2
        weights /= weights.sum()
    roles[generator.choice(rows, count, replace=False, p=weights)] = POSITIVE
    return roles


def half_labeled(folder: Path, name: str, seed: int):
    """At most 8,000 rows with fair positives: the table, its roles and its truth."""
    table, truth = (part[:8000] for part in read_table(folder, name, seed))
    return table, first_labels(as_points(table), truth, "fair", seed), truth


def write_task(path: Path, table, roles) -> None:
    labels = np.array(["positive", "negative", ""])[roles]
    table.assign(label=labels).rename_axis("id").to_csv(path)
