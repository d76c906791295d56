"""Rows that are no data: units under the header, and totals."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from keras_pubn.data.readers.log import Log
from keras_pubn.data.tables import cells, numbers, units
from keras_pubn.data.tables.base import Table

_AVERAGES = "average|mean|mittelwert|moyenne"
_TOTAL = (
    r"(?i)^\s*(?:(?:\S+ ){0,2}(?:sub-?)?totals?|total(?:e|t| général| general)|sum|somme|suma|summa"
    r"|(?:zwischen)?summe|gesamt(?:summe|ergebnis)?|totaal|razem|toplam|итого|всего"
    rf"|合计|合計|总计|総計|합계|{_AVERAGES})[\s:]*$"
)
_LEAST_ROWS = 5  # that a total or a unit can be told from

Frames = Callable[[], Iterator[pd.DataFrame]]


def without_summaries(table: Table, log: Log) -> Table:
    """The other rows keep the numbers that are their IDs."""
    every_row = table.raw_frames

    def frames() -> Iterator[pd.DataFrame]:
        kept = 0
        for frame, found in _summaries(every_row):
            for before, (at, what) in enumerate(sorted(found.items())):
                table.left_out[frame.index[at]] = kept + at - before
                count = len(table.left_out)
                more = f", and so are {count - 1:,} more" if count > 1 else ""
                message = f"{table.name}: row {frame.index[at]} is {what} and is left out{more}."
                log.note("summary_rows", message, table.name)
            kept += len(frame) - len(found)
            yield frame.drop(index=frame.index[list(found)]) if found else frame

    table.raw_frames = frames
    return table


def warn_of_summaries(table: Table, log: Log) -> None:
    """A DataFrame keeps its rows, since the caller's labels and results go by position."""
    for frame, found in _summaries(table.frames):
        for at in found:
            message = f"{table.name}: row {frame.index[at]} looks like units or a total. Remove it."
            log.warn("total_row", message)


def _summaries(frames: Frames) -> Iterator[tuple[pd.DataFrame, dict[int, str]]]:
    """Each frame, with the places of such rows in it and what each is."""
    ordinary: set[str] = set()
    before = None
    for frame, following in itertools.pairwise(itertools.chain(frames(), [None])):
        assert frame is not None
        found = dict.fromkeys(_totals(frame, before, ordinary), "a total")
        if before is None and _starts_with_units(frame):
            found[0] = "units or a second header"
        if following is None and _ends_with_sums(frame, before, frames):
            found[len(frame) - 1] = "a total"
        yield frame, found
        before = frame


def _text(rows: pd.DataFrame) -> list[list[str]]:
    return [[cells.as_text(cell).strip() for cell in row] for row in rows.to_numpy(object)]


def _values(raw: pd.Series) -> np.ndarray:
    values = numbers.as_amounts(raw, None)
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _numeric(rows: pd.DataFrame) -> list[int]:
    """The places of the columns in which most of these rows have a number."""
    columns = enumerate(zip(*_text(rows), strict=True))
    return [at for at, c in columns if sum(map(bool, map(numbers.amount_in, c))) > len(c) / 2]


def _starts_with_units(frame: pd.DataFrame) -> bool:
    if len(frame) <= _LEAST_ROWS or any(map(numbers.amount_in, first := _text(frame[:1])[0])):
        return False
    said = [first[at].strip(" []()") for at in _numeric(frame[1:20]) if first[at]]
    words = [word for word in said if word.lower() not in cells.GAPS]
    filled = [at for at, cell in enumerate(first) if cell.lower() not in cells.GAPS]
    if len(words) < 2 and not any(map(units.is_known, words)):
        return "-" in said and not filled
    return not any(cells.texts(frame.iloc[1:, at]).eq(first[at]).any() for at in filled)


def _totals(frame: pd.DataFrame, before: pd.DataFrame | None, ordinary: set[str]) -> list[int]:
    """Rows with a word such as Total. A word that also stands in an ordinary row is a value."""
    words: dict[int, tuple[int, str]] = {}
    for column, (_, raw) in enumerate(frame.iloc[:, :3].items()):
        if not cells.is_typed_number(raw):
            for at in np.flatnonzero(cells.matching(text := cells.arrow(raw), _TOTAL)).tolist():
                if (word := text[at].as_py().strip(" :").lower()) not in ordinary:
                    words.setdefault(at, (column, word))
    if not words:
        return []
    others = pd.concat([before, frame.drop(index=frame.index[list(words)])])
    if len(others) < _LEAST_ROWS or not (numeric := _numeric(others[:20])):
        return []
    usual = pd.DataFrame({at: _values(others.iloc[:, at]) for at in numeric})
    rows = frame.iloc[list(words)]
    values = pd.DataFrame({at: _values(rows.iloc[:, at]) for at in numeric})
    is_large = (values.abs() > usual.abs().max()).any(axis=1)
    is_far = ((values - usual.mean()).abs() > 0.1 * usual.std()).any(axis=1)
    is_mean = ~is_far & values.notna().any(axis=1)
    always = _always_filled(others)
    for n, ((column, word), row) in enumerate(zip(words.values(), _text(rows), strict=True)):
        rest = {at: cell for at, cell in enumerate(row) if at != column}
        has_text = any(c not in cells.GAPS and not numbers.amount_in(c) for c in rest.values())
        has_gap = any(not row[at] for at in always)
        stands_out = is_large[n] or has_gap or column in numeric
        if has_text or not (is_mean[n] if word in _AVERAGES.split("|") else stands_out):
            ordinary.add(word)
    return [at for at, (_, word) in words.items() if word not in ordinary]


def _always_filled(rows: pd.DataFrame) -> list[int]:
    return [at for at, column in enumerate(zip(*_text(rows[-200:]), strict=True)) if all(column)]


def _ends_with_sums(frame: pd.DataFrame, before: pd.DataFrame | None, frames: Frames) -> bool:
    """Whether the last row's numbers are the sums of their columns, whatever it is called."""
    tail = pd.concat([None if before is None else before[-20:], frame[-20:]])
    *above, last = _text(tail)
    numeric = _numeric(tail[-1:]) if len(above) >= _LEAST_ROWS else []

    def size(cell: str) -> float:
        amount = numbers.amount_in(cell)
        return max(amount.point or 0, amount.comma or 0) if amount else 0

    large = [at for at in numeric if size(last[at]) > max(size(row[at]) for row in above)]
    if len(large) <= len(numeric) / 2:
        return False
    # One column may add up by chance. The tail is checked before the file is read again.
    if len(large) < 2 and all(last[at] for at in _always_filled(tail[:-1])):
        return False

    def adds_up(columns: list[np.ndarray], at_least: bool = False) -> bool:
        rests = [(np.nansum(values) - 2 * values[-1]) / values[-1] for values in columns]
        return sum(rest < 1e-4 and (at_least or rest > -1e-4) for rest in rests) > len(numeric) / 2

    with np.errstate(all="ignore"):
        if not adds_up([_values(tail.iloc[:, at]) for at in large], at_least=True):
            return False
        whole = pd.concat(each.iloc[:, large] for each in frames())
        return adds_up([_values(raw) for _, raw in whole.items()])
