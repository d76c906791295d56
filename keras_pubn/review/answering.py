"""Taking a sheet in. Only a changed cell counts, and it replaces only what its reviewer saw."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import Spellings
from keras_pubn.errors import PUbNError, listing
from keras_pubn.findings import Findings, warning
from keras_pubn.review import cells, decisions, handover, memory, merging, notes, sheets
from keras_pubn.review.memory import TO_SETTLE, Memory, Seen
from keras_pubn.review.pool import Pool
from keras_pubn.review.record import Decided, Record
from keras_pubn.review.session import Session
from keras_pubn.review.standing import Standing
from keras_pubn.runs.folder import Run

_COMPARED_ROWS = 200  # of a sheet, besides the filled ones
Saw = dict[int, tuple[str, ...]]  # for each key whose cell is news, the times of what was seen
Exported = dict[int, tuple[str, tuple[str, ...]]]


@dataclass(frozen=True)
class Recorded:
    """What became of a sheet's filled cells."""

    reviewer: str
    notes: int = 0
    new: int = 0
    changed: int = 0
    skipped: int = 0
    agreeing: int = 0  # with another reviewer
    clashing: int = 0
    repeated: int = 0
    outdated: int = 0  # as they were, while the row was decided otherwise since


def understood(session: Session, sheet: pd.DataFrame, name: str, file: str | None) -> pd.DataFrame:
    """The `row`, `key`, `word` and `note` of each line about a blank row of this run."""
    pool, config, rounds = session.pool, session.config, session.store.record().rounds
    batches = (pool.ids[pool.present(keys)] for keys in rounds.values())
    if now := _ids_then_and_now(session, sheet, file):
        ids = pd.Index(now, dtype="str")
    else:  # A user's own sheet may name a duplicate, and then means the row that it is part of.
        now = {k: v for k, v in session.store.about.merged.items() if k not in pool.ids}
        ids = pool.ids.append(pd.Index([k for k, v in now.items() if v in pool.ids], dtype="str"))
    lines = decisions.read(sheet, name, ids, batches, config.view(Spellings))
    lines["id"] = [now.get(own, own) for own in lines["id"]]
    lines["row"] = pool.ids.get_indexer(lines["id"])
    lines["key"], column = pool.keys[lines["row"]], notes.column_in(sheet)
    lines["note"] = sheet[column][lines.index].str.strip() if column else ""
    is_blank, is_filled = lines["key"] >= 0, lines["word"] != ""
    is_early = np.arange(len(lines)) < _COMPARED_ROWS
    checked = lines[is_blank & (is_filled | is_early | (lines["note"] != ""))]
    if len(sheet.columns) > len(cells.OWN):
        own_columns = [column for column in (config.id, config.label) if column]
        stored = as_written(session, checked["row"].to_numpy())
        sheets.refuse_other_rows(sheet.loc[checked.index], name, stored, own_columns)
        if column and (users := sheets.columns_in_common(sheet[[column]], stored)):
            is_data = list(map(cells.is_same, stored[next(iter(users))], checked["note"]))
            lines.loc[checked.index[is_data], "note"] = ""
    if len(labeled := lines["id"][~is_blank & is_filled]):
        raise PUbNError(
            f"{name}: {listing(labeled)} had a label when the review began. Take them off the "
            "sheet, or change them in your data and train again. Nothing was recorded."
        )
    return lines[is_blank]


def _ids_then_and_now(session: Session, sheet: pd.DataFrame, file: str | None) -> dict[str, str]:
    """Of a sheet that the review wrote. A training since may have given its rows other IDs."""
    if file is None or sheets.DECIDED_AT in sheet:
        return {}
    given = set(cells.plain_ids(sheet["id"])) - {""}
    for seen in session.store.memory().sheets[::-1]:
        then = set(cells.plain_ids(pd.Series([*seen.ids]))) if seen.ids else set()
        if given == then or (file and seen.name == file and given <= then):
            rows = zip(seen.ids, session.pool.rows_of(seen.ids.values()), strict=True)
            return {name: session.pool.ids[row] for name, row in rows if row >= 0}
    return {}


def as_written(session: Session, rows: np.ndarray) -> pd.DataFrame:
    return cells.with_picture_names(session.store.cells(rows))


def new_notes(record: Record, lines: pd.DataFrame, reviewer: str | None) -> dict[int, str]:
    """By row. With no `reviewer`, anyone's notes are old."""
    noted = lines[lines["note"] != ""]
    said = zip(noted["row"].tolist(), noted["key"].tolist(), noted["note"], strict=True)
    news: dict[int, list[str]] = {}
    for row, key, cell in said:
        if note := notes.news_in(cell, record, key, reviewer):
            news.setdefault(row, []).append(note)
    return {row: " ".join(dict.fromkeys(own)) for row, own in news.items()}


def answer(session: Session, sheet: pd.DataFrame, name: str, file: str | None = "") -> Recorded:
    """Record all of a sheet or none of it, and rank again.

    `file` tells one sheet from another. With None it is no sheet that could be out of date, but
    the reviewer's word on these rows now.
    """
    session.refuse_changes()
    pool, store, is_export = session.pool, session.store, sheets.DECIDED_AT in sheet
    with session.changing():
        record, known = store.record(), store.memory()
        lines = understood(session, sheet, name, file)
        said, opposed = _words_of(lines)
        times = sheet[sheets.DECIDED_AT][lines.index].tolist() if is_export else []
        seen = Seen(file or "", memory.checksum(lines["key"].tolist(), times), said)
        reviewer = (
            session.reviewer if file is None or is_export else _owner(session, known, seen, name)
        )
        is_unnamed = not session.name and reviewer == session.reviewer
        by = {"reviewer": reviewer, "unnamed": is_unnamed or None, "via": file or "Python"}
        seen = replace(seen, reviewer=reviewer)
        if file is None:
            saw = _seen_now(record, seen, is_named=bool(session.name))
        else:
            exported = _exported(record, pool, lines, times)
            saw = _seen_on_sheet(record, known, seen, exported, sheets.ALSO_DECIDED in sheet)
        events = [
            # A skip is no decision, and so takes none back.
            pool.decided(row, said[key], saw=times_seen, **by)
            for key, row in zip(saw, pool.rows_of(saw), strict=True)
            for times_seen in [() if said[key] == "skip" else saw[key]]
        ]
        events += [
            pool.decided(row, opposed[key], **by)
            for key, row in zip(saw, pool.rows_of(saw), strict=True)
            if key in opposed
        ]
        news = [e for e in events if e.key in opposed or record.standing.is_news(e)]
        noted = new_notes(
            record, lines, None if is_export or sheets.ALSO_DECIDED in sheet else reviewer
        )
        after = session.save(record, [*news, *(pool.noted(*n, reviewer) for n in noted.items())])
        if file is not None:
            store.save_memory(known.with_sheet(seen))
    session.ranked(session.history().known)
    outcomes = _outcomes(said, news, record.standing, after.standing)
    return Recorded(reviewer, len(noted), **outcomes)


def take_in_copy(session: Session, copy: Run) -> tuple[int, Findings]:
    """Record what was decided in a copy of this review. Returns how many decisions were new."""
    session.refuse_changes()
    count, lacking = merging.take_in(session.store, handover.open_store(copy))
    message = (
        f"{len(lacking):,} decided row(s) are only in {copy.folder}: {listing(lacking)}. Add their "
        f"file to {session.run.folder} with `pubn add`, and hand the copy in again."
    )
    return count, (warning("rows_only_in_copy", message),) if lacking else ()


def _words_of(lines: pd.DataFrame) -> tuple[dict[int, Any], dict[int, Any]]:
    """Each key's word, and the opposite one where a duplicate of its row has that."""
    said: dict[int, Any] = {}
    opposed = {}
    for key, word in zip(lines["key"].tolist(), lines["word"], strict=True):
        if word and said.get(key, "skip") == "skip":
            said[key] = word
        elif word not in ("", "skip", said.get(key)):
            opposed[key] = word
    return said, opposed


def _owner(session: Session, known: Memory, seen: Seen, name: str) -> str:
    """The reviewer that a sheet was written for, or else the one who handed it in before."""
    origins, is_file = known.origins(seen), bool(seen.name)
    if not (origins and origins[0].reviewer):
        back = known.origins(seen, is_new=False)
        # Two may fill in copies of a sheet that is nobody's. They hardly write the very same file.
        is_same = [s for s in back if s.name == seen.name and seen.cells.items() <= s.cells.items()]
        origins = is_same if session.name else [s for s in back if seen.is_surely(s)][:1]
    owners = sorted({origin.reviewer for origin in origins if origin.reviewer})
    if not owners or session.name in owners or (session.name and not is_file):
        return session.reviewer
    if session.name:
        raise PUbNError(
            f"{name} is the sheet of {listing(owners)}, so hand it in under that name. To give a "
            f"second opinion, take a sheet with `pubn next --second`. {decisions.UNRECORDED}"
        )
    if len(owners) > 1 or not seen.is_surely(origins[0]):
        raise PUbNError(
            f"{name} has rows that went to {listing(owners)}. Say whose it is with --reviewer. "
            f"{decisions.UNRECORDED}"
        )
    return owners[0]


def _seen_now(record: Record, seen: Seen, is_named: bool) -> Saw:
    """One of a team knows only their own decisions, and so does whoever gives a second opinion."""
    blind = {event.key for event in record.asked if event.how == "second"} & record.out.keys()
    return {
        key: tuple(
            event.time
            for event in record.standing.live.get(key, ())
            if event.reviewer in (None, seen.reviewer) or not (is_named or key in blind)
        )
        for key in seen.cells
    }


def _seen_on_sheet(
    record: Record, known: Memory, seen: Seen, exported: Exported, shows_both: bool
) -> Saw:
    """Only a sheet that was written with a conflict settles it, however often it is changed."""
    origins = (s for s in known.origins(seen) if shows_both or s.name == seen.name)
    saw, written = {}, next((origin.cells for origin in origins), {})
    for key, last in known.changes(seen, {key: then[0] for key, then in exported.items()}):
        live = record.standing.live.get(key, ())
        own = [e.time for e in live if e.decision == last and e.reviewer in (None, seen.reviewer)]
        shown = exported[key][1] if key in exported else ()
        if written.get(key, "").startswith(TO_SETTLE):
            shown = tuple(written[key].split()[1:])
        saw[key] = tuple(dict.fromkeys([*own, *shown]))
    return saw


def _exported(record: Record, pool: Pool, lines: pd.DataFrame, times: list[str]) -> Exported:
    """Each row's word and the times of its decisions when it was exported, by the time beside it.

    A row that took the decision of a copy has that copy's time.
    """
    standing, own, of_copies = Standing(), {}, {}
    decided = record.decided if times else []
    for event, row in zip(decided, pool.rows_of(e.key for e in decided), strict=True):
        standing.take(event)
        if row >= 0 and (word := standing.word(event.key)):
            own[event.key, event.time] = word, standing.times(event.key)
            of_copies[pool.copies[row], event.time] = word, ()
    found = {
        key: own.get((key, time)) or of_copies.get((pool.copies[row], time))
        for key, row, time in zip(lines["key"].tolist(), lines["row"], times, strict=False)
    }
    return {key: then for key, then in found.items() if then}


def _outcomes(
    said: dict[int, str], news: list[Decided], was: Standing, now: Standing
) -> dict[str, int]:
    taken = {event.key for event in news}

    def outcome(key: int, word: str) -> str:
        if key not in taken:
            return "repeated" if now.word(key) == word or key in now.conflicts else "outdated"
        if word == "skip":
            return "skipped"
        if key in now.conflicts:
            return "clashing"
        if was.word(key) in (None, "skip"):
            return "new"
        return "agreeing" if was.word(key) == word and key not in was.conflicts else "changed"

    return Counter(outcome(key, word) for key, word in said.items())
