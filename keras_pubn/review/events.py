"""A review's append-only event log, and the current decisions that follow from it.

The event classes are the stored format, so their fields keep their names. A decision is identified
by its `time`. One rule protects decisions: a decision replaces only those that its reviewer had
seen, which it lists in `saw`. Any other that differs stays active, and the row is in conflict.
"""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from keras_pubn.errors import PUbNError

FORMAT_VERSION = 3
PAGE_HOLD = timedelta(minutes=10)  # A sheet holds its rows until they are decided.

Decision = Literal["positive", "negative", "skip", "undo"]
# Why a row was asked about.
How = Literal[
    "likely",  # at the top of the ranking
    "variety",  # the same, in stored logs
    "listed",  # at the top of ranked.csv, which the user handed in
    "audit",
    "probe",
    "value",  # for its probability times its --value
    "added",  # it joined late, so the stop test knows nothing about it
    "again",  # it was passed over, and the stop needs it
    "second",  # for a second opinion
    "conflict",
    "unasked",  # the reviewer picked it
]
FROM_THE_TOP = ("likely", "variety", "listed")  # what the stop test counts


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True, kw_only=True)
class Joined:
    """Rows were added: from here on, the corpus has those with a key below `keys`."""

    event: Literal["joined"] = "joined"
    keys: int
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Drawn:
    """An audit was drawn. Its rows follow as the `Asked` events of this round."""

    event: Literal["drawn"] = "drawn"
    round: int
    strata: str  # compressed

    @classmethod
    def of(cls, number: int, strata_by_key: np.ndarray) -> "Drawn":
        """Make the event for the round with that number."""
        packed = zlib.compress(strata_by_key.astype("int8").tobytes())
        return cls(round=number, strata=base64.b64encode(packed).decode())

    def strata_by_key(self) -> np.ndarray:
        """Return the stratum of each key that had joined, or -1 if it could not be drawn."""
        return np.frombuffer(zlib.decompress(base64.b64decode(self.strata)), "int8")


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A row was put on a sheet or a page."""

    event: Literal["asked"] = "asked"
    key: int
    id: str
    how: How
    round: int
    chance_drawn: float | None = None  # the inclusion probability of an audit's row
    reviewer: str | None = None  # if one was named, who then holds the row
    on_page: bool | None = None
    time: str = field(default_factory=_now)

    def has_expired(self, share: float = 1.0) -> bool:
        """Return whether the row is on a page, and that `share` of `PAGE_HOLD` has passed."""
        earliest = datetime.now(UTC) - share * PAGE_HOLD
        return bool(self.on_page) and self.time < earliest.isoformat()


@dataclass(frozen=True, kw_only=True)
class Decided:
    """A reviewer decided a row. An "undo" takes back the decision whose time is in `saw`."""

    event: Literal["decided"] = "decided"
    key: int
    id: str
    digest: str | None = None  # of the row's content
    decision: Decision
    saw: tuple[str, ...] = ()  # the times of the row's decisions that the reviewer was shown
    how: How = "unasked"
    round: int | None = None
    reviewer: str | None = None
    unnamed: bool | None = None  # whether `reviewer` is only the name of the computer's account
    via: str | None = None  # the page, Python or a sheet's file
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Noted:
    """A reviewer wrote a note, which replaces their earlier one on that row."""

    event: Literal["noted"] = "noted"
    key: int
    id: str
    note: str
    reviewer: str | None = None
    time: str = field(default_factory=_now)


@dataclass(frozen=True, kw_only=True)
class Shown:
    """A reviewer saw what others had decided, and so can give no blind opinion on the row."""

    event: Literal["shown"] = "shown"
    key: int
    reviewer: str
    time: str = field(default_factory=_now)


Event = Joined | Drawn | Asked | Decided | Noted | Shown
Decisions = tuple[Decided, ...]
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


@dataclass(frozen=True)
class CurrentDecisions:
    """Each row's decisions after some events. Every attribute is a dictionary by key.

    Attributes:
        active: The decisions that were neither replaced nor taken back, oldest first.
        effective: The active decision that counts: the first, and a skip only if there is nothing
            else. The row that changed last comes last.
        conflicts: An active decision that contradicts the effective one.
        votes: One decision for each reviewer who decided without seeing another's.
        overruled: The time of the first decision that was made after seeing another's.
        changed: The time of the row's last change.
        replaced: By key and time, the decisions that one replaced. An undo restores them.
    """

    active: dict[int, Decisions] = field(default_factory=dict)
    effective: dict[int, Decided] = field(default_factory=dict)
    conflicts: dict[int, Decided] = field(default_factory=dict)
    votes: dict[int, Decisions] = field(default_factory=dict)
    overruled: dict[int, str] = field(default_factory=dict)
    changed: dict[int, str] = field(default_factory=dict)
    replaced: dict[tuple[int, str], Decisions] = field(default_factory=dict)

    def decision(self, key: int) -> Decision | None:
        """Return the row's effective decision, if it has one."""
        return self.effective[key].decision if key in self.effective else None

    def times(self, key: int) -> tuple[str, ...]:
        """Return the times of the row's active decisions."""
        return tuple(event.time for event in self.active.get(key, ()))

    def after(self, events: Iterable[Event]) -> "CurrentDecisions":
        """Return a copy to which the decisions among `events` have been applied."""
        copy = CurrentDecisions(*(by_key.copy() for by_key in vars(self).values()))
        for event in events:
            if isinstance(event, Decided):
                copy.apply(event)
        return copy

    def would_change(self, event: Decided) -> bool:
        """Return whether the event would change who says what about its row."""
        before = {(e.reviewer, e.decision) for e in self.active.get(event.key, ())}
        return before != {(e.reviewer, e.decision) for e in self._active_after(event)}

    def apply(self, event: Decided) -> None:
        """Update the event's row in place."""
        key = event.key
        before, active = self.active.get(key, ()), self._active_after(event)
        self._count_vote(event, before, active)
        self.replaced[key, event.time] = tuple(e for e in before if e not in active)
        self.active[key], self.changed[key] = active, event.time
        self.effective.pop(key, None)
        self.conflicts.pop(key, None)
        for other in without_skips(active) or active:
            if other.decision != self.effective.setdefault(key, other).decision:
                self.conflicts[key] = other

    def _active_after(self, event: Decided) -> Decisions:
        active = self.active.get(event.key, ())
        if event.decision == "undo":
            undone = [e for e in active if e.time in event.saw]
            restored = [old for e in undone for old in self.replaced[event.key, e.time]]
            return tuple(e for e in (*restored, *active) if e.time not in event.saw)

        def stays(earlier: Decided) -> bool:
            agrees = earlier.decision == event.decision and earlier.reviewer != event.reviewer
            return agrees or earlier.time not in event.saw

        kept = tuple(filter(stays, without_skips(active)))
        own = {e.decision for e in kept if e.reviewer == event.reviewer}
        adds_nothing = own and event.decision in (*own, "skip")
        return kept if adds_nothing else (*kept, event)

    def _count_vote(self, event: Decided, before: Decisions, after: Decisions) -> None:
        """A vote is final once the row has two, since each reviewer may then learn of the other."""
        key, votes = event.key, self.votes.get(event.key, ())
        of_others = tuple(e for e in votes if e.reviewer != event.reviewer)
        is_final = key in self.overruled or len(votes) > max(len(of_others), 1)
        seen = [e for e in without_skips(before) if e.time in event.saw]
        if event.decision == "undo":
            if self.overruled.get(key) in event.saw:
                del self.overruled[key]
            elif not is_final and len(votes) < 2:
                self.votes[key] = without_skips(after)[-1:]
        elif any(e.reviewer != event.reviewer for e in seen):
            self.overruled.setdefault(key, event.time)
        elif event.decision != "skip" and not is_final:
            self.votes[key] = (*of_others, event)


def without_skips(decisions: Iterable[Decided]) -> Decisions:
    """Return the decisions that say positive or negative."""
    return tuple(event for event in decisions if event.decision != "skip")


def who_said(decisions: Iterable[Decided]) -> str:
    """Return a text such as "positive (Ann), negative (Bob)"."""
    said = without_skips(decisions)
    return ", ".join(f"{e.decision} ({e.reviewer})" if e.reviewer else e.decision for e in said)


@dataclass(frozen=True)
class EventLog:
    """The events of a review in order, with cached views of them. It never changes in place."""

    events: tuple[Event, ...] = ()

    @cached_property
    def asked(self) -> list[Asked]:
        """The `Asked` events."""
        return [event for event in self.events if isinstance(event, Asked)]

    @cached_property
    def decided(self) -> list[Decided]:
        """The `Decided` events, whether they are still active or not."""
        return [event for event in self.events if isinstance(event, Decided)]

    @cached_property
    def current(self) -> CurrentDecisions:
        """Each row's decisions as they stand now."""
        return CurrentDecisions().after(self.decided)

    @cached_property
    def key_count(self) -> int:
        """How many keys have been given out."""
        return max((event.keys for event in self.events if isinstance(event, Joined)), default=0)

    @cached_property
    def shown(self) -> dict[tuple[int, str | None], str]:
        """By key and reviewer, the time at which they first saw the others' decisions."""
        return {(e.key, e.reviewer): e.time for e in self.events[::-1] if isinstance(e, Shown)}

    @cached_property
    def rounds(self) -> dict[int, list[int]]:
        """By the number of a round, its keys in order."""
        rounds: dict[int, dict[int, None]] = {}
        for event in self.asked:  # A page asks again in the same round, to keep holding its row.
            rounds.setdefault(event.round, {})[event.key] = None
        return {number: list(keys) for number, keys in rounds.items()}

    @property
    def next_round(self) -> int:
        """The number for a new round."""
        return 1 + max(self.rounds, default=0)

    @cached_property
    def pending(self) -> dict[int, Asked]:
        """By key, the last `Asked` event of each row that has had no decision since.

        An undo puts the row back on the page on which it was decided.
        """
        pending, last = {}, {}
        for event in self.events:
            if isinstance(event, Asked):
                pending[event.key] = last[event.key] = event
            elif isinstance(event, Decided):
                pending.pop(event.key, None)
                if event.decision == "undo" and event.key in last:
                    name = None if event.unnamed else event.reviewer
                    again = replace(last[event.key], reviewer=name, on_page=True, time=event.time)
                    pending[event.key] = again
        return pending

    def held_by_others(self, reviewer: str | None) -> list[Asked]:
        """Return the pending rows that are on the sheet or page of another named reviewer."""
        of_others = (e for e in self.pending.values() if e.reviewer not in (None, reviewer))
        return [event for event in of_others if not event.has_expired()]

    @cached_property
    def notes(self) -> dict[int, list[Noted]]:
        """By key, every note that the row has ever had."""
        notes: dict[int, list[Noted]] = {}
        for event in self.events:
            if isinstance(event, Noted):
                notes.setdefault(event.key, []).append(event)
        return notes

    def notes_on(self, key: int) -> dict[str | None, str]:
        """Return each reviewer's latest note on the row."""
        latest = {event.reviewer: event.note for event in self.notes.get(key, ())}
        return {name: note for name, note in latest.items() if note}

    def note_lines(self, key: int) -> list[str]:
        """Return the row's latest notes, each after its reviewer's name if there are several."""
        notes = self.notes_on(key)
        return [f"{name}: {note}" if len(notes) > 1 else note for name, note in notes.items()]

    def with_events(self, events: Iterable[Event]) -> "EventLog":
        """Return the log with these events appended as they are."""
        if not (new := tuple(events)):
            return self
        longer = EventLog(self.events + new)
        if "current" in vars(self):  # The page must not replay all decisions at each key press.
            vars(longer)["current"] = self.current.after(new)
        return longer

    def with_decisions(self, decisions: Iterable[Decided]) -> "EventLog":
        """Append new decisions, each marked with how and when its row was last asked about."""
        last = {event.key: event for event in self.asked}
        return self.with_events(
            replace(e, how=last[e.key].how, round=last[e.key].round) if e.key in last else e
            for e in decisions
        )

    def as_text(self) -> str:
        """Return the content of a file that the config key `answers` can name."""
        return "\n".join([f'{{"format_version": {FORMAT_VERSION}}}', *as_lines(self.events), ""])


def as_lines(events: Iterable[Event]) -> list[str]:
    """Return each event as one line of JSON."""
    return [_EVENT.dump_json(event, exclude_none=True).decode() for event in events]


def parse(
    lines: Iterable[str], path: Path, kind: TypeAdapter[Any] = _EVENT, first: int = 1
) -> tuple[Any, ...]:
    """Parse lines of JSON as events, or as another `kind`.

    `path` and the number of the `first` line are for the message about a damaged line.
    """
    parsed = []
    for number, line in enumerate(lines, first):
        try:
            if line.strip():
                parsed.append(kind.validate_json(line))
        except ValidationError as error:
            raise PUbNError(
                f"{path}, line {number} is damaged ({error.errors()[0]['msg']}). Mend or remove it."
            ) from None
    return tuple(parsed)
