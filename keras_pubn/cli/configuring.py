"""From the flags of `train`, `tune` and `inspect` to a config."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_pubn.cli.flags import Flags, json_or_text, pairs
from keras_pubn.config import RECIPE_KEYS, Config, Data, make_config, read_config
from keras_pubn.errors import PUbNError
from keras_pubn.files import real_path
from keras_pubn.findings import Findings, notice
from keras_pubn.runs.folder import Run

_SOURCES = ("input", "unlabeled_data", "positives", "dataset")
_DEMO = "digits.json"
# These change how a named data set is drawn, and so they may be meant for the demo.
_DRAW_KEYS = {"positive_classes", "negative_weights", "cut", "test_on"} | {
    f"{label}_count" for label in ("positive", "negative", "unlabeled")
}
# A config's π and ρ hold only for its own classes.
_SHARES_FOLLOW = {
    "prior": {"dataset", "positive_classes"},
    "rho": {"dataset", "negative_weights"},
}


@dataclass(frozen=True)
class Configured:
    config: Config
    name: str  # for its run
    findings: Findings


def configure(flags: Flags, searches: bool = False) -> Configured:
    flags = dict(flags)
    settings = {k: json_or_text(v) for k, v in pairs("--set", flags.pop("set", [])).items()}
    types = pairs("--type", flags.pop("type", []))
    search = {key: flags.pop(key) for key in ("tuner", "max_trials") if key in flags}
    name, earlier = flags.pop("config", None), flags.pop("from", None)
    if earlier and name:
        raise PUbNError("--from takes the run's own config. Leave out --config, or use --set.")
    said = flags | settings | ({"types": types} if types else {})
    named = next((said[key] for key in _SOURCES if said.get(key)), "")
    data = str(named[0] if isinstance(named, list) else named)
    if not name and not data and not earlier:
        _refuse_the_demo(said)
        name = _DEMO
    saved = _with_answers(Run.finished(earlier)) if earlier else read_config(name) if name else {}
    values, findings = _reopened(saved, said)
    if said.keys() & {"prior", "found"}:  # Either replaces both.
        values = {key: value for key, value in values.items() if key not in ("prior", "found")}
    for share, keys in _SHARES_FOLLOW.items():
        if values.get(share) is not None and keys & {key.partition(".")[0] for key in said}:
            del values[share]
    values |= flags | ({"types": {**values.get("types", {}), **types}} if types else {})
    for key, value in settings.items():
        _assign(values, key.split("."), value)
    given = values.get("search") or {}
    values["search"] = {**given, **search} if searches and isinstance(given, dict) else None
    stem = real_path(Path(data or name or earlier or "")).name.partition(".")[0]
    return Configured(make_config(values, name or "config"), stem or "run", findings)


def _with_answers(run: Run) -> dict[str, Any]:
    """With the files and answers of its review, wherever that has gone on since."""
    from keras_pubn.review import handover

    config = read_config(str(run.folder / "config.json"))
    if not (run.folder / "review").is_dir():
        return config
    store = handover.live(handover.open_store(run))
    review = {"answers": str(store.path_in(store.run)), "recall": None, "stop": None}
    return config | store.sources.files | review


def _refuse_the_demo(said: dict[str, Any]) -> None:
    """Whoever describes data means their own."""
    about_data = [k for k in said if k.partition(".")[0] in Data.model_fields.keys() - _DRAW_KEYS]
    if not about_data:
        return
    flag = "--type" if about_data[0] == "types" else "--" + about_data[0].replace("_", "-")
    swallowed = [name for name in said.get("ignore", []) if Path(str(name)).exists()]
    cause = f" --ignore took {swallowed[-1]!r} for a column's name." if swallowed else ""
    raise PUbNError(
        f"{flag} is given, but no data is named.{cause} Put the file or folder first, before the "
        f"flags. For the demo, add --config {_DEMO}."
    )


def _reopened(values: dict[str, Any], said: dict[str, Any]) -> tuple[dict[str, Any], Findings]:
    """A run's saved config less what its recipe filled in, if that recipe no longer applies."""
    deciding = ["recipe", "encoder", *(["method"] if values.get("recipe") == "paper" else [])]
    changed = [key for key in deciding if key in said and said[key] != values.get(key)]
    if not changed or not values.keys() >= RECIPE_KEYS:
        return values, ()
    message = (
        f"The {changed[0]} differs from the saved config's, so its training settings are chosen "
        "afresh. Give any that you want to keep with --set."
    )
    kept = {key: value for key, value in values.items() if key not in RECIPE_KEYS}
    return kept, (notice("settings_reopened", message),)


def _assign(values: dict[str, Any], path: list[str], value: Any) -> None:
    for parent in path[:-1]:
        if not isinstance(values.get(parent), dict):
            values[parent] = {}
        values = values[parent]
    values[path[-1]] = value
