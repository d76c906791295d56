"""Where a review stands, in the same words for the terminal, the page and the report.

Each `status` is what `pubn status --json` prints.
"""

import math
from collections.abc import Mapping
from typing import Any

from keras_pubn.estimates.counts import FIRST_ANSWERS, is_narrow
from keras_pubn.windows import quoted

_COARSE_AUDIT = " Quote that. The audit allows it, and has a wider interval as it has fewer rows."
_SHEET = "`pubn review {run}`, or on a sheet of `pubn next {run}`"
# By `next_step`: what to do, and how on the page and elsewhere.
_STEPS = {
    "go_on": ("go on in the run that has this review now", "", ""),
    "add": (
        "put the changed file back, or take it in if it has only gained rows",
        "`pubn add {run} FILE`",
        "`pubn add {run} FILE`",
    ),
    "settle": ("settle the {conflicts:,} row(s) that were decided both ways", "Settle", _SHEET),
    "export": ("write out your decisions", "Export", "`pubn status {run} --out decisions.xlsx`"),
    "audit": ("decide the rest of the audit", "its button", "`pubn next {run} --audit`"),
    "skipped": ("decide the rows that were passed over, which come next", "", _SHEET),
    "count": (f"settle the count by answering about {FIRST_ANSWERS} rows in all", "", _SHEET),
    "read": ("check more rows", "", _SHEET),
}


def describe(status: Mapping[str, Any], run: str) -> list[str]:
    lines = [progress(status), *team(status), *figures(status), verdict(status)]
    return [*lines, *distances(status), next_step(status, run)]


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
    """One count and one recall: the estimates if there are any, and else the stop test's bound."""
    left, flags = status["remaining"], status["flags"]
    if left is None:
        least = _percent(status["recall_at_least"])
        return [
            "Nothing says yet how many positives are left. An audit would count them.",
            f"Recall: at least {least}, by the strict stop test.",
        ]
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
    if is_narrow(left):
        count = f"about {left['value']:,} ({count})"
    else:
        count += "" if left["source"] == "audit" else ", and nothing pins that down yet"
        recall = recall.partition("(")[2].rstrip(")") or recall
    lines = [
        f"{basis} (90% intervals):",
        f"  Positives left: {count}.",
        f"  Recall: the {status['known']:,} positives known so far are {recall} of all.",
    ]
    if share := status["prevalence"]:
        span = f"{share['low']:.1%} to {share['high']:.1%}"
        span = f"{share['value']:.1%} ({span})" if is_narrow(left) else span
        lines.append(f"  Prevalence: {span} of all rows are positive, found or not.")
    if flags:
        lines.append(
            f"  The rows that the run flagged: {_span(flags['precision'])} are positive. They "
            f"hold {_span(flags['recall'])} of the positives that had no label."
        )
    return lines


def is_audited(status: Mapping[str, Any]) -> bool:
    return bool(status["remaining"]) and status["remaining"]["source"] == "audit"


def verdict(status: Mapping[str, Any]) -> str:
    target = f"{status['target'] * 100:g}%"
    if status["stop"] and not status["undecided"]:
        return "You can stop: every row has a decision."
    if status["rows_to_stop_by_rule"]["strict"] == 0:
        doubt = is_audited(status) and status["recall"]["low"] < status["target"]
        return (
            f"You can stop: your reading shows a recall of at least {target}, with 95% confidence."
            + (_COARSE_AUDIT if doubt else "")
        )
    if status["stop"]:
        return f"You can stop by the early rule: the target of {target} is likely met, not proven."
    if status["rows_to_stop"] is None:
        return (
            f"Keep going: the audit says that recall is still below {target}. If you then find no "
            "more, a new audit will tell."
        )
    return f"Keep going: your reading does not yet show that the target of {target} is met."


def distances(status: Mapping[str, Any]) -> list[str]:
    """To both stops, the review's own first."""
    own, rows = status["stop_rule"], status["rows_to_stop_by_rule"]
    other = next(rule for rule in rows if rule != own)
    if not rows["strict"]:  # It is reached, or the audit rules both out.
        return []
    if not rows[own]:
        return [f"{rows[other]:,} more negative(s) in a row would allow the strict stop too."]
    rest = f"would take {rows[other]:,}" if rows[other] else "is reached"
    return [
        f"{rows[own]:,} more negative(s) in a row would allow the stop. "
        f"The {other} stop (--stop {other}) {rest}."
    ]


def next_step(status: Mapping[str, Any], run: str, on_page: bool = False) -> str:
    what, on_the_page, elsewhere = _STEPS[status["next_step"]]
    how = on_the_page if on_page else elsewhere
    text = f"Next: {what}, with {how}." if how else f"Next: {what}."
    return text.format(run=quoted(run), conflicts=status["conflicts"])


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
        f"The last {count:,} row(s) were drawn at random from further down the list, to settle "
        "the count."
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
