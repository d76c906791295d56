"""Taking in what was decided in a copy of a review, such as one on another computer."""

from dataclasses import replace
from functools import reduce
from itertools import count, takewhile

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.review.memory import Memory, Seen
from keras_pubn.review.record import FROM_THE_TOP, Asked, Decided, Drawn, Event, Joined, Record
from keras_pubn.review.store import Store


def take_in(store: Store, copy: Store) -> tuple[int, list[str]]:
    """Returns how many decisions were new, and the IDs of decided rows that only the copy has."""
    if copy.get("review") != store.get("review"):
        raise PUbNError(
            f"{copy.run.folder} is another review, and no copy of {store.run.folder}. Nothing was "
            "recorded. Export its decisions with `pubn status --out`, and hand in that table."
        )
    theirs = copy.record()
    with store.writing():
        ours = store.record()
        keys = _keys_here(store, ours, copy, theirs)
        has_all_rows = np.isin(store.pool.keys, np.append(keys, -1)).all()
        events = _news(ours, theirs, keys, bool(has_all_rows))
        undone, redone = _take_in_sheets(store, copy.memory().with_keys(keys.tolist()))
        merged = ours.with_events([*undone, *events])
        store.save(merged.with_decisions(e for e in redone if merged.standing.is_news(e)))
    lacking = [e.id for key, e in theirs.standing.decisions.items() if keys[key] < 0]
    return sum(isinstance(event, Decided) for event in events), lacking


def _take_in_sheets(store: Store, theirs: Memory) -> tuple[list[Decided], list[Decided]]:
    """A sheet of the copy's stays its reviewer's, also if it came here first and under no name.

    Returns the events that take those decisions back, and those that give them to that reviewer.
    """
    record, pool = store.record(), store.pool
    own = Memory(tuple(s for s in store.memory().sheets if s not in theirs.sheets))
    sheets, undone, redone = [], [], []
    for sheet in own.sheets:
        owner = _owner_there(sheet, own, theirs)
        said = [
            (row, e)
            for e in (record.decided[::-1] if owner else ())
            if e.unnamed and e.key in sheet.cells and store.located(e.via or "") == sheet.name
            for row in pool.present([e.key]).tolist()
        ]
        for row, e in said:
            undone.append(pool.decided(row, "undo", saw=(e.time,), reviewer=e.reviewer))
            if e in record.standing.live[e.key]:
                redone.append(pool.decided(row, e.decision, reviewer=owner, via=e.via))
        sheets.append(replace(sheet, reviewer=owner) if said else sheet)
    store.save_memory(reduce(Memory.with_sheet, sheets, theirs))
    return undone, redone


def _owner_there(sheet: Seen, own: Memory, theirs: Memory) -> str | None:
    """Who else the copy takes a sheet to be from, unless it was written here."""
    if any(map(sheet.is_surely, own.origins(sheet))):
        return None
    origins = filter(sheet.is_surely, theirs.origins(sheet) + theirs.origins(sheet, is_new=False))
    owner = next((origin.reviewer for origin in origins if origin.reviewer), None)
    return None if owner == sheet.reviewer else owner


def _keys_here(store: Store, ours: Record, copy: Store, theirs: Record) -> np.ndarray:
    """For each of the copy's keys. Those from before the two parted are the same in both."""
    common = takewhile(
        lambda both: both[0] == both[1], zip(ours.events, theirs.events, strict=False)
    )
    shared = Record(tuple(event for event, _ in common)).keys
    keys, rows = np.full(theirs.keys, -1), copy.pool.same_content(store.pool)
    keys[copy.pool.keys[rows >= 0]] = store.pool.keys[rows[rows >= 0]]
    keys[:shared] = np.arange(shared)
    return keys


def _news(ours: Record, theirs: Record, keys: np.ndarray, has_all_rows: bool) -> list[Event]:
    """Reading counts toward the stop only if the copy had all these rows in its pool."""
    known = {(e.event, e.key, e.time) for e in ours.events if not isinstance(e, Joined | Drawn)}
    numbers = _rounds_here(ours, theirs, keys)
    # The same holds for what it read before its last rows joined.
    joined = max(at for at, event in enumerate(theirs.events) if isinstance(event, Joined))
    news: list[Event] = []
    for at, event in enumerate(theirs.events):
        if isinstance(event, Drawn) and numbers[event.round] not in ours.rounds:
            strata, drawn = np.full(ours.keys + 1, -1), event.by_key()
            strata[keys[: len(drawn)]] = drawn
            news.append(Drawn.of(numbers[event.round], strata[:-1]))
        if isinstance(event, Joined | Drawn) or (key := int(keys[event.key])) < 0:
            continue
        if isinstance(event, Asked):
            if (number := numbers[event.round]) not in ours.rounds:
                keeps_how = event.how not in FROM_THE_TOP
                keeps_how |= has_all_rows and at > joined
                how = event.how if keeps_how else "added"
                news.append(replace(event, key=key, round=number, how=how))
        elif (event.event, key, event.time) not in known:
            if isinstance(event, Decided):
                event = replace(event, round=numbers.get(event.round or 0))
            news.append(replace(event, key=key))
    return news


def _rounds_here(ours: Record, theirs: Record, keys: np.ndarray) -> dict[int, int]:
    """A round is known by the times of its askings. Both may also have drawn the same audit."""
    by_time = {(event.key, event.time): event.round for event in ours.asked}
    audits = {tuple(ours.rounds[e.round]): e.round for e in ours.events if isinstance(e, Drawn)}
    numbers = dict(zip(theirs.rounds, count(ours.next_round)))
    for drawn in (event.round for event in theirs.events if isinstance(event, Drawn)):
        numbers[drawn] = audits.get(tuple(keys[theirs.rounds[drawn]]), numbers[drawn])
    for event in theirs.asked:
        numbers[event.round] = by_time.get((keys[event.key], event.time), numbers[event.round])
    return numbers
