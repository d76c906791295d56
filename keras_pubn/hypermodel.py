"""A keras-tuner HyperModel for users who bring their own network and tuner."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import keras
import keras_tuner
import numpy as np
import tensorflow as tf

from keras_pubn.config import Range, check_searchable, ends_of
from keras_pubn.errors import PUbNError
from keras_pubn.methods import METHODS, Risk, choose_eta
from keras_pubn.model import PUbNModel
from keras_pubn.spaces import DEFAULTS, SIGMA_RATE, Space, full_space
from keras_pubn.streams import interleave, sigma_of


def declare(hp: keras_tuner.HyperParameters, space: Space) -> dict[str, Any]:
    """Register each setting with keras-tuner, and return the values of the current trial."""
    values = {}
    for name, span in space.items():
        if isinstance(span, Range):
            low, high = ends_of(name, span)
            kind = hp.Int if isinstance(low, int) else hp.Float
            values[name] = kind(name, low, high, sampling="log" if span.log else "linear")
        else:
            # keras-tuner wants one type, and in JSON 1 and 0.5 are of two.
            mixed = any(isinstance(value, float) for value in span)
            chosen = hp.Choice(name, [float(value) if mixed else value for value in span])
            values[name] = bool(chosen) if isinstance(span[0], bool) else chosen
    return values


class PUbNHyperModel(keras_tuner.HyperModel):
    """Searches a method's settings, and the network's own, with any keras-tuner tuner.

    Give the tuner `objective=PUbNHyperModel.OBJECTIVE`, and call
    `tuner.search(train, validation, epochs=...)`. Both map "positive", "unlabeled" and perhaps
    "negative" to what `interleave` takes. PUbN's first step is trained once for each network and
    rate, and its own validation loss picks its rate and its epoch.

    Args:
        network: a function from `hp` to a new, built network that returns one logit.
        prior: π.
        rho: ρ.
        method: any but "pu_pn", whose two networks `pubn tune` searches.
        space: lists of values for "tau" or "eta", "gamma", "learning_rate" and
            "sigma_learning_rate", in place of the default ones.
    """

    OBJECTIVE = keras_tuner.Objective("val_selection_risk", "min")

    def __init__(
        self,
        network: Callable[[keras_tuner.HyperParameters], keras.Model],
        prior: float,
        rho: float = 0.0,
        method: str = "pubn",
        space: Mapping[str, list[float]] | None = None,
    ) -> None:
        super().__init__()
        if method not in (known := [name for name in METHODS if name != "pu_pn"]):
            raise PUbNError(f"method is {method!r}. Choose from {known}; `pubn tune` has pu_pn.")
        self._network, self._risk = network, Risk(method, prior, rho)
        for name, values in (space or {}).items():
            check_searchable(name, values)
            if name not in (*DEFAULTS, "eta"):
                raise PUbNError(f"Declare {name!r} with `hp` in your network function.")
        self._space = full_space(method, dict(space or {}), set())
        self._sigma_rates: Any = self._space.pop(SIGMA_RATE, [])
        self._first_steps: dict[str, PUbNModel] = {}

    def build(self, hp: keras_tuner.HyperParameters) -> PUbNModel:
        values = declare(hp, self._space)
        risk = replace(self._risk, gamma=values.get("gamma", self._risk.gamma))
        return self._compiled(hp, risk, values["learning_rate"])

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: PUbNModel,
        train: Mapping[str, Any],
        validation: Mapping[str, Any],
        *,
        sigma_epochs: int = 20,
        batch_sizes: Mapping[str, int] | None = None,
        **options: Any,
    ) -> keras.callbacks.History:
        def streams(sigma: Any = None, validation_sigma: Any = None) -> dict[str, tf.data.Dataset]:
            return {
                "x": interleave(**train, batch_sizes=batch_sizes, sigma=sigma),
                "validation_data": interleave(**validation, sigma=validation_sigma, training=False),
            }

        if model.risk.name != "pubn":
            return model.fit(**streams(), shuffle=False, **options)
        first = self._first_step(hp, streams(), sigma_epochs)
        sigma = {name: sigma_of(first, rows) for name, rows in train.items() if rows is not None}
        values, risk = declare(hp, self._space), model.risk
        eta = values.get("eta") or choose_eta(
            sigma["unlabeled"], values["tau"], risk.prior, risk.rho
        )
        model._use(replace(risk, eta=eta))
        return model.fit(**streams(sigma, first), shuffle=False, **options)

    def _compiled(self, hp: keras_tuner.HyperParameters, risk: Risk, rate: float) -> PUbNModel:
        model = PUbNModel(self._network(hp), risk)
        model.compile(keras.optimizers.Adam(rate))
        return model

    def _first_step(
        self, hp: keras_tuner.HyperParameters, streams: dict[str, tf.data.Dataset], epochs: int
    ) -> PUbNModel:
        own = {k: v for k, v in hp.values.items() if k not in self._space and "tuner/" not in k}
        key = json.dumps([own, epochs], sort_keys=True)

        def trained(rate: float) -> tuple[float, PUbNModel]:
            model = self._compiled(hp, replace(self._risk, name="sigma"), rate)
            keep_best = keras.callbacks.EarlyStopping(
                self.OBJECTIVE.name, patience=epochs, mode="min", restore_best_weights=True
            )
            model.fit(**streams, epochs=epochs, callbacks=[keep_best], shuffle=False, verbose=0)
            return float(np.nan_to_num(keep_best.best, nan=np.inf)), model

        if key not in self._first_steps:
            self._first_steps[key] = min(map(trained, self._sigma_rates), key=lambda t: t[0])[1]
        return self._first_steps[key]
