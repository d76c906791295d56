"""`pubn train` and `pubn tune`. The function `train` is the outline of a whole run.

TensorFlow takes seconds to load, so it and the modules that need it are imported only after the
user's input has been read and checked.

Several processes can work on one run: the workers of a TF_CONFIG cluster, or those of a parallel
search. Only one of them, the chief, owns the run folder and writes the result.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from keras_pubn.cli.flags import Flags, add_training, configure
from keras_pubn.config import Config
from keras_pubn.console import Console
from keras_pubn.data import fingerprint
from keras_pubn.data.readers.paper_sampling import draw_task, error_by_epoch
from keras_pubn.data.task import Task, TestSet
from keras_pubn.errors import PUbNError
from keras_pubn.models.neural import devices
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.progress import Progress
from keras_pubn.review import retraining
from keras_pubn.review.collecting import load_task
from keras_pubn.review.store import Store
from keras_pubn.runs import folder, saving
from keras_pubn.runs.folder import Run
from keras_pubn.runs.predicting import measure
from keras_pubn.runs.report import words
from keras_pubn.runtime import load_tensorflow
from keras_pubn.training.spaces import with_full_space
from keras_pubn.windows import quoted


def train(config: Config, run: Run, progress: Progress) -> None:
    """Train the model that `config` describes into `run`, or resume the training there."""
    if run.is_finished:
        _confirm_finished(config, run, progress)
        return
    started = time.monotonic()
    config = folder.with_started_settings(run, config)
    _join_cluster(config)

    # 1. Read the data, and the answers of an earlier review if the config names one.
    task, test_set = load_data(config)
    if config.found is None:  # Only a named data set knows π and ρ, and --found is refused there.
        config = config.with_defaults(**task.known_shares)
    answered = retraining.load_answers(task, config)
    task = answered.task
    if _owns_the_run():
        folder.keep_private(run.folder, config.paths() + retraining.paths(config))
    progress.say("\n".join(words.describe_task(task)))
    progress.show(task.findings)

    # 2. Plan: compute features, split the rows into folds, and estimate the class prior.
    load_tensorflow(tiny_ops=_has_tiny_ops(task, config))
    from keras_pubn.training.fit import fit
    from keras_pubn.training.plan import make_plan

    strategy = devices.choose_strategy(config.strategy)
    progress.say(devices.describe(strategy))
    progress.show(devices.check_gpu())
    plan, rows = make_plan(task, config, progress, prior=answered.prior)
    progress.show(plan.findings)
    if test_set and config.log_test_error:
        progress.log_also(error_by_epoch(test_set, rows.preprocessor.features))

    # 3. Train, after a search for the best settings if the config has one.
    with _explaining_failures(config):
        data = rows.fingerprint
        progress.show(folder.record_start(run, plan.config, data, writes=_owns_the_run()))
        mend = "The workers differ in their config or data. Give all the same command and files."
        devices.require_agreement(strategy, [folder.comparable(plan.config), data], mend)
        if config.search:
            from keras_pubn.runs.tuning import tune

            plan = tune(plan, rows, run, progress)
        if devices.helps_search():
            return
        outcome = fit(plan, rows, Checkpoints(run.checkpoint, writes=devices.is_chief()), progress)
    if not devices.is_chief():
        return

    # 4. Write the run. It counts as finished once result.json exists, so that comes last.
    trained = saving.TrainedRun(retraining.prepare_review(run, outcome, answered.review))
    result = trained.result()
    if test_set:
        result["test"] = measure(outcome.scorer, test_set, progress)[0]
    model_section = trained.save(run, result)
    if not config.dataset:  # The review redraws the report as it goes on, around this section.
        Store.of(run).set(model_report=model_section)
    result["seconds"] = round(time.monotonic() - started, 1)
    saving.finish(run, result)
    if answered.review:
        retraining.move_review(run, answered.review)

    # 5. Tell the user what was found, and what to do next.
    progress.say("\n".join(words.describe_result(result, run.folder)))
    progress.show(trained.outcome.result.findings, repeat_warnings=True)
    if words.is_unverified(result):
        progress.say(words.next_step(result, run.folder))


def load_data(config: Config) -> tuple[Task, TestSet | None]:
    """Read the user's files, or sample a named data set, which also has a test set."""
    return draw_task(config, config.seed) if config.dataset else (load_task(config), None)


def open_run(config: Config, name: str, resume: bool) -> AbstractContextManager[Run]:
    """Lock the run folder if this process is the chief, and otherwise only find it."""
    if devices.in_parallel_search() and not config.out:
        raise PUbNError("All processes of a search share one folder: give each the same --out.")
    resume = resume or devices.in_parallel_search()
    if _owns_the_run():
        return folder.claim(config.out, name, resume)
    run = folder.locate(config.out, name, resume)
    if devices.helps_search():
        folder.check_usable(run, resume)
    return nullcontext(run)


def _confirm_finished(config: Config, run: Run, progress: Progress) -> None:
    """Say that there is nothing to resume, unless the config or the data has changed."""
    task = retraining.load_answers(load_data(config)[0], config).task
    progress.show(folder.check_finished(run, config, fingerprint.of_task(task)))
    progress.say(f"{run.folder} is already finished.")


def _owns_the_run() -> bool:
    return devices.is_chief() and not devices.helps_search()


def _join_cluster(config: Config) -> None:
    if not devices.joins_cluster(config.strategy):
        return
    if config.search:
        raise PUbNError(
            "A search spreads over machines through keras-tuner's chief and workers, and not "
            "through TF_CONFIG. Unset it, and see docs/scale.md."
        )
    load_tensorflow()
    devices.choose_strategy(config.strategy)


def _has_tiny_ops(task: Task, config: Config) -> bool:
    """Guess whether the network is a table's, or the paper's ConvNet for gray images."""
    if task.schema.kind == "table":
        return not config.encoder and "network" not in config.given()
    if config.recipe != "paper" or config.encoder or "network" in config.given():
        return config.network == "paper_convnet"
    pixels = next(iter(task.source(task.groups.positive[:1]))).inputs.get("pixels")
    return pixels is not None and pixels.shape[3] == 1


@contextmanager
def _explaining_failures(config: Config) -> Iterator[None]:
    """Turn those of TensorFlow's errors that the user can mend into messages."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        if isinstance(error, tf.errors.ResourceExhaustedError):
            cause = "Memory or disk space ran out. Free some."
        elif devices.joins_cluster(config.strategy):  # A lost peer raises any of several errors.
            cause = "A worker stopped answering or failed. Restart all of them."
        else:
            raise
        raise PUbNError(
            f"{cause} The last checkpoint is intact: run the same command with --resume. "
            f"TensorFlow said: {error.message.strip()[:200]}"
        ) from error


@contextmanager
def saying_how_to_resume(typed: Sequence[str], out: Path) -> Iterator[None]:
    """After Ctrl-C, print the command line `typed` with the flags that resume it in `out`."""
    try:
        yield
    except KeyboardInterrupt:
        flags = {word.partition("=")[0] for word in typed}
        again = [*typed] if "--out" in flags else [*typed, "--out", str(out)]
        again += [] if "--resume" in flags else ["--resume"]
        print(f"\nStopped. To go on:\n  pubn {quoted(*again)}", file=sys.stderr)
        raise


def add_train(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_train_command)
    add_training(parser)


def add_tune(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=lambda flags: _train_command(flags, searches=True))
    tuners = ["grid", "random", "bayesian", "hyperband"]
    parser.add_argument("--tuner", choices=tuners, help="default: grid")
    parser.add_argument("--max-trials", type=int, metavar="N")
    add_training(parser)


def _train_command(flags: Flags, searches: bool = False) -> None:
    resume, typed = flags.pop("resume"), flags.pop("typed")
    config, name, findings = configure(flags, searches)
    if config.search:
        config = with_full_space(config, config.search)
    with open_run(config, name, resume) as run, saying_how_to_resume(typed, run.folder):
        console = Console(logs=run.folder / "logs") if devices.is_chief() else Progress()
        console.show(findings)
        train(config, run, console)
