"""Columns that give away the labeling.

An honest sign of positives also stands in the positives that are still blank. So a mark, such as
a word, a value or a filled cell, is a leak if many labeled rows have it and hardly any blank one.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr

from keras_pubn.data.notation import MISSING_WORDS, flag, name_key
from keras_pubn.data.schema import Batch, Column, Schema, Source
from keras_pubn.errors import listing
from keras_pubn.findings import Finding, Findings, notice, warning
from keras_pubn.groups import POSITIVE, UNLABELED

_LEAST_ROWS, _LEAST_SHARE = 8, 0.1  # of the positives, for a mark to matter
# Honest data may have this much of its positives labeled, and this few among its blank rows.
_MOST_LABELED, _FEWEST_HIDDEN = 0.9, 0.02
_SPANS = ((0, 0.5), (0.5, 1), (0, 0.9), (0.1, 1), (0.05, 0.95), (0.2, 0.8))
_WORD = re.compile(r"[^\W_]+")
_WORD_ROWS, _WORDS_TRIED = 1000, 12
CHOSEN_BY_COLUMN = "chosen_by_column"  # the note's code, if the negatives have the mark too


class Mark(NamedTuple):
    """Something that a column's cells have or lack, and how many rows of each role have it."""

    column: Column
    kind: str  # filled, value, word or span
    phrase: str
    positive: int
    negative: int
    blank: int

    @property
    def word(self) -> str:
        return self.phrase.split("'")[1] if self.kind == "word" else ""


def without_leaks(
    schema: Schema,
    source: Source,
    inputs: Mapping[str, np.ndarray],
    labels: np.ndarray,
    typed: Collection[str],
) -> tuple[Schema, Source, Findings]:
    """Less each column that alone tells labeled rows from blank ones, in a sample of `inputs`.

    A text is more than its mark, so it loses only the telling words. A column that the user has
    `typed` stays whole, with a warning.
    """
    totals, kept = np.bincount(labels, minlength=3), set(map(name_key, typed))
    leaks = _find_marks(inputs, schema.columns, labels)
    marks = {name: max(own, key=_clarity) for name, own in leaks.items()}
    unwanted = {name: mark for name, mark in marks.items() if name_key(name) not in kept}
    words = {
        mark.column.name: _telling_words(leaks[name], inputs[mark.column.name], labels)
        for name, mark in unwanted.items()
        if mark.word and mark.column.type == "text"
    }
    gone = {name for name, mark in unwanted.items() if mark.column.name not in words}
    columns = [column for column in schema.columns if column.heading not in gone]
    if not columns:  # If all of them tell, nearly all positives may have been found.
        columns, gone = schema.columns, set()

    def read(rows: np.ndarray | None) -> Iterator[Batch]:
        for batch in source(rows):
            own = {c.name: _without(words.get(c.name), batch.inputs[c.name]) for c in columns}
            yield replace(batch, inputs=own)

    found = (_finding(m, totals, n in gone, words.get(m.column.name)) for n, m in marks.items())
    return schema.model_copy(update={"columns": columns}), read, tuple(found)


def _telling_words(leaks: list[Mark], texts: np.ndarray, labels: np.ndarray) -> list[str]:
    """The words of these leaks, and those that show as leaks once they are gone."""
    words: list[str] = []
    column = leaks[0].column
    while more := [mark.word for mark in leaks if mark.word and mark.word not in words]:
        words, texts = words + more, _without(more, texts)
        leaks = _find_marks({column.name: texts}, [column], labels).get(column.heading, [])
    return words


def _without(words: list[str] | None, texts: np.ndarray) -> np.ndarray:
    """Each word goes with the signs that touch it, such as its brackets."""
    if not words:
        return texts
    pattern = re.compile(rf"(?i)[^\w\s]*(?<![^\W_])(?:{'|'.join(words)})(?![^\W_])[^\w\s]*")
    return np.array([pattern.sub(" ", text).strip() for text in texts], object)


def _find_marks(
    inputs: Mapping[str, np.ndarray], columns: list[Column], labels: np.ndarray
) -> dict[str, list[Mark]]:
    """The leaks under each heading."""
    totals = np.bincount(labels, minlength=3)
    if totals[POSITIVE] < _LEAST_ROWS or totals[UNLABELED] < 10:
        return {}
    marks = []
    for column in columns:
        for kind, phrase, rows in _candidates(inputs[column.name], column, labels):
            mark = Mark(column, kind, phrase, *np.bincount(labels[rows], minlength=3).tolist())
            if mark.positive >= max(_LEAST_ROWS, _LEAST_SHARE * totals[POSITIVE]):
                marks.append(mark)
    # Several signs with a few blank rows each show that most positives have been labeled.
    nearly = [m for m in marks if 0.03 * m.positive < m.blank < 0.3 * m.positive]
    signs = {(m.column.name, m.phrase if m.kind == "word" else "") for m in nearly}
    by_column: dict[str, list[Mark]] = {}
    for mark in marks:
        if _is_leak(mark, totals, mostly_labeled=len(signs) >= 3):
            by_column.setdefault(mark.column.heading, []).append(mark)
    return by_column


def _is_leak(mark: Mark, totals: np.ndarray, mostly_labeled: bool) -> bool:
    positives, _, blanks = totals
    share = mark.positive / positives
    # The fewest blank rows that an honest sign has for each labeled positive.
    odds = min(1 / _MOST_LABELED - 1, _FEWEST_HIDDEN * blanks / positives)

    def chance(odds: float) -> float:
        return bdtr(mark.blank, mark.blank + mark.positive, odds / (1 + odds))

    if _is_on_both_labels(mark, totals):
        return mark.blank <= mark.positive + mark.negative
    if mark.kind == "span" and share < 0.45:
        return False
    if chance(odds) < 1e-5:
        return True
    if mostly_labeled:
        return False
    if mark.kind == "filled":
        return chance(4 * odds) < 1e-3 or (share >= 0.8 and not mark.blank)
    hardly_ever = mark.blank <= 0.3 * odds * mark.positive
    return hardly_ever and (share >= 0.8 or (share >= 0.2 and chance(4 * odds) < 1e-3))


def _is_on_both_labels(mark: Mark, totals: np.ndarray) -> bool:
    """No sign of positives stands in the labeled negatives as well."""
    positives, negatives, blanks = totals
    in_both = min(mark.positive / positives, mark.negative / max(negatives, 1))
    return bool(mark.negative >= 5 and in_both >= 0.25 and mark.blank / blanks <= in_both / 20)


def _clarity(mark: Mark) -> float:
    """Larger for the mark that explains more. Of like ones, the first and plainest wins."""
    return (mark.positive + mark.negative - mark.blank) * (0.5 if mark.kind == "span" else 1)


def _finding(mark: Mark, totals: np.ndarray, is_left_out: bool, words: list[str] | None) -> Finding:
    name, where = mark.column.heading, f"{mark.positive:,} of {totals[POSITIVE]:,} positives"
    where += f", {mark.negative:,} of {totals[1]:,} negatives" if mark.negative else ""
    sign = (
        f"gives away whether a row was labeled: it {mark.phrase} in {where} and {mark.blank:,} of "
        f"{totals[UNLABELED]:,} blank rows that were checked."
    )
    if is_left_out or words:
        fate = f"is read without the word(s) {listing(words)}" if words else "is left out"
        code = "words_dropped" if words else "column_dropped"
        return notice(
            CHOSEN_BY_COLUMN if is_left_out and _is_on_both_labels(mark, totals) else code,
            f"Column {name!r} {fate}, since it {sign} If it was like that before any row was "
            f"labeled, keep it: {flag('--type', f'{name}={mark.column.type}')}",
            name,
        )
    mend = f"use {flag('--ignore', name)}"
    if mark.kind == "word":
        mend = f"take out of the texts what was added, or {mend}"
    return warning(
        "label_leak",
        f"Column {name!r} {sign} If that came about during or after labeling, the model will "
        f"learn it and not your target: {mend}",
        name,
    )


Candidates = Iterator[tuple[str, str, np.ndarray]]  # a mark's kind, phrase and rows


def _candidates(values: np.ndarray, column: Column, labels: np.ndarray) -> Candidates:
    codes, levels = pd.factorize(values, use_na_sentinel=False)
    if values.dtype == object:
        tidy = pd.Series(levels, dtype="str").fillna("").str.strip().str.lower()
        merged, levels = pd.factorize(tidy)
        codes, empty = merged[codes], levels.isin(MISSING_WORDS)
    else:
        empty = np.isnan(levels)
    filled, positive = ~empty[codes], labels == POSITIVE

    def shown(code: int) -> str:
        value = values[np.argmax(codes == code)]
        return repr(value[:60]) if isinstance(value, str) else f"{value:.7g}"

    if not filled.all():
        yield "filled", "is filled", filled
        yield "value", "is empty", ~filled
    counts = np.bincount(codes[positive & filled])
    for code in np.flatnonzero(counts >= max(_LEAST_ROWS, _LEAST_SHARE * positive.sum())).tolist():
        yield "value", f"is {shown(code)}", codes == code
    if column.type in ("text", "category") and len(levels) > 20:
        yield from _words(np.asarray(levels, object), codes, labels)
    usual = int(np.bincount(codes[labels == UNLABELED]).argmax())
    if not empty[usual]:
        yield "value", f"is other than {shown(usual)}", codes != usual
    if column.type in ("number", "date") and (positive & filled).any():
        order = np.argsort(np.asarray(levels))
        ranks = np.argsort(order)[codes]
        ends = np.quantile(ranks[positive & filled], _SPANS, method="nearest")
        for low, high in ends:
            phrase = f"is between {shown(order[low])} and {shown(order[high])}"
            yield "span", phrase, filled & (ranks >= low) & (ranks <= high)


def _words(texts: np.ndarray, codes: np.ndarray, labels: np.ndarray) -> Candidates:
    """The words that some of the rows show to lean most to the positives, sought in all rows."""

    def shares(label: int) -> dict[str, float]:
        own = codes[labels == label]
        some = texts[own[:: len(own) // _WORD_ROWS + 1]]
        counts = Counter(word for text in some for word in dict.fromkeys(_WORD.findall(text)))
        return {word: count / len(some) for word, count in counts.items()}

    positive, blank = shares(POSITIVE), shares(UNLABELED)
    lean = {
        word: share / (blank.get(word, 0) + 1 / _WORD_ROWS)
        for word, share in positive.items()
        if share >= _LEAST_SHARE and blank.get(word, 0) < share / 4
    }
    every = pa.array(texts, pa.large_string()) if lean else None
    for word in sorted(lean, key=lambda word: -lean[word])[:_WORDS_TRIED]:
        found = pc.match_substring_regex(every, rf"(^|[^\pL\pN]){word}($|[^\pL\pN])")
        yield "word", f"has the word {word!r}", found.to_numpy(zero_copy_only=False)[codes]
