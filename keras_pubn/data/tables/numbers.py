"""Numbers as people type them. A cell's value depends on that cell and its `Column` alone."""

import functools
import math
import re
import unicodedata
from collections import Counter
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.data.notation import needs_log_scale, tidy
from keras_pubn.data.schema import Column
from keras_pubn.data.tables import cells, units
from keras_pubn.data.tables.remarks import NO_CELLS, Evidence, Remark, each_distinct, most_proven

_LONGEST = 400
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
# For whole columns at once: cells that two decimal marks read differently, or only one reads.
_EITHER = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}(?:[^\d.,eE]\D*)?$"
_ONLY = r"^\D*(?:\d[\d {1}'’\x{{a0}}\x{{202f}}]*)?[{0}]\d+(?:[eE][-+]?\d+)?\D*$"
_ONLY += r"|\d[{1}]\d\d\d?[{1}]\d{{3}}\D*$"
_GAPS = pa.array(sorted({form for gap in cells.GAPS for form in (gap, gap.upper())}))


class Amount(NamedTuple):
    """What a cell says, before its column's format is applied."""

    point: float | None  # its value if the decimal mark is a point
    comma: float | None
    unit: str
    clock_parts: int = 0


@functools.lru_cache(1 << 14)
def amount_in(cell: str) -> Amount | None:
    if len(cell) > _LONGEST:
        return None
    if not cell.isascii():
        cell = tidy(unicodedata.normalize("NFKC", cell)).replace("−", "-").replace("’", "'")
    text = cell.strip().removeprefix("'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if re.fullmatch("[-+]?inf(inity)?", text.lower()):
        return Amount(float(text), float(text), "")
    return _duration(text.lower()) or _number(text)


def _number(text: str) -> Amount | None:
    text = _NO_CENTS.sub("00", text)
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    sign, before, inner_sign, digits, last_sign, after = found.groups("")
    signs = sign + inner_sign + last_sign
    if len(signs) > 1 or (before and before != "%" and not units.is_currency(before)):
        return None
    if before and inner_sign and before[-1].isalpha() and " " not in text:
        return None  # RM-12 is a code.
    factor = -1.0 if signs == "-" else 1.0
    magnitude, _, rest = after.partition(" ")
    if magnitude.rstrip(".") in units.MAGNITUDES:
        factor, after = factor * units.MAGNITUDES[magnitude.rstrip(".")], rest
    digits = digits.replace(" ", "").replace("'", "")
    point = comma = None
    if _WITH_POINT.fullmatch(digits):
        point = factor * float(digits.replace(",", ""))
    if _WITH_COMMA.fullmatch(digits):
        comma = factor * float(digits.replace(".", "").replace(",", "."))
    return None if point is None and comma is None else Amount(point, comma, before + after)


def _duration(text: str) -> Amount | None:
    """A time of day or a length of time, in hours."""
    text = text.removesuffix(" uhr")
    if (found := _CLOCK.fullmatch(text)) and (found[3] or found[5]):
        hour, minute, second = (float(part or 0) for part in found.group(2, 3, 4))
        hour = hour % 12 + 12 * (found[5] == "p") if found[5] else hour
        hours = (hour + minute / 60 + second / 3600) * (-1 if found[1] else 1)
        return Amount(hours, hours, units.HOURS, 3 if found[4] or found[5] else 2)
    if _DURATION.fullmatch(text):
        try:
            hours = pd.Timedelta(_for_pandas(text)).total_seconds() / 3600
        except (ValueError, OverflowError):
            return None
        return Amount(hours, hours, units.HOURS, 3)
    return None


def _for_pandas(duration: str) -> str:
    if duration.startswith("p"):
        return duration.upper()
    return re.sub(r"(?<![a-z])d(?![a-z])", "D", re.sub(r"(hr|min|sec)s", r"\1", duration))


def read_cell(cell: str, column: Column) -> tuple[float, int]:
    if (amount := amount_in(cell)) is None:
        return math.nan, Remark.NONE if cell.strip().lower() in cells.GAPS else Remark.UNREADABLE
    own, other = amount[:2][:: -1 if column.decimal == "," else 1]
    remark = Remark.NONE if own == other or other is None else Remark.TWO_READINGS
    if own is None:
        own, remark = other, Remark.OTHER_NOTATION
    value, unit_remark = _in_own_unit(cast(float, own), amount, column)
    return value, remark | unit_remark


def _in_own_unit(value: float, amount: Amount, column: Column) -> tuple[float, int]:
    unit, own = amount.unit, column.unit or ""
    if not unit and column.bare_percent and abs(value) > 1:
        return value / 100, Remark.NONE
    if not unit:
        lacks_unit = (own == "%" and abs(value) > 1) or column.clock
        return value, Remark.OTHER_UNIT if lacks_unit else Remark.NONE
    if units.key(unit) == "%":
        remark = Remark.NONE if column.unit in ("%", None) else Remark.OTHER_UNIT
        return value if column.percent_points else value / 100, remark
    if amount.clock_parts == 2 and column.clock == "m:ss":
        return value / 60, Remark.NONE
    if unit == "m" and column.clock:
        unit = "min"
    if (ratio := units.ratio(unit, own)) is not None:
        return value * ratio, Remark.NONE
    if units.is_currency(unit) and (not own or units.is_currency(own)):
        return value, Remark.OTHER_UNIT if own else Remark.NONE
    if not own and units.is_measure(unit) and not amount.clock_parts:
        return value, Remark.OTHER_UNIT
    return math.nan, Remark.UNREADABLE


def read_numbers(raw: pd.Series, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, NaN where there is none, and each cell's `Remark`."""
    expects_unit = column.unit == "%" or column.clock
    if cells.is_typed_number(raw) and not expects_unit:
        return raw.to_numpy("float64", na_value=np.nan), np.zeros(len(raw), "uint8")
    text = cells.arrow(raw)
    if not expects_unit and (plain := plain_numbers(text, column.decimal)) is not None:
        return plain, np.zeros(len(raw), "uint8")
    if not expects_unit and (regular := _regular_amounts(text, column)) is not None:
        return regular, (cells.matching(text, _EITHER) * Remark.TWO_READINGS).astype("uint8")
    return each_distinct(text, lambda cell: read_cell(cell, column), "float64")


def plain_numbers(text: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The quick way, if every cell is a gap or a number with no unit and no grouping."""
    if (gaps := pc.is_in(text, _GAPS)).true_count:
        text = pc.if_else(gaps, None, text)
    if decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
    try:
        # A failing cast is slow, and the first cells nearly always show that it will fail.
        return [pc.cast(part, pa.float64()) for part in (text[:8], text)][1].to_numpy(False)
    except pa.ArrowInvalid:
        return None


def _regular_amounts(text: pa.Array, column: Column) -> np.ndarray | None:
    """The quick way for cells such as $1,234.50, if all are in the column's own notation."""
    point, group = (",", ".") if column.decimal == "," else (".", ",")
    digits = rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d{{1,30}})(?:[{point}]\d{{1,30}})?"
    unit = re.escape(column.unit or "") if units.is_currency(column.unit or "") else ""
    if not cells.matching(text, rf"^(?:-?(?:{unit})?{digits}|-?{digits} ?{unit})?$").all():
        return None
    bare = pc.replace_substring(text, column.unit, "") if unit else text
    bare = pc.utf8_rtrim_whitespace(pc.replace_substring(bare, group, ""))
    return plain_numbers(bare, column.decimal)


def decimal_evidence(raw: pd.Series) -> Evidence:
    if cells.is_typed_number(raw):
        return Evidence(None, NO_CELLS)
    text = cells.arrow(raw)
    either = cells.matching(text, _EITHER)
    point, comma = (cells.matching(text, _ONLY.format(*marks)) for marks in (".,", ",."))
    proofs = {".": int((point & ~either).sum()), ",": int((comma & ~either).sum())}
    return Evidence(most_proven(proofs), raw[either] if either.any() else NO_CELLS)


def _usual_unit(amounts: list[Amount]) -> str:
    """The unit of most cells, or none if most have none. One percent sign in five is enough."""
    counts = Counter(amount.unit for amount in amounts if amount.unit)
    if not counts:
        return ""
    unit = counts.most_common(1)[0][0]
    if unit == "m" and any(amount.clock_parts == 3 for amount in amounts):
        return units.HOURS  # Beside 1h 30m, 45m is no length.
    is_percent = units.key(unit) == "%"
    if counts.total() < (0.2 if is_percent else 0.5) * len(amounts):
        return ""
    return "%" if is_percent else unit


def with_format(column: Column, sample: pd.Series) -> Column:
    """The column with the unit and the scale that a sample of its cells shows."""
    found: dict[str, Any] = {"unit": ""}
    typed = cells.is_typed_number(sample)
    if not typed and plain_numbers(text := cells.arrow(sample), column.decimal) is None:
        amounts = [amount for amount in map(amount_in, text.to_pylist()) if amount]
        found["unit"] = _usual_unit(amounts)
        percents = [abs(a.point or a.comma or 0) for a in amounts if units.key(a.unit) == "%"]
        found["bare_percent"] = found["unit"] == "%" and max(percents) <= 100
        is_time = units.ratio(found["unit"], units.HOURS) is not None
        if is_time and sum(amount.clock_parts > 0 for amount in amounts) > 0.1 * len(amounts):
            found["unit"] = units.HOURS
        if found["unit"] == units.HOURS and any(amount.clock_parts for amount in amounts):
            # Beside 1:02:03, a cell such as 59:30 is minutes.
            short = [amount.point or 0 for amount in amounts if amount.clock_parts == 2]
            mixed = any(amount.clock_parts == 3 for amount in amounts)
            found["clock"] = "m:ss" if mixed and 24 < max(short, default=0) < 60 else "h:mm"
    values = read_numbers(sample, column.model_copy(update=found))[0]
    sizes = np.abs(values[np.isfinite(values)])
    found["percent_points"] = not found["unit"] and bool((sizes > 1).sum() > 0.25 * len(sizes))
    return column.model_copy(update=found | {"log_scale": bool(needs_log_scale(values))})


def as_amounts(raw: pd.Series, decimal: str | None) -> np.ndarray:
    """Cells in the notation that they show themselves. NaN where one is no number."""
    mark = decimal or decimal_evidence(raw).proven
    column = Column.model_validate({"name": "", "type": "number", "decimal": mark})
    return read_numbers(raw, with_format(column, raw))[0]
