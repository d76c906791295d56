"""Other estimators of π, for comparison. All but pulearn's get the package's own scores."""

import warnings

import numpy as np
import pulearn
from scipy import ndimage, stats

from keras_pubn.pipeline.plan import Prepared
from keras_pubn.pipeline.probe import Probe
from keras_pubn.roles import Groups


def bbe(scores: Groups, margin: float = 1.0) -> float:
    """Best bin estimation (Garg et al., 2021), with a factor on its margin."""
    samples = scores.positive, scores.unlabeled
    q_p, q_u = ((s >= np.sort(scores.positive)[:, None]).mean(axis=1) for s in samples)
    noise = sum(np.sqrt(np.log(40) / 2 / len(s)) for s in samples)
    return float((q_u / q_p)[np.argmin((q_u + 1.01 * margin * noise) / q_p)])


def ted(probe: Probe, scores: Groups, rounds: int = 3) -> float:
    """TED^n (the same paper): drop the likeliest positives of U, retrain and estimate again."""
    for _ in range(rounds):
        cut = np.quantile(scores.unlabeled, 1 - min(bbe(scores), 0.9))
        others = np.setdiff1d(probe.rows, probe.groups.unlabeled[scores.unlabeled > cut])
        scores = probe.by_group(probe.out_of_fold(probe.groups.positive, others))
    return bbe(scores)


def dedpul(scores: Groups) -> float:
    """DEDPUL (Ivanov, 2019), simplified: EM on a smoothed, rising ratio of score densities."""
    unlabeled = np.sort(scores.unlabeled)
    grid = np.linspace(unlabeled[0], unlabeled[-1], 300)
    p, u = (stats.gaussian_kde(s)(grid) for s in (scores.positive, unlabeled))
    ratio = np.interp(unlabeled, grid, p / (u + 1e-9))
    ratio = np.maximum.accumulate(ndimage.uniform_filter1d(ratio, len(ratio) // 20))
    share = 0.99
    for _ in range(100):
        share = np.minimum(share * ratio, 1).mean()
    return float(share)


def estimates(prepared: Prepared) -> dict[str, float]:
    task = prepared.task
    probe = Probe(prepared.store, task.groups, prepared.config.seed)
    scores = probe.by_group(probe.out_of_fold(probe.groups.positive))
    found = {"BBE": bbe(scores), "BBE, ⅓ margin": bbe(scores, 1 / 3)}
    found |= {"TED^n": ted(probe, scores), "DEDPUL": dedpul(scores)}

    rows = np.union1d(task.groups.positive, task.groups.unlabeled)
    features, labeled = prepared.store.take(rows), np.isin(rows, task.groups.positive)
    x = features["vector"] if "vector" in features else probe.views(rows)[0]
    for name, rival in (
        ("pulearn histogram", pulearn.HistogramMatchPriorEstimator),
        ("pulearn EM", pulearn.ScarEMPriorEstimator),
    ):
        with warnings.catch_warnings(action="ignore"):
            share = rival().estimate(x, labeled.astype(int)).pi
        # pulearn's share is of all the rows it was given, which here may include P beside U.
        found[name] = share if task.pooled else (share - labeled.mean()) / (1 - labeled.mean())
    return found
