"""For long texts: labels spread to similar texts, and naive Bayes learns the words of both sides.

A few hundred labeled texts miss most of a topic's words. Their neighbours have them.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.preprocessing import normalize

from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_NEIGHBOURS = 10
# Commoner terms say little about likeness, and comparing by them takes quadratic time.
_MOST_TEXTS_PER_TERM = 300
_BLOCK = 1000
_PASSED_ON, _HOPS = 0.9, 20
_NEGATIVES_SAY = 0.2
_SHARPNESS = 6.0
_SMOOTHING = 0.02


def term_odds(
    bag: sparse.csr_array, roles: np.ndarray, hidden: float, smoothing_scale: float = 1.0
) -> np.ndarray:
    """Each term's log-odds, less those at which `hidden` unlabeled rows would score above zero."""
    unlabeled = roles == UNLABELED
    top = 1 - hidden / unlabeled.sum()
    reach = _spread(_graph(bag), roles)
    beyond = (reach - np.quantile(reach[unlabeled], top)) / (reach[unlabeled].std() + 1e-12)
    chances = np.where(unlabeled, expit(_SHARPNESS * beyond), roles == POSITIVE)
    smoothing = _SMOOTHING * smoothing_scale
    positive, negative = (side @ bag + smoothing for side in (chances, 1 - chances))
    odds = np.log(positive / positive.sum()) - np.log(negative / negative.sum())
    per_term = bag @ odds / np.maximum(bag.sum(axis=1), 1e-9)
    return odds - np.quantile(per_term[unlabeled], top)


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
