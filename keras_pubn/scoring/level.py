"""The note that goes with probabilities whose class prior is only roughly known."""

from typing import Any

from keras_pubn.estimates.counts import FIRST_ANSWERS
from keras_pubn.findings import Findings, notice

_CLOSE_BY_LABELS, _CLOSE_BY_ANSWERS = 1.25, 2.0  # factors by which it may be off without a word


def about_level(result: dict[str, Any]) -> Findings:
    """Return a note if the class prior is uncertain. `result` is the run's result.json."""
    prior, is_answered = result["prior"], result.get("answers", 0) >= FIRST_ANSWERS
    low, high = (prior[end] / prior["value"] for end in ("low", "high"))
    close = _CLOSE_BY_ANSWERS if is_answered else _CLOSE_BY_LABELS
    if prior["source"] != "estimated" or (1 / close <= low and high <= close):
        return ()
    rows = "more" if is_answered else f"about {FIRST_ANSWERS}"
    message = (
        f"The level of the probabilities is a guess: the true share of positives may be {low:.2g} "
        f"to {high:.2g} times their mean. Their order does not depend on it. To settle it, answer "
        f"{rows} rows of the run's review and train again with --from."
    )
    return (notice("level_guessed", message),)
