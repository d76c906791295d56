"""The protocol of Hsieh, Niu and Sugiyama (ICML 2019) for a fully labeled data set.

The training split is shuffled and *cut* in two. Positives P, unlabeled rows U and biased negatives
bN are drawn from before the cut, independently of each other, so they may overlap. Validation and
holdout rows are drawn likewise, a fifth as many, each from one half of the rows after the cut.
"""

from collections.abc import Callable

import numpy as np

from keras_pubn.config import DataConfig
from keras_pubn.data.readers.datasets import load_named
from keras_pubn.data.schema import SCHEMA_VERSION, Batch, subset
from keras_pubn.data.splits import Fold
from keras_pubn.data.store import Features
from keras_pubn.data.task import Task, TestSet
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.groups import Groups
from keras_pubn.progress import Curve

_VALIDATION_DIVISOR = 5


def draw_task(config: DataConfig, seed: int) -> tuple[Task, TestSet]:
    """Draw P, U and bN from the data set that the config names.

    Returns:
        The task, which holds no true label, and the rows with true labels to test on. With
        `test_on=holdout` those are the last half of the rows after the cut, not the test split.
    """
    train, test = load_named(config.dataset or "", config.data_dir)
    known = np.unique(train.classes).tolist()
    for name in (*config.positive_classes, *config.negative_weights):
        if name not in known:
            raise PUbNError(f"{config.dataset} has no class {name!r}. {did_you_mean(name, known)}")
    size = len(train.classes)
    cut = config.cut or size * 2 // 3
    if cut >= size:
        raise PUbNError(
            f"cut is {cut:,}, but {config.dataset} has {size:,} training rows. Lower it."
        )
    order = np.random.default_rng(seed).permutation(size)
    pools = [order[:cut], *np.array_split(order[cut:], 2)]
    draws = [_draw(pool, part, train.classes, config, seed) for part, pool in enumerate(pools)]
    used = Groups.union(draws).rows()
    fold = Fold(*(draw.map(used.searchsorted) for draw in draws))
    task = Task(
        train.schema.model_copy(update={"version": SCHEMA_VERSION}),
        subset(train.source, used),
        len(used),
        fold.train,
        fold.train.unlabeled,
        pooled=False,
        fixed_fold=fold,
        known_shares=_class_shares(train.classes, config),
    )
    if config.test_on == "holdout":
        rows = np.sort(pools[2])
        truth = np.isin(train.classes[rows], config.positive_classes)
        return task, TestSet(subset(train.source, rows), truth)
    return task, TestSet(test.source, np.isin(test.classes, config.positive_classes))


def error_by_epoch(
    test: TestSet, features: Callable[[Batch], Features]
) -> Callable[[Curve], dict[str, float]]:
    """Return a function for `Progress.log_also` that measures a network's error on `test`.

    A row counts as positive if its logit is, so this is the error before any calibration.
    """
    batches = [features(batch) for batch in test.source(None)]

    def figures(curve: Curve) -> dict[str, float]:
        if curve.score is None:
            return {}
        logits = np.concatenate([curve.score(batch) for batch in batches])
        return {"test_error": float(np.mean((logits > 0) != test.is_positive))}

    return figures


def _class_shares(classes: np.ndarray, config: DataConfig) -> dict[str, float]:
    """Return π and ρ, to two digits as in the paper.

    ρ is the largest share of the population that can be mixed as bN is, before a class runs out.
    """
    weights = {name: weight for name, weight in config.negative_weights.items() if weight}
    total = sum(weights.values())
    rho = min((np.mean(classes == name) * total / w for name, w in weights.items()), default=0)
    prior = float(f"{np.isin(classes, config.positive_classes).mean():.2g}")
    return {"prior": prior, "rho": min(float(f"{rho:.2g}"), 1 - prior)}


def _draw(
    pool: np.ndarray, part: int, classes: np.ndarray, config: DataConfig, seed: int
) -> Groups:
    """Draw from `pool`, whose `part` is 0 for training, 1 for validation and 2 for the holdout."""
    rng = np.random.default_rng([seed, part + 1])
    divisor = _VALIDATION_DIVISOR if part else 1

    def sample(candidates: np.ndarray, count: int, key: str, what: str) -> np.ndarray:
        if count > len(candidates):
            side = "in half of the rows after the cut" if part else "before the cut"
            raise PUbNError(
                f"{key} asks for {count:,} {what}, and only {len(candidates):,} exist {side}. "
                f"Lower {key}, or move cut."
            )
        return rng.choice(candidates, count, replace=False)

    # Validation is limited by its few positives, so its U need not keep up with the training's.
    count = min(config.unlabeled_count // divisor, len(pool)) if part else config.unlabeled_count
    # U comes first, so that settings which differ only in their labels share it.
    unlabeled = sample(pool, count, "unlabeled_count", "rows")
    positives = pool[np.isin(classes[pool], config.positive_classes)]
    positive = sample(positives, config.positive_count // divisor, "positive_count", "positives")
    negative = [pool[:0]]
    weights = np.array(list(config.negative_weights.values()))
    if weights.sum():
        counts = rng.multinomial(config.negative_count // divisor, weights / weights.sum())
        negative += [
            sample(pool[classes[pool] == name], count, "negative_count", f"rows of class {name!r}")
            for name, count in zip(config.negative_weights, counts, strict=True)
        ]
    return Groups(positive, np.concatenate(negative), unlabeled).map(np.sort)
