"""Why a row scores as it does: the cells and words without which it would score lower.

Every effect is measured on the whole model, by scoring the row again with one thing changed. A
cell gives way to the values that its column usually holds, and a word is deleted. Scoring is what
takes time, so each value's effect on a few made-up rows first picks the changes worth trying.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.data.schema import CHUNK_ROWS
from keras_pubn.scoring import cells as cell_values
from keras_pubn.scoring.cells import WORD, Columns, as_levels, as_numbers, from_numbers
from keras_pubn.scoring.profile import ColumnProfile
from keras_pubn.scoring.rows import Scored, raw_logits

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

_LEAST_EFFECT = 0.02
_GRID_NUMBERS, _GRID_LEVELS = 12, 24
_CHUNK_CELLS = 1 << 19
_READ_CHARACTERS = 20_000  # as many as the model reads
_REMEMBERED_WORDS = 200_000


@dataclass(frozen=True)
class Reason:
    kind: Literal["cell", "word", "image"]
    subject: str  # the column, or a labeled image's role
    value: str  # the cell as typed, the word, or the image's ID
    effect: float  # on the log-odds; for an image, its likeness

    def __str__(self) -> str:
        if self.kind == "image":
            return f"looks like {self.value} ({self.subject})"
        if self.kind == "word":
            return f"{self.subject} contains '{self.value}'"
        return (
            f"{self.subject} = {self.value}" if self.value.strip() else f"{self.subject} is blank"
        )


class _Edit(NamedTuple):
    column: str
    rows: np.ndarray
    values: np.ndarray  # a new cell for each of the rows


class _Grid(NamedTuple):
    """Values that stand for all of a column's, the last being a gap, and their shares."""

    values: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, column: ColumnProfile) -> "_Grid":
        if column.is_numeric:
            count = min(len(column.values), _GRID_NUMBERS)
            picked = np.linspace(0, len(column.values) - 1, count).round().astype(int)
            nearest = np.linspace(0, count - 1, len(column.values)).round().astype(int)
            values = from_numbers(np.append(np.array(column.values)[picked], np.nan), column.type)
            shares = np.bincount(nearest, np.diff(column.up_to, prepend=0))
        else:
            levels = [] if column.type == "text" else list(column.shares)[:_GRID_LEVELS]
            values = np.array([*levels, ""], object)
            shares = np.array([column.shares[level] for level in levels])
        shares = np.append(shares * (1 - column.gaps), column.gaps + 1e-9)
        return cls(values, shares / shares.sum())

    def stand_ins(self, effects: np.ndarray) -> list[tuple[int, float]]:
        """Two positions and weights: for the values that lower a score, and those that raise it."""
        sides = [(side & (self.shares > 1e-6)).nonzero()[0] for side in (effects < 0, effects >= 0)]
        chosen = []
        for side in filter(len, sides):
            mean = np.average(effects[side], weights=self.shares[side])
            chosen.append((side[np.argmin(np.abs(effects[side] - mean))], self.shares[side].sum()))
        return chosen


class Explainer:
    """Gives each row up to `count` reasons, which do not depend on the rows that come with it."""

    def __init__(self, scorer: "Scorer", columns: Mapping[str, ColumnProfile], count: int) -> None:
        self._scorer, self._schema = scorer, scorer.preprocessor.schema
        self._columns, self._count = columns, count
        self._grids = {name: _Grid.of(column) for name, column in columns.items()}
        self._anchors = self._make_anchors()
        self._promise: dict[str, np.ndarray] = {}
        self._stand_ins: dict[str, list[tuple[int, float]]] = {}
        self._try_values()
        texts = [name for name, column in columns.items() if column.type == "text"]
        self._carriers = {name: self._neutral_words(name) for name in texts}
        self._word_promise: dict[str, dict[str, float]] = {name: {} for name in texts}

    def __call__(self, scored: Scored) -> list[list[Reason]]:
        columns = cell_values.columns_of(scored.batch, self._schema)
        found: list[list[Reason]] = [[] for _ in scored.raw]
        for row, reason in (*self._cells(scored, columns), *self._words(scored, columns)):
            if reason.effect >= _LEAST_EFFECT:
                found[row].append(reason)
        return [heapq.nlargest(self._count, own, lambda r: r.effect) for own in found]

    def _logits(self, base: Columns, edits: list[_Edit]) -> list[np.ndarray]:
        """For each edit, the raw logits of its rows of `base` once it is made."""
        rows = np.concatenate([np.empty(0, int), *(edit.rows for edit in edits)])
        starts = np.cumsum([0, *(len(edit.rows) for edit in edits)])
        size = min(CHUNK_ROWS, _CHUNK_CELLS // len(base))

        def chunk(first: int) -> Columns:
            columns = {name: values[rows[first : first + size]] for name, values in base.items()}
            for edit, start in zip(edits, starts, strict=False):
                values = edit.values[max(first - start, 0) : max(first + size - start, 0)]
                columns[edit.column][max(start - first, 0) :][: len(values)] = values
            return columns

        batches = (
            cell_values.batch_of(chunk(at), self._schema) for at in range(0, len(rows), size)
        )
        return np.split(raw_logits(self._scorer, batches)[0], starts[1:])[:-1]

    def _make_anchors(self) -> Columns:
        """Made-up rows, from the highest-scoring to a middling one. Wide tables afford fewer."""
        generator, grids = np.random.default_rng(0), self._grids
        drawn = {name: generator.choice(g.values, 256, p=g.shares) for name, g in grids.items()}
        raw, _ = raw_logits(self._scorer, [cell_values.batch_of(drawn, self._schema)])
        places = np.geomspace(128, 1, np.clip(200 // len(grids), 1, 8)).round().astype(int) - 1
        chosen = np.argsort(-raw, kind="stable")[places]
        return {name: values[chosen] for name, values in drawn.items()}

    def _try_values(self) -> None:
        anchors = np.arange(len(next(iter(self._anchors.values()))))
        edits = [
            _Edit(name, anchors.repeat(len(grid.values)), np.tile(grid.values, len(anchors)))
            for name, grid in self._grids.items()
            if self._columns[name].type != "text"
        ]
        for edit, logits in zip(edits, self._logits(self._anchors, edits), strict=True):
            grid, logits = self._grids[edit.column], logits.reshape(len(anchors), -1)
            effects = logits - (logits @ grid.shares)[:, None]
            # A value that helps some rows and harms others is still worth trying.
            self._promise[edit.column] = effects.clip(0).mean(axis=0)
            clearest = effects[np.argmax(np.abs(effects) @ grid.shares)]
            self._stand_ins[edit.column] = grid.stand_ins(clearest)

    def _promise_of(self, name: str, cells: np.ndarray) -> np.ndarray:
        column, grid, promise = self._columns[name], self._grids[name], self._promise[name]
        if not column.is_numeric:
            known = pd.Index(as_levels(grid.values, column.type))
            # A level beyond the grid gets the benefit of the doubt.
            return np.append(promise, promise.max())[
                known.get_indexer(as_levels(cells, column.type))
            ]
        numbers, knots = as_numbers(cells, column.type), as_numbers(grid.values[:-1], column.type)
        between = np.interp(numbers, knots, promise[:-1]) if len(knots) else 0
        return np.where(np.isnan(numbers), promise[-1], between)

    def _cells(self, scored: Scored, columns: Columns) -> Iterator[tuple[int, Reason]]:
        names = list(self._promise)
        if not names:
            return
        promise = np.column_stack([self._promise_of(name, columns[name]) for name in names])
        shortlist = np.argsort(-promise, axis=1, kind="stable")[:, : max(self._count, 3) + 1]
        edits, weights = [], []
        for at, name in enumerate(names):
            listed = np.flatnonzero((shortlist == at).any(axis=1))
            for position, weight in self._stand_ins[name]:
                value = self._grids[name].values[[position]]
                rows = listed[columns[name][listed] != value]
                edits.append(_Edit(name, rows, value.repeat(len(rows))))
                weights.append(weight * self._scorer.calibration.slope)
        effects = {name: np.zeros(len(scored.raw)) for name in names}
        for edit, weight, logits in zip(edits, weights, self._logits(columns, edits), strict=True):
            effects[edit.column][edit.rows] += weight * (scored.raw[edit.rows] - logits)
        for name, effect in effects.items():
            rows, typed = np.flatnonzero(effect > 0), cell_values.typed_column(scored.batch, name)
            shown = cell_values.as_typed(pd.Series(columns[name])) if typed is None else typed
            for row, cell in zip(rows.tolist(), shown.iloc[rows].tolist(), strict=True):
                yield row, Reason("cell", name, cell, float(effect[row]))

    def _as_texts(self, name: str, texts: list[str]) -> np.ndarray:
        """The raw logit of a middling row with each of these texts."""
        edit = _Edit(name, np.zeros(len(texts), int), np.array(texts, object))
        return self._logits(self._anchors, [edit])[0]

    def _neutral_words(self, name: str) -> str:
        """A text to try a word in. Alone, a common word would weigh as much as a rare one."""
        common = list(self._columns[name].shares)[:50] or [""]
        logits = self._as_texts(name, common)
        return " ".join(common[at] for at in np.argsort(np.abs(logits - np.median(logits)))[:8])

    def _words(self, scored: Scored, columns: Columns) -> Iterator[tuple[int, Reason]]:
        slope = self._scorer.calibration.slope
        for name, promise in self._word_promise.items():
            # Words stand at the odd positions, between all that separates them.
            parts = [WORD.split(text[:_READ_CHARACTERS].lower()) for text in columns[name]]
            counts = [Counter(own[1::2]) for own in parts]
            if len(promise) > _REMEMBERED_WORDS:
                promise.clear()
            new = sorted(set().union(*counts) - promise.keys())
            logits = self._as_texts(name, [f"{self._carriers[name]} {w}" for w in ("", *new)])
            promise.update(zip(new, (logits[1:] - logits[0]).tolist(), strict=True))
            tried = [
                (row, word)
                for row, own in enumerate(counts)
                for _, word in heapq.nlargest(
                    max(self._count, 3) + 1, ((promise[w] * n**0.5, w) for w, n in own.items())
                )
            ]
            texts = ["".join([part for part in parts[row] if part != word]) for row, word in tried]
            edit = _Edit(name, np.array([row for row, _ in tried], int), np.array(texts, object))
            for (row, word), logit in zip(tried, self._logits(columns, [edit])[0], strict=True):
                yield row, Reason("word", name, word, slope * float(scored.raw[row] - logit))
