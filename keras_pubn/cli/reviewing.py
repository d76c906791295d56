"""`next`, `answer`, `status` and `review`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from keras_pubn.cli.flags import AddCommand, Flags, Handler
from keras_pubn.console import Console
from keras_pubn.review import words
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

if TYPE_CHECKING:
    from keras_pubn.review.session import Session
    from keras_pubn.review.status import Status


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


def _session(flags: Flags) -> "Session":
    from keras_pubn.review.session import Session

    return Session(Run.finished(flags["run"]), flags.get("recall", 0.95))


def _next(flags: Flags) -> None:
    from keras_pubn.actions import sheets

    session, out = _session(flags), Path(flags["out"])
    asked = sheets.ask_into(session, out, flags.get("count"), flags["audit"])
    console = Console()
    console.say(f"Wrote {len(asked.sheet):,} rows to {flags['out']}.")
    console.show(session.about_the_run())
    if asked.sheet.empty:
        console.say("Every row has a decision.")
        return
    if asked.margin is not None:
        console.say(
            f"{words.audit_outlook(asked.margin)} Four times the --count about halves that."
        )
    if conflicts := 0 if flags["audit"] else len(session.history().conflicts):
        first = min(conflicts, len(asked.sheet))
        console.say(f"The first {first:,} were decided both ways. This sheet settles them.")
    console.say(
        "Fill in its decision column with positive, negative or skip. Then run:\n"
        f"  pubn answer {quoted(flags['run'], flags['out'])}"
    )


def _answer(flags: Flags) -> None:
    from keras_pubn.actions import sheets

    session = _session(flags)
    recorded = sheets.answer(session, Path(flags["sheet"]).expanduser())
    others = {
        "were on record already": recorded.repeated,
        "are as handed in before, and give way to later decisions": recorded.outdated,
        "clash with a decision made elsewhere": recorded.clashing,
    }
    Console().say(
        f"Recorded {recorded.new:,} new decisions, {recorded.changed:,} changed ones and "
        f"{recorded.skipped:,} skips."
        + "".join(f" {count:,} {what}." for what, count in others.items() if count)
    )
    _show(session.status())


def _status(flags: Flags) -> None:
    session = _session(flags)
    status = session.status()
    if "out" in flags:
        from keras_pubn.actions import sheets

        count = sheets.export(session, Path(flags["out"]))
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
    from keras_pubn.review.web.server import serve

    def announce(address: str) -> None:
        Console().say(f"Open {address} in your browser. Ctrl-C stops it, and loses nothing.")

    serve(_session(flags), flags["port"], announce)
