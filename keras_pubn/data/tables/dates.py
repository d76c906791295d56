"""Dates as people type them. A cell's value depends on that cell and its `Column` alone."""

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
from keras_pubn.data.tables.remarks import NO_CELLS, Evidence, Remark, each_distinct, most_proven

_LONGEST = 64
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR, _WEEKDAY = r"(\d\d?)(?:st|nd|rd|th)?", r"(\d{4}|\d\d)", r"(?:[a-z]{3,9},? )?"
# Each form, and the order of its groups. In a "?" form the column's order decides.
_FORMS = [
    (re.compile(pattern + TIME), order)
    for pattern, order in [
        (YEAR_FIRST_DATE, "ymd"),
        (NUMERIC_DATE, "???"),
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
_PLAIN = r"^$|^[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?$"
_SPREADSHEET_ZERO = datetime.datetime(1899, 12, 30)
_SERIALS = (10_000, 73_050)  # 1927 to 2099
_FARTHEST_SHORT_YEAR = 2045  # A column whose two-digit years would end later ends a century before.
_YEARS_AHEAD = 15


class Written(NamedTuple):
    """A date's parts as a cell has them."""

    fields: tuple[str, ...]
    order: str
    minutes: int  # into the day
    zone: int | None  # in minutes east of UTC


@functools.lru_cache(1 << 14)
def written_in(cell: str) -> Written | None:
    if len(cell) > _LONGEST:
        return None
    text = tidy(unicodedata.normalize("NFKC", cell)).lower().removeprefix("'")
    for pattern, usual in _RESPELLED:
        text = pattern.sub(usual, text)
    for form, order in _FORMS:
        if found := form.match(text):
            *fields, hour, minute, half, sign, zone_hours, zone_minutes = found.groups("")
            hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
            if hours > 23 or int(minute or 0) > 59:
                return None
            east = (60 * int(zone_hours or 0) + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
            zoned = sign or text.endswith(("z", "utc", "gmt"))
            return Written(
                tuple(fields), order, 60 * hours + int(minute or 0), east if zoned else None
            )
    return None


def _moment(written: Written, order: str, latest_year: int) -> datetime.datetime | None:
    year, month, day = (written.fields[order.index(part)] for part in "ymd")
    if len(year) == 1 or len(day) > 2:
        return None
    full_year = int(year) if len(year) == 4 else latest_year - (latest_year - int(year)) % 100
    try:
        number = int(month) if month.isdigit() else _MONTHS.index(month) + 1
        midnight = datetime.datetime(full_year, number, int(day or 1))
    except ValueError:
        return None
    return midnight + datetime.timedelta(minutes=written.minutes)


def counted(cell: str) -> datetime.datetime | None:
    """A spreadsheet's count of days, or a count of seconds or their thousandths since 1970."""
    if not (found := re.fullmatch(r"(-?)(\d{5,19})(?:[.,](\d+))?", cell.strip()[: 2 * _LONGEST])):
        return None
    number, digits = float(f"{found[1]}{found[2]}.{found[3] or 0}"), len(found[2])
    if _SERIALS[0] <= number <= _SERIALS[1]:
        return _SPREADSHEET_ZERO + datetime.timedelta(seconds=round(number * 86_400))
    seconds = number / 1000 ** ((digits - 8) // 3)
    if digits < 9 or digits == 14 or abs(seconds) > 2**32:
        return None
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)


def read_cell(cell: str, column: Column, in_utc: bool) -> tuple[str, int]:
    """A date as YYYY-MM-DD HH:MM, or empty."""
    remark: int = Remark.NONE
    if (written := written_in(cell)) is None:
        moment = counted(cell)
    elif written.order != "???":
        moment = _moment(written, written.order, column.latest_year)
    else:
        order = column.date_order or "dmy"
        moment = _moment(written, order, column.latest_year)
        other = _moment(written, "mdy" if order == "dmy" else "dmy", column.latest_year)
        if moment and other and moment != other and order != "ymd":
            remark = Remark.TWO_READINGS
        elif not moment and other and order != "ymd":
            moment, remark = other, Remark.OTHER_NOTATION
    if moment is None or moment.year < 1000:
        return "", Remark.NONE if cell.strip().lower() in cells.GAPS else Remark.UNREADABLE
    if in_utc and written and written.zone and moment.year < 9999:
        moment -= datetime.timedelta(minutes=written.zone)
        remark |= Remark.NONE if column.unit == "UTC" else Remark.OTHER_UNIT
    return moment.isoformat(" ", "minutes"), remark


def read_dates(raw: pd.Series, column: Column, in_utc: bool) -> tuple[np.ndarray, np.ndarray]:
    """The dates, empty where there is none, and each cell's `Remark`."""
    text = cells.arrow(raw)
    if (plain := _plain_dates(text)) is not None:
        return plain, np.zeros(len(raw), "uint8")
    if (regular := _plain_dates(_year_first(text, column.date_order))) is not None:
        doubtful = cells.matching(text, r"^(?:0\d|1[012])\D(?:0\d|1[012])\D")
        return regular, (doubtful * Remark.TWO_READINGS).astype("uint8")
    return each_distinct(text, lambda cell: read_cell(cell, column, in_utc), "object")


def _year_first(text: pa.Array, order: str | None) -> pa.Array:
    if order not in ("dmy", "mdy"):
        return text
    reordered = r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
    return pc.replace_substring_regex(text, r"^(\d\d)[./-](\d\d)[./-](\d{4})", reordered)


def _plain_dates(text: pa.Array) -> np.ndarray | None:
    """The quick way, if every cell is empty or an ISO date without a zone."""
    if not cells.matching(text, _PLAIN).all():
        return None
    try:
        moments = pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None
    return (
        pc.utf8_slice_codeunits(pc.cast(moments, pa.string()), 0, 16).fill_null("").to_numpy(False)
    )


def is_date(cell: str) -> bool:
    if (written := written_in(cell)) is None:
        return False
    orders = ("dmy", "mdy", "ymd") if written.order == "???" else (written.order,)
    moments = (_moment(written, order, 2068) for order in orders)
    return any(moment and moment.year >= 1000 for moment in moments)


def order_evidence(raw: pd.Series) -> Evidence:
    text = cells.texts(raw)
    if cells.matching(cells.arrow(text), _PLAIN).all():
        return Evidence(None, NO_CELLS)
    written = enumerate(map(written_in, text.tolist()))
    found = [(at, w) for at, w in written if w and w.order == "???"]
    if not found:
        return Evidence(None, NO_CELLS)
    places = np.array([at for at, _ in found])
    first, second, third = np.array([[int(field) for field in w.fields] for _, w in found]).T
    # In 24-03-17 the year may come first, unless the first field varies more, or ends months.
    could_be_days = (second <= 12).all() and ((third >= 1) & (third <= 31)).all()
    monthly = ((first == 1) | (first >= 28) & (first <= 31)).all()
    if could_be_days and (first > 31).mean() > 0.1:
        return Evidence("ymd", text.iloc[places])
    numeric = text.iloc[places]
    in_dashes = numeric.str.match(r"\s*\d\d-").all()
    varies_more = np.ptp(third) > np.ptp(first) or (in_dashes and np.ptp(third) == np.ptp(first))
    if could_be_days and varies_more and not monthly:
        return Evidence(None, numeric, may_start_with_year=True)
    doubtful = numeric[(first != second) & (np.maximum(first, second) <= 12)]
    proofs = {"dmy": (first > 12) & (second <= 12), "mdy": (second > 12) & (first <= 12)}
    proven = most_proven({order: int(rows.sum()) for order, rows in proofs.items()})
    # Points are not used with the month first.
    dotted = numeric.str.match(r"\s*\d+\.").all()
    return Evidence(proven or ("dmy" if dotted else None), doubtful)


def with_format(column: Column, sample: pd.Series) -> Column:
    """The column with the zone and the century that a sample of its cells shows."""
    found = [written for written in map(written_in, cells.arrow(sample).to_pylist()) if written]
    orders = (w.order if w.order != "???" else column.date_order or "dmy" for w in found)
    years = [w.fields[order.index("y")] for w, order in zip(found, orders, strict=True)]
    full = [int(year) for year in years if len(year) == 4 and 1900 < int(year) < 2200]
    short = sorted({int(year) for year in years if len(year) == 2})
    latest = column.latest_year
    if full:
        latest = int(np.quantile(full, 0.99)) + _YEARS_AHEAD
    if short and len(full) < len(years) / 2:
        latest = _end_of_century(short)
    zoned = any(written.zone is not None for written in found)
    return column.model_copy(update={"latest_year": latest, "unit": "UTC" if zoned else None})


def _end_of_century(years: list[int]) -> int:
    """Two-digit years lie together, so their century ends inside the widest gap between them."""
    gaps = np.diff([*years, years[0] + 100])
    last = years[gaps.argmax()] if gaps.max() > 2 else datetime.date.today().year % 100
    last += 2000 if 2000 + last <= _FARTHEST_SHORT_YEAR else 1900
    return last + min(_YEARS_AHEAD, int(gaps.max()) // 2)
