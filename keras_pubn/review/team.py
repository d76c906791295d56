"""Several reviewers: who has which rows, what needs a second opinion, and how they agree."""

import itertools
import zlib
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from keras_pubn.review.record import Record

_PAGE_HOLDS = timedelta(minutes=10)  # A sheet holds its rows until they are decided.


def held_by_others(record: Record, reviewer: str | None) -> list[int]:
    """The keys that are out with someone else who gave a name."""
    since = (datetime.now(UTC) - _PAGE_HOLDS).isoformat()
    return [
        key
        for key, asked in record.out.items()
        if asked.reviewer not in (None, reviewer) and not (asked.on_page and asked.time < since)
    ]


def for_second_opinion(record: Record, reviewer: str) -> list[int]:
    """The keys that one other reviewer has decided, in an order that says nothing about them."""
    standing, held = record.standing, set(held_by_others(record, reviewer))
    keys = (
        key
        for key, votes in standing.votes.items()
        if len(votes) == 1 and key not in standing.overruled and key not in held
        if key not in standing.conflicts and all(e.reviewer != reviewer for e in standing.live[key])
    )
    return sorted(keys, key=lambda key: zlib.crc32(f"{key} {record.header.review}".encode()))


@dataclass(frozen=True)
class Team:
    reviewers: dict[str, int]  # how many rows each has decided
    twice: int  # rows that two decided without sight of each other
    agreed: int  # of those
    kappa: float | None

    @classmethod
    def of(cls, record: Record) -> "Team":
        """Each pair is in the order of the names, so with two reviewers the kappa is Cohen's."""
        standing = record.standing
        said = [*itertools.chain(*standing.live.values(), *standing.votes.values())]
        # A team settles its conflicts on a sheet under the account's name, which is nobody's.
        screened = {e.reviewer for e in said if e.how != "conflict"}
        rows = {
            (e.key, e.reviewer or "")
            for e in said
            if e.decision != "skip" and e.reviewer in screened
        }
        reviewers = Counter(name for _, name in rows)
        pairs = [
            [e.decision == "positive" for e in sorted(votes[:2], key=lambda e: e.reviewer or "")]
            for votes in standing.votes.values()
            if len(votes) > 1
        ]
        one, other = np.array(pairs, bool).reshape(-1, 2).T
        agreed = int((one == other).sum())
        return cls(dict(sorted(reviewers.items())), len(pairs), agreed, kappa(one, other))


def kappa(one: np.ndarray, other: np.ndarray) -> float | None:
    """None if they could not have differed by chance, as when both excluded every row."""
    by_chance = one.sum() * (~other).sum() + (~one).sum() * other.sum()
    return float(1 - len(one) * (one != other).sum() / by_chance) if by_chance else None
