"""Objects inside a row, whose fields become columns such as user.age."""

from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from keras_pubn.data.notation import name_key
from keras_pubn.data.tables.base import Table

# An object with more keys than this maps names to values, and stays one text.
_MOST_FIELDS = 200
_DEEPEST = 8


def unnested(table: Table, expected: Collection[str]) -> Table:
    """A column that is `expected` under its own name stays whole."""
    wanted = set(map(name_key, expected))
    for _ in range(_DEEPEST):
        if not (fields := _fields(table, wanted)):
            break
        table = _spread(table, fields)
    return table


def _fields(table: Table, wanted: set[str]) -> dict[str, list[str]]:
    """The keys of each column that holds nothing but objects."""
    keys: dict[str, dict[str, Any]] = {n: {} for n in table.columns if name_key(n) not in wanted}
    for frame in table.frames() if keys else ():
        for name in list(keys):
            for cell in frame[name].dropna() if frame[name].dtype == object else [None]:
                if not isinstance(cell, dict) or len(keys[name]) > _MOST_FIELDS:
                    del keys[name]
                    break
                keys[name] |= dict.fromkeys(cell)
        if not keys:
            break
    return {name: list(found) for name, found in keys.items() if found}


def _spread(table: Table, fields: dict[str, list[str]]) -> Table:
    places = [(name, key) for name in table.columns for key in fields.get(name, [None])]

    def column(frame: pd.DataFrame, name: str, key: str | None) -> pd.Series:
        if key is None:
            return frame[name]
        inner = [cell.get(key) if isinstance(cell, dict) else None for cell in frame[name]]
        return pd.Series(inner, frame.index, object)

    def frames() -> Iterator[pd.DataFrame]:
        for frame in table.frames():
            yield pd.concat([column(frame, *place) for place in places], axis=1)

    return table.with_frames([n if key is None else f"{n}.{key}" for n, key in places], frames)
