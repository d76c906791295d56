"""The time and memory of `pubn predict` with reasons, on many rows and on long texts."""

import resource

import numpy as np
import pandas as pd
from common import PUBN, arguments, markdown, remembered, timed, train
from work_list import made_up_table

WORK_LIST = ["--reasons", 3, "--sort", "--keep-all"]


def table(count, generator):
    rows = made_up_table(count, generator)
    return rows, rows.n0 * (1 + rows.c0.isin(["a", "b"])) + rows.n1 > 5


def texts(count, generator):
    """Of about 10,000 characters."""
    words, weights = np.array([f"word{n}" for n in range(5000)]), 1 / np.arange(10, 5010)
    truth = generator.random(count) < 0.3
    drawn = (generator.choice(5000, 1250, p=weights / weights.sum()) + 3 * t for t in truth)
    return pd.DataFrame({"text": [" ".join(words[row % 5000]) for row in drawn]}), truth


def cost(*command):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, megabytes = used(), timed([*PUBN, *command])["megabytes"]
    return {"CPU seconds": round(used() - before, 1), "Peak MB": megabytes}


def measure(folder, make, training_rows, jobs):
    generator = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    rows, truth = make(training_rows, generator)
    known = truth & (generator.random(len(rows)) < 0.3)
    rows.assign(label=np.where(known, "positive", "")).to_csv(folder / "train.csv", index=False)
    train(folder / "run", folder / "train.csv", "--label", "label")
    for count, flags in jobs:
        if not (path := folder / f"{count}.csv").exists():
            make(count, generator)[0].to_csv(path, index=False)
        command = ["predict", folder / "run", path, "--out", folder / "out.csv", *flags]
        figures = remembered(folder / f"{count}-{len(flags)}.json", lambda c=command: cost(*c))
        size = {"Rows": f"{count:,}", "MB": path.stat().st_size >> 20}
        yield {"Data": make.__name__, **size, "Flags": " ".join(map(str, flags)), **figures}


if __name__ == "__main__":
    out = arguments(__doc__).parse_args().out / "work-list-cost"
    on_tables = [(10_000, []), (10_000, WORK_LIST[:2]), (100_000, WORK_LIST)]
    on_texts = [(800, []), (8000, []), (800, WORK_LIST)]
    rows = [*measure(out / "table", table, 8000, on_tables)]
    print(markdown([*rows, *measure(out / "texts", texts, 400, on_texts)]))
