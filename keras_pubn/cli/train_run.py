"""`train` and `tune`. TensorFlow loads only after the user's input has been checked."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from keras_pubn.config import Config
from keras_pubn.data.readers.paper_sampling import draw_task, error_by_epoch
from keras_pubn.data.task import Task, TestSet
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings
from keras_pubn.models.neural import devices
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.progress import Progress
from keras_pubn.review import retraining
from keras_pubn.review.collecting import load_task
from keras_pubn.runs import claiming, resuming, saving
from keras_pubn.runs.evaluating import measure
from keras_pubn.runs.folder import Run
from keras_pubn.runs.report import words
from keras_pubn.runtime import load_tensorflow

_GO_ON = "The last checkpoint is intact: run the same command with --resume."


@dataclass(frozen=True)
class Trained:
    result: dict[str, Any] | None  # None if the run was finished before
    findings: Findings


def load(config: Config) -> tuple[Task, TestSet | None]:
    return draw_task(config, config.seed) if config.dataset else (load_task(config), None)


def open_for_training(config: Config, name: str, resume: bool) -> AbstractContextManager[Run]:
    if devices.in_parallel_search() and not config.out:
        raise PUbNError(
            "The chief and the workers of a search share one folder: give each the same --out."
        )
    resume = resume or devices.in_parallel_search()
    if _owns_the_run():
        return claiming.claim(config.out, name, resume)
    run = claiming.locate(config.out, name, resume)
    if devices.helps_search():
        claiming.check_usable(run, resume)
    return nullcontext(run)


def train(config: Config, run: Run, progress: Progress) -> Trained | None:
    """Train, after a search if the config has one. A process that only helps gets None."""
    started = time.monotonic()
    if run.is_finished:
        task = retraining.take_in(load(config)[0], config).task
        return Trained(None, resuming.confirm_finished(run, config, task))
    config = resuming.as_started(run, config)
    _join_cluster(config)
    task, test = load(config)
    if config.found is None:  # A named data set's samples are separate, so that is refused later.
        config = config.with_defaults(**task.known_shares)
    answered = retraining.take_in(task, config)
    task = answered.task
    if _owns_the_run():
        claiming.keep_private(run.folder, config.paths() + retraining.paths(config))
    for line in words.describe_task(task):
        progress.say(line)
    progress.show(task.findings)
    load_tensorflow(tiny_ops=_trains_the_papers_convnet(task, config))
    from keras_pubn.runs.handover import write_run
    from keras_pubn.training.fit import fit
    from keras_pubn.training.plan import make_plan

    progress.say(devices.describe(devices.choose_strategy(config.strategy)))
    progress.show(devices.check_gpu())
    plan = make_plan(task, config, progress, prior=answered.prior)
    progress.show(plan.findings)
    if test and config.log_test_error:
        progress.log_also(error_by_epoch(test, plan.rows.preprocessor.features))
    with _explaining_failures(config):
        progress.show(resuming.start(run, plan.config, plan.rows.fingerprint, _owns_the_run()))
        devices.require_agreement(
            devices.choose_strategy(config.strategy),
            [resuming.comparable(plan.config), plan.rows.fingerprint],
            "The workers differ in their config or data. Give all the same command and files.",
        )
        if config.search:
            from keras_pubn.runs.tuning import tune

            if (best := tune(plan, run, progress)) is None:
                return None
            plan = best
        outcome = fit(plan, Checkpoints(run.checkpoint, writes=devices.is_chief()), progress)
    if not devices.is_chief():
        return None
    outcome = retraining.prepare_review(run, outcome, answered.review)
    result = saving.describe(outcome, measure(outcome.scorer, test, progress)[0] if test else None)
    write_run(run, outcome, result)
    result = saving.finish(run, result, started)
    if answered.review:
        retraining.take_over(run, answered.review)
    return Trained(result, outcome.result.findings)


def _trains_the_papers_convnet(task: Task, config: Config) -> bool:
    """As far as can be told before TensorFlow loads: on an array of gray images."""
    if config.recipe != "paper" or config.encoder or "network" in config.given():
        return config.network == "paper_convnet"
    pixels = next(iter(task.source(task.groups.positive[:1]))).inputs.get("pixels")
    return pixels is not None and pixels.shape[3] == 1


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


@contextmanager
def _explaining_failures(config: Config) -> Iterator[None]:
    import tensorflow as tf

    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise PUbNError(
            f"Memory or disk space ran out ({error.message[:200]}). Free some. {_GO_ON}"
        ) from error
    except tf.errors.OpError as error:
        if not devices.joins_cluster(config.strategy):
            raise
        # A lost peer surfaces as any of several kinds of error, by the moment of its death.
        raise PUbNError(
            f"A worker stopped answering or failed ({error.message.strip()[:200]}). Restart all "
            f"of them. {_GO_ON}"
        ) from error
