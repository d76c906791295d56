"""For long texts: labels pass to similar texts, and a linear model learns the words of both sides.

A few hundred labeled texts miss most of a topic's words. The texts around them have those.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from keras_pubn.learners.quick.base import Lesson
from keras_pubn.learners.quick.linear import Coefficients, LinearLearner
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_NEIGHBOURS = 10
# Commoner terms say little about likeness, and comparing by them takes quadratic time.
_MOST_TEXTS_PER_TERM = 300
_BLOCK = 1000
_PASSED_ON, _HOPS = 0.9, 20
_NEGATIVES_SAY = 0.2

_TOPICS, _RESTARTS = 32, 3
_SMOOTHING, _TEMPERATURE = 0.03, 1.5
_TOPICS_SAY = 2.0  # beside the neighbours' 1
_SHARPNESS = 4.0
_PENALTY, _LABELED_WEIGHT = 1.5, 4.0


class TopicLearner(LinearLearner):
    """For rows that are long texts and nothing else.

    The other linear models stay candidates, for positives that have no topic in common.
    """

    def second_step(
        self, lesson: Lesson, guide: np.ndarray, hidden: float
    ) -> Mapping[str, Coefficients]:
        bag, unlabeled = self._scattered(lesson.features), lesson.roles == UNLABELED
        share = min(hidden / unlabeled.sum(), 0.9)
        chances = _chances(bag, lesson, share)
        ridge = Ridge(_PENALTY * self.penalty_scale, solver="lsqr")
        ridge.fit(bag, chances, np.where(unlabeled, 1.0, _LABELED_WEIGHT))
        boundary = np.quantile(bag[unlabeled] @ ridge.coef_, 1 - share)
        of_terms, nothing = ridge.coef_.astype("float32"), np.zeros_like(self.scales)
        topics = Coefficients(nothing, of_terms, nothing[:0], -float(boundary))
        return {"topics": topics, **super().second_step(lesson, guide, hidden)}


def _chances(bag: sparse.csr_array, lesson: Lesson, share: float) -> np.ndarray:
    """Of each text to be positive, such that about `share` of the unlabeled ones are."""
    roles, unlabeled = lesson.roles, lesson.roles == UNLABELED
    graph, generator = _graph(bag), np.random.default_rng(lesson.seed)
    places = normalize(lesson.features["vector"])
    for _ in range(5):  # Texts that are close to their neighbours make cleaner clusters.
        places = normalize(places + graph @ places)
    topics = (_topics(bag, _clusters(places, generator)) for _ in range(_RESTARTS))
    by_topic = np.mean([each @ _positive_shares(each, roles, share) for each in topics], axis=0)

    def beyond_boundary(scores: np.ndarray) -> np.ndarray:
        own = scores[unlabeled]
        return (scores - np.quantile(own, 1 - share)) / (own.std() + 1e-12)

    both = _TOPICS_SAY * beyond_boundary(by_topic) + beyond_boundary(_spread(graph, roles))
    return np.where(unlabeled, expit(_SHARPNESS * beyond_boundary(both)), roles == POSITIVE)


def _clusters(places: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A few steps of k-means by cosine, as [text, cluster] of 0 and 1."""
    centers = generator.choice(places, _TOPICS)
    for _ in range(6):
        members = np.eye(_TOPICS, dtype="float32")[(places @ centers.T).argmax(axis=1)]
        centers = normalize(members.T @ places)
    return members


def _topics(bag: sparse.csr_array, members: np.ndarray) -> np.ndarray:
    """How far each text belongs to each topic: EM for a mixture of word distributions."""
    for _ in range(12):
        words = bag.T @ members + _SMOOTHING
        members = softmax(bag @ np.log(words / words.sum(axis=0)) / _TEMPERATURE, axis=1)
    return members


def _positive_shares(topics: np.ndarray, roles: np.ndarray, share: float) -> np.ndarray:
    """Of each topic's unlabeled texts: the hidden positives fall where the labeled ones do."""
    positive, unlabeled = (topics[roles == role].sum(axis=0) for role in (POSITIVE, UNLABELED))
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


def _spread(graph: sparse.csr_array, roles: np.ndarray) -> np.ndarray:
    positive, negative = (
        (roles == role) / max((roles == role).sum(), 1) for role in (POSITIVE, NEGATIVE)
    )
    reach = labels = positive - _NEGATIVES_SAY * negative
    for _ in range(_HOPS):
        reach = _PASSED_ON * (graph @ reach) + (1 - _PASSED_ON) * labels
    return graph @ reach
