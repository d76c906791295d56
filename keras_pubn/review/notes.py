"""Reviewers' notes, on sheets and in exports."""

import re
from collections.abc import Collection

import pandas as pd

from keras_pubn.data.notation import name_key
from keras_pubn.review import cells
from keras_pubn.review.record import Record

_NOTE, _BESIDE_THE_USERS = "note", "review_note"


def column_beside(columns: Collection[str]) -> str:
    return _BESIDE_THE_USERS if _NOTE in map(name_key, columns) else _NOTE


def column_in(sheet: pd.DataFrame) -> str | None:
    names = {name_key(name): name for name in sheet}
    return names.get(name_key(_BESIDE_THE_USERS)) or names.get(_NOTE)


def latest(record: Record, key: int) -> dict[str | None, str]:
    """Each reviewer's note on the row."""
    notes = {event.reviewer: event.note for event in record.notes.get(key, ())}
    return {name: note for name, note in notes.items() if note}


def lines_of(record: Record, key: int) -> list[str]:
    """Those, each after its reviewer's name if there are several."""
    notes = latest(record, key)
    return [f"{name}: {note}" if len(notes) > 1 else note for name, note in notes.items()]


def tidy(note: str) -> str:
    """On one line, and without the control characters that no export can hold."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", note).split())


def news_in(cell: str, record: Record, key: int, reviewer: str | None) -> str:
    """What a sheet's cell says beyond the notes that it may have had before.

    Those are the `reviewer`'s own, or with None anyone's. So an old sheet brings no old note back.
    """
    past = [e for e in record.notes.get(key, ()) if reviewer in (None, e.reviewer) and e.note]
    known = [text for e in past for text in (e.note, f"{e.reviewer}: {e.note}")]

    def is_new(text: str) -> bool:
        return not any(cells.plain(tidy(text)) == cells.plain(was) for was in known)

    return tidy(" ".join(filter(is_new, cell.splitlines()))) if is_new(cell) else ""
