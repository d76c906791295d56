"""How a model compares with the two plain alternatives to PU learning.

One takes the unlabeled rows as negative, and the other trains on the labeled rows alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_pubn.estimates import metrics
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.groups import EffectiveSize, Groups

# A smaller difference in AUC is not worth a verdict.
_MATTERS = 0.001


@dataclass(frozen=True)
class Baselines:
    """Scores of rows that neither they nor the run's model have seen."""

    rows: Groups | None = None
    scores: Mapping[str, Groups] = field(default_factory=dict)  # by name


def compare(
    baselines: Baselines,
    out_of_fold: np.ndarray,
    calibration: Calibration,
    prior: Proportion,
    effective_size: EffectiveSize,
    is_found: bool = True,
) -> dict[str, Any]:
    """Compare a model with each baseline, as result.json has it.

    Args:
        out_of_fold: the model's out-of-fold logit for every row.
        is_found: whether the positives turned up by themselves, and were not checked rows.

    Returns:
        By name: the baseline's estimated error, ours less theirs, and a verdict on the rankings.
    """
    if baselines.rows is None:
        return {}
    others = {
        name: reference_sample(own, prior, is_found)[0] for name, own in baselines.scores.items()
    }
    ours, prior = reference_sample(baselines.rows.pick(out_of_fold), prior, is_found)
    our_flags = ours.map(replace(calibration, threshold=0.5).flags)
    comparisons = {}
    for name, theirs in others.items():
        # That baseline has no boundary of its own, so it flags the share π.
        cut = np.quantile(theirs.unlabeled, 1 - prior.value) if name == "blank_as_negative" else 0
        gain = metrics.auc_gain(ours, theirs, prior.value, effective_size)
        better = gain["low"] > _MATTERS
        # An alarm needs twice the margin, or one equal model in twenty would raise it.
        worse = 2 * gain["high"] - gain["value"] < -_MATTERS
        flags = Groups(*(scores >= cut for scores in theirs))
        comparisons[name] = {
            "error": metrics.estimate_rates(
                theirs, float(cut), prior, effective_size=effective_size
            )["error"],
            "difference": metrics.error_difference(our_flags, flags, prior.value, effective_size),
            "auc_gain": gain,
            "verdict": "better" if better else "worse" if worse else "unclear",
        }
    return comparisons


def reference_sample(
    scores: Groups, prior: Proportion, is_found: bool
) -> tuple[Groups, Proportion]:
    """Return the scores that tell a better ranking from a worse one, and their share of positives.

    Checked rows are no sample of the population's positives, so there the labeled rows decide.
    """
    if is_found or not len(scores.negative):
        return scores, prior
    labeled = np.concatenate(scores[:2])
    return scores._replace(unlabeled=labeled), Proportion.given(len(scores.positive) / len(labeled))
