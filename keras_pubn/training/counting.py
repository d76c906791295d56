"""A task's rows and scores as `training.counts` takes them, and its count as π."""

from dataclasses import replace

import numpy as np

from keras_pubn.data.task import Task
from keras_pubn.estimates.counts import Left, Rates, count_left, is_narrow
from keras_pubn.estimates.metrics import Interval
from keras_pubn.estimates.shares import Proportion
from keras_pubn.groups import UNLABELED

_ENDS = ("value", "low", "high")


def left(task: Task, rates: Rates, scores: np.ndarray, prior: Proportion) -> Left:
    """`scores` has one for every row."""
    listed, audited = task.listed, None
    if prior.source == "audit":
        ends = (getattr(prior, end) * len(task.groups.unlabeled) - _known(task) for end in _ENDS)
        audited = dict(
            zip(_ENDS, np.clip(list(ends), 0, len(task.undecided)).tolist(), strict=True)
        )
    answers = np.full(len(listed), UNLABELED) if task.answers is None else task.answers[listed]
    later, by_hand = (None if own is None else own[listed] for own in (task.later, task.by_liking))
    at_random = np.isin(listed, task.at_random)
    return count_left(rates, scores[listed], answers, at_random, audited, later, by_hand)


def prior_of(task: Task, remaining: Interval) -> Proportion:
    """The known positives and those that are left, as a share of the population."""
    prior = Proportion.of(remaining).plus(_known(task)).times(1 / len(task.groups.unlabeled))
    return replace(prior, upper_bound_only=not is_narrow(remaining))


def _known(task: Task) -> int:
    return task.pooled * len(task.groups.positive) + len(task.found)
