"""Flags that several commands share."""

import argparse
import json
from collections.abc import Callable, Sequence
from typing import Any

from keras_pubn.errors import PUbNError

Flags = dict[str, Any]  # those that were given
Handler = Callable[[Flags], int | None]  # returns the exit status, if it is not 0
AddCommand = Callable[[str, str, Handler], argparse.ArgumentParser]

_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table, where the file leaves it open").add_argument
    add(
        "--delimiter",
        metavar="CHAR",
        type=lambda text: text.replace("\\t", "\t"),
        help="between cells",
    )
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/03")
    add("--encoding", metavar="NAME", help="such as cp1250 or shift_jis")
    add("--quoting", choices=["double", "none"], help="none: a quote is a character like any other")
    add("--header-row", type=int, metavar="N", help="the row with the column names")
    add("--sheet", metavar="NAME", help="of a workbook")


def add_labels(parser: argparse.ArgumentParser, labels: Sequence[str]) -> None:
    add = parser.add_argument_group("labels").add_argument
    add("--label", metavar="COL", help="the column with the labels")
    for label in labels:
        add(
            f"--{label}-label",
            metavar="V",
            action="append",
            help=f"how {label} is written (repeatable)",
        )


def add_goal(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("when a review stops; it keeps what you give").add_argument
    add("--recall", type=float, metavar="R", help="the target (at first 0.95)")
    add("--stop", choices=["strict", "early"], help="early trusts the ranking (at first strict)")


def add_data(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add("input", nargs="*", help="partly labeled tables, folders or .npz files")
    add("--config", metavar="FILE", help="a JSON file or a preset's name; flags override it")
    for name, what in [
        ("--positives", "the positives, where each group has its own files"),
        ("--unlabeled-data", "the unlabeled rows"),
        ("--negatives", "the biased negatives, if any"),
    ]:
        add(name, metavar="PATH", action="append", help=f"{what} (repeatable)")
    add("--id", metavar="COL", help="the column that names each row")
    add("--group", metavar="COL", help="rows with one value, such as a customer's, stay together")
    add("--time", metavar="COL", help="measure quality on the latest rows by this column")
    add("--asked", metavar="COL", help="filled where a row was labeled because a model ranked it")
    add("--ignore", metavar="COL", help="columns to leave out", **_MANY)
    add("--type", metavar="COL=TYPE", help="number, category, boolean, date or text", **_MANY)
    add(
        "--sampling",
        choices=["pooled", "separate"],
        help="pooled: the labeled rows came out of the same table",
    )
    add(
        "--labeled-by",
        choices=["found", "checked", "random"],
        help="positives turned up by themselves, or rows were marked either way (default: weighed)",
    )
    add("--data-dir", metavar="DIR", help="where to look first for a named data set")
    add("--set", metavar="KEY=VALUE", help="any config key (docs/reference.md)", **_MANY)
    add_labels(parser, ["positive", "negative", "unlabeled"])
    add_reading(parser)


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def pairs(flag: str, texts: list[str]) -> dict[str, str]:
    if bad := [text for text in texts if "=" not in text]:
        raise PUbNError(f"{flag} takes NAME=VALUE, not {bad[0]!r}.")
    split = str.rsplit if flag == "--type" else str.split
    return dict(split(text, "=", 1) for text in texts)
