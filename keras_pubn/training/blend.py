"""One score from several learners, and for each row a score from models that never saw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from keras_pubn.data.sampling import some_of_each
from keras_pubn.data.splits import Fold, is_cross_fitted
from keras_pubn.data.task import Task
from keras_pubn.estimates.blending import Blend, fit_blend
from keras_pubn.groups import Groups
from keras_pubn.models.crossfit import CrossFitted
from keras_pubn.training.steps import Member

_NETWORK_SAY = 0.2  # beside 1 for all other learners, until the data shows better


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

    def joint_logits(self, rows: np.ndarray) -> np.ndarray:
        return np.mean([member.logits(rows) for member in self.members], axis=0)


class Trained(NamedTuple):
    model: CrossFitted | Networks
    family: str
    say: float
    of_labels: bool = False  # It learned from the labeled rows alone. Such says are shares of 1.


def follows_labels(say_of_labels: float) -> bool:
    """Whether the network, too, learns from the labeled rows alone."""
    return say_of_labels > 0.5


@dataclass(frozen=True)
class Models:
    """All that a run has trained."""

    members: list[Member]  # the networks
    others: Sequence[Trained] = field(default_factory=list)

    @property
    def say_of_labels(self) -> float:
        return sum(one.say for one in self.others if one.of_labels)

    def all(self) -> list[Trained]:
        side = follows_labels(self.say_of_labels)
        say = _NETWORK_SAY * sum(one.say for one in self.others if one.of_labels == side) or 1
        networks = [Trained(Networks(self.members), "network", say, side)] if self.members else []
        return [*self.others, *networks]


@dataclass(frozen=True)
class Blended:
    models: list[tuple[CrossFitted | Networks, float]]  # those with a say, and their weights
    shift: float
    shares: Mapping[str, float]  # each family's say
    unseen: np.ndarray  # a raw logit for every row that was asked for

    def listed(self, rows: np.ndarray) -> np.ndarray:
        """The rows' unseen logits, dealt out in the order that the saved model gives the rows.

        All folds' models together rank better than any one of them. But only the unseen logits
        can be held against those of the labeled rows, and so they keep the scale.
        """
        if all(isinstance(model, Networks) for model, _ in self.models):
            return self.unseen[rows]  # Alone, a network learns its rows by heart.
        joint = sum(weight * model.joint_logits(rows) for model, weight in self.models)
        return np.interp(joint, np.sort(joint), np.sort(self.unseen[rows])).astype("float32")


def choosing_rows(folds: Sequence[Fold]) -> Groups:
    crossed = is_cross_fitted(folds)
    return Groups.union([fold.holdout if crossed else fold.validation for fold in folds])


def blend(
    task: Task, folds: Sequence[Fold], models: Models, prior: float, rows: np.ndarray
) -> Blended:
    """`rows` are sorted, and are those to score. A holdout has no say in its own rows' weights."""
    trained, unseen = models.all(), np.zeros(task.size, "float32")
    if not models.others:
        unseen[rows] = trained[0].model.logits(rows)
        return Blended([(trained[0].model, 1.0)], 0.0, {"network": 1.0}, unseen)

    choosing = choosing_rows(folds)
    sample = some_of_each(choosing._replace(unlabeled=task.without_labeled(choosing.unlabeled)))
    groups = (sample.positive, sample.unlabeled)
    scores = [np.stack([one.model.logits(group) for one in trained], axis=1) for group in groups]
    share, worth = task.hidden_share(prior), task.worth(*groups).positive
    says = np.array([one.say for one in trained])
    own = ~np.array([one.of_labels for one in trained])

    def chosen(without: np.ndarray) -> Blend:
        positive, others = (s[~np.isin(g, without)] for s, g in zip(scores, groups, strict=True))
        found = fit_blend(positive[:, own], others[:, own], share * len(others), says[own], worth)
        return found if own.all() else found.joined(others, own, says, models.say_of_labels)

    saved = chosen(rows[:0])
    parts = [(rows, saved)]
    if is_cross_fitted(folds):
        held = [fold.holdout.rows() for fold in folds]
        parts = [(np.intersect1d(rows, part), chosen(part)) for part in held]
    to_population = task.blank_to_population(prior)
    for part, mix in parts:
        used = np.flatnonzero(mix.weights)
        total = sum(mix.weights[at] * trained[at].model.logits(part) for at in used)
        unseen[part] = total + mix.shift + to_population
    families = np.array([one.family for one in trained])
    return Blended(
        [(one.model, float(w)) for one, w in zip(trained, saved.weights, strict=True) if w],
        saved.shift + to_population,
        {name: round(float(saved.shares[families == name].sum()), 4) for name in families.tolist()},
        unseen,
    )
