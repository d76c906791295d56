"""Weights for long texts: labels pass to similar texts, whose words a learner then picks up.

A few hundred labeled texts miss most of a topic's words. The texts around them have those. They are
found by label propagation (Zhou and others, 2003) and a mixture of unigrams (Nigam and others,
2000). The constants were chosen on 20 Newsgroups.
"""

import warnings

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.models.weights import Weights

_NEIGHBOURS = 10
# Commoner terms say little about likeness, and comparing by them takes quadratic time.
_MOST_TEXTS_PER_TERM = 300
_BLOCK = 1000  # texts that are compared with all others at a time
_PASSED_ON, _HOPS = 0.9, 20  # of a label, along each link
_NEGATIVE_WEIGHT = 0.2  # beside the positives' 1

_TOPICS, _RESTARTS, _EM_STEPS = 32, 3, 12
_SMOOTHING_HOPS = 5  # Texts that are close to their neighbours make cleaner clusters.
_UNSEEN_WORD, _TEMPERATURE = 0.03, 1.5  # Both keep a text from falling into one topic too soon.
_TOPIC_WEIGHT = 2.0  # beside the neighbours' 1
_SHARPNESS = 4.0  # of the probabilities, in logits for each standard deviation from the boundary
_UNLABELED_WEIGHT = 0.25
_LABEL_SMOOTHING = 0.2  # so that clear texts go on teaching


def by_topics(
    bag: sparse.csr_array, vectors: np.ndarray, labels: np.ndarray, share: float, seed: int
) -> Weights:
    """Weigh the texts so that about `share` of the unlabeled ones count as positive."""
    probabilities = _LABEL_SMOOTHING + (1 - 2 * _LABEL_SMOOTHING) * _probabilities(
        bag, vectors, labels, min(share, 0.9), seed
    )
    weights = np.where(labels == UNLABELED, _UNLABELED_WEIGHT, 1)
    return Weights(weights * probabilities, weights * (1 - probabilities))


def _probabilities(
    bag: sparse.csr_array, vectors: np.ndarray, labels: np.ndarray, share: float, seed: int
) -> np.ndarray:
    unlabeled, graph, places = labels == UNLABELED, _graph(bag), normalize(vectors)
    for _ in range(_SMOOTHING_HOPS):
        places = normalize(places + graph @ places)
    topics = (_topics(bag, _clusters(places, seed + n)) for n in range(_RESTARTS))
    by_topic = np.mean([each @ _positive_shares(each, labels, share) for each in topics], axis=0)

    def beyond_boundary(scores: np.ndarray) -> np.ndarray:
        own = scores[unlabeled]
        return (scores - np.quantile(own, 1 - share)) / (own.std() + 1e-12)

    both = _TOPIC_WEIGHT * beyond_boundary(by_topic) + beyond_boundary(_propagate(graph, labels))
    return np.where(unlabeled, expit(_SHARPNESS * beyond_boundary(both)), labels == POSITIVE)


def _clusters(places: np.ndarray, seed: int) -> np.ndarray:
    """A rough start for the topics, as [text, cluster] of 0 and 1."""
    means = KMeans(_TOPICS, init="random", n_init=1, max_iter=6, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of equal texts
        return np.eye(_TOPICS, dtype="float32")[means.fit_predict(places)]


def _topics(bag: sparse.csr_array, members: np.ndarray) -> np.ndarray:
    """How far each text belongs to each topic: EM for a mixture of word distributions."""
    for _ in range(_EM_STEPS):
        words = bag.T @ members + _UNSEEN_WORD
        members = softmax(bag @ np.log(words / words.sum(axis=0)) / _TEMPERATURE, axis=1)
    return members


def _positive_shares(topics: np.ndarray, labels: np.ndarray, share: float) -> np.ndarray:
    """Of each topic's unlabeled texts: the hidden positives fall where the labeled ones do."""
    positive, unlabeled = (topics[labels == label].sum(axis=0) for label in (POSITIVE, UNLABELED))
    hidden = share * unlabeled.sum() * (positive + 0.3) / positive.sum()
    return np.minimum(hidden / (unlabeled + 3), 1)


def _graph(bag: sparse.csr_array) -> sparse.csr_array:
    """Links each row with the most similar ones. A row's links add up to 1, if it has any."""
    rare = bag[:, np.bincount(bag.indices, minlength=bag.shape[1]) <= _MOST_TEXTS_PER_TERM]
    by_term, links = rare.T.tocsr(), []
    for start in range(0, rare.shape[0], _BLOCK):
        alike = rare[start : start + _BLOCK] @ by_term
        for row, cells in enumerate(map(slice, alike.indptr, alike.indptr[1:]), start):
            own = alike.data[cells]
            own[alike.indices[cells] == row] = 0
            if len(own) > _NEIGHBOURS:
                own[own < np.partition(own, -_NEIGHBOURS)[-_NEIGHBOURS]] = 0
        alike.eliminate_zeros()
        links.append(alike.copy())  # The copy lets go of the room that the zeros took.
    graph = sparse.vstack(links)
    return normalize(graph + graph.T, "l1")


def _propagate(graph: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    positive, negative = (
        (labels == label) / max((labels == label).sum(), 1) for label in (POSITIVE, NEGATIVE)
    )
    reach = seeds = positive - _NEGATIVE_WEIGHT * negative
    for _ in range(_HOPS):
        reach = _PASSED_ON * (graph @ reach) + (1 - _PASSED_ON) * seeds
    return graph @ reach
