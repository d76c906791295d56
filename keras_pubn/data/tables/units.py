"""The units that stand beside numbers, and how one turns into another."""

import functools
import unicodedata

HOURS = "hours"

_CODES = """aed ars aud bgn brl cad chf clp cny cop czk dkk egp eur gbp hkd huf idr ils inr isk jpy
    kes krw mxn myr ngn nok nzd php pkr pln rmb ron rub sar sek sgd thb twd uah usd vnd zar"""
_CURRENCY_WORDS = "kr zł kč lei fr sfr rs rp rm tl try руб грн 円 元 원"
_CURRENCIES = {*_CODES.split(), *_CURRENCY_WORDS.split()}
_SAME = {"€": "eur", "euro": "eur", "euros": "eur", "$": "usd", "us$": "usd", "£": "gbp"}
_SAME |= {"₹": "inr", "¥": "jpy", "円": "jpy", "zł": "pln", "kč": "czk", "percent": "%"}
# With their case, since 5 m is a length and 5M is a number.
MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mio": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9}
MAGNITUDES |= {"thousand": 1e3, "million": 1e6, "billion": 1e9, "Mrd": 1e9}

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


@functools.lru_cache(1 << 10)
def key(unit: str) -> str:
    """The same for two spellings of one unit."""
    lowered = unit.lower().rstrip(".")
    lowered = _SAME.get(lowered, lowered)
    known = lowered in _SIZES or lowered in _CURRENCIES
    return lowered if known or len(lowered) < 4 else lowered.removesuffix("s")


@functools.lru_cache(1 << 10)
def is_currency(unit: str) -> bool:
    signs = any(unicodedata.category(character) == "Sc" for character in unit)
    return key(unit) in _CURRENCIES or (signs and len(unit) <= 4)


def is_measure(unit: str) -> bool:
    return key(unit) in _SIZES


def is_known(unit: str) -> bool:
    return key(unit) == "%" or is_currency(unit) or is_measure(unit)


def ratio(unit: str, to: str) -> float | None:
    """How many of `to` make one `unit`. None if they do not measure the same thing."""
    if key(unit) == key(to):
        return 1.0
    (measure, size), (other, other_size) = (
        _SIZES.get(key(unit), (-1, 0)),
        _SIZES.get(key(to), (-2, 0)),
    )
    return size / other_size if measure == other else None
