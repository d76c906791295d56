"""The finished model: raw input in, a probability and a prediction out."""

import json
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy.special import logit

import keras_pubn.models.features.kinds  # registers the classes that a saved model names
import keras_pubn.models.layers
import keras_pubn.models.neural.layers  # noqa: F401
from keras_pubn.data.store import Features
from keras_pubn.errors import PUbNError
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.models.features.base import Preprocessor, Tensors, traced
from keras_pubn.scoring.frames import TakesFrames


@keras.saving.register_keras_serializable("keras_pubn")
class Scorer(TakesFrames):
    """A weighted sum of the networks' logit and those of the `rankers`, calibrated.

    `networks` holds `voters` networks for each member in turn, and their logit is the mean over
    members of each member's lowest. `sigma_networks` do not vote. `blend` is a constant, the
    networks' weight, and then each ranker's.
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

    def raw_logits(self, features: Features) -> np.ndarray:
        graph: Callable[..., Any] = self.__dict__.setdefault("_function", traced(self._raw_logits))
        logits = graph(tf.nest.map_structure(tf.constant, features)).numpy()
        if np.isnan(logits).any():
            raise PUbNError(
                "The network returned NaN. If it is your own, fill the gaps in its input."
            )
        return logits

    def get_config(self) -> dict[str, Any]:
        layers = {
            name: getattr(self, name)
            for name in ("preprocessor", "networks", "sigma_networks", "rankers")
        }
        saved = keras.saving.serialize_keras_object(layers)
        plain = {"voters": self.voters, "blend": list(self.blend)}
        return {**saved, **plain, "calibration": asdict(self.calibration)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        loaded = {
            name: keras.saving.deserialize_keras_object(value) for name, value in config.items()
        }
        return cls(**{**loaded, "calibration": Calibration(**config["calibration"])})


def load_scorer(path: Path) -> Scorer:
    """Load in Keras's safe mode, which refuses stored code."""
    if not zipfile.is_zipfile(path):
        state = "is cut short or damaged" if Path(path).exists() else "is missing"
        raise PUbNError(f"{path} {state}. Copy the run again, or retrain.")
    try:
        scorer = keras.saving.load_model(path, compile=False, safe_mode=True)
    except PUbNError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        KeyError,
        zipfile.BadZipFile,
        json.JSONDecodeError,
    ) as error:
        reason = str(error).strip().splitlines()[-1][-300:]
        raise PUbNError(
            f"{path} cannot be loaded ({reason}). Copy the run again, or retrain."
        ) from error
    if not isinstance(scorer, Scorer):
        raise PUbNError(f"{path} is not a model that `pubn train` wrote.")
    return scorer
