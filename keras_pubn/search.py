"""`pubn tune`: keras-tuner proposes settings, and the one training path tries them."""

import contextlib
import hashlib
import json
import math
import tempfile
from dataclasses import asdict, dataclass, replace
from typing import Any

import keras_tuner
import numpy as np
import pandas as pd
import tensorflow as tf
from keras_tuner import oracles
from tensorboard.plugins.hparams import api as hparams

from keras_pubn.checkpoint import Checkpoints
from keras_pubn.config import Config, Range, Search
from keras_pubn.distribute import helps_search, in_parallel_search
from keras_pubn.errors import PUbNError, TrainingFailed
from keras_pubn.files import atomic, read_json, write_json, write_text
from keras_pubn.hypermodel import declare
from keras_pubn.monitor import Monitor
from keras_pubn.preparation import Prepared
from keras_pubn.report import charts
from keras_pubn.run import Run
from keras_pubn.spaces import SIGMA_RATE, Space

_OBJECTIVE = keras_tuner.Objective("validation_risk", "min")
_DEFAULT_TRIALS = 20
_WORST_RISK = 2.0


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    epochs: int
    validation_risk: float | None = None
    failure: str = ""


def search(prepared: Prepared, run: Run, strategy: Any, monitor: Monitor) -> Prepared | None:
    """`prepared` with the best settings, or None in a worker of a parallel search."""
    config = prepared.config
    trials = _Trials(prepared, run, strategy, monitor)
    # keras-tuner's own files are not written atomically and lose a grid's place. So a resumed
    # search starts afresh from the same seed, and finished trials answer from our records.
    with tempfile.TemporaryDirectory() as scratch:
        tuner = _Tuner(_oracle(config, trials.space), directory=scratch)
        try:
            tuner.search(trials, verbose=0)
        except keras_tuner.errors.FatalError as fatal:
            raise fatal.args[0] from None
    return None if helps_search() else prepared.with_settings(**trials.conclude().settings)


def _oracle(config: Config, space: Space) -> keras_tuner.Oracle:
    plan = config.search or Search()
    hp = keras_tuner.HyperParameters()
    declare(hp, space)
    options = {
        "hyperparameters": hp,
        "seed": config.seed % 2**30 + 1,  # keras-tuner takes 0 for no seed
    }
    if plan.tuner == "grid":
        return oracles.GridSearchOracle(_OBJECTIVE, plan.max_trials, **options)
    if plan.tuner == "hyperband":
        oracle = oracles.HyperbandOracle(_OBJECTIVE, max_epochs=config.epochs, **options)
        oracle.max_trials = plan.max_trials
        return oracle
    random = plan.tuner == "random"
    kind = oracles.RandomSearchOracle if random else oracles.BayesianOptimizationOracle
    return kind(_OBJECTIVE, plan.max_trials or _DEFAULT_TRIALS, **options)


class _Trials:
    """Runs trials and keeps a record of each, which all processes of a search share."""

    def __init__(self, prepared: Prepared, run: Run, strategy: Any, monitor: Monitor) -> None:
        self._prepared, self._run, self._strategy, self._monitor = prepared, run, strategy, monitor
        self._checkpoints = Checkpoints(run.checkpoint, shared=in_parallel_search())
        self._folder = run.checkpoint / "trials"
        self._searched = (prepared.config.search or Search()).space
        self.space = dict(self._searched)
        rates = self.space.pop(SIGMA_RATE, [])
        if isinstance(rates, Range):
            rates = (np.geomspace if rates.log else np.linspace)(rates.min, rates.max, 4).tolist()
        self._sigma_rates = rates

    def outcome(self, hp: keras_tuner.HyperParameters) -> Trial:
        settings = declare(hp, self.space)
        epochs = (
            hp.values.get("tuner/epochs") or self._prepared.with_settings(**settings).config.epochs
        )
        name = hashlib.sha256(json.dumps([settings, epochs]).encode()).hexdigest()[:12]
        path = self._folder / f"{name}.json"
        if path.exists():
            return Trial(**read_json(path))
        trial = self._train(Trial(settings, epochs))
        self._log(trial, name)
        write_json(path, asdict(trial))
        outcome = trial.failure or f"validation risk {trial.validation_risk:.4f}"
        number = len(list(self._folder.glob("[!.]*.json")))
        self._monitor.say(f"Trial {number}: {_words(trial.settings)}, {epochs} epochs: {outcome}")
        return trial

    def _train(self, trial: Trial) -> Trial:
        # Self-training follows for the best trial alone, unless it is what the search is about.
        refines = any(name.startswith("refine") for name in trial.settings)
        settings = trial.settings if refines else {**trial.settings, "refine_rounds": 0}
        prepared = self._prepared.with_settings(**settings)
        try:
            learner = prepared.learner(self._strategy, self._checkpoints, self._monitor.fleeting())
            members = learner.train(prepared.folds, self._sigma_rates, trial.epochs)
        except TrainingFailed as error:
            return replace(trial, failure=f"failed. {error}")
        chosen = {SIGMA_RATE: members[0].sigma_learning_rate} if self._sigma_rates else {}
        return Trial(trial.settings | chosen, trial.epochs, learner.validation_risk(members))

    def _log(self, trial: Trial, name: str) -> None:
        writer = tf.summary.create_file_writer(str(self._run.folder / "logs" / f"trial-{name}"))
        with contextlib.closing(writer), writer.as_default():
            hparams.hparams({**trial.settings, "epochs": trial.epochs}, trial_id=name)
            risk = math.nan if trial.failure else trial.validation_risk
            tf.summary.scalar(_OBJECTIVE.name, risk, step=trial.epochs)

    def conclude(self) -> Trial:
        """Write the table and the plot, and return the best trial."""
        trials = [Trial(**read_json(path)) for path in sorted(self._folder.glob("[!.]*.json"))]
        trials.sort(key=lambda trial: (bool(trial.failure), trial.validation_risk or 0))
        failed = [trial for trial in trials if trial.failure]
        if len(failed) == len(trials):
            raise PUbNError(f"All {len(trials)} trials failed. The first one {failed[0].failure}")
        if failed:
            self._prepared.task.findings.warn(
                "failed_trials",
                f"{len(failed)} of {len(trials)} trials failed; trials.csv says why. The one "
                f"with {_words(failed[0].settings)} {failed[0].failure}",
            )
        rows = [trial.settings | asdict(trial) for trial in trials]
        table = pd.DataFrame(rows).drop(columns="settings")
        write_text(self._run.folder / "trials.csv", table.to_csv(index=False, lineterminator="\n"))
        with atomic(self._run.folder / "trials.png") as scratch:
            charts.trials(table, list(self._searched)).savefig(scratch, dpi=120)
        self._monitor.say(f"Best of {len(trials)} trials: {_words(trials[0].settings)}")
        return trials[0]


class _Tuner(keras_tuner.Tuner):
    def run_trial(self, trial: Any, trials: _Trials, **_: Any) -> float:
        try:
            risk = trials.outcome(trial.hyperparameters).validation_risk
        except Exception as error:
            # keras-tuner would take any error, even a full disk, for one failed trial.
            raise keras_tuner.errors.FatalError(error) from error
        # It prints a traceback for a failed trial, so it gets a risk above any real one.
        return _WORST_RISK if risk is None else risk


def _words(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{k}={v:.4g}" if type(v) is float else f"{k}={v}" for k, v in settings.items()
    )
