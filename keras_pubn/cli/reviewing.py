"""`start`, `add`, `next`, `answer`, `status` and `review`."""

import argparse
import json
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
from keras_pubn.review import words
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

if TYPE_CHECKING:
    from keras_pubn.review.session import Session
    from keras_pubn.review.starting import Taken
    from keras_pubn.review.status import Status


def add_commands(command: AddCommand) -> None:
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
    status = on_a_run("status", "Say what is found and left, and whether to stop.", _status)
    status.add_argument("--json", action="store_true")
    status.add_argument(
        "--out", metavar="FILE", help="also write all decisions: .csv, .xlsx or .ris"
    )
    status.add_argument("--methods", action="store_true", help="a paragraph and PRISMA counts")
    review = on_a_run("review", "Check rows one at a time, on a local page.", _review)
    review.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    for sub in (ask, answer, review):
        sub.add_argument("--reviewer", metavar="NAME", help="who decides; others get other rows")
    for sub in (ask, review):
        sub.add_argument("--second", action="store_true", help="rows that another decided, blind")
    for sub in (ask, answer, status, review):
        add_goal(sub)


def _add_start(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("input", nargs="+", metavar="FILE", help="exports of a search, tables or folders")
    add("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    add("--positives", metavar="PATH", action="append", help="rows that you know to belong")
    add("--negatives", metavar="PATH", action="append", help="rows that you have ruled out")
    add("--about", metavar="TEXT", help="what you are looking for, in the rows' own words")
    add("--id", metavar="COL", help="the column that names each row")
    add("--ignore", metavar="COL", help="columns to leave out of the ranking", **many)
    add("--type", metavar="COL=TYPE", help="number, category, boolean, date or text", **many)
    add("--seed", type=int, metavar="N")
    add_goal(parser)
    add_labels(parser, ["positive", "negative", "unlabeled"])
    add_reading(parser)


def _start(flags: Flags) -> None:
    from keras_pubn.review import starting

    about, types = flags.pop("about", None), pairs("--type", flags.pop("type", []))
    taken = starting.start(make_config(flags | {"types": types}), about)
    counts, run = taken.counts, quoted(str(taken.run.folder))
    _show_taken(
        taken,
        f"{taken.new:,} rows to review. Known: {counts['positive']:,} positive, "
        f"{counts['negative']:,} negative.",
    )
    Console().say(f"Check rows on a page with `pubn review {run}`, or on sheets: `pubn next {run}`")


def _add(flags: Flags) -> None:
    from keras_pubn.review import starting

    taken = starting.add(Run.finished(flags["run"]), flags["input"])
    _show_taken(taken, f"{taken.new:,} new rows join the review. All decisions stay.")
    _show(_session(flags))


def _show_taken(taken: "Taken", line: str) -> None:
    found = ", ".join(f"{count:,} in {name}" for name, count in taken.found.items())
    console = Console()
    console.say(f"Found {found}. Merged {taken.duplicates:,} duplicate(s).\n{line}")
    console.show(taken.findings)


def _session(flags: Flags) -> "Session":
    from keras_pubn.review.session import Session

    run = Run.finished(flags["run"])
    return Session(run, flags.get("recall"), flags.get("reviewer"), flags.get("stop"))


def _next(flags: Flags) -> None:
    from keras_pubn.review import sheet_files

    session, out = _session(flags), Path(flags["out"])
    asked = sheet_files.ask_into(session, out, flags.get("count"), flags["audit"], flags["second"])
    console = Console()
    console.say(f"Wrote {len(asked.sheet):,} rows to {flags['out']}.")
    if asked.sheet.empty:
        console.say(words.why_no_row(session.status().as_json(), flags["second"]))
        return
    if asked.margin is not None:
        console.say(
            f"{words.audit_outlook(asked.margin)} Four times the --count about halves the interval."
        )
    if asked.probes:
        console.say(words.about_probes(asked.probes))
    if asked.conflicts:
        console.say(
            f"The first {asked.conflicts:,} were decided both ways. This sheet settles them."
        )
    by = ["--reviewer", session.name] if session.name else []
    console.say(
        "Fill in its decision column with positive, negative or skip. Then run:\n"
        f"  pubn answer {quoted(flags['run'], flags['out'], *by)}"
    )


def _answer(flags: Flags) -> None:
    from keras_pubn.review import answering, sheet_files

    session, sheet = _session(flags), Path(flags["sheet"]).expanduser()
    if sheet.is_dir():
        count, findings = answering.take_in_copy(session, Run.finished(sheet))
        Console().say(f"Took in {count:,} decision(s) from {sheet}.")
        Console().show(findings)
        return _show(session)
    recorded = sheet_files.answer(session, sheet)
    others = {
        "agree with another reviewer": recorded.agreeing,
        "were on record already": recorded.repeated,
        "are as handed in before, and give way to later decisions": recorded.outdated,
        "clash with a decision made elsewhere": recorded.clashing,
        "note(s) were kept": recorded.notes,
    }
    by = f" by {recorded.reviewer}" if session.name or recorded.reviewer != session.reviewer else ""
    Console().say(
        f"Recorded {recorded.new:,} new decisions, {recorded.changed:,} changed ones and "
        f"{recorded.skipped:,} skips{by}."
        + "".join(f" {count:,} {what}." for what, count in others.items() if count)
    )
    return _show(session)


def _status(flags: Flags) -> None:
    session = _session(flags)
    status = session.status()
    if "out" in flags:
        from keras_pubn.review import sheet_files

        count = sheet_files.export(session, Path(flags["out"]))
        what = "records" if flags["out"].lower().endswith(".ris") else "decisions"
        Console(stderr=flags["json"]).say(f"Wrote {count:,} {what} to {flags['out']}.")
    said = session.methods() if flags["methods"] else {}
    if flags["json"]:
        print(json.dumps(status.as_json() | ({"methods": said} if said else {}), indent=2))
    elif said:
        from keras_pubn.review import methods

        stages = methods.stages(
            methods.Flow(**said["flow"]), status.as_json(), session.store.about.kind
        )
        lines = [
            f"{'  ' * bool(side)}{line}" for s in stages for side in (0, 1) for line in s[side]
        ]
        console = Console()
        console.say("\n".join([said["paragraph"], "", *lines]))
        console.show(status.findings)
    else:
        _show(session, status)


def _show(session: "Session", status: "Status | None" = None) -> None:
    console, status = Console(), status or session.status()
    console.say("\n".join(words.describe(status.as_json(), str(session.run.folder))))
    console.show(status.findings)


def _review(flags: Flags) -> None:
    from keras_pubn.review.web.screening import Screening
    from keras_pubn.review.web.server import serve

    def announce(address: str) -> None:
        Console().say(f"Open {address} in your browser. Ctrl-C stops it, and loses nothing.")

    (session := _session(flags)).refuse_changes()
    serve(Screening(session, flags["second"]), flags["port"], announce)
