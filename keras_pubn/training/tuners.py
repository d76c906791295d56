"""Spaces and oracles in keras-tuner's terms."""

import math
from typing import Any

import keras_tuner
from keras_tuner import oracles

from keras_pubn.config import Config, Range, SearchConfig, ends_of
from keras_pubn.training.spaces import Space

OBJECTIVE = keras_tuner.Objective("validation_risk", "min")
_DEFAULT_TRIALS = 20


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


def make_oracle(config: Config, space: Space) -> keras_tuner.Oracle:
    """Make the oracle that proposes the trials of `config.search`."""
    search = config.search or SearchConfig()
    hp = keras_tuner.HyperParameters()
    declare(hp, space)
    options = {
        "hyperparameters": hp,
        "seed": config.seed % 2**30 + 1,  # keras-tuner takes 0 for no seed
    }
    if search.tuner == "grid":
        return oracles.GridSearchOracle(OBJECTIVE, search.max_trials, **options)
    if search.tuner == "hyperband":
        return _Hyperband(config.epochs, search.max_trials, **options)
    random = search.tuner == "random"
    kind = oracles.RandomSearchOracle if random else oracles.BayesianOptimizationOracle
    return kind(OBJECTIVE, search.max_trials or _DEFAULT_TRIALS, **options)


class _Hyperband(oracles.HyperbandOracle):
    """Narrows a bracket to what the space and `max_trials` allow, so that it reaches its end.

    keras-tuner's stops for good when it cannot fill a first round, having promoted nothing. The
    methods here are private there; tests/training/test_tuners.py fails if they change.
    """

    def __init__(self, epochs: int, max_trials: int | None, **options: Any) -> None:
        super().__init__(OBJECTIVE, max_epochs=epochs, **options)
        self._max_collisions = 1000  # Its 20 draws often miss a small space's last setting.
        self._widths: dict[int, int] = {}  # the trials in each bracket's first round
        left = max_trials or math.inf
        for bracket in reversed(range(self._get_num_brackets())):
            self._widths[bracket] = super()._get_size(bracket, 0)
            while self._trials_in(bracket) > left:
                self._widths[bracket] -= 1
            left -= self._trials_in(bracket)

    def _trials_in(self, bracket: int) -> int:
        return sum(self._get_size(bracket, number) for number in range(bracket + 1))

    def _get_size(self, bracket_num: int, round_num: int) -> int:
        return math.ceil(self._widths[bracket_num] / self.factor**round_num)

    def _random_trial(self, trial_id: str, bracket: dict[str, Any]) -> dict[str, Any]:
        number, drawn = bracket["bracket_num"], len(bracket["rounds"][0])
        if drawn < self._widths[number]:
            proposal = super()._random_trial(trial_id, bracket)
            if proposal["status"] == "RUNNING":
                return proposal
        self._widths[number] = drawn
        return self.populate_space(trial_id)
