"""`compare`."""

import sys
from pathlib import Path

from keras_pubn.cli.configuring import configure
from keras_pubn.cli.flags import AddCommand, Flags
from keras_pubn.cli.training import add_training
from keras_pubn.console import Console
from keras_pubn.errors import PUbNError
from keras_pubn.windows import quoted


def add_commands(command: AddCommand, typed: list[str]) -> None:
    parser = command("compare", "Train several methods on the same splits, seed by seed.", _compare)
    add = parser.add_argument
    add(
        "--methods",
        nargs="+",
        metavar="M",
        help="default: pubn nnpnu pu_pn, or without negatives pubn nnpu",
    )
    add("--seeds", nargs="+", type=int, metavar="N", help="default: 0 1 2 3 4")
    add("--test", metavar="FILE", help="a fully labeled table, folder or .npz file to measure on")
    add_training(parser, typed)


def _compare(flags: Flags) -> int:
    from keras_pubn.cli.compare_runs import SEEDS, run_all

    resume, typed, test = flags.pop("resume"), flags.pop("typed"), flags.pop("test", None)
    methods, seeds = flags.pop("methods", ()), flags.pop("seeds", SEEDS)
    if single := flags.keys() & {"method", "seed"}:
        raise PUbNError("compare takes --{0}s, and not --{0}.".format(min(single)))
    out = Path(flags.pop("out", None) or f"runs/{configure(flags).name}-comparison")
    console = Console()
    try:
        compared = run_all(
            lambda own: configure(flags | own).config, out, methods, seeds, test, resume, console
        )
    except KeyboardInterrupt:
        again = typed if resume else [*typed, "--resume"]
        print(f"\nStopped. To go on:\n  pubn {quoted(*again)}", file=sys.stderr)
        return 130
    console.say(f"\n{compared.table}\nWrote comparison.csv, .md and .png to {out}")
    return 0
