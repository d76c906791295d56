"""Numbers, dates and words, from cells as people type them."""

import datetime
import json
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_pubn.data.notation import (
    LAST_SHORT_YEAR,
    MISSING_WORDS,
    NUMERIC_DATE,
    TIME,
    YEAR_FIRST_DATE,
)

_MISSING_NUMBERS = (*MISSING_WORDS, "none", "missing", "-", "--", "–", "—", ".")

_PLAIN_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
_NUMBER = {
    ".": rf"{_PLAIN_NUMBER}|[-+]?[1-9]\d{{0,2}}(,\d\d)*(,\d{{3}})+(\.\d*)?",
    ",": r"[-+]?((\d+,?\d*|,\d+)(e[-+]?\d+)?|inf|infinity|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)",
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED_DATE = (
    rf"^(?:[a-z]{{3,9}},? )?(?:\d\d?(?:st|nd|rd|th)?[ .-]+{_MONTH}[ ,-]+"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? )(?:\d{{4}}|\d\d)"
)


def as_text(cell: Any) -> str:
    """A typed cell as it would stand in a CSV file."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode("utf-8", errors="replace")
    if isinstance(cell, list | dict | np.ndarray):
        plain = cell.tolist() if isinstance(cell, np.ndarray) else cell
        return json.dumps(plain, default=str, ensure_ascii=False)
    if pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating):
        if float(cell).is_integer():
            return str(int(cell))
        # A fourth decimal keeps 1.234 from being taken for a thousand and more.
        return str(cell) + "0" * (len(str(cell).partition(".")[2]) == 3)
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return str(cell)


def texts(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("").astype("str")
    return pd.Series([as_text(cell) for cell in cells.tolist()], cells.index, dtype="str")


def words(cells: pd.Series) -> pd.Series:
    return texts(cells).str.strip().str.lower()


def is_missing(lowered: pd.Series) -> pd.Series:
    return lowered.isin(_MISSING_NUMBERS)


def is_typed_number(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def _bare_numbers(lowered: pd.Series) -> pd.Series:
    """Numbers without currency signs, percent signs and spaces between thousands."""
    if lowered.str.contains("[０-９]").any():
        lowered = lowered.str.normalize("NFKC")
    bare = lowered.str.replace("^'|[\\s\u00a0\u202f]*[$€£¥₹%][\\s\u00a0\u202f]*", "", regex=True)
    grouped = bare.str.contains("\\d[ \u00a0\u202f\u2009'’]\\d{3}(?:\\D|$)")
    bare = bare.mask(grouped, bare.str.replace("[ \u00a0\u202f\u2009'’]", "", regex=True))
    bare = bare.str.replace("−", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    return bare.str.replace(r"^([^-]+)-$", r"-\1", regex=True)


def decimal_evidence(lowered: pd.Series) -> tuple[int, int, pd.Series]:
    """How many cells are numbers only with a point, only with a comma, and those that are both."""
    marked = _bare_numbers(lowered[lowered.str.contains(r"\d[.,]\d")])
    point, comma = (marked.str.fullmatch(f"(?:{_NUMBER[mark]})") for mark in ".,")
    return int((point & ~comma).sum()), int((comma & ~point).sum()), marked[point & comma]


def parse_numbers(cells: pd.Series, decimal: str) -> tuple[np.ndarray, pd.Series]:
    """The numbers, NaN where there is none, and the cells that are neither number nor gap."""
    if is_typed_number(cells):
        return cells.to_numpy("float64", na_value=np.nan), cells.iloc[:0]
    text = texts(cells)
    if decimal == ".":
        try:
            return _to_float(text.mask(text == "")), cells.iloc[:0]
        except pa.ArrowInvalid:
            pass  # Not a clean column, so take the slow road.
    lowered = words(text)
    bare = _bare_numbers(lowered)
    valid = bare.str.fullmatch(f"(?:{_NUMBER[decimal]})")
    plain = bare.where(valid).str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
    numbers = _to_float(plain) / np.where(lowered.str.contains("%"), 100, 1)
    return numbers, text[~valid & ~is_missing(lowered)]


def _to_float(text: pd.Series) -> np.ndarray:
    return np.asarray(pc.cast(pa.array(text), pa.float64()), dtype="float64")


def looks_like_date(lowered: pd.Series) -> pd.Series:
    return lowered.str.match(f"(?:{NUMERIC_DATE}|{YEAR_FIRST_DATE}|{_NAMED_DATE}){TIME}")


def date_order_evidence(lowered: pd.Series) -> tuple[Literal["dmy", "mdy"] | None, pd.Series]:
    """The order that the cells prove, if any, and the cells whose meaning depends on it."""
    numeric = lowered[lowered.str.match(NUMERIC_DATE)]
    first, second, _ = numeric.str.extract(NUMERIC_DATE).astype(int).to_numpy().T
    day_first, month_first = (first > 12).sum(), (second > 12).sum()
    open_cells = numeric[(first != second) & (np.maximum(first, second) <= 12)]
    if day_first != month_first:
        return ("dmy" if day_first > month_first else "mdy"), open_cells
    dotted = len(numeric) and numeric.str.match(r"\d+\.").all()
    return ("dmy" if dotted else None), open_cells


def parse_dates(cells: pd.Series, order: str | None) -> tuple[pd.Series, pd.Series]:
    """Dates as "YYYY-MM-DD HH:MM" in the zone they were written in, and the unreadable cells."""
    lowered = words(cells)
    reordered = r"\3-\1-\2" if order == "mdy" else r"\3-\2-\1"
    iso = lowered.str.replace(NUMERIC_DATE, reordered, regex=True)
    short = lowered.str.match(NUMERIC_DATE) & iso.str.match(r"\d\d-")
    century = pd.Series(np.where(iso.str[:2] > str(LAST_SHORT_YEAR), "19", "20"), iso.index)
    iso = iso.mask(short, century + iso)
    named = lowered.str.match(_NAMED_DATE + TIME)
    day = lowered[named].str.replace(TIME, "", regex=True)
    days = pd.to_datetime(day, format="mixed", errors="coerce").dt.strftime("%Y-%m-%d")
    iso[named] = days + lowered[named].str.replace(_NAMED_DATE, "", regex=True)
    parts = iso.str.extract(YEAR_FIRST_DATE + TIME)
    hour = parts[3].astype(float).fillna(0)
    hour = hour.where(parts[5].isna(), hour % 12 + 12 * (parts[5] == "pm"))
    clock = hour.astype(int).astype("str") + ":" + parts[4].fillna("00")
    stamp = parts[0] + "-" + parts[1] + "-" + parts[2] + " " + clock
    moments = pd.to_datetime(stamp, format="%Y-%m-%d %H:%M", errors="coerce")
    moments = moments.where(moments.dt.year >= 1000)
    result = moments.dt.strftime("%Y-%m-%d %H:%M").fillna("")
    return result, texts(cells)[moments.isna() & ~is_missing(lowered)]
