"""One call from a user's network and data to a trained Keras model, with its estimates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_pubn.config import Config, make_config
from keras_pubn.console import Console
from keras_pubn.data.schema import Schema
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.estimator import warn_of
from keras_pubn.files import write_text
from keras_pubn.findings import Finding, merged, notice
from keras_pubn.groups import GROUP_NAMES
from keras_pubn.method.risks import Risk
from keras_pubn.models.neural import devices
from keras_pubn.models.neural.own_rows import OwnRows
from keras_pubn.models.neural.own_training import OwnTraining
from keras_pubn.models.neural.stock_fit import StockFit
from keras_pubn.progress import Progress
from keras_pubn.runs.folder import refuse_overwriting
from keras_pubn.runs.report import words
from keras_pubn.runs.report.network_page import render_network_report
from keras_pubn.runtime import TURN
from keras_pubn.scoring.level import about_level
from keras_pubn.training import checks
from keras_pubn.training.assess import Outcome, assess
from keras_pubn.training.blend import Models
from keras_pubn.training.network_look import NetworkLook
from keras_pubn.training.plan import Encoded, Plan
from keras_pubn.training.self_training import self_train
from keras_pubn.training.steps import train_steps

_SETTINGS = (
    *("tau", "eta", "gamma", "loss", "beta", "reversal_rate", "warm_start"),
    *("refine_rounds", "refine_share", "refine_growth", "folds", "calibrate", "baselines", "found"),
)
_LEAST_STEPS = 20  # of an epoch, so that a small U still trains
_MOST_COPIES = 10  # A row with more is a common value, and no copy of another.
_NOTHING: Any = None  # The network reads the user's rows as they are, and none are stored.


@dataclass(frozen=True)
class FittedNetwork:
    """What `fit_network` returns.

    Attributes:
        model: from inputs to a calibrated probability. It adds only stock layers to the network.
        result: π, ρ, the threshold, estimates and warnings, as in a run's result.json.
    """

    model: keras.Model
    result: dict[str, Any]
    _page: str = field(repr=False)

    def report(self, path: str | Path) -> None:
        """Write the report, one self-contained HTML page."""
        refuse_overwriting(Path(path), [])
        write_text(Path(path), self._page)


def fit_network(
    network: Callable[[], keras.Model],
    positive: Any,
    unlabeled: Any,
    negative: Any = None,
    *,
    method: str | Risk = "pubn",
    prior: float | tuple[float, float] | None = None,
    rho: float | None = None,
    sampling: str = "separate",
    threshold: float | str = 0.5,
    epochs: int = 20,
    steps_per_epoch: int | None = None,
    batch_sizes: Mapping[str, int] | None = None,
    optimizer: Any = "adam",
    metrics: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    strategy: Any = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    verbose: int = 1,
) -> FittedNetwork:
    """Hold out rows, estimate π and ρ unless they are given, and train every step of a method.

    Args:
        network: a function that builds a new network, which returns one logit for each row.
        positive, unlabeled, negative: arrays, lists or dicts of them, or datasets of inputs alone.
            A dataset may be batched, shuffled, augmented, of unknown length or larger than memory.
        method: "pubn", "nnpu", "nnpnu", "pu_pn", "upu", "pn", "dist_pu", "vpu", "tedn",
            or a `Risk`.
        prior: π, the share of positives in the population, or the two ends of a range.
        rho: ρ, the share of the population that the negatives stand for.
        sampling: "separate" if `unlabeled` alone is a sample of the population; "pooled" if the
            labeled rows were taken out of it, so that all rows together are.
        threshold: a probability, "f1", "precision=0.9" or "recall=0.9".
        epochs: of each step. It keeps the weights of its best epoch on the validation rows.
        steps_per_epoch: by default one pass over the unlabeled rows, and at least 20.
        batch_sizes: as for `interleave`.
        optimizer: a name, an optimizer to copy for each step, or a function that makes one.
        metrics: such as `EstimatedAUC()`, to log and for callbacks to watch.
        callbacks: for each step's `fit`.
        strategy: a `tf.distribute.Strategy`, or a value of the config key.
        settings: further config keys, such as {"tau": 0.5, "folds": 3}.
        seed: of the splits, the shuffles and the first weights.
        verbose: 0 is silent, 1 shows the steps and the estimates, and 2 also each epoch.
    """
    named = {"method": method, "prior": prior, "rho": rho, "sampling": sampling, "seed": seed}
    named |= {"threshold": threshold, "epochs": epochs, "steps_per_epoch": steps_per_epoch or 1}
    config = _config(named, settings or {}, strategy if isinstance(strategy, str) else "auto")
    console = _Steps(quiet=not verbose or not devices.is_chief())
    with TURN:
        strategy = devices.choose_strategy(strategy) if isinstance(strategy, str) else strategy
        rows = OwnRows(list(zip(GROUP_NAMES, (positive, negative, unlabeled), strict=True)))
        options = {"epochs": epochs, "verbose": 2 * (verbose > 1)}
        options |= {"steps_per_epoch": steps_per_epoch} if steps_per_epoch else {}
        own = (optimizer, metrics, callbacks or [], strategy, config.warm_start, options)
        training = OwnTraining(network, rows.sample(), *own)
        task = _task(rows, config, strategy)
        console.say("\n".join([*words.describe_task(task), devices.describe(strategy)]))
        outcome = _fit(task, config, StockFit(rows, training, batch_sizes, _LEAST_STEPS), console)
        voters = [[voter.as_layer() for voter in member.voters] for member in outcome.members]
        model = training.assembled(voters, outcome.scorer.calibration)
    result = outcome.result.as_json()
    figures = (
        f"{name} {(one := result['estimated'][key])['value']:.1%} "
        f"({one['low']:.1%} to {one['high']:.1%})"
        for key, name in words.FIGURES.items()
    )
    console.say(words.describe_priors(result))
    console.say("Estimated on held-out rows (90% interval):\n  " + "\n  ".join(figures))
    console.show(tuple(f for f in outcome.result.findings if not f.is_warning))
    console.show(about_level(result))
    warn_of(outcome.result.findings)
    return FittedNetwork(model, result, render_network_report(result, outcome))


class _Steps(Console):
    """A line for each step, since a live bar would tangle with what Keras's callbacks print."""

    @contextmanager
    def step(self, title: str, name: str, members: int, epochs: int) -> Iterator[Any]:
        self.say(title)
        with Progress().step(title, name, members, epochs) as watcher:
            yield watcher


def _config(named: dict[str, Any], settings: Mapping[str, Any], strategy: str) -> Config:
    for key in settings.keys() - set(_SETTINGS):
        raise PUbNError(f"fit_network has no setting {key!r}. {did_you_mean(key, _SETTINGS)}")
    values = {"folds": 1, **settings, **named, "strategy": strategy}
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
    return make_config(plain, "fit_network")


def _task(rows: OwnRows, config: Config, strategy: Any) -> Task:
    labels = np.repeat(np.arange(3, dtype="int8"), [len(numbers) for numbers in rows.numbers])
    pooled, findings = config.sampling == "pooled", tuple(_check_augmentation(rows))
    task = Task.from_labels(Schema(kind="array"), _NOTHING, labels, pooled, findings)
    checks.check_method(task.counts, config.method, config.rho)
    digests = np.concatenate([part.digests for part in rows.parts])
    devices.require_agreement(
        strategy,
        digests.tolist(),
        "The workers read different rows, or read them in another order. Give all the same data, "
        "and give each shuffle a seed.",
    )
    # A labeled row that is also in U must not train in one role and measure in the other.
    _, first, copy_of, copies = np.unique_all(digests)
    clusters = np.where(copies[copy_of] <= _MOST_COPIES, first[copy_of], np.arange(rows.size))
    return replace(task, clusters=clusters) if len(np.unique(clusters)) < rows.size else task


def _check_augmentation(rows: OwnRows) -> Iterator[Finding]:
    frozen = [part.name for part in rows.parts if part.is_frozen()]
    varying = {part.name: 1.0 if part.name in frozen else part.varying() for part in rows.parts}
    most, least = (pick(varying, key=varying.__getitem__) for pick in (max, min))
    if varying[most] > 0.5 and not varying[least]:
        raise PUbNError(
            f"The {most} rows are augmented and the {least} rows are not, so the network would "
            "learn the augmentation. Augment all groups alike, or in the network's first layers."
        )
    if frozen:
        yield notice(
            "augmentation_frozen",
            f"The {frozen[0]} dataset changes its rows in a way that cannot be repeated for single "
            "rows, so training sees one form of each. Augment in a map() at the dataset's end, or "
            "in the network's first layers.",
        )
    if rows.augmented and not rows.has_plain_form:
        yield notice(
            "measured_augmented",
            "A map both augments and prepares the rows, so the held-out rows are augmented too, "
            "and the model may do better than is estimated. Augment in a map() of its own.",
        )


def _fit(task: Task, config: Config, learner: StockFit, progress: Progress) -> Outcome:
    """`make_plan` and `fit`, less all that reads features."""
    folds = task.folds(config.folds or 1, config.seed, common_holdout=False)
    shares = NetworkLook(task, folds[0], learner, config.seed, progress).shares(config)
    unread = Encoded(_NOTHING, _NOTHING, _NOTHING, {}, ())
    findings = merged(task.findings, shares.findings)
    plan = Plan(task, config, folds, unread, shares, findings, "network", None)
    members = train_steps(plan.course, learner, progress)
    return assess(plan, Models(self_train(plan.course, learner, members, progress)))
