"""Write sheets to fill in, and exports of the decisions, without overwriting anyone's work."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.data.references.papers import Paper, write_ris
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, real_path
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import answering, cells, collecting, sheets
from keras_pubn.review.asking import Chosen
from keras_pubn.review.events import who_said
from keras_pubn.review.history import History
from keras_pubn.review.session import Session
from keras_pubn.review.sheet_log import SheetLog
from keras_pubn.review.store import checksum
from keras_pubn.runs.folder import keep_private, refuse_overwriting
from keras_pubn.runs.tables import check_ending, write_table

_WITHHELD = "Withheld until the second opinion is in"


def write_sheet(
    session: Session, out: Path, count: int | None, audit: bool, second: bool
) -> Chosen:
    """Write the rows that `Session.ask` gives to a file. Returns why each was chosen."""
    if out.suffix.lower() == ".ris":
        raise PUbNError(f"{out}: a sheet to fill in cannot be RIS. End it with .csv or .xlsx.")
    check_ending(out)
    session.check_writable()
    _refuse_overwriting(session, out)
    sheet, chosen = session.ask(count, audit, second, str(real_path(out)))
    if cells.has_pictures(sheet):
        sheet = _write_pictures(session, sheet, out.absolute().with_name(f"{out.stem}_images"))
    if (notes := sheets.note_column_for(session.store.metadata.columns)) not in sheet:
        sheet[notes] = ""
    write_table(out, [sheet], {"decision": ["positive", "negative", "skip"]})
    keep_private(out, [session.run.folder])
    return chosen


def _write_pictures(session: Session, sheet: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Give a file to each image that came as an array, and name that in the sheet."""
    named = cells.with_picture_names(sheet)
    folder.mkdir(parents=True, exist_ok=True)
    keep_private(folder, [session.run.folder])
    for name, content in zip(named["file"], sheet["png"], strict=True):
        with atomic(folder / name) as scratch:
            scratch.write_bytes(content)
    return named.assign(file=[str(folder / name) for name in named["file"]])


def export(session: Session, out: Path) -> int:
    """Write every paper as RIS, or the decided rows as a table. Returns the number of rows."""
    is_ris = out.suffix.lower() == ".ris"
    try:
        if not is_ris:
            check_ending(out)
    except PUbNError as error:
        raise PUbNError(f"{error} References can also be written as .ris.") from None
    _refuse_overwriting(session, out)
    if not is_ris:
        count = write_table(out, [decisions(session, blind=True)])
    elif papers := collecting.papers_of(session.store, session.config):
        write_ris(out, _decided_papers(session, papers))
        count = len(papers)
    else:
        raise PUbNError(
            f"{session.run.folder} has no references to write as RIS: its rows need a title and an "
            "abstract or DOI, in files that are as they were. End --out with .csv or .xlsx."
        )
    keep_private(out, [session.run.folder])
    with suppress(PUbNError), session.store.writing():  # The run may be read-only.
        still = {name: value for name, value in _exports(session).items() if Path(name).exists()}
        session.store.set(exports=still | {str(real_path(out)): checksum(out)})
    return count


def withheld(history: History) -> np.ndarray:
    """Return a mask of the rows that are out for a second opinion, which must stay blind."""
    asked = (event for event in history.log.pending.values() if event.how == "second")
    return history.corpus.mask_of(event.key for event in asked if not event.has_expired())


def decisions(session: Session, blind: bool = False) -> pd.DataFrame:
    """Return each row with a decision, a skip or a note, and after it the copies that took that.

    The row that changed last comes last. With `blind`, the `withheld` rows say only that they are.
    """
    history, corpus = session.history(), session.corpus
    log, current = history.log, history.log.current
    heirs: dict[tuple[int, str], list[int]] = {}  # by group of copies and decision
    for row in np.flatnonzero(history.inherited).tolist():
        inherited = "positive" if history.known[row] == POSITIVE else "negative"
        heirs.setdefault((corpus.copies[row], inherited), []).append(row)
    lines: dict[int, list[str]] = {}
    keys = dict.fromkeys([*current.effective, *filter(log.notes_on, log.notes)])
    for row in corpus.present(keys).tolist():
        key = int(corpus.keys[row])
        decision, active = current.decision(key) or "", current.active.get(key, ())
        by = ", ".join(e.reviewer for e in active if e.decision == decision and e.reviewer)
        others = who_said(e for e in active if e.decision != decision)
        line = [decision, by, current.changed[key] if decision else "", others]
        lines.setdefault(row, [*line, "\n".join(log.note_lines(key))])
        for heir in heirs.pop((corpus.copies[row], decision), ()):
            lines[heir] = [*line, "\n".join(log.note_lines(int(corpus.keys[heir])))]
    for row in np.flatnonzero(withheld(history)).tolist() if blind else ():
        lines[row] = ["", _WITHHELD, "", "", ""]

    names = ["decision", *sheets.EXPORTED, sheets.note_column_for(session.store.metadata.columns)]
    added = pd.DataFrame(list(lines.values()), columns=names, dtype="str")
    if not len(history.conflicts):
        added.pop(sheets.ALSO_DECIDED)
    sheet = cells.without_pictures(session.store.cells(np.array(list(lines), int)))
    return sheet.assign(**{n: added[n] for n in added if n == "decision" or n not in sheet})


def _decided_papers(
    session: Session, papers: list[Paper]
) -> Iterator[tuple[Paper, int, list[str]]]:
    """Each paper's label and notes. One in conflict goes out undecided, so no tool drops it."""
    history, status = session.state()
    current, is_withheld = history.log.current, withheld(history)
    for row, (paper, key) in enumerate(zip(papers, session.corpus.keys.tolist(), strict=True)):
        said, notes = who_said(current.active.get(key, ())), history.log.note_lines(key)
        if is_withheld[row]:
            yield paper, UNLABELED, [_WITHHELD]
        elif key in current.conflicts:
            yield paper, UNLABELED, [f"Decided both ways: {said}", *notes]
        else:
            by_whom = [f"Decided: {said}"] if said and len(status["reviewers"]) > 1 else []
            yield paper, int(history.known[row]), by_whom + notes


def _exports(session: Session) -> dict[str, int]:
    """The checksum of each export as it was written."""
    stored = session.store.get("exports") or {}
    return {session.store.locate(name): value for name, value in stored.items()}


def _refuse_overwriting(session: Session, out: Path) -> None:
    """Only a sheet of this review is replaced, and only if it holds nothing that the run lacks."""
    refuse_overwriting(out, session.config.paths())
    file, log = str(real_path(out)), session.store.log()
    if not out.exists() or not out.stat().st_size or _exports(session).get(file) == checksum(out):
        return
    entries = [entry for entry in SheetLog.load(session.store).entries if entry.name == file]
    written = next((entry for entry in entries[::-1] if entry.is_new), None)
    waiting = {key: e for key, e in log.pending.items() if written and key in written.cells}
    owner = written and written.reviewer
    if owner not in (None, session.name) and any(e.reviewer == owner for e in waiting.values()):
        raise PUbNError(f"{out} is the sheet of {owner!r}, and still out. Choose another --out.")

    not_ours = PUbNError(
        f"--out {out} would overwrite a file that is no sheet or export of {session.run.folder}, "
        "or one that has changed. Choose another, or delete it."
    )
    try:
        sheet = sheets.read(out, str(out))
        lines = answering.read_lines(session, sheet, str(out), file).query("row >= 0")
    except PUbNError:
        raise not_ours from None
    stored = cells.with_picture_names(session.store.cells(lines["row"].to_numpy()))
    has_all_columns = {*stored} - {"file"} <= {*sheet} and len(sheet.columns) > len(cells.OWN)
    has_other_lines = (sheet.drop(lines.index) != "").any(axis=None)
    if has_other_lines or not (has_all_columns or entries):
        raise not_ours

    copies, rows = session.corpus.copies, session.corpus.rows_of(e.key for e in log.decided)
    recorded = {(copies[r], e.decision) for r, e in zip(rows, log.decided, strict=True) if r >= 0}
    filled = lines[lines["decision"].isin(["positive", "negative"])]
    unrecorded = set(zip(copies[filled["row"]], filled["decision"], strict=True)) - recorded
    # A second opinion is lost with its sheet even where it agrees with the first.
    if unrecorded or filled["key"].isin(waiting).any() or sheets.new_notes(lines, log, None):
        raise PUbNError(
            f"{out} holds decisions or notes that are not recorded. Hand them in with `pubn answer "
            f"{session.run.folder} {out}`, or choose another --out."
        )
    if column := sheets.edited_column(sheet.loc[lines.index], stored):
        raise PUbNError(
            f"{out} holds notes in its column {column!r}, which the run does not keep. Choose "
            "another --out, or move the file."
        )
