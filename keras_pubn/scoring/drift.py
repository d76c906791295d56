"""Warnings of data drift: new rows that are unlike those that the model was trained on.

A sample of the new rows is compared with the run's `Profile`, column by column. A change is
reported if it is statistically significant, and also large enough to matter.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from keras_pubn.errors import listing
from keras_pubn.findings import Finding, Findings, warning
from keras_pubn.scoring import profile as profiles
from keras_pubn.scoring.cells import as_levels, as_numbers, batch_of, columns_of, from_numbers
from keras_pubn.scoring.profile import ColumnProfile, Profile
from keras_pubn.scoring.rows import Scored, score

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

# The share of predictions that would change if a column held these cells instead.
Impact = Callable[[np.ndarray], float]

_SIGNIFICANCE = 1e-5  # Each file gets many tests.
_LEAST_CHANGE = 0.03  # as a share of the rows
_LEAST_IMPACT = 0.02
_TRIAL_ROWS = 1000
_MOST_COLUMNS = 30  # whose impact is measured, and that are named


class DriftCheck:
    """Keeps a bounded random sample of the rows that are scored, and compares it at the end.

    Args:
        profile: of the training rows. Without one, only the reader's findings are passed on.
    """

    def __init__(self, scorer: "Scorer", profile: Profile | None) -> None:
        self._scorer, self._schema = scorer, scorer.preprocessor.schema
        self._profile = profile or Profile(columns={})
        self._generator, self._size = np.random.default_rng(0), profiles.sample_size(self._schema)
        # Each row draws a random key, and the sample is the rows with the lowest keys.
        self._keys, self._highest_key = np.empty(0), 1.0
        self._parts: dict[str, list[np.ndarray]] = {name: [] for name in self._profile.columns}
        self._read: Findings = ()
        self._rows = self._flagged = self._trials = 0

    def over(self, parts: Iterable[Scored]) -> Iterator[Scored]:
        """Pass scored rows on, and keep some of them."""
        for scored in parts:
            self._rows += len(scored.batch)
            self._flagged += int(scored.prediction.sum())
            self._read = scored.batch.findings
            keys = self._generator.random(len(scored.raw))
            kept = np.flatnonzero(keys < self._highest_key)
            self._keys = np.append(self._keys, keys[kept])
            columns = columns_of(scored.batch, self._schema)
            for name, column in self._profile.columns.items():
                cells = columns[name][kept]
                if column.type == "text":
                    cells = np.array([c[: profiles.COMPARED_CHARACTERS] for c in cells], object)
                self._parts[name].append(cells)
            if len(self._keys) > 2 * self._size:
                self._cut_to_size()
            yield scored

    def findings(self) -> Findings:
        """Return what reading the rows found, and how they differ from those of the training."""
        if not self._rows:
            return ()
        self._cut_to_size()
        changes = (
            finding
            for name, column in self._profile.columns.items()
            for finding in compare(name, column, self._parts[name][0], partial(self._impact, name))
        )
        threshold = self._scorer.calibration.threshold
        flagged = check_flagged(self._profile, threshold, self._flagged, self._rows)
        return (*self._read, *itertools.islice(changes, _MOST_COLUMNS), *flagged)

    def _cut_to_size(self) -> None:
        kept = np.argsort(self._keys)[: self._size]
        self._keys, self._highest_key = self._keys[kept], self._keys[kept[-1]]
        self._parts = {name: [np.concatenate(parts)[kept]] for name, parts in self._parts.items()}

    def _flags(self, changed: dict[str, np.ndarray]) -> np.ndarray:
        columns = {n: changed.get(n, cells)[:_TRIAL_ROWS] for n, (cells,) in self._parts.items()}
        parts = score(self._scorer, [batch_of(columns, self._schema)])
        return np.concatenate([scored.prediction for scored in parts])

    def _impact(self, name: str, cells: np.ndarray) -> float:
        self._trials += 1
        if self._trials > _MOST_COLUMNS:
            return 0.0
        now, then = self._flags({}), self._flags({name: cells})
        # Where few rows are flagged, a few changes matter more.
        return float((now != then).mean() / np.clip(5 * max(now.mean(), then.mean()), 0.25, 1))


def _differs(before: float, rows_before: float, now: float, rows_now: float) -> bool:
    """Test whether two shares differ significantly, by a one-sided Fisher's exact test."""
    rows = [round(rows_before), round(rows_now)]
    hits = [round(before * rows[0]), round(now * rows[1])]
    if not all(rows):
        return False
    draw = (sum(rows), sum(hits), rows[1])
    if now < before:
        return bool(stats.hypergeom.cdf(hits[1], *draw) < _SIGNIFICANCE)
    return bool(stats.hypergeom.sf(hits[1] - 1, *draw) < _SIGNIFICANCE)


def check_flagged(profile: Profile, threshold: float, flagged: int, rows: int) -> Iterator[Finding]:
    """Warn if the share of flagged rows is far from that in training.

    New rows may be like the whole population, like its unlabeled rows, or in between.
    """
    if not rows or not profile.probabilities:
        return
    shares = [profiles.flagged_share(q, threshold) for q in profile.probabilities]
    share = flagged / rows
    expected = float(np.clip(share, min(shares), max(shares)))
    far = not expected / 2 <= share <= 2 * expected or abs(share - expected) > 0.2
    if far and _differs(expected, profile.rows, share, rows):
        yield warning(
            "flagged_share",
            f"{share:.2%} of these rows are flagged, where about {expected:.2%} were in training. "
            "Unless they were picked to be different, check that the file is written as the "
            "training data was. The run's estimates do not describe these rows.",
        )


def compare(
    name: str, saved: ColumnProfile, cells: np.ndarray, impact: Impact
) -> Iterator[Finding]:
    """Warn of each way in which a column's new cells differ from its `saved` profile."""
    gaps = profiles.gap_share(cells, saved.type)
    is_large = gaps - saved.gaps >= _LEAST_CHANGE or gaps - saved.gaps <= -0.2
    if is_large and _differs(saved.gaps, saved.rows, gaps, len(cells)):
        yield warning(
            "drift_gaps",
            f"Column {name!r} is blank in {gaps:.0%} of the rows, and was in {saved.gaps:.0%} in "
            "training. Write it as it was then, or train again on rows like these.",
            name,
        )
    if gaps < 1 and (saved.values or saved.shares):
        rows = (saved.rows * (1 - saved.gaps), len(cells) * (1 - gaps))
        if saved.is_numeric:
            yield from _compare_range(name, saved, cells, rows, impact)
        elif saved.type == "text":
            yield from _compare_words(name, saved, cells, rows)
        else:
            yield from _compare_levels(name, saved, cells, rows)


def _compare_range(
    name: str, saved: ColumnProfile, cells: np.ndarray, rows: tuple[float, float], impact: Impact
) -> Iterator[Finding]:
    numbers = as_numbers(cells, saved.type)
    present = np.sort(numbers[~np.isnan(numbers)])
    before = np.array([saved.below, saved.up_to]).ravel()
    now = profiles.cumulative_shares(present, np.array(saved.values)).ravel()
    # The arcsine gives a change in the tails its due weight.
    clearest = np.argmax(np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before))))
    distance = np.abs(now - before).max()
    if distance < _LEAST_CHANGE or not _differs(before[clearest], rows[0], now[clearest], rows[1]):
        return
    # Later dates are only to be expected.
    is_gross = now[0] >= 0.5 if saved.type == "date" else distance >= 0.5
    ranks = profiles.cumulative_shares(present, numbers).mean(axis=0)
    moved_back = np.where(np.isnan(numbers), np.nan, saved.quantiles(ranks))
    if not is_gross and impact(from_numbers(moved_back, saved.type)) < _LEAST_IMPACT:
        return

    cause = "how its dates are written" if saved.type == "date" else "its unit"
    yield warning(
        "drift_range",
        f"Column {name!r} {_change_of_range(saved, present)} in training. Check {cause}. If the "
        "change is real, train again on recent rows.",
        name,
    )


def _change_of_range(saved: ColumnProfile, present: np.ndarray) -> str:
    """Name the two ranges, or two shares where the ranges would not show the change."""

    def shown(values: Iterable[float]) -> str:
        if saved.type == "date":
            return " to ".join(day[:10] for day in from_numbers(np.array(values), "date"))
        return " to ".join(f"{float(f'{value:.3g}'):,.12g}" for value in values)

    ends = np.array([0.02, 0.98])
    span_now, span_before = shown(np.quantile(present, ends)), shown(saved.quantiles(ends))
    is_flag = len(saved.values) == 2 and np.isin(present, saved.values).all()
    if span_now != span_before and not is_flag:
        return f"mostly runs from {span_now}, and ran from {span_before}"
    up_to = profiles.cumulative_shares(present, np.array(saved.values))[1]
    at = np.argmax(np.abs(up_to - saved.up_to))
    what = shown(saved.values[1:]) if is_flag else f"above {shown([saved.values[at]])}"
    return f"is {what} in {1 - up_to[at]:.0%} of its cells, and was in {1 - saved.up_to[at]:.0%}"


def _compare_levels(
    name: str, saved: ColumnProfile, cells: np.ndarray, rows: tuple[float, float]
) -> Iterator[Finding]:
    spelled = list(saved.shares)
    known, before = as_levels(spelled, saved.type), np.array([*saved.shares.values()])
    counts = profiles.terms(cells, saved.type)
    now = np.array([counts[level] for level in known]) / counts.total()
    other_before, other_now = max(1 - before.sum(), 0), max(1 - now.sum(), 0)
    lost = np.argsort(now - before, kind="stable")
    is_large = other_now - other_before >= _LEAST_CHANGE
    if is_large and _differs(other_before, rows[0], other_now, rows[1]):
        as_written = dict(zip(as_levels(cells, saved.type), cells, strict=True))
        common = [level for level, _ in counts.most_common(len(known) + 3)]
        new = [as_written[level] for level in common if level not in known]
        yield warning(
            "drift_levels",
            f"Column {name!r} holds values that were rare or absent in training in "
            f"{other_now:.0%} of its cells, such as {listing(new[:3])}. In training it held "
            f"{listing([spelled[at] for at in lost[:3]])}. Spell them as then, or train again.",
            name,
        )
        return
    at = np.argmax(np.abs(now - before))
    if abs(now[at] - before[at]) >= 0.15 and _differs(before[at], rows[0], now[at], rows[1]):
        yield warning(
            "drift_levels",
            f"Column {name!r} is {listing([spelled[at]])} in {now[at]:.0%} of its cells, and was "
            f"in {before[at]:.0%} in training. Check that its values still mean the same. If the "
            "change is real, train again on recent rows.",
            name,
        )


def _compare_words(
    name: str, saved: ColumnProfile, cells: np.ndarray, rows: tuple[float, float]
) -> Iterator[Finding]:
    counts = profiles.terms(cells, "text")
    before = min(sum(saved.shares.values()), 1)
    now = sum(counts[word] for word in saved.shares) / max(counts.total(), 1)
    # A row counts once, however many words it has, since they hang together.
    if now < 0.8 * before and _differs(before, rows[0], now, rows[1]):
        new = [word for word, _ in counts.most_common(600) if word not in saved.shares]
        yield warning(
            "drift_words",
            f"Column {name!r} uses other words: those that were commonest in training make up "
            f"{now:.0%} of it, and made up {before:.0%} then. New are {listing(new[:3])}. Check "
            "its language and --encoding, or train again on texts like these.",
            name,
        )
