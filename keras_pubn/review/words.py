"""Where a review stands, in the same words for the terminal, the page and the report."""

import math
from collections.abc import Mapping
from typing import Any

from keras_pubn.training.counts import is_pinned

_COARSE_AUDIT = " Quote that. The audit allows it, and has a wider interval as it has fewer rows."


def describe(status: Mapping[str, Any]) -> list[str]:
    """`status` is what `pubn status --json` prints."""
    return [progress(status), *team(status), *figures(status), verdict(status), next_step(status)]


def progress(status: Mapping[str, Any]) -> str:
    skipped = f", {status['skipped']:,} skipped" if status["skipped"] else ""
    copies = f" {status['copies']:,} took the decision of a copy." if status["copies"] else ""
    return (
        f"Answered {status['answered']:,} rows, of which {status['found']:,} are positive"
        f"{skipped}.{copies} {status['undecided']:,} rows have no decision."
    )


def team(status: Mapping[str, Any]) -> list[str]:
    if len(status["reviewers"]) < 2:
        return []
    each = ", ".join(f"{n:,} by {name or 'unknown'}" for name, n in status["reviewers"].items())
    line = f"Decided: {each}."
    if status["decided_twice"]:
        line += (
            f" Of {status['decided_twice']:,} rows that two decided blind, they agreed on "
            f"{status['agreed']:,}{kappa(status)}."
        )
    return [line]


def kappa(status: Mapping[str, Any]) -> str:
    return "" if status["agreement"] is None else f" (Cohen's kappa {status['agreement']:.2f})"


def figures(status: Mapping[str, Any]) -> list[str]:
    left, flags = status["remaining"], status["flags"]
    if left is None:
        return ["Nothing says yet how many positives are left. An audit would count them."]
    if left["source"] == "reading":
        return []
    basis = "Estimated from your labels and answers"
    if left["source"] == "audit":
        basis = "Verified by an audit"
        if status["unaudited"]:
            basis += f", but for {status['unaudited']:,} row(s) that it could not draw"
    elif status["unaudited"] < status["undecided"]:
        basis = f"Estimated by the model for the {status['unaudited']:,} rows that no audit covers"
    count, recall = f"{left['low']:,} to {left['high']:,}", _span(status["recall"])
    if is_pinned(left):
        count = f"about {left['value']:,} ({count})"
    else:
        count += "" if left["source"] == "audit" else ", and nothing pins that down yet"
        recall = recall.partition("(")[2].rstrip(")") or recall
    lines = [
        f"{basis} (90% intervals):",
        f"  Positives left: {count}.",
        f"  Recall: the {status['known']:,} positives known so far are {recall} of all.",
    ]
    if flags:
        lines.append(
            f"  The run's flags on the blank rows: precision {_span(flags['precision'])}, recall "
            f"{_span(flags['recall'])}."
        )
    return lines


def is_audited(status: Mapping[str, Any]) -> bool:
    return bool(status["remaining"]) and status["remaining"]["source"] == "audit"


def verdict(status: Mapping[str, Any]) -> str:
    target, least = f"{status['target'] * 100:g}%", _percent(status["recall_at_least"])
    if status["stop"] and not status["undecided"]:
        return "You can stop: every row has a decision."
    if status["stop"]:
        doubt = is_audited(status) and status["recall"]["low"] < status["target"]
        return (
            f"You can stop: your reading shows a recall of at least {target}, with 95% confidence."
            + (_COARSE_AUDIT if doubt else "")
        )
    if status["rows_to_stop"] is None:
        return f"Keep going: the audit says that recall is still below {target}."
    return f"Keep going: your reading shows only that recall is at least {least}, not {target}."


def next_step(status: Mapping[str, Any]) -> str:
    if status["conflicts"]:
        return f"Next: settle the {status['conflicts']:,} row(s) that were decided both ways."
    if status["stop"]:
        return "Next: write out your decisions."
    if any(warning["code"] == "rows_skipped" for warning in status["warnings"]):
        return "Next: decide the rows that were passed over."
    if status["rows_to_stop"] is None:
        return "Next: check more rows. If you find no more positives, a new audit will tell."
    return (
        f"Next: check more rows. {status['rows_to_stop']:,} more negative(s) in a row would allow "
        "the stop."
    )


def why_no_row(status: Mapping[str, Any], second: bool) -> str:
    if second:
        return "No row that someone else decided is waiting for your second opinion."
    if status["undecided"] > status["skipped"]:
        return "All the rows that are left are out with other reviewers."
    if status["skipped"]:
        return "Only skipped rows are left. Open them from your decisions."
    return "Every row has a decision."


def about_probes(count: int) -> str:
    return (
        f"The last {count:,} row(s) come from further down the list. The ways to read your labels "
        "disagree there, so those answers narrow the count most."
    )


def audit_outlook(margin: float) -> str:
    """A `margin` of 0 says that no model can foresee it."""
    outlook = (
        f" It should give the number of positives left to within about ±{math.ceil(margin):,}."
    )
    return (
        "This is an audit: a random sample, in random order. Decide every row, since each skip "
        f"widens the result.{outlook if margin else ''}"
    )


def _span(figure: Mapping[str, float]) -> str:
    if figure["low"] == figure["high"]:
        return _percent(figure["value"])
    high = math.ceil(figure["high"] * 100 - 1e-9)
    return f"{_percent(figure['value'])} ({_percent(figure['low'])} to {high}%)"


def _percent(share: float) -> str:
    """Rounded down, so that 94.6% never reads as a target of 95%."""
    return f"{math.floor(share * 100 + 1e-9)}%"
