"""A task's rows and scores as `estimates.counts` takes them, and its answer as π."""

from dataclasses import replace

import numpy as np

from keras_pubn.data.task import Task
from keras_pubn.roles import UNLABELED, Groups
from keras_pubn.training.counts import Left, Rates, count_left, is_pinned
from keras_pubn.training.metrics import Interval
from keras_pubn.training.priors import Share
from keras_pubn.training.rates import Evidence, rates_of
from keras_pubn.training.readings import Reading

_ENDS = ("value", "low", "high")


def rates(
    task: Task,
    reading: Reading,
    if_fair: Share,
    rows: Groups,
    scores: Groups,
    between: Groups | None,
) -> Rates:
    """`scores` and `between` are held-out scores of `rows`, whose U came without a label."""
    labeled, ends = task.labeled_shares(), (getattr(if_fair, end) for end in _ENDS)
    value, low, high = map(task.hidden_share, ends)
    if if_fair.source == "given" and not task.pooled:
        # That is the population's share, and these rows are only a sample of it.
        luck = 1.645 * (value * (1 - value) / max(len(task.listed), 1)) ** 0.5
        low, high = value - luck, value + luck
    evidence = Evidence(
        scores,
        between,
        if_fair=Share(value, low, high, if_fair.source),
        labeled=labeled[0] / (1 - sum(labeled)),
        size=len(task.listed),
        worth=task.worth(rows.positive, rows.unlabeled),
    )
    return rates_of(evidence, reading.ways)


def left(task: Task, rates: Rates, scores: np.ndarray, prior: Share) -> Left:
    """`scores` has one for every row."""
    listed, audited = task.listed, None
    if task.by_liking is not None:
        listed = listed[~task.by_liking[listed]]
    if prior.source == "audit":
        known = task.pooled * len(task.groups.positive) + len(task.found)
        ends = (getattr(prior, end) * len(task.groups.unlabeled) - known for end in _ENDS)
        audited = dict(zip(_ENDS, np.clip(list(ends), 0, len(task.blank)).tolist(), strict=True))
    answers = np.full(len(listed), UNLABELED) if task.answers is None else task.answers[listed]
    later = None if task.later is None else task.later[listed]
    return count_left(
        rates, scores[listed], answers, np.isin(listed, task.at_random), audited, later
    )


def prior_by_labels(task: Task, rates: Rates) -> Share:
    """Before any answer."""
    size = len(task.listed)
    unread = count_left(rates, np.zeros(size), np.full(size, UNLABELED), np.zeros(size, bool))
    return _as_prior(task, unread.remaining, 0)


def prior_of(task: Task, remaining: Interval) -> Share:
    prior = _as_prior(task, remaining, len(task.found))
    return replace(prior, upper_bound_only=not is_pinned(remaining))


def _as_prior(task: Task, count: Interval, found: int) -> Share:
    known = task.pooled * len(task.groups.positive) + found
    value, low, high = ((known + count[end]) / len(task.groups.unlabeled) for end in _ENDS)
    return Share(value, low, high)
