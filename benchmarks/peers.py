"""What a user could write in ten lines: LightGBM with extra trees, or a linear model on text."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

NAMES = ("P against the rest", "P against N")


def is_text(table) -> bool:
    return bool(table.apply(lambda cells: cells.astype("str").str.len().mean()).max() > 40)


def both(table, labels, seed):
    """Scores of all rows, the first out of fold. Without negatives, that stands for both."""
    x, models = _on_text(table) if is_text(table) else _on_table(table, seed)
    labeled, folds = labels != UNLABELED, StratifiedKFold(5, shuffle=True, random_state=seed)
    y = labels == POSITIVE
    rest = _mean(
        cross_val_predict(model, x, y, cv=folds, method="predict_proba") for model in models
    )
    if NEGATIVE not in labels:
        return dict.fromkeys(NAMES, rest)
    between = _mean(model.fit(x[labeled], y[labeled]).predict_proba(x) for model in models)
    return dict(zip(NAMES, (rest, between), strict=True))


def _mean(probabilities):
    return np.mean([logit(one[:, 1].clip(1e-4, 1 - 1e-4)) for one in probabilities], axis=0)


def _on_text(table):
    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2)
    x = words.fit_transform(table.agg(" ".join, axis=1))
    return x, [LogisticRegression(class_weight="balanced", solver="liblinear")]


def _on_table(table, seed):
    def block(cells):
        numbers = pd.to_numeric(cells, errors="coerce")
        mostly = numbers.count() > len(cells) / 2
        return numbers if mostly else pd.get_dummies(cells, prefix=cells.name)

    x = pd.concat([block(cells) for _, cells in table.items()], axis=1).astype(float)
    boosting = LGBMClassifier(learning_rate=0.06, num_leaves=12, max_bin=63, n_jobs=1, verbose=-1)
    boosting.set_params(colsample_bytree=0.6, reg_lambda=5)
    models = [boosting, ExtraTreesClassifier(50, min_samples_leaf=3)]
    return x.fillna(x.median()).to_numpy(), [m.set_params(random_state=seed) for m in models]
