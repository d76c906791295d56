"""A SavedModel that takes raw input, in TensorFlow Serving's versioned layout."""

import contextlib
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.data.notation import KEPT_SIZE, MISSING_WORDS, TAIL_ROOT
from keras_pubn.data.schema import Column
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, write_json
from keras_pubn.models.features.base import Tensors, lowered
from keras_pubn.models.features.dates import date_numbers
from keras_pubn.scoring.scorer import Scorer
from keras_pubn.windows import for_tensorflow

_STRINGS = "serving_strings"
_NUMBER = r"[-+]?((\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[-+]?\d{1,3})?|inf(inity)?)"
_MISSING = "|".join(map(re.escape, MISSING_WORDS))


def version_folder(out: Path) -> Path:
    """`out` if its name is a version number, or else the next version inside it."""
    if not out.name.isdigit():
        versions = [int(path.name) for path in out.glob("*") if path.name.isdigit()]
        return out / str(max(versions, default=0) + 1)
    if out.exists():
        raise PUbNError(
            f"{out} already exists. Give the next version, or --out {out.parent} to have it chosen."
        )
    return out


def export(scorer: Scorer, folder: Path, notes: Sequence[str] = ()) -> None:
    """`notes` go into inputs.json, for whoever gets the model without its report."""
    signature, example = scorer.preprocessor.signature(), scorer.preprocessor.example()
    archive = keras.export.ExportArchive()
    archive.track(scorer)
    score = tf.function(scorer.call, input_signature=[signature], autograph=False)
    archive.add_endpoint("serving_default", lambda inputs: score(inputs), [signature])
    files = {
        "inputs.json": _describe(scorer) | {"notes": list(notes)},
        "example_request.json": {"instances": [example]},
    }
    if scorer.preprocessor.schema.kind != "images":
        strings = {n: tf.TensorSpec(spec.shape, tf.string, n) for n, spec in signature.items()}

        def from_strings(cells: Tensors) -> Tensors:
            inputs, unreadable = _parsed(scorer, cells)
            return {**score(inputs), "unreadable": unreadable}

        archive.add_endpoint(_STRINGS, from_strings, [strings])
        instance = {name: np.array(value).astype(str).tolist() for name, value in example.items()}
        files["example_strings.json"] = {"signature_name": _STRINGS, "instances": [instance]}
    with atomic(folder) as scratch:
        try:
            with contextlib.redirect_stdout(io.StringIO()), for_tensorflow(scratch) as place:
                archive.write_out(place)
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
        for name, content in files.items():
            write_json(scratch / name, content)


def _columns(scorer: Scorer) -> dict[str, Column]:
    """By the name of their input."""
    schema = scorer.preprocessor.schema
    return dict(zip(schema.input_names().values(), schema.columns, strict=True))


def _describe(scorer: Scorer) -> dict[str, Any]:
    columns, inputs = _columns(scorer), {}
    for name, spec in scorer.preprocessor.signature().items():
        about = {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
        if column := columns.get(name):
            about = {"column": column.heading, "type": column.type, **about}
            about |= {"send_as": column.sent_as} if column.sent_as else {}
        inputs[name] = about
    return {"version": 1, "threshold": scorer.calibration.threshold, "inputs": inputs}


def _parsed(scorer: Scorer, strings: Tensors) -> tuple[Tensors, tf.Tensor]:
    """A cell that is no number or date counts as missing. Each row's number of those comes too."""
    columns, inputs, schema = _columns(scorer), dict(strings), scorer.preprocessor.schema
    unreadable = tf.zeros(tf.shape(next(iter(strings.values())))[:1], "int64")
    for name, spec in scorer.preprocessor.signature().items():
        cells, column = tf.strings.strip(lowered(strings[name], schema.version)), columns.get(name)
        if spec.dtype == tf.float32:
            numbers = inputs[name] = _numbers(cells, column)
        elif column and column.type == "date":
            numbers = date_numbers(cells, column, schema.version > 1)[:, 0]
        else:
            continue
        unread = tf.math.is_nan(numbers) & ~tf.strings.regex_full_match(cells, _MISSING)
        unreadable += tf.math.count_nonzero(unread, list(range(1, spec.shape.rank)))
    return inputs, unreadable


def _numbers(cells: tf.Tensor, column: Column | None) -> tf.Tensor:
    bare, divisor = cells, 1.0
    if column and column.unit == "%":
        bare = tf.strings.regex_replace(cells, " ?%$", "")
        divisor = tf.where(bare == cells, 1.0, 100.0)
    valid = tf.strings.regex_full_match(bare, _NUMBER)
    numbers = tf.strings.to_number(tf.where(valid, bare, "0"), tf.float64)
    if column and column.log_scale:
        kept = tf.clip_by_value(tf.abs(numbers), 1 / KEPT_SIZE, KEPT_SIZE)
        numbers = tf.sign(numbers) * kept * (tf.abs(numbers) / kept) ** (1 / TAIL_ROOT)
    return tf.where(valid, tf.cast(numbers, "float32") / divisor, math.nan)
