"""Labels that pass between texts, on bags of words with a known topic."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.models.linear import LinearLearner
from keras_pubn.models.topics import by_topics

TOPIC = np.arange(800) % 8
LABELS = np.where((TOPIC == 0) & (np.arange(800) < 80), POSITIVE, UNLABELED)


def texts(seed):
    """Eight topics of 300 words each. The first is positive, and ten of its texts are labeled."""
    generator, counts = np.random.default_rng(seed), np.zeros((800, 2400), "float32")
    for row, own in enumerate(TOPIC):
        counts[row, 300 * own + generator.choice(300, 15)] = 1
        counts[row, generator.choice(2400, 5)] = 1
    return normalize(counts)


def learned(bag):
    left, sizes, _ = randomized_svd(bag, 8, random_state=0)
    terms = np.tile(np.arange(bag.shape[1], dtype="int32"), (len(bag), 1))
    features = {"vector": left * sizes, "terms": terms, "weights": bag}
    weights = by_topics(sparse.csr_array(bag), features["vector"], LABELS, share=90 / 790, seed=0)
    model = LinearLearner(np.ones(8, "float32"), bag.shape[1], 0, 0.15).fit(features, weights, 0)
    return model, model.scores(features)


@pytest.mark.parametrize("seed", range(3))
def test_words_that_no_labeled_text_has_are_learned(seed):
    bag = texts(seed)
    model, scores = learned(bag)
    unseen = bag[LABELS == POSITIVE].sum(axis=0) == 0
    assert (model.of_terms[:300][unseen[:300]] > 0).mean() > 0.9
    assert ((scores > 0) == (TOPIC == 0)).mean() > 0.99


@pytest.mark.parametrize("bag", [np.zeros((800, 9)), np.ones((800, 9)) / 3, np.eye(800)])
def test_texts_without_neighbours_give_finite_scores(bag):
    assert np.isfinite(learned(bag.astype("float32"))[1]).all()
