"""`PUbNClassifier`: the training of `pubn train` as a scikit-learn estimator."""

import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_pubn import upgrade
from keras_pubn.config import Config, Reading, make_config
from keras_pubn.console import Console
from keras_pubn.data.labels import labels_from_python
from keras_pubn.data.readers.open import python_rows, python_task
from keras_pubn.data.tables.formats import as_frame
from keras_pubn.errors import PUbNError
from keras_pubn.files import read_json, write_text
from keras_pubn.findings import Findings
from keras_pubn.groups import POSITIVE, UNLABELED, Groups
from keras_pubn.models.neural.checkpoints import Checkpoints
from keras_pubn.review import retraining
from keras_pubn.review.store import Store
from keras_pubn.runs import predicting, saving, scores
from keras_pubn.runs.folder import Run, claim, refuse_overwriting
from keras_pubn.runs.report import words
from keras_pubn.runtime import TURN, load_tensorflow
from keras_pubn.scoring.drift import DriftCheck
from keras_pubn.scoring.profile import Profile
from keras_pubn.scoring.reasons import reason_columns, reasons_for
from keras_pubn.scoring.rows import Scored, about_level, score

# The constructor's arguments that are config keys, and the config keys that it cannot take.
_ARGUMENTS = ("method", "learner", "prior", "found", "rho", "sampling", "threshold")
_COMMAND_ONLY = {"input", "positives", "unlabeled_data", "negatives", "dataset", "out", "search"}


class PUbNClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier learned from positive, unlabeled and, if any, biased negative rows.

    The setting and the default method are those of Hsieh, Niu and Sugiyama, "Classification from
    Positive, Unlabeled and Biased Negative Data", ICML 2019.

    `X` is an array, a sparse matrix, a pandas or polars frame, or a list of texts. In `y`, 1 is
    positive, 0 is negative and -1 (or None) is unlabeled; "positive" and "negative" work too.

    Args:
        method: "pubn", "nnpu", "nnpnu", "pu_pn", "upu" or "pn".
        learner: "auto" for an ensemble that suits the data, "network", "trees" or "linear".
        prior: the class prior π: the share of positives in the population, or a range such as
            (0.1, 0.2). Estimated if None.
        found: in place of `prior`, the share of all positives that have a label, or a range.
        rho: ρ, the share of the population that the negatives stand for. Estimated if None.
        network: a Keras model to copy, or a function from one row's shape to a new model. It
            returns one logit, and reads arrays as they are. If None, the recipe chooses.
        sampling: "pooled" if the labeled rows came out of `X`'s population, so that all rows
            together are a sample of it; "separate" if the unlabeled rows alone are.
        threshold: a probability, "f1", "precision=0.9" or "recall=0.9".
        settings: further config keys, such as {"epochs": 10, "encoder": "all-MiniLM-L6-v2"}.
        random_state: the seed.
        verbose: whether to show counts and progress.

    Attributes:
        prior_, rho_, threshold_: the values in use.
        result_: estimates and warnings, as in a run's result.json.
        networks_: each fold's network, over the features.
        sigma_networks_: each fold's first step, if that is a network. It is with
            `learner="network"` or a `network` of your own, and not in the default ensemble.
    """

    _training: saving.TrainedRun | None = None  # It holds the training rows, so no pickle has it.

    def __init__(
        self,
        method: str = "pubn",
        *,
        learner: str = "auto",
        prior: float | tuple[float, float] | None = None,
        found: float | tuple[float, float] | None = None,
        rho: float | None = None,
        network: Any = None,
        sampling: str = "pooled",
        threshold: float | str = 0.5,
        settings: dict[str, Any] | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.learner = learner
        self.prior = prior
        self.found = found
        self.rho = rho
        self.network = network
        self.sampling = sampling
        self.threshold = threshold
        self.settings = settings
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Estimate the class prior unless it is given, then train and calibrate the model.

        Args:
            X: the rows.
            y: 1 for positive, 0 for negative, and -1 or None for unlabeled.
            groups: a value for each row, such as its customer. Rows with one value share a fold.
        """
        config, started, X = self._config(), time.monotonic(), _as_pandas(X)
        if y is None:
            raise PUbNError("PUbNClassifier requires y to be passed, but the target y is None.")
        if _is_text(X):
            config = config.with_defaults(types={"text": "text"})
        rows = self._checked(X, reset=True)
        labels = column_or_1d(np.asarray(y, dtype=object), warn=True)
        check_consistent_length(rows, labels)
        task = python_task(rows, _labels(labels), config, self.network is not None, groups)
        console = Console(quiet=not self.verbose)
        console.say("\n".join(words.describe_task(task)))
        with TURN:
            load_tensorflow()
            from keras_pubn.training.fit import fit
            from keras_pubn.training.plan import make_plan

            plan, rows = make_plan(task, config, console, self.network)
            outcome = fit(plan, rows, Checkpoints(), console)
            self._training = training = saving.TrainedRun(outcome)
            result = training.result() | {"seconds": round(time.monotonic() - started, 1)}
            self._set_fitted(outcome.scorer, training.config, training.profile(), result)
        console.show(outcome.result.findings)
        warn_of(outcome.result.findings)
        return self

    @classmethod
    def load(cls, run: str | Path) -> Self:
        """Return the fitted model in a run folder, as `pubn train` or `save` wrote it."""
        saved = Run.finished(run)
        config, result = saved.config(), read_json(saved.result)
        arguments = {name: getattr(config, name) for name in _ARGUMENTS}
        model = cls(**arguments | {"sampling": result["sampling"]}, random_state=config.seed)
        with TURN:
            scorer = predicting.open_scorer(saved)
        model._set_fitted(scorer, config, scores.open_profile(saved), result)
        return model

    def save(self, run: str | Path) -> None:
        """Write a new run folder. After `load` or a pickle it has no work list and no report."""
        check_is_fitted(self)
        training = self._training
        if training and len(training.ids) > len(training.ids.unique()):
            raise PUbNError("The IDs repeat. Fit again with an id column that is unique, or none.")
        with TURN, claim(str(run), "", resume=False) as new:
            if training:
                retraining.prepare_review(new, training.outcome, None)
                Store.of(new).set(model_report=training.save(new, self.result_))
            else:
                saving.save_model(new, self._scorer, self._trained_with, self._profile)
            saving.finish(new, self.result_)

    def export(self, out: str | Path) -> Path:
        """Write a SavedModel under the folder `out` as `pubn export` does, and return its path."""
        check_is_fitted(self)
        with TURN:
            return predicting.export(self._scorer, Path(out), about_level(self.result_))

    def report(self, path: str | Path) -> None:
        """Write the report to `path`, as one self-contained HTML page."""
        check_is_fitted(self)
        if not self._training:
            raise PUbNError(
                "The report shows training rows, and a loaded or unpickled model has none. Open "
                "its run's report.html, or call report() after fit()."
            )
        refuse_overwriting(Path(path), [])
        with TURN:
            write_text(Path(path), self._training.report(self.result_).html)

    def explain(self, X: Any, reasons: int = 3) -> pd.DataFrame:
        """Score rows, and name the cells or words that raised each score most.

        Args:
            X: the rows.
            reasons: how many to name for each row.

        Returns:
            A frame with the columns `probability`, `prediction`, `reason_1` and so on.
        """
        check_is_fitted(self)
        explain, parts = reasons_for(self._scorer, self._profile, reasons), []
        for scored in self._scored(X):
            own = {"probability": scored.probability, "prediction": scored.prediction.astype(int)}
            parts.append(pd.DataFrame(own | reason_columns(explain(scored), reasons)))
        warn_of(about_level(self.result_))
        columns = ["probability", "prediction", *reason_columns([], reasons)]
        table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else table

    def decision_function(self, X: Any) -> np.ndarray:
        """Return calibrated log-odds, shifted so that the threshold lies at 0."""
        return self._logits(X) - logit(self.threshold_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probabilities of being negative and positive, with shape (rows, 2)."""
        probability = expit(self._logits(X))
        warn_of(about_level(self.result_))
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> np.ndarray:
        """Return 1 for each row whose probability reaches `threshold_`, and 0 for the others."""
        return (self.decision_function(X) >= 0).astype(int)

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy: measured if `y` labels every row, and otherwise estimated.

        The estimate is 1 − π(1 − 2r) − f, where r is the recall on the labeled positives and f is
        the share of the population that is predicted positive. It cannot choose between priors.
        """
        flags, labels = self.predict(X), labels_from_python(y, need_unlabeled=False)
        check_consistent_length(flags, labels)
        if not (labels == UNLABELED).any():
            return float((flags == (labels == POSITIVE)).mean())
        if not (labels == POSITIVE).any():
            raise PUbNError("Scoring needs positive rows. Split with StratifiedKFold.")
        groups = Groups.of(np.arange(len(labels)), labels, self.sampling == "pooled").pick(flags)
        return float(1 - self.prior_ * (1 - 2 * groups.positive.mean()) - groups.unlabeled.mean())

    @property
    def networks_(self) -> list[Any]:
        return list(self._scorer.networks)

    @property
    def sigma_networks_(self) -> list[Any]:
        return list(self._scorer.sigma_networks)

    def _set_fitted(self, scorer: Any, config: Config, profile: Any, result: dict) -> None:
        self._scorer, self._trained_with, self._profile = scorer, config, profile
        self._reading = Reading(decimal=config.decimal, date_order=config.date_order)
        self.classes_ = np.array([0, 1])
        self.prior_, self.rho_ = result["prior"]["value"], result["rho"]["value"]
        self.threshold_, self.result_ = result["threshold"], result

    def _config(self) -> Config:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        own = {name: getattr(self, name) for name in _ARGUMENTS} | {"seed": seed}
        settings = self.settings or {}
        if misplaced := sorted(settings.keys() & (own.keys() | _COMMAND_ONLY)):
            raise PUbNError(
                f"settings holds {misplaced}, which the estimator's own arguments set or which "
                "only the command reads. Remove them."
            )
        return make_config(own | settings, "PUbNClassifier")

    def _checked(self, X: Any, reset: bool) -> Any:
        if _is_text(X):
            return pd.DataFrame({"text": list(X)})
        if not isinstance(X, pd.DataFrame):
            options = {"accept_sparse": "csr", "allow_nd": True, "ensure_all_finite": "allow-nan"}
            return validate_data(self, X, reset=reset, **options)
        # Later, a table's columns are matched by name.
        if reset or self._scorer.preprocessor.schema.kind != "table":
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X.copy(deep=False)  # The caller may go on to add or change columns.

    def _scored(self, X: Any) -> Iterator[Scored]:
        """Yield scored batches. At the end, warn of unreadable cells and of drift."""
        check_is_fitted(self)
        X, schema = _as_pandas(X), self._scorer.preprocessor.schema
        rows = self._checked(X, reset=False)
        if _is_text(X) and len(schema.columns) == 1:
            rows.columns = [schema.columns[0].name]
        elif schema.columns and not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(rows, columns=getattr(self, "feature_names_in_", None))
        watch = DriftCheck(self._scorer, self._profile)
        yield from watch.over(score(self._scorer, python_rows(rows, schema, self._reading)(None)))
        warn_of(watch.findings())

    def _logits(self, X: Any) -> np.ndarray:
        raw = np.concatenate([np.empty(0, "float32"), *(part.raw for part in self._scored(X))])
        return self._scorer.calibration.logits(raw)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in super().__getstate__().items() if key != "_training"}
        if "_scorer" in state:
            with TURN, tempfile.TemporaryDirectory() as folder:
                self._scorer.save(path := Path(folder, "model.keras"))
                state["_scorer"] = path.read_bytes()
            # As plain values, which a later release reads as it reads a run's files.
            state["_profile"] = self._profile and self._profile.model_dump()
            state["_trained_with"] = self._trained_with.model_dump()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state := upgrade.pickled(state))
        if "_scorer" in state:
            self._profile = Profile(**state["_profile"]) if state["_profile"] else None
            self._trained_with = make_config(state["_trained_with"])
            with TURN, tempfile.TemporaryDirectory() as folder:
                run = Run(Path(folder))
                run.model.write_bytes(state["_scorer"])
                self._scorer = predicting.open_scorer(run)


def _as_pandas(X: Any) -> Any:
    is_series = hasattr(X, "to_pandas") and not hasattr(X, "columns")
    return X.to_pandas() if is_series else as_frame(X)


def _labels(labels: np.ndarray) -> np.ndarray:
    try:
        return labels_from_python(labels)
    except PUbNError as error:
        if set(pd.unique(labels)) not in ({0, 1}, {0, 1, 2}):
            raise
        raise PUbNError(
            f"{error} If this comes from cross_val_predict: for probabilities it renumbers y, "
            "which loses the unlabeled rows. Use its method='predict', or fit each split yourself."
        ) from None


def _is_text(X: Any) -> bool:
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return flat and not sparse.issparse(X) and any(isinstance(value, str) for value in X)


def warn_of(findings: Findings) -> None:
    """Issue a `UserWarning` for each warning, and for the two notes that must not go unseen."""
    for finding in findings:
        if finding.is_warning or finding.code in ("column_dropped", "level_guessed"):
            warnings.warn(f"{finding.code}: {finding.message}", UserWarning, stacklevel=3)
