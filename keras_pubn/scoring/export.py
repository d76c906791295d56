"""A SavedModel that takes raw input, in TensorFlow Serving's versioned layout."""

import contextlib
import io
from pathlib import Path

import keras
import tensorflow as tf

from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, write_json
from keras_pubn.scoring.scorer import Scorer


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
        write_json(scratch / "example_request.json", {"instances": [scorer.preprocessor.example()]})
