"""What decisions amount to. Only someone who saw a decision can replace it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras_pubn.review.record import Decided, Decision

Live = tuple["Decided", ...]


@dataclass(frozen=True)
class Standing:
    """Each field is by key."""

    live: dict[int, Live] = field(default_factory=dict)  # neither replaced nor taken back
    # The first of those, and a skip only if it is alone. The latest to change comes last.
    decisions: dict[int, "Decided"] = field(default_factory=dict)
    conflicts: dict[int, "Decided"] = field(default_factory=dict)  # one that clashes with it
    # One for each reviewer who decided without sight of the others.
    votes: dict[int, Live] = field(default_factory=dict)
    overruled: dict[int, str] = field(default_factory=dict)  # when someone decided with sight
    changed: dict[int, str] = field(default_factory=dict)  # the time of the last change
    _replaced: dict[tuple[int, str], Live] = field(default_factory=dict)  # by that decision

    def word(self, key: int) -> "Decision | None":
        return self.decisions[key].decision if key in self.decisions else None

    def times(self, key: int) -> tuple[str, ...]:
        """What someone saw who is shown the row's decisions now."""
        return tuple(event.time for event in self.live.get(key, ()))

    def with_decisions(self, events: Iterable["Decided"]) -> "Standing":
        after = Standing(*(getattr(self, each.name).copy() for each in fields(self)))
        for event in events:
            after.take(event)
        return after

    def is_news(self, event: "Decided") -> bool:
        before, after = self.live.get(event.key, ()), self._live_after(event)
        return {(e.reviewer, e.decision) for e in before} != {
            (e.reviewer, e.decision) for e in after
        }

    def _live_after(self, event: "Decided") -> Live:
        key, live = event.key, self.live.get(event.key, ())
        if event.decision == "undo":
            back = (
                e
                for time in self.times(key)
                if time in event.saw
                for e in self._replaced[key, time]
            )
            return tuple(e for e in (*back, *live) if e.time not in event.saw)

        def stays(e: "Decided") -> bool:
            is_shared = e.decision == event.decision and e.reviewer != event.reviewer
            return e.decision != "skip" and (e.time not in event.saw or is_shared)

        kept = tuple(filter(stays, live))
        own = {e.decision for e in kept if e.reviewer == event.reviewer}
        return kept if own and event.decision in (*own, "skip") else (*kept, event)

    def take(self, event: "Decided") -> None:
        key, before, live = event.key, self.live.get(event.key, ()), self._live_after(event)
        self._count_vote(event, before)
        self._replaced[key, event.time] = tuple(e for e in before if e not in live)
        self.live[key], self.changed[key] = live, event.time
        self.decisions.pop(key, None)
        self.conflicts.pop(key, None)
        if real := [e for e in live if e.decision != "skip"] or live:
            self.decisions[key] = real[0]
        for other in (e for e in real if e.decision != real[0].decision):
            self.conflicts[key] = other

    def _count_vote(self, event: "Decided", before: Live) -> None:
        """A vote is final once the row has two, since each may then learn of the other."""
        key, votes = event.key, self.votes.get(event.key, ())
        others = (e for e in before if e.reviewer != event.reviewer and e.decision != "skip")
        kept = tuple(e for e in votes if e.reviewer != event.reviewer)
        is_final = key in self.overruled or len(votes) > max(len(kept), 1)
        if event.decision == "undo":
            if self.overruled.get(key) in event.saw:
                del self.overruled[key]
            elif not is_final and len(votes) < 2:
                back = (e for e in self._live_after(event) if e.decision != "skip")
                self.votes[key] = tuple(back)[-1:]
        elif any(e.time in event.saw for e in others):
            self.overruled.setdefault(key, event.time)
        elif event.decision != "skip" and not is_final:
            self.votes[key] = (*kept, event)
