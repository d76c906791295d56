"""The paper's protocol: P, U and a biased bN drawn from a fully labeled data set."""

import numpy as np

from keras_pubn.config import DataConfig
from keras_pubn.data.readers.datasets import load_named
from keras_pubn.data.schema import SCHEMA_VERSION, subset
from keras_pubn.data.splits import Fold
from keras_pubn.data.task import Task, TestSet
from keras_pubn.errors import PUbNError, did_you_mean
from keras_pubn.groups import Groups

_VALIDATION_DIVISOR = 5


def draw_task(config: DataConfig, seed: int) -> tuple[Task, TestSet]:
    """Training rows come from before the cut; validation and holdout each from half the rest."""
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
    fold = Fold(*(Groups(*(np.searchsorted(used, rows) for rows in draw)) for draw in draws))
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


def _class_shares(classes: np.ndarray, config: DataConfig) -> dict[str, float]:
    """π and ρ, to two digits as in the paper.

    bN can stand for no more of the population than uses up one of its classes.
    """
    weights = {name: weight for name, weight in config.negative_weights.items() if weight}
    total = sum(weights.values())
    rho = min((np.mean(classes == name) * total / w for name, w in weights.items()), default=0)
    prior = float(f"{np.isin(classes, config.positive_classes).mean():.2g}")
    return {"prior": prior, "rho": min(float(f"{rho:.2g}"), 1 - prior)}


def _draw(
    pool: np.ndarray, part: int, classes: np.ndarray, config: DataConfig, seed: int
) -> Groups:
    rng = np.random.default_rng([seed, part + 1])
    divisor = _VALIDATION_DIVISOR if part else 1

    def sample(candidates: np.ndarray, count: int, key: str, what: str) -> np.ndarray:
        if count > len(candidates):
            side = "before the cut" if divisor == 1 else "in half of the rows after the cut"
            raise PUbNError(
                f"{key} asks for {count:,} {what}, and only {len(candidates):,} exist {side}. "
                f"Lower {key}, or move cut."
            )
        return rng.choice(candidates, count, replace=False)

    # U comes first, so that settings which differ only in their labels share it.
    unlabeled = sample(pool, config.unlabeled_count // divisor, "unlabeled_count", "rows")
    is_positive = np.isin(classes[pool], config.positive_classes)
    positive = sample(
        pool[is_positive], config.positive_count // divisor, "positive_count", "positives"
    )
    negative = [pool[:0]]
    weights = np.array(list(config.negative_weights.values()))
    if weights.sum():
        counts = rng.multinomial(config.negative_count // divisor, weights / weights.sum())
        negative += [
            sample(pool[classes[pool] == name], count, "negative_count", f"rows of class {name!r}")
            for name, count in zip(config.negative_weights, counts, strict=True)
        ]
    return Groups(np.sort(positive), np.sort(np.concatenate(negative)), np.sort(unlabeled))
