"""One score from several learners, and for each row a score from models that never saw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from keras_pubn.data.splits import Fold, is_cross_fitted
from keras_pubn.data.task import Task
from keras_pubn.estimates.blending import Blend, fit_blend
from keras_pubn.pipeline.candidates import default_say
from keras_pubn.pipeline.crossing import Ranking
from keras_pubn.pipeline.steps import Member
from keras_pubn.roles import Groups

_MOST_ROWS = 20_000  # of each group, to choose weights on


@dataclass(frozen=True)
class Models:
    """All that a run has trained."""

    members: list[Member]  # the networks
    rankings: Sequence[Ranking] = ()  # the quick learners' second steps
    baselines: Sequence[Ranking] = ()  # and their first


class Candidate(Protocol):
    def logits(self, rows: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Networks:
    members: list[Member]

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """From the members that held a row out, else from those that validated on it, else all."""
        logits, left = np.empty(len(rows), "float32"), np.arange(len(rows))
        for part in ("holdout", "validation", None):
            total, count = np.zeros(len(left), "float32"), np.zeros(len(left), "int8")
            for member in self.members:
                own = np.isin(rows[left], getattr(member.fold, part).rows() if part else rows)
                if own.any():
                    total[own] += member.logits(rows[left[own]])
                    count[own] += 1
            logits[left] = total / np.maximum(count, 1)
            left = left[count == 0]
        return logits


@dataclass(frozen=True)
class Blended:
    network_weight: float
    rankings: list[tuple[Ranking, float]]  # those with a say, and their weights
    shift: float
    shares: Mapping[str, float]  # each learner's say
    unseen: np.ndarray  # a raw logit for every row that was asked for


def choosing_rows(folds: Sequence[Fold]) -> Groups:
    crossed = is_cross_fitted(folds)
    return Groups.union([fold.holdout if crossed else fold.validation for fold in folds])


def blend(
    task: Task, folds: Sequence[Fold], models: Models, prior: float, rows: np.ndarray
) -> Blended:
    """`rows` are sorted, and are those to score. A holdout has no say in its own rows' weights."""
    rankings = [*models.rankings, *models.baselines]
    candidates: list[Candidate] = [*rankings]
    unseen = np.zeros(task.size, "float32")
    if not rankings:
        unseen[rows] = Networks(models.members).logits(rows)
        return Blended(1.0, [], 0.0, {"network": 1.0}, unseen)
    kinds = [ranking.kind for ranking in models.rankings]
    default = [default_say(kind, kinds) for kind in kinds] + [0.0] * len(models.baselines)
    names = [r.kind if r.kind in ("topics", "keywords") else r.learner for r in rankings]
    if models.members:
        candidates.append(Networks(models.members))
        default.append(default_say("network", kinds))
        names[len(kinds) :] = ["baseline"] * len(models.baselines) + ["network"]

    choosing = choosing_rows(folds)
    groups = [_thinned(choosing.positive), _thinned(task.without_labeled(choosing.unlabeled))]
    scores = [np.stack([c.logits(group) for c in candidates], axis=1) for group in groups]
    share, worth = task.hidden_share(prior), task.worth(*groups).positive

    def chosen(without: np.ndarray) -> Blend:
        positive, others = (s[~np.isin(g, without)] for s, g in zip(scores, groups, strict=True))
        return fit_blend(positive, others, share * len(others), np.array(default), worth)

    shipped = chosen(rows[:0])
    parts = [(rows, shipped)]
    if is_cross_fitted(folds):
        held = [fold.holdout.rows() for fold in folds]
        parts = [(np.intersect1d(rows, own), chosen(own)) for own in held]
    # From the odds of a blank row to those of any row, of which some positives are labeled.
    to_population = -float(np.log1p(-min(task.labeled_shares()[0] / prior, 0.99)))
    for part, own in parts:
        used = np.flatnonzero(own.weights)
        total = sum(own.weights[at] * candidates[at].logits(part) for at in used)
        unseen[part] = total + own.shift + to_population
    return Blended(
        float(shipped.weights[-1]) if models.members else 0.0,
        [(r, float(w)) for r, w in zip(rankings, shipped.weights, strict=False) if w],
        shipped.shift + to_population,
        {name: round(float(shipped.shares[np.equal(names, name)].sum()), 4) for name in names},
        unseen,
    )


def _thinned(rows: np.ndarray) -> np.ndarray:
    if len(rows) <= _MOST_ROWS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))
