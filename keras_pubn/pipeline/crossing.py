"""Quick learners on repeated folds: every row gets a score from members that never saw it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from keras_pubn.data.splits import make_parts
from keras_pubn.data.store import FeatureStore
from keras_pubn.learners.quick.base import Lesson, Model, QuickLearner, rows_of
from keras_pubn.progress import Progress
from keras_pubn.roles import UNLABELED
from keras_pubn.runtime import derive_seed

_PARTS = 5
_MOST_ROWS = (5_000, 5_000, 20_000)  # of each role
_MOST_BYTES = 256 << 20
# With more positives than this, one round of folds is steady enough.
_FEW_POSITIVES = 1000

Fitted = TypeVar("Fitted")


@dataclass(frozen=True)
class Ranking:
    """One kind of model. The members of the first round of folds are those that ship."""

    learner: str
    kind: str
    store: FeatureStore
    members: Sequence[Model]
    rows: np.ndarray  # that some member learned from
    held_out: np.ndarray  # their logits, each from the members that did not

    def logits(self, rows: np.ndarray) -> np.ndarray:
        at = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        logits, new = self.held_out[at], self.rows[at] != rows
        if new.any():
            chunks = self.store.chunks(rows[new])
            scores = [np.mean([m.scores(chunk) for m in self.members], axis=0) for chunk in chunks]
            logits[new] = self.members[0].link(np.concatenate(scores))
        return logits

    def as_layer(self) -> Any:
        return self.members[0].as_layer(self.members)


@dataclass(frozen=True)
class Crossed:
    """One learner's first step on every fold."""

    rankings: Sequence[Ranking]
    guides: Sequence[np.ndarray]


class Crossing:
    """A sample of `rows` in memory, and its division into folds."""

    def __init__(
        self,
        store: FeatureStore,
        rows: np.ndarray,
        roles: np.ndarray,
        clusters: np.ndarray | None,
        seed: int,
        rounds: int,
    ) -> None:
        generator = np.random.default_rng(seed)
        room = min(1, _MOST_BYTES / store.row_bytes / sum(_MOST_ROWS))
        by_role = [
            generator.permutation(rows[roles[rows] == role])[: int(room * most) + 10]
            for role, most in enumerate(_MOST_ROWS)
        ]
        self.rows = np.sort(np.concatenate(by_role))
        self.roles = roles[self.rows]
        self._store, self._seed, self._features = store, seed, store.take(self.rows)
        own_clusters = None if clusters is None else clusters[self.rows]
        self._rounds = rounds if len(by_role[0]) <= _FEW_POSITIVES else 1
        divisions = [
            make_parts(self.roles, own_clusters, _PARTS, generator) for _ in range(self._rounds)
        ]
        self._unseen = [parts == part for parts in divisions for part in range(_PARTS)]

    def first_step(self, learner: QuickLearner, progress: Progress) -> Crossed:
        steps = list(
            self._on_folds(
                lambda _, lesson: learner.first_step(lesson),
                f"A first look: {learner.name}",
                progress,
            )
        )
        rankings = self._rankings(learner.name, (step.models for step in steps))
        return Crossed(rankings, [step.guide for step in steps])

    def second_step(
        self, learner: QuickLearner, first: Crossed, share: float, progress: Progress
    ) -> list[Ranking]:
        """`share` is that of the positives among the unlabeled rows."""

        def fit(number: int, lesson: Lesson) -> Mapping[str, Model]:
            hidden = share * (lesson.roles == UNLABELED).sum()
            return learner.second_step(lesson, first.guides[number], hidden)

        models = self._on_folds(fit, f"Training: {learner.name}", progress)
        return self._rankings(learner.name, models)

    def _on_folds(
        self, fit: Callable[[int, Lesson], Fitted], title: str, progress: Progress
    ) -> Iterator[Fitted]:
        """Two folds at a time, as each holds a copy of the rows. The results come in order."""

        def on_fold(number: int) -> Fitted:
            seen, seed = ~self._unseen[number], derive_seed(self._seed, 1000 + number)
            return fit(number, Lesson(rows_of(self._features, seen), self.roles[seen], seed))

        numbers = range(len(self._unseen))
        pool = ThreadPoolExecutor(1 if os.environ.get("OMP_NUM_THREADS") == "1" else 2)
        try:
            with threadpool_limits(1, "blas"):  # whose idle threads spin on the other fold's core
                results = pool.map(on_fold, numbers)
                for _ in progress.counted(numbers, title):
                    yield next(results)
        finally:
            pool.shutdown(cancel_futures=True)

    def _rankings(self, learner: str, fitted: Iterable[Mapping[str, Model]]) -> list[Ranking]:
        totals: dict[str, np.ndarray] = {}
        members: dict[str, list[Model]] = {}
        for number, (models, unseen) in enumerate(zip(fitted, self._unseen, strict=True)):
            features = rows_of(self._features, unseen)
            for name, model in models.items():
                totals.setdefault(name, np.zeros(len(self.rows)))[unseen] += model.scores(features)
                if number < _PARTS:
                    members.setdefault(name, []).append(model)
        return [
            Ranking(
                learner, kind, self._store, own, self.rows, own[0].link(totals[kind] / self._rounds)
            )
            for kind, own in members.items()
        ]
