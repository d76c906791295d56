"""The `pubn` command line.

Each module here holds one family of commands, with their flags and what they do. Start with
`training.train`, which is the outline of a run.
"""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from keras_pubn import __version__
from keras_pubn.cli import reviewing, scoring
from keras_pubn.cli.flags import Handler
from keras_pubn.errors import PUbNError

# The modules of these commands import pandas and SciPy, so each is loaded only when its command is
# typed. Each has a function `add_COMMAND(parser)`, which adds the flags and the handler.
_LOADED_ON_DEMAND = {
    "inspect": ("inspecting", "Show how the labels and columns are read, without training."),
    "train": ("training", "Train a model. With no data given, on scikit-learn's digits."),
    "tune": ("training", "Search for the best settings, then train with them."),
    "compare": ("comparing", "Train several methods on the same splits, seed by seed."),
}


def build_parser(typed: Sequence[str]) -> argparse.ArgumentParser:
    """Return a parser that lists all commands, and can parse the command line `typed`."""
    parser = argparse.ArgumentParser(
        "pubn", description="Learn from positive, unlabeled and biased negative data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, purpose: str, handler: Handler | None) -> argparse.ArgumentParser:
        # Abbreviations would stop working whenever a flag is added.
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        return sub

    for name, (module, purpose) in _LOADED_ON_DEMAND.items():
        sub = command(name, purpose, None)
        if name in typed[:1]:
            getattr(import_module(f"{__name__}.{module}"), f"add_{name}")(sub)
    scoring.add_commands(command)
    reviewing.add_commands(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status: 2 after a mistake and 130 after Ctrl-C."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has a π.
    gc.set_threshold(20_000)  # Imports and tracing make many objects and little garbage.
    typed = sys.argv[1:] if arguments is None else arguments
    try:
        parsed = vars(build_parser(typed).parse_args(typed))
        flags = {key: value for key, value in parsed.items() if value not in (None, [])}
        if "resume" in flags:
            flags["typed"] = typed  # to say after Ctrl-C how to resume
        return flags.pop("handler")(flags) or 0
    except PUbNError as error:
        print(f"Error: {error}", file=sys.stderr)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"Error: {cause}. Check the path and its permissions.", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2
