"""What each column is, judged from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.config import ColumnType
from keras_pubn.data.notation import FALSE_WORDS, TRUE_WORDS, UNSPACED, flag
from keras_pubn.data.readers import limits
from keras_pubn.data.readers.log import Log
from keras_pubn.data.schema import SCHEMA_VERSION, Column
from keras_pubn.data.tables import cells, dates, lists, numbers, units
from keras_pubn.data.tables.remarks import Remark
from keras_pubn.errors import PUbNError, listing

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|index|row|no|nr|number|uuid)$|[a-z]I[dD]$|^Unnamed")
_DATE_NAME = re.compile(r"(^|[\W_])(?i:date|datum|fecha|dob)($|[\W_A-Z])|[a-z]Date|_(at|on)$")
_VERSION_NAME = re.compile(r"(?i)version|release|build|firmware|(^|[\W_])ver$")
_VERSION = re.compile(r"([1-9]?\d)\.([1-9]?\d)\.[1-9]?\d")
_DOTTED_MONTH = re.compile(r"(0[1-9]|1[012])\.(19|20)\d\d")
_RECENT_SERIALS = (36_526, 49_310)  # 2000 to 2034, as a spreadsheet counts days
_MOST_BANDS = 20  # different numbers beside words, which are then all levels of a category
_MOST_WORDS = 200
_CODE = re.compile(r"[a-z]-?\d|\d[a-z]")


@dataclass
class _Sample:
    name: str
    raw: pd.Series

    @cached_property
    def lowered(self) -> list[str]:
        return cells.lowered(self.raw).to_pylist()

    @cached_property
    def present(self) -> list[str]:
        return [cell for cell in self.lowered if cell not in cells.GAPS]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(self.present)

    @cached_property
    def is_whole(self) -> bool:
        return all(cell.isascii() and cell.isdigit() and len(cell) < 40 for cell in self.counts)

    @cached_property
    def not_numbers(self) -> list[str]:
        return _not_numbers(self)

    def share(self, test: Callable[[str], object]) -> float:
        return sum(count for cell, count in self.counts.items() if test(cell)) / len(self.present)


def infer_columns(
    sample: pd.DataFrame, share: float, types: Mapping[str, ColumnType], log: Log
) -> list[Column]:
    """The columns worth learning from, judged from this `share` of the table's rows.

    Each that is left out gets a notice.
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
        if name not in types and (reason := _useless(found, kind, share)):
            mend = flag("--type", f"{name}={kind}")
            message = f"Column {name!r} is left out: {reason}. To keep it: {mend}"
            log.note("column_dropped", message, name)
        else:
            digits = _code_width(found) if kind == "category" else None
            columns.append(Column(name=name, type=kind, digits=digits))
            if name not in types and f"{name} (words)" not in sample:
                columns += _words_beside(found, kind)
            if name not in types and kind == "number" and _may_be_serials(found):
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
    if cells.is_typed_number(found.raw) or not any(map(lists.may_be_list, found.present[:20])):
        return 0
    length = lists.list_length(found.raw)
    if length > limits.MAX_COLUMNS:
        raise PUbNError(
            f"Column {found.name!r} holds lists of {length:,} numbers, and the limit is "
            f"{limits.MAX_COLUMNS:,}. Save them as .npz, or use {flag('--ignore', found.name)}"
        )
    return 0 if any(f"{found.name}[{at}]" in sample for at in range(length)) else length


def _type_of(found: _Sample) -> ColumnType:
    if not found.present:
        return "category"
    if isinstance(found.raw.dtype, pd.CategoricalDtype):
        return "text" if _is_text(found) and _words_per_cell(found) >= 4 else "category"
    if _counts_days(found):
        return "date"
    if cells.is_typed_number(found.raw):
        return "number"
    if found.is_whole and found.share(lambda cell: len(cell) > 1 and cell[0] == "0") > 0.01:
        return "category"  # Leading zeros mark a code.
    strays, words = found.not_numbers, _recurring(found.not_numbers)
    numeric, amounts = 1 - len(strays) / len(found.present), len(found.counts) - len(set(strays))
    are_bands = bool(words) and amounts <= _MOST_BANDS
    kept = 1 - sum(stray not in words for stray in strays) / len(found.present)
    if not are_bands and (
        (kept >= 0.9 and (numeric >= 0.3 or amounts > len(words)))
        or (numeric >= 0.5 and len(set(strays)) <= 2)
    ):
        return "number"
    dated = found.share(dates.is_date)
    if dated >= 0.8 or (
        sum(map(dates.is_date, found.counts)) > _MOST_BANDS
        and dated + found.share(_recurring(_not_dates(found)).__contains__) >= 0.9
    ):
        return "category" if _are_versions(found) else "date"
    if found.counts.keys() <= {*TRUE_WORDS, *FALSE_WORDS}:
        return "boolean"
    if _are_tags(found):
        return "text"
    are_codes = sum(bool(_CODE.search(stray[:20])) for stray in strays) > len(strays) / 2
    if numeric >= 0.3 and amounts > _MOST_BANDS and not are_codes:
        return "number"
    return "text" if _is_text(found) else "category"


def _recurring(strays: list[str]) -> set[str]:
    return {word for word, count in Counter(strays).most_common(_MOST_WORDS) if count >= 3}


def _words_beside(found: _Sample, kind: ColumnType) -> list[Column]:
    """A column for the words among numbers or dates, such as "never", unless they are strays."""
    if kind not in ("number", "date") or cells.is_typed_number(found.raw):
        return []
    strays = found.not_numbers if kind == "number" else _not_dates(found)
    if not _recurring(strays) and len(strays) <= max(2, 0.02 * len(found.present)):
        return []
    words = _Sample(found.name, pd.Series(strays, dtype="str"))
    kind = "text" if len(words.counts) > _MOST_BANDS and _is_text(words) else "category"
    return [Column(name=f"{found.name} (words)", type=kind, words_of=found.name)]


def _not_dates(found: _Sample) -> list[str]:
    others = {cell for cell in found.counts if not (dates.is_date(cell) or dates.counted(cell))}
    return [cell for cell in found.present if cell in others]


def _counts_days(found: _Sample) -> bool:
    """Numbers such as 20240317 or 03.2024, or under a date's name counts of days or seconds."""
    if all(map(_DOTTED_MONTH.fullmatch, found.counts)):
        return any(cell.startswith("0") for cell in found.counts)
    if found.is_whole and all(len(cell) == 8 and dates.is_date(cell) for cell in found.counts):
        return len(found.counts) > 2 and not _ID_NAME.search(found.name)
    return bool(_DATE_NAME.search(found.name)) and found.share(dates.counted) >= 0.95


def _not_numbers(found: _Sample) -> list[str]:
    text = cells.arrow(found.raw)
    if numbers.plain_numbers(text, ".") is not None:
        return []
    if not any(cell[0] != "[" and re.search(r"\d", cell[:12]) for cell in found.counts):
        return found.present
    column = numbers.with_format(Column(name=found.name, type="number"), found.raw)
    if column.unit and len(found.counts) < _fewest_amounts(column.unit):
        return found.present
    remarks = numbers.read_numbers(found.raw, column)[1]
    return [found.lowered[at] for at in np.flatnonzero(remarks & Remark.UNREADABLE)]


def _fewest_amounts(unit: str) -> float:
    """With fewer different values, cells such as 4G or 36 months are a category."""
    if unit == "%" or units.is_currency(unit):
        return 0
    if units.is_measure(unit):
        return 5
    return 11 if len(unit) > 1 or not unit.isascii() else np.inf  # 12A is a seat.


def _are_versions(found: _Sample) -> bool:
    """Such as 1.2.10. Of real dates in that form, some would lie late in their month."""
    if found.share(_VERSION.fullmatch) < 0.95:
        return False
    matches = list(filter(None, map(_VERSION.fullmatch, found.counts)))
    first, second = ({int(match[group]) for match in matches} for group in (1, 2))
    monthly = first == {1} and second == set(range(1, 13))
    return bool(_VERSION_NAME.search(found.name)) or (max(first) <= 12 and not monthly)


def _are_tags(found: _Sample) -> bool:
    """Many combinations of few parts, such as red;large;sale."""
    if len(found.counts) <= 20:
        return False
    split = [re.split(r"[;,|]| (?=#)", cell[:500]) for cell in found.counts]
    parts = {part.strip(" []{}()'\"") for cell in split for part in cell}
    several = sum(len(cell) > 1 for cell in split) > len(split) / 2
    fixed = len(set(map(len, split))) == 1 and not _is_varied(found)  # such as "Bonn, Germany"
    return several and not fixed and len(parts) < max(len(split), sum(map(len, split)) / 2)


def _words_per_cell(found: _Sample) -> float:
    """Scripts that leave no spaces count each character as a word."""
    text = pa.array([cell[:500] for cell in found.counts])
    gaps = pc.count_substring_regex(text, rf"\s+|[{UNSPACED[SCHEMA_VERSION]}]").to_numpy()
    return np.average(gaps, weights=list(found.counts.values())) + 1


def _is_varied(found: _Sample) -> bool:
    return len(found.counts) > min(200, 0.3 * len(found.present))


def _is_text(found: _Sample) -> bool:
    if not _is_varied(found):
        return len(found.counts) > 20 and _words_per_cell(found) >= 8
    if _words_per_cell(found) >= 2.5:
        return True
    # Short phrases that hardly repeat, made of words that do.
    words = {word for cell in found.counts for word in cell[:500].split()}
    return len(found.counts) >= 0.8 * len(found.present) and len(words) < len(found.counts) / 2


def _code_width(found: _Sample) -> int | None:
    """The width of codes such as 02139, if a spreadsheet could take their zeros away."""
    codes = [cell for cell in found.present if cell.isascii() and cell.isdigit()]
    widths = set(map(len, codes))
    padded = any(len(code) > 1 and code[0] == "0" for code in codes)
    return widths.pop() if padded and len(widths) == 1 and max(widths) <= 20 else None


def _useless(found: _Sample, kind: ColumnType, share: float) -> str | None:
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
    if kind == "number" and found.is_whole and _numbers_rows(found):
        return f"it numbers the rows, like an ID ({shown})"
    return None


def _may_be_serials(found: _Sample) -> bool:
    first, last = _RECENT_SERIALS
    many = found.is_whole and len(found.counts) >= 20
    return many and all(first <= int(cell) <= last for cell in found.counts)


def _numbers_rows(found: _Sample) -> bool:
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
