"""Take in what was done in a copy of a review, such as one on another computer.

The two logs share a beginning. After it each has given out keys and round numbers of its own, so
the copy's are translated: keys by their rows' content, and rounds by the times of their events.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile

import numpy as np

from keras_pubn.errors import PUbNError
from keras_pubn.review.events import FROM_THE_TOP, Asked, Decided, Drawn, Event, EventLog, Joined
from keras_pubn.review.matching import find_rows
from keras_pubn.review.sheet_log import SheetEntry, SheetLog
from keras_pubn.review.store import Store


def merge(store: Store, copy: Store) -> tuple[int, list[str]]:
    """Append the copy's new events. Doing so again changes nothing.

    Returns:
        How many decisions were new, and the IDs of the decided rows that only the copy has.
    """
    if copy.get("review") != store.get("review"):
        raise PUbNError(
            f"{copy.run.folder} is another review, and no copy of {store.run.folder}. Nothing was "
            "recorded. Export its decisions with `pubn status --out`, and hand in that table."
        )
    theirs = copy.log()
    with store.writing():
        ours = store.log()
        keys = _translate_keys(store, ours, copy, theirs)
        has_all_rows = bool(np.isin(store.corpus.keys, np.append(keys, -1)).all())
        events = list(_new_events(ours, theirs, keys, has_all_rows))
        undone, redone = _take_in_sheets(store, SheetLog.load(copy).with_keys(keys.tolist()))
        merged = ours.with_events([*undone, *events])
        store.save(merged.with_decisions(filter(merged.current.would_change, redone)))
    lacking = [event.id for key, event in theirs.current.effective.items() if keys[key] < 0]
    return sum(isinstance(event, Decided) for event in events), lacking


def _translate_keys(store: Store, ours: EventLog, copy: Store, theirs: EventLog) -> np.ndarray:
    """Our key for each of the copy's, or -1."""
    pairs = zip(ours.events, theirs.events, strict=False)
    shared = EventLog(tuple(event for event, _ in takewhile(lambda p: p[0] == p[1], pairs)))
    keys, rows = np.full(theirs.key_count, -1), find_rows(copy.corpus, store.corpus)
    keys[copy.corpus.keys[rows >= 0]] = store.corpus.keys[rows[rows >= 0]]
    keys[: shared.key_count] = np.arange(shared.key_count)
    return keys


def _translate_rounds(ours: EventLog, theirs: EventLog, keys: np.ndarray) -> dict[int, int]:
    """Our number for each of the copy's rounds. Both may also have drawn the very same audit."""
    by_time = {(event.key, event.time): event.round for event in ours.asked}
    audits = {tuple(ours.rounds[e.round]): e.round for e in ours.events if isinstance(e, Drawn)}
    numbers = dict(zip(theirs.rounds, count(ours.next_round)))
    for drawn in (event.round for event in theirs.events if isinstance(event, Drawn)):
        numbers[drawn] = audits.get(tuple(keys[theirs.rounds[drawn]]), numbers[drawn])
    for event in theirs.asked:
        numbers[event.round] = by_time.get((keys[event.key], event.time), numbers[event.round])
    return numbers


def _new_events(
    ours: EventLog, theirs: EventLog, keys: np.ndarray, has_all_rows: bool
) -> Iterator[Event]:
    """The copy's events that we lack, translated.

    Its rows from the top count toward the stop only if they were the top of all our rows.
    """
    known = {(e.event, e.key, e.time) for e in ours.events if not isinstance(e, Joined | Drawn)}
    numbers = _translate_rounds(ours, theirs, keys)
    last_joined = max(at for at, event in enumerate(theirs.events) if isinstance(event, Joined))
    for at, event in enumerate(theirs.events):
        if isinstance(event, Drawn) and numbers[event.round] not in ours.rounds:
            strata, drawn = np.full(ours.key_count + 1, -1), event.strata_by_key()
            strata[keys[: len(drawn)]] = drawn  # The last entry takes the keys that we lack.
            yield Drawn.of(numbers[event.round], strata[:-1])
        if isinstance(event, Joined | Drawn) or (key := int(keys[event.key])) < 0:
            continue
        if isinstance(event, Asked):
            had_all_rows = has_all_rows and at > last_joined
            how = "added" if event.how in FROM_THE_TOP and not had_all_rows else event.how
            if numbers[event.round] not in ours.rounds:
                yield replace(event, key=key, round=numbers[event.round], how=how)
        elif (event.event, key, event.time) not in known:
            if isinstance(event, Decided):
                event = replace(event, round=numbers.get(event.round or 0))
            yield replace(event, key=key)


def _take_in_sheets(store: Store, theirs: SheetLog) -> tuple[list[Decided], list[Decided]]:
    """Join the sheet logs. A copy's sheet stays its reviewer's, also if it came here unnamed.

    Returns the events that take such decisions back, and those that give them to that reviewer.
    """
    log, corpus, ours = store.log(), store.corpus, SheetLog.load(store)
    ours.entries = [entry for entry in ours.entries if entry not in theirs.entries]
    entries, undone, redone = [], [], []
    for sheet in ours.entries:
        owner = _owner_in_copy(sheet, ours, theirs)
        unnamed = [
            (row, e)
            for e in (log.decided[::-1] if owner else ())
            if e.unnamed and e.key in sheet.cells and store.locate(e.via or "") == sheet.name
            for row in corpus.present([e.key]).tolist()
        ]
        for row, event in unnamed:
            undone.append(corpus.decided(row, "undo", saw=(event.time,), reviewer=event.reviewer))
            if event in log.current.active[event.key]:
                redone.append(corpus.decided(row, event.decision, reviewer=owner, via=event.via))
        entries.append(replace(sheet, reviewer=owner) if unnamed else sheet)
    theirs.save(store, *entries)
    return undone, redone


def _owner_in_copy(sheet: SheetEntry, ours: SheetLog, theirs: SheetLog) -> str | None:
    """The other reviewer whom the copy has for a sheet, unless the sheet was written here."""
    if any(map(sheet.is_surely, ours.origins(sheet))):
        return None
    origins = filter(sheet.is_surely, theirs.origins(sheet) + theirs.origins(sheet, written=False))
    owner = next((origin.reviewer for origin in origins if origin.reviewer), None)
    return None if owner == sheet.reviewer else owner
