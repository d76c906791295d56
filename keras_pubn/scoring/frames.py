"""Letting the saved Keras model take a DataFrame."""

from typing import Any

import keras
import pandas as pd
import tensorflow as tf

from keras_pubn.data.notation import name_key, on_log_scale, tidy
from keras_pubn.data.schema import Column
from keras_pubn.errors import PUbNError, listing
from keras_pubn.scoring.cells import as_typed


class TakesFrames(keras.Model):
    """A model with a `preprocessor`, which also takes a frame with the user's column names."""

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(self._as_tensors(inputs), *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._as_tensors(x), *args, **kwargs)

    def _as_tensors(self, frame: Any) -> Any:
        if not hasattr(frame, "columns"):
            return frame
        frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
        schema = self.preprocessor.schema
        if schema.kind != "table":
            return {"x": tf.constant(frame.to_numpy("float32"))}
        found = {name_key(str(name)): cells for name, cells in frame.items()}
        if missing := [c.name for c in schema.columns if name_key(c.name) not in found]:
            raise PUbNError(f"The frame lacks the column(s) {listing(missing, 20)}. Add them.")
        names = schema.input_names()
        return {names[c.name]: _tensor(found[name_key(c.name)], c) for c in schema.columns}


def _tensor(cells: pd.Series, column: Column) -> tf.Tensor:
    if column.type != "number":
        return tf.constant(as_typed(cells).map(tidy).to_numpy(object), tf.string)
    try:
        numbers = pd.to_numeric(cells).to_numpy("float64", na_value=float("nan"))
    except (ValueError, TypeError) as error:
        raise PUbNError(
            f"Column {column.name!r} must hold plain numbers ({error}). To read cells as people "
            "type them, use PUbNClassifier.load(RUN)."
        ) from error
    return tf.constant((on_log_scale(numbers) if column.log_scale else numbers).astype("float32"))
