"""Conventions that reading a table, the saved model's graph and messages must agree on.

They are the spellings of missing values, booleans and dates, when two names count as the same, and
how numbers beyond float32 are stored.
"""

import unicodedata

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.windows import quoted

MISSING_WORDS = ("", "na", "n/a", "n.a.", "#n/a", "nan", "nat", "null", "<na>", "?")
TRUE_WORDS = ("true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "ja", "oui")
FALSE_WORDS = ("false", "f", "no", "n", "0", "falsch", "faux", "falso", "nein", "non")
# Soft hyphens, zero-width spaces and marks of direction, which come along with pasted text.
INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"
# Scripts that leave no spaces between words, by the schema's version.
UNSPACED = {1: r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"}
UNSPACED[2] = UNSPACED[1] + r"\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}\p{Javanese}"
UNSPACED[3] = UNSPACED[2]

NUMERIC_DATE = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d\d)\b"
YEAR_FIRST_DATE = r"^(\d{4})[./-](\d{1,2})[./-](\d{1,2})"
# Its groups: the hour, the minute, am or pm, and the zone's sign, hours and minutes.
TIME = (
    r"(?:[t ,]+(\d{1,2}):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?(am|pm)?"
    r" ?(?:z|utc|gmt)?(?:([-+])(\d\d?):?(\d\d)?)?)?$"
)
KEPT_SIZE, TAIL_ROOT = 1e30, 60  # of `on_log_scale`

_NO_INVISIBLE = dict.fromkeys(map(ord, INVISIBLE))


def tidy(text: str) -> str:
    """Return one spelling for all texts that look the same: in spacing, accents and marks."""
    return " ".join(unicodedata.normalize("NFC", text.translate(_NO_INVISIBLE)).split())


def name_key(name: str) -> str:
    """Return a key under which names are equal if they differ only in case or spacing."""
    return tidy(name).casefold()


def needs_log_scale(numbers: np.ndarray) -> np.ndarray:
    """Return for each column whether float32 would turn much of it into zero or its limit."""
    sizes = np.abs(numbers)
    lost = ((sizes > 0) & (sizes < 1e-30)) | ((sizes > 1e37) & np.isfinite(sizes))
    return lost.sum(axis=0) > 0.1 * (sizes > 0).sum(axis=0)


def on_log_scale(numbers: np.ndarray) -> np.ndarray:
    """Map float64 into float32's range, keeping the order. Sizes from 1e-30 to 1e30 stay."""
    sizes = np.abs(numbers)
    kept = sizes.clip(1 / KEPT_SIZE, KEPT_SIZE)
    return np.sign(numbers) * kept * (sizes / kept) ** (1 / TAIL_ROOT)


def flag(name: str, value: str) -> str:
    """Return a flag with its value, ready to be pasted into a shell."""
    return f"{name}{'=' if value.startswith('-') else ' '}{quoted(value)}"


def corrupt_image(name: str) -> PUbNError:
    """Return the error for an image that cannot be decoded."""
    return PUbNError(
        f"{name} is corrupt, or not a PNG, JPEG, BMP, GIF or WebP. Replace or remove it."
    )
