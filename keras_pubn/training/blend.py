"""One score from several models, and for each row a score from models that never saw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_pubn.data.splits import Fold, is_cross_fitted
from keras_pubn.estimates.blending import Blend, fit_blend
from keras_pubn.groups import Groups, subsample_groups
from keras_pubn.models.crossfit import CrossFitted
from keras_pubn.training.plan import Plan
from keras_pubn.training.steps import Member

_NETWORK_WEIGHT = 0.2  # beside 1 for all other learners together, until the data shows better


@dataclass(frozen=True)
class Networks:
    """The networks of all folds as one model."""

    members: list[Member]

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Score a row by the members that held it out, else by those it validated, else by all."""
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
        """Score the rows by all members together."""
        return np.mean([member.logits(rows) for member in self.members], axis=0)


class Component(NamedTuple):
    """A model of the blend.

    Attributes:
        family: its name in result.json.
        weight: its ensemble weight before the data moves it.
        supervised: whether it learned P against N. Its weight is then a fixed share of the whole.
    """

    model: CrossFitted | Networks
    family: str
    weight: float
    supervised: bool = False


class Models(NamedTuple):
    """All that a run has trained: a network for each fold, and the other models."""

    members: list[Member]
    others: Sequence[Component]


@dataclass(frozen=True)
class Blended:
    """A weighted sum of models' logits.

    Attributes:
        models: those in use, each with its coefficient.
        shift: what is added to their sum.
        weights: the ensemble weight of each family.
        out_of_fold: a logit for every row that was asked for.
    """

    models: list[tuple[CrossFitted | Networks, float]]
    shift: float
    weights: Mapping[str, float]
    out_of_fold: np.ndarray

    def for_ranking(self, rows: np.ndarray) -> np.ndarray:
        """Deal the rows' out-of-fold logits out in the order that all folds' models give them.

        All folds' models together rank better than any one of them. But only out-of-fold logits
        can be compared with those of the labeled rows, and so they keep the scale.
        """
        own = self.out_of_fold[rows]
        if all(isinstance(model, Networks) for model, _ in self.models):
            return own  # Alone, a network learns its rows by heart.
        joint = sum(weight * model.joint_logits(rows) for model, weight in self.models)
        return np.interp(joint, np.sort(joint), np.sort(own)).astype("float32")


def selection_rows(folds: Sequence[Fold]) -> Groups:
    """Return the rows on which a blend's weights, calibration and threshold are chosen."""
    crossed = is_cross_fitted(folds)
    return Groups.union([fold.holdout if crossed else fold.validation for fold in folds])


def blend(plan: Plan, models: Models, rows: np.ndarray) -> Blended:
    """Fit the ensemble weights, and score the sorted `rows`.

    Each fold's rows are scored with weights that were fitted without them.
    """
    task, prior = plan.task, plan.priors.prior.value
    networks, logits = Networks(models.members), np.zeros(task.size, "float32")
    if not models.others:
        logits[rows] = networks.logits(rows)
        return Blended([(networks, 1.0)], 0.0, {"network": 1.0}, logits)

    components = list(models.others)
    if models.members:
        side = plan.network_is_supervised
        weight = _NETWORK_WEIGHT * sum(one.weight for one in components if one.supervised == side)
        components.append(Component(networks, "network", weight, side))
    fixed = np.array([one.supervised for one in components])
    default = np.array([one.weight for one in components])
    default[fixed] *= plan.supervised_weight / (default[fixed].sum() or 1)

    selection = selection_rows(plan.folds)
    sample = subsample_groups(
        selection._replace(unlabeled=task.without_labeled(selection.unlabeled))
    )
    on_p = np.stack([one.model.logits(sample.positive) for one in components], axis=1)
    on_u = np.stack([one.model.logits(sample.unlabeled) for one in components], axis=1)
    effective_size = task.effective_size(sample.positive, sample.unlabeled).positive

    def fit_without(held: np.ndarray) -> Blend:
        p, u = on_p[~np.isin(sample.positive, held)], on_u[~np.isin(sample.unlabeled, held)]
        hidden = task.unlabeled_share_of(prior) * len(u)
        found = fit_blend(p[:, ~fixed], u[:, ~fixed], hidden, default[~fixed], effective_size)
        return found.with_fixed(u, fixed, default) if fixed.any() else found

    saved = fit_without(rows[:0])
    parts = [(rows, saved)]
    if is_cross_fitted(plan.folds):
        holdouts = [fold.holdout.rows() for fold in plan.folds]
        parts = [(np.intersect1d(rows, held), fit_without(held)) for held in holdouts]
    to_population = task.population_logit_offset(prior)
    for part, own in parts:
        used = np.flatnonzero(own.coefficients)
        total = sum(own.coefficients[at] * components[at].model.logits(part) for at in used)
        logits[part] = total + own.shift + to_population
    families = np.array([one.family for one in components])
    return Blended(
        [(one.model, float(c)) for one, c in zip(components, saved.coefficients, strict=True) if c],
        saved.shift + to_population,
        {
            name: round(float(saved.weights[families == name].sum()), 4)
            for name in families.tolist()
        },
        logits,
    )
