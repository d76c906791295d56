"""Record a sheet. Only a changed cell counts, and it replaces only what its reviewer had seen.

The *lines* of a sheet are a data frame with the columns `id`, `key`, `row`, `decision` and `note`.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import LabelSpellings
from keras_pubn.errors import PUbNError, listing
from keras_pubn.files import real_path
from keras_pubn.findings import Findings, warning
from keras_pubn.review import cells, handover, merging, sheets
from keras_pubn.review.events import CurrentDecisions, Decided, EventLog
from keras_pubn.review.session import Session
from keras_pubn.review.sheet_log import TO_SETTLE, SheetEntry, SheetLog, rows_checksum
from keras_pubn.review.sheets import UNRECORDED
from keras_pubn.runs.folder import Run

Exported = dict[int, tuple[str, tuple[str, ...]]]  # by key, a decision and the times behind it
Saw = dict[int, tuple[str, ...]]  # by key, the times of the decisions that a reviewer had seen

LEFT_THE_DATA = "are about rows that have left your data, and were not recorded"
_COMPARED_LINES = 200  # with the stored rows, besides the filled ones


def answer(
    session: Session, source: Path | pd.DataFrame, is_sheet: bool = True
) -> tuple[str, Counter[str]]:
    """Record all of a sheet or none of it, and rank again.

    Args:
        session: The review, and who hands the sheet in.
        source: A file or a data frame, with the columns `id` and `decision`.
        is_sheet: If false, it is no sheet that could be out of date, but what the reviewer says
            about these rows now.

    Returns:
        The reviewer under whose name it was recorded, and how many of its cells had each outcome:
        those of `_outcome`, "gone" if the row has left the data, and "notes".
    """
    file = str(real_path(source)) if isinstance(source, Path) else ""
    name = str(source) if file else "The batch"
    sheet, corpus, store = sheets.read(source, name), session.corpus, session.store
    is_export, shows_conflicts = sheets.DECIDED_AT in sheet, sheets.ALSO_DECIDED in sheet
    session.check_writable()
    with session.changing():
        log, sheet_log = store.log(), SheetLog.load(store)
        lines = read_lines(session, sheet, name, file if is_sheet else None)
        times = sheet[sheets.DECIDED_AT][lines.index].tolist() if is_export else []
        checksum = rows_checksum(lines["key"].tolist(), times)
        gone, lines = lines[lines["row"] < 0], lines[lines["row"] >= 0]
        said, opposed = _decisions_by_key(lines)
        entry, reviewer = SheetEntry(file, checksum, said), session.reviewer
        if is_sheet and not is_export:
            reviewer = _owner(session, sheet_log, entry, name)
        entry = replace(entry, reviewer=reviewer)
        if is_sheet:
            exported = _as_exported(session, lines, times)
            saw = _seen_on_sheet(log, sheet_log, entry, exported, shows_conflicts)
            sheet_log.save(store, entry)
        else:
            saw = _seen_now(log, entry, is_named=bool(session.name))

        is_unnamed = not session.name and reviewer == session.reviewer
        by = {"reviewer": reviewer, "unnamed": is_unnamed or None, "via": file or "Python"}
        decisions = []
        for key, row in zip(saw, corpus.rows_of(saw), strict=True):
            replaces = () if said[key] == "skip" else saw[key]
            event = corpus.decided(row, said[key], saw=replaces, **by)
            if key in opposed:
                decisions += [event, corpus.decided(row, opposed[key], **by)]
            elif log.current.would_change(event):
                decisions.append(event)
        # Such sheets are written with everyone's notes.
        notes = sheets.new_notes(lines, log, None if is_export or shows_conflicts else reviewer)
        session.record(decisions, [corpus.noted(*note, reviewer) for note in notes.items()])
        after = store.log().current
    session.ranked()
    recorded = {event.key: event for event in decisions}
    outcomes = Counter(_outcome(k, said[k], recorded.get(k), log.current, after) for k in said)
    outcomes.update(notes=len(notes), gone=(gone[["decision", "note"]] != "").any(axis=1).sum())
    return reviewer, outcomes


def take_in_copy(session: Session, copy: Run) -> tuple[int, Findings]:
    """Record what was decided in a copy of the review. Returns how many decisions were new."""
    session.check_writable()
    count, lacking = merging.merge(session.store, handover.open_store(copy))
    message = (
        f"{len(lacking):,} decided row(s) are only in {copy.folder}: {listing(lacking)}. Add their "
        f"file to {session.run.folder} with `pubn add`, and hand the copy in again."
    )
    return count, (warning("rows_only_in_copy", message),) if lacking else ()


def read_lines(session: Session, sheet: pd.DataFrame, name: str, file: str | None) -> pd.DataFrame:
    """Return a sheet's lines about unlabeled rows, or refuse it if it does not fit the review.

    `file` is its path, "" for a data frame, or None if the review cannot have written it. The
    `row` is -1 for a row that has left the data since the sheet was written.
    """
    corpus, config, keys = session.corpus, session.config, _keys_by_id(session, sheet, file)
    rounds = (corpus.ids[corpus.present(own)] for own in session.store.log().rounds.values())
    lines = sheets.read_decisions(sheet, name, keys.index, rounds, config.view(LabelSpellings))
    lines["key"] = keys[lines["id"]].to_numpy()
    lines["row"], notes = corpus.rows_of(lines["key"]), sheets.note_column_in(sheet)
    lines["note"] = sheet[notes][lines.index].str.strip() if notes else ""
    if len(sheet.columns) > len(cells.OWN):
        is_filled = (lines["decision"] != "") | (lines["note"] != "")
        checked = lines[is_filled | (np.arange(len(lines)) < _COMPARED_LINES)].query("row >= 0")
        stored = cells.with_picture_names(session.store.cells(checked["row"].to_numpy()))
        own_columns = filter(None, (config.id, config.label))
        sheets.refuse_other_rows(sheet.loc[checked.index], name, stored, own_columns)
        # Where the user's data has a column `note`, an unchanged cell of it is no note.
        for column in sheets.shared_columns([notes] if notes else [], stored):
            is_data = list(map(cells.is_same, stored[column], checked["note"]))
            lines.loc[checked.index[is_data], "note"] = ""
    if len(labeled := lines["id"][(lines["key"] < 0) & (lines["decision"] != "")]):
        raise PUbNError(
            f"{name}: {listing(labeled)} had a label when the review began. Take them off the "
            f"sheet, or change them in your data and train again. {UNRECORDED}"
        )
    return lines[lines["key"] >= 0]


def _keys_by_id(session: Session, sheet: pd.DataFrame, file: str | None) -> pd.Series:
    """The key for each ID that the sheet may have, or -1 for a labeled row."""
    if file is not None and sheets.DECIDED_AT not in sheet:
        # If the review wrote it, a training since may have given its rows other IDs.
        given = set(cells.normalize_ids(sheet["id"])) - {""}
        for entry in (e for e in SheetLog.load(session.store).entries[::-1] if e.ids):
            written = set(cells.normalize_ids(pd.Series(list(entry.ids))))
            if given == written or (file and entry.name == file and given <= written):
                return pd.Series(entry.ids)
    keys, merged = pd.Series(session.corpus.keys, session.corpus.ids), session.store.metadata.merged
    # A user's own sheet may name a duplicate, and then means the row into which that was merged.
    aliases = {old: keys[new] for old, new in merged.items() if old not in keys and new in keys}
    return pd.concat([keys, pd.Series(aliases)]) if aliases else keys


def _decisions_by_key(lines: pd.DataFrame) -> tuple[dict[int, Any], dict[int, Any]]:
    """Each key's decision, and the opposite one where the line of a duplicate has that."""
    said: dict[int, Any] = {}
    opposed = {}
    for key, decision in zip(lines["key"].tolist(), lines["decision"], strict=True):
        if decision and said.get(key, "skip") == "skip":
            said[key] = decision
        elif decision not in ("", "skip", said.get(key)):
            opposed[key] = decision
    return said, opposed


def _owner(session: Session, sheet_log: SheetLog, sheet: SheetEntry, name: str) -> str:
    """The reviewer that a sheet was written for, or else the one who handed it in before."""
    origins = sheet_log.origins(sheet)
    if not (origins and origins[0].reviewer):
        before = sheet_log.origins(sheet, written=False)
        # Two may fill in copies of a sheet that is nobody's. They hardly write the very same file.
        filled = sheet.cells.items()
        same = [e for e in before if e.name == sheet.name and filled <= e.cells.items()]
        origins = same if session.name else list(filter(sheet.is_surely, before))[:1]
    owners = sorted({origin.reviewer for origin in origins if origin.reviewer})
    if not owners or session.name in owners or (session.name and not sheet.name):
        return session.reviewer
    if session.name:
        raise PUbNError(
            f"{name} is the sheet of {listing(owners)}, so hand it in under that name. To give a "
            f"second opinion, take a sheet with `pubn next --second`. {UNRECORDED}"
        )
    if len(owners) > 1 or not sheet.is_surely(origins[0]):
        raise PUbNError(
            f"{name} has rows that went to {listing(owners)}. Say whose it is with --reviewer. "
            f"{UNRECORDED}"
        )
    return owners[0]


def _seen_now(log: EventLog, said: SheetEntry, is_named: bool) -> Saw:
    """A named reviewer knows only their own decisions, as does one giving a second opinion."""
    for_second = {event.key for event in log.asked if event.how == "second"} & log.pending.keys()
    saw = {}
    for key in said.cells:
        active = log.current.active.get(key, ())
        sees_all = not is_named and key not in for_second
        saw[key] = tuple(e.time for e in active if sees_all or e.reviewer in (None, said.reviewer))
    return saw


def _seen_on_sheet(
    log: EventLog,
    sheet_log: SheetLog,
    sheet: SheetEntry,
    exported: Exported,
    shows_conflicts: bool,
) -> Saw:
    """For each changed cell: the reviewer's own decision that it held, and any that it showed.

    So only a sheet that was written with a conflict settles it, however often it is changed.
    """
    origins = (e for e in sheet_log.origins(sheet) if shows_conflicts or e.name == sheet.name)
    saw, written = {}, next((origin.cells for origin in origins), {})
    for key, before in sheet_log.changes(sheet, {key: was[0] for key, was in exported.items()}):
        held = (e for e in log.current.active.get(key, ()) if e.decision == before)
        own = [e.time for e in held if e.reviewer in (None, sheet.reviewer)]
        shown = exported[key][1] if key in exported else ()
        if written.get(key, "").startswith(TO_SETTLE):
            shown = tuple(written[key].split()[1:])
        saw[key] = tuple(dict.fromkeys([*own, *shown]))
    return saw


def _as_exported(session: Session, lines: pd.DataFrame, times: list[str]) -> Exported:
    """By key, the decision that an export gave a row, and the times of all that it had then.

    The log is replayed up to each line's `decided_at`. A row that took the decision of a copy has
    that copy's time.
    """
    corpus, decided = session.corpus, session.store.log().decided if times else []
    current, own, of_copies = CurrentDecisions(), {}, {}
    for event, row in zip(decided, corpus.rows_of(e.key for e in decided), strict=True):
        current.apply(event)
        if row >= 0 and (decision := current.decision(event.key)):
            own[event.key, event.time] = decision, current.times(event.key)
            of_copies[corpus.copies[row], event.time] = decision, ()
    return {
        key: was
        for key, row, time in zip(lines["key"].tolist(), lines["row"], times, strict=False)
        if (was := own.get((key, time)) or of_copies.get((corpus.copies[row], time)))
    }


def _outcome(
    key: int, decision: str, event: Decided | None, before: CurrentDecisions, now: CurrentDecisions
) -> str:
    if not event:
        return "repeated" if now.decision(key) == decision or key in now.conflicts else "outdated"
    if decision == "skip":
        return "skipped"
    if key in now.conflicts:
        return "clashing"
    if before.decision(key) in (None, "skip"):
        return "new"
    agrees = before.decision(key) == decision and key not in before.conflicts
    return "agreeing" if agrees else "changed"
