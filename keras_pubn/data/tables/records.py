"""Tables of records that name their own fields: JSON Lines, and a JSON array."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from keras_pubn.data.readers import limits
from keras_pubn.data.readers.encodings import TextFile
from keras_pubn.data.tables.base import Table, chunked
from keras_pubn.errors import PUbNError

Record = tuple[int, dict[str, Any]]  # its line or its place in the file, and its fields

_MEND = "Write an array of objects, [{...}, {...}], or one {...} on each line."


def records_table(
    file: TextFile, records: Callable[[], Iterable[Record]], first: tuple[str, ...] = ()
) -> Table:
    """The columns are `first` and every field that any record has."""
    found = dict.fromkeys(key for _, record in records() for key in record)
    if not found:
        raise PUbNError(f"{file.path} is empty: it holds no record.")
    columns = list(dict.fromkeys([*first, *found]))

    def size_of(record: Record) -> int:
        return sum(len(value) for value in record[1].values() if isinstance(value, str | list))

    def frames() -> Iterator[pd.DataFrame]:
        for chunk in map(dict, chunked(records(), size_of)):
            yield pd.DataFrame(list(chunk.values()), list(chunk), columns, dtype=object)

    return Table(str(file.path), columns, frames, encoding=file.encoding)


def json_table(file: TextFile, start: str) -> Table:
    if not start.lstrip().startswith("[") and _has_a_record_a_line(file):
        return records_table(file, lambda: _lines(file))
    text = file.read(limits.MAX_JSON_CHARACTERS + 1)
    if len(text) > limits.MAX_JSON_CHARACTERS:
        raise PUbNError(
            f"{file.path} is over the limit of {limits.MAX_JSON_CHARACTERS:,} characters for one "
            "JSON value. Write JSON Lines, which stream."
        )
    rows = _rows_in(_parsed(file, text, 1))
    if rows is None:
        raise PUbNError(f"{file.path} is JSON, but holds no list of rows. {_MEND}")
    return records_table(file, lambda: enumerate(rows, 1))


def _has_a_record_a_line(file: TextFile) -> bool:
    lines = (line for line in file.lines() if line.strip())
    first, second = next(lines, "{}"), next(lines, None)
    if not re.fullmatch(r"\s*\{.*\}\s*", first):
        return False
    if second is not None:
        return True
    values = _parsed(file, first, 1).values()
    by_column = bool(values) and all(isinstance(value, dict | list) for value in values)
    return not by_column and _rows_in(json.loads(first)) is None


def _rows_in(value: Any) -> list[dict[str, Any]] | None:
    """An array of objects, or the only one inside an object such as {"data": [...]}."""
    inner = value.values() if isinstance(value, dict) else [value]
    arrays = [v for v in inner if isinstance(v, list) and all(isinstance(r, dict) for r in v)]
    arrays = [array for array in arrays if array] or arrays
    return arrays[0] if len(arrays) == 1 and (arrays[0] or arrays[0] is value) else None


def _lines(file: TextFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            if not isinstance(record := _parsed(file, line.rstrip(), number), dict):
                raise PUbNError(f"{file.path}, line {number} is not a JSON object. {_MEND}")
            yield number, record


def _parsed(file: TextFile, text: str, first_line: int) -> Any:
    try:
        value = json.loads(text)
        if re.search(r"\\u[dD][89a-fA-F]", text):  # Half an emoji cannot be stored as UTF-8.
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        return value
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", "too deep or too long")
        raise PUbNError(f"{file.path}, line {line} is not JSON ({reason}). {_MEND}") from None
