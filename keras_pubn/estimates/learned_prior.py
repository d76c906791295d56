"""What to expect of a table with given summary statistics, as learned from simulated tables.

Among the unlabeled rows, the log-odds of being positive are a piecewise linear function of the
standardised score. Its level is given by the share of positives, and its shape by three slopes.
Mixture density networks (Bishop, 1994) predict both for each labeling mechanism. They were fitted
to tables whose truth is known, which is simulation-based inference (Cranmer and others, 2020).
`benchmarks/fit_prior.py` writes all of their numbers to `prior.npz`.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from keras_pubn.estimates.summaries import FirstStageScores

FILE = Path(__file__).with_name("prior.npz")
MECHANISMS = (
    "fair",  # positives turned up at random (SCAR)
    "uneven",  # some kinds of positive turned up more often than others (SAR)
    "both",  # some positives turned up, and some rows were checked
    "checked",  # some kinds of row were checked more often than others (missing at random)
    "ruled",  # the top of a rule was checked, and no row like the unlabeled ones (no overlap)
    "random",  # rows were checked at random (missing completely at random)
)
# The mechanism of each Gaussian. Two for each allow for a skewed or two-peaked count.
COMPONENTS = np.repeat(np.arange(len(MECHANISMS)), 2)
BLEND_WEIGHTS = np.linspace(0, 1, 6)  # of the classifiers of P against N
OUTPUTS = 13 + len(BLEND_WEIGHTS)  # for each component
# Whether a Gaussian starts from the estimate for checked rows, or from that for SCAR.
_LEANS = np.where(MECHANISMS.index("checked") <= COMPONENTS, 1, -1).astype("float32")


class Mixture(NamedTuple):
    """Gaussians, along the last axis or the one before the slopes and the gains."""

    log_weight: Any
    level: Any  # the mean log-odds of positives among the unlabeled rows
    level_sd: Any
    slopes: Any  # the means of the three log-slopes of `curves`, at that level
    slopes_by_level: Any  # how they move with the level
    slopes_sd: Any
    gains: Any  # in average precision, for each of `BLEND_WEIGHTS`


def network(weights: Mapping[str, Any], inputs: Any, estimates: Any, ops: Any = np) -> Mixture:
    """Run one network. It gives a mixture for each table, whose `log_weight` is not yet normalised.

    Args:
        weights: by the layers' names.
        inputs: [table, summary], from `inputs_of`.
        estimates: for each table, `FirstStageScores.if_scar` and `FirstStageScores.if_checked`.
        ops: NumPy, or TensorFlow to train.
    """
    hidden = ops.tanh(inputs @ weights["first"] + weights["first_bias"])
    hidden = ops.tanh(hidden @ weights["second"] + weights["second_bias"])
    out = hidden @ weights["last"] + inputs @ weights["skip"] + weights["last_bias"]
    out = ops.reshape(out, (-1, len(COMPONENTS), OUTPUTS))
    # The level is a correction to a blend of the two classical estimates, and no surer than they.
    lean = ((ops.tanh(out[..., 12] + _LEANS) + 1) / 2)[..., None]
    anchor = (1 - lean) * estimates[:, None, 0] + lean * estimates[:, None, 1]
    level_sd = ops.sqrt(anchor[..., 1] ** 2 + ops.exp(2 * out[..., 2]))
    slopes = out[..., 3:6], out[..., 6:9], ops.exp(out[..., 9:12])
    return Mixture(out[..., 0], anchor[..., 0] + out[..., 1], level_sd, *slopes, out[..., 13:])


def inputs_of(evidence: FirstStageScores, fitted: Mapping[str, np.ndarray]) -> np.ndarray:
    """Standardise the summaries, within the simulations' range. A missing one is at its mean."""
    values = np.array([evidence.summaries.get(name, np.nan) for name in fitted["names"]])
    return np.nan_to_num((values.clip(*fitted["range"]) - fitted["mean"]) / fitted["sd"])


@cache
def load(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as saved:
        return dict(saved)


def predict(evidence: FirstStageScores, fitted: Mapping[str, np.ndarray]) -> Mixture:
    """Run every network on a table's summaries, and return all their Gaussians as one mixture."""
    inputs, members = inputs_of(evidence, fitted)[None], []
    estimates = np.array([[evidence.if_scar, evidence.if_checked]])
    for number in range(len(fitted["first"])):
        weights = {name: fitted[name][number] for name in fitted["layers"]}
        one = Mixture(*(part[0] for part in network(weights, inputs, estimates)))
        members.append(one._replace(log_weight=log_softmax(one.log_weight)))
    return Mixture(*map(np.concatenate, zip(*members, strict=True)))
