"""Numbers as people type them: with grouping, units, currencies, as times, or in lists.

A cell's value depends on that cell and its `Column` alone. `parse_amount` finds what a cell says,
and `_read_cell` applies the column's format: its decimal mark and its unit. `read_numbers` lets
Arrow convert a whole column where all cells are regular, and else parses each distinct cell once.
"""

import contextlib
import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.data.notation import needs_log_scale, tidy
from keras_pubn.data.schema import Column
from keras_pubn.data.tables import cells
from keras_pubn.data.tables.cells import Evidence, Issue

_HOURS = "hours"

_CODES = """aed ars aud bgn brl cad chf clp cny cop czk dkk egp eur gbp hkd huf idr ils inr isk jpy
    kes krw mxn myr ngn nok nzd php pkr pln rmb ron rub sar sek sgd thb twd uah usd vnd zar"""
_CURRENCY_WORDS = "kr zł kč lei fr sfr rs rp rm tl try руб грн 円 元 원"
_CURRENCIES = {*_CODES.split(), *_CURRENCY_WORDS.split()}
_SYNONYMS = {"€": "eur", "euro": "eur", "euros": "eur", "$": "usd", "us$": "usd", "£": "gbp"}
_SYNONYMS |= {"₹": "inr", "¥": "jpy", "円": "jpy", "zł": "pln", "kč": "czk", "percent": "%"}
# These keep their case, since 5 m is a length and 5M is a number.
_MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mio": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9}
_MAGNITUDES |= {"thousand": 1e3, "million": 1e6, "billion": 1e9, "Mrd": 1e9}

# Each measure's units, in terms of one of them.
_MEASURES: list[dict[str, float]] = [
    {"mg": 1e-6, "g": 1e-3, "kg": 1, "t": 1e3, "oz": 0.028349523125, "lb lbs": 0.45359237},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    {"ml": 1e-3, "cl": 1e-2, "l": 1},
    {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {"wh": 1, "kwh": 1e3, "mwh": 1e6},
    {
        "ms": 1 / 3_600_000,
        "s sec secs second seconds": 1 / 3600,
        "min mins minute minutes": 1 / 60,
        "h hr hrs hour hours": 1,
        "d day days": 24,
        "wk wks week weeks": 24 * 7,
        "mo month months": 24 * 365.25 / 12,
        "y yr yrs year years": 24 * 365.25,
    },
    *({unit: 1.0} for unit in ("°c", "°f", "m2", "km/h", "mph", "bpm", "mmhg", "pcs")),
]
_SIZES = {
    name: (measure, size)
    for measure, units in enumerate(_MEASURES)
    for names, size in units.items()
    for name in names.split()
}

_LONGEST = 400
# Its groups: a sign, a currency, a sign, the digits, a sign and a unit.
_AMOUNT = re.compile(
    r"([-+]?) ?([^\d\s.,+-]{1,4}\.?(?<![$€£]\.))? ?([-+]?)"
    r"(\d{1,3}(?:[ ']\d{3})+(?:[.,]\d*)?|[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?)"
    r"(-?) ?([^\d\s.,:+-][^\d\s,:]{0,11}[23]?(?: [^\d\s]{1,4})?)?"
)
_NO_CENTS = re.compile(r"(?<=\d[.,])[-–—]{1,2}(?!\d)")  # The dash in 45,- is no minus.
_PLAIN = r"(?:\d+{0}?\d*|{0}\d+)(?:[eE][-+]?\d+)?"
_WITH_POINT = re.compile(_PLAIN.format(r"\.") + r"|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d*)?")
_WITH_COMMA = re.compile(_PLAIN.format(",") + r"|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?")
_CLOCK = re.compile(r"(-?)(\d{1,4})(?:[:h]([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?(?: ?([ap])\.?m\.?)?")
# 1h 30m, 2 days 03:04:05 and PT1H30M, which pandas reads.
_DURATION = re.compile(
    r"(?:\d+ ?(?:d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?),? ?){2,4}"
    r"|-?\d+ days?,? \+?\d+:\d\d:\d\d(?:\.\d+)?|p(?:\d+d)?t(?:[\d.]+[hms]){1,3}"
)
# For Arrow: cells that the two decimal marks read differently, and cells that need the mark {0}.
_AMBIGUOUS = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}(?:[^\d.,eE]\D*)?$"
_NEEDS_MARK = (
    r"^\D*(?:\d[\d {1}'’\x{{a0}}\x{{202f}}]*)?[{0}]\d+(?:[eE][-+]?\d+)?\D*$"
    r"|\d[{1}]\d\d\d?[{1}]\d{{3}}\D*$"
)
_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float")  # as pandas infers them


@functools.lru_cache(1 << 10)
def _unit_key(unit: str) -> str:
    """Return one key for all spellings of a unit."""
    lowered = unit.lower().rstrip(".")
    lowered = _SYNONYMS.get(lowered, lowered)
    known = lowered in _SIZES or lowered in _CURRENCIES
    return lowered if known or len(lowered) < 4 else lowered.removesuffix("s")


@functools.lru_cache(1 << 10)
def _is_currency(unit: str) -> bool:
    has_sign = any(unicodedata.category(character) == "Sc" for character in unit)
    return _unit_key(unit) in _CURRENCIES or (has_sign and len(unit) <= 4)


def is_measure(unit: str) -> bool:
    """Return whether this is a known unit of weight, length, time or the like."""
    return _unit_key(unit) in _SIZES


def is_unit(word: str) -> bool:
    """Return whether the word is a percent sign, a currency or a known measure."""
    return _unit_key(word) == "%" or _is_currency(word) or is_measure(word)


def _unit_ratio(unit: str, to: str) -> float | None:
    """Return how many of `to` make one `unit`, or None if they measure different things."""
    if _unit_key(unit) == _unit_key(to):
        return 1.0
    if not (is_measure(unit) and is_measure(to)):
        return None
    (measure, size), (other, other_size) = _SIZES[_unit_key(unit)], _SIZES[_unit_key(to)]
    return size / other_size if measure == other else None


class Amount(NamedTuple):
    """What a cell says, before its column's format is applied."""

    point: float | None  # its value if the decimal mark is a point
    comma: float | None  # and if it is a comma
    unit: str
    clock_parts: int = 0  # 2 for 5:30, and 3 for a time that can only start with hours


@functools.lru_cache(1 << 14)
def parse_amount(cell: str) -> Amount | None:
    """Return what a cell says, or None if it is no number.

    >>> parse_amount("1,234 kg")
    Amount(point=1234.0, comma=1.234, unit='kg', clock_parts=0)
    >>> parse_amount("($2.5k)")
    Amount(point=-2500.0, comma=None, unit='$', clock_parts=0)
    >>> parse_amount("1h 30m")
    Amount(point=1.5, comma=1.5, unit='hours', clock_parts=3)
    """
    if len(cell) > _LONGEST:
        return None
    if not cell.isascii():
        cell = tidy(unicodedata.normalize("NFKC", cell)).replace("−", "-").replace("’", "'")
    text = cell.strip().removeprefix("'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if re.fullmatch("[-+]?inf(inity)?", text.lower()):
        return Amount(float(text), float(text), "")
    return _parse_time(text.lower()) or _parse_number(text)


def _parse_number(text: str) -> Amount | None:
    text = _NO_CENTS.sub("00", text)
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    sign, before, inner_sign, digits, last_sign, after = found.groups("")
    signs = sign + inner_sign + last_sign
    if len(signs) > 1 or (before and before != "%" and not _is_currency(before)):
        return None
    if before and inner_sign and before[-1].isalpha() and " " not in text:
        return None  # RM-12 is a code.
    factor = -1.0 if signs == "-" else 1.0
    magnitude, _, rest = after.partition(" ")
    if magnitude.rstrip(".") in _MAGNITUDES:
        factor, after = factor * _MAGNITUDES[magnitude.rstrip(".")], rest
    digits = digits.replace(" ", "").replace("'", "")
    point = comma = None
    if _WITH_POINT.fullmatch(digits):
        point = factor * float(digits.replace(",", ""))
    if _WITH_COMMA.fullmatch(digits):
        comma = factor * float(digits.replace(".", "").replace(",", "."))
    return None if point is None and comma is None else Amount(point, comma, before + after)


def _parse_time(text: str) -> Amount | None:
    """Parse a time of day or a length of time, as hours."""
    text = text.removesuffix(" uhr")
    if (found := _CLOCK.fullmatch(text)) and (found[3] or found[5]):
        hour, minute, second = (float(part or 0) for part in found.group(2, 3, 4))
        hour = hour % 12 + 12 * (found[5] == "p") if found[5] else hour
        hours = (hour + minute / 60 + second / 3600) * (-1 if found[1] else 1)
        return Amount(hours, hours, _HOURS, 3 if found[4] or found[5] else 2)
    if _DURATION.fullmatch(text):
        try:
            hours = pd.Timedelta(_for_pandas(text)).total_seconds() / 3600
        except (ValueError, OverflowError):
            return None
        return Amount(hours, hours, _HOURS, 3)
    return None


def _for_pandas(duration: str) -> str:
    if duration.startswith("p"):
        return duration.upper()
    return re.sub(r"(?<![a-z])d(?![a-z])", "D", re.sub(r"(hr|min|sec)s", r"\1", duration))


def _read_cell(cell: str, column: Column) -> tuple[float, int]:
    if (amount := parse_amount(cell)) is None:
        return math.nan, Issue.NONE if cells.is_gap(cell) else Issue.UNREADABLE
    own, other = (amount.comma, amount.point) if column.decimal == "," else amount[:2]
    issue = Issue.NONE if other in (own, None) else Issue.AMBIGUOUS
    if own is None:
        own, issue = cast(float, other), Issue.OTHER_NOTATION
    value, unit_issue = _in_column_unit(own, amount, column)
    return value, issue | unit_issue


def _in_column_unit(value: float, amount: Amount, column: Column) -> tuple[float, int]:
    unit, own = amount.unit, column.unit or ""
    if not unit and column.bare_percent and abs(value) > 1:
        return value / 100, Issue.NONE
    if not unit:
        lacks_unit = (own == "%" and abs(value) > 1) or column.clock
        return value, Issue.OTHER_UNIT if lacks_unit else Issue.NONE
    if _unit_key(unit) == "%":
        issue = Issue.NONE if column.unit in ("%", None) else Issue.OTHER_UNIT
        return value if column.percent_points else value / 100, issue
    if amount.clock_parts == 2 and column.clock == "m:ss":
        return value / 60, Issue.NONE
    if unit == "m" and column.clock:
        unit = "min"
    if (ratio := _unit_ratio(unit, own)) is not None:
        return value * ratio, Issue.NONE
    if _is_currency(unit) and (not own or _is_currency(own)):
        return value, Issue.OTHER_UNIT if own else Issue.NONE
    if not own and is_measure(unit) and not amount.clock_parts:
        return value, Issue.OTHER_UNIT
    return math.nan, Issue.UNREADABLE


def read_numbers(raw: pd.Series, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's number as float64, NaN where there is none, and each cell's `Issue`."""
    if column.unit != "%" and not column.clock:  # There, a bare number needs a closer look.
        no_issues = np.zeros(len(raw), "uint8")
        if pd.api.types.infer_dtype(raw) in _NUMBER_TYPES:
            with contextlib.suppress(OverflowError):
                return raw.to_numpy("float64", na_value=np.nan), no_issues
        text = cells.arrow(raw)
        if (values := plain_numbers(text, column.decimal)) is not None:
            return values, no_issues
        if (values := _regular_amounts(text, column)) is not None:
            return values, cells.matching(text, _AMBIGUOUS) * np.uint8(Issue.AMBIGUOUS)
    return cells.parse_distinct(cells.arrow(raw), lambda cell: _read_cell(cell, column), "float64")


def plain_numbers(text: pa.Array, decimal: str | None) -> np.ndarray | None:
    """Convert a column in which each cell is a gap or a bare number. Else return None."""
    text = cells.gaps_as_null(text)
    if decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
    try:
        text[:8].cast(pa.float64())  # A failing cast is slow, and the first cells often show it.
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _regular_amounts(text: pa.Array, column: Column) -> np.ndarray | None:
    """Convert cells such as $1,234.50, if all are in the column's notation and currency."""
    point, group = (",", ".") if column.decimal == "," else (".", ",")
    digits = rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d{{1,30}})(?:[{point}]\d{{1,30}})?"
    unit = re.escape(column.unit or "") if _is_currency(column.unit or "") else ""
    if not cells.matching(text, rf"^(?:-?(?:{unit})?{digits}|-?{digits} ?{unit})?$").all():
        return None
    bare = pc.replace_substring(text, column.unit, "") if unit else text
    bare = pc.utf8_rtrim_whitespace(pc.replace_substring(bare, group, ""))
    return plain_numbers(bare, column.decimal)


def as_amounts(raw: pd.Series, decimal: str | None) -> np.ndarray:
    """Read a column that has no stored format, in the one that its cells show."""
    mark = decimal or decimal_evidence([raw])[0].proven
    column = Column.model_validate({"name": "", "type": "number", "decimal": mark})
    return read_numbers(raw, with_format(column, raw))[0]


def decimal_evidence(columns: Sequence[pd.Series]) -> list[Evidence]:
    """Return what each column of one chunk shows of its decimal mark."""
    text = {
        at: cells.arrow(raw) for at, raw in enumerate(columns) if not cells.is_typed_number(raw)
    }
    patterns = (_AMBIGUOUS, _NEEDS_MARK.format(".", ","), _NEEDS_MARK.format(",", "."))
    matches = [cells.matching_columns(list(text.values()), pattern) for pattern in patterns]
    evidence = [Evidence()] * len(columns)
    for at, ambiguous, point, comma in zip(text, *matches, strict=True):
        proven = cells.majority({".": (point & ~ambiguous).sum(), ",": (comma & ~ambiguous).sum()})
        evidence[at] = (
            Evidence(proven, columns[at][ambiguous]) if ambiguous.any() else Evidence(proven)
        )
    return evidence


def with_format(column: Column, sample: pd.Series) -> Column:
    """Return the column with the unit and the scale that a sample of its cells shows."""
    found: dict[str, Any] = {"unit": ""}
    if cells.is_typed_number(sample):
        values = sample.to_numpy("float64", na_value=np.nan)
    elif (values := plain_numbers(text := cells.arrow(sample), column.decimal)) is None:
        found = _unit_format([amount for amount in map(parse_amount, text.to_pylist()) if amount])
        values = read_numbers(sample, column.model_copy(update=found))[0]
    sizes = np.abs(values[np.isfinite(values)])
    found["percent_points"] = not found["unit"] and bool((sizes > 1).sum() > 0.25 * len(sizes))
    return column.model_copy(update=found | {"log_scale": bool(needs_log_scale(values))})


def _unit_format(amounts: list[Amount]) -> dict[str, Any]:
    """Return the fields of a `Column` that depend on the units of its cells."""
    unit = _usual_unit(amounts)
    if unit == "%":
        percents = [abs(a.point or a.comma or 0) for a in amounts if _unit_key(a.unit) == "%"]
        return {"unit": unit, "bare_percent": max(percents) <= 100}
    times = [amount for amount in amounts if amount.clock_parts]
    is_clock = unit == _HOURS or (_unit_ratio(unit, _HOURS) and len(times) > 0.1 * len(amounts))
    if not times or not is_clock:
        return {"unit": unit}
    # Beside 1:02:03, a cell such as 59:30 is minutes.
    short = [time.point or 0 for time in times if time.clock_parts == 2]
    are_minutes = len(short) < len(times) and 24 < max(short, default=0) < 60
    return {"unit": _HOURS, "clock": "m:ss" if are_minutes else "h:mm"}


def _usual_unit(amounts: list[Amount]) -> str:
    """Return the commonest unit, or "" if most cells have none. A % in one of five is enough."""
    counts = Counter(amount.unit for amount in amounts if amount.unit)
    if not counts:
        return ""
    unit = counts.most_common(1)[0][0]
    if unit == "m" and any(amount.clock_parts == 3 for amount in amounts):
        return _HOURS  # Beside 1h 30m, 45m is no length.
    is_percent = _unit_key(unit) == "%"
    if counts.total() < (0.2 if is_percent else 0.5) * len(amounts):
        return ""
    return "%" if is_percent else unit


def may_be_list(text: str) -> bool:
    """Return whether a cell has the form of a list, such as an embedding."""
    # (1,234) is a debt, and without brackets only decimals tell a list from 1,234,567.
    ends = text[:1] + text[-1:]
    return ends in ("[]", "{}") or (ends == "()" and ", " in text) or text.count(".") > 1


def _parse_list(cell: Any) -> np.ndarray | None:
    """Return the numbers of a typed list or of text such as [0.1, 0.2], or else None."""
    if isinstance(cell, str):
        text = cell.strip()
        if not may_be_list(text):
            return None
        inside = text[1:-1] if text[0] in "[({" else text
        cell = re.sub("[,;|]", " ", inside.replace("null", "nan")).split()
        if text[0] not in "[{" and len(cell) < 2:
            return None
    elif not isinstance(cell, list | tuple | np.ndarray) or any(type(v) is str for v in cell[:1]):
        return None
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        numbers = np.asarray(cell, "float64")
        return numbers if numbers.ndim == 1 else None
    return None


def list_length(sample: pd.Series) -> int:
    """Return the length of a column's longest list, or 0 if it is no column of lists of numbers."""
    found, others = [], 0
    for cell in sample.tolist():
        if (numbers := _parse_list(cell)) is not None:
            found += [numbers] if len(numbers) else []
        elif not cells.is_gap(cell):
            others += 1
        if others > 0.1 * len(sample):
            return 0
    lengths = {len(numbers) for numbers in found}
    # Whole numbers in lists of any length name things, such as products or tags.
    names_things = len(lengths) > 1 and all((numbers % 1 == 0).all() for numbers in found)
    return 0 if names_things or len(found) <= others else max(lengths)


def read_lists(raw: pd.Series, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix of shape (cells, `length`), padded with NaN, and each cell's `Issue`."""
    matrix, issues = np.full((len(raw), length), np.nan), np.zeros(len(raw), "uint8")
    for at, cell in enumerate(raw.tolist()):
        if (numbers := _parse_list(cell)) is None:
            issues[at] = Issue.NONE if cells.is_gap(cell) else Issue.UNREADABLE
            continue
        matrix[at, : len(numbers)] = numbers[:length]
        issues[at] = Issue.NONE if len(numbers) in (0, length) else Issue.OTHER_LENGTH
        issues[at] |= Issue.TOO_LONG.value * (len(numbers) > length)
    return matrix, issues
