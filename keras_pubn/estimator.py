"""The scikit-learn estimator."""

import tempfile
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from keras_pubn.config import Config, Reading, make_config
from keras_pubn.console import Console
from keras_pubn.data.labels import roles_from_python
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings
from keras_pubn.learners.neural.checkpoints import Checkpoints
from keras_pubn.readers.open import python_rows, python_task
from keras_pubn.report import words
from keras_pubn.roles import POSITIVE, UNLABELED, Groups
from keras_pubn.runtime import load_tensorflow
from keras_pubn.scoring.rows import raw_logits

_COMMAND_ONLY = {"input", "positives", "unlabeled_data", "negatives", "dataset", "out", "search"}


class PUbNClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier learned from positive, unlabeled and, if any, biased negative rows.

    `X` is an array, a sparse matrix, a DataFrame or a list of texts. In `y`, 1 is positive, 0 is
    negative and -1 (or None) is unlabeled; the words "positive" and "negative" work too.

    Args:
        method: "pubn", "nnpu", "nnpnu", "pu_pn", "upu" or "pn".
        prior: π, the share of positives in the population. Estimated if None.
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
        networks_, sigma_networks_: each fold's classifier and first step, over the features.
    """

    def __init__(
        self,
        method: str = "pubn",
        *,
        prior: float | None = None,
        rho: float | None = None,
        network: Any = None,
        sampling: str = "pooled",
        threshold: float | str = 0.5,
        settings: dict[str, Any] | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.prior = prior
        self.rho = rho
        self.network = network
        self.sampling = sampling
        self.threshold = threshold
        self.settings = settings
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        config = self._config()
        if y is None:
            raise PUbNError("PUbNClassifier requires y to be passed, but the target y is None.")
        if _is_text(X):
            config = config.with_defaults(types={"text": "text"})
        rows = self._checked(X, reset=True)
        labels = column_or_1d(np.asarray(y, dtype=object), warn=True)
        check_consistent_length(rows, labels)
        task = python_task(rows, roles_from_python(labels), config, self.network is not None)
        load_tensorflow()
        from keras_pubn.pipeline.fit import fit
        from keras_pubn.pipeline.plan import make_plan

        console = Console(quiet=not self.verbose)
        for line in words.describe_task(task):
            console.say(line)
        outcome = fit(make_plan(task, config, console, self.network), Checkpoints(), console)
        result = outcome.result
        self._scorer = outcome.scorer
        self._reading = Reading(decimal=config.decimal, date_order=config.date_order)
        self.classes_ = np.array([0, 1])
        self.prior_, self.rho_ = result.prior.value, result.rho.value
        self.threshold_ = result.threshold
        self.result_ = result.as_json()
        console.show(result.findings)
        _warn(result.findings)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Calibrated log-odds less the threshold's, so that 0 is the boundary."""
        return self._logits(X) - logit(self.threshold_)

    def predict_proba(self, X: Any) -> np.ndarray:
        probability = expit(self._logits(X))
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> np.ndarray:
        return (self.decision_function(X) >= 0).astype(int)

    def score(self, X: Any, y: Any) -> float:
        """The accuracy: estimated from P and U if `y` has unlabeled rows, else measured.

        The estimate depends on `prior_`, so it cannot choose between priors.
        """
        flags, roles = self.predict(X), roles_from_python(y, need_unlabeled=False)
        check_consistent_length(flags, roles)
        if not (roles == UNLABELED).any():
            return float((flags == (roles == POSITIVE)).mean())
        if not (roles == POSITIVE).any():
            raise PUbNError("Scoring needs positive rows. Split with StratifiedKFold.")
        groups = Groups.of(np.arange(len(roles)), roles, self.sampling == "pooled").pick(flags)
        return float(1 - self.prior_ * (1 - 2 * groups.positive.mean()) - groups.unlabeled.mean())

    @property
    def networks_(self) -> list[Any]:
        return list(self._scorer.networks)

    @property
    def sigma_networks_(self) -> list[Any]:
        return list(self._scorer.sigma_networks)

    def _config(self) -> Config:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        names = ("method", "prior", "rho", "sampling", "threshold")
        own = {name: getattr(self, name) for name in names} | {"seed": seed}
        settings = self.settings or {}
        if misplaced := sorted(settings.keys() & (own.keys() | _COMMAND_ONLY)):
            raise PUbNError(
                f"settings holds {misplaced}, which the estimator's own arguments set or which "
                "only the command reads. Remove them."
            )
        # Parameter grids are often NumPy arrays.
        plain = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in (own | settings).items()
        }
        return make_config(plain, "PUbNClassifier")

    def _checked(self, X: Any, reset: bool) -> Any:
        if _is_text(X):
            return pd.DataFrame({"text": list(X)})
        if not isinstance(X, pd.DataFrame):
            options = {"accept_sparse": "csr", "allow_nd": True, "ensure_all_finite": "allow-nan"}
            return validate_data(self, X, reset=reset, **options)
        # Later, a table's columns are matched by name.
        if reset or self._scorer.preprocessor.schema.kind != "table":
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        rows, schema = self._checked(X, reset=False), self._scorer.preprocessor.schema
        if _is_text(X) and len(schema.columns) == 1:
            rows.columns = [schema.columns[0].name]
        elif schema.columns and not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(rows, columns=getattr(self, "feature_names_in_", None))
        raw, findings = raw_logits(self._scorer, python_rows(rows, schema, self._reading)(None))
        _warn(findings)
        return self._scorer.calibration.logits(raw)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_scorer" in state:
            with tempfile.TemporaryDirectory() as folder:
                self._scorer.save(path := Path(folder, "model.keras"))
                state["_scorer"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_scorer" in state:
            self._reading = Reading(**vars(self._reading))  # with the keys that came later
            load_tensorflow()
            from keras_pubn.scoring.scorer import load_scorer

            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "model.keras")).write_bytes(state["_scorer"])
                self._scorer = load_scorer(path)


def _is_text(X: Any) -> bool:
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return flat and not sparse.issparse(X) and any(isinstance(value, str) for value in X)


def _warn(findings: Findings) -> None:
    for finding in findings:
        if finding.is_warning:
            warnings.warn(f"{finding.code}: {finding.message}", UserWarning, stacklevel=3)
