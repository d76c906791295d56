"""The profile: summary statistics of the training rows, which a run stores as profile.json.

`drift` compares new rows with it, and `explain` takes a column's usual values from it.
"""

from collections import Counter
from typing import Literal, Self

import numpy as np
from scipy.special import expit

from keras_pubn.config import ColumnType, StrictModel
from keras_pubn.data.schema import Schema
from keras_pubn.scoring.cells import (
    WORD,
    Columns,
    as_levels,
    as_numbers,
    column_types,
    from_numbers,
)

_KNOTS, _LEVELS, _WORDS = 21, 200, 500
_TYPICAL_NUMBERS, _TYPICAL_LEVELS = 12, 24
COMPARED_CHARACTERS = 1000  # of each text
# Shares that crowd at both ends, since as few as one row in 100,000 may be flagged.
_TAILS = expit(np.linspace(-12, 12, 241))


class ColumnProfile(StrictModel):
    """One column's distribution. All shares but `gaps` are of the cells that are not blank."""

    type: ColumnType
    rows: int  # that the shares rest on
    gaps: float
    # Numbers and dates: some of the values, and the shares of cells below and up to each.
    values: list[float] = []
    below: list[float] = []
    up_to: list[float] = []
    # The commonest levels, or words, and their shares.
    shares: dict[str, float] = {}

    @property
    def is_numeric(self) -> bool:
        return self.type in ("number", "date")

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Return the values below which these shares of a numeric column lie."""
        steps = np.column_stack([self.below, self.up_to]).ravel()
        return np.interp(shares, steps, np.repeat(self.values, 2))

    def typical_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a few cells that stand for all others, and their shares. The last is a gap."""
        if self.is_numeric:
            count = min(len(self.values), _TYPICAL_NUMBERS)
            picked = np.linspace(0, len(self.values) - 1, count).round().astype(int)
            nearest = np.linspace(0, count - 1, len(self.values)).round().astype(int)
            numbers = np.array(self.values)[picked]
            # A user's network that never saw a gap may not take one, so the median stands in.
            gap = np.nan if self.gaps or not count else np.median(numbers)
            values = from_numbers(np.append(numbers, gap), self.type)
            shares = np.bincount(nearest, np.diff(self.up_to, prepend=0))
        else:
            levels = [] if self.type == "text" else list(self.shares)[:_TYPICAL_LEVELS]
            values = np.array([*levels, ""], object)
            shares = np.array([self.shares[level] for level in levels])
        shares = np.append(shares * (1 - self.gaps), self.gaps + 1e-9)
        return values, shares / shares.sum()

    @classmethod
    def of(cls, cells: np.ndarray, kind: ColumnType) -> Self:
        """Describe a sample of a column's cells."""
        if kind in ("number", "date"):
            numbers = as_numbers(cells, kind)
            present = np.sort(numbers[~np.isnan(numbers)])
            # Where one value fills most cells, only the distinct values show the others' range.
            sides = [present, np.unique(present)] if len(present) else []
            spread = np.linspace(0, 1, _KNOTS)
            values = np.unique([s[np.round(spread * (len(s) - 1)).astype(int)] for s in sides])
            below, up_to = cumulative_shares(present, values).tolist()
            fields = {"values": values.tolist(), "below": below, "up_to": up_to}
            return cls(type=kind, rows=len(cells), gaps=1 - len(present) / len(cells), **fields)
        # One half names what is common and the other counts it, so that the share of all else
        # is what new rows will show.
        naming, counting = terms(cells[::2], kind), terms(cells[1::2], kind)
        common = [term for term, _ in naming.most_common(_WORDS if kind == "text" else _LEVELS)]
        spelled = {} if kind == "text" else dict(zip(as_levels(cells, kind), cells, strict=True))
        shares = {spelled.get(t, t): counting[t] / max(counting.total(), 1) for t in common}
        return cls(type=kind, rows=len(cells) // 2, gaps=gap_share(cells, kind), shares=shares)


class Examples(StrictModel):
    """The embeddings of some labeled images, which are the reasons of other images."""

    ids: list[str]
    roles: list[str]  # their labels
    vectors: str  # float16 in base 64, a row for each image


class Profile(StrictModel):
    """The content of profile.json."""

    version: Literal[1] = 1
    columns: dict[str, ColumnProfile]
    # The probability's quantiles at `_TAILS`, for the population and for the unlabeled rows.
    probabilities: list[list[float]] = []
    rows: int = 0  # in the population
    examples: Examples | None = None


def sample_size(schema: Schema) -> int:
    """Return how many rows are profiled, and how many new rows are compared with them."""
    return 2000 if "text" in column_types(schema).values() else 10_000


def profile_columns(sample: Columns, schema: Schema) -> dict[str, ColumnProfile]:
    """Describe each column of a sample."""
    types = column_types(schema)
    return {name: ColumnProfile.of(cells, types[name]) for name, cells in sample.items()}


def probability_quantiles(probabilities: np.ndarray) -> list[float]:
    """Summarize probabilities, so that `flagged_share` can answer for any threshold."""
    return np.quantile(probabilities, _TAILS).round(6).tolist()


def flagged_share(quantiles: list[float], threshold: float) -> float:
    """Return the share of the summarized probabilities that reach the threshold."""
    return float(1 - np.append(_TAILS, 1)[np.searchsorted(quantiles, threshold)])


def cumulative_shares(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the shares of `ordered` below each of `values`, and up to each."""
    counts = [np.searchsorted(ordered, values, "left"), np.searchsorted(ordered, values, "right")]
    return np.array(counts) / max(len(ordered), 1)


def gap_share(cells: np.ndarray, kind: ColumnType) -> float:
    """Return the share of the cells that are missing."""
    if kind in ("number", "date"):
        return float(np.isnan(as_numbers(cells, kind)).mean())
    return float((as_levels([cell[:100] for cell in cells], kind) == "").mean())


def terms(cells: np.ndarray, kind: ColumnType) -> Counter[str]:
    """Count how often each level occurs, or each word."""
    if kind != "text":
        return Counter(filter(None, as_levels(cells, kind)))
    return Counter(WORD.findall(" ".join(cell[:COMPARED_CHARACTERS] for cell in cells).lower()))
