"""Forests and boosting, in which every tree sees a small, fresh draw of the unlabeled rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from keras_pubn.data.store import Features
from keras_pubn.estimates.chances import fit_chances
from keras_pubn.learners.quick.base import FirstStep, Lesson
from keras_pubn.learners.quick.layers import SMOOTHING, Trees
from keras_pubn.learners.quick.level_rates import fit_level_rates
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

_MOST_POSITIVES = 1500  # in one tree
_MOST_SPLIT_COLUMNS = 100
_LEAF_PENALTY = 3.0


@dataclass(frozen=True)
class Kind:
    """How one kind of ensemble grows. Numbers of rows are multiples of the labeled positives."""

    trees: int
    splitter: Literal["best", "random"]
    columns: float  # the share that a split may choose from
    leaf: int
    negatives: float
    guessed_positives: float = 0.0
    depth: int = 24
    rate: float = 0.0  # above 0 for boosting
    say: float = 1.0  # in the guide to the second step


_FIRST = {
    "forest": Kind(25, "random", 0.7, 2, negatives=2),
    "bagging": Kind(25, "best", 0.8, 2, negatives=1),
    "boosting": Kind(40, "best", 0.4, 8, negatives=3, depth=3, rate=0.15, say=2),
}
_SECOND = {
    "forest": Kind(25, "random", 0.7, 2, negatives=3, guessed_positives=1),
    "bagging": Kind(25, "best", 0.8, 2, negatives=2, guessed_positives=0.5),
    "boosting": Kind(40, "best", 0.4, 8, negatives=4, guessed_positives=1, depth=4, rate=0.2),
}
# On an embedding, searching for the best split is slow and gains nothing.
_ON_EMBEDDINGS = {"forest": Kind(25, "random", 0.3, 2, negatives=4, guessed_positives=0.5)}


@dataclass(frozen=True)
class Ensemble:
    columns: np.ndarray  # of `vector`
    level_rates: np.ndarray
    trees: list[Any]  # scikit-learn's `Tree`s
    values: list[np.ndarray]  # what each tree's nodes add to the score
    averaged: bool

    def scores(self, features: Features) -> np.ndarray:
        x = _inputs(features, self.columns, self.level_rates[_levels(features)])
        pairs = zip(self.trees, self.values, strict=True)
        return np.asarray(sum(values[tree.apply(x)] for tree, values in pairs))

    def link(self, scores: np.ndarray) -> np.ndarray:
        return _link(scores, self.averaged)

    @classmethod
    def as_layer(cls, members: Sequence["Ensemble"]) -> Trees:
        columns, nodes, roots = members[0].columns, [], [0]
        for number, member in enumerate(members):
            for tree, values in zip(member.trees, member.values, strict=True):
                own, leaf = np.arange(tree.node_count), tree.children_left < 0
                sides = np.stack([tree.children_left, tree.children_right], 1)
                children = np.where(leaf[:, None], own[:, None], sides) + roots[-1]
                # Each member has its own rates, and they lie side by side for each column.
                beyond = tree.feature - len(columns)
                of_rates = len(columns) + beyond * len(members) + number
                column = np.where(beyond < 0, tree.feature.clip(0), of_rates)
                nodes.append((column, _rounded_down(tree.threshold), children, values))
                roots.append(roots[-1] + tree.node_count)
        column, threshold, children, value = (np.concatenate(x) for x in zip(*nodes, strict=True))
        return Trees.holding(
            {
                "columns": columns,
                "level_rates": np.stack([member.level_rates for member in members], 1),
                "roots": roots[:-1],
                "column": column,
                "threshold": threshold,
                "children": children.ravel(),
                "value": value / len(members),
                "averaged": [int(members[0].averaged)],
            }
        )


@dataclass(frozen=True)
class TreeLearner:
    columns: np.ndarray  # of `vector`
    level_count: int
    on_embeddings: bool
    leaf_scale: float = 1.0
    tree_scale: float = 1.0  # of a forest's size
    name: str = "trees"

    def first_step(self, lesson: Lesson) -> FirstStep:
        kinds = _ON_EMBEDDINGS if self.on_embeddings else _FIRST
        models, unseen = self._grown(kinds, lesson, np.zeros(len(lesson.roles)))
        guide = np.average(unseen, axis=0, weights=[kind.say for kind in kinds.values()])
        return FirstStep(models, guide)

    def second_step(
        self, lesson: Lesson, guide: np.ndarray, hidden: float
    ) -> Mapping[str, Ensemble]:
        positive, unlabeled = (guide[lesson.roles == role] for role in (POSITIVE, UNLABELED))
        chances = fit_chances(positive, unlabeled, hidden).of(guide)
        kinds = {
            name: replace(kind, leaf=max(1, round(kind.leaf * self.leaf_scale)))
            for name, kind in (_ON_EMBEDDINGS if self.on_embeddings else _SECOND).items()
        }
        return self._grown(kinds, replace(lesson, seed=lesson.seed + 1), chances)[0]

    def _grown(
        self, kinds: Mapping[str, Kind], lesson: Lesson, chances: np.ndarray
    ) -> tuple[dict[str, Ensemble], list[np.ndarray]]:
        """An ensemble of each kind, and its logits from the trees that did not see each row."""
        generator = np.random.RandomState(lesson.seed % 2**32)
        rates, own_rates = fit_level_rates(
            _levels(lesson.features), lesson.roles == POSITIVE, self.level_count, generator
        )
        x = _inputs(lesson.features, self.columns, own_rates)
        models, unseen = {}, []
        for name, kind in kinds.items():
            if not kind.rate:
                kind = replace(kind, trees=round(kind.trees * self.tree_scale))
            with config_context(skip_parameter_validation=True):
                trees, values, scores = _grow(kind, x, lesson.roles, chances, generator)
            models[name] = Ensemble(self.columns, rates, trees, values, not kind.rate)
            unseen.append(models[name].link(scores))
        return models, unseen


def _grow(
    kind: Kind,
    x: np.ndarray,
    roles: np.ndarray,
    chances: np.ndarray,
    generator: np.random.RandomState,
) -> tuple[list[Any], list[np.ndarray], np.ndarray]:
    as_positive, as_negative = _drawing_chances(kind, roles, chances)
    start = np.log(as_positive.sum() / as_negative.sum())
    # Leaves grow with the square root of the rows, from 300 positives on.
    leaf = round(kind.leaf * max(1, as_positive[roles == POSITIVE].sum() / 300) ** 0.5)
    columns = int(np.clip(round(kind.columns * x.shape[1]), 1, _MOST_SPLIT_COLUMNS))
    trees, values = [], []
    total, unseen_total, unseen_count = np.zeros((3, len(x)))
    for _ in range(kind.trees):
        lot = generator.random_sample(len(x))
        drawn = (lot < as_positive) | (1 - lot < as_negative)
        drawn[np.argmin(lot)] = True  # so that no draw is empty
        target = (lot < as_positive)[drawn].astype(float)
        expected = expit(start + total[drawn]) if kind.rate else np.zeros(len(target))
        grower = DecisionTreeRegressor(
            splitter=kind.splitter,
            max_depth=kind.depth,
            min_samples_leaf=max(1, min(leaf, len(target) // 12)),
            max_features=columns,
            random_state=generator,
        )
        tree = grower.fit(x[drawn], target - expected, check_input=False).tree_
        leaves = tree.apply(x)
        if kind.rate:  # a Newton step on the logistic loss
            slope = np.bincount(leaves[drawn], target - expected, tree.node_count)
            bend = np.bincount(leaves[drawn], expected * (1 - expected), tree.node_count)
            value = kind.rate * slope / (bend + _LEAF_PENALTY)
        else:
            value = tree.value.ravel() / kind.trees
        trees.append(tree)
        values.append(value)
        total += value[leaves]
        unseen_total += value[leaves] * ~drawn
        unseen_count += ~drawn
    unseen = unseen_total * kind.trees / np.maximum(unseen_count, 1)
    return trees, values, np.where(unseen_count > 0, unseen, total)


def _drawing_chances(
    kind: Kind, roles: np.ndarray, chances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's chance to be in a tree's draw as a positive, and as a negative."""
    positive, unlabeled = roles == POSITIVE, roles == UNLABELED
    count = min(positive.sum(), _MOST_POSITIVES)

    def about(rows: float, weights: np.ndarray) -> np.ndarray:
        return weights * min(1, rows / max(weights.sum(), 1e-9))

    guessed = about(kind.guessed_positives * count, chances * unlabeled)
    as_negative = about(kind.negatives * count, (1 - chances) * unlabeled)
    # A labeled negative is certain, and so is drawn more readily than an unlabeled row.
    certain = max(as_negative.max(), min(0.6, count / max((roles == NEGATIVE).sum(), 1)))
    as_negative[roles == NEGATIVE] = certain
    return 0.8 * (about(count, positive) + guessed), 0.8 * as_negative


def _levels(features: Features) -> np.ndarray:
    return features.get("levels", np.zeros((len(features["vector"]), 0), "int32"))


def _inputs(features: Features, columns: np.ndarray, rates: np.ndarray) -> np.ndarray:
    both = np.hstack([features["vector"].take(columns, axis=1), rates])
    return np.ascontiguousarray(both, "float32")


def _link(scores: np.ndarray, averaged: bool) -> np.ndarray:
    return logit((scores + SMOOTHING) / (1 + 2 * SMOOTHING)) if averaged else scores


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """float32 thresholds that send every float32 value the same way as the originals."""
    near = thresholds.astype("float32")
    return np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)
