"""Spaces and oracles in keras-tuner's terms."""

from typing import Any

import keras_tuner
from keras_tuner import oracles

from keras_pubn.config import Config, Range, Search, ends_of
from keras_pubn.pipeline.spaces import Space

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
    plan = config.search or Search()
    hp = keras_tuner.HyperParameters()
    declare(hp, space)
    options = {
        "hyperparameters": hp,
        "seed": config.seed % 2**30 + 1,  # keras-tuner takes 0 for no seed
    }
    if plan.tuner == "grid":
        return oracles.GridSearchOracle(OBJECTIVE, plan.max_trials, **options)
    if plan.tuner == "hyperband":
        oracle = oracles.HyperbandOracle(OBJECTIVE, max_epochs=config.epochs, **options)
        oracle.max_trials = plan.max_trials
        return oracle
    random = plan.tuner == "random"
    kind = oracles.RandomSearchOracle if random else oracles.BayesianOptimizationOracle
    return kind(OBJECTIVE, plan.max_trials or _DEFAULT_TRIALS, **options)
