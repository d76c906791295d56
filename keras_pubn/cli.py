"""The `pubn` command line."""

import argparse
import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_pubn import __version__
from keras_pubn.config import Config, make_config, read_config
from keras_pubn.distribute import in_parallel_search
from keras_pubn.errors import PUbNError
from keras_pubn.methods import METHODS
from keras_pubn.spaces import with_full_space

_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table, where the file leaves it open").add_argument
    add(
        "--delimiter",
        metavar="CHAR",
        type=lambda text: text.replace("\\t", "\t"),
        help="between cells",
    )
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy"], help="how to read 01/02/2024")
    add("--encoding", metavar="NAME", help="such as cp1250 or shift_jis")
    add("--header-row", type=int, metavar="N", help="the row with the column names")
    add("--sheet", metavar="NAME", help="of a workbook")


def _add_labels(parser: argparse.ArgumentParser, roles: Sequence[str]) -> None:
    add = parser.add_argument_group("labels").add_argument
    add("--label", metavar="COL", help="the column with the labels")
    for role in roles:
        add(
            f"--{role}-label",
            metavar="V",
            action="append",
            help=f"how {role} is written (repeatable)",
        )


def _add_data(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add("input", nargs="?", help="a partly labeled table, a folder or an .npz file")
    add("--config", metavar="FILE", help="a JSON file or a preset's name; flags override it")
    add("--positives", metavar="PATH", help="the positives, where each group has its own file")
    add("--unlabeled-data", metavar="PATH", help="the unlabeled rows")
    add("--negatives", metavar="PATH", help="the biased negatives, if any")
    add("--id", metavar="COL", help="the column that names each row")
    add("--ignore", metavar="COL", help="columns to leave out", **_MANY)
    add("--type", metavar="COL=TYPE", help="number, category, boolean, date or text", **_MANY)
    add(
        "--sampling",
        choices=["pooled", "separate"],
        help="pooled: the labeled rows came out of the same table",
    )
    add("--data-dir", metavar="DIR", help="where to look first for a named data set")
    add("--set", metavar="KEY=VALUE", help="any config key (docs/reference.md)", **_MANY)
    _add_labels(parser, ["positive", "negative", "unlabeled"])
    _add_reading(parser)


def _add_training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    add("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    add(
        "--prior",
        type=float,
        metavar="π",
        help="the population's share of positives (default: estimated)",
    )
    add(
        "--rho",
        type=float,
        metavar="ρ",
        help="its share that the negatives stand for (default: estimated)",
    )
    add(
        "--threshold",
        type=_value,
        metavar="T",
        help="a probability, f1, precision=0.9 or recall=0.9",
    )
    add("--method", choices=list(METHODS), help="default: pubn")
    add("--recipe", choices=["default", "paper"])
    add("--encoder", metavar="NAME", help="pretrained: dinov2-small or all-MiniLM-L6-v2")
    add("--seed", type=int, metavar="N")
    add("--resume", action="store_true", help="go on with an interrupted run")
    _add_data(parser)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pubn", description="Learn from positive, unlabeled and biased negative data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        # Abbreviations would stop working whenever a flag is added.
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    def on_a_run(name: str, purpose: str) -> argparse.ArgumentParser:
        sub = command(name, purpose)
        sub.add_argument("run", help="a run folder")
        sub.add_argument(
            "--threshold", type=float, metavar="T", help="a probability, in place of the run's"
        )
        return sub

    _add_training(command("train", "Train a model. With no data given, on scikit-learn's digits."))
    tune = command("tune", "Search for the best settings, then train with them.")
    tune.add_argument(
        "--tuner", choices=["grid", "random", "bayesian", "hyperband"], help="default: grid"
    )
    tune.add_argument("--max-trials", type=int, metavar="N")
    _add_training(tune)
    _add_data(command("inspect", "Show the roles and column types as they are understood."))

    predict = on_a_run("predict", "Score new rows.")
    predict.add_argument("input", help="a table, a folder or an .npz file")
    predict.add_argument("--out", default="scores.csv", metavar="FILE", help="default: scores.csv")
    predict.add_argument("--id", metavar="COL", help="default: as in training")
    _add_reading(predict)
    evaluate = on_a_run("evaluate", "Measure a model against true labels.")
    evaluate.add_argument("input", help="a table, a folder or an .npz file, fully labeled")
    _add_labels(evaluate, ["positive", "negative"])
    _add_reading(evaluate)
    export = on_a_run("export", "Write a SavedModel.")
    export.add_argument("--out", required=True, metavar="DIR", help="such as serving/1")
    return parser


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    if bad := [text for text in texts if "=" not in text]:
        raise PUbNError(f"{flag} takes NAME=VALUE, not {bad[0]!r}.")
    split = str.rsplit if flag == "--type" else str.split
    return dict(split(text, "=", 1) for text in texts)


def _config(command: str, flags: dict[str, Any]) -> tuple[Config, str]:
    """The config that the flags describe, and a name for its run."""
    settings = _pairs("--set", flags.pop("set", []))
    data = (
        flags.get("input")
        or flags.get("unlabeled_data")
        or flags.get("positives")
        or settings.get("dataset")
    )
    name = flags.pop("config", None) or (None if data else "digits.json")
    values = read_config(name) if name else {}
    if "type" in flags:
        flags["types"] = {**values.get("types", {}), **_pairs("--type", flags.pop("type"))}
    search = {key: flags.pop(key) for key in ("tuner", "max_trials") if key in flags}
    values |= flags
    for key, text in settings.items():
        *parents, last = key.split(".")
        target = values
        for parent in parents:
            if not isinstance(target.get(parent), dict):
                target[parent] = {}
            target = target[parent]
        target[last] = _value(text)
    given = values.get("search") or {}
    values["search"] = (
        {**given, **search} if command == "tune" and isinstance(given, dict) else None
    )
    stem = Path(data or name or "").resolve().name.partition(".")[0]
    return make_config(values, name or "config"), stem or "run"


def _train(command: str, flags: dict[str, Any], arguments: list[str]) -> int:
    from keras_pubn import commands
    from keras_pubn.run import Run

    resume = flags.pop("resume")
    config, name = _config(command, flags)
    if config.search:
        config = with_full_space(config, config.search)
    if in_parallel_search() and not config.out:
        raise PUbNError(
            "The chief and the workers of a search share one folder: give each the same --out."
        )
    run = Run.for_training(config, name, resume or in_parallel_search())
    try:
        commands.train(config, run)
    except KeyboardInterrupt:
        extra = ([] if "out" in flags else ["--out", str(run.folder)]) + (
            [] if resume else ["--resume"]
        )
        print(f"\nStopped. To go on:\n  pubn {shlex.join(arguments + extra)}", file=sys.stderr)
        return 130
    return 0


def _dispatch(arguments: list[str]) -> int:
    flags = {k: v for k, v in vars(build_parser().parse_args(arguments)).items() if v is not None}
    command = flags.pop("command")
    if command in ("train", "tune"):
        return _train(command, flags, arguments)
    from keras_pubn import commands

    threshold = flags.pop("threshold", None)
    if command == "inspect":
        commands.inspect(_config(command, flags)[0])
    elif command == "predict":
        commands.predict(flags.pop("run"), flags.pop("input"), flags.pop("out"), threshold, flags)
    elif command == "evaluate":
        commands.evaluate(flags.pop("run"), flags.pop("input"), threshold, flags)
    else:
        commands.export(flags["run"], flags["out"], threshold)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has a π.
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except PUbNError as error:
        print(f"Error: {error}", file=sys.stderr)
    except OSError as error:
        print(
            f"Error: {error}. Check the path, its permissions and the free space.", file=sys.stderr
        )
    except KeyboardInterrupt:
        return 130
    return 2
