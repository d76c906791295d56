"""`PUbNClassifier` among scikit-learn's tools."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from samples import SETTINGS, leads, messages, pooled
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from keras_pubn import PUbNClassifier, PUbNError

X, Y, TRUTH = pooled()
pytestmark = pytest.mark.filterwarnings("ignore:few_positives")


def quick(**options):
    return PUbNClassifier(settings=SETTINGS, random_state=0, **options)


def test_it_is_the_commands_model(pubn, table_run):
    table = leads(1500)
    settings = SETTINGS | {"folds": 2, "epochs": 8}
    x = table.drop(columns=["id", "status", "truth"])
    model = PUbNClassifier(settings=settings, random_state=0).fit(x, table.status)
    pubn("predict", table_run / "run", table_run / "leads.csv", "--out", "scores.csv")
    probabilities = model.predict_proba(x[x.columns[::-1]])
    np.testing.assert_allclose(probabilities[:, 1], pd.read_csv("scores.csv").probability, 0, 1e-5)
    np.testing.assert_array_equal(model.predict(x), probabilities.argmax(axis=1))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(x), probabilities)
    assert len(model.networks_) == len(model.sigma_networks_) == 2
    new = leads(4000, seed=1)
    assert model.score(new, new.status) == pytest.approx(model.score(new, new.truth), abs=0.05)
    with pytest.raises(PUbNError, match="lacks the column"):
        model.predict(x.drop(columns="city"))


def test_grid_search_needs_no_true_labels():
    assert is_classifier(clone(quick()))
    search = GridSearchCV(quick(prior=np.float64(0.3)), {"method": ["pn", "nnpu"]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"method": "nnpu"}
    assert search.score(X, TRUTH) > 0.92


def test_texts_go_in_raw_or_through_a_pipeline():
    texts, y, truth = messages()
    for model in (quick(), make_pipeline(TfidfVectorizer(), quick())):
        assert model.fit(texts, y).score(texts, truth) > 0.95


def test_wide_sparse_rows_without_negatives():
    noise = sparse.random_array((len(X), 5000), density=0.001, rng=0)
    x = sparse.hstack([sparse.csr_array(np.eye(2)[TRUTH.astype(int)]), noise]).tocsr()
    model = quick().fit(x, np.where(Y == 1, 1.0, np.nan))
    assert model.rho_ == 0 and model.prior_ == pytest.approx(0.3, abs=0.05)
    assert model.score(x, TRUTH) > 0.95
    np.testing.assert_allclose(
        model.predict_proba(x[:50].toarray()), model.predict_proba(x[:50]), atol=1e-6
    )


def test_an_own_network_is_copied_and_trained():
    own = keras.Sequential(
        [keras.Input((2,)), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)]
    )
    before = own(X).numpy()
    model = clone(quick(network=own, prior=0.3)).fit(X, Y)
    assert pickle.loads(pickle.dumps(model)).score(X, TRUTH) > 0.9
    np.testing.assert_array_equal(own(X), before)


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (TRUTH.astype(int), r"np.where\(y == 0, -1, y\)"),
        (np.where(Y == 0, np.nan, Y), "both -1 and missing"),
        (Y + 1, "Unknown label type"),
    ],
)
def test_unclear_labels_say_how_to_convert(y, words):
    with pytest.raises(ValueError, match=words):
        quick().fit(X, pd.Series(y))
