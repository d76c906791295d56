"""Where a review stands, in words, for the terminal and the review page."""

import math
from collections.abc import Mapping
from typing import Any

_COARSE_AUDIT = " Quote that. The audit allows it, and has a wider interval as it has fewer rows."


def describe(status: Mapping[str, Any]) -> list[str]:
    """`status` is what `pubn status --json` prints."""
    return [progress(status), *figures(status), verdict(status)]


def progress(status: Mapping[str, Any]) -> str:
    skipped = f", {status['skipped']:,} skipped" if status["skipped"] else ""
    return (
        f"Answered {status['answered']:,} rows, of which {status['found']:,} are positive"
        f"{skipped}. {status['undecided']:,} rows have no decision."
    )


def figures(status: Mapping[str, Any]) -> list[str]:
    left, flags = status["remaining"], status["flags"]
    basis = (
        "Verified by an audit"
        if left["source"] == "audit"
        else "Estimated by the model, which assumes that your first positives were a fair sample"
    )
    lines = [
        f"{basis} (90% intervals):",
        f"  Positives left: about {left['value']:,} ({left['low']:,} to {left['high']:,}).",
        f"  Recall: the {status['known']:,} positives known so far are {_span(status['recall'])} "
        "of all.",
    ]
    if flags:
        lines.append(
            f"  The run's flags on the blank rows: precision {_span(flags['precision'])}, recall "
            f"{_span(flags['recall'])}."
        )
    return lines


def verdict(status: Mapping[str, Any]) -> str:
    target, least = f"{status['target'] * 100:g}%", _percent(status["recall_at_least"])
    if not status["undecided"]:
        return "You can stop: every row has a decision."
    if status["stop"]:
        doubt = (
            status["remaining"]["source"] == "audit" and status["recall"]["low"] < status["target"]
        )
        return (
            f"You can stop: your reading shows a recall of at least {target}, with 95% confidence."
            + (_COARSE_AUDIT if doubt else "")
        )
    if status["recall_at_least"] >= status["target"]:
        return (
            f"Keep going: the audit says that recall is still below {target}. If you find no "
            "more, a new audit will tell."
        )
    return f"Keep going: your reading shows only that recall is at least {least}, not {target}."


def audit_outlook(margin: float) -> str:
    return (
        "This is an audit: a random sample, in random order. Decide every row, since each skip "
        "widens the result. It should give the number of positives left to within about "
        f"±{margin:,.0f}."
    )


def _span(figure: Mapping[str, float]) -> str:
    if figure["low"] == figure["high"]:
        return _percent(figure["value"])
    high = math.ceil(figure["high"] * 100 - 1e-9)
    return f"{_percent(figure['value'])} ({_percent(figure['low'])} to {high}%)"


def _percent(share: float) -> str:
    """Rounded down, so that 94.6% never reads as a target of 95%."""
    return f"{math.floor(share * 100 + 1e-9)}%"
