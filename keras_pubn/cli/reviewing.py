"""`next`, `answer`, `status` and `review`."""

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from keras_pubn.cli.flags import AddCommand, Flags, Handler
from keras_pubn.console import Console
from keras_pubn.report import review as words
from keras_pubn.runs.folder import Run

if TYPE_CHECKING:
    from keras_pubn.actions.reviewing import Desk
    from keras_pubn.labeling.status import Status


def add_commands(command: AddCommand) -> None:
    def on_a_run(name: str, purpose: str, handler: Handler) -> argparse.ArgumentParser:
        sub = command(name, purpose, handler)
        sub.add_argument("run", help="a run folder")
        return sub

    add = on_a_run("next", "Write the rows most worth checking.", _next).add_argument
    add("--out", default="batch.csv", metavar="FILE", help=".csv or .xlsx (default: batch.csv)")
    add("--count", type=int, metavar="N", help="default: 50, or 200 for an audit")
    add("--audit", action="store_true", help="a random sample, to count the positives left")
    answer = on_a_run("answer", "Record a sheet's decisions, and rank again.", _answer)
    answer.add_argument("sheet", help="with the columns id and decision")
    status = on_a_run("status", "Say what is found and left, and whether to stop.", _status)
    status.add_argument("--json", action="store_true")
    status.add_argument("--out", metavar="FILE", help="also write all decisions: .csv or .xlsx")
    review = on_a_run("review", "Check rows one at a time, on a local page.", _review)
    review.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    for sub in (answer, status, review):
        sub.add_argument(
            "--recall", type=float, default=0.95, metavar="R", help="the target (default: 0.95)"
        )


def _desk(flags: Flags) -> "Desk":
    from keras_pubn.actions.reviewing import Desk

    return Desk(Run.finished(flags["run"]), flags.get("recall", 0.95))


def _next(flags: Flags) -> None:
    asked = _desk(flags).ask_into(Path(flags["out"]), flags.get("count"), flags["audit"])
    console = Console()
    console.say(f"Wrote {len(asked.sheet):,} rows to {flags['out']}.")
    if asked.sheet.empty:
        console.say("Every row has a decision.")
        return
    if asked.margin is not None:
        console.say(
            f"{words.audit_outlook(asked.margin)} Four times the --count about halves that."
        )
    console.say(
        "Fill in its decision column with positive, negative or skip. Then run:\n"
        f"  pubn answer {shlex.join([flags['run'], flags['out']])}"
    )


def _answer(flags: Flags) -> None:
    from keras_pubn.actions import sheets

    desk, path = _desk(flags), Path(flags["sheet"]).expanduser()
    recorded = desk.answer(sheets.read(path), str(path))
    Console().say(
        f"Recorded {recorded.new:,} new decisions, {recorded.changed:,} changed ones and "
        f"{recorded.skipped:,} skips."
        + (f" {recorded.repeated:,} were on record already." if recorded.repeated else "")
    )
    _show(desk.report())


def _status(flags: Flags) -> None:
    desk = _desk(flags)
    status = desk.status()
    if "out" in flags:
        count = desk.export(Path(flags["out"]))
        Console(stderr=flags["json"]).say(f"Wrote {count:,} decisions to {flags['out']}.")
    if flags["json"]:
        print(json.dumps(status.as_json(), indent=2))
    else:
        _show(status)


def _show(status: "Status") -> None:
    console = Console()
    console.say("\n".join(words.describe(status.as_json())))
    console.show(status.findings)


def _review(flags: Flags) -> None:
    from keras_pubn.web.server import serve

    def announce(address: str) -> None:
        Console().say(f"Open {address} in your browser. Ctrl-C stops it, and loses nothing.")

    serve(_desk(flags), flags["port"], announce)
