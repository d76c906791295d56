"""The record of what was asked and decided: one line of JSON for each event, only ever added to."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from keras_pubn import upgrade
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic

FORMAT_VERSION = 1

How = Literal["likely", "variety", "listed", "audit", "unasked"]
Decision = Literal["positive", "negative", "skip", "undo"]


@dataclass(frozen=True)
class Event:
    """A row was put to the reviewer or, if there is a `decision`, came back."""

    id: str
    how: How
    round: int | None = None
    decision: Decision | None = None
    chance_drawn: float | None = None  # of an audit's row
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


_EVENT = TypeAdapter(Event)


@dataclass(frozen=True)
class Ledger:
    events: tuple[Event, ...] = ()
    # By an audit's round: the stratum of each row that it could have drawn, indexed by ID.
    strata: Mapping[int, pd.Series] = field(default_factory=dict)
    data: Mapping[str, int] = field(default_factory=dict)  # the fingerprint of the rows' values

    @property
    def next_round(self) -> int:
        return 1 + max((event.round or 0 for event in self.events), default=0)

    def with_events(self, events: Iterable[Event]) -> "Ledger":
        return replace(self, events=(*self.events, *events))

    def with_round(self, ids: Iterable[str], hows: Iterable[How]) -> "Ledger":
        number = self.next_round
        return self.with_events(Event(i, how, number) for i, how in zip(ids, hows, strict=True))

    def with_audit(self, ids: Iterable[str], strata: pd.Series) -> "Ledger":
        number, drawn = self.next_round, strata[list(ids)]
        chances = drawn.map(drawn.value_counts() / strata.value_counts())
        events = (Event(i, "audit", number, None, round(c, 8)) for i, c in chances.items())
        return replace(self.with_events(events), strata={**self.strata, number: strata})

    def with_decisions(self, decisions: Mapping[str, Decision]) -> "Ledger":
        """Those that change something, each with how its row was last chosen."""
        last = {event.id: event for event in self.events}
        standing = self.decisions()
        return self.with_events(
            Event(i, last[i].how, last[i].round, d) if i in last else Event(i, "unasked", None, d)
            for i, d in decisions.items()
            if standing.get(i, "undo") != d
        )

    def rounds(self) -> dict[int | None, list[str]]:
        """The IDs that each round asked about, in order."""
        asked: dict[int | None, list[str]] = {}
        for event in self.events:
            if not event.decision:
                asked.setdefault(event.round, []).append(event.id)
        return asked

    def decisions(self) -> dict[str, Decision]:
        """Each row's standing decision or skip, the latest last."""
        standing: dict[str, Decision] = {}
        for event in self.events:
            if event.decision:
                standing.pop(event.id, None)
            if event.decision and event.decision != "undo":
                standing[event.id] = event.decision
        return standing


def read(path: Path) -> Ledger:
    head, *lines = path.read_bytes().splitlines() or [b""]
    try:
        header = json.loads(head)
        version, data = header["format_version"], upgrade.fingerprint(header["data"])
    except (ValueError, KeyError, TypeError):
        raise PUbNError(f"{path} is no record of answers. Name RUN/review/answers.jsonl.") from None
    if version != FORMAT_VERSION:
        raise PUbNError(f"{path} has format version {version}. Upgrade keras_pubn.")
    events = tuple(_parse(line, n, path) for n, line in enumerate(lines, 2) if line.strip())
    audits = {event.round for event in events if event.how == "audit" and event.round}
    strata = {n: pd.read_parquet(_strata_file(path, n))["stratum"] for n in sorted(audits)}
    return Ledger(events, strata, data)


def _parse(line: bytes, number: int, path: Path) -> Event:
    try:
        return _EVENT.validate_json(line)
    except ValidationError as error:
        raise PUbNError(
            f"{path}, line {number} is damaged ({error.errors()[0]['msg']}). Mend or remove it."
        ) from None


def write(path: Path, ledger: Ledger, written: Ledger | None = None) -> None:
    """Write all of it, or add to the file that holds `written`. Either all is kept or nothing."""
    for number in ledger.strata.keys() - (written.strata.keys() if written else set()):
        with atomic(_strata_file(path, number)) as scratch:
            ledger.strata[number].astype(np.int8).to_frame("stratum").to_parquet(scratch)
    header = json.dumps({"format_version": FORMAT_VERSION, "data": ledger.data}).encode()
    new = ledger.events[len(written.events) if written else 0 :]
    lines = [path.read_bytes().rstrip() if written else header]
    lines += [_EVENT.dump_json(event, exclude_none=True) for event in new]
    # A copy takes the file's place, since appending can stop in the middle of a sheet or a line.
    with atomic(path) as scratch:
        scratch.write_bytes(b"\n".join(lines) + b"\n")


def _strata_file(ledger: Path, number: int) -> Path:
    return ledger.with_name(f"audit-{number}.parquet")
