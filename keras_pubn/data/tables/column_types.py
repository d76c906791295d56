"""Inferring each column's type from a sample of its cells, and which columns to leave out.

The rules work on `counts`: how often each cell occurs, trimmed and in lower case, without gaps.
A stray is a cell that is not of its column's type, such as "never" among numbers.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.config import ColumnType
from keras_pubn.data import limits
from keras_pubn.data.log import Log
from keras_pubn.data.notation import FALSE_WORDS, TRUE_WORDS, UNSPACED, flag
from keras_pubn.data.schema import SCHEMA_VERSION, Column
from keras_pubn.data.tables import cells, dates, numbers
from keras_pubn.data.tables.cells import Issue
from keras_pubn.errors import PUbNError, listing

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|index|row|no|nr|number|uuid)$|[a-z]I[dD]$|^Unnamed")
_DATE_NAME = re.compile(r"(^|[\W_])(?i:date|datum|fecha|dob)($|[\W_A-Z])|[a-z]Date|_(at|on)$")
_VERSION_NAME = re.compile(r"(?i)version|release|build|firmware|(^|[\W_])ver$")
_VERSION = re.compile(r"([1-9]?\d)\.([1-9]?\d)\.[1-9]?\d")
_DOTTED_MONTH = re.compile(r"(0[1-9]|1[012])\.(19|20)\d\d")
_RECENT_SERIALS = (36_526, 49_310)  # 2000 to 2034, as a spreadsheet counts days
# With words beside at most this many different numbers, all are levels of a category.
_MAX_BANDS = 20
_MAX_WORDS = 200
_CODE = re.compile(r"[a-z]-?\d|\d[a-z]")


class _Sample:
    """One column of the sample."""

    def __init__(self, name: str, raw: pd.Series) -> None:
        self.name, self.raw, self.text = name, raw, cells.arrow(raw)
        self.lowered: list[str] = pc.utf8_lower(pc.utf8_trim_whitespace(self.text)).to_pylist()
        self.present = [cell for cell in self.lowered if cell not in cells.GAPS]
        self.counts = Counter(self.present)
        self.is_whole = all(c.isascii() and c.isdigit() and len(c) < 40 for c in self.counts)

    def share(self, test: Callable[[str], object]) -> float:
        """Return the share of the cells that pass the test."""
        return sum(count for cell, count in self.counts.items() if test(cell)) / len(self.present)

    @cached_property
    def not_numbers(self) -> Counter[str]:
        if cells.is_typed_number(self.raw) or numbers.plain_numbers(self.text, ".") is not None:
            return Counter()
        if not any(cell[0] != "[" and re.search(r"\d", cell[:12]) for cell in self.counts):
            return self.counts
        column = numbers.with_format(Column(name=self.name, type="number"), self.raw)
        if column.unit and len(self.counts) < _fewest_amounts(column.unit):
            return self.counts
        issues = numbers.read_numbers(self.raw, column)[1]
        return Counter(self.lowered[at] for at in np.flatnonzero(issues & Issue.UNREADABLE))

    @cached_property
    def not_dates(self) -> Counter[str]:
        others = (c for c in self.counts if not (dates.is_date(c) or dates.parse_serial(c)))
        return Counter({cell: self.counts[cell] for cell in others})


def infer_columns(
    sample: pd.DataFrame, share: float, types: Mapping[str, ColumnType], log: Log
) -> list[Column]:
    """Return the columns worth learning from, with their types.

    Args:
        sample: Some rows of the columns that may be features.
        share: The sample's share of the table's rows.
        types: The types that the user has set. These columns are always kept.
        log: Receives a note for each column that is left out.
    """
    columns = []
    for name, raw in sample.items():
        found = _Sample(name, raw)
        if types.get(name, "number") == "number" and (length := _list_length(found, sample)):
            columns += [
                Column(name=f"{name}[{at}]", type="number", list_name=name, position=at)
                for at in range(length)
            ]
            continue
        kind = types.get(name) or _type_of(found)
        digits = _code_width(found) if kind == "category" else None
        if name in types:
            columns.append(Column(name=name, type=kind, digits=digits))
        elif reason := _reason_to_drop(found, kind, share):
            mend = flag("--type", f"{name}={kind}")
            message = f"Column {name!r} is left out: {reason}. To keep it: {mend}"
            log.note("column_dropped", message, name)
        else:
            columns.append(Column(name=name, type=kind, digits=digits))
            if f"{name} (words)" not in sample and (words := _type_of_strays(found, kind)):
                columns.append(Column(name=f"{name} (words)", type=words, words_of=name))
            if kind == "number" and _may_be_serials(found):
                message = (
                    f"Column {name!r} is read as numbers. If they are dates as a spreadsheet "
                    f"counts them, use {flag('--type', f'{name}=date')}"
                )
                log.note("date_serials", message, name)
    if not columns:
        raise PUbNError(
            "No column is left to learn from: each is the label, ignored, constant or an ID. "
            "Keep one with --type COLUMN=number, category or text."
        )
    return columns


def _list_length(found: _Sample, sample: pd.DataFrame) -> int:
    """Return how many numbers the column's lists hold, or 0 if it is not to be read as lists."""
    if cells.is_typed_number(found.raw) or not any(map(numbers.may_be_list, found.present[:20])):
        return 0
    length = numbers.list_length(found.raw)
    if length > limits.MAX_COLUMNS:
        raise PUbNError(
            f"Column {found.name!r} holds lists of {length:,} numbers, and the limit is "
            f"{limits.MAX_COLUMNS:,}. Save them as .npz, or use {flag('--ignore', found.name)}"
        )
    return 0 if any(f"{found.name}[{at}]" in sample for at in range(length)) else length


def _type_of(found: _Sample) -> ColumnType:
    counts = found.counts
    if not counts:
        return "category"
    if isinstance(found.raw.dtype, pd.CategoricalDtype):
        return "text" if _is_text(counts) and _words_per_cell(counts) >= 4 else "category"
    if _are_dates_as_numbers(found):
        return "date"
    if cells.is_typed_number(found.raw):
        return "number"
    if found.is_whole and found.share(lambda cell: len(cell) > 1 and cell[0] == "0") > 0.01:
        return "category"  # Leading zeros mark a code.
    if _are_numbers(found):
        return "number"
    if _are_dates(found):
        return "category" if _are_versions(found) else "date"
    if counts.keys() <= {*TRUE_WORDS, *FALSE_WORDS}:
        return "boolean"
    if _are_tags(counts):
        return "text"
    if _are_partly_numbers(found):
        return "number"
    return "text" if _is_text(counts) else "category"


def _recurring(strays: Counter[str]) -> set[str]:
    return {word for word, count in strays.most_common(_MAX_WORDS) if count >= 3}


def _type_of_strays(found: _Sample, kind: ColumnType) -> ColumnType | None:
    """Return the type of a second input for the strays, or None if they count as missing."""
    if kind not in ("number", "date") or cells.is_typed_number(found.raw):
        return None
    strays = found.not_numbers if kind == "number" else found.not_dates
    if not _recurring(strays) and strays.total() <= max(2, 0.02 * len(found.present)):
        return None
    return "text" if len(strays) > _MAX_BANDS and _is_text(strays) else "category"


def _are_numbers(found: _Sample) -> bool:
    """Numbers, beside few strays or strays that recur, but not bands such as "more than 7"."""
    strays, words = found.not_numbers, _recurring(found.not_numbers)
    amounts = len(found.counts) - len(strays)
    if words and amounts <= _MAX_BANDS:
        return False
    numeric = 1 - strays.total() / len(found.present)
    kept = 1 - sum(strays[cell] for cell in strays.keys() - words) / len(found.present)
    mostly_kept = kept >= 0.9 and (numeric >= 0.3 or amounts > len(words))
    return mostly_kept or (numeric >= 0.5 and len(strays) <= 2)


def _are_partly_numbers(found: _Sample) -> bool:
    """Many different numbers beside free remarks, but not beside codes such as V12."""
    strays = found.not_numbers
    numeric = 1 - strays.total() / len(found.present)
    if numeric < 0.3 or len(found.counts) - len(strays) <= _MAX_BANDS:
        return False
    return sum(n for cell, n in strays.items() if _CODE.search(cell[:20])) <= strays.total() / 2


def _fewest_amounts(unit: str) -> float:
    """With fewer different values than this, cells such as 4G or 36 months are a category."""
    if numbers.is_unit(unit):
        return 5 if numbers.is_measure(unit) else 0
    return 11 if len(unit) > 1 or not unit.isascii() else np.inf  # 12A is a seat.


def _are_dates(found: _Sample) -> bool:
    """Mostly dates, or many different ones beside words that recur."""
    dated = found.share(dates.is_date)
    if dated >= 0.8:
        return True
    if not dated or sum(map(dates.is_date, found.counts)) <= _MAX_BANDS:
        return False
    return dated + found.share(_recurring(found.not_dates).__contains__) >= 0.9


def _are_dates_as_numbers(found: _Sample) -> bool:
    """Numbers such as 20240317 or 03.2024, or under a date's name counts of days or seconds."""
    if all(map(_DOTTED_MONTH.fullmatch, found.counts)):
        return any(cell.startswith("0") for cell in found.counts)
    if found.is_whole and all(len(cell) == 8 and dates.is_date(cell) for cell in found.counts):
        return len(found.counts) > 2 and not _ID_NAME.search(found.name)
    return bool(_DATE_NAME.search(found.name)) and found.share(dates.parse_serial) >= 0.95


def _are_versions(found: _Sample) -> bool:
    """Such as 1.2.10. Of real dates in that form, some would lie late in their month."""
    if found.share(_VERSION.fullmatch) < 0.95:
        return False
    matches = list(filter(None, map(_VERSION.fullmatch, found.counts)))
    first, second = ({int(match[group]) for match in matches} for group in (1, 2))
    monthly = first == {1} and second == set(range(1, 13))
    return bool(_VERSION_NAME.search(found.name)) or (max(first) <= 12 and not monthly)


def _are_tags(counts: Counter[str]) -> bool:
    """Many combinations of few parts, such as red;large;sale."""
    if len(counts) <= 20:
        return False
    split = [re.split(r"[;,|]| (?=#)", cell[:500]) for cell in counts]
    parts = {part.strip(" []{}()'\"") for cell in split for part in cell}
    several = sum(len(cell) > 1 for cell in split) > len(split) / 2
    fixed = len(set(map(len, split))) == 1 and not _is_varied(counts)  # such as "Bonn, Germany"
    return several and not fixed and len(parts) < max(len(split), sum(map(len, split)) / 2)


def _words_per_cell(counts: Counter[str]) -> float:
    """Return the mean number of words. In scripts without spaces, each character counts as one."""
    text = pa.array([cell[:500] for cell in counts])
    gaps = pc.count_substring_regex(text, rf"\s+|[{UNSPACED[SCHEMA_VERSION]}]").to_numpy()
    return np.average(gaps, weights=list(counts.values())) + 1


def _is_varied(counts: Counter[str]) -> bool:
    return len(counts) > min(200, 0.3 * counts.total())


def _is_text(counts: Counter[str]) -> bool:
    if not _is_varied(counts):
        return len(counts) > 20 and _words_per_cell(counts) >= 8
    if _words_per_cell(counts) >= 2.5:
        return True
    # Short phrases that hardly repeat, made of words that do.
    words = {word for cell in counts for word in cell[:500].split()}
    return len(counts) >= 0.8 * counts.total() and len(words) < len(counts) / 2


def _code_width(found: _Sample) -> int | None:
    """Return the width of codes such as 02139, if a spreadsheet could take their zeros away."""
    codes = [cell for cell in found.present if cell.isascii() and cell.isdigit()]
    widths = set(map(len, codes))
    padded = any(len(code) > 1 and code[0] == "0" for code in codes)
    return widths.pop() if padded and len(widths) == 1 and max(widths) <= 20 else None


def _reason_to_drop(found: _Sample, kind: ColumnType, share: float) -> str | None:
    """Return why a constant column or an ID is of no use, or None for any other column."""
    count, distinct = len(found.present), len(found.counts)
    if distinct + (count < len(found.raw)) <= 1:
        return "it is the same in every row"
    # A sample of a long table holds only that share of each value's repeats.
    enough_repeats = 0.05 * count * (share if kind == "category" else 1)
    if count < 20 or count - distinct > enough_repeats:
        return None
    shown = listing(list(found.counts)[:3])
    if kind == "category":
        return f"nearly every row has its own value, like an ID ({shown})"
    if kind == "number" and found.is_whole and _is_row_counter(found):
        return f"it numbers the rows, like an ID ({shown})"
    return None


def _may_be_serials(found: _Sample) -> bool:
    """Whole numbers that could all be recent dates, as a spreadsheet counts days."""
    first, last = _RECENT_SERIALS
    many = found.is_whole and len(found.counts) >= 20
    return many and all(first <= int(cell) <= last for cell in found.counts)


def _is_row_counter(found: _Sample) -> bool:
    if _ID_NAME.search(found.name):
        return True
    if _may_be_serials(found):
        return False
    values = np.array(found.present, float)
    if np.median(np.diff(np.unique(values))) == 1:
        return True
    # In a sample of a long table, a counter rises by as much as the row's number does.
    rows = found.raw.index.to_numpy()
    return len(rows) == len(values) and (np.abs(np.diff(values)) == np.diff(rows)).mean() > 0.5
