"""The record of a review: a header, then a line of JSON for each event, only ever added to.

An event names a row by its *key*, a number that the row gets when it joins the pool and keeps in
every run that the review goes on in, whatever becomes of its ID and its place in the data.
"""

import base64
import getpass
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from keras_pubn.errors import PUbNError

FORMAT_VERSION = 2

How = Literal["likely", "variety", "listed", "audit", "added", "conflict", "unasked"]
Decision = Literal["positive", "negative", "skip", "undo"]
Parsed = TypeVar("Parsed")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def account() -> str:
    """Who decides, where nobody is named."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        return ""


@dataclass(frozen=True, kw_only=True)
class Joined:
    """From here on, the rows with a key below `keys` are in the pool."""

    event: Literal["joined"] = "joined"
    keys: int
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Drawn:
    """An audit was drawn. Its rows follow, as asked in this round."""

    event: Literal["drawn"] = "drawn"
    round: int
    strata: str

    @classmethod
    def of(cls, number: int, strata: np.ndarray) -> "Drawn":
        packed = zlib.compress(strata.astype("int8").tobytes())
        return cls(round=number, strata=base64.b64encode(packed).decode())

    def by_key(self) -> np.ndarray:
        """The stratum of each key that had joined, or -1 if it could not be drawn."""
        return np.frombuffer(zlib.decompress(base64.b64decode(self.strata)), "int8")


@dataclass(frozen=True, kw_only=True)
class Asked:
    event: Literal["asked"] = "asked"
    key: int
    id: str
    how: How
    round: int
    chance_drawn: float | None = None  # of an audit's row
    reviewer: str | None = None
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Decided:
    event: Literal["decided"] = "decided"
    key: int
    id: str
    digest: str | None = None  # of the row as it was shown
    decision: Decision
    saw: Decision | None = None  # the decision that stood, as far as the reviewer knew
    how: How = "unasked"
    round: int | None = None
    reviewer: str | None = None
    via: str | None = None  # the page, Python or a sheet's name
    note: str | None = None
    time: str = field(default_factory=_now)


Event = Joined | Drawn | Asked | Decided
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


@dataclass(frozen=True)
class Earlier:
    """A run that this one was trained from, and whose later decisions count here too."""

    run: str  # relative to this run's folder
    keys: int  # Keys below this mean the same rows in both.
    size: int  # of its record then, in bytes


@dataclass(frozen=True)
class Header:
    format_version: int
    review: str  # the same in all the runs of one review
    earlier: tuple[Earlier, ...] = ()


_HEADER = TypeAdapter(Header)


@dataclass
class Standing:
    """What the decisions amount to, by key."""

    decisions: dict[int, Decided] = field(default_factory=dict)  # also skips; the latest last
    conflicts: dict[int, Decided] = field(default_factory=dict)  # those that clash with them

    def word(self, key: int) -> Decision | None:
        return self.decisions[key].decision if key in self.decisions else None

    def take(self, event: Decided) -> None:
        """Only someone who saw a decision can replace it."""
        key, stands = event.key, self.word(event.key)
        if stands in (None, "skip", event.saw):
            self.decisions.pop(key, None)
            self.conflicts.pop(key, None)
            if event.decision != "undo":
                self.decisions[key] = event
        elif event.decision not in (stands, "skip", "undo"):
            self.conflicts[key] = event
        elif event.decision == stands and event.saw in ("positive", "negative"):
            self.conflicts.pop(key, None)  # Its author has come round.

    def is_news(self, event: Decided) -> bool:
        """Whether taking it would change a decision or a conflict."""
        key = event.key
        own = Standing(
            *({key: of[key]} if key in of else {} for of in (self.decisions, self.conflicts))
        )
        own.take(event)
        return (own.word(key), key in own.conflicts) != (self.word(key), key in self.conflicts)


@dataclass(frozen=True)
class Record:
    header: Header
    events: tuple[Event, ...] = ()

    @classmethod
    def new(cls, review: str) -> "Record":
        return cls(Header(FORMAT_VERSION, review))

    @cached_property
    def asked(self) -> list[Asked]:
        return [event for event in self.events if isinstance(event, Asked)]

    @cached_property
    def decided(self) -> list[Decided]:
        return [event for event in self.events if isinstance(event, Decided)]

    @cached_property
    def standing(self) -> Standing:
        standing = Standing()
        for event in self.decided:
            standing.take(event)
        return standing

    @cached_property
    def rounds(self) -> dict[int, list[int]]:
        """The keys that each round asked about, in order."""
        rounds: dict[int, list[int]] = {}
        for event in self.asked:
            rounds.setdefault(event.round, []).append(event.key)
        return rounds

    @property
    def next_round(self) -> int:
        return 1 + max(self.rounds, default=0)

    @property
    def keys(self) -> int:
        """How many have been given out."""
        return max((event.keys for event in self.events if isinstance(event, Joined)), default=0)

    def with_events(self, events: Iterable[Event]) -> "Record":
        new = tuple(events)
        return replace(self, events=self.events + new) if new else self

    def with_decisions(self, events: Iterable[Decided]) -> "Record":
        """Each with how its row was last chosen."""
        last = {asked.key: (asked.how, asked.round) for asked in self.asked}
        chosen = ((event, *last.get(event.key, ("unasked", None))) for event in events)
        return self.with_events(replace(event, how=how, round=n) for event, how, n in chosen)


def version_of(content: bytes, path: Path) -> int:
    try:
        version = json.loads(content.partition(b"\n")[0])["format_version"]
    except (ValueError, KeyError, TypeError):
        raise PUbNError(f"{path} is no record of answers. Name RUN/review/answers.jsonl.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise PUbNError(f"{path} has format version {version}. Upgrade keras_pubn.")
    return version


def parse(content: bytes, path: Path) -> Record:
    head, *lines = content.splitlines()
    return Record(parse_lines(_HEADER, [head], path, 1)[0], parse_lines(_EVENT, lines, path, 2))


def parse_lines(
    kind: TypeAdapter[Parsed], lines: list[bytes], path: Path, first: int
) -> tuple[Parsed, ...]:
    parsed = []
    for number, line in enumerate(lines, first):
        try:
            parsed += [kind.validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise PUbNError(
                f"{path}, line {number} is damaged ({error.errors()[0]['msg']}). Mend or remove it."
            ) from None
    return tuple(parsed)


def as_bytes(record: Record) -> bytes:
    return _HEADER.dump_json(record.header) + b"\n" + as_lines(record.events)


def as_lines(events: Iterable[Event]) -> bytes:
    return b"".join(_EVENT.dump_json(event, exclude_none=True) + b"\n" for event in events)
