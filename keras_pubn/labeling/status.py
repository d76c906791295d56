"""Where a review stands: what was found, what is left, and whether to stop."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from keras_pubn import findings
from keras_pubn.estimates.metrics import Interval
from keras_pubn.findings import Findings, warning
from keras_pubn.labeling import audit, fairness, stopping
from keras_pubn.labeling.history import History
from keras_pubn.labeling.pool import Pool
from keras_pubn.roles import POSITIVE, UNLABELED


@dataclass(frozen=True)
class Status:
    answered: int
    found: int  # positives among the answers
    known: int  # those, and the labeled ones
    skipped: int
    undecided: int
    remaining: dict[str, Any]  # an interval, and its source
    recall: Interval
    target: float
    stop: bool
    recall_at_least: float  # by the test that decides `stop`
    flags: dict[str, Interval] | None  # precision and recall of the run's flags, by an audit
    findings: Findings

    def as_json(self) -> dict[str, Any]:
        values = asdict(self)
        del values["findings"]
        return values | {"warnings": findings.as_json(self.findings)["warnings"]}


def assess(
    pool: Pool, history: History, target: float, likeness: Callable[[], np.ndarray]
) -> Status:
    """`likeness` is called only if there is an audit to compare the labeled positives with."""
    known, positives, audits = history.known, history.positives, history.audits_back
    passed, most = passed_over(history), most_left(history)
    if audits:
        left = audit.remaining(audits, known)
        about = _about_audits(pool, history, likeness())
    else:
        left, about = _by_model(pool, history, most)
    left = {
        "value": round(left["value"]),
        "low": math.floor(left["low"]),
        "high": math.ceil(left["high"]),
    }
    allowed = stopping.allowed_left(positives, target)
    if allowed < most <= allowed + passed:
        message = (
            f"{passed:,} row(s) were skipped or left blank, and count as positives that you may "
            "have missed. Only they keep you from stopping: decide them."
        )
        about += (warning("rows_skipped", message),)
    return Status(
        answered=int(history.answered.sum()),
        found=int((known[history.answered] == POSITIVE).sum()),
        known=positives,
        skipped=int(history.skipped.sum()),
        undecided=len(history.undecided),
        remaining={**left, "source": "audit" if audits else "model"},
        recall={
            end: positives / (positives + left[other])
            for end, other in (("value", "value"), ("low", "high"), ("high", "low"))
        },
        target=target,
        stop=most <= allowed and not (audits and left["low"] > allowed),
        recall_at_least=positives / (positives + most),
        flags=_judge_flags(pool, history),
        findings=about,
    )


def passed_over(history: History) -> int:
    return int((history.known[history.read] == UNLABELED).sum())


def most_left(history: History) -> int:
    """The stop test's bound. Any row that was passed over may be a positive."""
    roles, passed = history.known[history.read], passed_over(history)
    hits = roles[roles != UNLABELED] == POSITIVE
    return passed + stopping.most_left(hits, len(history.undecided) - passed)


def _by_model(pool: Pool, history: History, most: int) -> tuple[Interval, Findings]:
    """The run's estimate less what has been found since, kept within what reading has shown."""
    was_blank = (pool.roles == UNLABELED) & (pool.trained_on == UNLABELED)
    found = int((history.known[was_blank] == POSITIVE).sum())
    low, value, high = (max(pool.remaining[end] - found, 0) for end in ("low", "value", "high"))
    about: Findings = ()
    if (recent := _recent_hits(history)) >= value:
        # The estimate is used up, or positives still come faster than it allows.
        value, high = max(pool.chances[history.undecided].sum(), recent, value), most
    if found > pool.remaining["high"]:
        message = (
            f"You have found {found:,} positives, and the run expected at most "
            f"{pool.remaining['high']:,.0f}. Its estimates were too low, perhaps because the first "
            "positives were no fair sample. Count what is left with `pubn next --audit`."
        )
        about = (warning("estimate_exceeded", message),)
    low, value, high = (float(min(end, most)) for end in (low, value, high))
    return {"value": value, "low": low, "high": high}, about


def _recent_hits(history: History) -> int:
    latest = history.read[-max(len(history.read) // 4, 1) :]
    return int((history.known[latest] == POSITIVE).sum())


def _about_audits(pool: Pool, history: History, likeness: np.ndarray) -> Findings:
    audits, about = history.audits_back, []
    if fairness.contradicted(audits, pool.roles, history.known, likeness):
        message = (
            "The audit found positives unlike the labeled ones, so those are no fair sample, and "
            "estimates that assume so are too hopeful. Go by the audit's figures. "
            "`pubn train --from RUN` learns from your answers, and takes π from the audit."
        )
        about.append(warning("positives_biased", message))
    if lacking := int((history.known[audits[-1].drawn] == UNLABELED).sum()):
        message = (
            f"{lacking:,} row(s) of the audit have no decision. Each could be either, which widens "
            "the intervals. Decide them, and hand the sheet in again."
        )
        about.append(warning("audit_unfinished", message))
    return tuple(about)


def _judge_flags(pool: Pool, history: History) -> dict[str, Interval] | None:
    """Only by audits whose answers the run was not trained on."""
    unseen = [a for a in history.audits_back if (pool.trained_on[a.drawn] == UNLABELED).all()]
    if not unseen or not pool.flagged.any():
        return None
    blank = (pool.roles == UNLABELED) & (pool.trained_on == UNLABELED)
    return audit.quality(unseen, history.known, blank, pool.flagged)
