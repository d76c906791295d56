"""Turning the flags of `train`, `tune`, `compare` and `inspect` into a config.

Values come from three places, and a later one overrides an earlier one: a base config (from
--config, from the run of --from, or the demo's), the other flags, and --set.
"""

from pathlib import Path
from typing import Any, NamedTuple

from keras_pubn.cli.flags import Flags, json_or_text, pairs
from keras_pubn.config import RECIPE_KEYS, Config, Data, make_config, read_config
from keras_pubn.errors import PUbNError
from keras_pubn.files import real_path
from keras_pubn.findings import Findings, notice
from keras_pubn.runs.folder import Run

_DEMO = "digits.json"
_SOURCE_KEYS = ("input", "unlabeled_data", "positives", "dataset")
# These change how a named data set is sampled, and so they may be meant for the demo.
_SAMPLING_KEYS = {"positive_classes", "negative_weights", "cut", "test_on"}
_SAMPLING_KEYS |= {"positive_count", "negative_count", "unlabeled_count"}
# The base config's value of each key no longer holds once a flag sets one of these others.
_OUTDATED_BY = {
    "prior": {"found", "dataset", "positive_classes"},
    "found": {"prior"},
    "rho": {"dataset", "negative_weights"},
}
_SETTINGS_REOPENED = notice(
    "settings_reopened",
    "The recipe, encoder or method differs from the saved config's, so its training settings are "
    "chosen afresh. Give any that you want to keep with --set.",
)


class Configured(NamedTuple):
    config: Config
    name: str  # for a new folder in runs/
    findings: Findings


def configure(flags: Flags, searches: bool = False) -> Configured:
    """Build and check the config that `flags` describe. It has a search only if `searches`."""
    flags = dict(flags)
    settings = {k: json_or_text(v) for k, v in pairs("--set", flags.pop("set", [])).items()}
    types = pairs("--type", flags.pop("type", []))
    search = {key: flags.pop(key) for key in ("tuner", "max_trials") if key in flags}
    file, earlier_run = flags.pop("config", None), flags.pop("from", None)
    if earlier_run and file:
        raise PUbNError("--from takes the run's own config. Leave out --config, or use --set.")
    given = flags | settings | ({"types": types} if types else {})
    source = next((given[key] for key in _SOURCE_KEYS if given.get(key)), "")
    source = str(source[0] if isinstance(source, list) else source)
    if not (file or source or earlier_run):
        _refuse_data_flags(given)
        file = _DEMO

    base = read_config(file) if file else {}
    if earlier_run:
        base = _config_with_review(Run.finished(earlier_run))
    given_keys = {key.partition(".")[0] for key in given}
    outdated = {key for key, others in _OUTDATED_BY.items() if others & given_keys}
    outdated -= {key for key in base if base[key] is None}  # "Estimate it" holds for any data.
    if reopened := _recipe_is_outdated(base, given):
        outdated |= RECIPE_KEYS

    values = {key: value for key, value in base.items() if key not in outdated} | flags
    if types:
        values["types"] = {**values.get("types", {}), **types}
    for key, value in settings.items():
        _assign(values, key.split("."), value)
    own_search = values.get("search") or {}
    values["search"] = own_search | search if searches and isinstance(own_search, dict) else None

    name = real_path(Path(source or file or earlier_run or "")).name.partition(".")[0] or "run"
    findings = (_SETTINGS_REOPENED,) if reopened else ()
    return Configured(make_config(values, file or "config"), name, findings)


def _config_with_review(run: Run) -> dict[str, Any]:
    """Return a run's config with the files and answers of its review, wherever that is now."""
    from keras_pubn.review import handover

    config = read_config(str(run.folder / "config.json"))
    if not (run.folder / "review").is_dir():
        return config
    store = handover.live(handover.open_store(run))
    review = {"answers": str(store.path_in(store.run)), "recall": None, "stop": None}
    return config | store.sources.files | review


def _refuse_data_flags(given: dict[str, Any]) -> None:
    """Do not run the demo for a user who describes their own data but has not named it."""
    data_keys = Data.model_fields.keys() - _SAMPLING_KEYS
    key = next((key for key in given if key.partition(".")[0] in data_keys), None)
    if key is None:
        return
    flag = "--type" if key == "types" else "--" + key.replace("_", "-")
    swallowed = [name for name in given.get("ignore", []) if Path(str(name)).exists()]
    cause = f" --ignore took {swallowed[-1]!r} for a column's name." if swallowed else ""
    raise PUbNError(
        f"{flag} is given, but no data is named.{cause} Put the file or folder first, before the "
        f"flags. For the demo, add --config {_DEMO}."
    )


def _recipe_is_outdated(base: dict[str, Any], given: dict[str, Any]) -> bool:
    """Whether `base` is a run's saved config, whose recipe would now fill in other settings."""
    deciding = ["recipe", "encoder", *(["method"] if base.get("recipe") == "paper" else [])]
    changed = any(key in given and given[key] != base.get(key) for key in deciding)
    return changed and base.keys() >= RECIPE_KEYS


def _assign(values: dict[str, Any], path: list[str], value: Any) -> None:
    """Set a nested key, such as search.space.tau."""
    for parent in path[:-1]:
        if not isinstance(values.get(parent), dict):
            values[parent] = {}
        values = values[parent]
    values[path[-1]] = value
