"""Labels that spread between texts, on bags of words with a known topic."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize

from keras_pubn.learners.quick.topics import term_odds
from keras_pubn.roles import POSITIVE, UNLABELED


def texts(seed):
    """Four topics of 300 words each. The first is positive, and five of its texts are labeled."""
    generator, topic = np.random.default_rng(seed), np.arange(400) % 4
    counts = np.zeros((400, 1200))
    for row, own in enumerate(topic):
        counts[row, 300 * own + generator.choice(300, 15)] = 1
        counts[row, generator.choice(1200, 5)] = 1
    roles = np.where((topic == 0) & (np.arange(400) < 20), POSITIVE, UNLABELED)
    return normalize(counts), roles, topic == 0


@pytest.mark.parametrize("seed", range(3))
def test_words_that_no_labeled_text_has_are_learned(seed):
    bag, roles, truth = texts(seed)
    odds = term_odds(sparse.csr_array(bag), roles, hidden=95)
    unseen = bag[roles == POSITIVE].sum(axis=0) == 0
    assert (odds[:300][unseen[:300]] > 0).mean() > 0.9
    assert ((bag @ odds > 0) == truth).mean() > 0.97


@pytest.mark.parametrize("bag", [np.zeros((400, 9)), np.ones((400, 9)) / 3, np.eye(400)])
def test_texts_without_neighbours_give_finite_odds(bag):
    assert np.isfinite(term_odds(sparse.csr_array(bag), texts(0)[1], hidden=95)).all()
