"""How long whole commands take, in turns with another checkout. Run it on an idle machine."""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from common import PUBN, arguments, markdown, remembered, timed
from draws import half_labeled, write_task
from scale import write_table

FLAGS = ["--label", "label", "--id", "id"]


def measure(folder: Path, table: Path, truth: np.ndarray, many: list[Path]) -> dict:
    """`many` are a table to train on, and longer ones to score."""
    run, sheet, costs = folder / "run", folder / "sheet.csv", {}
    costs["train, 8,000 rows"] = timed([*PUBN, "train", table, *FLAGS, "--out", run])
    timed([*PUBN, "next", run, "--count", 200, "--out", sheet])
    ids = pd.read_csv(sheet)[["id"]]
    ids.assign(decision=np.where(truth[ids["id"]], "yes", "no")).to_csv(sheet, index=False)
    timed([*PUBN, "answer", run, sheet])
    costs["status, 200 answers"] = timed([*PUBN, "status", run])
    if many:
        timed([*PUBN, "train", many[0], *FLAGS[:2], "--out", wide := folder / "wide"])
    for path in many[1:]:
        scoring = [*PUBN, "predict", wide, path, "--out", folder / "scores.csv"]
        costs[f"predict, {int(path.stem):,} rows"] = timed(scoring)
    return costs


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    parser.add_argument("--other", type=Path, required=True, help="the checkout to compare with")
    parser.add_argument("--tables", nargs="+", default=["magic", "online_shoppers", "lending_club"])
    options, rows = parser.parse_args(), []
    out = (options.out / "waiting").resolve()
    out.mkdir(parents=True, exist_ok=True)
    many = [out / f"{count}.csv" for count in (8000, 100_000, 1_000_000)]
    for path in (path for path in many if not path.exists()):
        write_table(path, int(path.stem))
    checkouts = {"this": Path(__file__).resolve().parents[1], "other": options.other.resolve()}
    for seed, name in enumerate(options.tables, 111):
        table, labels, truth = half_labeled(options.tables_dir, name, seed)
        write_task(task := out / f"{name}.csv", table, labels)
        for which, checkout in checkouts.items():
            os.environ["PYTHONPATH"] = str(checkout)
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                asked = (Path(folder), task, truth, many if name == options.tables[-1] else [])
                costs = remembered(out / f"{name}-{which}.json", lambda a=asked: measure(*a))
            rows += [{"job": job, "checkout": which, **cost} for job, cost in costs.items()]
    means = pd.DataFrame(rows).groupby(["job", "checkout"])[["seconds", "megabytes"]].mean()
    print(markdown(means.round(1).reset_index().to_dict("records")))


if __name__ == "__main__":
    main()
