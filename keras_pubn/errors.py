"""Errors that the user can mend, and help in wording them."""

import difflib
from collections.abc import Iterable


class PUbNError(ValueError):
    """A problem that the user can mend. The message names the cause and the mend."""

    ag_pass_through = True  # Else AutoGraph raises an error of its own type in place of this one.


class TrainingFailed(PUbNError):
    """Training failed with these settings. A search goes on with its next trial."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest choice, or lists some if none is close."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are {listing(choices, 20)}."


def listing(values: Iterable[object], most: int = 5) -> str:
    """Quote the first `most` values for a message, and count the rest."""
    shown = [repr(str(value)[:60]) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more
