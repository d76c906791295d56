"""Forests and boosting on weighted rows, in which every tree sees a small, fresh draw of the rows.

scikit-learn grows each tree. Drawing few unlabeled rows for each tree follows Mordelet and Vert
(2014), "A bagging SVM to learn from positive and unlabeled examples". Random splits are from Geurts
et al. (2006), "Extremely randomized trees", and boosting is from Friedman (2002), "Stochastic
gradient boosting".

The trees read some columns of `vector`, and for each category with many levels its *level rate*:
the log of how much more often than usual that level is positive (a target encoding).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from keras_pubn.data.store import Features
from keras_pubn.models.weights import Weights

if TYPE_CHECKING:
    import keras

_SMOOTHING = 0.02  # keeps the logit of a forest's vote finite; `layers.Trees` has the same
_DRAWN = 0.8  # the share of the labeled rows that a tree sees; below 1, so that the trees differ
_MOST_POSITIVES = 1500  # in one tree, for speed
_LEAST_NEGATIVES = 300  # or a few positives would make for shallow trees
_USUAL_POSITIVES = 300  # From here on, leaves grow with the square root of the rows.
_LEAST_LEAVES = 12  # that a tree has rows for, however small the table
_LEAST_GAIN = 0.03  # of a split, in squared error; it keeps trees off small ripples in the weights
_MOST_SPLIT_COLUMNS = 100  # for speed
_LEAF_PENALTY = 3.0  # in rows; it shrinks boosting's step in small leaves
_RATE_FOLDS = 5  # A row's rate comes from four fifths of the rows.


@dataclass(frozen=True)
class Ensemble:
    """A fitted forest, or boosted trees."""

    columns: np.ndarray  # of `vector`
    level_rates: np.ndarray
    trees: list[Any]  # scikit-learn's `Tree`s
    values: list[np.ndarray]  # what each tree's nodes add to the score
    votes: bool  # whether the score is a share of votes, and not a logit

    def scores(self, features: Features) -> np.ndarray:
        """Return each row's share of the votes, or for boosting its logit."""
        x = _inputs(features, self.columns, self.level_rates[_levels(features)])
        pairs = zip(self.trees, self.values, strict=True)
        return np.asarray(sum(values[tree.apply(x)] for tree, values in pairs))

    def link(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores, perhaps averaged over folds, into logits."""
        return logit((scores + _SMOOTHING) / (1 + 2 * _SMOOTHING)) if self.votes else scores

    def as_layer(self, members: Sequence["Ensemble"]) -> "keras.Layer":
        """Make one layer that gives the logit of the members' mean score.

        Of several forests, every second tree is left out. Together they have so many that this
        costs under 0.3 points of average precision, and walking them is most of scoring's work.
        """
        from keras_pubn.models.layers import Trees

        step = 2 if self.votes and len(members) > 1 else 1
        width, nodes, roots = len(self.columns), [], [0]
        for number, member in enumerate(members):
            for tree, values in zip(member.trees[::step], member.values[::step], strict=True):
                own, leaf = np.arange(tree.node_count), tree.children_left < 0
                sides = np.stack([tree.children_left, tree.children_right], 1)
                children = np.where(leaf[:, None], own[:, None], sides) + roots[-1]
                # Each member has its own rates, and they lie side by side for each column.
                of_rates = width + (tree.feature - width) * len(members) + number
                column = np.where(tree.feature < width, tree.feature.clip(0), of_rates)
                nodes.append((column, _rounded_down(tree.threshold), children, values))
                roots.append(roots[-1] + tree.node_count)
        column, threshold, children, value = (np.concatenate(x) for x in zip(*nodes, strict=True))
        share_kept = len(self.trees[::step]) / len(self.trees)
        arrays = {
            "columns": self.columns,
            "level_rates": np.stack([member.level_rates for member in members], 1),
            "roots": roots[:-1],
            "column": column,
            "threshold": threshold,
            "children": children.ravel(),
            "value": value / len(members) / share_kept,
            "averaged": [int(self.votes)],
        }
        return Trees.holding(arrays)


@dataclass(frozen=True)
class TreeLearner:
    """Fits a forest or, with a learning `rate`, boosted trees."""

    columns: np.ndarray  # of `vector`
    level_count: int
    leaf_scale: float  # multiplies `leaf`
    count: int  # of trees
    splitter: Literal["best", "random"] = "random"
    column_share: float = 0.7  # that a split may choose from
    leaf: int = 2  # its fewest rows
    negatives: float = 2.2  # that a tree sees for each positive
    depth: int | None = None
    rate: float = 0.0

    def fit(self, features: Features, weights: Weights, seed: int) -> Ensemble:
        """Fit to rows that count as positive and as negative by their `weights`."""
        generator = np.random.RandomState(seed)
        rates, own_rates = _level_rates(_levels(features), weights, self.level_count, generator)
        x = _inputs(features, self.columns, own_rates)
        with config_context(skip_parameter_validation=True):
            trees, values = zip(*self._grow(x, weights, generator), strict=True)
        return Ensemble(self.columns, rates, list(trees), list(values), not self.rate)

    def _grow(
        self, x: np.ndarray, weights: Weights, generator: np.random.RandomState
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield each tree, with what its nodes add to the score."""
        up, down = self._drawing_chances(weights)
        drawing = up + down
        targets = up / np.maximum(drawing, 1e-12)
        columns = int(np.clip(round(self.column_share * x.shape[1]), 1, _MOST_SPLIT_COLUMNS))
        leaf = round(self.leaf * self.leaf_scale * max(1, up.sum() / _USUAL_POSITIVES) ** 0.5)
        logits = np.full(len(x), np.log(up.sum() / down.sum()))
        for _ in range(self.count):
            margins = generator.random_sample(len(x)) - drawing
            drawn = np.flatnonzero(margins <= max(margins.min(), 0))  # never none
            target, expected = targets[drawn], expit(logits[drawn]) if self.rate else 0
            grower = DecisionTreeRegressor(
                splitter=self.splitter,
                max_depth=self.depth,
                min_samples_leaf=max(1, min(leaf, len(drawn) // _LEAST_LEAVES)),
                min_impurity_decrease=_LEAST_GAIN / len(drawn),
                max_features=columns,
                random_state=generator,
            )
            tree = grower.fit(x[drawn], target - expected, check_input=False).tree_
            values = tree.value.ravel() / self.count
            if self.rate:  # a Newton step on the logistic loss
                leaves = tree.apply(x)
                gradient = np.bincount(leaves[drawn], target - expected, tree.node_count)
                hessian = np.bincount(leaves[drawn], expected * (1 - expected), tree.node_count)
                values = self.rate * gradient / (hessian + _LEAF_PENALTY)
                logits += values[leaves]
            yield tree, values

    def _drawing_chances(self, weights: Weights) -> Weights:
        """Return each row's probability of being drawn for a tree, as a positive or a negative."""

        def about(rows: float, side: np.ndarray) -> np.ndarray:
            return _DRAWN * np.minimum(side * rows / side.sum(), 1)

        positives = min(weights.as_positive.sum(), _MOST_POSITIVES)
        negatives = max(self.negatives * positives, _LEAST_NEGATIVES)
        return Weights(about(positives, weights.as_positive), about(negatives, weights.as_negative))


def _level_rates(
    levels: np.ndarray, weights: Weights, count: int, generator: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rate of each level, and that of each row's levels for training.

    A row's own value comes from other rows alone, or the trees would read its label in it.
    """

    def rates(rows: np.ndarray) -> np.ndarray:
        cells, positive = levels[rows].ravel(), weights.as_positive[rows]
        found = np.bincount(cells, positive.repeat(levels.shape[1]), count)
        expected = np.bincount(cells, minlength=count) * positive.mean()
        return np.log((found + 1) / (expected + 1)).astype("float32")

    fold = generator.permutation(len(levels)) % _RATE_FOLDS
    own = np.empty(levels.shape, "float32")
    for number in range(_RATE_FOLDS):
        own[fold == number] = rates(fold != number)[levels[fold == number]]
    return rates(fold >= 0), own


def _levels(features: Features) -> np.ndarray:
    return features.get("levels", np.zeros((len(features["vector"]), 0), "int32"))


def _inputs(features: Features, columns: np.ndarray, rates: np.ndarray) -> np.ndarray:
    both = np.hstack([features["vector"].take(columns, axis=1), rates])
    return np.ascontiguousarray(both, "float32")


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """Return float32 thresholds that send every float32 value the same way as the originals."""
    near = thresholds.astype("float32")
    return np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)
