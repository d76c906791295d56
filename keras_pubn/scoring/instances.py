"""Reading the rows of a request to the server, which TensorFlow Serving calls instances.

Errors name the row, counted from 1.
"""

import base64
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.data.log import Log
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers.arrays import array_source
from keras_pubn.data.readers.folders import decodable_image
from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.data.tables.cells import as_text
from keras_pubn.data.tables.source import TableSource
from keras_pubn.data.tables.table import Table
from keras_pubn.errors import PUbNError, did_you_mean

_ABSENT = object()
# Cells that can be read in one way only. 1.234 might be thousands, and not every month has a 29th.
_PLAIN = {
    "number": re.compile(r"(-?[0-9]{1,15}(\.([0-9]{1,2}|[0-9]{4,20}))?)?"),
    "date": re.compile(r"(20[0-9][0-9]-(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8]))?"),
}
_PLAIN_TEXT = re.compile(r"[ -~]{0,1000}")
_TEXT = pd.api.types.pandas_dtype("str")


def decode_base64(value: Any, row: int, as_bytes: bool) -> Any:
    """Replace each {"b64": ...} in an instance by the text, or the image file, that it holds."""
    if not isinstance(value, dict):
        return value
    if value.keys() != {"b64"}:
        return {key: decode_base64(inner, row, as_bytes) for key, inner in value.items()}
    try:
        content = base64.b64decode("".join(str.split(value["b64"])), b"-_", validate=True)
        return content if as_bytes else content.decode()
    except (ValueError, TypeError):
        what = "a file" if as_bytes else "UTF-8 text"
        raise PUbNError(f"instances, row {row}: b64 must hold {what} in base64.") from None


def read_exactly(instances: list[Any], schema: Schema, signature: str, specs: Any) -> Batch:
    """Read a signature's inputs as TensorFlow Serving does, with no cleaning.

    Args:
        specs: the signature's `tf.TensorSpec` for each input name.
    """
    rows = [one if isinstance(one, dict) else {min(specs): one} for one in instances]
    inputs = {}
    for column, name in (schema.input_names() or {"x": "x"}).items():
        spec, cells = specs[name], [row.get(name) for row in rows]
        kinds = (str,) if spec.dtype.name == "string" else (int, float)
        for number, cell in enumerate(cells, 1):
            parts = np.array(cell, object)
            if parts.shape != spec.shape[1:] or any(type(p) not in kinds for p in parts.flat):
                raise PUbNError(
                    f"instances, row {number}: {signature} takes {name!r} as {spec.dtype.name} "
                    f"of shape {spec.shape[1:]}. Send it so."
                )
        inputs[column] = np.array(cells, spec.dtype.as_numpy_dtype)
    return Batch(np.arange(1, len(rows) + 1), inputs)


def read_instances(instances: list[Any], schema: Schema, reading: Reading) -> Iterator[Batch]:
    """Read cells as people type them, under the user's column names, as `predict` reads a file.

    A cell that would be lost or misread is an error here, since no program heeds a warning.
    """
    keys = [*dict.fromkeys(schema.headings)] or ["x" if schema.kind == "array" else "image_bytes"]
    numbered = [(n, _cells(n, instance, keys)) for n, instance in enumerate(instances, 1)]
    if schema.kind == "array":
        rows = np.stack([_numbers(n, cell, schema.shape) for n, (cell,) in numbered])
        yield from array_source(rows, schema)(None)
    elif schema.kind == "images":
        images = np.array([_image(number, cell) for number, (cell,) in numbered], object)
        yield Batch(np.arange(1, len(images) + 1), {"image_bytes": images})
    else:
        # All as text, so that a cell's type does not depend on the rows that come with it.
        lists = {column.list_name for column in schema.columns}
        texts = {
            key: [_text(number, key, row[at], key in lists) for number, row in numbered]
            for at, key in enumerate(keys)
        }
        yield Batch(np.arange(1, len(instances) + 1), _read_columns(texts, schema, reading))


def _read_columns(texts: dict[str, list[str]], schema: Schema, reading: Reading) -> dict[str, Any]:
    """Convert plain columns directly, since the table reader is slow to start on each column."""
    inputs, others, counts = {}, [], Counter(schema.headings)
    for column in schema.columns:
        cells = texts[column.heading]
        if counts[column.heading] > 1 or not _is_plain(cells, column, reading):
            others.append(column)
        elif column.type == "number":
            inputs[column.name] = np.array([float(cell or "nan") for cell in cells], "float32")
        else:
            inputs[column.name] = np.array(cells, object)
    if others:
        columns = {column.heading: pd.array(texts[column.heading], _TEXT) for column in others}
        frame, log = pd.DataFrame(columns, pd.RangeIndex(1, len(cells) + 1), copy=False), Log()
        table = Table("instances", [*columns], lambda: iter([frame]), is_file=False, is_batch=True)
        rest = schema.model_copy(update={"columns": others})
        batches = list(TableSource(table, rest, None, reading, log)(None))
        if warnings := [finding.message for finding in log.found if finding.is_warning]:
            raise PUbNError(f"Nothing was scored, since `pubn predict` would warn: {warnings[0]}")
        inputs |= {c.name: np.concatenate([b.inputs[c.name] for b in batches]) for c in others}
    return inputs


def _is_plain(cells: list[str], column: Column, reading: Reading) -> bool:
    """Say whether neither the column's format nor any of these cells leaves anything to decide."""
    has_format = column.unit or column.log_scale or column.digits or column.heading != column.name
    if has_format or "," in (column.decimal, reading.decimal):
        return False
    return all(map(_PLAIN.get(column.type, _PLAIN_TEXT).fullmatch, cells))


def _text(number: int, key: str, cell: Any, takes_list: bool) -> str:
    if isinstance(cell, dict) or (isinstance(cell, list) and not takes_list):
        raise PUbNError(
            f"instances: {key!r} is a list or an object in row {number}. Send one number or string."
        )
    return as_text(cell)


def _cells(number: int, instance: Any, keys: list[str]) -> list[Any]:
    if not isinstance(instance, dict):
        if len(keys) > 1:
            raise PUbNError(f'instances, row {number} is not an object. Send {{"column": cell}}.')
        return [instance]
    cells = [_cell(instance, key) for key in keys]
    for key in (key for key, cell in zip(keys, cells, strict=True) if cell is _ABSENT):
        others = [name for name in instance if name not in keys]
        raise PUbNError(
            f"instances, row {number} lacks {key!r}. Send it, as null if it is unknown."
            + (f" It has other keys. {did_you_mean(key, others)}" if others else "")
        )
    return cells


def _cell(instance: dict[str, Any], name: str) -> Any:
    """Find a cell. Case and padding do not matter, and user.age is a field of the object user."""
    if name in instance:
        return instance[name]
    by_key, wanted = {name_key(key): cell for key, cell in instance.items()}, name_key(name)
    if wanted in by_key:
        return by_key[wanted]
    for key, inner in by_key.items():
        if wanted.startswith(f"{key}.") and isinstance(inner, dict | None):
            return inner if inner is None else _cell(inner, wanted.removeprefix(f"{key}."))
    return _ABSENT


def _numbers(number: int, cell: Any, shape: list[int]) -> np.ndarray:
    try:
        row = np.array(cell, "float64")  # null becomes NaN
    except (ValueError, TypeError, OverflowError):
        row = None
    if row is None or list(row.shape) != shape:
        raise PUbNError(f"instances, row {number}: send numbers in lists of shape {shape}.")
    if (np.abs(row) > np.finfo("float32").max).any():
        raise PUbNError(f"instances, row {number}: a number is infinite or too large. Send null.")
    return row


def _image(number: int, cell: Any) -> bytes:
    if not isinstance(cell, bytes):
        raise PUbNError(f'instances, row {number}: send an image file as {{"b64": "..."}}.')
    return decodable_image(cell, f"instances, row {number}")
