"""`train`, `tune` and `inspect`."""

import argparse
import sys
from typing import get_args

from keras_pubn.cli.configuring import configure
from keras_pubn.cli.flags import AddCommand, Flags, add_data, add_goal, json_or_text
from keras_pubn.config import Config
from keras_pubn.console import Console
from keras_pubn.method.risks import METHODS
from keras_pubn.models.neural.devices import is_chief
from keras_pubn.training.spaces import with_full_space
from keras_pubn.windows import quoted


def add_commands(command: AddCommand, typed: list[str]) -> None:
    """`typed` is the command line, to repeat it after Ctrl-C."""
    purpose = "Train a model. With no data given, on scikit-learn's digits."
    add_training(command("train", purpose, _train), typed)
    purpose = "Search for the best settings, then train with them."
    tune = command("tune", purpose, lambda flags: _train(flags, searches=True))
    tune.add_argument(
        "--tuner", choices=["grid", "random", "bayesian", "hyperband"], help="default: grid"
    )
    tune.add_argument("--max-trials", type=int, metavar="N")
    add_training(tune, typed)
    purpose = "Show the roles and column types as they are understood."
    add_data(inspect := command("inspect", purpose, _inspect))
    inspect.add_argument("--duplicates", metavar="FILE", help="list the merged rows in a table")


def add_training(parser: argparse.ArgumentParser, typed: list[str]) -> None:
    parser.set_defaults(typed=typed)
    add = parser.add_argument_group("training").add_argument
    add("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    add("--from", metavar="RUN", help="take that run's data and settings, and add its answers")
    add(
        "--prior",
        metavar="π",
        help="the population's share of positives, or a range such as 0.1..0.2",
    )
    add(
        "--found",
        metavar="SHARE",
        help="the share of all positives that have a label, or a range such as 0.3..0.5",
    )
    add(
        "--rho",
        type=float,
        metavar="ρ",
        help="its share that the negatives stand for (default: estimated)",
    )
    add(
        "--threshold",
        type=json_or_text,
        metavar="T",
        help="a probability, f1, precision=0.9 or recall=0.9",
    )
    add("--value", metavar="COL", help="what a positive is worth: rank by chance times that")
    add("--cost", type=float, metavar="X", help="of checking a row: say how far down it pays")
    add("--by", metavar="COL", help="count what is left for each region, branch or other level")
    add("--method", help=f"{', '.join(METHODS)} or package.module:name; default: pubn")
    add(
        "--learner",
        choices=get_args(Config.model_fields["learner"].annotation),
        help="default: auto, a blend of those that suit the data",
    )
    add("--recipe", choices=["default", "paper"])
    add("--encoder", metavar="NAME", help="pretrained: dinov2-small or all-MiniLM-L6-v2")
    add("--seed", type=int, metavar="N")
    add("--resume", action="store_true", help="go on with an interrupted run")
    add_goal(parser)
    add_data(parser)


def _train(flags: Flags, searches: bool = False) -> int:
    from keras_pubn.cli import train_run
    from keras_pubn.runs.report import words

    resume, typed = flags.pop("resume"), flags.pop("typed")
    configured = configure(flags, searches)
    config = configured.config
    if config.search:
        config = with_full_space(config, config.search)
    with train_run.open_for_training(config, configured.name, resume) as run:
        console = Console(quiet=not is_chief(), logs=run.folder / "logs" if is_chief() else None)
        console.show(configured.findings)
        try:
            trained = train_run.train(config, run, console)
        except KeyboardInterrupt:
            again = [*typed, *([] if "out" in flags else ["--out", str(run.folder)])]
            again += [] if resume else ["--resume"]
            print(f"\nStopped. To go on:\n  pubn {quoted(*again)}", file=sys.stderr)
            return 130
    if trained is None:
        return 0
    if trained.result is None:
        console.say(f"{run.folder} is already finished.")
    else:
        console.say("\n".join(words.describe_result(trained.result, run.folder)))
    console.show(trained.findings, repeat_warnings=True)
    for line in words.next_step(trained.result, run.folder) if trained.result else ():
        console.say(line)
    return 0


def _inspect(flags: Flags) -> None:
    from keras_pubn.cli.inspecting import inspect

    duplicates = flags.pop("duplicates", None)
    inspection, console = inspect(configure(flags).config, duplicates), Console()
    console.say("\n".join(inspection.lines))
    console.show(inspection.findings)
