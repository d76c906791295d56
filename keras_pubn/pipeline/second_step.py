"""The second step: each learner on the weights that the first look gives."""

from collections.abc import Mapping

import numpy as np

from keras_pubn.learners.candidates import Candidate
from keras_pubn.learners.crossfit import CrossFitted, Weigh
from keras_pubn.learners.linear import scattered_of
from keras_pubn.learners.topics import by_topics
from keras_pubn.pipeline.first_look import FirstLook
from keras_pubn.weights import Weights, against_rest, self_training


def by_chances(look: FirstLook, share: float) -> Weigh:
    """`share` is that of the positives among the rows that came without a label."""
    chances = look.chances(share)
    return lambda part: self_training(look.roles, chances[part])


def second_step(
    look: FirstLook, chosen: Mapping[str, Candidate], share: float
) -> dict[str, CrossFitted]:
    crossing, roles = look.crossing, look.roles

    def from_topics(part: int) -> Weights:
        seen, weights = crossing.parts[crossing.rows] != part, np.zeros((2, len(roles)))
        texts = crossing.take(crossing.rows[seen])
        bag = scattered_of(texts, texts["terms"].max() + 1)
        weights[:, seen] = by_topics(bag, texts["vector"], roles[seen], share, crossing.seed)
        return Weights(*weights)

    sources: dict[str, Weigh] = {
        "chances": by_chances(look, share),
        "labels": lambda _: against_rest(roles),
        "topics": from_topics,
    }
    jobs = {name: (one.learner, sources[one.source]) for name, one in chosen.items()}
    return crossing.fit(jobs, "Training")
