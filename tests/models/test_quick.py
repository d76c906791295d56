"""Trees and the linear model on weighted rows, and their cross-fitting, on plain arrays."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from keras_pubn.config import TreeAndLinearConfig
from keras_pubn.data.splits import fold_numbers
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.models.base import rows_of
from keras_pubn.models.candidates import Inputs, candidates
from keras_pubn.models.crossfit import OUTSIDE, CrossFitting
from keras_pubn.models.linear import KeywordLearner, LinearLearner
from keras_pubn.models.weights import Weights, against_rest, pseudo_labels

LEVELS, ROWS = 800, 4000
LEARNERS = candidates(Inputs(["rank"] * 3, level_count=LEVELS), 300, TreeAndLinearConfig())
each_learner = pytest.mark.parametrize("name", LEARNERS)


def features_of(generator):
    # Rounded, so that many values lie close to a threshold.
    vector = generator.normal(size=(ROWS, 3)).round(1).astype("float32")
    # As in the features, levels are numbered through both columns.
    levels = generator.integers([0, LEVELS // 2], [LEVELS // 2, LEVELS], (ROWS, 2), "int32")
    return {"vector": vector, "levels": levels}


def cross_fitting_of(features, labels, clusters=None, rows=ROWS):
    parts = fold_numbers(labels, clusters, 5, np.random.default_rng(0))
    parts[rows:] = OUTSIDE
    return CrossFitting(lambda wanted: rows_of(features, wanted), np.arange(rows), parts, seed=0)


def fitted(name, cross_fitting, weights, nested=False):
    return cross_fitting.fit({name: (LEARNERS[name].learner, lambda _: weights)}, "", nested)[name]


@each_learner
def test_a_category_of_many_levels_is_learned_and_the_graph_agrees(name):
    generator = np.random.default_rng(0)
    features = features_of(generator)
    truth = features["levels"][:, 1] % 4 == 0
    labels = np.where(truth & (generator.random(ROWS) < 0.5), POSITIVE, UNLABELED)
    new = np.arange(3500, ROWS)
    model = fitted(name, cross_fitting_of(features, labels, rows=3500), against_rest(labels[:3500]))
    # The peer counts each level's labeled positives, and knows which column matters.
    counted = np.bincount(features["levels"][:3500, 1], labels[:3500] == POSITIVE, LEVELS)
    peer = roc_auc_score(truth[new], counted[features["levels"][new, 1]])
    assert roc_auc_score(truth[new], model.logits(new)) > peer - 0.03
    served = model.as_layer()({k: tf.constant(v[new]) for k, v in features.items()})
    if name in ("forest", "bagging"):  # Half of their trees are saved: see test_layers.py.
        assert roc_auc_score(truth[new], served) > peer - 0.03
    else:
        np.testing.assert_allclose(served, model.joint_logits(new), atol=1e-4)


@each_learner
def test_no_score_comes_from_a_model_that_saw_the_row_or_its_copy(name):
    generator = np.random.default_rng(1)
    clusters = np.arange(ROWS) // 4
    features = {key: rows[clusters] for key, rows in features_of(generator).items()}
    labels = np.where(generator.random(ROWS)[clusters] < 0.1, POSITIVE, UNLABELED)

    def area(clusters):
        model = fitted(name, cross_fitting_of(features, labels, clusters), against_rest(labels))
        return roc_auc_score(labels == POSITIVE, model.logits(np.arange(ROWS)))

    assert area(clusters) < 0.57 < 0.8 < area(None)


def test_nested_scores_know_nothing_of_the_part_that_they_teach():
    features, rows = features_of(np.random.default_rng(3)), np.arange(ROWS)
    labels = np.where(features["vector"][:, 0] > 1.2, POSITIVE, UNLABELED)
    cross_fitting = cross_fitting_of(features, labels)
    changed = np.where(cross_fitting.fold_of == 2, labels[::-1], labels)
    one, other = (fitted("linear", cross_fitting, against_rest(r), True) for r in (labels, changed))
    np.testing.assert_array_equal(one.logits(rows, without=2), other.logits(rows, without=2))
    assert not np.allclose(one.logits(rows, without=1), other.logits(rows, without=1))


@each_learner
def test_folds_side_by_side_give_what_folds_in_turn_give(name, monkeypatch):
    features = features_of(np.random.default_rng(2))
    labels = np.where(features["vector"][:, 0] > 1.2, POSITIVE, UNLABELED)

    def held_out(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        return fitted(name, cross_fitting_of(features, labels), against_rest(labels)).sample_scores

    np.testing.assert_array_equal(held_out("1"), held_out("2"))


@each_learner
def test_a_learner_follows_the_weights_alone(name):
    features = features_of(np.random.default_rng(4))
    x = features["vector"][:, 0]
    chances = 1 / (1 + np.exp(-2 * x))
    for sign, weights in ((1, (chances, 1 - chances)), (-1, (1 - chances, chances))):
        model = LEARNERS[name].learner.fit(features, Weights(*weights), seed=0)
        assert sign * np.corrcoef(model.scores(features), x)[0, 1] > 0.9


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(0, 1)), min_size=1))
def test_pseudo_labels_keeps_labels_and_never_outweighs_them(rows):
    labels, chances = map(np.array, zip(*rows, strict=True))
    up, down = pseudo_labels(labels, chances)
    assert (up >= 0).all() and (down >= 0).all()
    assert (up[labels == POSITIVE] == 1).all() and not down[labels == POSITIVE].any()
    assert (down[labels == NEGATIVE] == 1).all() and not up[labels == NEGATIVE].any()
    assert up[labels == UNLABELED].sum() <= 0.3 * (labels == POSITIVE).sum() + 1e-9


@pytest.mark.parametrize(("probability", "in_all"), [(0.01, 1), (0.5, 3)])
def test_pseudo_positives_count_in_full_up_to_three_tenths_of_the_labels(probability, in_all):
    labels = np.repeat([POSITIVE, UNLABELED], [10, 100])
    up, down = pseudo_labels(labels, np.full(110, probability))
    assert up[10:].sum() == pytest.approx(in_all)
    assert down[10:] == pytest.approx(1 - probability)


@pytest.mark.parametrize("seed", range(3))
def test_a_common_word_is_found_among_the_rare_words_of_long_texts(seed):
    generator = np.random.default_rng(seed)
    terms = np.stack([1 + generator.choice(5000, 100, replace=False) for _ in range(1000)])
    weights, truth = np.full(terms.shape, 0.1, "float32"), np.arange(1000) % 5 == 0
    terms[truth, 0], weights[truth, 0] = 0, 0.02  # TF-IDF gives a common word little weight
    features = {"vector": np.zeros((1000, 1), "float32"), "terms": terms, "weights": weights}
    labels = np.where(truth & (np.arange(1000) < 300), POSITIVE, UNLABELED)

    def area(kind):
        learner, blank = kind(np.ones(1, "float32"), 5001, 0, 0.15), labels == UNLABELED
        scores = learner.fit(features, against_rest(labels), seed).scores(features)
        return roc_auc_score(truth[blank], scores[blank])

    assert area(LinearLearner) < 0.9 < 0.99 < area(KeywordLearner)
