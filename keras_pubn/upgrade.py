"""Bringing what earlier releases stored up to date, as it is opened.

No other module knows the old formats of runs, configs and pickles. Saved models need no upgrade,
since their layers go on scoring as they did, and a review upgrades its own files.
"""

import re
from numbers import Integral
from typing import Any

from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings, notice

FORMAT_VERSION = 4

Values = dict[str, Any]

# A run's saved config states every setting, so one that came later must not take a recipe's value.
_ALWAYS_SAVED = {"calibrate", "folds", "skip_zero_weights", "steps_per_epoch", "warm_start"}
_LATER_SETTINGS: Values = {"refine_growth": 2.0, "mixup": 0.0, "guided": False}
_DIGEST_NAMES = {
    "the number of (.*) rows": r"rows.\1",
    "the values of 'labels'": "labels",
    "the values of (.*)": r"column \1",
    "the (groups|times|IDs)": r"\1",
}


def check_format_version(version: Any, what: str) -> None:
    """Refuse a file of a later release. `what` names it in the message."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise PUbNError(
            f"{what} has format version {version}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}. Upgrade keras_pubn."
        )


def config(values: Values) -> Values:
    """Upgrade the values of a config file."""
    version = values.get("format_version", 2)  # Only a run's saved config has to state it.
    if version not in (1, 2, 3):
        return values
    defaults = _LATER_SETTINGS if values.keys() >= _ALWAYS_SAVED else {}
    defaults = defaults | ({"learner": "network"} if version == 1 else {})
    kept = {key: value for key, value in values.items() if key != "procedure"}
    return defaults | kept | {"format_version": FORMAT_VERSION}


def fingerprint(digests: Values) -> Values:
    """Upgrade a fingerprint of data. Up to format 2, its keys were English phrases."""

    def renamed(key: str) -> str:
        matches = ((re.fullmatch(old, key), new) for old, new in _DIGEST_NAMES.items())
        return next((match.expand(new) for match, new in matches if match), key)

    return {renamed(key): digest for key, digest in digests.items()}


def started(values: Values) -> tuple[Values, Findings]:
    """Return the fingerprint in started.json, and a note if the run's checkpoints are unusable.

    Format 1 had other folds and features. Formats 2 and 3 estimated π and ρ in another way, and
    so also scored trials in another way. Cells may be read differently since then, so the
    fingerprint of such a run is cut down to its labels.
    """
    old, data = values["config"], fingerprint(values["data"])
    priors_given = old["prior"] and (old["rho"] is not None or not data["rows.negative"])
    still_fits = old.get("procedure", 1) > 1 and priors_given and not old["search"]
    if old["format_version"] >= FORMAT_VERSION or still_fits:
        return data, ()
    message = (
        "An earlier release started this run, and its checkpoints do not fit today's training. "
        "The run keeps its settings, and those steps start again."
    )
    labels = {key: data[key] for key in data if key.startswith(("rows.", "labels"))}
    return labels, (notice("trained_again", message),)


def finished(result: Values) -> tuple[Values, Findings]:
    """Return the fingerprint in result.json, and a note if it holds only the numbers of rows."""
    if "data" in result:
        return fingerprint(result["data"]), ()
    counts = {f"rows.{label}": count for label, count in result["counts"].items()}
    message = "This run is of format 1, so only the numbers of rows could be compared."
    return counts, (notice("data_unchecked", message),)


def pickled(state: Values) -> Values:
    """Upgrade the attributes of a pickled `PUbNClassifier`."""
    state = {"learner": "network", "found": None, "_profile": None, **state}
    if state.get("settings"):
        state["settings"] = {k: v for k, v in state["settings"].items() if k != "procedure"}
    if "_scorer" not in state:
        return state
    state["result_"] = {"format_version": 1, **state["result_"]}
    reading = state["_reading"]
    state["_reading"] = type(reading)(**vars(reading))  # adds the keys that came later
    if not state.get("_trained_with"):  # Format 1 kept only the constructor's arguments.
        keys = ("method", "learner", "prior", "rho", "sampling", "threshold")
        state["_trained_with"] = {key: state[key] for key in keys} | (state["settings"] or {})
        if isinstance(state["random_state"], Integral):
            state["_trained_with"]["seed"] = state["random_state"]
    state["_trained_with"] = config(state["_trained_with"])
    return state
