"""The flags that several commands share, and the config that they make.

Most of them set the config key of the same name.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_pubn.config import (
    RECIPE_KEYS,
    Config,
    DataConfig,
    make_config,
    read_config,
    without_recipe_defaults,
)
from keras_pubn.errors import PUbNError
from keras_pubn.files import real_path
from keras_pubn.findings import Findings, notice
from keras_pubn.method.risks import METHODS
from keras_pubn.runs.folder import Run

Flags = dict[str, Any]  # the flags that were given, by name
Handler = Callable[[Flags], int | None]  # runs a command; returns the exit status if it is not 0
AddCommand = Callable[[str, str, Handler], argparse.ArgumentParser]  # name, purpose, handler

_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}
_REPEATABLE_PATH: dict[str, Any] = {"metavar": "PATH", "action": "append"}


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say where the rows are and what their columns mean."""
    add = parser.add_argument_group("data").add_argument
    add("input", nargs="*", help="partly labeled tables, folders or .npz files")
    add("--config", metavar="FILE", help="a JSON file or a preset's name; flags override it")
    add("--positives", help="a file or folder of positives (repeatable)", **_REPEATABLE_PATH)
    add("--unlabeled-data", help="the same for unlabeled rows", **_REPEATABLE_PATH)
    add("--negatives", help="the same for biased negatives, if any", **_REPEATABLE_PATH)
    add("--id", metavar="COL", help="the column that names each row")
    add("--group", metavar="COL", help="rows with one value, such as a customer's, share a fold")
    add("--time", metavar="COL", help="measure quality on the latest rows by this column")
    add("--asked", metavar="COL", help="filled where a row was labeled because a model ranked it")
    add("--ignore", metavar="COL", help="columns to leave out", **_MANY)
    add("--type", metavar="COL=TYPE", help="number, category, boolean, date or text", **_MANY)
    add(
        "--sampling",
        choices=["pooled", "separate"],
        help="what is a sample of the population: all rows pooled, or the unlabeled rows alone",
    )
    add(
        "--labeled-by",
        choices=["found", "checked", "random"],
        help="positives were found one by one; or chosen rows, or random rows, were checked and "
        "marked yes or no (default: inferred)",
    )
    add("--data-dir", metavar="DIR", help="where to look first for a named data set")
    add("--set", metavar="KEY=VALUE", help="any config key (docs/reference.md)", **_MANY)
    add_labels(parser, ["positive", "negative", "unlabeled"])
    add_reading(parser)


def add_training(parser: argparse.ArgumentParser) -> None:
    """Add all flags of `train`, which `tune` and `compare` take too."""
    add = parser.add_argument_group("training").add_argument
    add("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    add("--from", metavar="RUN", help="take that run's data and settings, and add its answers")
    add("--prior", metavar="π", help="the class prior, or a range: 0.1..0.2 (default: estimated)")
    add("--found", metavar="SHARE", help="or the share of positives that are labeled, or a range")
    add("--rho", type=float, metavar="ρ", help="the population's share like your labeled negatives")
    add("--threshold", type=json_or_text, help="a probability, f1, precision=0.9 or recall=0.9")
    add("--value", metavar="COL", help="what a positive is worth: rank by probability times that")
    add("--cost", type=float, metavar="X", help="of checking a row: say how far down it pays")
    add("--by", metavar="COL", help="count the hidden positives for each region or other category")
    add("--method", help=f"{', '.join(METHODS)} or package.module:name; default: pubn")
    add("--learner", choices=["auto", "network", "trees", "linear"], help="auto is an ensemble")
    add("--recipe", choices=["default", "paper"], help="our default settings, or the paper's")
    add("--encoder", metavar="NAME", help="pretrained: dinov2-small or all-MiniLM-L6-v2")
    add("--seed", type=int, metavar="N")
    add("--resume", action="store_true", help="go on with an interrupted run")
    add_goal(parser)
    add_data(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the flags that override how a table's format is detected."""
    add = parser.add_argument_group("reading a table (default: detected)").add_argument
    add("--delimiter", metavar="CHAR", type=lambda text: text.replace("\\t", "\t"))
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/03")
    add("--encoding", metavar="NAME", help="such as cp1250 or shift_jis")
    add("--quoting", choices=["double", "none"], help="none: a quote is a character like any other")
    add("--header-row", type=int, metavar="N", help="the row with the column names")
    add("--sheet", metavar="NAME", help="of a workbook")


def add_labels(parser: argparse.ArgumentParser, labels: Sequence[str]) -> None:
    """Add --label, and a flag such as --positive-label for each of `labels`."""
    add = parser.add_argument_group("labels").add_argument
    add("--label", metavar="COL", help="the column with the labels")
    for label in labels:
        purpose = f"how {label} is written (repeatable)"
        add(f"--{label}-label", metavar="V", action="append", help=purpose)


def add_goal(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say when a review may stop."""
    add = parser.add_argument_group("when a review stops; it keeps what you give").add_argument
    add("--recall", type=float, metavar="R", help="the target (at first 0.95)")
    add("--stop", choices=["strict", "early"], help="early trusts the ranking (at first strict)")


def json_or_text(text: str) -> Any:
    """Parse a flag's value as JSON if it is valid JSON, and otherwise keep it as a string."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def pairs(flag: str, texts: list[str]) -> dict[str, str]:
    """Split the NAME=VALUE arguments of `flag`. A column's name in --type may itself hold a =."""
    if bad := [text for text in texts if "=" not in text]:
        raise PUbNError(f"{flag} takes NAME=VALUE, not {bad[0]!r}.")
    split = str.rsplit if flag == "--type" else str.split
    return dict(split(text, "=", 1) for text in texts)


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
    if not run.model.exists():
        config = without_recipe_defaults(config)
    if not (run.folder / "review").is_dir():
        return config
    store = handover.live(handover.open_store(run))
    review = {"answers": str(store.path_in(store.run)), "recall": None, "stop": None}
    return config | store.sources.files | review


def _refuse_data_flags(given: dict[str, Any]) -> None:
    """Do not run the demo for a user who describes their own data but has not named it."""
    data_keys = DataConfig.model_fields.keys() - _SAMPLING_KEYS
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
