"""Reasons for rows of tables, texts and arrays: what a row would score lower without.

An effect is measured on the whole model, by scoring the row again with one thing changed, as in
Robnik-Šikonja and Kononenko (2008), "Explaining classifications for individual instances". A word
is deleted, and a cell is replaced by values that its column usually holds.

Scoring is what takes time, so only a shortlist of each row's cells and words is tried. It goes by
their *gain*: how much that value raises the logit of a few *reference rows*, which are made up
from the profile of the training data.
"""

import base64
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.data.schema import Batch, Schema
from keras_pubn.errors import PUbNError
from keras_pubn.scoring.cells import (
    WIDEST_ARRAY,
    WORD,
    Columns,
    as_levels,
    as_numbers,
    as_typed,
    batch_of,
    column_types,
    columns_of,
    typed_column,
)
from keras_pubn.scoring.profile import ColumnProfile, Examples, Profile, profile_columns
from keras_pubn.scoring.rows import Scored, score

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

_LEAST_EFFECT = 0.02
_MOST_COLUMNS = 200  # whose values are tried, since trying all costs the square of their number
_READ_CHARACTERS = 20_000  # as many as the model reads
_REMEMBERED_WORDS = 200_000


@dataclass(frozen=True)
class Reason:
    """One thing that raised a row's score. `str` gives it in words."""

    kind: Literal["cell", "word", "image"]
    subject: str  # the column, or a labeled image's label
    value: str  # the cell as typed, the word, or the image's ID
    effect: float  # on the log-odds; for an image, the cosine similarity

    def __str__(self) -> str:
        if self.kind == "image":
            return f"looks like {self.value} ({self.subject})"
        if self.kind == "word":
            return f"{self.subject} contains '{self.value}'"
        if not self.value.strip():
            return f"{self.subject} is blank"
        return f"{self.subject} = {self.value}"


class _Edit(NamedTuple):
    column: str
    rows: np.ndarray
    values: np.ndarray  # a new cell for each of the rows


class _Values:
    """A column's typical values, the last being a gap, and what they do to the reference rows.

    Args:
        logits: [reference rows, values], with each value put into each row.
    """

    def __init__(self, column: ColumnProfile, logits: np.ndarray) -> None:
        self._column, (self._values, shares) = column, column.typical_values()
        effects = logits - (logits @ shares)[:, None]
        # A value that helps some rows and harms others is still worth trying.
        self._gains = effects.clip(0).mean(axis=0)
        # Two values stand in for all, with weights: one that lowers a score, one that raises it.
        self.replacements = []
        clearest = effects[np.argmax(np.abs(effects) @ shares)]
        for side in (clearest < 0, clearest >= 0):
            if len(at := np.flatnonzero(side & (shares > 1e-6))):
                distances = np.abs(clearest[at] - np.average(clearest[at], weights=shares[at]))
                self.replacements.append((self._values[at[[distances.argmin()]]], shares[at].sum()))

    def gains(self, cells: np.ndarray) -> np.ndarray:
        """Estimate the gain of each cell from those of the typical values."""
        kind, gains = self._column.type, self._gains
        if not self._column.is_numeric:
            at = pd.Index(as_levels(self._values, kind)).get_indexer(as_levels(cells, kind))
            return np.where(at < 0, gains.max(), gains[at])  # A rarer level might gain much.
        numbers, knots = as_numbers(cells, kind), as_numbers(self._values[:-1], kind)
        between = np.interp(numbers, knots, gains[:-1]) if len(knots) else 0
        return np.where(np.isnan(numbers), gains[-1], between)


class Explainer:
    """Finds each row's reasons, which do not depend on the rows that come with it.

    Args:
        columns: the profile of each column in training.
        count: the most reasons for one row.
    """

    def __init__(self, scorer: "Scorer", columns: Mapping[str, ColumnProfile], count: int) -> None:
        self._scorer, self._schema = scorer, scorer.preprocessor.schema
        self._count, self._shortlist = count, max(count, 3) + 1
        typical = {name: column.typical_values() for name, column in columns.items()}
        texts = [name for name, column in columns.items() if column.type == "text"]
        names = [name for name, column in columns.items() if column.type != "text"]

        generator, size = np.random.default_rng(0), 1024 if len(names) > _MOST_COLUMNS else 256
        picks = {name: generator.choice(len(v), size, p=p) for name, (v, p) in typical.items()}
        made_up = {name: typical[name][0][at] for name, at in picks.items()}
        logits = self._logits(made_up)
        if len(names) > _MOST_COLUMNS:
            names = heapq.nlargest(_MOST_COLUMNS, names, lambda n: _association(picks[n], logits))
        # They run from a middling score to the highest. Wide tables afford fewer.
        ranks = np.geomspace(size / 2, 1, np.clip(_MOST_COLUMNS // len(columns), 1, 8)).round()
        chosen = np.argsort(-logits, kind="stable")[ranks.astype(int) - 1]
        self._reference = {name: values[chosen] for name, values in made_up.items()}

        edits, rows = [], np.arange(len(chosen))
        for name in names:
            values = typical[name][0]
            edits.append(_Edit(name, rows.repeat(len(values)), np.tile(values, len(rows))))
        self._values = {
            name: _Values(columns[name], edited.reshape(len(rows), -1))
            for name, edited in zip(names, self._edited(self._reference, edits), strict=True)
        }
        self._neutral = {name: self._neutral_text(name, columns[name]) for name in texts}
        self._word_gains: dict[str, dict[str, float]] = {name: {} for name in texts}

    def __call__(self, scored: Scored) -> list[list[Reason]]:
        """Return each row's reasons, with the largest effect first."""
        columns = columns_of(scored.batch, self._schema)
        found: list[list[Reason]] = [[] for _ in scored.raw]
        for row, reason in (*self._cells(scored, columns), *self._words(scored, columns)):
            if reason.effect >= _LEAST_EFFECT:
                found[row].append(reason)
        return [heapq.nlargest(self._count, own, lambda r: r.effect) for own in found]

    def _logits(self, columns: Columns) -> np.ndarray:
        parts = score(self._scorer, [batch_of(columns, self._schema)])
        return np.concatenate([np.empty(0, "float32"), *(scored.raw for scored in parts)])

    def _edited(self, table: Columns, edits: list[_Edit]) -> list[np.ndarray]:
        """For each edit, return the raw logits of its rows of `table` once it is made."""
        rows = np.concatenate([np.empty(0, int), *(edit.rows for edit in edits)])
        edited = {name: values[rows] for name, values in table.items()}
        ends = np.cumsum([len(edit.rows) for edit in edits], dtype=int)
        for edit, end in zip(edits, ends, strict=True):
            edited[edit.column][end - len(edit.rows) : end] = edit.values
        return np.split(self._logits(edited), ends)[:-1]

    def _cells(self, scored: Scored, columns: Columns) -> Iterator[tuple[int, Reason]]:
        if not self._values:
            return
        gains = np.column_stack([own.gains(columns[name]) for name, own in self._values.items()])
        shortlist = np.argsort(-gains, axis=1, kind="stable")[:, : self._shortlist]
        edits, weights = [], []
        for at, (name, values) in enumerate(self._values.items()):
            listed = np.flatnonzero((shortlist == at).any(axis=1))
            for value, weight in values.replacements:
                rows = listed[columns[name][listed] != value]
                edits.append(_Edit(name, rows, value.repeat(len(rows))))
                weights.append(weight * self._scorer.calibration.slope)
        effects = {name: np.zeros(len(scored.raw)) for name in self._values}
        for edit, weight, logits in zip(edits, weights, self._edited(columns, edits), strict=True):
            effects[edit.column][edit.rows] += weight * (scored.raw[edit.rows] - logits)
        for name, effect in effects.items():
            rows, typed = np.flatnonzero(effect > 0), typed_column(scored.batch, name)
            shown = as_typed(pd.Series(columns[name])) if typed is None else typed
            for row, cell in zip(rows.tolist(), shown.iloc[rows].tolist(), strict=True):
                yield row, Reason("cell", name, cell, float(effect[row]))

    def _text_logits(self, name: str, texts: list[str]) -> np.ndarray:
        """Return the raw logit of the middling reference row with each of these texts."""
        edit = _Edit(name, np.zeros(len(texts), int), np.array(texts, object))
        return self._edited(self._reference, [edit])[0]

    def _neutral_text(self, name: str, column: ColumnProfile) -> str:
        """Make a text to try words in. Alone, a common word would weigh as much as a rare one."""
        common = list(column.shares)[:50] or [""]
        logits = self._text_logits(name, common)
        return " ".join(common[at] for at in np.argsort(np.abs(logits - np.median(logits)))[:8])

    def _words(self, scored: Scored, columns: Columns) -> Iterator[tuple[int, Reason]]:
        slope = self._scorer.calibration.slope
        for name, gains in self._word_gains.items():
            # Words stand at the odd positions, between all that separates them.
            parts = [WORD.split(text[:_READ_CHARACTERS].lower()) for text in columns[name]]
            counts = [Counter(own[1::2]) for own in parts]
            if len(gains) > _REMEMBERED_WORDS:
                gains.clear()
            new = sorted(set().union(*counts) - gains.keys())
            logits = self._text_logits(name, [f"{self._neutral[name]} {w}" for w in ("", *new)])
            gains.update(zip(new, (logits[1:] - logits[0]).tolist(), strict=True))
            tried = []
            for row, own in enumerate(counts):
                ranked = ((gains[word] * times**0.5, word) for word, times in own.items())
                tried += [(row, word) for _, word in heapq.nlargest(self._shortlist, ranked)]
            texts = ["".join([part for part in parts[row] if part != word]) for row, word in tried]
            edit = _Edit(name, np.array([row for row, _ in tried], int), np.array(texts, object))
            for (row, word), logit in zip(tried, self._edited(columns, [edit])[0], strict=True):
                yield row, Reason("word", name, word, slope * float(scored.raw[row] - logit))


def _association(groups: np.ndarray, logits: np.ndarray) -> float:
    """Return the logits' sum of squares between the groups, less what chance would give."""
    sizes, sums = np.bincount(groups), np.bincount(groups, logits - logits.mean())
    return (sums**2 / np.maximum(sizes, 1)).sum() - np.count_nonzero(sizes) * logits.var()


if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

MOST_REASONS = 20


def has_reasons(schema: Schema) -> bool:
    """Say whether rows of this schema can be explained. Very wide arrays cannot."""
    return schema.kind == "images" or bool(column_types(schema))


def reasons_for(
    scorer: "Scorer", profile: Profile | None, count: int
) -> Callable[[Scored], list[list[Reason]]]:
    """Make a function from scored rows to up to `count` reasons for each, the strongest first.

    Without a profile, as in a run of format 1, the first rows stand for the training data.
    """
    schema = scorer.preprocessor.schema
    if not 1 <= count <= MOST_REASONS:
        raise PUbNError(f"Ask for 1 to {MOST_REASONS} reasons, not {count}.")
    if not has_reasons(schema):
        raise PUbNError(
            f"There are no reasons for arrays of over {WIDEST_ARRAY} entries a row. Train on the "
            "table or the texts themselves."
        )
    if schema.kind == "images":
        if profile is None or (examples := profile.examples) is None:
            raise PUbNError("This run kept no labeled images to compare with. Train it again.")
        return lambda scored: _nearest_images(_embed(scorer, scored.batch), examples, count)
    explainer = None

    def reasons(scored: Scored) -> list[list[Reason]]:
        nonlocal explainer
        if explainer is None:
            first = columns_of(scored.batch, schema)
            columns = profile.columns if profile else profile_columns(first, schema)
            explainer = Explainer(scorer, columns, count)
        return explainer(scored)

    return reasons


def reason_columns(reasons: list[list[Reason]], count: int) -> dict[str, np.ndarray]:
    """Put each row's reasons into words, as the columns `reason_1` to `reason_<count>`."""
    return {
        f"reason_{at + 1}": np.array([str(own[at]) if own[at:] else "" for own in reasons], object)
        for at in range(count)
    }


def embed_examples(scorer: "Scorer", batches: Iterable[Batch], labels: list[str]) -> Examples:
    """Embed labeled images, for a profile to keep."""
    ids, vectors = [], []
    for batch in batches:
        ids += list(batch.ids)
        vectors.append(_embed(scorer, batch))
    packed = np.concatenate(vectors).clip(-6e4, 6e4).astype("<f2").tobytes()
    return Examples(ids=ids, roles=labels, vectors=base64.b64encode(packed).decode())


def _embed(scorer: "Scorer", batch: Batch) -> np.ndarray:
    """Return an encoder's vectors, or else what the first network's last layer reads."""
    import keras

    def before_last_layer(network: Any, inputs: Any) -> Any:
        last = network.layers[-1]
        outputs = keras.Model(network.input, last.input)(inputs)
        is_wrapper = isinstance(last, keras.layers.Wrapper)
        return before_last_layer(last.layer, outputs) if is_wrapper else outputs

    features = scorer.preprocessor.features(batch)
    if "vector" in features:
        return features["vector"]
    vectors = before_last_layer(scorer.networks[0], features)
    return np.asarray(vectors, "float32").reshape(len(batch), -1)


def _nearest_images(vectors: np.ndarray, examples: Examples, count: int) -> list[list[Reason]]:
    known = np.frombuffer(base64.b64decode(examples.vectors), "<f2").astype("float32")
    known = known.reshape(len(examples.ids), -1)

    def directions(points: np.ndarray) -> np.ndarray:
        centered = points - known.mean(axis=0)
        return centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-9)

    return [
        [
            Reason("image", examples.roles[at], examples.ids[at], float(cosines[at]))
            for at in np.argsort(-cosines, kind="stable")[:count]
        ]
        for cosines in directions(vectors) @ directions(known).T
    ]
