"""A review's status: what was found, what is left, how reviewers agree, and whether to stop.

A status is the dictionary that `pubn status --json` prints. docs/review.md explains each key.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_pubn import findings
from keras_pubn.data.task import MIN_POSITIVES
from keras_pubn.errors import listing
from keras_pubn.estimates.counts import FIRST_ANSWERS, is_narrow
from keras_pubn.estimates.metrics import Interval
from keras_pubn.findings import Finding, Findings, warning
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import audit, stop
from keras_pubn.review.events import Decided, EventLog, without_skips
from keras_pubn.review.history import History

Status = dict[str, Any]


def assess(
    history: History,
    target: float,
    rule: str,
    out_of_fold_scores: Callable[[], np.ndarray],
    about_the_run: Findings = (),
) -> Status:
    """Compute a review's status.

    Args:
        history: Its present state.
        target: The recall to reach.
        rule: The stop rule, "strict" or "early".
        out_of_fold_scores: Gives `ranking.out_of_fold_scores`. It is called only after an audit.
        about_the_run: Warnings about the run's files, to include.
    """
    corpus, positives, undecided = history.corpus, history.positives, len(history.undecided)
    verdicts = {name: stop.judge(history, target, name) for name in stop.WEIGHTS}
    by_audit = _by_audit(history)
    left, source = _remaining(history, by_audit, verdicts["strict"].most_left)

    is_vetoed = by_audit and by_audit["low"] > stop.allowed_left(positives, target)
    by_value = int((corpus.probabilities * corpus.value_ratios > 1)[history.undecided].sum())

    def rows_to_stop(verdict: stop.Verdict) -> int | None:
        rows = verdict.rows_to_stop  # Rows by value are asked first, and do not count for the test.
        return None if is_vetoed else rows and min(rows + by_value, max(undecided, rows))

    distances = {name: rows_to_stop(verdict) for name, verdict in verdicts.items()}
    warnings = (
        *_about_estimates(history, out_of_fold_scores),
        *_about_open_rows(history, verdicts[rule]),
        *about_the_run,
    )
    codes = {finding.code for finding in warnings}
    is_wide = left and source == "model" and not is_narrow(left)
    is_due = {
        "go_on": "review_continued" in codes,
        "add": "source_changed" in codes,
        "settle": "decisions_clash" in codes,
        "export": distances[rule] == 0,
        "audit": "audit_unfinished" in codes,
        "skipped": "rows_skipped" in codes,
        "count": is_wide and history.answered.sum() < FIRST_ANSWERS,
        "read": True,
    }
    return {
        "answered": int(history.answered.sum()),
        "found": int((history.answers == POSITIVE).sum()),
        "known": positives,
        "copies": int(history.inherited.sum()),
        "skipped": int(history.skipped.sum()),
        "conflicts": len(history.conflicts),
        **team(history.log),
        "duplicates": corpus.duplicates,
        "undecided": undecided,
        "remaining": left and {**left, "source": source},
        "unaudited": int(audit.uncovered(history.samples, history.known).sum()),
        "recall": left and _recall(positives, left),
        "prevalence": left and _prevalence(history, left),
        "target": target,
        "stop_rule": rule,
        "stop": distances[rule] == 0,
        "recall_at_least": verdicts["strict"].recall_at_least,
        "rows_to_stop": distances[rule],
        "rows_to_stop_by_rule": distances,
        "next_step": next(step for step in is_due if is_due[step]),
        "flags": _judge_flags(history),
        "warnings": findings.as_json(warnings)["warnings"],
    }


def warnings_of(status: Status) -> Findings:
    """Return a status's warnings as findings."""
    return tuple(warning(**each) for each in status["warnings"])


def _by_audit(history: History) -> Interval | None:
    if not history.samples:
        return None
    left = audit.remaining(history.samples, history.known)
    left |= {"low": math.floor(left["low"]), "high": math.ceil(left["high"])}
    return _whole_numbers(left, len(history.undecided))


def _remaining(
    history: History, by_audit: Interval | None, most_left: int
) -> tuple[Interval | None, str]:
    """The count of the positives left, and its source. The stop test allows `most_left`."""
    undecided, has_model = len(history.undecided), history.corpus.remaining is not None
    if by_audit:
        # An audit of some old rows verifies no count of a corpus that is mostly new.
        unaudited = audit.uncovered(history.samples, history.known).sum()
        if 2 * unaudited <= undecided or unaudited <= len(history.samples[0].drawn):
            return by_audit, "audit"
        return by_audit if has_model else None, "model"
    if has_model and (left := history.model_count()):
        bounded = {end: min(count, most_left) for end, count in left.remaining.items()}
        return _whole_numbers(bounded, undecided), "model"
    return None if undecided else dict.fromkeys(("value", "low", "high"), 0), "reading"


def _whole_numbers(left: Interval, undecided: int) -> Interval:
    """Round an interval, but never to a single number while a row is unread."""
    high = min(max(round(left["high"]), round(left["low"]) + 1), undecided)
    low = max(min(round(left["low"]), high - 1), 0)
    return {"value": min(max(round(left["value"]), low), high), "low": low, "high": high}


def _recall(positives: int, left: Interval) -> Interval:
    missed = {"value": left["value"], "low": left["high"], "high": left["low"]}
    return {end: positives / (positives + n) if n else 1.0 for end, n in missed.items()}


def _prevalence(history: History, left: Interval) -> Interval | None:
    corpus = history.corpus
    known = history.known if corpus.pooled else history.known[corpus.labels == UNLABELED]
    shares = {end: float((known == POSITIVE).sum() + n) / len(known) for end, n in left.items()}
    return shares if len(history.at_random) else None


def _judge_flags(history: History) -> dict[str, Interval] | None:
    """Precision and recall of a trained model's flags, by the audits that it was not trained on."""
    corpus = history.corpus
    unseen = [a for a in history.samples if (corpus.trained_on[a.drawn] == UNLABELED).all()]
    if not unseen or not corpus.flagged.any():
        return None
    return audit.precision_and_recall(unseen, history.known, corpus.ranks >= 0, corpus.flagged)


def team(log: EventLog) -> Status:
    """Return the keys of a status that tell who has screened, and how well they agree."""
    current = log.current
    votes = {k: own for k, own in current.votes.items() if without_skips(current.active[k])}
    every_vote = [event for own in votes.values() for event in own]
    screeners = {event.reviewer for event in every_vote}  # Settling conflicts makes nobody one.
    active = without_skips(event for own in current.active.values() for event in own)
    rows = {(e.key, e.reviewer or "") for e in (*every_vote, *active) if e.reviewer in screeners}
    # Each pair is in the order of the names, so that with two reviewers the kappa is Cohen's.
    pairs = [
        [event.decision == "positive" for event in sorted(own[:2], key=lambda e: e.reviewer or "")]
        for own in votes.values()
        if len(own) > 1 and _are_independent(log, own[:2])
    ]
    one, other = np.array(pairs, bool).reshape(-1, 2).T
    named = {e.reviewer for e in every_vote if not e.unnamed}  # The account may be any of them.
    return {
        "reviewers": dict(sorted(Counter(name for _, name in rows).items())),
        "team_size": max(len(named), 2 if pairs else 1),
        "decided_twice": len(pairs),
        "agreed": int((one == other).sum()),
        "agreement": kappa(one, other),
    }


def _are_independent(log: EventLog, votes: tuple[Decided, ...]) -> bool:
    if any(log.shown.get((e.key, e.reviewer), e.time) < e.time for e in votes):
        return False
    # A decision that nobody asked for, under no name, may be the other's sheet once more.
    is_doubtful = any(event.unnamed and event.how == "unasked" for event in votes)
    return not is_doubtful or any(event.how == "second" for event in votes)


def kappa(one: np.ndarray, other: np.ndarray) -> float | None:
    """Return Cohen's kappa (1960) of two masks, or None if they could not differ by chance."""
    by_chance = one.sum() * (~other).sum() + (~one).sum() * other.sum()
    return float(1 - len(one) * (one != other).sum() / by_chance) if by_chance else None


def _about_estimates(history: History, scores: Callable[[], np.ndarray]) -> Iterator[Finding]:
    corpus, samples = history.corpus, history.samples
    found = int((history.known[corpus.ranks >= 0] == POSITIVE).sum())
    if not samples and corpus.remaining and found > corpus.remaining["high"]:
        yield warning(
            "estimate_exceeded",
            f"You have found {found:,} positives, and the run expected at most "
            f"{corpus.remaining['high']:,.0f}. Its estimates were too low, perhaps because the "
            "first positives were no fair sample. An audit would count what is left.",
        )
    can_test = samples and (corpus.labels == POSITIVE).sum() >= MIN_POSITIVES
    if can_test and audit.labels_are_biased(samples, corpus.labels, history.known, scores()):
        yield warning(
            "positives_biased",
            "The audit found positives unlike the labeled ones, so those are probably no fair "
            "sample, and estimates that assume so are too hopeful. Go by the audit's figures. "
            "`pubn train --from RUN` learns from your answers, and takes the prevalence from it.",
        )


def _about_open_rows(history: History, verdict: stop.Verdict) -> Iterator[Finding]:
    if len(lacking := history.open_in_audit) and history.audits[-1].reached:
        cost = "It does not count yet, since the rows that you chose are no random sample."
        if history.audits[-1].usable_part(history.known):
            cost = "That widens the intervals."
        message = f"{len(lacking):,} row(s) of the audit have no decision. {cost} Decide them."
        yield warning("audit_unfinished", message)
    if len(conflicts := history.corpus.ids[history.conflicts]):
        yield warning(
            "decisions_clash",
            f"{len(conflicts):,} row(s) were decided both ways, the second time without seeing "
            f"the first decision: {listing(conflicts)}. Both decisions are kept, and each row "
            "counts as a positive that you may have missed.",
        )
    if passed_over := (history.known[verdict.blocking] == UNLABELED).sum():
        yield warning(
            "rows_skipped",
            f"{passed_over:,} row(s) were skipped, left blank or are still out on a sheet, and "
            "count as positives that you may have missed. Decide them, and you may be able to "
            "stop. They are asked next.",
        )
    if len(verdict.added):
        yield warning(
            "rows_added",
            f"{len(verdict.added):,} undecided row(s) were added after you began, so the rows "
            "that you checked before say nothing about them. They are asked next.",
        )
