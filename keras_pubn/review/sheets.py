"""A sheet that comes back: whether it is this review's, and whether it holds more than the run."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from keras_pubn.data.notation import name_key
from keras_pubn.errors import PUbNError, listing
from keras_pubn.review import cells, notes
from keras_pubn.review.decisions import UNRECORDED
from keras_pubn.review.record import Decided

# The last columns of an export.
EXPORTED = DECIDED_BY, DECIDED_AT, ALSO_DECIDED = "decided_by", "decided_at", "also_decided"
# What ranked.csv, scores.csv and exports have besides the user's columns, and room for notes.
_SAYS_NOTHING = re.compile(
    r"rank|chance|probability|prediction|column_\d+|unnamed.*|index"
    r"|.*(note|comment|remark|reason|reviewer).*"
)


def who_said(decisions: Iterable[Decided]) -> str:
    said = (e for e in decisions if e.decision != "skip")
    return ", ".join(f"{e.decision} ({e.reviewer})" if e.reviewer else e.decision for e in said)


def columns_in_common(sheet: pd.DataFrame, stored: pd.DataFrame) -> Mapping[str, str]:
    """The sheet's name for each stored column that it has."""
    names = {name_key(name): name for name in sheet}
    found = {
        name: names.get(name_key(f"{name}_input")) or names.get(name_key(name))
        for name in stored.columns.difference(cells.OWN)
    }
    found |= {name: name for name in found if f"{name}_input" in stored and name in sheet}
    return {name: theirs for name, theirs in found.items() if theirs}


def refuse_other_rows(
    sheet: pd.DataFrame, name: str, stored: pd.DataFrame, own_columns: Collection[str]
) -> None:
    """`stored` has the rows that the sheet's IDs name. `own_columns` are the run's ID and label."""
    common = columns_in_common(sheet, stored)
    known = {name_key(column) for column in (*cells.OWN, *EXPORTED, *own_columns)}
    strange = [
        c for c in sheet if name_key(c) not in known and not _SAYS_NOTHING.fullmatch(name_key(c))
    ]
    if strange and not common:
        raise PUbNError(
            f"{name} has the column(s) {listing(strange)} and none of this run's, so it seems to "
            "be another run's sheet. If it is this run's, keep only `id`, `decision` and `note`. "
            f"{UNRECORDED}"
        )
    if len(stored.columns) > len(cells.OWN) + 1:  # A column of that name may hold a note.
        common = {name: own for name, own in common.items() if own != notes.column_in(sheet)}
    theirs = sheet[list(common.values())].set_axis(list(common), axis=1)
    if len(wrong := np.flatnonzero(cells.are_other_rows(stored, theirs))):
        raise PUbNError(
            f"{name}, row {sheet.index[wrong[0]]}: the cells are not those of this run's row "
            f"{stored['id'].iloc[wrong[0]]!r}. That holds for {len(wrong):,} of its rows. Hand the "
            "sheet in to the run that wrote it. If it is this run's, check that all columns were "
            f"sorted together. {UNRECORDED}"
        )


def own_writing(sheet: pd.DataFrame, stored: pd.DataFrame) -> str | None:
    """A column, other than that of the notes, in which the sheet holds more than the run."""
    common = {theirs: name for name, theirs in columns_in_common(sheet, stored).items()}
    for name in sheet.columns.difference([*cells.OWN, *EXPORTED, notes.column_in(sheet) or "id"]):
        was = stored[common[name]] if name in common else [""] * len(sheet)
        for one, other in zip(was, sheet[name], strict=True):
            is_path = name == "file" and one and other.endswith(one)
            if other.strip() and not is_path and not cells.is_same(one, other):
                return name
    return None
