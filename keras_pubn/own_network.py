"""`fit_network`: from a user's network and data to a trained Keras model, with its estimates.

The rows stay in the user's arrays or datasets (`OwnRows`), and Keras's own `fit` trains on them
(`StockFit`). The splits, the class prior, the method's steps and the calibration are those of any
other run.
"""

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
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.estimator import warn_of
from keras_pubn.files import write_text
from keras_pubn.groups import GROUP_NAMES
from keras_pubn.method.model import has_strings
from keras_pubn.method.risks import Risk
from keras_pubn.models.neural import devices
from keras_pubn.models.neural.keras_fit import OwnTraining, StockFit
from keras_pubn.models.neural.own_rows import OwnRows
from keras_pubn.progress import Progress
from keras_pubn.runs.folder import refuse_overwriting
from keras_pubn.runs.report import words
from keras_pubn.runs.report.page import render_report
from keras_pubn.runtime import TURN
from keras_pubn.scoring.rows import about_level
from keras_pubn.training import checks
from keras_pubn.training.fit import fit_own_network

_SETTINGS = (
    *("tau", "eta", "gamma", "loss", "beta", "reversal_rate", "warm_start"),
    *("refine_rounds", "refine_share", "refine_growth", "folds", "calibrate", "baselines", "found"),
)
_LEAST_STEPS = 20  # of an epoch, so that a small U still trains
_MOST_COPIES = 10  # A row with more is a common value, and no copy of another.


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

    Returns:
        The model, which gives calibrated probabilities, and what was estimated about it.
    """
    named = {"method": method, "prior": prior, "rho": rho, "sampling": sampling, "seed": seed}
    named |= {"threshold": threshold, "epochs": epochs, "steps_per_epoch": steps_per_epoch or 1}
    config = _config(named, settings or {}, strategy if isinstance(strategy, str) else "auto")
    console = _Steps(quiet=not verbose or not devices.is_chief())
    with TURN:
        strategy = devices.choose_strategy(strategy) if isinstance(strategy, str) else strategy
        rows = OwnRows(list(zip(GROUP_NAMES, (positive, negative, unlabeled), strict=True)))
        options = {"epochs": epochs, "verbose": 2 if verbose > 1 else 0}
        if steps_per_epoch:
            options["steps_per_epoch"] = steps_per_epoch
        sample, callbacks = rows.sample(), callbacks or []
        training = OwnTraining(
            network, sample, optimizer, metrics, callbacks, strategy, config.warm_start, options
        )
        task = _task(rows, config, strategy)
        console.say("\n".join([*words.describe_task(task), devices.describe(strategy)]))
        learner = StockFit(rows, training.fit, batch_sizes, _LEAST_STEPS)
        outcome = fit_own_network(task, config, learner, console)
        networks = [
            [training.off_replicas(voter.as_layer()) for voter in member.voters]
            for member in outcome.members
        ]
        model = _probability_model(networks, outcome.calibration, sample)
    result = outcome.result.as_json()
    console.say(words.describe_priors(result))
    console.say("Estimated on held-out rows (90% interval):")
    for key, name in words.FIGURES.items():
        figure = result["estimated"][key]
        console.say(f"  {name} {figure['value']:.1%} ({figure['low']:.1%} to {figure['high']:.1%})")
    console.show(tuple(f for f in outcome.result.findings if not f.is_warning))
    console.show(about_level(result))
    warn_of(outcome.result.findings)
    return FittedNetwork(model, result, render_report(result, outcome).html)


def _probability_model(
    networks: list[list[keras.Model]], calibration: Calibration, sample: Any
) -> keras.Model:
    """Join each fold's networks by stock layers, so that the model loads without this package.

    As in `Scorer`, the lowest logit of a fold counts, and the folds are averaged and calibrated.
    """
    layers, inputs = keras.layers, _inputs(networks[0][0], sample)

    def joined(kind: type, parts: list[Any]) -> Any:
        return kind(dtype="float32")(parts) if len(parts) > 1 else parts[0]

    of_folds = []
    for fold, own in enumerate(networks):
        for number, network in enumerate(own):
            network.name = f"network_{fold}_{number}"  # Keras wants them to differ.
        logits = [layers.Reshape([1], dtype="float32")(network(inputs)) for network in own]
        of_folds.append(joined(layers.Minimum, logits))
    scale, shift = float(calibration.slope), float(calibration.shift)
    logit = layers.Rescaling(scale, shift, dtype="float32")(joined(layers.Average, of_folds))
    model = keras.Model(inputs, layers.Activation("sigmoid", dtype="float32")(logit))
    if has_strings(sample):
        model.supports_jit = model.jit_compile = False
    return model


def _inputs(network: keras.Model, sample: Any) -> Any:
    """New inputs like the network's own, or like the rows if it declares none."""
    if isinstance(network, keras.Sequential):
        like = network.inputs[0] if len(network.inputs) == 1 else sample
    else:
        like = getattr(network, "input", sample) if hasattr(network, "outputs") else sample

    def new_input(part: Any) -> Any:
        dtype = keras.backend.standardize_dtype(part.dtype).replace("float64", "float32")
        name = part.name if isinstance(part, keras.KerasTensor) else None
        return keras.Input(tuple(part.shape[1:]), dtype=dtype, name=name)

    return keras.tree.map_structure(new_input, like)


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
    return make_config(values, "fit_network")


def _task(rows: OwnRows, config: Config, strategy: Any) -> Task:
    """The rows' labels and which of them are copies, from which the splits are made."""
    labels = np.repeat(np.arange(3, dtype="int8"), [len(numbers) for numbers in rows.numbers])
    pooled, findings = config.sampling == "pooled", tuple(rows.check_augmentation())
    no_source: Any = None  # The network reads the user's rows itself.
    task = Task.from_labels(Schema(kind="array"), no_source, labels, pooled, findings)
    checks.check_method(task.counts, config.method, config.rho)
    hashes = rows.hashes()
    devices.require_agreement(
        strategy,
        hashes.tolist(),
        "The workers read different rows, or read them in another order. Give all the same data, "
        "and give each shuffle a seed.",
    )
    # A labeled row that is also in U must not train in one group and be held out in the other.
    _, first, copy_of, copies = np.unique_all(hashes)
    clusters = np.where(copies[copy_of] <= _MOST_COPIES, first[copy_of], np.arange(rows.size))
    return replace(task, clusters=clusters) if len(np.unique(clusters)) < rows.size else task
