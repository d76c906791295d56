"""Several reviewers: who has which rows, what needs a second opinion, and how they agree."""

import itertools
import zlib
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from keras_pubn.review.record import Asked, Decided, Record

PAGE_HOLDS = timedelta(minutes=10)  # A sheet holds its rows until they are decided.


def is_older(asked: Asked, age: timedelta) -> bool:
    return asked.time < (datetime.now(UTC) - age).isoformat()


def held_by_others(record: Record, reviewer: str | None) -> list[Asked]:
    """The rows that are out with someone else who gave a name."""
    return [
        asked
        for asked in record.out.values()
        if asked.reviewer not in (None, reviewer)
        if not (asked.on_page and is_older(asked, PAGE_HOLDS))
    ]


def for_second_opinion(record: Record, reviewer: str) -> list[int]:
    """The keys that one other reviewer has decided, in an order that says nothing about them."""
    standing = record.standing
    taken = {e.key for e in held_by_others(record, reviewer)} | standing.overruled.keys()
    keys = (
        key
        for key, votes in standing.votes.items()
        if sum(e.reviewer != reviewer for e in votes) == 1 and (key, reviewer) not in record.shown
        if key not in taken and key not in standing.conflicts and key in standing.decisions
        if all(e.reviewer != reviewer for e in standing.live[key])
    )
    return sorted(keys, key=lambda key: zlib.crc32(str(key).encode()))


@dataclass(frozen=True)
class Team:
    reviewers: dict[str, int]  # how many rows each has decided
    size: int  # how many people are known to have screened
    twice: int  # rows that two decided without sight of each other
    agreed: int  # of those
    kappa: float | None

    @classmethod
    def of(cls, record: Record) -> "Team":
        """Each pair is in the order of the names, so with two reviewers the kappa is Cohen's."""
        standing = record.standing
        by_key = {
            k: own for k, own in standing.votes.items() if standing.word(k) not in (None, "skip")
        }
        votes = [*itertools.chain(*by_key.values())]
        screened = {e.reviewer for e in votes}  # Settling conflicts makes nobody a reviewer.
        rows = {
            (e.key, e.reviewer or "")
            for e in itertools.chain(votes, *standing.live.values())
            if e.decision != "skip" and e.reviewer in screened
        }
        pairs = [
            [e.decision == "positive" for e in sorted(own[:2], key=lambda e: e.reviewer or "")]
            for key, own in by_key.items()
            if len(own) > 1 and _are_by_two(own[:2])
            if all(record.shown.get((key, e.reviewer), e.time) >= e.time for e in own[:2])
        ]
        one, other = np.array(pairs, bool).reshape(-1, 2).T
        named = {e.reviewer for e in votes if not e.unnamed}  # The account may be any of them.
        return cls(
            reviewers=dict(sorted(Counter(name for _, name in rows).items())),
            size=max(len(named), 2 if pairs else 1),
            twice=len(pairs),
            agreed=int((one == other).sum()),
            kappa=kappa(one, other),
        )


def _are_by_two(votes: tuple[Decided, ...]) -> bool:
    """What nobody was asked for and no name came with may be the other's sheet once more."""
    is_doubtful = any(e.unnamed and e.how == "unasked" for e in votes)
    return not is_doubtful or any(e.how == "second" for e in votes)


def kappa(one: np.ndarray, other: np.ndarray) -> float | None:
    """None if they could not have differed by chance, as when both excluded every row."""
    by_chance = one.sum() * (~other).sum() + (~one).sum() * other.sum()
    return float(1 - len(one) * (one != other).sum() / by_chance) if by_chance else None
