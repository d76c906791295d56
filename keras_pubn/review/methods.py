"""A review as a paper reports it: the counts of a PRISMA flow diagram, and a paragraph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_pubn import __version__
from keras_pubn.review import words
from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool
from keras_pubn.roles import UNLABELED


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
    never_read: int  # or skipped

    @classmethod
    def of(cls, pool: Pool, history: History, found: Mapping[str, int] | None) -> "Flow":
        """Without a count of what was `found` where, all rows are from one source."""
        found = dict(found or {"the data": len(pool.ids)})
        in_conflict = pool.with_copies(history.conflicts) & history.answered
        included, excluded, _ = np.bincount(history.answers[~in_conflict], minlength=3).tolist()
        included_before, excluded_before, _ = np.bincount(pool.roles, minlength=3).tolist()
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
            never_read=int((history.known == UNLABELED).sum()),
        )


def stages(flow: Flow) -> list[tuple[list[str], list[str]]]:
    """From the search down: the lines about what is left at each stage, and about what leaves."""

    def lines(*counts: tuple[str, int], even_zero: int = 1) -> list[str]:
        return [f"{what}: {n:,}" for at, (what, n) in enumerate(counts) if n or at < even_zero]

    found = lines(
        ("Records found", sum(flow.found.values())),
        *((f"In {name}", count) for name, count in flow.found.items()),
        ("Known from elsewhere", flow.from_elsewhere),
    )
    unscreened = lines(
        ("Never read", flow.never_read),
        ("Included beforehand", flow.included_before),
        ("Excluded beforehand", flow.excluded_before),
    )
    left = lines(("Excluded", flow.excluded), ("Decided both ways", flow.conflicts))
    in_all = flow.included + flow.included_before if flow.included_before else 0
    return [
        (found, lines(("Duplicates removed", flow.duplicates))),
        (lines(("Distinct records", flow.records)), unscreened),
        (lines(("Screened", flow.screened)), left),
        (lines(("Included", flow.included), ("With those included beforehand", in_all)), []),
    ]


def paragraph(flow: Flow, status: Mapping[str, Any]) -> str:
    """`status` is what `pubn status --json` prints."""
    return " ".join([_search(flow), *_screening(flow, status), *_end(flow, status)])


def _search(flow: Flow) -> str:
    each = ", ".join(f"{count:,} in {name}" for name, count in flow.found.items())
    text = f"The search found {_count(sum(flow.found.values()), 'record')}"
    text += f" ({each})" * (len(flow.found) > 1)
    text += f". We removed {_count(flow.duplicates, 'duplicate')}"
    if flow.from_elsewhere:
        text += f" and added {_count(flow.from_elsewhere, 'record')} known from elsewhere"
    text += f", which left {flow.records:,}."
    if flow.included_before or flow.excluded_before:
        text += (
            f" Of these, we had included {flow.included_before:,} and excluded "
            f"{flow.excluded_before:,} beforehand."
        )
    return text


def _screening(flow: Flow, status: Mapping[str, Any]) -> list[str]:
    people = len(status["reviewers"].keys() - {""})
    sentences = [
        f"The records were ranked with keras_pubn {__version__}, which learned from the decisions "
        "as they came in.",
        f"{f'A team of {people} reviewers' if people > 1 else 'We'} screened "
        f"{_count(flow.screened, 'record')}, included {flow.included:,} and excluded "
        f"{flow.excluded:,}.",
    ]
    if status["copies"]:
        sentences.append(f"Of these, {status['copies']:,} took the decision of a copy.")
    if twice := status["decided_twice"]:
        sentences.append(
            f"Two reviewers screened {twice:,} of them independently, and agreed on "
            f"{status['agreed']:,}{words.kappa(status)}."
        )
    if flow.conflicts:
        sentences.append(f"Disagreements on {_count(flow.conflicts, 'record')} are not settled.")
    elif status["agreed"] < twice:
        sentences.append("All disagreements were settled.")
    return sentences


def _end(flow: Flow, status: Mapping[str, Any]) -> list[str]:
    target, unread = f"{status['target'] * 100:g}%", _count(flow.never_read, "record")
    if not flow.never_read:
        return ["No record was left unread."]
    if not status["stop"]:
        sentences = [
            f"Screening is not finished: a recall of {target} has not been shown, with {unread} "
            "unread."
        ]
    else:
        sentences = [
            f"Screening stopped, with {unread} never read, when a test showed a recall of at least "
            f"{target} with 95% confidence. The test follows Callaghan and Müller-Hansen (2020), "
            "at a level that allows for repeated looks. It assumes that the decisions are right "
            "and that the ranking is no worse than random."
        ]
    if words.is_audited(status):
        left, outside = status["remaining"], status["unaudited"]
        sentences.append(
            f"By a stratified random sample, {left['low']:,} to {left['high']:,} of the unread "
            "records would be included (90% interval)."
        )
        if outside:
            sentences.append(
                f"The sample did not cover {outside:,} of them, and the interval allows that all "
                "of those would be."
            )
    return sentences


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
