"""scikit-learn's own estimator checks."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_X_y

from keras_pubn import PUbNClassifier


class Relabeled(PUbNClassifier):
    """Turns the checks' small, fully labeled sets into labeled rows and an unlabeled copy."""

    def fit(self, X, y):
        if y is None:
            return super().fit(X, y)
        rows, y = check_X_y(X, y, accept_sparse="csr", ensure_all_finite="allow-nan")
        if type_of_target(y, raise_unknown=True) != "binary":
            raise ValueError("Unknown label type: y. Only binary classification is supported.")
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has one class.")
        at = np.tile(np.arange(len(y)), 2 * (1 + 10 // np.bincount(labels).min()))
        repeated = X.iloc[at] if hasattr(X, "iloc") else rows[at]
        super().fit(repeated, np.where(np.arange(len(at)) < len(at) / 2, labels[at], -1))
        self.classes_ = classes
        return self

    def predict(self, X):
        flags = super().predict(X)
        return self.classes_[flags]

    def score(self, X, y):
        return (self.predict(X) == y).mean()


pytestmark = pytest.mark.slow

ESTIMATOR = Relabeled(
    prior=0.5,
    learner="linear",  # The checks are about the interface, which every learner shares.
    sampling="separate",
    settings={"folds": 2, "baselines": False},
    random_state=0,
)


@pytest.mark.filterwarnings("ignore:(few_positives|no_signal|one_class|prior_|repeated|drift_)")
@parametrize_with_checks([ESTIMATOR])
def test_check(estimator, check):
    check(estimator)
