"""Parse a sheet as people and spreadsheets leave it, and check that its rows are the review's.

Here a sheet is a data frame of text, indexed by the row numbers that a spreadsheet shows. `name` is
what to call it in a message.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.config import LabelSpellings, Reading
from keras_pubn.data.labels import read_labels, spelling
from keras_pubn.data.log import Log
from keras_pubn.data.notation import name_key
from keras_pubn.data.tables.cells import texts
from keras_pubn.data.tables.formats import frame_table, open_table
from keras_pubn.errors import PUbNError, listing
from keras_pubn.groups import NEGATIVE, POSITIVE
from keras_pubn.review import cells
from keras_pubn.review.events import EventLog

UNRECORDED = "Nothing was recorded."
EXPORTED = DECIDED_BY, DECIDED_AT, ALSO_DECIDED = "decided_by", "decided_at", "also_decided"
_WORDS = {
    **dict.fromkeys(("include", "included", "relevant"), "positive"),
    **dict.fromkeys(("exclude", "excluded", "irrelevant", "not relevant"), "negative"),
    **dict.fromkeys(("skip", "skipped"), "skip"),
}
_WRITE_WORDS = f"Write positive, negative, skip or nothing. {UNRECORDED}"
_ROUNDED_ID = re.compile(r"[+-]?\d(?:[.,]\d+)?E\+\d+")
# What ranked.csv, scores.csv and exports have besides the user's columns, and room for notes.
_NO_DATA = re.compile(
    r"rank|chance|probability|prediction|column_\d+|unnamed.*|index"
    r"|.*(note|comment|remark|reason|reviewer).*"
)


def read(source: Path | pd.DataFrame, name: str) -> pd.DataFrame:
    """Read a file or a data frame as a sheet."""
    if isinstance(source, Path):
        table = open_table(source, Reading(), cells.OWN, Log())
    else:
        table = frame_table(cells.without_pictures(source), name)
    if not all(map(table.find, cells.OWN)):
        raise PUbNError(f"{name} needs the columns id and decision, as `pubn next` writes them.")
    parts = [pd.DataFrame({n: texts(c) for n, c in frame.items()}) for frame in table.frames()]
    sheet = pd.concat(parts) if parts else pd.DataFrame(columns=table.columns, dtype="str")
    return sheet.rename(columns={table.find(column): column for column in cells.OWN})


def read_decisions(
    sheet: pd.DataFrame,
    name: str,
    ids: pd.Index,
    rounds: Iterable[Iterable[str]],
    spellings: LabelSpellings,
) -> pd.DataFrame:
    """Return each line's `id` as the review spells it, and its `decision`, which may be "".

    Args:
        sheet: The sheet.
        name: What to call it.
        ids: The IDs that it may have.
        rounds: The IDs that each round asked about.
        spellings: How the run's label column spells positive and negative.
    """
    decisions = _decisions(sheet["decision"], name, spellings)
    used = sheet["id"][(sheet["id"].str.strip() != "") | (decisions != "")]
    matched = _match_ids(used, name, ids, rounds)
    lines = pd.DataFrame({"id": matched, "decision": decisions[used.index]})
    said = lines[lines["decision"] != ""].drop_duplicates()
    if len(twice := said[said["id"].duplicated(keep=False)].sort_values("id", kind="stable")):
        raise PUbNError(
            f"{name}, rows {twice.index[0]} and {twice.index[1]} give the ID "
            f"{twice['id'].iloc[0]!r} different decisions. Keep one. {UNRECORDED}"
        )
    return lines


def _decisions(column: pd.Series, name: str, spellings: LabelSpellings) -> pd.Series:
    spelled, meanings = column.map(spelling), {}
    for line, word in spelled.drop_duplicates().items():
        meanings[word] = _meaning(word, spellings)
        if meanings[word] is None:
            raise PUbNError(
                f"{name}, row {line}: the decision {column[line][:60]!r} is not understood. "
                f"{_WRITE_WORDS}"
            )
    if meanings.get("0") == meanings.get("-1") == "negative":
        raise PUbNError(
            f"{name} has both 0 and -1 as decisions, and either could mean negative. {_WRITE_WORDS}"
        )
    return spelled.map(meanings).astype("str")


def _meaning(word: str, spellings: LabelSpellings) -> str | None:
    """A word's decision as in the run's own label column, or else in everyday use."""
    for attempt in (spellings, LabelSpellings()):
        with suppress(PUbNError):
            # With a 1 and a blank beside it, a 0 or a -1 is clear.
            beside = {"": ""} if attempt.positive_label else {"": "", "1": ""}
            label = read_labels({**beside, word: ""}, attempt, "")[word]
            return {POSITIVE: "positive", NEGATIVE: "negative"}.get(label, "")
    return _WORDS.get(word)


def _match_ids(
    column: pd.Series, name: str, ids: pd.Index, rounds: Iterable[Iterable[str]]
) -> pd.Series:
    """The ID that each cell stands for, even if a spreadsheet has taken it for a number."""
    normal_cells, normal_ids = cells.normalize_ids(column), cells.normalize_ids(ids.to_series())
    candidates = normal_ids[normal_ids.isin(normal_cells)]
    alike: dict[str, list[str]] = {}
    for row_id, normal in candidates.items():
        alike.setdefault(normal, []).append(row_id)
    # Where 7 and 007 are both IDs, the round that the sheet resembles most tells which is meant.
    asked = max(map(set(candidates.index).intersection, rounds), key=len, default=set())
    keeps_zeros, matched = column.str.match(r"0\d").any(), []
    for (line, cell), normal in zip(column.items(), normal_cells, strict=True):
        options = alike.get(normal, [])
        best = [cell] if cell in options else []
        if not (best and (keeps_zeros or normal != cell)):
            best = [option for option in options if option in asked] or best or options
        if len(best) != 1:
            cause = _why_unmatched(cell, options)
            raise PUbNError(f"{name}, row {line}: the ID {cell[:60]!r} {cause} {UNRECORDED}")
        matched.append(best[0])
    return pd.Series(matched, column.index, "str")


def _why_unmatched(cell: str, options: list[str]) -> str:
    as_text = "Write the sheet as .xlsx, which keeps IDs as text, and copy your decisions over."
    if options:
        return f"could be any of {listing(options)}, if a spreadsheet has changed it. {as_text}"
    if _ROUNDED_ID.fullmatch(cell):
        return f"is a long number that a spreadsheet has rounded. {as_text}"
    return (
        "is not in this run. Mend it, or check that the sheet is this run's. If the row has left "
        "your data, take it off the sheet."
    )


def shared_columns(sheet: Collection[str], stored: Collection[str]) -> dict[str, str]:
    """For each of the user's `stored` columns that a sheet has, return its name on the sheet."""
    on_sheet, shared = {name_key(name): name for name in sheet}, {}
    for name in stored:
        # ranked.csv adds "_input" to a column that has the name of one of its own.
        if f"{name}_input" in stored and name in sheet:
            shared[name] = name
        elif own := on_sheet.get(name_key(f"{name}_input")) or on_sheet.get(name_key(name)):
            shared[name] = own
    return {name: own for name, own in shared.items() if name not in cells.OWN}


def refuse_other_rows(
    sheet: pd.DataFrame, name: str, stored: pd.DataFrame, own_columns: Iterable[str]
) -> None:
    """Refuse a sheet whose cells are not those of the `stored` rows that its IDs name.

    `own_columns` are the run's columns of IDs and labels, which are not stored.
    """
    shared, notes = shared_columns(sheet, stored), note_column_in(sheet)
    known = set(map(name_key, [*cells.OWN, *EXPORTED, *own_columns]))
    strange = [c for c in sheet if name_key(c) not in known and not _NO_DATA.fullmatch(name_key(c))]
    if strange and not shared:
        raise PUbNError(
            f"{name} has the column(s) {listing(strange)} and none of this run's, so it seems to "
            "be another run's sheet. If it is this run's, keep only `id`, `decision` and `note`. "
            f"{UNRECORDED}"
        )
    if len(stored.columns) > len(cells.OWN) + 1:  # The user's own column `note` may hold a note.
        shared = {column: own for column, own in shared.items() if own != notes}
    handed_in = sheet[list(shared.values())].set_axis(list(shared), axis=1)
    if len(wrong := np.flatnonzero(cells.are_other_rows(stored, handed_in))):
        raise PUbNError(
            f"{name}, row {sheet.index[wrong[0]]}: the cells are not those of this run's row "
            f"{stored['id'].iloc[wrong[0]]!r}. That holds for {len(wrong):,} of its rows. Hand the "
            "sheet in to the run that wrote it. If it is this run's, check that all columns were "
            f"sorted together. {UNRECORDED}"
        )


def edited_column(sheet: pd.DataFrame, stored: pd.DataFrame) -> str | None:
    """Return a column, other than that of the notes, in which the user has written something."""
    stored_names = {own: name for name, own in shared_columns(sheet, stored).items()}
    for name in sheet.columns.difference([*cells.OWN, *EXPORTED, note_column_in(sheet) or "id"]):
        before = stored[stored_names[name]] if name in stored_names else [""] * len(sheet)
        for was, now in zip(before, sheet[name], strict=True):
            is_full_path = name == "file" and was and now.endswith(was)
            if now.strip() and not is_full_path and not cells.is_same(was, now):
                return name
    return None


def note_column_for(columns: Iterable[str]) -> str:
    """Return the name for a column of notes beside the user's `columns`."""
    return "review_note" if "note" in map(name_key, columns) else "note"


def note_column_in(sheet: pd.DataFrame) -> str | None:
    """Return the name of a sheet's column of notes, if it has one."""
    names = {name_key(name): name for name in sheet}
    return names.get(name_key("review_note")) or names.get("note")


def one_line(text: str) -> str:
    """Put a note or a name on one line, without the control characters that no export can hold."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())


def new_notes(lines: pd.DataFrame, log: EventLog, reviewer: str | None) -> dict[int, str]:
    """Return by row what a sheet's notes say beyond any note that the row has ever had.

    So an old sheet brings no old note back. With a `reviewer`, only their own notes count as old.
    `lines` has the columns `row`, `key` and `note`.
    """
    news: dict[int, list[str]] = {}
    noted = lines[lines["note"] != ""]
    for row, key, cell in zip(noted["row"], noted["key"], noted["note"], strict=True):
        past = [e for e in log.notes.get(key, ()) if reviewer in (None, e.reviewer) and e.note]
        old = {cells.normalize(t) for e in past for t in (e.note, f"{e.reviewer}: {e.note}")}
        parts = [part for part in cell.splitlines() if cells.normalize(one_line(part)) not in old]
        if cells.normalize(one_line(cell)) not in old and (note := one_line(" ".join(parts))):
            news.setdefault(row, []).append(note)
    return {row: " ".join(dict.fromkeys(notes)) for row, notes in news.items()}
