"""The record of a review: its events in order, only ever added to.

An event names a row by its *key*, a number that the row gets when it joins the pool. The key stays
with the row's content in every run that the review goes on in, whatever becomes of its ID.
"""

import base64
import getpass
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from keras_pubn.errors import PUbNError
from keras_pubn.review.standing import Standing

FORMAT_VERSION = 3

How = Literal[
    "likely",
    "variety",  # in earlier releases
    "listed",
    "audit",
    "probe",
    "value",
    "added",
    "again",
    "second",
    "conflict",
    "unasked",
]
FROM_THE_TOP = ("likely", "variety", "listed")  # what the stop test counts
Decision = Literal["positive", "negative", "skip", "undo"]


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
    reviewer: str | None = None  # if one was named, and so has the row to themselves
    on_page: bool | None = None
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Decided:
    event: Literal["decided"] = "decided"
    key: int
    id: str
    digest: str | None = None  # of the row as it was shown
    decision: Decision
    saw: tuple[str, ...] = ()  # the times of the row's decisions that the reviewer was shown
    how: How = "unasked"
    round: int | None = None
    reviewer: str | None = None
    unnamed: bool | None = None  # whether that is only the account's name
    via: str | None = None  # the page, Python or a sheet's name
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Noted:
    """It takes the place of that reviewer's earlier note on the row."""

    event: Literal["noted"] = "noted"
    key: int
    id: str
    note: str
    reviewer: str | None = None
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Shown:
    """The reviewer saw what others had decided, and can give no blind opinion on the row."""

    event: Literal["shown"] = "shown"
    key: int
    reviewer: str
    time: str = field(default_factory=_now)


Said = Decided | Noted | Shown
Event = Joined | Drawn | Asked | Said
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


@dataclass(frozen=True)
class Record:
    events: tuple[Event, ...] = ()

    @cached_property
    def asked(self) -> list[Asked]:
        return [event for event in self.events if isinstance(event, Asked)]

    @cached_property
    def decided(self) -> list[Decided]:
        return [event for event in self.events if isinstance(event, Decided)]

    @cached_property
    def standing(self) -> Standing:
        return Standing().with_decisions(self.decided)

    @cached_property
    def notes(self) -> dict[int, list[Noted]]:
        notes: dict[int, list[Noted]] = {}
        for event in self.events:
            if isinstance(event, Noted):
                notes.setdefault(event.key, []).append(event)
        return notes

    @cached_property
    def shown(self) -> dict[tuple[int, str | None], str]:
        """When a reviewer first saw the others' decisions on a key."""
        return {(e.key, e.reviewer): e.time for e in self.events[::-1] if isinstance(e, Shown)}

    @cached_property
    def out(self) -> dict[int, Asked]:
        """By key, the last asking of each row that has had no answer since.

        An undo puts the row back on the page that it was decided on.
        """
        out, last = {}, {}
        for event in self.events:
            if isinstance(event, Asked):
                out[event.key] = last[event.key] = event
            elif isinstance(event, Decided):
                out.pop(event.key, None)
                if event.decision == "undo" and event.key in last:
                    name = None if event.unnamed else event.reviewer
                    back = replace(last[event.key], reviewer=name, on_page=True, time=event.time)
                    out[event.key] = back
        return out

    @cached_property
    def rounds(self) -> dict[int, list[int]]:
        """The keys that each round asked about, in order."""
        rounds: dict[int, dict[int, None]] = {}
        for event in self.asked:  # A page asks again in the same round, to hold on to its row.
            rounds.setdefault(event.round, {})[event.key] = None
        return {number: list(keys) for number, keys in rounds.items()}

    @property
    def next_round(self) -> int:
        return 1 + max(self.rounds, default=0)

    @cached_property
    def keys(self) -> int:
        """How many have been given out."""
        return max((event.keys for event in self.events if isinstance(event, Joined)), default=0)

    def with_events(self, events: Iterable[Event]) -> "Record":
        if not (new := tuple(events)):
            return self
        longer = replace(self, events=self.events + new)
        if "standing" in vars(self):  # The page must not go through all decisions at each key.
            decided = (event for event in new if isinstance(event, Decided))
            vars(longer)["standing"] = self.standing.with_decisions(decided)
        return longer

    def with_decisions(self, events: Iterable[Said]) -> "Record":
        """Each with how its row was last chosen."""
        last = {asked.key: asked for asked in self.asked}

        def chosen(event: Said) -> Said:
            if not isinstance(event, Decided):
                return event
            if asked := last.get(event.key):
                return replace(event, how=asked.how, round=asked.round)
            return replace(event, how="unasked", round=None)

        return self.with_events(map(chosen, events))


def parse(
    lines: Iterable[str], path: Path, kind: TypeAdapter[Any] = _EVENT, first: int = 1
) -> tuple[Any, ...]:
    parsed = []
    for number, line in enumerate(lines, first):
        try:
            parsed += [kind.validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise PUbNError(
                f"{path}, line {number} is damaged ({error.errors()[0]['msg']}). Mend or remove it."
            ) from None
    return tuple(parsed)


def as_lines(events: Iterable[Event]) -> list[str]:
    return [_EVENT.dump_json(event, exclude_none=True).decode() for event in events]


def as_text(record: Record) -> str:
    """For a file that the config key `answers` can name."""
    return "\n".join([f'{{"format_version": {FORMAT_VERSION}}}', *as_lines(record.events), ""])
