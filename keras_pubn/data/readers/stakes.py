"""The columns of --value and --by. Unlike the side columns, they stay features."""

import numpy as np
import pandas as pd

from keras_pubn.data.notation import MISSING_WORDS, name_key
from keras_pubn.data.schema import Batch, Schema, Source
from keras_pubn.data.tables import cells, numbers
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.findings import Findings, notice

_MOST_UNREAD = 0.05
_MOST_LEVELS = 200


def read_values(
    source: Source, schema: Schema, name: str, decimal: str | None
) -> tuple[np.ndarray, Findings]:
    """What each row is worth if it is positive. A gap counts as the median."""
    own = next((c for c in schema.columns if name_key(c.name) == name_key(name)), None)
    is_read = own is not None and own.type == "number" and not own.log_scale
    texts, parts = [pd.Series(dtype="str")], [np.empty(0)]
    for batch in source(None):
        texts.append(_cells(batch, name, "--value"))
        parts += [batch.inputs[own.name]] if own and is_read else []
    written = pd.concat(texts, ignore_index=True)
    values = np.concatenate(parts) if is_read else numbers.as_amounts(written, decimal)
    gaps = ~np.isfinite(values)
    unread = written[gaps & (written != "")]
    if len(unread) > _MOST_UNREAD * len(values) or gaps.sum() > len(values) / 2:
        example = f"such as {unread.iloc[0]!r}" if len(unread) else "but are empty"
        raise PUbNError(
            f"Column {name!r} (--value) must hold amounts, and {gaps.sum():,} of {len(values):,} "
            f"cells hold none, {example}. Name another column, or fill those in."
        )
    if not gaps.any():
        return values, ()
    usual = np.median(values[~gaps])
    message = (
        f"{gaps.sum():,} row(s) have no amount in {name!r}, and count as its median, {usual:g}."
    )
    return np.where(gaps, usual, values), (notice("value_missing", message),)


def read_levels(source: Source, name: str) -> pd.Categorical:
    """Spellings that differ only in case are one level, under the first of them."""
    written = pd.concat([_cells(batch, name, "--by") for batch in source(None)], ignore_index=True)
    levels = pd.Categorical(written.groupby(written.str.casefold()).transform("first"))
    if len(levels.categories) > _MOST_LEVELS:
        raise PUbNError(
            f"Column {name!r} (--by) has {len(levels.categories):,} different values, and at most "
            f"{_MOST_LEVELS} can be counted apart. Name a column such as a region or a branch."
        )
    return levels


def _cells(batch: Batch, name: str, flag: str) -> pd.Series:
    if batch.cells is None:
        raise PUbNError(f"{flag} must name a table's column, and this data is no table.")
    names = {name_key(str(own)): own for own in batch.cells}
    if name_key(name) not in names:
        hint = did_you_mean(name, map(str, names.values()))
        raise PUbNError(f"There is no column {name!r} ({flag}) in every file. {hint}")
    written = cells.texts(batch.cells[names[name_key(name)]]).str.strip()
    return written.mask(written.str.lower().isin(MISSING_WORDS), "")
