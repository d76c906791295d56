"""Tables of records that name their own fields, as in JSON, and the fields of nested objects."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import pandas as pd

from keras_pubn.data import limits
from keras_pubn.data.encodings import TextFile
from keras_pubn.data.notation import name_key
from keras_pubn.data.tables.table import Table, chunked
from keras_pubn.errors import PUbNError

Record = tuple[int, dict[str, Any]]  # its line or its place in the file, and its fields

_MEND = "Write an array of objects, [{...}, {...}], or one {...} on each line."
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# An object with more keys than this maps names to values, and stays one text.
_MAX_FIELDS = 200
_MAX_DEPTH = 8


def records_table(
    file: TextFile, records: Callable[[], Iterable[Record]], first: tuple[str, ...] = ()
) -> Table:
    """Return a table whose columns are `first`, and then every field that any record has."""
    found: dict[str, Any] = {}
    for _, fields in records():
        found |= fields
    if not found:
        raise PUbNError(f"{file.path} is empty: it holds no record.")
    columns = list(dict.fromkeys([*first, *found]))

    def size_of(record: Record) -> int:
        return sum([len(value) for value in record[1].values() if type(value) in (str, list)])

    def frames() -> Iterator[pd.DataFrame]:
        for chunk in map(dict, chunked(records(), size_of, len(columns))):
            yield pd.DataFrame(list(chunk.values()), list(chunk), columns, dtype=object)

    return Table(str(file.path), columns, frames, encoding=file.encoding)


def json_table(file: TextFile, start: str) -> Table:
    """Open JSON Lines, which stream, or one JSON value. `start` is the start of the text."""
    if not start.lstrip().startswith("[") and _is_json_lines(file):
        return records_table(file, lambda: _json_lines(file))
    text = file.read(limits.MAX_JSON_CHARACTERS + 1)
    if len(text) > limits.MAX_JSON_CHARACTERS:
        raise PUbNError(
            f"{file.path} is over the limit of {limits.MAX_JSON_CHARACTERS:,} characters for one "
            "JSON value. Write JSON Lines, which stream."
        )
    rows = _rows_in(_parse(file, text, 1))
    if rows is None:
        raise PUbNError(f"{file.path} is JSON, but holds no list of rows. {_MEND}")
    return records_table(file, lambda: enumerate(rows, 1))


def _is_json_lines(file: TextFile) -> bool:
    """A file of one line may instead hold a whole table, by rows or by columns."""
    lines = (line for line in file.lines() if line.strip())
    first, second = next(lines, "{}"), next(lines, None)
    if not re.fullmatch(r"\s*\{.*\}\s*", first):
        return False
    if second is not None:
        return True
    only = _parse(file, first, 1)
    by_column = bool(only) and all(isinstance(value, dict | list) for value in only.values())
    return not by_column and _rows_in(only) is None


def _rows_in(value: Any) -> list[dict[str, Any]] | None:
    """Return an array of objects, or the only one inside an object such as {"data": [...]}."""
    if value == []:
        return value
    inner = value.values() if isinstance(value, dict) else [value]
    arrays = [v for v in inner if v and isinstance(v, list) and all(type(r) is dict for r in v)]
    return arrays[0] if len(arrays) == 1 else None


def _json_lines(file: TextFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            if not isinstance(record := _parse(file, line.rstrip(), number), dict):
                raise PUbNError(f"{file.path}, line {number} is not a JSON object. {_MEND}")
            yield number, record


def _parse(file: TextFile, text: str, first_line: int) -> Any:
    try:
        value = json.loads(text)
        if _SURROGATE.search(text):  # Half an emoji cannot be stored as UTF-8.
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        return value
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", "too deep or too long")
        raise PUbNError(f"{file.path}, line {line} is not JSON ({reason}). {_MEND}") from None


def unnested(table: Table, whole: Collection[str]) -> Table:
    """Replace each column of objects by a column for each field, such as user.age.

    `pandas.json_normalize` would find other columns in each chunk, and cannot leave some alone.

    Args:
        table: Any table.
        whole: The columns to keep as they are, because the user or a model names them.
    """
    kept = set(map(name_key, whole))
    for _ in range(_MAX_DEPTH):
        if not (fields := _nested_fields(table, kept)):
            break
        table = _with_fields(table, fields)
    return table


def _nested_fields(table: Table, kept: set[str]) -> dict[str, list[str]]:
    """Return the keys of each column that holds nothing but objects."""
    keys: dict[str, dict[str, Any]] = {n: {} for n in table.columns if name_key(n) not in kept}
    for frame in table.frames() if keys else ():
        dtypes = dict(frame.dtypes.items())
        keys = {name: found for name, found in keys.items() if dtypes[name] == "object"}
        for name in list(keys):
            for cell in frame[name].dropna():
                if not isinstance(cell, dict) or len(keys[name]) > _MAX_FIELDS:
                    del keys[name]
                    break
                keys[name] |= cell
        if not keys:
            break
    return {name: list(found) for name, found in keys.items() if found}


def _with_fields(table: Table, fields: dict[str, list[str]]) -> Table:
    paths = [(name, key) for name in table.columns for key in fields.get(name, [None])]

    def column(raw: pd.Series, key: str | None) -> pd.Series:
        if key is None:
            return raw
        return pd.Series([c.get(key) if isinstance(c, dict) else None for c in raw], raw.index, "O")

    def frames() -> Iterator[pd.DataFrame]:
        for frame in table.frames():
            yield pd.concat([column(frame[name], key) for name, key in paths], axis=1)

    return table.with_frames([n if key is None else f"{n}.{key}" for n, key in paths], frames)
