"""keras-tuner proposes settings, and the one training path tries them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from keras_pubn.config import Config, Range, SearchConfig, TreeAndLinearConfig
from keras_pubn.errors import PUbNError, TrainingFailed
from keras_pubn.estimates import metrics
from keras_pubn.files import read_json, write_json
from keras_pubn.findings import merged, warning
from keras_pubn.groups import Groups, subsample_groups
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.models.neural.devices import helps_search, in_parallel_search
from keras_pubn.models.neural.learner import Network
from keras_pubn.progress import Progress
from keras_pubn.training.baselines import Baselines, reference_sample
from keras_pubn.training.blend import Component, Models, blend, selection_rows
from keras_pubn.training.encoding import Encoded
from keras_pubn.training.fit import checkpoints_of, train_on_features
from keras_pubn.training.plan import Plan
from keras_pubn.training.second_stage import train_networks, train_trees_and_linear
from keras_pubn.training.spaces import SIGMA_RATE, for_learner
from keras_pubn.training.steps import validation_scores
from keras_pubn.training.tuners import declare, make_oracle
from keras_pubn.windows import temporary_folder

_WORST_LOSS = 2.0


@dataclass(frozen=True)
class Trial:
    """One set of settings, and how it did on the validation rows."""

    settings: dict[str, Any]
    epochs: int
    validation_risk: float | None = None
    validation_auc: float | None = None
    is_default: bool = False
    failure: str = ""

    def loss(self, config: Config) -> float:
        if self.failure:
            return _WORST_LOSS
        by_risk = chooses_by_risk(config)
        return (self.validation_risk or 0) if by_risk else -(self.validation_auc or 0)

    @property
    def words(self) -> str:
        return ", ".join(
            f"{k}={v:.4g}" if type(v) is float else f"{k}={v}" for k, v in self.settings.items()
        )


def chooses_by_risk(config: Config) -> bool:
    """Tell whether the validation risk picks the best trial, as in the paper, or the AUC."""
    return config.recipe == "paper"


def _tried(plan: Plan) -> Plan:
    """The plan that trials train. If the latest rows are to measure, no trial may see them."""
    if plan.evaluation and plan.evaluation.measured_on == "latest rows":
        return plan.evaluation
    return plan


def search(
    plan: Plan,
    rows: Encoded,
    folder: Path,
    progress: Progress,
    on_trial: Callable[[str, Trial], None],
) -> list[Trial]:
    """Run the search of `plan.config`.

    Args:
        folder: for checkpoints and the trials' records, shared by all processes of the search.
        on_trial: called with the name and the outcome of each new trial.

    Returns:
        The trials of all processes, the best first.
    """
    trials = _Trials(_tried(plan), rows, folder, progress, on_trial)
    if not helps_search():
        trials.recorded(trials.default)
    # keras-tuner's own files are not written atomically and lose a grid's place. So a resumed
    # search starts afresh from the same seed, and finished trials answer from our records.
    with temporary_folder() as scratch:
        tuner = _Tuner(make_oracle(plan.config, trials.space), directory=scratch)
        try:
            tuner.search(trials, verbose=0)
        except keras_tuner.errors.FatalError as fatal:
            raise fatal.args[0] from None
    return sorted(trials.finished(), key=lambda t: (t.loss(plan.config), not t.is_default))


def with_best(plan: Plan, rows: Encoded, trials: list[Trial], folder: Path) -> Plan:
    """Return the plan with the best trial's settings, and the default ones as a baseline."""
    failed = [trial for trial in trials if trial.failure]
    if len(failed) == len(trials):
        raise PUbNError(f"All {len(trials)} trials failed. The first one {failed[0].failure}")
    if failed:
        message = (
            f"{len(failed)} of {len(trials)} trials failed; trials.csv says why. The one "
            f"with {failed[0].words} {failed[0].failure}"
        )
        plan = replace(plan, findings=merged(plan.findings, [warning("failed_trials", message)]))
    if any(trial.is_default and not trial.failure for trial in trials[1:]):
        tried = _against_default(_tried(plan), rows, folder)
        plan = tried if _tried(plan) is plan else replace(plan, evaluation=tried)
    return plan.with_settings(**trials[0].settings)


def _against_default(plan: Plan, rows: Encoded, folder: Path) -> Plan:
    """Add the default settings to the baselines, which only holdout rows judge."""
    baselines = plan.priors.baselines
    held = baselines.rows or subsample_groups(plan.folds[0].holdout, plan.config.seed)
    models = train_on_features(plan, rows, Checkpoints(folder), Progress())
    logits = blend(plan, models, held.rows()).out_of_fold
    baselines = Baselines(held, {**baselines.scores, "default_settings": held.pick(logits)})
    return replace(plan, priors=replace(plan.priors, baselines=baselines))


class _Trials:
    """Runs trials and keeps a record of each, which all processes of a search share."""

    def __init__(
        self,
        plan: Plan,
        rows: Encoded,
        folder: Path,
        progress: Progress,
        on_trial: Callable[[str, Trial], None],
    ) -> None:
        self._plan, self._rows = plan, rows
        self._progress, self._on_trial = progress, on_trial
        self._checkpoints = checkpoints_of(plan, Checkpoints(folder, shared=in_parallel_search()))
        self._folder = folder / "trials"
        self._others: dict[TreeAndLinearConfig, list[Component]] = {}
        self.space = for_learner((plan.config.search or SearchConfig()).space, plan.learner)
        usual = {name: getattr(plan.config, name) for name in self.space}
        self.default = Trial(usual, plan.config.epochs, is_default=True)
        rates = self.space.pop(SIGMA_RATE, [])
        if isinstance(rates, Range):
            rates = (np.geomspace if rates.log else np.linspace)(rates.min, rates.max, 4).tolist()
        self._sigma_rates = rates

    def finished(self) -> list[Trial]:
        return [Trial(**read_json(path)) for path in sorted(self._folder.glob("[!.]*.json"))]

    def outcome(self, hp: keras_tuner.HyperParameters) -> Trial:
        settings = declare(hp, self.space)
        epochs = hp.values.get("tuner/epochs") or self._plan.with_settings(**settings).config.epochs
        return self.recorded(Trial(settings, epochs))

    def loss(self, hp: keras_tuner.HyperParameters) -> float:
        return self.outcome(hp).loss(self._plan.config)

    def recorded(self, trial: Trial) -> Trial:
        key = json.dumps([trial.settings, trial.epochs])
        name = "default" if trial.is_default else hashlib.sha256(key.encode()).hexdigest()[:12]
        path = self._folder / f"{name}.json"
        if path.exists():
            return Trial(**read_json(path))
        trial = self._train(trial)
        self._on_trial(name, trial)
        write_json(path, asdict(trial))
        outcome = trial.failure or (
            f"validation AUC {trial.validation_auc:.4f}, error {trial.validation_risk:.4f}"
        )
        title = f"Trial {len(self.finished())}" + " (the default)" * trial.is_default
        length = f", {trial.epochs} epochs" * self._plan.trains_networks
        self._progress.say(f"{title}: {trial.words}{length}: {outcome}")
        return trial

    def _train(self, trial: Trial) -> Trial:
        # Self-training follows for the best trial alone, unless it is what the search is about.
        refines = any(name.startswith(("refine", "mixup")) for name in trial.settings)
        settings = trial.settings if refines else {**trial.settings, "refine_rounds": 0}
        plan, progress = self._plan.with_settings(**settings), self._progress.fleeting()
        rates, members = () if trial.is_default else self._sigma_rates, []
        if plan.trains_networks:
            learner = self._rows.network_learner(plan.config, self._checkpoints)
            learner = replace(learner, stop_epoch=trial.epochs)
            for_sigma = [learner.with_sigma_rate(rate) for rate in rates]
            try:
                members = train_networks(plan, learner, progress, for_sigma)
            except TrainingFailed as error:
                return replace(trial, failure=f"failed. {error}")
            if rates and isinstance(first := members[0].steps.get("sigma"), Network):
                trial = replace(trial, settings=trial.settings | {SIGMA_RATE: first.learning_rate})
        if (quick := plan.config.view(TreeAndLinearConfig)) not in self._others:
            self._others[quick] = train_trees_and_linear(plan)
        scores = _validation_scores(plan, Models(members, self._others[quick]))
        risk = metrics.sigmoid_risk(scores, plan.priors.prior.value)
        scores, prior = reference_sample(
            scores, plan.priors.prior, plan.priors.labeled_by == "found"
        )
        return replace(trial, validation_risk=risk, validation_auc=metrics.auc(scores, prior.value))


def _validation_scores(plan: Plan, models: Models) -> Groups:
    if not models.others:
        return validation_scores(models.members)
    rows = selection_rows(plan.folds)
    return rows.pick(blend(plan, models, rows.rows()).out_of_fold)


class _Tuner(keras_tuner.Tuner):
    def run_trial(self, trial: Any, trials: _Trials, **_: Any) -> float:
        try:
            # It prints a traceback for a failed trial, so that gets a loss above any real one.
            return trials.loss(trial.hyperparameters)
        except Exception as error:
            # keras-tuner would take any error, even a full disk, for one failed trial.
            raise keras_tuner.errors.FatalError(error) from error
