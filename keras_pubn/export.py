"""A SavedModel that takes raw input, in TensorFlow Serving's versioned layout."""

import base64
import contextlib
import io
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_pubn.data.schema import Schema
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, write_json
from keras_pubn.scorer import Scorer

_EXAMPLE_CELLS = {
    "number": 0.0,
    "category": "",
    "boolean": "true",
    "date": "2024-01-31",
    "text": "some text",
}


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


def export(scorer: Scorer, folder: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(scorer)
    archive.add_endpoint("serving_default", scorer.call, [scorer.preprocessor.signature()])
    with atomic(folder) as scratch:
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                archive.write_out(str(scratch))
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
        write_json(
            scratch / "example_request.json", {"instances": [_example(scorer.preprocessor.schema)]}
        )


def _example(schema: Schema) -> dict[str, Any]:
    if schema.kind == "table":
        names = schema.input_names()
        return {names[column.name]: _EXAMPLE_CELLS[column.type] for column in schema.columns}
    if schema.kind == "array":
        return {"x": np.zeros(schema.shape).tolist()}
    encoded = io.BytesIO()
    Image.new("RGB", (16, 16), "gray").save(encoded, "PNG")
    return {"image_bytes": {"b64": base64.b64encode(encoded.getvalue()).decode()}}
