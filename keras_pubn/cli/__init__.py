"""The `pubn` command line. Each module here adds a family of commands."""

import argparse
import gc
import sys
from collections.abc import Sequence

from keras_pubn import __version__
from keras_pubn.cli import comparing, reviewing, scoring, training
from keras_pubn.cli.flags import Handler
from keras_pubn.errors import PUbNError


def build_parser(typed: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pubn", description="Learn from positive, unlabeled and biased negative data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, purpose: str, handler: Handler) -> argparse.ArgumentParser:
        # Abbreviations would stop working whenever a flag is added.
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        return sub

    training.add_commands(command, list(typed))
    comparing.add_commands(command, list(typed))
    scoring.add_commands(command)
    reviewing.add_commands(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has a π.
    gc.set_threshold(20_000)  # Imports and tracing make many objects and little garbage.
    typed = sys.argv[1:] if arguments is None else arguments
    parsed = vars(build_parser(typed).parse_args(typed))
    flags = {key: value for key, value in parsed.items() if value not in (None, [])}
    try:
        return flags.pop("handler")(flags) or 0
    except PUbNError as error:
        print(f"Error: {error}", file=sys.stderr)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"Error: {cause}. Check the path and its permissions.", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2
