"""From labels as people write them to POSITIVE, NEGATIVE and UNLABELED.

A *spelling* is a label's text in its normal form, such as "yes" or "1". A spelling whose meaning is
not certain is an error that says how to name it: nothing here guesses.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import LabelSpellings
from keras_pubn.data.notation import name_key
from keras_pubn.errors import PUbNError, listing
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED

_WORDS = {
    POSITIVE: {"positive", "pos", "p", "yes", "y", "true", "include", "included", "relevant"},
    NEGATIVE: {"negative", "neg", "n", "bn", "no", "false", "exclude", "excluded", "irrelevant"},
    UNLABELED: {"", "unlabeled", "unlabelled", "unknown", "u", "?", "na", "n/a", "#n/a", "nan"}
    | {"null"},
}
_SHEET_ERROR = re.compile(r"#[\w/]+[!?]")
_FLAGS = "--positive-label, --negative-label and --unlabeled-label"


def spelling(value: Any) -> str:
    """Return a cell's text without its case, its padding and a spreadsheet's ".0"."""
    text = "" if pd.isna(value) else name_key(str(value)).replace("−", "-")
    number = re.fullmatch(r"\+?(-?\d+)([.,]0{1,2})?", text)
    return number[1] if number else text


def known_labels(spellings: LabelSpellings) -> dict[str, int]:
    """Return the label of each spelling that a flag names, or that is an everyday word."""
    named = [spellings.positive_label, spellings.negative_label, spellings.unlabeled_label]
    known = dict.fromkeys(_WORDS[UNLABELED], UNLABELED)
    for label in (POSITIVE, NEGATIVE):
        known |= {} if named[label] else dict.fromkeys(_WORDS[label], label)
    claimed: dict[str, int] = {}
    for label, values in enumerate(named):
        for word in map(spelling, values):
            if claimed.setdefault(word, label) != label:
                raise PUbNError(f"The label {word!r} is given two meanings. Check {_FLAGS}.")
    return known | claimed


def _meanings(found: dict[str, str], spellings: LabelSpellings) -> dict[str, int]:
    known = known_labels(spellings)
    return {word: known[word] for word in found if word in known}


def _add_clear_integers(
    found: set[str], meanings: dict[str, int], spellings: LabelSpellings
) -> None:
    """Read 1 as positive, and 0 or −1 as negative if only one of them occurs."""
    if "1" in found and not spellings.positive_label:
        meanings.setdefault("1", POSITIVE)
    lows = (found & {"0", "-1"}) - set(meanings)
    if len(lows) == 1 and meanings.get("1") == POSITIVE and NEGATIVE not in meanings.values():
        meanings[lows.pop()] = NEGATIVE


def read_labels(found: dict[str, str], spellings: LabelSpellings, where: str) -> dict[str, int]:
    """Return the label of each spelling in a file, or raise a `PUbNError` if one is unclear.

    Args:
        found: Each spelling, and the place where it was first seen, such as "row 7".
        spellings: What the user's flags say.
        where: The file and the column, for messages.
    """
    meanings = _meanings(found, spellings)
    if UNLABELED in meanings.values():
        _add_clear_integers(set(found), meanings, spellings)
    unknown = [label for label in found if label not in meanings]
    if unknown and set(unknown) <= {"1", "0", "-1"}:
        raise PUbNError(
            f"{where} holds {listing(sorted(found))}, which is ambiguous: 0 and -1 each mean "
            f"negative to some and unlabeled to others. Say which with {_FLAGS}, for example "
            "--positive-label 1 --negative-label 0 --unlabeled-label -1."
        )
    if errors := [label for label in unknown if _SHEET_ERROR.fullmatch(label)]:
        raise PUbNError(
            f"{where} holds the error {errors[0].upper()} (first at {found[errors[0]]}). Mend the "
            "formula, or clear the cell if the label is unknown."
        )
    if unknown:
        raise PUbNError(
            f"{where} holds {listing(unknown)} (first at {found[unknown[0]]}), and the meaning "
            f"is not clear. Write positive, negative or nothing, or name them with {_FLAGS}."
        )
    return meanings


def read_truth(found: dict[str, str], spellings: LabelSpellings, where: str) -> dict[str, int]:
    """As `read_labels`, for true labels: in the run's spellings, or else in everyday ones."""
    for attempt in (spellings.model_copy(update={"unlabeled_label": []}), LabelSpellings()):
        meanings = _meanings(found, attempt)
        _add_clear_integers(set(found), meanings, attempt)
        if set(found) in ({"0"}, {"-1"}):
            meanings = dict.fromkeys(found, NEGATIVE) | meanings
        unclear = [label for label in found if meanings.get(label, UNLABELED) == UNLABELED]
        if not unclear:
            return meanings
    raise PUbNError(
        f"{where} holds {listing(unclear)} (first at {found[unclear[0]]}), but every row needs a "
        "true label here. Remove rows without one, or name the labels with --positive-label and "
        "--negative-label."
    )


def labels_from_python(y: Any, need_unlabeled: bool = True) -> np.ndarray:
    """Return labels by scikit-learn's convention: 1 positive, 0 negative, −1 or None unlabeled.

    Everyday words count too. With `need_unlabeled`, a `y` without unlabeled rows is an error.
    """
    codes, values = pd.factorize(np.asarray(y, dtype=object), use_na_sentinel=False)
    found = [spelling(value) for value in values]
    meanings = {"1": POSITIVE, "0": NEGATIVE, "-1": UNLABELED} | known_labels(LabelSpellings())
    convention = "Use 1 for positive, 0 for negative and -1 (or None) for unlabeled rows"
    if unknown := [label for label in found if label not in meanings]:
        raise PUbNError(f"Unknown label type: y holds {listing(unknown)}. {convention}.")
    if "-1" in found and any(label in _WORDS[UNLABELED] for label in found):
        raise PUbNError(
            f"y holds both -1 and missing values. {convention}: if -1 means negative, pass "
            "np.where(y == -1, 0, y)."
        )
    labels = np.array([meanings[label] for label in found], "int8")[codes]
    if need_unlabeled and not (labels == UNLABELED).any():
        raise PUbNError(
            f"y has no unlabeled rows. {convention}: if 0 means unlabeled, pass "
            "np.where(y == 0, -1, y)."
        )
    return labels


def count_labels(labels: np.ndarray) -> dict[str, int]:
    """Return the number of rows with each label, by the label's name."""
    return dict(zip(GROUP_NAMES, np.bincount(labels, minlength=3).tolist(), strict=True))
