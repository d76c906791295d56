"""Small synthetic data with known truth, and ways to read a run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

SETTINGS = {
    "epochs": 4,
    "steps_per_epoch": 25,
    "folds": 1,
    "learning_rate": 0.01,
    "sigma_learning_rate": 0.01,
    "sparsity": 0.0,
}
QUICK = ["--set", *(f"{key}={value}" for key, value in SETTINGS.items())]
# For `pooled` data, where estimating the shares is not what a test is about.
KNOWN_SHARES = ["--prior", 0.3, "--rho", 0.3, *QUICK, "baselines=false"]
NETWORK = [*KNOWN_SHARES, "learner=network"]
_CENTERS = np.array([[2.0, 0.0], [-2.0, 0.0], [1.0, 4.0]])
SHARES = np.array([0.3, 0.3, 0.4])


def mixture(count, generator, shares=SHARES):
    """Points and their kinds: 0 positive, 1 an easy negative, 2 a negative that nobody labels."""
    kind = generator.choice(3, count, p=shares)
    return (_CENTERS[kind] + generator.normal(size=(count, 2))).astype("float32"), kind


def true_sigma(x):
    density = SHARES * np.exp(-((x[:, None] - _CENTERS) ** 2).sum(axis=2) / 2)
    return density[:, :2].sum(axis=1) / density.sum(axis=1)


def pooled(count=1200, seed=0):
    """x, y in scikit-learn's convention, and the truth."""
    generator = np.random.default_rng(seed)
    x, kind = mixture(count, generator)
    chosen = generator.random(count) < 0.4
    return x, np.select([chosen & (kind == 0), chosen & (kind == 1)], [1, 0], -1), kind == 0


def leads(count=600, seed=0):
    x, y, truth = pooled(count, seed)
    generator = np.random.default_rng(seed)
    days = pd.to_timedelta(generator.integers(0, 700, count), "D")
    table = {
        "id": [f"{number:05d}" for number in range(count)],
        "Spend (€)": np.round(np.exp(x[:, 0].astype(float)) * 1000, 2),
        "2nd score": np.where(
            generator.random(count) < 0.03, np.nan, x[:, 1].astype(float).round(2)
        ),
        "city": generator.choice(["Zürich", "São Paulo", "Oslo"], count),
        "class": generator.choice(["yes", "no"], count),
        "joined": (pd.Timestamp("2022-01-01") + days).strftime("%Y-%m-%d"),
        "status": pd.Series(y).map({1: "positive", 0: "negative", -1: ""}),
        "truth": truth.astype(int),
    }
    return pd.DataFrame(table)


def messages(count=500, seed=0):
    """Texts, labels and the truth."""
    _, y, truth = pooled(count, seed)
    generator = np.random.default_rng(seed)
    topics = [
        ["train", "ticket", "gare", "列车", "delay"],
        ["refund", "déjà", "card", "退款", "fee"],
    ]
    filler = ["my", "the", "please", "why", "help", "today", "is", "about"]
    words = [[*generator.choice(topics[int(t)], 3), *generator.choice(filler, 5)] for t in truth]
    return [" ".join(generator.permutation(row)) for row in words], y, truth


def posts(count=1500, seed=0):
    """Long texts on eight topics, of which two are positive, and a third of those are labeled."""
    generator = np.random.default_rng(seed)
    topic = generator.integers(0, 8, count)
    own = 400 * topic[:, None] + generator.integers(0, 400, (count, 20))
    words = np.hstack([own, generator.integers(0, 3200, (count, 130))])
    truth = topic < 2
    return pd.DataFrame(
        {
            "id": [f"p{n}" for n in range(count)],
            "text": [" ".join(f"w{word}" for word in row) for row in words],
            "status": np.where(truth & (generator.random(count) < 0.34), "positive", ""),
            "truth": truth.astype(int),
        }
    )


def write_photos(folder, count=150):
    """Positives are bright on top. Sizes, modes and formats vary."""
    _, y, truth = pooled(count)
    generator = np.random.default_rng(0)
    for number, (label, positive) in enumerate(zip(y, truth, strict=True)):
        pixels = generator.integers(0, 90, (*generator.integers(12, 24, 2), 3), "uint8")
        pixels[slice(0, 6) if positive else slice(-6, None)] += 150
        mode, suffix = [("RGB", "jpg"), ("L", "png"), ("RGBA", "png"), ("P", "png")][number % 4]
        group = folder / ["negative", "positive", "unlabeled"][label]
        group.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert(mode).save(group / f"{number}-{int(positive)}.{suffix}")
    (folder / "positive" / ".DS_Store").write_bytes(b"\0")


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


def codes_of(run):
    return {warning["code"] for warning in result_of(run)["warnings"]}


def scores_of(path):
    path = Path(path, "scores.csv") if Path(path).is_dir() else path
    return pd.read_csv(path, dtype={"id": str}, keep_default_na=False).set_index("id")
