"""The files that go out to a reviewer and come back."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.data.readers.log import Log
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.cells import texts
from keras_pubn.data.tables.formats import frame_table, open_table
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, real_path
from keras_pubn.review import answering, cells, listing, notes, papers, sheets
from keras_pubn.review.answering import Recorded
from keras_pubn.review.session import Batch, Session
from keras_pubn.review.sources import checksum
from keras_pubn.runs.claiming import keep_private
from keras_pubn.runs.folder import refuse_overwriting
from keras_pubn.runs.tables import check_ending, write_table


def read(path: Path) -> pd.DataFrame:
    """Every cell as text, indexed by the row numbers that a spreadsheet shows."""
    return _as_text(open_table(path, Reading(), cells.OWN, Log()))


def of_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    return _as_text(frame_table(cells.without_pictures(frame), name))


def _as_text(table: Table) -> pd.DataFrame:
    if not all(map(table.find, cells.OWN)):
        raise PUbNError(
            f"{table.name} needs the columns id and decision, as `pubn next` writes them."
        )
    parts = [pd.DataFrame({n: texts(c) for n, c in frame.items()}) for frame in table.frames()]
    sheet = pd.concat(parts) if parts else pd.DataFrame(columns=table.columns, dtype="str")
    return sheet.rename(columns={table.find(name): name for name in cells.OWN})


def answer(session: Session, path: Path) -> Recorded:
    return answering.answer(session, read(path), str(path), str(real_path(path)))


def ask_into(session: Session, out: Path, count: int | None, audit: bool, second: bool) -> Batch:
    if _is_ris(out):
        raise PUbNError(f"{out}: a sheet to fill in cannot be RIS. End it with .csv or .xlsx.")
    check_ending(out)
    session.refuse_changes()
    _refuse_overwriting(session, out)
    batch = session.ask(count, audit, second, str(real_path(out)))
    sheet = _with_pictures_beside(session, out, batch.sheet)
    if (column := notes.column_beside(session.store.about.columns)) not in sheet:
        sheet[column] = ""
    write_table(out, [sheet], {"decision": ["positive", "negative", "skip"]})
    keep_private(out, [session.run.folder])
    return batch


def export(session: Session, out: Path) -> int:
    """Returns the number of rows. RIS has every paper, and a table those that were decided."""
    try:
        if not _is_ris(out):
            check_ending(out)
    except PUbNError as error:
        raise PUbNError(f"{error} References can also be written as .ris.") from None
    _refuse_overwriting(session, out)
    if _is_ris(out):
        count = papers.export(session, out)
    else:
        count = write_table(out, [listing.decisions(session)])
    keep_private(out, [session.run.folder])
    with suppress(PUbNError), session.store.writing():  # The run may be read-only.
        still = {name: was for name, was in _exports(session).items() if Path(name).exists()}
        session.store.set(exports=still | {str(real_path(out)): checksum(out)})
    return count


def _exports(session: Session) -> dict[str, int]:
    """The checksum of each file as it was written."""
    return {
        session.store.located(n): was for n, was in (session.store.get("exports") or {}).items()
    }


def _is_ris(path: Path) -> bool:
    return path.suffix.lower() == ".ris"


def _with_pictures_beside(session: Session, out: Path, sheet: pd.DataFrame) -> pd.DataFrame:
    """Write images that have no file to a folder next to `out`, and name them in the sheet."""
    if not cells.has_pictures(sheet):
        return sheet
    folder, named = out.absolute().with_name(f"{out.stem}_images"), cells.with_picture_names(sheet)
    files = [folder / name for name in named["file"]]
    folder.mkdir(parents=True, exist_ok=True)
    keep_private(folder, [session.run.folder])
    for file, content in zip(files, sheet["png"], strict=True):
        with atomic(file) as scratch:
            scratch.write_bytes(content)
    return named.assign(file=list(map(str, files)))


def _refuse_overwriting(session: Session, out: Path) -> None:
    """Only a sheet of this review is replaced, and only if it holds nothing that the run lacks."""
    refuse_overwriting(out, session.config.paths())
    file, record = str(real_path(out)), session.store.record()
    if not out.exists() or not out.stat().st_size or _exports(session).get(file) == checksum(out):
        return
    written = session.store.memory().last_at(file)
    waiting = {key: e for key, e in record.out.items() if written and key in written.cells}
    owner = written and written.reviewer
    if owner not in (None, session.name) and any(e.reviewer == owner for e in waiting.values()):
        raise PUbNError(f"{out} is the sheet of {owner!r}, and still out. Choose another --out.")
    not_ours = PUbNError(
        f"--out {out} would overwrite a file that is no sheet or export of {session.run.folder}, "
        "or one that has changed. Choose another, or delete it."
    )
    try:
        lines = answering.understood(session, sheet := read(out), str(out), file)
    except PUbNError:
        raise not_ours from None
    stored = answering.as_written(session, lines["row"].to_numpy())
    is_whole = {*cells.without_pictures(stored)} - {"file"} <= {*sheet} and len(sheet.columns) > 2
    if not (is_whole or any(seen.name == file for seen in session.store.memory().sheets)):
        raise not_ours
    if (sheet.drop(lines.index) != "").any(axis=None):  # labeled rows, or lines of the user's own
        raise not_ours
    copies, rows = session.pool.copies, session.pool.rows_of(e.key for e in record.decided)
    ever = {
        (copies[row], e.decision) for row, e in zip(rows, record.decided, strict=True) if row >= 0
    }
    said = zip(copies[lines["row"]], lines["word"], strict=True)
    is_news = any(pair[1] not in ("", "skip") and pair not in ever for pair in said)
    # A second opinion is lost with its sheet even where it agrees with the first.
    is_news |= lines["key"][~lines["word"].isin(["", "skip"])].isin(waiting).any()
    if is_news or answering.new_notes(record, lines, None):
        raise PUbNError(
            f"{out} holds decisions or notes that are not recorded. Hand them in with `pubn answer "
            f"{session.run.folder} {out}`, or choose another --out."
        )
    if column := sheets.own_writing(sheet.loc[lines.index], stored):
        raise PUbNError(
            f"{out} holds notes in its column {column!r}, which the run does not keep. Choose "
            "another --out, or move the file."
        )
