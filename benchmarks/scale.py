"""Time and peak memory as the data grows tenfold."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import PUBN, arguments, markdown, remembered, timed, train
from PIL import Image
from pyarrow import csv, parquet

_CHUNK = 50_000
# Memory does not depend on how long the streamed runs train.
_BRIEFLY = ["--prior", 0.3, "--set", "memory_mb=0", "folds=1", "epochs=2", "steps_per_epoch=50"]


def chunks(rows: int, prior: float, labeled: float) -> Iterator[pa.Table]:
    generator = np.random.default_rng(rows)
    for start in range(0, rows, _CHUNK):
        truth = generator.random(min(_CHUNK, rows - start)) < prior
        x = generator.normal(truth * (np.arange(50) < 10)[:, None], 1).round(3)
        label = np.where(truth & (generator.random(len(truth)) < labeled), "positive", "")
        yield pa.table({"label": label, **{f"x{at}": column for at, column in enumerate(x)}})


def write_table(path: Path, rows: int) -> None:
    with path.open("wb") as file:
        for at, chunk in enumerate(chunks(rows, 0.3, 0.1)):
            csv.write_csv(chunk, file, csv.WriteOptions(include_header=not at))


def write_shards(folder: Path, rows: int) -> None:
    for name, count, prior in (("positive", 2000, 1), ("unlabeled", rows, 0.3)):
        (folder / name).mkdir(parents=True)
        for at, chunk in enumerate(chunks(count, prior, 0)):
            parquet.write_table(chunk.drop_columns("label"), folder / name / f"{at:03d}.parquet")


def write_images(folder: Path, rows: int) -> None:
    generator = np.random.default_rng(0)
    for name, count, prior in (("positive", 300, 1), ("unlabeled", rows, 0.3)):
        (folder / name).mkdir(parents=True)
        for at in range(count):
            pixels = generator.integers(0, 200, (32, 32, 3)) + 50 * (generator.random() < prior)
            Image.fromarray(pixels.astype("uint8")).save(folder / name / f"{at}.jpg")


def main() -> None:
    out, costs = arguments(__doc__).parse_args().out, {}
    out.mkdir(parents=True, exist_ok=True)

    def data(name: str, write, rows: int) -> Path:
        if not (path := out / f"data-{rows}-{name}").exists():
            write(path.with_name(f"new-{path.name}"), rows)
            path.with_name(f"new-{path.name}").rename(path)
        return path

    for rows in (100_000, 1_000_000):
        table, run = data("table.csv", write_table, rows), out / f"table-{rows}"
        costs["train, CSV, defaults", rows] = train(run, table, "--label", "label")
        predict = functools.partial(timed, [*PUBN, "predict", run, table, "--out", run / "all.csv"])
        costs["predict, CSV", rows] = remembered(out / f"predict-{rows}.json", predict)
        shards = data("shards", write_shards, rows)
        files = ["--positives", shards / "positive", "--unlabeled-data", shards / "unlabeled"]
        costs["train, streamed Parquet U", rows] = train(out / f"shards-{rows}", *files, *_BRIEFLY)
    for rows in (5_000, 50_000):
        flags = [data("images", write_images, rows), *_BRIEFLY, "refine_rounds=0", "width=8"]
        costs["train, streamed images", rows] = train(out / f"images-{rows}", *flags)
        alone = train(out / f"images-alone-{rows}", *flags, "baselines=false", "augmentation=warp")
        costs["train, streamed images, no cheap classifier", rows] = alone
    lines = [
        {"Job": job, "Rows": f"{rows:,}", "Seconds": round(c["seconds"]), "Peak MB": c["megabytes"]}
        for (job, rows), c in sorted(costs.items())
    ]
    print(markdown(lines))


if __name__ == "__main__":
    main()
