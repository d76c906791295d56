"""What earlier releases stored, brought up to date as it is opened. Nothing else knows of them.

Saved models are the exception: their layers must score as they did. A review upgrades its own
files.
"""

import re
from typing import Any

FORMAT_VERSION = 4

Values = dict[str, Any]

# A run's own config states every setting, so one that came later must not take a recipe's value.
_OF_A_RUN = {"calibrate", "folds", "skip_zero_weights", "steps_per_epoch", "warm_start"}
_LATER_SETTINGS: Values = {"refine_growth": 2.0, "mixup": 0.0, "guided": False}
_DIGEST_NAMES = {
    "the number of (.*) rows": r"rows.\1",
    "the values of 'labels'": "labels",
    "the values of (.*)": r"column \1",
    "the (groups|times|IDs)": r"\1",
}


def config(values: Values) -> Values:
    version = values.get("format_version", 2)  # Only a run's own config has to state it.
    if version not in (1, 2, 3):
        return values
    defaults = _LATER_SETTINGS if values.keys() >= _OF_A_RUN else {}
    defaults = defaults | ({"learner": "network"} if version == 1 else {})
    kept = {key: value for key, value in values.items() if key != "procedure"}
    return defaults | kept | {"format_version": FORMAT_VERSION}


def fingerprint(digests: Values) -> Values:
    """Up to format 2, its keys were English phrases."""

    def renamed(key: str) -> str:
        matches = ((re.fullmatch(old, key), new) for old, new in _DIGEST_NAMES.items())
        return next((match.expand(new) for match, new in matches if match), key)

    return {renamed(key): digest for key, digest in digests.items()}


def started(values: Values) -> Values:
    """An interrupted run's started.json. It is `stale` if its checkpoints no longer fit it.

    Format 1 had other folds and features. Formats 2 and 3 estimated π and ρ, and so scored
    trials, otherwise.
    """
    old, data = values["config"], fingerprint(values["data"])
    if old["format_version"] >= FORMAT_VERSION:
        return {**values, "stale": False}
    shares_given = old["prior"] and (old["rho"] is not None or not data["rows.negative"])
    stale = old.get("procedure", 1) == 1 or not shares_given or bool(old["search"])
    if stale:  # The cells may be read otherwise now, so only the labels can be compared.
        data = {key: data[key] for key in data if key.startswith(("rows.", "labels"))}
    return {"config": config(old), "data": data, "stale": stale}


def pickled(state: Values) -> Values:
    """The attributes of a pickled `PUbNClassifier`."""
    state = {"learner": "network", "found": None, **state}
    if state.get("settings"):
        state["settings"] = {k: v for k, v in state["settings"].items() if k != "procedure"}
    if state.get("_trained_with"):
        state["_trained_with"] = config(state["_trained_with"])
    if "result_" in state:
        state["result_"] = {"format_version": 1, **state["result_"]}
    return state
