"""Where a review stands: what was found, what is left, and whether to stop."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from keras_pubn import findings
from keras_pubn.errors import listing
from keras_pubn.estimates.counts import FIRST_ANSWERS, is_narrow
from keras_pubn.findings import Findings, warning
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import audit, counting, fairness, stop
from keras_pubn.review.history import History
from keras_pubn.review.pool import Interval, Pool


@dataclass(frozen=True)
class Status:
    answered: int
    found: int  # positives among the answers
    known: int  # those, and the labeled ones
    copies: int  # answered rows that have the decision of a copy
    skipped: int
    conflicts: int
    reviewers: dict[str, int]  # how many rows each has decided
    team_size: int  # how many people are known to have screened
    decided_twice: int  # by two reviewers, without sight of each other
    agreed: int  # of those
    agreement: float | None  # Cohen's kappa
    duplicates: int  # records that were merged into others
    undecided: int
    remaining: dict[str, Any] | None  # an interval, and its source
    unaudited: int  # undecided rows that no audit covers
    recall: Interval | None
    prevalence: Interval | None  # the population's share of positives, once answers are random
    target: float
    stop_rule: str
    stop: bool
    recall_at_least: float  # by the strict test
    rows_to_stop: int | None  # None while an audit says that too many positives are left
    rows_to_stop_by_rule: dict[str, int | None]
    next_step: str  # `words` has each
    flags: dict[str, Interval] | None  # precision and recall of the run's flags, by an audit
    findings: Findings

    def as_json(self) -> dict[str, Any]:
        values = asdict(self)
        del values["findings"]
        return values | {"warnings": findings.as_json(self.findings)["warnings"]}


def assess(
    pool: Pool,
    history: History,
    target: float,
    rule: str,
    likeness: Callable[[], np.ndarray],
    about_the_run: Findings = (),
) -> Status:
    """`likeness` is called only if there is an audit to compare the labeled positives with."""
    known, positives, samples = history.known, history.positives, history.samples
    verdicts = {name: stop.judge(pool, history, target, name) for name in stop.WEIGHTS}
    verdict, strict, undecided = verdicts[rule], verdicts["strict"], len(history.undecided)
    unaudited = int(audit.uncovered(samples, known).sum())
    # An audit of some old rows verifies no count of a pool that is mostly new.
    audited = bool(samples) and (2 * unaudited <= undecided or unaudited <= len(samples[0].drawn))
    left: Interval | None
    vetoed = False
    if samples:
        left = history.audited()
        left |= {"low": math.floor(left["low"]), "high": math.ceil(left["high"])}
        vetoed = _whole(left, undecided)["low"] > stop.allowed_left(positives, target)
        left = left if audited or pool.remaining else None
        about = _about_fairness(pool, history, likeness)
    else:
        left, about = _by_model(pool, history, strict.most_left)
    by_value = int((pool.chances * pool.stakes > 1)[history.undecided].sum())
    rows_to_stop = {
        name: None if vetoed else rows and min(rows + by_value, max(undecided, rows))
        for name, one in verdicts.items()
        for rows in [one.rows_to_stop]
    }
    source = "audit" if audited else "model"
    if not undecided and not left:
        left, source = dict.fromkeys(("value", "low", "high"), 0), "reading"
    left = left and _whole(left, undecided)
    about += _about_open_rows(pool, history, verdict) + about_the_run
    is_wide = left and source == "model" and not is_narrow(left)
    codes = {finding.code for finding in about}
    steps = {
        "go_on": "review_continued" in codes,
        "add": "source_changed" in codes,
        "settle": len(history.conflicts),
        "export": rows_to_stop[rule] == 0,
        "audit": "audit_unfinished" in codes,
        "skipped": "rows_skipped" in codes,
        "count": is_wide and history.answered.sum() < FIRST_ANSWERS,
        "read": True,
    }
    return Status(
        answered=int(history.answered.sum()),
        found=int((known[history.answered] == POSITIVE).sum()),
        known=positives,
        copies=int(history.inherited.sum()),
        skipped=int(history.skipped.sum()),
        conflicts=len(history.conflicts),
        reviewers=history.team.reviewers,
        team_size=history.team.size,
        decided_twice=history.team.twice,
        agreed=history.team.agreed,
        agreement=history.team.kappa,
        duplicates=pool.duplicates,
        undecided=undecided,
        remaining={**left, "source": source} if left else None,
        unaudited=unaudited,
        recall=left and _recall(positives, left),
        prevalence=left and _prevalence(pool, history, left),
        target=target,
        stop_rule=rule,
        stop=rows_to_stop[rule] == 0,
        recall_at_least=strict.recall_at_least,
        rows_to_stop=rows_to_stop[rule],
        rows_to_stop_by_rule=rows_to_stop,
        next_step=next(step for step, is_due in steps.items() if is_due),
        flags=_judge_flags(pool, history),
        findings=about,
    )


def _recall(positives: int, left: Interval) -> Interval:
    return {
        end: positives / (positives + left[other]) if left[other] else 1.0
        for end, other in (("value", "value"), ("low", "high"), ("high", "low"))
    }


def _prevalence(pool: Pool, history: History, left: Interval) -> Interval | None:
    known = history.known if pool.pooled else history.known[pool.labels == UNLABELED]
    shares = {end: float((known == POSITIVE).sum() + n) / len(known) for end, n in left.items()}
    return shares if len(history.at_random) else None


def _whole(left: Interval, undecided: int) -> Interval:
    """Whole numbers, and never one alone while a row is unread."""
    high = min(max(round(left["high"]), round(left["low"]) + 1), undecided)
    low = max(min(round(left["low"]), high - 1), 0)
    return {"value": min(max(round(left["value"]), low), high), "low": low, "high": high}


def _by_model(pool: Pool, history: History, most: int) -> tuple[Interval | None, Findings]:
    """The run's estimate as the answers correct it, kept within what reading has shown."""
    if pool.remaining is None or not (left := counting.left_of(pool, history)):
        return None, ()
    found = int((history.known[pool.places >= 0] == POSITIVE).sum())
    about: Findings = ()
    if found > pool.remaining["high"]:
        message = (
            f"You have found {found:,} positives, and the run expected at most "
            f"{pool.remaining['high']:,.0f}. Its estimates were too low, perhaps because the first "
            "positives were no fair sample. An audit would count what is left."
        )
        about = (warning("estimate_exceeded", message),)
    return {end: min(count, most) for end, count in left.remaining.items()}, about


def _about_fairness(pool: Pool, history: History, likeness: Callable[[], np.ndarray]) -> Findings:
    if not fairness.can_tell(pool.labels):
        return ()
    if not fairness.contradicted(history.samples, pool.labels, history.known, likeness()):
        return ()
    message = (
        "The audit found positives unlike the labeled ones, so those are no fair sample, and "
        "estimates that assume so are too hopeful. Go by the audit's figures. "
        "`pubn train --from RUN` learns from your answers, and takes π from the audit."
    )
    return (warning("positives_biased", message),)


def _about_open_rows(pool: Pool, history: History, verdict: stop.Verdict) -> Findings:
    about = []
    for last in history.audits[-1:]:
        lacking = pool.once(last.drawn[history.known[last.drawn] == UNLABELED])
        if last.reached and len(lacking):
            cost = (
                "That widens the intervals."
                if last.sample(history.known)
                else "It does not count yet, since the rows that you chose are no random sample."
            )
            message = f"{len(lacking):,} row(s) of the audit have no decision. {cost} Decide them."
            about.append(warning("audit_unfinished", message))
    if len(history.conflicts):
        message = (
            f"{len(history.conflicts):,} row(s) were decided both ways, the second time without "
            f"sight of the first: {listing(pool.ids[history.conflicts])}. Both decisions are kept, "
            "and each row counts as a positive that you may have missed."
        )
        about.append(warning("decisions_clash", message))
    if len(passed := verdict.in_the_way[history.known[verdict.in_the_way] == UNLABELED]):
        message = (
            f"{len(passed):,} row(s) were skipped, left blank or are still out on a sheet, and "
            "count as positives that you may have missed. Decide them, and you may be able to "
            "stop. They are asked next."
        )
        about.append(warning("rows_skipped", message))
    if len(verdict.added):
        message = (
            f"{len(verdict.added):,} undecided row(s) were added after you began, so your earlier "
            "reading says nothing about them. They are asked next."
        )
        about.append(warning("rows_added", message))
    return tuple(about)


def _judge_flags(pool: Pool, history: History) -> dict[str, Interval] | None:
    """Only by audits whose answers the run was not trained on."""
    unseen = [a for a in history.samples if (pool.trained_on[a.drawn] == UNLABELED).all()]
    if not unseen or not pool.flagged.any():
        return None
    return audit.quality(unseen, history.known, pool.places >= 0, pool.flagged)
