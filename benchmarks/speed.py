"""Whole processes, taking turns: this checkout, an earlier one, and a PyTorch loop.

With --data-dir it times mnist_135, and with --tasks-dir a default run on 7,000 rows of adult.
"""

import json
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from common import arguments, markdown, remembered, timed

HERE = Path(__file__).parent


def trained(checkout: Path, flags: list[Any], seed: int, out: Path) -> dict[str, Any]:
    cost = timed([sys.executable, checkout / "train.py", *flags, "--seed", seed, "--out", out])
    return cost | {
        "error": json.loads((out / "result.json").read_text()).get("test", {}).get("error")
    }


def looped(python: str, data: Path, seed: int, out: Path) -> dict[str, Any]:
    cost = timed([python, HERE / "pytorch_loop.py", data / "mnist.npz", seed])
    return cost | json.loads(cost["output"])


def contenders(options: Namespace) -> dict[tuple[str, str], Any]:
    """By task and program, a function of a seed and a folder. This checkout comes first."""
    tasks, found = {}, {}
    if options.data_dir:
        tasks["paper"] = [
            "--config",
            "mnist_135",
            "--recipe",
            "paper",
            "--data-dir",
            options.data_dir,
        ]
    if options.tasks_dir:
        table = options.out / "adult_7000.csv"
        table.parent.mkdir(parents=True, exist_ok=True)
        rows = pd.read_csv(options.tasks_dir / "adult/train.csv.gz", dtype=str, nrows=7000)
        rows.to_csv(table, index=False)
        tasks["table"] = [table, "--label", "label", "--id", "id"]
    for task, flags in tasks.items():
        found[task, "now"] = partial(trained, HERE.parent, flags)
        if options.earlier:
            found[task, "earlier"] = partial(trained, options.earlier, flags)
        if task == "paper":
            found[task, "pytorch"] = partial(looped, options.torch_python, options.data_dir)
    return found


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[51, 52, 53])
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch")
    options, records = parser.parse_args(), []
    runs = contenders(options)
    for seed in options.seeds:
        for (task, program), run in runs.items():
            out = options.out / f"speed-{task}-{program}-{seed}"
            figures = remembered(out.with_suffix(".json"), partial(run, seed, out))
            records.append({"task": task, "program": program, **figures})
    rows, groups = [], pd.DataFrame(records).groupby(["task", "program"], sort=False)
    means = groups[["seconds", "cpu_seconds"]].mean()
    for (task, program), errors in groups["error"]:
        row = {"Task": task, "Program": program}
        for title, key in (("Seconds", "seconds"), ("CPU seconds", "cpu_seconds")):
            own, ours = means[key][task, program], means[key][task, "now"]
            row[title] = f"{own:.1f} ({own / ours:.2f} ×)"
        rows.append(row | {"Test error": ", ".join(f"{100 * e:.2f}" for e in errors.dropna())})
    print(markdown(rows))


if __name__ == "__main__":
    main()
