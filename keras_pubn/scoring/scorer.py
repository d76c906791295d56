"""The saved model, model.keras: raw input in, a probability and a prediction out.

Importing this module registers every layer that such a file names, so that
`keras.saving.load_model` can open it.
"""

import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import logit

import keras_pubn.models.features.kinds  # registers the classes that a saved model names
import keras_pubn.models.layers
import keras_pubn.models.neural.layers  # noqa: F401
from keras_pubn.data.notation import name_key, on_log_scale, tidy
from keras_pubn.data.schema import Column
from keras_pubn.data.store import Features
from keras_pubn.errors import PUbNError, listing
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.models.features.base import Preprocessor, Tensors, traced
from keras_pubn.scoring.cells import as_typed


@keras.saving.register_keras_serializable("keras_pubn")
class Scorer(keras.Model):
    """A preprocessor, a weighted sum of several models' logits, and a calibration.

    Call it, or its `predict`, on the inputs of `preprocessor.signature()`, or on a DataFrame with
    the training table's column names and plain numbers. It returns `probability` and `prediction`.

    Args:
        preprocessor: turns raw input into features.
        networks: `voters` networks for each member of the ensemble in turn. Their logit is the
            mean over the members of each member's lowest.
        voters: how many networks each member has.
        sigma_networks: the networks of PUbN's first step, which are kept but do not score.
        calibration: turns the sum of logits into a probability and a prediction.
        rankers: the layers of the other models, such as trees.
        blend: the sum's constant, the networks' weight, and then each ranker's.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        networks: list[keras.Model],
        voters: int,
        sigma_networks: list[keras.Model],
        calibration: Calibration,
        rankers: Sequence[keras.Layer] = (),
        blend: Sequence[float] = (0.0, 1.0),
    ) -> None:
        super().__init__(name="scorer", dtype="float32")
        self.preprocessor = preprocessor
        self.networks, self.voters, self.sigma_networks = networks, voters, sigma_networks
        self.calibration = calibration
        self.rankers, self.blend = list(rankers), tuple(blend)
        self.built = True

    def _raw_logits(self, features: Tensors) -> tf.Tensor:
        parts = zip([self._network_logits, *self.rankers], self.blend[1:], strict=True)
        return self.blend[0] + tf.add_n([w * part(features) for part, w in parts if w])

    def _network_logits(self, features: Tensors) -> tf.Tensor:
        logits = tf.stack([tf.reshape(network(features), [-1]) for network in self.networks], 1)
        by_member = tf.reshape(logits, [-1, len(self.networks) // self.voters, self.voters])
        return tf.reduce_mean(tf.reduce_min(by_member, axis=2), axis=1)

    def call(self, inputs: Tensors) -> Tensors:
        raw = self._raw_logits(self.preprocessor.served(inputs))
        logits = self.calibration.slope * raw + self.calibration.shift
        flagged = logits >= float(logit(self.calibration.threshold))
        return {"probability": tf.sigmoid(logits), "prediction": tf.cast(flagged, "int64")}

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

    @cached_property
    def _traced_logits(self) -> Callable[[Tensors], tf.Tensor]:
        return traced(self._raw_logits)

    def raw_logits(self, features: Features) -> np.ndarray:
        """Return the logits before calibration, given the preprocessor's features."""
        logits = self._traced_logits({n: tf.constant(rows) for n, rows in features.items()}).numpy()
        if np.isnan(logits).any():
            raise PUbNError(
                "The network returned NaN. If it is your own, fill the gaps in its input."
            )
        return logits

    def get_config(self) -> dict[str, Any]:
        names = ("preprocessor", "networks", "sigma_networks", "rankers")
        saved = keras.saving.serialize_keras_object({name: getattr(self, name) for name in names})
        plain = {"voters": self.voters, "blend": list(self.blend)}
        return {**saved, **plain, "calibration": asdict(self.calibration)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        loaded = {name: keras.saving.deserialize_keras_object(v) for name, v in config.items()}
        return cls(**{**loaded, "calibration": Calibration(**config["calibration"])})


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


def load_scorer(path: Path) -> Scorer:
    """Load a model.keras in Keras's safe mode, which refuses stored code."""
    mend = "Copy the run again, or retrain."
    if not zipfile.is_zipfile(path):
        state = "is cut short or damaged" if Path(path).exists() else "is missing"
        raise PUbNError(f"{path} {state}. {mend}")
    try:
        scorer = keras.saving.load_model(path, compile=False, safe_mode=True)
    except PUbNError:
        raise
    except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        if unknown := re.search(r"Could not locate class '(\w+)'", str(error)):
            raise PUbNError(
                f"{path} cannot be loaded, since it names {unknown[1]!r}. If that is a layer of "
                "your own, import it in Python, and then open the run with PUbNClassifier.load."
            ) from error
        reason = str(error).strip().splitlines()[-1][-300:]
        raise PUbNError(f"{path} cannot be loaded ({reason}). {mend}") from error
    if not isinstance(scorer, Scorer):
        raise PUbNError(f"{path} is not a model that `pubn train` wrote.")
    return scorer
