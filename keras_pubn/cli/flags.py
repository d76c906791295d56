"""The flags that several commands share. Most of them set the config key of the same name."""

import argparse
import json
from collections.abc import Callable, Sequence
from typing import Any

from keras_pubn.errors import PUbNError
from keras_pubn.method.risks import METHODS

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
