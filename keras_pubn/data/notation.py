"""Spellings that the readers and the served graph must understand alike."""

import unicodedata

from keras_pubn.errors import PUbNError

MISSING_WORDS = ("", "na", "n/a", "n.a.", "#n/a", "nan", "nat", "null", "<na>", "?")
TRUE_WORDS = ("true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "ja", "oui")
FALSE_WORDS = ("false", "f", "no", "n", "0", "falsch", "faux", "falso", "nein", "non")

NUMERIC_DATE = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d\d)\b"
YEAR_FIRST_DATE = r"^(\d{4})[./-](\d{1,2})[./-](\d{1,2})"
TIME = r"(?:[t ,]+(\d{1,2}):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?(am|pm)? ?(?:z|utc|[-+]\d\d:?\d*)?)?$"
# Two-digit years up to this one are in the 2000s, as in POSIX.
LAST_SHORT_YEAR = 68


def name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def corrupt_image(name: str) -> PUbNError:
    return PUbNError(
        f"{name} is corrupt, or not a PNG, JPEG, BMP, GIF or WebP. Replace or remove it."
    )
