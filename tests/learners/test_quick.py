"""Trees and the linear model, on plain arrays."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.learners.quick.base import Lesson
from keras_pubn.learners.quick.linear import LinearLearner
from keras_pubn.learners.quick.trees import TreeLearner
from keras_pubn.pipeline.crossing import Crossing
from keras_pubn.progress import Progress
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

LEVELS, ROWS = 400, 4000
LEARNERS = [
    TreeLearner(np.arange(3), LEVELS, on_embeddings=False, tree_scale=0.4),
    LinearLearner(np.full(3, 0.15, "float32"), 0, LEVELS),
]
each_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.name)


def features_of(generator):
    # Rounded, so that many values lie close to a threshold.
    vector = generator.normal(size=(ROWS, 3)).round(1).astype("float32")
    return {"vector": vector, "levels": generator.integers(0, LEVELS, (ROWS, 2), "int32")}


def rankings(learner, features, roles, share, clusters=None, rows=ROWS):
    store = FeatureStore(layout_of(features), ROWS, 64)
    store.append(features)
    crossing = Crossing(store, np.arange(rows), roles, clusters, seed=0, rounds=1)
    first = crossing.first_step(learner, Progress())
    return crossing.second_step(learner, first, share, Progress())


@each_learner
def test_a_category_of_many_levels_is_learned_and_the_graph_agrees(learner):
    generator = np.random.default_rng(0)
    features = features_of(generator)
    truth = features["levels"][:, 1] % 4 == 0
    roles = np.where(truth & (generator.random(ROWS) < 0.5), POSITIVE, UNLABELED)
    new = np.arange(3500, ROWS)
    for ranking in rankings(learner, features, roles, 0.14, rows=3500):
        least = 0.9 if learner.name == "trees" else 0.85
        assert roc_auc_score(truth[new], ranking.logits(new)) > least
        served = ranking.as_layer()({k: tf.constant(v[new]) for k, v in features.items()})
        np.testing.assert_allclose(served, ranking.logits(new), atol=1e-4)


@each_learner
def test_no_score_comes_from_a_model_that_saw_the_row_or_its_copy(learner):
    generator = np.random.default_rng(1)
    clusters = np.arange(ROWS) // 4
    features = {name: rows[clusters] for name, rows in features_of(generator).items()}
    roles = np.where(generator.random(ROWS)[clusters] < 0.1, POSITIVE, UNLABELED)

    def area(clusters):
        found = rankings(learner, features, roles, 0.1, clusters)
        return max(roc_auc_score(roles == POSITIVE, ranking.held_out) for ranking in found)

    assert area(clusters) < 0.57 < 0.8 < area(None)


@each_learner
def test_folds_side_by_side_give_what_folds_in_turn_give(learner, monkeypatch):
    features = features_of(np.random.default_rng(2))
    roles = np.where(features["vector"][:, 0] > 1.2, POSITIVE, UNLABELED)

    def held_out(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        return [ranking.held_out for ranking in rankings(learner, features, roles, 0.1)]

    np.testing.assert_array_equal(held_out("1"), held_out("2"))


@pytest.mark.parametrize("seed", range(3))
def test_a_common_word_is_found_among_the_rare_words_of_long_texts(seed):
    generator = np.random.default_rng(seed)
    terms = np.stack([1 + generator.choice(5000, 100, replace=False) for _ in range(1000)])
    weights, truth = np.full(terms.shape, 0.1, "float32"), np.arange(1000) % 5 == 0
    terms[truth, 0], weights[truth, 0] = 0, 0.02  # TF-IDF gives a common word little weight
    features = {"vector": np.zeros((1000, 1), "float32"), "terms": terms, "weights": weights}
    roles = np.where(truth & (np.arange(1000) < 300), POSITIVE, UNLABELED)
    learner = LinearLearner(np.ones(1, "float32"), 5001, 0, tries_keywords=True)
    lesson = Lesson(features, roles, seed)
    models = learner.second_step(lesson, learner.first_step(lesson).guide, hidden=140)
    blank = roles == UNLABELED
    area = {k: roc_auc_score(truth[blank], m.scores(features)[blank]) for k, m in models.items()}
    assert area["linear"] < 0.9 < 0.99 < area["keywords"]


def test_labeled_negatives_keep_their_likes_down():
    generator = np.random.default_rng(2)
    features = features_of(generator)
    x, lots = features["vector"], generator.random(ROWS)
    truth = x[:, 0] + generator.normal(0, 0.5, ROWS) > 0.5
    hard = ~truth & (x[:, 0] > 0)
    roles = np.where(truth & (lots < 0.2), POSITIVE, UNLABELED)
    with_negatives = np.where(hard & (lots < 0.7), NEGATIVE, roles)
    unlabeled = hard & (lots >= 0.7)
    without, given = (
        rankings(LEARNERS[0], features, own, 0.27)[0].held_out for own in (roles, with_negatives)
    )
    assert given[unlabeled].mean() < without[unlabeled].mean() - 0.2
