"""Half-labeled tasks with known truth, drawn from fully labeled data."""

import functools
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn import datasets

from keras_pubn.readers.datasets import load_named

_TEST_ROWS = 3000


@dataclass(frozen=True)
class Spec:
    source: str
    positive: str  # regular expressions over class names
    negative: str
    prior: float
    sampling: str
    population: int
    labeled: int  # positives, and as many negatives


@dataclass(frozen=True)
class Drawn:
    x: Any
    y: np.ndarray  # 1 positive, 0 negative, -1 unlabeled
    sampling: str
    prior: float
    rho: float
    test_x: Any  # further rows of the source's training split
    test_truth: np.ndarray


SPECS = {
    "census_rich_10": Spec("income", "rich", "young", 0.10, "separate", 6000, 400),
    "census_rich_40": Spec("income", "rich", "young", 0.40, "pooled", 4000, 500),
    "census_married_45": Spec("marriage", "Married-civ", "Never", 0.45, "pooled", 6000, 400),
    "census_married_70": Spec("marriage", "Married-civ", "Widowed", 0.70, "separate", 4000, 200),
    "cancer_35": Spec("cancer", "malignant", "none", 0.35, "pooled", 400, 70),
    "cancer_60": Spec("cancer", "benign", "none", 0.60, "separate", 250, 80),
    "digit_table_20": Spec("digits", "[38]", "[015]", 0.20, "pooled", 1300, 120),
    "digit_table_50": Spec("digits", "[02468]", "[135]", 0.50, "separate", 1000, 180),
    "banking_05": Spec("banking", "top-up", "cash", 0.05, "separate", 7000, 300),
    "banking_30": Spec("banking", "top-up", "cash", 0.30, "pooled", 2500, 300),
    "news_sport_10": Spec("20news", "rec.sport", "talk", 0.10, "pooled", 6000, 250),
    "news_science_25": Spec("20news", "sci", "comp", 0.25, "separate", 5000, 400),
    "news_computers_40": Spec("20news", "comp", "none", 0.40, "pooled", 5000, 500),
    "news_not_talk_70": Spec("20news", "comp|rec|sci", "talk.pol", 0.70, "separate", 5000, 400),
    "mnist_three_05": Spec("mnist", "3", "[58]", 0.05, "separate", 5000, 300),
    "mnist_round_30": Spec("mnist", "[069]", "[14]", 0.30, "pooled", 4000, 400),
    "mnist_even_50": Spec("mnist", "[02468]", "[135]", 0.50, "separate", 4000, 400),
    "mnist_high_70": Spec("mnist", "[3-9]", "none", 0.70, "pooled", 4000, 500),
    "cifar_ship_10": Spec("cifar10", "ship", "cat|dog", 0.10, "separate", 4000, 400),
    "cifar_vehicles_40": Spec("cifar10", "air|auto|ship|truck", "cat", 0.40, "pooled", 4000, 500),
}
# Tasks that come half-labeled, with the true ρ.
READY = {"adult": 0.284, "banking77": 0.246}


def read_ready(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A ready task's training and test tables, with the truth in `y`."""
    truth = pd.read_csv(folder / "truth.csv.gz")
    train, test = (pd.read_csv(folder / f"{split}.csv.gz") for split in ("train", "test"))
    return train.merge(truth, on="id"), test.merge(truth, on="id")


@functools.cache
def _source(name: str, data_dir: Path, tasks_dir: Path) -> tuple[Any, np.ndarray]:
    if name in ("income", "marriage", "banking"):
        table, _ = read_ready(tasks_dir / ("banking77" if name == "banking" else "adult"))
        positive, x = table.y == 1, table.drop(columns=["id", "label", "y"])
        if name == "marriage":
            status = x.filter(like="marital").iloc[:, 0]
            return x.drop(columns=[status.name, "relationship"]), status.to_numpy(str)
        if name == "income":
            return x, np.select([positive, x.age < 30], ["rich", "young"], "other")
        about_cash = x.text.str.contains("cash|transfer")
        return x, np.select([positive, about_cash], ["top-up", "cash"], "other")
    if name in ("cancer", "digits"):
        load = datasets.load_digits if name == "digits" else datasets.load_breast_cancer
        bunch = load(as_frame=True)
        return bunch.data, bunch.target_names[bunch.target].astype(str)
    train, _ = load_named(name, str(data_dir))
    rows = np.arange(len(train.classes))[:: 1 if name == "20news" else 2]
    values = np.concatenate([next(iter(batch.inputs.values())) for batch in train.source(rows)])
    if name == "20news":
        return pd.DataFrame({"text": values}), train.classes[rows]
    if values.dtype == object:
        values = np.stack([Image.open(io.BytesIO(encoded)).convert("RGB") for encoded in values])
    return values, train.classes[rows]


def _take(x: Any, rows: np.ndarray) -> Any:
    return x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]


def draw(name: str, seed: int, data_dir: Path, tasks_dir: Path) -> Drawn:
    if name in READY:
        train, test = read_ready(tasks_dir / name)
        y = train.label.map({"positive": 1, "negative": 0}).fillna(-1).to_numpy(int)
        x, prior = train.drop(columns=["id", "label", "y"]), float((train.y == 1).mean())
        return Drawn(x, y, "pooled", prior, READY[name], test[x.columns], (test.y == 1).to_numpy())
    spec, generator = SPECS[name], np.random.default_rng(seed)
    x, classes = _source(spec.source, data_dir, tasks_dir)
    is_positive, is_easy = (
        pd.Series(classes).str.match(pattern).to_numpy()
        for pattern in (spec.positive, spec.negative)
    )
    free = generator.permutation(len(classes))

    def some(mask: np.ndarray, count: int) -> np.ndarray:
        nonlocal free
        rows = free[mask[free]][:count]
        free = free[~np.isin(free, rows)]
        return rows

    positives = round(spec.prior * spec.population)
    rows = np.concatenate(
        [some(is_positive, positives), some(~is_positive, spec.population - positives)]
    )
    prior, rho = float(is_positive[rows].mean()), float(is_easy[rows].mean())
    rows, y = generator.permutation(rows), np.full(len(rows), -1)
    for label, mask in ((1, is_positive), (0, is_easy)):
        if spec.sampling == "pooled":
            y[np.flatnonzero(mask[rows])[: spec.labeled]] = label
        else:
            extra = some(mask, spec.labeled)
            rows, y = np.append(rows, extra), np.append(y, np.full(len(extra), label))
    test = np.concatenate([some(mask, _TEST_ROWS // 2) for mask in (is_positive, ~is_positive)])
    return Drawn(_take(x, rows), y, spec.sampling, prior, rho, _take(x, test), is_positive[test])
