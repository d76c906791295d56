"""The product's first stage on simulated situations, beside their truth."""

import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import situations
from draws import read_table, write_task
from scipy import optimize
from scipy.special import expit, logit, xlogy
from sklearn.metrics import average_precision_score

from keras_pubn.config import make_config
from keras_pubn.data.readers.open import load_task
from keras_pubn.data.store import FeatureStore
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.estimates import curves
from keras_pubn.estimates.learned_prior import BLEND_WEIGHTS
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.progress import Progress
from keras_pubn.runtime import load_tensorflow

# Real tables seldom have what papers have: separate samples of a common class that stands apart.
MADE_UP = [f"{kind}_{number}" for kind in ("made_up", "as_in_papers") for number in range(4)]
_SITUATIONS = 8  # of each population, whose features are computed once
# About the weight of P against N in each mechanism's list. The curve is fitted along that list.
_USUAL_WEIGHTS = {"fair": 0, "uneven": 0, "both": 0.2, "ruled": 0.4, "checked": 0.6, "random": 0.6}
_SLOPE_SD = 1.5
_MOST_GAIN = 25  # points. A list of a few positives swings wildly.


def examples_of(folder: Path, name: str, seed: int):
    """Situations of one table, each as the evidence and what the prior should make of it."""
    load_tensorflow()
    from keras_pubn.training.encoding import encode
    from keras_pubn.training.plan import make_first_stage

    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    story = "separate" if name.startswith("as_in_papers") else ""
    if story:
        cells, truth = situations.made_up_table(rng, least_apart=2.5, most_positive=0.5)
        truth = truth if rng.random() < 0.5 else 1 - truth
        people = situations.Population(cells, cells.to_numpy(float), truth, None)
    else:
        table = situations.made_up_table(rng) if name in MADE_UP else read_table(folder, name, seed)
        people = situations.population(*table, rng)
    with tempfile.TemporaryDirectory() as scratch:
        any_labels = np.where(rng.random(len(people.truth)) < 0.2, POSITIVE, UNLABELED)
        write_task(path := Path(scratch, "task.csv"), people.table, any_labels)
        config = make_config({"input": str(path), "label": "label", "id": "id", "seed": seed})
        whole = load_task(config)
        encoded = encode(whole, config, np.arange(whole.size), Progress())
    for _ in range(_SITUATIONS if len(people.truth) > 3000 else _SITUATIONS // 2):
        if (drawn := situations.situation(people, rng, story=story)) is None:
            continue
        store = FeatureStore(encoded.store.layout, len(drawn.rows), config.memory_mb)
        store.append(encoded.store.take(drawn.rows))
        task = Task.from_labels(whole.schema, whole.source, drawn.labels, drawn.pooled, ())
        if people.groups is not None:
            task = replace(task, clusters=people.groups[drawn.rows])
        try:
            folds = task.folds(5, seed, False)
        except PUbNError:  # too few groups
            continue
        stage = make_first_stage(task, config, replace(encoded, store=store), folds, Progress())
        evidence, unlabeled = stage.evidence(), stage.estimate_rows.unlabeled
        truth = people.truth[drawn.rows][unlabeled]
        scores = evidence.blend(_USUAL_WEIGHTS[drawn.mechanism]).unlabeled
        curve, variances = true_curve(scores, truth)
        precisions = _precisions(stage, unlabeled, truth)
        yield {
            "name": name,
            "mechanism": drawn.mechanism,
            "evidence": evidence,
            "curve": curve,
            "variances": variances / evidence.effective_size.unlabeled,
            "gains": (precisions - precisions[0]).clip(-_MOST_GAIN, _MOST_GAIN),
            "precision": precisions.max(),
        }


def true_curve(scores, truth):
    """The level and the log-slopes that best explain the truth, and the variance of each."""
    bins, share = curves.bins_of(scores), (truth.sum() + 0.5) / (len(truth) + 1)
    rows, positives = (np.bincount(bins, own, curves.BINS) for own in (None, truth))

    def residuals(slopes):
        """Each bin's root deviance, and a weak prior for what few positives leave open."""
        expected = rows * expit(curves.curves(scores, len(scores), share, slopes[None])[0])
        sides = (positives, expected + 1e-9), (rows - positives, rows - expected + 1e-9)
        deviance = 2 * sum(xlogy(seen, seen / due) for seen, due in sides)
        return np.append(
            np.sign(positives - expected) * np.abs(deviance) ** 0.5, slopes / _SLOPE_SD
        )

    def jacobian(slopes):
        return optimize.approx_fprime(slopes, residuals, 0.01)

    best = optimize.least_squares(residuals, np.zeros(3), jacobian, (-5, 4), ftol=1e-3)
    of_level = 1 / (len(truth) * share * (1 - share))
    of_slopes = np.diag(np.linalg.inv(best.jac.T @ best.jac))
    # The weak prior is taken out again, or the tables would seem more alike than they are.
    kept = np.maximum(1 - of_slopes / _SLOPE_SD**2, 0.02)
    return np.append(logit(share), best.x / kept), np.append(of_level, of_slopes / kept)


def _precisions(stage, rows, truth):
    """The list's average precision in percent, at each weight of the classifiers of P against N."""

    def standardised(scores):
        return (scores - scores.mean()) / (scores.std() + 1e-6)

    def joint(one):
        columns = [standardised(model.joint_logits(rows)) for model in one.fitted.values()]
        return standardised(one.weights @ columns)

    if not truth.any():
        return np.zeros(len(BLEND_WEIGHTS))
    own, between = joint(stage.p_against_rest), joint(stage.supervised or stage.p_against_rest)
    found = [average_precision_score(truth, own + w * (between - own)) for w in BLEND_WEIGHTS]
    return 100 * np.array(found)
