"""keras-tuner proposes settings, and the one training path tries them."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from keras_pubn.config import Range, Search
from keras_pubn.errors import PUbNError, TrainingFailed
from keras_pubn.files import read_json, write_json
from keras_pubn.findings import merged, warning
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.learners.neural.devices import in_parallel_search
from keras_pubn.learners.neural.learner import Network
from keras_pubn.pipeline import fit
from keras_pubn.pipeline.plan import Plan
from keras_pubn.pipeline.spaces import SIGMA_RATE
from keras_pubn.pipeline.tuners import declare, make_oracle
from keras_pubn.progress import Progress

_WORST_RISK = 2.0


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    epochs: int
    validation_risk: float | None = None
    failure: str = ""

    @property
    def words(self) -> str:
        return ", ".join(
            f"{k}={v:.4g}" if type(v) is float else f"{k}={v}" for k, v in self.settings.items()
        )


def search(
    plan: Plan, folder: Path, progress: Progress, on_trial: Callable[[str, Trial], None]
) -> list[Trial]:
    """The trials of all processes that share the checkpoints in `folder`, the best first."""
    trials = _Trials(plan, folder, progress, on_trial)
    # keras-tuner's own files are not written atomically and lose a grid's place. So a resumed
    # search starts afresh from the same seed, and finished trials answer from our records.
    with tempfile.TemporaryDirectory() as scratch:
        tuner = _Tuner(make_oracle(plan.config, trials.space), directory=scratch)
        try:
            tuner.search(trials, verbose=0)
        except keras_tuner.errors.FatalError as fatal:
            raise fatal.args[0] from None
    return sorted(trials.finished(), key=lambda t: (bool(t.failure), t.validation_risk or 0))


def with_best(plan: Plan, trials: list[Trial]) -> Plan:
    failed = [trial for trial in trials if trial.failure]
    if len(failed) == len(trials):
        raise PUbNError(f"All {len(trials)} trials failed. The first one {failed[0].failure}")
    if failed:
        message = (
            f"{len(failed)} of {len(trials)} trials failed; trials.csv says why. The one "
            f"with {failed[0].words} {failed[0].failure}"
        )
        plan = replace(plan, findings=merged(plan.findings, [warning("failed_trials", message)]))
    return plan.with_settings(**trials[0].settings)


class _Trials:
    """Runs trials and keeps a record of each, which all processes of a search share."""

    def __init__(
        self, plan: Plan, folder: Path, progress: Progress, on_trial: Callable[[str, Trial], None]
    ) -> None:
        self._plan, self._progress, self._on_trial = plan, progress, on_trial
        self._checkpoints = Checkpoints(folder, shared=in_parallel_search())
        self._folder = folder / "trials"
        self.space = dict((plan.config.search or Search()).space)
        rates = self.space.pop(SIGMA_RATE, [])
        if isinstance(rates, Range):
            rates = (np.geomspace if rates.log else np.linspace)(rates.min, rates.max, 4).tolist()
        self._sigma_rates = rates

    def finished(self) -> list[Trial]:
        return [Trial(**read_json(path)) for path in sorted(self._folder.glob("[!.]*.json"))]

    def outcome(self, hp: keras_tuner.HyperParameters) -> Trial:
        settings = declare(hp, self.space)
        epochs = hp.values.get("tuner/epochs") or self._plan.with_settings(**settings).config.epochs
        name = hashlib.sha256(json.dumps([settings, epochs]).encode()).hexdigest()[:12]
        path = self._folder / f"{name}.json"
        if path.exists():
            return Trial(**read_json(path))
        trial = self._train(Trial(settings, epochs))
        self._on_trial(name, trial)
        write_json(path, asdict(trial))
        outcome = trial.failure or f"validation risk {trial.validation_risk:.4f}"
        number = len(self.finished())
        self._progress.say(f"Trial {number}: {trial.words}, {epochs} epochs: {outcome}")
        return trial

    def _train(self, trial: Trial) -> Trial:
        # Self-training follows for the best trial alone, unless it is what the search is about.
        refines = any(name.startswith("refine") for name in trial.settings)
        settings = trial.settings if refines else {**trial.settings, "refine_rounds": 0}
        plan, progress = self._plan.with_settings(**settings), self._progress.fleeting()
        try:
            members = fit.train(plan, self._checkpoints, progress, self._sigma_rates, trial.epochs)
        except TrainingFailed as error:
            return replace(trial, failure=f"failed. {error}")
        first = members[0].steps.get("sigma")
        if self._sigma_rates and isinstance(first, Network):
            trial = replace(trial, settings=trial.settings | {SIGMA_RATE: first.learning_rate})
        return replace(trial, validation_risk=fit.validation_risk(plan, members))


class _Tuner(keras_tuner.Tuner):
    def run_trial(self, trial: Any, trials: _Trials, **_: Any) -> float:
        try:
            risk = trials.outcome(trial.hyperparameters).validation_risk
        except Exception as error:
            # keras-tuner would take any error, even a full disk, for one failed trial.
            raise keras_tuner.errors.FatalError(error) from error
        # It prints a traceback for a failed trial, so it gets a risk above any real one.
        return _WORST_RISK if risk is None else risk
