"""Class splits of Fashion-MNIST as folders of images, with the sizes of the paper's MNIST task."""

import gzip
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, markdown, remembered, timed
from PIL import Image

# The positive classes, and those of the labeled negatives. No default was chosen on these two.
SPLITS = {"coats": ([1, 4, 6, 9], [0, 3, 7]), "shirts": ([0, 2, 3, 5, 8], [1, 4, 9])}


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, classes = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), "uint8")
        for name in (f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz")
    )
    return images[16:].reshape(-1, 28, 28), classes[8:]


def save(images: np.ndarray, rows: np.ndarray, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for row in rows:
        Image.fromarray(images[row]).save(folder / f"{row}.png")


def draw(source: Path, split: str, seed: int, folder: Path) -> None:
    images, classes = read(source, "train")
    unlabeled, rest = np.split(np.random.default_rng(seed).permutation(len(images)), [6000])
    save(images, unlabeled, folder / "unlabeled")
    for name, kinds in zip(("positive", "negative"), SPLITS[split], strict=True):
        save(images, rest[np.isin(classes[rest], kinds)][:500], folder / name)


def measure(checkout: Path, source: Path, split: str, seed: int, run: Path) -> dict[str, Any]:
    data, test = run.with_name(f"fashion-{split}-{seed}"), run.with_name("fashion-test")
    images, classes = read(source, "t10k")
    draw(source, split, seed, data)
    if not test.exists():
        save(images, np.arange(len(images)), test)
    positive, negative = SPLITS[split]
    shares = ["--prior", len(positive) / 10, "--rho", len(negative) / 10]
    pubn = ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "keras_pubn"]
    cost = timed([*pubn, "train", data, *shares, "--seed", seed, "--out", run, "--resume"])
    timed([*pubn, "predict", run, test, "--out", run / "test.csv"])
    scored = pd.read_csv(run / "test.csv")
    truth = np.isin(classes[[int(Path(name).stem) for name in scored["id"]]], positive)
    return cost | {"error": float(((scored["probability"] >= 0.5) != truth).mean())}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--checkout", type=Path, default=Path(__file__).resolve().parents[1])
    parser.add_argument("--splits", nargs="+", default=list(SPLITS), choices=list(SPLITS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[41, 42, 43])
    options, rows = parser.parse_args(), []
    for split in options.splits:
        runs = []
        for seed in options.seeds:
            run = options.out / f"fashion-{split}-{seed}-{options.checkout.name}"
            work = partial(measure, options.checkout, options.source, split, seed, run)
            runs.append(remembered(run.with_name(f"{run.name}.json"), work))
        errors = ", ".join(f"{100 * run['error']:.2f}" for run in runs)
        seconds = round(np.mean([run["seconds"] for run in runs]))
        rows.append({"Split": split, "Test error": errors, "Seconds": seconds})
    print(markdown(rows))


if __name__ == "__main__":
    main()
