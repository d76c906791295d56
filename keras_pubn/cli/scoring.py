"""The commands that use a finished run: `predict`, `evaluate`, `export` and `serve`."""

import argparse
import json
import signal
from dataclasses import fields
from pathlib import Path

from keras_pubn.cli.flags import AddCommand, Flags, Handler, add_labels, add_reading
from keras_pubn.console import Console
from keras_pubn.files import read_json
from keras_pubn.runs.folder import Run


def add_commands(command: AddCommand) -> None:
    """Declare the four commands and their flags."""

    def on_a_run(name: str, purpose: str, handler: Handler) -> argparse.ArgumentParser:
        sub = command(name, purpose, handler)
        sub.add_argument("run", help="a run folder")
        sub.add_argument(
            "--threshold", type=float, metavar="T", help="a probability, in place of the run's"
        )
        return sub

    predict = on_a_run("predict", "Score new rows.", _predict)
    predict.add_argument("input", help="a table, a folder or an .npz file")
    add = predict.add_argument
    add("--out", default="scores.csv", metavar="FILE", help=".csv, .xlsx or .parquet")
    add("--id", metavar="COL", help="default: as in training")
    add("--keep", metavar="COL", nargs="+", action="extend", help="your columns to write too")
    add("--keep-all", action="store_true", help="write all of your columns too")
    add("--reasons", type=int, metavar="N", help="what raised each row's score most")
    add("--sort", action="store_true", help="likeliest first")
    add("--group", metavar="COL", help="only the likeliest row of each value, likeliest first")
    add("--value", metavar="COL", help="add expected_value, and sort by that")
    add("--strict", action="store_true", help="stop on any warning, such as changed data")
    add_reading(predict)
    evaluate = on_a_run("evaluate", "Measure a model against true labels.", _evaluate)
    evaluate.add_argument("input", help="a table, a folder or an .npz file, fully labeled")
    add_labels(evaluate, ["positive", "negative"])
    add_reading(evaluate)
    export = on_a_run("export", "Write a SavedModel.", _export)
    export.add_argument("--out", required=True, metavar="DIR", help="such as serving/1")
    serve = on_a_run("serve", "Answer requests over HTTP, as TensorFlow Serving does.", _serve)
    add = serve.add_argument
    add("--port", type=int, metavar="N", help="default: 8501; 0 takes any free one")
    add("--host", metavar="H", help="default: 127.0.0.1, which only this machine can reach")
    add("--decimal", metavar="MARK", help="the decimal mark, if not as in training: . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/03")


def _predict(flags: Flags) -> None:
    from keras_pubn.runs.predicting import PredictOptions, predict

    run, path, out = Run.finished(flags.pop("run")), flags.pop("input"), Path(flags.pop("out"))
    options = {f.name: flags.pop(f.name) for f in fields(PredictOptions) if f.name in flags}
    console = Console()
    count, findings = predict(run, path, out, PredictOptions(**options), flags, console)
    console.show(findings)
    console.say(f"Wrote {count:,} rows to {out}")


def _evaluate(flags: Flags) -> None:
    from keras_pubn.runs.predicting import evaluate

    run, path, console = Run.finished(flags.pop("run")), flags.pop("input"), Console(stderr=True)
    figures, findings = evaluate(run, path, flags.pop("threshold", None), flags, console)
    console.show(findings)
    print(json.dumps(figures, indent=2))


def _export(flags: Flags) -> None:
    from keras_pubn.runs.predicting import export, open_scorer
    from keras_pubn.scoring.rows import about_level

    scorer = open_scorer(run := Run.finished(flags["run"]), flags.get("threshold"))
    target = export(scorer, Path(flags["out"]), notes := about_level(read_json(run.result)))
    Console().show(notes)
    print(f"Wrote the SavedModel, inputs.json and example requests to {target}")


def _serve(flags: Flags) -> None:
    from keras_pubn.runs.predicting import serve

    def announce(address: str) -> None:
        # Services are stopped by SIGTERM, which then ends the server as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f'{address}\nPOST {{"instances": [...]}} there. Ctrl-C stops the server.', flush=True)

    serve(**flags, on_ready=announce)
