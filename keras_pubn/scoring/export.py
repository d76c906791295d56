"""Writing a SavedModel that takes raw input, and loading it again for `pubn serve`.

It has two signatures. `serving_default` takes numbers as float32. `serving_strings` takes every
input as text, since JSON cannot send NaN, and also counts each row's `unreadable` cells.
"""

import contextlib
import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_pubn.data.notation import KEPT_SIZE, MISSING_WORDS, TAIL_ROOT, corrupt_image
from keras_pubn.data.schema import CHUNK_ROWS, Batch, Column
from keras_pubn.errors import PUbNError, listing
from keras_pubn.files import atomic, write_json
from keras_pubn.models.features.base import Preprocessor, Tensors, as_tensor
from keras_pubn.models.features.numbers import parse_dates
from keras_pubn.models.features.table import TableFeatures
from keras_pubn.models.features.text import lowered
from keras_pubn.scoring.rows import split
from keras_pubn.scoring.scorer import Scorer
from keras_pubn.windows import for_tensorflow, temporary_folder

_STRINGS = "serving_strings"
_NUMBER = r"[-+]?((\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[-+]?\d{1,3})?|inf(inity)?)"
_MISSING = "|".join(map(re.escape, MISSING_WORDS))
_HEAVY_ROWS = 32  # images, or an encoder's texts, in one call


def export(scorer: Scorer, out: Path, notes: Sequence[str] = ()) -> Path:
    """Write the SavedModel, inputs.json and example requests, and return their folder.

    Args:
        out: a new folder named by its version number, as TensorFlow Serving expects, or the
            folder in which to take the next free number.
        notes: go into inputs.json, for whoever gets the model without its report.
    """
    if not out.name.isdigit():
        versions = [int(path.name) for path in out.glob("*") if path.name.isdigit()]
        out /= str(max(versions, default=0) + 1)
    elif out.exists():
        raise PUbNError(
            f"{out} already exists. Give the next version, or --out {out.parent} to have it chosen."
        )
    signature, example = scorer.preprocessor.signature(), scorer.preprocessor.example()
    archive = keras.export.ExportArchive()
    archive.track(scorer)
    score = tf.function(scorer.call, input_signature=[signature], autograph=False)
    archive.add_endpoint("serving_default", lambda inputs: score(inputs), [signature])
    inputs = _describe_inputs(scorer.preprocessor)
    about = {"version": 1, "threshold": scorer.calibration.threshold, "inputs": inputs}
    files = {
        "inputs.json": about | {"notes": list(notes)},
        "example_request.json": {"instances": [example]},
    }
    if scorer.preprocessor.schema.kind != "images":
        strings = {n: tf.TensorSpec(spec.shape, tf.string, n) for n, spec in signature.items()}

        def from_strings(cells: Tensors) -> Tensors:
            inputs, unreadable = _parse_strings(scorer.preprocessor, cells)
            return {**score(inputs), "unreadable": unreadable}

        archive.add_endpoint(_STRINGS, from_strings, [strings])
        instance = {name: np.array(value).astype(str).tolist() for name, value in example.items()}
        files["example_strings.json"] = {"signature_name": _STRINGS, "instances": [instance]}
    with atomic(out) as scratch:
        try:
            with contextlib.redirect_stdout(io.StringIO()), for_tensorflow(scratch) as place:
                archive.write_out(place)
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
        for name, content in files.items():
            write_json(scratch / name, content)
    return out


def _describe_inputs(preprocessor: Preprocessor) -> dict[str, Any]:
    schema, inputs = preprocessor.schema, {}
    columns = dict(zip(schema.input_names().values(), schema.columns, strict=True))
    for name, spec in preprocessor.signature().items():
        about = {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
        if column := columns.get(name):
            about = {"column": column.heading, "type": column.type, **about}
            about |= {"send_as": column.sent_as} if column.sent_as else {}
        inputs[name] = about
    return inputs


def _parse_strings(preprocessor: Preprocessor, strings: Tensors) -> tuple[Tensors, tf.Tensor]:
    """Return the inputs of `serving_default`, and each row's count of unreadable cells."""
    schema, inputs = preprocessor.schema, dict(strings)
    input_names = schema.input_names() or {"x": "x"}
    groups = [[Column(name="x", type="number")]]
    if isinstance(preprocessor, TableFeatures):
        groups = [g for g in preprocessor.groups.values() if g[0].type in ("number", "date")]
    unreadable = tf.zeros(tf.shape(next(iter(strings.values())))[:1], "int64")
    for group in groups:
        names = [input_names[column.name] for column in group]
        cells = tf.stack([strings[name] for name in names], axis=1)
        cells = tf.strings.strip(lowered(cells, schema.version))
        if group[0].type == "number":
            numbers = _parse_numbers(cells, group[0])
            inputs.update(zip(names, tf.unstack(numbers, axis=1), strict=True))
        else:
            parsed = parse_dates(tf.reshape(cells, [-1]), group[0], schema.version > 1)
            numbers = tf.reshape(parsed[:, 0], [-1, len(names)])
        unread = tf.math.is_nan(numbers) & ~tf.strings.regex_full_match(cells, _MISSING)
        unreadable += tf.math.count_nonzero(unread, list(range(1, cells.shape.rank)))
    return inputs, unreadable


def _parse_numbers(cells: tf.Tensor, column: Column) -> tf.Tensor:
    bare, divisor = cells, 1.0
    if column.unit == "%":
        bare = tf.strings.regex_replace(cells, " ?%$", "")
        divisor = tf.where(bare == cells, 1.0, 100.0)
    valid = tf.strings.regex_full_match(bare, _NUMBER)
    numbers = tf.strings.to_number(tf.where(valid, bare, "0"), tf.float64)
    if column.log_scale:  # as in `notation.on_log_scale`
        kept = tf.clip_by_value(tf.abs(numbers), 1 / KEPT_SIZE, KEPT_SIZE)
        numbers = tf.sign(numbers) * kept * (tf.abs(numbers) / kept) ** (1 / TAIL_ROOT)
    return tf.where(valid, tf.cast(numbers, "float32") / divisor, math.nan)


class LoadedExport:
    """A model that was exported and loaded again, so that what is served is what `export` writes.

    Attributes:
        example: one valid instance.
        signature_defs: the signatures, as TensorFlow Serving's metadata call describes them.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.schema, self.example = scorer.preprocessor.schema, scorer.preprocessor.example()
        is_heavy = self.schema.kind == "images" or "encoder" in scorer.preprocessor.parts
        self._rows = _HEAVY_ROWS if is_heavy else CHUNK_ROWS
        self._names = self.schema.input_names()
        with temporary_folder() as scratch:
            folder = export(scorer, Path(scratch, "1"))
            self._model = tf.saved_model.load(str(folder))
            saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        style = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
        definitions = saved.meta_graphs[0].signature_def
        self.signature_defs = {name: MessageToDict(d, **style) for name, d in definitions.items()}

    def inputs(self, signature: str) -> dict[str, tf.TensorSpec]:
        """Describe what a signature takes."""
        return self._function(signature).structured_input_signature[1]

    def outputs(self, signature: str) -> list[str]:
        """Name what a signature returns."""
        return sorted(self._function(signature).structured_outputs)

    def predict(self, batches: Iterable[Batch], signature: str) -> list[dict[str, Any]]:
        """Return each row's outputs by name, as plain numbers."""
        parts = split(batches, self.schema, self._rows)
        return [row for batch in parts for row in self._call(batch, signature)]

    def _function(self, signature: str) -> Any:
        if signature not in (known := self._model.signatures):
            raise PUbNError(f"The model has no signature {signature!r}. Send {listing(known)}.")
        return known[signature]

    def _call(self, batch: Batch, signature: str) -> list[dict[str, Any]]:
        inputs = {self._names.get(n, n): as_tensor(rows) for n, rows in batch.inputs.items()}
        try:
            outputs = self._function(signature)(**inputs)
        except tf.errors.InvalidArgumentError:
            if self.schema.kind != "images":
                raise
            if len(batch) == 1:
                raise corrupt_image(f"instances, row {batch.ids[0]}") from None
            # One at a time, to find the image that is to blame.
            return [self._call(row, signature)[0] for row in split([batch], self.schema, 1)]
        columns = {name: values.numpy().tolist() for name, values in outputs.items()}
        if (failed := np.isnan(columns["probability"])).any():
            row = batch.ids[failed][0]
            raise PUbNError(f"instances, row {row}: the network returned NaN. Fill its gaps.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
