"""A keras-tuner HyperModel for users who bring their own network and tuner."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import keras_tuner

from keras_pubn.config import NetworkConfig, check_searchable
from keras_pubn.data.splits import Fold
from keras_pubn.errors import PUbNError
from keras_pubn.groups import GROUP_NAMES, Groups
from keras_pubn.method.model import PUbNModel
from keras_pubn.method.risks import METHODS, Risk
from keras_pubn.models.neural.jobs import Job
from keras_pubn.models.neural.keras_fit import StockFit
from keras_pubn.models.neural.own_rows import OwnRows
from keras_pubn.progress import Progress
from keras_pubn.training.spaces import DEFAULTS, SIGMA_RATE, full_space
from keras_pubn.training.steps import MethodConfig, train_steps
from keras_pubn.training.tuners import declare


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
        method: a `Risk`, or any name but "pu_pn", whose two networks `pubn tune` searches.
        space: lists of values for "tau" or "eta", "gamma", "learning_rate" and
            "sigma_learning_rate", in place of the default ones.
    """

    OBJECTIVE = keras_tuner.Objective("val_selection_risk", "min")

    def __init__(
        self,
        network: Callable[[keras_tuner.HyperParameters], keras.Model],
        prior: float,
        rho: float = 0.0,
        method: str | Risk = "pubn",
        space: Mapping[str, list[float]] | None = None,
    ) -> None:
        super().__init__()
        self._method = METHODS.name_of(method)
        if method == "pu_pn" or not METHODS.knows(self._method):
            known = [name for name in METHODS if name != "pu_pn"]
            raise PUbNError(f"method is {method!r}. Choose from {known}; `pubn tune` has pu_pn.")
        risk = METHODS[self._method].own_risk() or Risk(self._method)
        self._network, self._risk = network, risk.with_values(prior=prior, rho=rho)
        for name, values in (space or {}).items():
            check_searchable(name, values)
            if name not in (*DEFAULTS, "eta"):
                raise PUbNError(f"Declare {name!r} with `hp` in your network function.")
        self._space = full_space(self._method, dict(space or {}), set())
        self._sigma_rates: Any = self._space.pop(SIGMA_RATE, [])
        self._first_steps: dict[str, PUbNModel] = {}

    def build(self, hp: keras_tuner.HyperParameters) -> PUbNModel:
        """Return a trial's classifier, compiled with Adam."""
        values = declare(hp, self._space)
        risk = self._risk.with_values(gamma=values.get("gamma", self._risk.gamma))
        model = self._compiled(hp, risk, values["learning_rate"])
        model.loads_eta = True  # It is known only once the trial's first step has trained.
        return model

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
        """Train every step of the method for one trial. `tuner.search` passes its arguments on.

        Args:
            hp, model: the trial's values, and what `build` returned for them.
            train, validation: each group's rows, by its name.
            sigma_epochs: the epochs of PUbN's first step.
            batch_sizes: as for `interleave`.
            options: for the classifier's `fit`, such as `epochs` and `callbacks`.

        Returns:
            The classifier's history.
        """
        values = declare(hp, self._space)
        rows = OwnRows([(n, part.get(n)) for part in (train, validation) for n in GROUP_NAMES])
        validated, risk = Groups(*rows.numbers[3:]), self._risk
        fold = Fold(Groups(*rows.numbers[:3]), validated, validated)
        course = MethodConfig(
            self._method, risk.prior, risk.rho, NetworkConfig(**values), [fold], rows.size, 0
        )
        for_sigma = [
            StockFit(rows, partial(self._first_step, hp, rate, sigma_epochs), batch_sizes)
            for rate in self._sigma_rates
        ]
        classifier = StockFit(rows, partial(_classifier, model, options), batch_sizes)
        train_steps(course, classifier, Progress(), for_sigma)
        return model.history

    def _compiled(self, hp: keras_tuner.HyperParameters, risk: Risk, rate: float) -> PUbNModel:
        model = PUbNModel(self._network(hp), risk)
        model.compile(keras.optimizers.Adam(rate))
        return model

    def _first_step(
        self, hp: keras_tuner.HyperParameters, rate: float, epochs: int, job: Job, streams: Any
    ) -> PUbNModel:
        """Train σ̂, unless an earlier trial has done so with the same network and rate."""
        own = {k: v for k, v in hp.values.items() if k not in self._space and "tuner/" not in k}
        key = json.dumps([own, rate, epochs], sort_keys=True)
        if key not in self._first_steps:
            model = self._compiled(hp, job.risk, rate)
            keep_best = keras.callbacks.EarlyStopping(
                self.OBJECTIVE.name, patience=epochs, mode="min", restore_best_weights=True
            )
            model.fit(**streams, epochs=epochs, callbacks=[keep_best], verbose=0)
            self._first_steps[key] = model
        return self._first_steps[key]


def _classifier(model: PUbNModel, options: dict[str, Any], job: Job, streams: Any) -> PUbNModel:
    model.use(job.risk)
    model.fit(**streams | options)
    return model
