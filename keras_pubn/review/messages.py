"""A review's status in sentences, which are the same in the terminal, the page and the report."""

import math

from keras_pubn.estimates.counts import FIRST_ANSWERS, is_narrow
from keras_pubn.estimates.metrics import Interval
from keras_pubn.review.status import Status
from keras_pubn.windows import quoted

AUDIT = (
    "This is an audit: a random sample, in random order. Decide every row, since each skip widens "
    "the estimate of how many positives are left."
)
_ADD = "`pubn add {run} FILE`"
_REVIEW = "`pubn review {run}`, or on a sheet of `pubn next {run}`"
# By `next_step`: what to do, how on the page, and how elsewhere.
_STEPS = {
    "go_on": ("go on in the run that has this review now", "", ""),
    "add": ("put the changed file back, or take it in if it has only gained rows", _ADD, _ADD),
    "settle": ("settle the {conflicts:,} row(s) that were decided both ways", "Settle", _REVIEW),
    "export": ("write out your decisions", "Export", "`pubn status {run} --out decisions.xlsx`"),
    "audit": ("decide the rest of the audit", "its button", "`pubn next {run} --audit`"),
    "skipped": ("decide the rows that were passed over, which come next", "", _REVIEW),
    "count": (f"narrow the count by answering about {FIRST_ANSWERS} rows in all", "", _REVIEW),
    "read": ("check more rows", "", _REVIEW),
}


def describe(status: Status, run: str) -> list[str]:
    """Return all that `pubn status` says about the run in that folder, but for warnings."""
    lines = [progress(status), *figures(status), verdict(status)]
    return [*lines, *distances(status), next_step(status, run)]


def progress(status: Status) -> str:
    """Say how many rows are decided."""
    skipped = f", {status['skipped']:,} skipped" if status["skipped"] else ""
    copies = f" {status['copies']:,} took the decision of a copy." if status["copies"] else ""
    return (
        f"Answered {status['answered']:,} rows, of which {status['found']:,} are positive"
        f"{skipped}.{copies} {status['undecided']:,} rows have no decision."
    )


def agreement(status: Status) -> str:
    """Say how often two reviewers agreed, as the end of a sentence."""
    kappa = "" if status["agreement"] is None else f" (Cohen's kappa {status['agreement']:.2f})"
    return f"agreed on {status['agreed']:,}{kappa}."


def figures(status: Status) -> list[str]:
    """Say who decided, if there is a team, and give one count and one recall."""
    if len(status["reviewers"]) < 2:
        return _estimates(status)
    each = ", ".join(f"{n:,} by {name or 'unknown'}" for name, n in status["reviewers"].items())
    line = f"Decided: {each}."
    if twice := status["decided_twice"]:
        line += f" Of {twice:,} rows that two decided independently, they {agreement(status)}"
    return [line, *_estimates(status)]


def _estimates(status: Status) -> list[str]:
    left, flags, unaudited = status["remaining"], status["flags"], status["unaudited"]
    if left is None:
        return [
            "Nothing says yet how many positives are left. An audit would count them.",
            f"Recall: at least {_percent(status['recall_at_least'])}, by the strict stop test.",
        ]
    if left["source"] == "reading":
        return []
    basis = "Estimated from your labels and answers"
    if is_audited(status):
        basis = "Verified by an audit"
        basis += f", but for {unaudited:,} row(s) that it could not draw" if unaudited else ""
    elif unaudited < status["undecided"]:
        basis = f"Estimated by the model for the {unaudited:,} rows that no audit covers"
    count = f"{left['low']:,} to {left['high']:,}"
    if is_narrow(left):
        count = f"about {left['value']:,} ({count})"
    elif not is_audited(status):
        count += ", and nothing narrows that down yet"
    recall = _span(status["recall"], with_value=is_narrow(left))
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


def is_audited(status: Status) -> bool:
    """Return whether the count of the positives left comes from an audit."""
    return bool(status["remaining"]) and status["remaining"]["source"] == "audit"


def verdict(status: Status) -> str:
    """Say whether the review can stop."""
    target = f"{status['target'] * 100:g}%"
    if status["stop"] and not status["undecided"]:
        return "You can stop: every row has a decision."
    if status["rows_to_stop_by_rule"]["strict"] == 0:
        text = f"You can stop: a test shows a recall of at least {target}, with 95% confidence."
        if is_audited(status) and status["recall"]["low"] < status["target"]:
            text += " Quote that. The audit allows it, but has fewer rows and so a wider interval."
        return text
    if status["stop"]:
        return f"You can stop by the early rule: a recall of {target} is likely, but not proven."
    if status["rows_to_stop"] is None:
        return (
            f"Keep going: the audit says that recall is still below {target}. Draw another audit "
            "when you stop finding positives."
        )
    return f"Keep going: the answers so far do not show that {target} of all positives are found."


def distances(status: Status) -> list[str]:
    """Say how far off the stop is by each rule, with the review's own first."""
    own, rows = status["stop_rule"], status["rows_to_stop_by_rule"]
    other = next(rule for rule in rows if rule != own)
    if not rows["strict"]:  # It is reached, or the audit forbids both.
        return []
    if not rows[own]:
        return [f"{rows[other]:,} more negative(s) in a row would allow the strict stop too."]
    rest = f"would take {rows[other]:,}" if rows[other] else "is reached"
    return [
        f"{rows[own]:,} more negative(s) in a row would allow the stop. "
        f"The {other} stop (--stop {other}) {rest}."
    ]


def next_step(status: Status, run: str, on_page: bool = False) -> str:
    """Say what to do next, by a command for the run in that folder or by a button of the page."""
    what, on_the_page, elsewhere = _STEPS[status["next_step"]]
    how = on_the_page if on_page else elsewhere
    text = f"Next: {what}, with {how}." if how else f"Next: {what}."
    return text.format(run=quoted(run), conflicts=status["conflicts"])


def why_no_row(status: Status, second: bool) -> str:
    """Say why there is no row to decide, or none for a `second` opinion."""
    if second:
        return "No row that someone else decided is waiting for your second opinion."
    if status["undecided"] > status["skipped"]:
        return "All the rows that are left are out with other reviewers."
    if status["skipped"]:
        return "Only skipped rows are left. Open them from your decisions."
    return "Every row has a decision."


def _span(share: Interval, with_value: bool = True) -> str:
    if share["low"] == share["high"]:
        return _percent(share["value"])
    ends = f"{_percent(share['low'])} to {math.ceil(share['high'] * 100 - 1e-9)}%"
    return f"{_percent(share['value'])} ({ends})" if with_value else ends


def _percent(share: float) -> str:
    """Round down, so that 94.6% never reads as a target of 95%."""
    return f"{math.floor(share * 100 + 1e-9)}%"
