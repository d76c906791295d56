"""What a user could write in scikit-learn. Each tells the labeled positives from all other rows."""

import warnings

import numpy as np
import pandas as pd
import pulearn
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier


def is_text(table) -> bool:
    return bool(table.apply(lambda cells: cells.str.len().mean()).max() > 40)


def on_text(table, labeled, truth):
    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2)
    x = words.fit_transform(table.agg(" ".join, axis=1))
    linear = LogisticRegression(class_weight="balanced").fit(x, labeled)
    with_truth = LinearSVC(class_weight="balanced")
    return {
        "logistic regression": linear.decision_function(x),
        "all labels": cross_val_predict(with_truth, x, truth, method="decision_function"),
    }


def on_table(table, labeled, truth, seed):
    gapped = _numbers(table)
    x, filled = gapped.to_numpy(), gapped.fillna(gapped.median()).fillna(0).to_numpy()
    boosting = HistGradientBoostingClassifier(random_state=seed)
    tamed = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=120,
        max_leaf_nodes=12,
        max_features=0.6,
        l2_regularization=5,
        random_state=seed,
    )
    forest = RandomForestClassifier(200, min_samples_leaf=5, oob_score=True, random_state=seed)
    extra = ExtraTreesClassifier(random_state=seed)
    return {
        "boosting": boosting.fit(x, labeled).decision_function(x),
        "boosting, out of fold": _out_of_fold(tamed, x, labeled),
        "forest": forest.fit(filled, labeled).oob_decision_function_[:, 1],
        "PU bagging": _pu_bagging(filled, labeled, seed),
        "pulearn": _pulearn(filled, labeled, seed),
        "all labels": _out_of_fold(boosting, x, truth) + _out_of_fold(extra, filled, truth),
    }


def _numbers(table):
    def block(cells):
        numbers = pd.to_numeric(cells, errors="coerce")
        mostly = numbers.count() > len(cells) / 2
        return numbers if mostly else pd.get_dummies(cells, prefix=cells.name)

    columns = pd.concat([block(cells) for _, cells in table.items()], axis=1).astype(float)
    return columns.loc[:, columns.nunique() > 1]


def _out_of_fold(model, x, target):
    return cross_val_predict(model, x, target, method="predict_proba")[:, 1]


def _pu_bagging(x, labeled, seed):
    """Mordelet and Vert's: 300 full trees, each on as many other rows as there are positives."""
    generator, votes, voters = np.random.default_rng(seed), np.zeros(len(x)), np.zeros(len(x))
    for _ in range(300):
        seen = labeled.copy()
        seen[generator.choice(np.flatnonzero(~labeled), labeled.sum(), replace=False)] = True
        tree = DecisionTreeClassifier(random_state=generator.integers(2**31))
        votes += tree.fit(x[seen], labeled[seen]).predict(x) * ~seen
        voters += ~seen
    return votes / np.maximum(voters, 1)


def _pulearn(x, labeled, seed):
    forest = RandomForestClassifier(min_samples_leaf=5, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        model = pulearn.ElkanotoPuClassifier(forest, hold_out_ratio=0.2, random_state=seed)
        return model.fit(x, labeled.astype(int)).predict_proba(x)[:, -1]
