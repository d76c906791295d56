"""Dates as people type them, converted to text of the form YYYY-MM-DD HH:MM.

A cell's value depends on that cell and its `Column` alone. An order such as "dmy" says where the
day, the month and the year stand. A numeric date, such as 01/02/24, does not show its order, so the
column's applies. `read_dates` lets Arrow convert a whole column where all cells are regular, and
else parses each distinct cell once.
"""

import datetime
import functools
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.data.notation import NUMERIC_DATE, TIME, YEAR_FIRST_DATE, tidy
from keras_pubn.data.schema import Column
from keras_pubn.data.tables import cells
from keras_pubn.data.tables.cells import Evidence, Issue

_LONGEST = 64
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR, _WEEKDAY = r"(\d\d?)(?:st|nd|rd|th)?", r"(\d{4}|\d\d)", r"(?:[a-z]{3,9},? )?"
# Each form, and the order of its groups. The order of a numeric date is open.
_FORMS = [
    (re.compile(pattern + TIME), order)
    for pattern, order in [
        (YEAR_FIRST_DATE, "ymd"),
        (NUMERIC_DATE, ""),
        (rf"{_WEEKDAY}{_DAY}[ ./-]*{_MONTH}[ ,/-]*{_YEAR}", "dmy"),
        (rf"{_WEEKDAY}{_MONTH}[ -]{_DAY},?[ -]{_YEAR}", "mdy"),
        (rf"(\d{{4}})[ /-]{_MONTH}[ /-](\d\d?)", "ymd"),
        (r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(?:(\d\d?) ?[日일])?", "ymd"),
        (r"((?:19|20)\d\d)(\d\d)(\d\d)", "ymd"),
        (r"((?:19|20)\d\d)(?:[/-]|m)(\d\d?)()", "ymd"),
        (r"()(\d\d?)[./-]((?:19|20)\d\d)", "dmy"),
        (rf"(){_MONTH}(?:,? ?(?=\d{{4}})|-| ')" + _YEAR, "dmy"),
        (rf"(\d{{4}})[ -]{_MONTH}()", "ymd"),
    ]
]
_ZONES = {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "aest": 10, "aedt": 11}
# 20240317T093000, Sun Mar 17 09:30:00 +0000 2024, and zones by a name that only one of them has.
_RESPELLED: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(r"^(\d{8})t(\d\d)(\d\d)(?:\d\d)?"), r"\1t\2:\3"),
    (re.compile(r"^([a-z]{3} [a-z]{3} \d\d?) (\d\d:.*) (\d{4})$"), r"\1 \3 \2"),
    (re.compile(rf" ({'|'.join(_ZONES)})$"), lambda name: f"{_ZONES[name[1]]:+03}"),
]
_ISO = r"^$|^[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?$"
_SPREADSHEET_ZERO = datetime.datetime(1899, 12, 30)
_SERIALS = (10_000, 73_050)  # 1927 to 2099
_FARTHEST_SHORT_YEAR = 2045  # A column whose two-digit years would end later ends a century before.
_YEARS_AHEAD = 15


class _Fields(NamedTuple):
    """A date's parts as a cell has them."""

    parts: tuple[str, ...]  # day, month and year, in the cell's order
    order: str  # empty for a numeric date
    minutes: int  # into the day
    zone: int | None  # in minutes east of UTC


@functools.lru_cache(1 << 14)
def _parse(cell: str) -> _Fields | None:
    if len(cell) > _LONGEST:
        return None
    text = tidy(unicodedata.normalize("NFKC", cell)).lower().removeprefix("'")
    for pattern, usual in _RESPELLED:
        text = pattern.sub(usual, text)
    for form, order in _FORMS:
        if found := form.match(text):
            *parts, hour, minute, half, sign, zone_hours, zone_minutes = found.groups("")
            hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
            if hours > 23 or int(minute or 0) > 59:
                return None
            east = (60 * int(zone_hours or 0) + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
            zone = east if sign or text.endswith(("z", "utc", "gmt")) else None
            return _Fields(tuple(parts), order, 60 * hours + int(minute or 0), zone)
    return None


def _moment(fields: _Fields, order: str, latest_year: int = 2068) -> datetime.datetime | None:
    """Return the date in this order, or None if there is no such date."""
    year, month, day = (fields.parts[order.index(part)] for part in "ymd")
    full_year = int(year) if len(year) == 4 else latest_year - (latest_year - int(year)) % 100
    if len(year) == 1 or len(day) > 2 or full_year < 1000:
        return None
    try:
        number = int(month) if month.isdigit() else _MONTHS.index(month) + 1
        midnight = datetime.datetime(full_year, number, int(day or 1))
    except ValueError:
        return None
    return midnight + datetime.timedelta(minutes=fields.minutes)


def is_date(cell: str) -> bool:
    """Return whether the cell is a date in some order.

    >>> [is_date(cell) for cell in ("Mar 17, 2024", "17/03/24 9:30 pm", "31/02/2024", "45368")]
    [True, True, False, False]
    """
    if (fields := _parse(cell)) is None:
        return False
    orders = [fields.order] if fields.order else ["dmy", "mdy", "ymd"]
    return any(_moment(fields, order) for order in orders)


def parse_serial(cell: str) -> datetime.datetime | None:
    """Parse a spreadsheet's count of days, or a Unix time in seconds or a finer unit.

    >>> str(parse_serial("45368")), str(parse_serial("1710633600000"))
    ('2024-03-17 00:00:00', '2024-03-17 00:00:00')
    """
    if not (found := re.fullmatch(r"(-?)(\d{5,19})(?:[.,](\d+))?", cell.strip()[: 2 * _LONGEST])):
        return None
    number, digits = float(f"{found[1]}{found[2]}.{found[3] or 0}"), len(found[2])
    if _SERIALS[0] <= number <= _SERIALS[1]:
        return _SPREADSHEET_ZERO + datetime.timedelta(seconds=round(number * 86_400))
    seconds = number / 1000 ** ((digits - 8) // 3)
    if digits < 9 or digits == 14 or abs(seconds) > 2**32:
        return None
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)


@functools.lru_cache(1 << 16)
def _read_cell(
    cell: str, order: str, latest_year: int, unit: str | None, in_utc: bool
) -> tuple[str, int]:
    """Return a cell's date and `Issue`. The cache holds for all chunks, as dates repeat."""
    issue: int = Issue.NONE
    fields = _parse(cell)
    moment = _moment(fields, fields.order or order, latest_year) if fields else parse_serial(cell)
    if fields and not fields.order and order != "ymd":
        swapped = _moment(fields, "mdy" if order == "dmy" else "dmy", latest_year)
        if swapped and not moment:
            moment, issue = swapped, Issue.OTHER_NOTATION
        elif swapped and swapped != moment:
            issue = Issue.AMBIGUOUS
    if moment is None:
        return "", Issue.NONE if cells.is_gap(cell) else Issue.UNREADABLE
    if in_utc and fields and fields.zone and moment.year < 9999:
        moment -= datetime.timedelta(minutes=fields.zone)
        issue |= Issue.NONE if unit == "UTC" else Issue.OTHER_UNIT
    return moment.isoformat(" ", "minutes"), issue


def read_dates(raw: pd.Series, column: Column, in_utc: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's date, "" where there is none, and each cell's `Issue`.

    Args:
        raw: The cells.
        column: Their format.
        in_utc: Whether to convert times with a zone to UTC, or else to ignore the zone.
    """
    text, order = _as_text(raw), column.date_order
    if (values := _iso_dates(text)) is not None:
        return values, np.zeros(len(raw), "uint8")
    if order in ("dmy", "mdy"):
        year_first = r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
        iso = pc.replace_substring_regex(text, r"^(\d\d)[./-](\d\d)[./-](\d{4})", year_first)
        if (values := _iso_dates(iso)) is not None:
            ambiguous = cells.matching(text, r"^(?:0\d|1[012])\D(?:0\d|1[012])\D")
            return values, ambiguous * np.uint8(Issue.AMBIGUOUS)
    settings = (order or "dmy", column.latest_year, column.unit, in_utc)
    return cells.parse_distinct(text, lambda cell: _read_cell(cell, *settings), "object")


def _as_text(raw: pd.Series) -> pa.Array:
    is_naive = pd.api.types.is_datetime64_dtype(raw)
    return cells.arrow(raw.dt.floor("min").astype("str") if is_naive else raw)


def _iso_dates(text: pa.Array) -> np.ndarray | None:
    """Convert a column in which each cell is a gap or an ISO date without a zone."""
    text = cells.gaps_as_null(text)
    if not cells.matching(text.fill_null(""), _ISO).all():
        return None
    try:
        moments = text.cast(pa.timestamp("us")).cast(pa.string())
    except pa.ArrowInvalid:
        return None
    return pc.utf8_slice_codeunits(moments, 0, 16).fill_null("").to_numpy(zero_copy_only=False)


def order_evidence(raw: pd.Series) -> Evidence:
    """Return what a column's numeric dates show of their order."""
    if cells.matching(text := _as_text(raw), _ISO).all():
        return Evidence()
    parsed = enumerate(map(_parse, text.to_pylist()))
    found = {at: fields.parts for at, fields in parsed if fields and not fields.order}
    if not found:
        return Evidence()
    numeric = cells.texts(raw).iloc[list(found)]
    first, second, third = np.array([list(map(int, parts)) for parts in found.values()]).T
    # In 24-03-17 the year may come first, unless the first field varies more, or ends months.
    could_be_days = (second <= 12).all() and ((third >= 1) & (third <= 31)).all()
    if could_be_days and (first > 31).mean() > 0.1:
        return Evidence("ymd", numeric)
    monthly = ((first == 1) | (first >= 28) & (first <= 31)).all()
    in_dashes = numeric.str.match(r"\s*\d\d-").all()
    varies_more = np.ptp(third) > np.ptp(first) or (in_dashes and np.ptp(third) == np.ptp(first))
    if could_be_days and varies_more and not monthly:
        return Evidence(None, numeric, may_start_with_year=True)
    day_first, month_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
    proven = cells.majority({"dmy": day_first.sum(), "mdy": month_first.sum()})
    if not proven and numeric.str.match(r"\s*\d+\.").all():
        proven = "dmy"  # Points are not used with the month first.
    return Evidence(proven, numeric[(first != second) & (np.maximum(first, second) <= 12)])


def with_format(column: Column, sample: pd.Series) -> Column:
    """Return the column with the zone and the century that a sample of its cells shows."""
    found = [fields for fields in map(_parse, cells.arrow(sample).to_pylist()) if fields]
    years = [f.parts[(f.order or column.date_order or "dmy").index("y")] for f in found]
    full = [int(year) for year in years if len(year) == 4 and 1900 < int(year) < 2200]
    short = sorted({int(year) for year in years if len(year) == 2})
    latest = column.latest_year
    if full:
        latest = int(np.quantile(full, 0.99)) + _YEARS_AHEAD
    if short and len(full) < len(years) / 2:
        latest = _end_of_century(short)
    zoned = any(fields.zone is not None for fields in found)
    return column.model_copy(update={"latest_year": latest, "unit": "UTC" if zoned else None})


def _end_of_century(years: list[int]) -> int:
    """Two-digit years lie together, so their century ends inside the widest gap between them."""
    gaps = np.diff([*years, years[0] + 100])
    last = years[gaps.argmax()] if gaps.max() > 2 else datetime.date.today().year % 100
    last += 2000 if 2000 + last <= _FARTHEST_SHORT_YEAR else 1900
    return last + min(_YEARS_AHEAD, int(gaps.max()) // 2)
