"""What a search varies."""

from typing import Any

from keras_pubn.config import Config, Range, SearchConfig
from keras_pubn.errors import PUbNError
from keras_pubn.method.risks import METHODS

Space = dict[str, list[Any] | Range]

SIGMA_RATE = "sigma_learning_rate"
DEFAULTS: dict[str, list[Any]] = {
    "tau": [0.5, 0.7, 0.9],
    "gamma": [0.1, 0.3, 0.5, 0.7, 0.9],
    "learning_rate": [1e-3, 3e-3, 1e-2],
    SIGMA_RATE: [1e-3, 3e-3, 1e-2],
}
# For trees and linear models: its setting, the values to try alone, and those to try in a blend.
QUICK = {
    "trees": ("leaf_scale", [0.5, 1.0, 2.0, 4.0], [1.0, 3.0]),
    "linear": ("penalty_scale", [0.1, 0.3, 1.0, 3.0, 10.0], [0.3, 1.0]),
}


def full_space(method: str, wanted: Space, fixed: set[str]) -> Space:
    """Add to `wanted` the default values of the method's main settings that are not `fixed`."""
    tunes = METHODS[method].tunes
    used = {*tunes, *(["eta"] if "tau" in tunes else [])}
    if idle := sorted(wanted.keys() & {*DEFAULTS, "eta"} - used):
        raise PUbNError(f"{method} does not use {idle}. Remove them from the search's space.")
    if "eta" in fixed | wanted.keys():
        if "tau" in wanted:
            raise PUbNError("tau only serves to choose eta. Search or give one of them, not both.")
        fixed = fixed | {"tau"}
    return {**{name: DEFAULTS[name] for name in tunes if name not in fixed}, **wanted}


def with_full_space(config: Config, search: SearchConfig) -> Config:
    """Return `config` with that search, whose space is checked and completed."""
    given = {name for name, value in config.given().items() if value is not None}
    # A finished run's config fixes everything, and whoever tunes it means the usual search.
    space = full_space(config.method, search.space, given)
    space = space or full_space(config.method, {}, given & {"eta"})
    if config.learner in QUICK:
        name, values, _ = QUICK[config.learner]
        if idle := sorted(search.space.keys() - {name}):
            raise PUbNError(f"--learner {config.learner} does not use {idle}. Search {name}.")
        space = search.space or {name: values}
    elif config.learner == "auto" and not search.space:
        space |= {name: values for name, _, values in QUICK.values() if name not in given}
    if search.tuner == "hyperband" and "epochs" in space:
        raise PUbNError("Hyperband sets each trial's epochs. Remove epochs from search.space.")
    search = search.model_copy(update={"space": space})
    return config.replace(search=search.model_dump(), common_holdout=True)


def for_learner(space: Space, learner: str) -> Space:
    """Drop the settings of learners that this input or method leaves out."""
    idle = {name for family, (name, *_) in QUICK.items() if learner not in ("auto", family)}
    return {name: values for name, values in space.items() if name not in idle}
