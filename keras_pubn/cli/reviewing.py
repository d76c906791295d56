"""The review commands: `start`, `add`, `next`, `answer`, `status` and `review`.

Each imports its part of `keras_pubn.review` when it runs, so that the others start quickly.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_pubn.cli.flags import (
    AddCommand,
    Flags,
    Handler,
    add_goal,
    add_labels,
    add_reading,
    pairs,
)
from keras_pubn.config import make_config
from keras_pubn.console import Console
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

if TYPE_CHECKING:
    from keras_pubn.review.collecting import CollectedTask
    from keras_pubn.review.session import Session


def add_commands(command: AddCommand) -> None:
    """Add the review commands and their flags to the parser."""

    def on_a_run(name: str, purpose: str, handler: Handler) -> argparse.ArgumentParser:
        sub = command(name, purpose, handler)
        sub.add_argument("run", help="a run folder")
        return sub

    _add_start(command("start", "Open a review in seconds, with no training.", _start))
    more = on_a_run("add", "Take a newer search or more rows into a review.", _add)
    more.add_argument("input", nargs="+", metavar="FILE", help="of the same kind as the first")
    ask = on_a_run("next", "Write the rows most worth checking.", _next)
    add = ask.add_argument
    add("--out", default="batch.csv", metavar="FILE", help=".csv or .xlsx (default: batch.csv)")
    add("--count", type=int, metavar="N", help="default: 50, or 200 for an audit")
    add("--audit", action="store_true", help="a random sample, to count the positives left")
    answer = on_a_run("answer", "Record a sheet's decisions, and rank again.", _answer)
    answer.add_argument("sheet", help="with the columns id and decision, or a copy of this run")
    show = on_a_run("status", "Say what is found and left, and whether to stop.", _status)
    show.add_argument("--json", action="store_true")
    show.add_argument("--out", metavar="FILE", help="also write all decisions: .csv, .xlsx or .ris")
    show.add_argument("--methods", action="store_true", help="a paragraph and PRISMA counts")
    review = on_a_run("review", "Check rows one at a time, on a local page.", _review)
    review.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    for sub in (ask, answer, review):
        sub.add_argument("--reviewer", metavar="NAME", help="who decides; others get other rows")
    for sub in (ask, review):
        sub.add_argument("--second", action="store_true", help="rows that another decided, blind")
    for sub in (ask, answer, show, review):
        add_goal(sub)


def _add_start(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("input", nargs="+", metavar="FILE", help="exports of a search, tables or folders")
    add("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    add("--positives", metavar="PATH", action="append", help="rows that you know to belong")
    add("--negatives", metavar="PATH", action="append", help="rows that you know not to belong")
    add("--about", metavar="TEXT", help="what you are looking for, in the rows' own words")
    add("--id", metavar="COL", help="the column that names each row")
    add("--ignore", metavar="COL", help="columns to leave out of the ranking", **many)
    add("--type", metavar="COL=TYPE", help="number, category, boolean, date or text", **many)
    add("--seed", type=int, metavar="N")
    add_goal(parser)
    add_labels(parser, ["positive", "negative", "unlabeled"])
    add_reading(parser)


def _session(flags: Flags) -> "Session":
    from keras_pubn.review.session import Session

    run = Run.finished(flags["run"])
    return Session(run, flags.get("recall"), flags.get("reviewer"), flags.get("stop"))


def _start(flags: Flags) -> None:
    from keras_pubn.review import starting

    about, types = flags.pop("about", None), pairs("--type", flags.pop("type", []))
    run, task = starting.start(make_config(flags | {"types": types}), about)
    known = f"{task.counts['positive']:,} positive, {task.counts['negative']:,} negative"
    _show_rows(task, f"{len(task.undecided):,} rows to review. Known: {known}.")
    name, say = quoted(str(run.folder)), Console().say
    say(f"Check rows on a page with `pubn review {name}`, or on sheets: `pubn next {name}`")


def _add(flags: Flags) -> None:
    from keras_pubn.review import starting

    task, added = starting.add(Run.finished(flags["run"]), flags["input"])
    _show_rows(task, f"{added:,} new rows join the review. All decisions stay.")
    _show_status(_session(flags))


def _show_rows(task: "CollectedTask", line: str) -> None:
    from keras_pubn.review.collecting import count_duplicates

    rows, console = task.collection, Console()
    found = ", ".join(f"{count:,} in {name}" for name, count in rows.found.items())
    console.say(f"Found {found}. Merged {count_duplicates(rows):,} duplicate(s).\n{line}")
    # That note would repeat the count, and name a command that needs ten positives.
    console.show(tuple(finding for finding in task.findings if finding.code != "duplicates_merged"))


def _next(flags: Flags) -> None:
    from keras_pubn.review import exporting, messages

    session, out, say = _session(flags), Path(flags["out"]), Console().say
    count, second = flags.get("count"), flags["second"]
    chosen = exporting.write_sheet(session, out, count, flags["audit"], second)
    say(f"Wrote {len(chosen):,} rows to {flags['out']}.")
    if not (why := Counter(chosen.values())):
        say(messages.why_no_row(session.status(), second))
        return
    if why["audit"]:
        say(f"{messages.AUDIT} Four times the --count about halves its interval.")
    if why["probe"]:
        say(
            f"The last {why['probe']:,} row(s) were drawn at random from further down the list, "
            "to estimate how many positives are left."
        )
    if why["conflict"]:
        say(f"The first {why['conflict']:,} were decided both ways. This sheet settles them.")
    by = ["--reviewer", session.name] if session.name else []
    say("Fill in its decision column with positive, negative or skip. Then run:")
    say(f"  pubn answer {quoted(flags['run'], flags['out'], *by)}")


def _answer(flags: Flags) -> None:
    from keras_pubn.review import answering

    session, sheet, console = _session(flags), Path(flags["sheet"]).expanduser(), Console()
    if sheet.is_dir():
        count, findings = answering.take_in_copy(session, Run.finished(sheet))
        console.say(f"Took in {count:,} decision(s) from {sheet}.")
        console.show(findings)
    else:
        reviewer, counts = answering.answer(session, sheet)
        others = {
            "agreeing": "agree with another reviewer",
            "repeated": "were recorded already",
            "outdated": "are as handed in before, and give way to later decisions",
            "clashing": "clash with a decision made elsewhere",
            "gone": answering.LEFT_THE_DATA,
            "notes": "note(s) were kept",
        }
        by = f" by {reviewer}" if session.name or reviewer != session.reviewer else ""
        console.say(
            f"Recorded {counts['new']:,} new decisions, {counts['changed']:,} changed ones and "
            f"{counts['skipped']:,} skips{by}."
            + "".join(f" {counts[key]:,} {text}." for key, text in others.items() if counts[key])
        )
    _show_status(session)


def _status(flags: Flags) -> None:
    session = _session(flags)
    if "out" in flags:
        _export(session, flags["out"], Console(stderr=flags["json"]))
    methods = {"methods": session.methods()} if flags["methods"] else {}
    if flags["json"]:
        print(json.dumps(session.status() | methods, indent=2))
    elif methods:
        _show_methods(session, **methods["methods"])
    else:
        _show_status(session)


def _export(session: "Session", out: str, console: Console) -> None:
    from keras_pubn.review import exporting

    what = "records" if out.lower().endswith(".ris") else "decisions"
    console.say(f"Wrote {exporting.export(session, Path(out)):,} {what} to {out}.")
    if withheld := exporting.withheld(session.history()).sum():
        console.say(
            f"{withheld:,} of them are out for a second opinion, so their decisions are withheld. "
            "Hand that sheet in, with skip for any row that gets none, and export again."
        )


def _show_status(session: "Session") -> None:
    from keras_pubn.review import messages, status

    console, now = Console(), session.status()
    console.say("\n".join(messages.describe(now, str(session.run.folder))))
    console.show(status.warnings_of(now))


def _show_methods(session: "Session", paragraph: str, flow: dict[str, Any]) -> None:
    from keras_pubn.review import report, status

    console, now, lines = Console(), session.status(), [paragraph, ""]
    for stays, leaves in report.diagram(flow, now, session.store.metadata.kind):
        lines += stays + [f"  {line}" for line in leaves]
    console.say("\n".join(lines))
    console.show(status.warnings_of(now))


def _review(flags: Flags) -> None:
    from keras_pubn.review.web.screening import Screening
    from keras_pubn.review.web.server import serve

    def announce(address: str) -> None:
        Console().say(f"Open {address} in your browser. Ctrl-C stops it, and loses nothing.")

    session = _session(flags)
    session.check_writable()
    serve(Screening(session, flags["second"]), flags["port"], announce)
