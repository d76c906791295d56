"""Cheap out-of-fold classifiers that need no prior: for π and ρ, and as baselines."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import normalize

from keras_pubn.data.splits import make_parts
from keras_pubn.data.store import Features, FeatureStore
from keras_pubn.roles import Groups

_MOST_LABELED, _MOST_UNLABELED = 5_000, 20_000
_FOLDS = 5
_LANDMARKS = 500
_MOST_TREE_COLUMNS = 300


def thinned(groups: Groups, seed: int) -> Groups:
    generator = np.random.default_rng(seed)
    limits = (_MOST_LABELED, _MOST_LABELED, _MOST_UNLABELED)
    return Groups(
        *(
            rows if len(rows) <= most else np.sort(generator.choice(rows, most, replace=False))
            for rows, most in zip(groups, limits, strict=True)
        )
    )


@dataclass(frozen=True)
class _Classifier:
    """Logistic regression, averaged with boosted trees where the columns are a table's."""

    models: list[Any]

    @classmethod
    def fit(cls, views: list[Any], target: np.ndarray, seed: int) -> "_Classifier":
        # scikit-learn 1.10 deprecates C for its inverse, and Python 3.11 stops at 1.9.
        penalty = {"alpha": 1 / 3} if "alpha" in LogisticRegression().get_params() else {"C": 3.0}
        linear = LogisticRegression(**penalty, max_iter=100, tol=1e-3, class_weight="balanced")
        trees = HistGradientBoostingClassifier(
            learning_rate=0.1,
            max_iter=60,
            max_depth=4,
            max_features=0.3,
            max_bins=63,
            min_samples_leaf=int(np.clip(len(target) // 20, 2, 30)),
            l2_regularization=5.0,
            early_stopping=False,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            pairs = zip((linear, trees), views, strict=False)
            return cls([model.fit(view, target) for model, view in pairs])

    def score(self, views: list[Any]) -> np.ndarray:
        pairs = zip(self.models, views, strict=True)
        return np.mean([model.decision_function(view) for model, view in pairs], axis=0)


class Probe:
    """A sample of some groups' rows, in the form that `_Classifier` reads."""

    def __init__(
        self, store: FeatureStore, groups: Groups, seed: int, clusters: np.ndarray | None = None
    ) -> None:
        self._store, self._seed = store, seed
        self.groups = thinned(groups, seed)
        self.rows = self.groups.rows()
        self._clusters = None if clusters is None else clusters[self.rows]
        self._kernel: Nystroem | None = None
        self._views = self.views(self.rows)

    def views(self, rows: np.ndarray) -> list[Any]:
        return self._views_of([with_flat_vectors(chunk) for chunk in self._store.chunks(rows)])

    def _views_of(self, chunks: list[Features]) -> list[Any]:
        parts = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        dense = np.nan_to_num(parts["vector"])
        if self._kernel is None:
            gamma = 0.5 / max(float(dense.var(axis=0).sum()), 1e-9)
            size = min(_LANDMARKS, len(dense))
            self._kernel = Nystroem(gamma=gamma, n_components=size, random_state=self._seed).fit(
                dense
            )
            self._terms = int(parts["terms"].max()) + 1 if "terms" in parts else 0
        smooth = self._kernel.transform(dense).astype("float32")
        if "terms" in parts:
            return [_with_terms(smooth, parts["terms"], parts["weights"], self._terms)]
        is_table = self._store.layout[0][0] == "vector" and dense.shape[1] <= _MOST_TREE_COLUMNS
        return [smooth, dense] if is_table else [smooth]

    def _part(self, mask: np.ndarray) -> list[Any]:
        return [view[mask] for view in self._views]

    def out_of_fold(self, labeled: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """A score for each of `rows`, from a classifier that did not see it.

        The classifier tells the `labeled` rows from `others`, or from all the rest.
        """
        target = np.isin(self.rows, labeled)
        usable = target | np.isin(self.rows, self.rows if others is None else others)
        scores = np.empty(len(self.rows))
        for seen, unseen in self._splits(target, usable):
            seen = seen[usable[seen]]
            scores[unseen] = _Classifier.fit(self._part(seen), target[seen], self._seed).score(
                self._part(unseen)
            )
        return scores

    def _splits(self, target: np.ndarray, usable: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        if self._clusters is not None:
            roles = np.select([target, usable], [0, 1], 2)
            parts = make_parts(roles, self._clusters, _FOLDS, np.random.default_rng(self._seed))
            return [(np.flatnonzero(parts != n), np.flatnonzero(parts == n)) for n in set(parts)]
        folds = StratifiedKFold(min(_FOLDS, target.sum()), shuffle=True, random_state=self._seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return list(folds.split(self.rows, target + 2 * usable))

    def score_new(self, groups: Groups, others: np.ndarray | None = None) -> Groups:
        """Scores of other rows, from a classifier of P against `others` or all the rest."""
        target = np.isin(self.rows, self.groups.positive)
        usable = target | np.isin(self.rows, self.rows if others is None else others)
        classifier = _Classifier.fit(self._part(usable), target[usable], self._seed)
        return groups.map(
            lambda rows: classifier.score(self.views(rows)) if len(rows) else np.empty(0)
        )

    def by_group(self, scores: np.ndarray) -> Groups:
        return Groups(*(scores[np.searchsorted(self.rows, rows)] for rows in self.groups))

    def tolerates_mirroring(self, validation: Groups) -> bool:
        """Whether mirrored validation images are told from U about as well as the originals."""
        classifier = _Classifier.fit(
            self._views, np.isin(self.rows, self.groups.positive), self._seed
        )
        validation = thinned(validation, self._seed)

        def gap(direction: int) -> float:
            def score(rows: np.ndarray) -> np.ndarray:
                chunks = self._store.chunks(rows)
                return classifier.score(
                    self._views_of(
                        [
                            with_flat_vectors({"pixels": c["pixels"][:, :, ::direction]})
                            for c in chunks
                        ]
                    )
                )

            positive, unlabeled = score(validation.positive), np.sort(score(validation.unlabeled))
            return float(np.searchsorted(unlabeled, positive).mean() / len(unlabeled) - 0.5)

        return gap(-1) > 0.75 * gap(1) - 0.01


def with_flat_vectors(features: Features) -> Features:
    if "pixels" in features:
        return {"vector": _edges_and_colors(features["pixels"])}
    return {**features, "vector": features["vector"].reshape(len(features["vector"]), -1)}


def _with_terms(dense: np.ndarray, terms: np.ndarray, weights: np.ndarray, width: int) -> Any:
    rows, slots = np.nonzero((weights != 0) & (terms < width))
    bag = sparse.csr_array((weights[rows, slots], (rows, terms[rows, slots])), (len(terms), width))
    return sparse.hstack([bag, sparse.csr_array(dense)], format="csr")


def _edges_and_colors(pixels: np.ndarray) -> np.ndarray:
    """Histograms of edge direction, and mean colors, on a grid of 4 × 4 cells."""
    images = pixels.astype("float32") / 255
    down, right = np.gradient(images.mean(axis=3), axis=(1, 2))
    angles = np.arange(8, dtype="float32") * np.float32(np.pi / 4)
    along = down[..., None] * np.sin(angles) + right[..., None] * np.cos(angles)
    edges = np.maximum(along - 0.6 * np.hypot(down, right)[..., None], 0)

    def cells(values: np.ndarray) -> np.ndarray:
        side = values.shape[1]
        tents = np.maximum(
            1 - np.abs((np.arange(side) + 0.5) * 4 / side - 0.5 - np.arange(4)[:, None]), 0
        )
        tents = (tents / tents.sum(axis=1, keepdims=True)).astype("float32")
        return np.einsum("nhwc,ih,jw->nijc", values, tents, tents, optimize=True).reshape(
            len(values), -1
        )

    colors = cells(images)
    return np.hstack([normalize(np.sqrt(cells(edges))), 1.5 * colors / np.sqrt(colors.shape[1])])
