"""Finding label leaks: columns that give away which rows were labeled.

A *pattern* is something that a column's cell has or lacks: a value, a range, a word, or being
filled. An honest sign of positives also occurs in the positives that are still unlabeled. So a
pattern is a leak if many labeled rows have it, and hardly any unlabeled row does.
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
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import Finding, Findings, notice, warning
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

CHOSEN_BY_COLUMN = "chosen_by_column"  # the notice's code, if the negatives have the pattern too
_LEAST_ROWS, _LEAST_SHARE = 8, 0.1  # of the positives, for a pattern to matter
# Honest data may have this much of its positives labeled, and this few among its unlabeled rows.
_MOST_LABELED, _FEWEST_HIDDEN = 0.9, 0.02
# The ranges to try, as quantiles of the positives' values.
_RANGES = np.array([(0, 0.5), (0.5, 1), (0, 0.9), (0.1, 1), (0.05, 0.95), (0.2, 0.8)])
_WORD_ROWS, _WORDS_TRIED = 1000, 12
_SAMPLE_ROWS = 10_000  # of each label
_FILLED, _RANGE, _WORD = "is filled", "is between {}", "has the word {!r}"


class _Pattern(NamedTuple):
    """A pattern, and how many rows of each label have it."""

    column: Column
    kind: str  # its description, with a place for `value`
    value: str
    positive: int
    negative: int
    unlabeled: int


def without_leaks(
    schema: Schema,
    source: Source,
    inputs: Mapping[str, np.ndarray],
    labels: np.ndarray,
    typed: Collection[str],
) -> tuple[Schema, Source, Findings]:
    """Leave out each column that leaks the labels. A text only loses the words that do.

    Args:
        schema: The table's columns.
        source: Its rows.
        inputs: A sample of those rows, by column name.
        labels: The labels of that sample.
        typed: The columns that the user named with `--type`. They stay whole, with a warning.

    Returns:
        The schema and the source without the leaks, and a finding for each column that has one.
    """
    totals, protected = np.bincount(labels, minlength=3), set(map(name_key, typed))
    clearest, dropped, words = {}, set(), {}
    for heading, leaks in _find_leaks(inputs, schema.columns, labels).items():
        clearest[heading] = leak = max(leaks, key=_clarity)
        if name_key(heading) in protected:
            continue
        if leak.kind == _WORD and leak.column.type == "text":
            words[leak.column.name] = _leaking_words(leaks, inputs[leak.column.name], labels)
        else:
            dropped.add(heading)
    if dropped.issuperset(schema.headings):  # Nearly all positives may have been found.
        dropped = set()
    columns = [column for column in schema.columns if column.heading not in dropped]

    def read(rows: np.ndarray | None) -> Iterator[Batch]:
        for batch in source(rows):
            kept = {column.name: batch.inputs[column.name] for column in columns}
            cleaned = {name: _without_words(words[name], kept[name]) for name in words}
            yield replace(batch, inputs=kept | cleaned)

    findings = tuple(
        _finding(leak, totals, heading in dropped, words.get(leak.column.name))
        for heading, leak in clearest.items()
    )
    return schema.model_copy(update={"columns": columns}), read, findings


def without_leaks_across_files(
    schema: Schema, source: Source, labels: np.ndarray, files: np.ndarray, typed: Collection[str]
) -> tuple[Schema, Source, Findings]:
    """As `without_leaks`, and also leave out the columns whose gaps give away a row's file.

    `labels` and `files` have an entry for every row. This reads a sample of the rows.
    """
    by_label = [np.flatnonzero(labels == label) for label in (POSITIVE, NEGATIVE, UNLABELED)]
    rows = np.sort(np.concatenate([own[:: len(own) // _SAMPLE_ROWS + 1] for own in by_label]))
    batches = [{n: _shortened(v) for n, v in batch.inputs.items()} for batch in source(rows)]
    inputs = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    labels, files, protected = labels[rows], files[rows], set(map(name_key, typed))
    lacking: dict[str, Finding] = {}
    for column in schema.columns:
        name = column.heading
        is_exempt = name_key(name) in protected or column.words_of
        if not is_exempt and _gaps_leak(column, inputs[column.name], files, labels):
            message = (
                f"Column {name!r} is left out: a file lacks it, so its gaps would give the labels "
                f"away. Export it again, or keep it: {flag('--type', f'{name}={column.type}')}"
            )
            lacking[name] = notice("column_dropped", message, name)
    columns = [column for column in schema.columns if column.heading not in lacking]
    if not columns:
        raise PUbNError(
            f"No column is filled in all the files: some lack {listing(lacking)}. Export them "
            "with the same columns."
        )
    shared = schema.model_copy(update={"columns": columns})
    schema, source, findings = without_leaks(shared, source, inputs, labels, typed)
    return schema, source, (*lacking.values(), *findings)


def _shortened(values: np.ndarray) -> np.ndarray:
    """Keep only the start and the end of long texts, which is where labeling adds its words."""
    if values.dtype != object:
        return values
    return np.array([t if len(t) <= 4000 else f"{t[:2000]} {t[-2000:]}" for t in values], object)


def _gaps_leak(column: Column, values: np.ndarray, files: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the files that lack a column hold very unequal shares of the labels.

    That is always so if they hold all the unlabeled rows.
    """
    filled = values != "" if values.dtype == object else ~np.isnan(values)
    sizes = np.bincount(files).clip(1)
    shares = np.bincount(files, filled) / sizes
    usual = filled[shares[files] > 0].mean() if filled.any() else 0
    # An export without some text field may still have it in a few rows.
    nearly_none = shares <= (0.1 * usual if column.type == "text" else 0)
    beyond_chance = (1 - usual) ** sizes < 0.001
    lacks = (nearly_none & beyond_chance)[files] & ~filled
    unlabeled = lacks[labels == UNLABELED].mean()
    by_label = np.array([lacks[labels == label].mean() for label in np.unique(labels)])
    return unlabeled == 1 or np.abs(by_label - unlabeled).max() > 0.25


def _leaking_words(leaks: list[_Pattern], texts: np.ndarray, labels: np.ndarray) -> list[str]:
    """Return the words of these leaks, and those that show as leaks once they are gone."""
    words: list[str] = []
    column = leaks[0].column
    while more := [leak.value for leak in leaks if leak.kind == _WORD and leak.value not in words]:
        words, texts = words + more, _without_words(more, texts)
        leaks = _find_leaks({column.name: texts}, [column], labels).get(column.heading, [])
    return words


def _without_words(words: list[str], texts: np.ndarray) -> np.ndarray:
    """Remove the words, each with the punctuation that touches it, such as its brackets."""
    pattern = re.compile(rf"(?i)[^\w\s]*(?<![^\W_])(?:{'|'.join(words)})(?![^\W_])[^\w\s]*")
    return np.array([pattern.sub(" ", text).strip() for text in texts], object)


def _find_leaks(
    inputs: Mapping[str, np.ndarray], columns: list[Column], labels: np.ndarray
) -> dict[str, list[_Pattern]]:
    """Return the leaks under each heading."""
    totals = np.bincount(labels, minlength=3)
    if totals[POSITIVE] < _LEAST_ROWS or totals[UNLABELED] < 10:
        return {}
    least = max(_LEAST_ROWS, _LEAST_SHARE * totals[POSITIVE])
    suspects = [
        pattern
        for column in columns
        for pattern in _patterns(inputs[column.name], column, labels, least)
        if pattern.positive >= least and pattern.unlabeled <= pattern.positive + pattern.negative
    ]
    # Several signs with a few unlabeled rows each show that most positives have been labeled.
    strong = [p for p in suspects if 0.03 * p.positive < p.unlabeled < 0.3 * p.positive]
    signs = {(p.column.name, p.value if p.kind == _WORD else "") for p in strong}
    leaks: dict[str, list[_Pattern]] = {}
    for pattern in suspects:
        if _is_leak(pattern, totals, mostly_labeled=len(signs) >= 3):
            leaks.setdefault(pattern.column.heading, []).append(pattern)
    return leaks


def _is_leak(pattern: _Pattern, totals: np.ndarray, mostly_labeled: bool) -> bool:
    """Test whether fewer unlabeled rows have the pattern than would have an honest sign."""
    share = pattern.positive / totals[POSITIVE]
    # The fewest unlabeled rows that an honest sign has for each labeled positive.
    odds = min(1 / _MOST_LABELED - 1, _FEWEST_HIDDEN * totals[UNLABELED] / totals[POSITIVE])

    def p_value(odds: float) -> float:
        return bdtr(pattern.unlabeled, pattern.unlabeled + pattern.positive, odds / (1 + odds))

    if _is_on_both_labels(pattern, totals):
        return True
    if pattern.kind == _RANGE and share < 0.45:
        return False
    if p_value(odds) < 1e-5:
        return True
    if mostly_labeled:
        return False
    if pattern.kind == _FILLED:
        return p_value(4 * odds) < 1e-3 or (share >= 0.8 and not pattern.unlabeled)
    hardly_ever = pattern.unlabeled <= 0.3 * odds * pattern.positive
    return hardly_ever and (share >= 0.8 or (share >= 0.2 and p_value(4 * odds) < 1e-3))


def _is_on_both_labels(pattern: _Pattern, totals: np.ndarray) -> bool:
    """Return whether the pattern is common in P and bN but not in U, as no honest sign is."""
    positives, negatives, unlabeled = totals
    common = min(pattern.positive / positives, pattern.negative / max(negatives, 1))
    return pattern.negative >= 5 and common >= 0.25 and pattern.unlabeled / unlabeled <= common / 20


def _clarity(pattern: _Pattern) -> float:
    """Score a leak by how much it explains, to choose the one that a message names."""
    explained = pattern.positive + pattern.negative - pattern.unlabeled
    return explained / 2 if pattern.kind == _RANGE else explained


def _finding(leak: _Pattern, totals: np.ndarray, dropped: bool, words: list[str] | None) -> Finding:
    name, where = leak.column.heading, f"{leak.positive:,} of {totals[POSITIVE]:,} positives"
    if leak.negative:
        where += f", {leak.negative:,} of {totals[NEGATIVE]:,} negatives"
    cause = (
        f"gives away whether a row was labeled: it {leak.kind.format(leak.value)} in {where} and "
        f"{leak.unlabeled:,} of {totals[UNLABELED]:,} unlabeled rows that were checked."
    )
    keep = flag("--type", f"{name}={leak.column.type}")
    reason = f"since it {cause} If it was like that before any row was labeled, keep it: {keep}"
    if words:
        message = f"Column {name!r} is read without the word(s) {listing(words)}, {reason}"
        return notice("words_dropped", message, name)
    if dropped:
        code = CHOSEN_BY_COLUMN if _is_on_both_labels(leak, totals) else "column_dropped"
        return notice(code, f"Column {name!r} is left out, {reason}", name)
    mend = "take out of the texts what was added, or use" if leak.kind == _WORD else "use"
    message = (
        f"Column {name!r} {cause} If that came about during or after labeling, the model will "
        f"learn it and not your target: {mend} {flag('--ignore', name)}"
    )
    return warning("label_leak", message, name)


def _patterns(
    values: np.ndarray, column: Column, labels: np.ndarray, least: float
) -> Iterator[_Pattern]:
    """Yield the patterns to test in a column. A single value needs `least` positives.

    The rows are counted once for each *level*, or distinct value. A pattern is a set of levels.
    """
    is_text = values.dtype == object
    tidy = np.array([text.strip().lower() for text in values], object) if is_text else values
    codes, levels = pd.factorize(tidy, use_na_sentinel=False)
    filled = ~(pd.Index(levels, object).isin(MISSING_WORDS) if is_text else np.isnan(levels))
    counts = np.bincount(3 * codes + labels, minlength=3 * len(levels)).reshape(-1, 3)
    each = np.arange(len(levels))

    def pattern(kind: str, has_it: np.ndarray, value: str = "") -> _Pattern:
        return _Pattern(column, kind, value, *(has_it @ counts).tolist())

    def shown(level: int) -> str:
        return repr(values[np.argmax(codes == level)][:60]) if is_text else f"{levels[level]:.7g}"

    if not filled.all():
        yield pattern(_FILLED, filled)
        yield pattern("is empty", ~filled)
    for level in each[filled & (counts[:, POSITIVE] >= least)]:
        yield pattern("is {}", each == level, shown(level))
    if column.type in ("text", "category") and len(levels) > 20:
        for word, has_it in _suspect_words(levels, codes, labels):
            yield pattern(_WORD, has_it, word)
    usual = int(counts[:, UNLABELED].argmax())
    if filled[usual]:
        yield pattern("is other than {}", each != usual, shown(usual))
    if column.type in ("number", "date") and counts[filled, POSITIVE].any():
        order = np.argsort(levels)
        ranks = np.argsort(order)
        of_positives = np.repeat(each, (counts[:, POSITIVE] * filled)[order])  # sorted ranks
        for low, high in of_positives[np.rint(_RANGES * (len(of_positives) - 1)).astype(int)]:
            inside = filled & (ranks >= low) & (ranks <= high)
            yield pattern(_RANGE, inside, f"{shown(order[low])} and {shown(order[high])}")


def _suspect_words(
    texts: np.ndarray, codes: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the words that lean most to the positives in a sample, and which `texts` have each."""

    def shares(label: int) -> dict[str, float]:
        own = codes[labels == label]
        sample = texts[own[:: len(own) // _WORD_ROWS + 1]]
        counts = Counter(w for text in sample for w in dict.fromkeys(re.findall(r"[^\W_]+", text)))
        return {word: count / len(sample) for word, count in counts.items()}

    positive, unlabeled = shares(POSITIVE), shares(UNLABELED)
    ratios = {
        word: share / (unlabeled.get(word, 0) + 1 / _WORD_ROWS)
        for word, share in positive.items()
        if share >= _LEAST_SHARE and unlabeled.get(word, 0) < share / 4
    }
    every = pa.array(texts, pa.large_string()) if ratios else None
    for word in sorted(ratios, key=lambda word: -ratios[word])[:_WORDS_TRIED]:
        found = pc.match_substring_regex(every, rf"(^|[^\pL\pN]){word}($|[^\pL\pN])")
        yield word, found.to_numpy(zero_copy_only=False)
