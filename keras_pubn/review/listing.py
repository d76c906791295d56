"""The decisions of a review as a table."""

import numpy as np
import pandas as pd

from keras_pubn.review import cells, notes, sheets
from keras_pubn.review.session import Session


def decisions(session: Session) -> pd.DataFrame:
    """Each row with a decision, a skip or a note, followed by the copies that took its decision."""
    history, copies = session.history(), session.pool.copies
    own, rows = _own(session), np.flatnonzero(history.inherited)
    words = np.array(["positive", "negative"])[history.known[rows]]
    origins = zip(copies[own.index], own["decision"], strict=True)
    places = {origin: at for at, origin in enumerate(origins)}
    of_copies = np.array([places.get(o, -1) for o in zip(copies[rows], words, strict=True)], int)
    sources = np.append(np.arange(len(own)), of_copies[of_copies >= 0])
    order = np.argsort(sources, kind="stable")
    sheet = session.store.cells(np.append(own.index, rows[of_copies >= 0])[order])
    about = own.iloc[sources[order]].reset_index(drop=True)
    about.loc[order >= len(own), about.columns[-1]] = ""  # A note is about one row.
    if not len(history.conflicts):
        about.pop(sheets.ALSO_DECIDED)
    ours = {name: about[name] for name in about if name == "decision" or name not in sheet}
    return cells.without_pictures(sheet).assign(**ours)


def _own(session: Session) -> pd.DataFrame:
    """By row, the latest last. The notes are the last column."""
    record = session.history().record
    standing = record.standing
    keys = list(dict.fromkeys([*standing.decisions, *record.notes]))
    keys = [key for key in keys if key in standing.decisions or notes.lines_of(record, key)]

    def line(key: int) -> list[str]:
        word, live = standing.word(key) or "", standing.live.get(key, ())
        return [
            word,
            ", ".join(e.reviewer for e in live if e.decision == word and e.reviewer),
            standing.changed[key] if word else "",
            sheets.who_said(e for e in live if e.decision != word),
            "\n".join(notes.lines_of(record, key)),
        ]

    columns = ["decision", *sheets.EXPORTED, notes.column_beside(session.store.about.columns)]
    rows = session.pool.rows_of(keys)
    return pd.DataFrame(map(line, keys), rows, columns, dtype="str")[rows >= 0]
