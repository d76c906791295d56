"""keras-tuner proposes settings, and the one training path tries them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from keras_pubn.config import Config, Quick, Range, Search
from keras_pubn.data.sampling import some_of_each
from keras_pubn.errors import PUbNError, TrainingFailed
from keras_pubn.estimates import metrics
from keras_pubn.files import read_json, write_json
from keras_pubn.findings import merged, warning
from keras_pubn.groups import Groups
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.models.neural.devices import helps_search, in_parallel_search
from keras_pubn.models.neural.learner import Network
from keras_pubn.progress import Progress
from keras_pubn.training import fit
from keras_pubn.training.baselines import Baselines, as_judges
from keras_pubn.training.blend import Models, Trained, blend, choosing_rows
from keras_pubn.training.plan import Plan
from keras_pubn.training.spaces import SIGMA_RATE, for_learner
from keras_pubn.training.steps import validation_scores
from keras_pubn.training.tuners import declare, make_oracle
from keras_pubn.windows import temporary_folder

_WORST_LOSS = 2.0


@dataclass(frozen=True)
class Trial:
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
    """The paper does. Elsewhere what counts is the order of the list, and so the AUC."""
    return config.recipe == "paper"


@dataclass(frozen=True)
class _Timed(Plan):
    """A plan whose trials run on the earlier rows, since the latest ones are to measure it."""

    earlier: Plan = field(kw_only=True)

    def before_latest_rows(self, progress: Progress) -> Plan:
        return replace(self.earlier, config=self.config)


def for_search(plan: Plan, progress: Progress) -> Plan:
    if (earlier := plan.before_latest_rows(progress)) is None:
        return plan
    return _Timed(**{one.name: getattr(plan, one.name) for one in fields(plan)}, earlier=earlier)


def _tried(plan: Plan, folder: Path) -> tuple[Plan, Path]:
    """The plan that trials train, and where `fit` looks for that plan's checkpoints."""
    if not isinstance(plan, _Timed):
        return plan, folder
    (folder / "earlier").mkdir(exist_ok=True)  # for the locks of a parallel search
    return plan.earlier, folder / "earlier"


def search(
    plan: Plan, folder: Path, progress: Progress, on_trial: Callable[[str, Trial], None]
) -> list[Trial]:
    """The trials of all processes that share the checkpoints in `folder`, the best first.

    `plan` comes from `for_search`.
    """
    trials = _Trials(plan, folder, progress, on_trial)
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


def with_best(plan: Plan, trials: list[Trial], folder: Path) -> Plan:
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
        tried, folder = _tried(plan, folder)
        tried = _against_default(tried, Checkpoints(folder))
        plan = replace(plan, earlier=tried) if isinstance(plan, _Timed) else tried
    return plan.with_settings(**trials[0].settings)


def _against_default(plan: Plan, checkpoints: Checkpoints) -> Plan:
    """Add the default settings to the baselines, which only holdout rows judge."""
    baselines = plan.shares.baselines
    rows = baselines.rows or some_of_each(plan.folds[0].holdout, plan.config.seed)
    models = fit.train(plan, checkpoints, Progress())
    unseen = blend(plan.task, plan.folds, models, plan.shares.prior.value, rows.rows()).unseen
    baselines = Baselines(rows, {**baselines.scores, "default_settings": rows.pick(unseen)})
    return replace(plan, shares=replace(plan.shares, baselines=baselines))


class _Trials:
    """Runs trials and keeps a record of each, which all processes of a search share."""

    def __init__(
        self, plan: Plan, folder: Path, progress: Progress, on_trial: Callable[[str, Trial], None]
    ) -> None:
        self._plan, checkpoints = _tried(plan, folder)
        self._progress, self._on_trial = progress, on_trial
        self._checkpoints = Checkpoints(checkpoints, shared=in_parallel_search())
        self._folder = folder / "trials"
        self._quick: dict[Quick, list[Trained]] = {}
        self.space = for_learner((plan.config.search or Search()).space, plan.learner)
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
            f"validation AUC {trial.validation_auc:.4f}, risk {trial.validation_risk:.4f}"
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
        rates = () if trial.is_default else self._sigma_rates
        try:
            members = fit.train_networks(plan, self._checkpoints, progress, rates, trial.epochs)
        except TrainingFailed as error:
            return replace(trial, failure=f"failed. {error}")
        first = members[0].steps.get("sigma") if members else None
        if rates and isinstance(first, Network):
            trial = replace(trial, settings=trial.settings | {SIGMA_RATE: first.learning_rate})
        if (quick := plan.config.view(Quick)) not in self._quick:
            self._quick[quick] = fit.train_quick(plan)
        scores = _validation_scores(plan, Models(members, self._quick[quick]))
        risk = metrics.sigmoid_risk(scores, plan.shares.prior.value)
        judges, prior = as_judges(scores, plan.shares.prior, plan.shares.labeled_by == "found")
        auc = metrics.auc(judges, prior.value)
        return replace(trial, validation_risk=risk, validation_auc=auc)


def _validation_scores(plan: Plan, models: Models) -> Groups:
    if not models.others:
        return validation_scores(models.members)
    rows = choosing_rows(plan.folds)
    return rows.pick(
        blend(plan.task, plan.folds, models, plan.shares.prior.value, rows.rows()).unseen
    )


class _Tuner(keras_tuner.Tuner):
    def run_trial(self, trial: Any, trials: _Trials, **_: Any) -> float:
        try:
            # It prints a traceback for a failed trial, so that gets a loss above any real one.
            return trials.loss(trial.hyperparameters)
        except Exception as error:
            # keras-tuner would take any error, even a full disk, for one failed trial.
            raise keras_tuner.errors.FatalError(error) from error
