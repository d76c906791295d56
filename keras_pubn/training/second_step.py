"""The second step: each learner on the weights that the first look gives."""

from collections.abc import Mapping

import numpy as np

from keras_pubn.models.candidates import Candidate
from keras_pubn.models.crossfit import CrossFitted, Weigh
from keras_pubn.models.linear import scattered_of
from keras_pubn.models.topics import by_topics
from keras_pubn.models.weights import Weights, against_rest, self_training
from keras_pubn.training.first_look import FirstLook


def by_chances(look: FirstLook, share: float) -> Weigh:
    """`share` is that of the positives among the rows that came without a label."""
    chances = look.chances(share)
    return lambda part: self_training(look.labels, chances[part])


def second_step(
    look: FirstLook, chosen: Mapping[str, Candidate], share: float
) -> dict[str, CrossFitted]:
    cross_fitting, labels = look.cross_fitting, look.labels

    def from_topics(part: int) -> Weights:
        seen, weights = cross_fitting.parts[cross_fitting.rows] != part, np.zeros((2, len(labels)))
        texts = cross_fitting.take(cross_fitting.rows[seen])
        bag = scattered_of(texts, texts["terms"].max() + 1)
        weights[:, seen] = by_topics(bag, texts["vector"], labels[seen], share, cross_fitting.seed)
        return Weights(*weights)

    sources: dict[str, Weigh] = {
        "chances": by_chances(look, share),
        "labels": lambda _: against_rest(labels),
        "topics": from_topics,
    }
    jobs = {name: (one.learner, sources[one.source]) for name, one in chosen.items()}
    return cross_fitting.fit(jobs, "Training")
