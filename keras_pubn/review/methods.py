"""A review as a paper reports it: the counts of a PRISMA 2020 flow diagram, and a paragraph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_pubn import __version__
from keras_pubn.review import words
from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool
from keras_pubn.review.stop import EARLY_REPLAYS, WEIGHTS
from keras_pubn.review.store import Kind


@dataclass(frozen=True)
class Flow:
    found: dict[str, int]  # in each source
    duplicates: int
    from_elsewhere: int  # labeled records that no source has
    records: int  # each once
    included_before: int  # by their labels
    excluded_before: int
    screened: int
    included: int  # of those
    excluded: int
    conflicts: int
    skipped: int
    never_read: int

    @classmethod
    def of(cls, pool: Pool, history: History, found: Mapping[str, int] | None) -> "Flow":
        """Without a count of what was `found` where, all rows are from one source."""
        found = dict(found or {"the data": len(pool.ids)})
        in_conflict = pool.with_copies(history.conflicts) & history.answered
        included, excluded, _ = np.bincount(history.answers[~in_conflict], minlength=3).tolist()
        included_before, excluded_before, _ = np.bincount(pool.labels, minlength=3).tolist()
        return cls(
            found=found,
            duplicates=pool.duplicates,
            from_elsewhere=len(pool.ids) - sum(found.values()) + pool.duplicates,
            records=len(pool.ids),
            included_before=included_before,
            excluded_before=excluded_before,
            screened=int(history.answered.sum()),
            included=included,
            excluded=excluded,
            conflicts=int(in_conflict.sum()),
            skipped=int(history.skipped.sum()),
            never_read=len(history.waiting(history.undecided)),
        )


class _Terms(NamedTuple):
    item: str
    found: str
    screened: str
    included: str
    excluded: str


_TERMS = {
    "papers": _Terms("record", "The search found", "screened", "included", "excluded"),
    "rows": _Terms("row", "The data had", "checked", "confirmed", "ruled out"),
    "images": _Terms("image", "The collection had", "checked", "confirmed", "ruled out"),
}


def stages(flow: Flow, status: Mapping[str, Any], kind: Kind) -> list[tuple[list[str], list[str]]]:
    """From the top down, the lines of each box, and of the box beside it for what leaves there."""

    def box(*counts: tuple[str, int], even_zero: int = 1) -> list[str]:
        lines = (f"{what}: {n:,}" for at, (what, n) in enumerate(counts) if n or at < even_zero)
        return [line[0].upper() + line[1:] for line in lines]

    item, _, screened, included, excluded = _TERMS[kind]
    if kind == "papers":
        found, removed, last = (
            "identified",
            "removed before screening",
            "Reports sought for retrieval",
        )
        unread = "Records marked as ineligible by automation tools (never read)"
    else:
        found, removed, last, unread = "in the data", "not checked", included, "Never read"
    away = (
        (f"Duplicate {item}s removed", flow.duplicates),
        (unread if status["stop"] else "Not read yet", flow.never_read),
        ("Skipped, with no decision", flow.skipped),
        (f"{included} beforehand", flow.included_before),
        (f"{excluded} beforehand", flow.excluded_before),
    )
    in_all = flow.included + flow.included_before if flow.included_before else 0
    return [
        (
            box(
                (f"{item}s {found}", sum(flow.found.values())),
                *((f"In {name}", count) for name, count in flow.found.items()),
                ("From other sources", flow.from_elsewhere),
            ),
            box((f"{item}s {removed}", sum(count for _, count in away)), *away, even_zero=2),
        ),
        (
            box((f"{item}s {screened}", flow.screened)),
            box((f"{item}s {excluded}", flow.excluded), ("Decided both ways", flow.conflicts)),
        ),
        (box((last, flow.included), (f"With those {included} beforehand", in_all)), []),
    ]


def paragraph(flow: Flow, status: Mapping[str, Any], kind: Kind) -> str:
    """`status` is what `pubn status --json` prints."""
    terms = _TERMS[kind]
    return " ".join(
        [_search(flow, terms), *_screening(flow, status, terms), *_end(flow, status, terms)]
    )


def _search(flow: Flow, terms: _Terms) -> str:
    each = ", ".join(f"{count:,} in {name}" for name, count in flow.found.items())
    text = f"{terms.found} {_count(sum(flow.found.values()), terms.item)}"
    text += f" ({each})" * (len(flow.found) > 1)
    text += f". We removed {_count(flow.duplicates, 'duplicate')}"
    if flow.from_elsewhere:
        text += f" and added {_count(flow.from_elsewhere, terms.item)} known from elsewhere"
    text += f", which left {flow.records:,}."
    if flow.included_before or flow.excluded_before:
        text += (
            f" Of these, we had {terms.included} {flow.included_before:,} and {terms.excluded} "
            f"{flow.excluded_before:,} beforehand."
        )
    return text


def _screening(flow: Flow, status: Mapping[str, Any], terms: _Terms) -> list[str]:
    people = status["team_size"]
    sentences = [
        f"The {terms.item}s were ranked with keras_pubn {__version__}, which learned from the "
        "decisions as they came in.",
        f"{f'A team of {people} reviewers' if people > 1 else 'We'} {terms.screened} "
        f"{_count(flow.screened, terms.item)}, {terms.included} {flow.included:,} and "
        f"{terms.excluded} {flow.excluded:,}.",
    ]
    if status["copies"]:
        sentences.append(f"Of these, {status['copies']:,} took the decision of a copy.")
    if twice := status["decided_twice"]:
        sentences.append(
            f"Two reviewers {terms.screened} {twice:,} of them independently, and agreed on "
            f"{status['agreed']:,}{words.kappa(status)}."
        )
    if flow.conflicts:
        sentences.append(f"Disagreements on {_count(flow.conflicts, terms.item)} are not settled.")
    elif status["agreed"] < twice:
        sentences.append("All disagreements were settled.")
    if flow.skipped:
        sentences.append(f"We skipped {flow.skipped:,} more, without a decision.")
    return sentences


def _end(flow: Flow, status: Mapping[str, Any], terms: _Terms) -> list[str]:
    target, unread = f"{status['target'] * 100:g}%", _count(flow.never_read, terms.item)
    if not status["undecided"]:
        return [f"No {terms.item} was left unread."]
    if not status["stop"]:
        sentences = [
            f"The review is not finished: a recall of {target} has not been shown, with {unread} "
            "unread."
        ]
    elif status["rows_to_stop_by_rule"]["strict"] == 0:
        sentences = [
            f"We stopped by the strict rule, with {unread} never read, when a test showed a recall "
            f"of at least {target} with 95% confidence. The test follows Callaghan and "
            "Müller-Hansen (2020), at a level that allows for repeated looks. It assumes that the "
            "decisions are right and that the ranking is no worse than random."
        ]
    else:
        sentences = [
            f"We stopped by the early rule, with {unread} never read, at a target recall of "
            f"{target}. That rule is the test of Callaghan and Müller-Hansen (2020), with a "
            f"positive taken to be {WEIGHTS['early']:g} times as likely to be read next as a "
            "negative. It gives no guarantee.",
            "In {replays} replays of {reviews} published literature reviews with a target of 95%, "
            "it fell short in {short}, and its lowest recall was {least:.1%}.".format(
                **EARLY_REPLAYS
            ),
        ]
    if words.is_audited(status):
        left, outside = status["remaining"], status["unaudited"]
        sentences.append(
            f"By a stratified random sample, {left['low']:,} to {left['high']:,} of the undecided "
            f"{terms.item}s would be {terms.included} (90% interval)."
        )
        if outside:
            sentences.append(
                f"The sample did not cover {outside:,} of them, and the interval allows that all "
                "of those would be."
            )
    return sentences


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
