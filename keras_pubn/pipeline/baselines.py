"""The two cheap alternatives to PUbN, and how a model compares with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_pubn.estimates import metrics
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.estimates.priors import Share
from keras_pubn.roles import Groups, Worth

# A smaller difference in AUC is not worth a verdict.
_MATTERS = 0.001


@dataclass(frozen=True)
class Baselines:
    """Scores of rows that neither they nor the run's model have seen."""

    rows: Groups | None = None
    scores: Mapping[str, Groups] = field(default_factory=dict)  # by name


def compare(
    baselines: Baselines, unseen: np.ndarray, calibration: Calibration, prior: Share, worth: Worth
) -> dict[str, Any]:
    """Each baseline's estimated error, ours less theirs, and a verdict on the two rankings."""
    if baselines.rows is None:
        return {}
    ours = baselines.rows.pick(unseen)
    our_flags = ours.map(replace(calibration, threshold=0.5).flags)
    comparisons = {}
    for name, theirs in baselines.scores.items():
        # Blank as negative has no boundary of its own, so it flags the share π.
        cut = np.quantile(theirs.unlabeled, 1 - prior.value) if name == "blank_as_negative" else 0
        gain = metrics.auc_gain(ours, theirs, prior.value, worth)
        better, worse = gain["low"] > _MATTERS, gain["high"] < -_MATTERS
        flags = Groups(*(scores >= cut for scores in theirs))
        comparisons[name] = {
            "error": metrics.estimate_rates(theirs, float(cut), prior, worth=worth)["error"],
            "difference": metrics.error_difference(our_flags, flags, prior.value, worth),
            "auc_gain": gain,
            "verdict": "better" if better else "worse" if worse else "unclear",
        }
    return comparisons
