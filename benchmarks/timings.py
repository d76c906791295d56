"""How long whole commands take. Run it on an idle machine. Results are saved as they come.

`compare` trains and scores on three tables with this checkout, with another one, and with
lightgbm_script.py, which needs lightgbm. `growth` runs each command of this checkout on a table,
and on ten times its rows or columns.
"""

import multiprocessing
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common import arguments, markdown, remembered, timed
from pyarrow import csv
from scipy.special import expit
from sklearn.metrics import average_precision_score

HERE = Path(__file__).resolve().parent
TRAINING_ROWS, FRESH_ROWS, LABELED_SHARE = 8000, 20_000, 0.3
FLAGS = ["--label", "label", "--id", "id"]


def claims(count: int, generator: np.random.Generator) -> pd.DataFrame:
    """31 made-up columns of amounts, counts, categories and dates, and the true label `y`."""

    def category(prefix: str, levels: int) -> np.ndarray:
        names = np.array([f"{prefix} {number}" for number in range(levels)], object)
        return names[generator.zipf(1.4, count) % levels]

    days = np.arange("2021-01-01", "2025-01-01", dtype="datetime64[D]").astype(str).astype(object)
    columns = {f"amount_{n}": generator.lognormal(6, 1, count).round(2) for n in range(10)}
    columns |= {f"count_{n}": generator.poisson(1 + n, count) for n in range(8)}
    columns |= {f"flag_{n}": generator.choice(["yes", "no"], count) for n in range(4)}
    sizes = {"region": 12, "channel": 4, "product": 8, "cause": 25, "make": 40, "garage": 400}
    columns |= {name: category(name, levels) for name, levels in sizes.items()}
    columns |= {name: generator.choice(days, count) for name in ("opened", "reported")}
    columns["age"] = np.where(
        generator.random(count) < 0.1, np.nan, generator.normal(45, 12, count)
    )
    table = pd.DataFrame(columns).round({"age": 0})
    logit = 1.5 * np.log(table.amount_0 / table.amount_1) + 0.4 * table.count_2 - 6
    logit += 2 * ((table.flag_0 == "yes") & (table.count_0 > 1)) + 1.5 * (table.cause == "cause 2")
    return table.assign(y=(generator.random(count) < expit(logit)).astype(int))


def resampled(table: pd.DataFrame, count: int, generator: np.random.Generator) -> pd.DataFrame:
    """The rows, and then copies of them with noise on the numbers, up to `count` rows."""
    copies = table.iloc[generator.integers(len(table), size=max(count - len(table), 0))]
    for name, values in table.select_dtypes("number").items():
        if values.nunique() > 20:
            noisy = copies[name] * generator.normal(1, 0.02, len(copies))
            copies[name] = noisy.round(4 if values.dtype.kind == "f" else 0).astype(values.dtype)
    return pd.concat([table, copies], ignore_index=True)[:count]


def write(table: pd.DataFrame, path: Path) -> None:
    table = pd.concat([pd.DataFrame({"id": range(len(table))}), table], axis=1)
    options = csv.WriteOptions(quoting_style="none")
    try:
        csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), path, options)
    except pa.ArrowInvalid:  # A cell needs quotes, which Arrow would put around all text.
        table.to_csv(path, index=False)


def partly_labeled(table: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    known = (table.y == 1) & (generator.random(len(table)) < LABELED_SHARE)
    return table.drop(columns="y").assign(label=np.where(known, "positive", ""))


def write_task(folder: Path, source: Path | None, rows: int) -> None:
    """train.csv, few.csv, and many.csv, whose first rows are fresh and have labels in truth.npy."""
    generator = np.random.default_rng(0)
    if source is None:
        training, many = claims(TRAINING_ROWS, generator), claims(rows, generator)
        fresh = many[:FRESH_ROWS]
    else:
        table = pd.read_csv(source).sample(frac=1, random_state=0, ignore_index=True)
        cut = min(TRAINING_ROWS, len(table) * 2 // 3)
        training, fresh = resampled(table[:cut], TRAINING_ROWS, generator), table[cut:][:rows]
        many = resampled(fresh, rows, generator)
    write(partly_labeled(training, generator), folder / "train.csv")
    write(many[:100].drop(columns="y"), folder / "few.csv")
    write(many.drop(columns="y"), folder / "many.csv")
    np.save(folder / "truth.npy", fresh.y)


def write_shape(folder: Path, rows: int, columns: int) -> None:
    """train.csv and test.csv, of which every tenth column is a category."""
    generator = np.random.default_rng(0)
    y = generator.random(rows) < 0.3
    x = generator.normal(np.outer(y, np.arange(columns) < 10), 1).round(3)
    cells = {f"x{at}": x[:, at] for at in range(columns)}
    cells |= {f"x{at}": np.where(x[:, at] > 0, "high", "low") for at in range(0, columns, 10)}
    table = pd.DataFrame(cells | {"y": y.astype(int)})
    write(partly_labeled(table, generator), folder / "train.csv")
    write(table, folder / "test.csv")


def prepare(folder: Path, write_files: Callable, *options: object) -> None:
    """Write files in another process, since a command's peak memory starts from this one's."""
    if not (folder / "written").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with multiprocessing.Pool(1) as pool:
            pool.apply(write_files, (folder, *options))
        (folder / "written").touch()


def pubn(checkout: Path, python: Path | str) -> list:
    # -P keeps the working folder off the path, where it would hide the checkout.
    return ["env", f"PYTHONPATH={checkout.resolve()}", python, "-P", "-m", "keras_pubn"]


def jobs(task: Path, out: Path, command: list | None) -> dict[str, list]:
    """What a checkout's `command` runs for each job or, without one, what the script runs."""
    if command is None:
        script, saved = [sys.executable, HERE / "lightgbm_script.py"], out / "models.pickle"
        return {"train": [*script, "train", task / "train.csv", saved]} | {
            size: [*script, "predict", task / f"{size}.csv", saved, out / f"{size}.csv"]
            for size in ("many", "few")
        }
    run = out / "run"
    return {"train": [*command, "train", task / "train.csv", *FLAGS, "--out", run, "--resume"]} | {
        size: [*command, "predict", run, task / f"{size}.csv", "--out", out / f"{size}.csv"]
        for size in ("many", "few")
    }


def compare(options) -> list[dict]:
    commands = {"this": pubn(HERE.parent, sys.executable), "script": None}
    if options.other:
        python = options.other_python or options.other / ".venv/bin/python"
        commands["other"] = pubn(options.other, python)
    sources = {name: options.tables_dir / f"{name}.csv.gz" for name in options.tables}
    lines = []
    for name, source in ({"claims": None} | sources).items():
        prepare(task := options.out / f"{name}-{options.rows}", write_task, source, options.rows)
        importing = partial(timed, [sys.executable, "-c", "import keras"])
        keras = remembered(task / "keras.json", importing)
        for who, command in commands.items():
            costs = {
                job: remembered(task / who / f"{job}.json", partial(timed, words))
                for job, words in jobs(task, task / who, command).items()
            }
            truth = np.load(task / "truth.npy")
            scores = pd.read_csv(task / who / "many.csv", nrows=len(truth)).probability
            line = {
                "Table": name,
                "Program": who,
                f"Train on {TRAINING_ROWS:,} rows, s": costs["train"]["seconds"],
                f"Score {options.rows:,} rows, s": costs["many"]["seconds"],
                "Peak MB": costs["many"]["megabytes"],
                "Average precision": round(100 * average_precision_score(truth, scores), 2),
                "Score 100 rows, s": costs["few"]["seconds"],
                "Import Keras, s": keras["seconds"],
            }
            lines.append(line)
    return lines


def time_commands(folder: Path) -> dict[str, float]:
    train, test, run = folder / "train.csv", folder / "test.csv", folder / "run"
    predict = ["predict", run, test, "--out", folder / "scores.csv"]
    commands = {
        "inspect": ["inspect", train, *FLAGS],
        "start": ["start", train, *FLAGS, "--out", folder / "review"],
        "train": ["train", train, *FLAGS, "--out", run, "--resume"],
        "next": ["next", run, "--out", folder / "sheet.csv"],
        "status": ["status", run],
        "predict": predict,
        "predict --sort --keep-all": [*predict, "--sort", "--keep-all"],
        "predict --reasons 3": [*predict, "--reasons", 3],
        "evaluate": ["evaluate", run, test, "--label", "y"],
        "export": ["export", run, "--out", folder / "serving"],
    }
    seconds = {}
    for name, words in commands.items():
        measure = partial(timed, [*pubn(HERE.parent, sys.executable), *words])
        seconds[name] = remembered(folder / f"{name}.json", measure)["seconds"]
    return seconds


def growth(options) -> list[dict]:
    rows, columns = options.least_rows, options.least_columns
    shapes = [(rows, 30), (10 * rows, 30), (400, columns), (400, 10 * columns)]
    seconds = {}
    for shape in shapes:
        prepare(folder := options.out / "{}x{}".format(*shape), write_shape, *shape)
        seconds["{:,} × {:,}, s".format(*shape)] = time_commands(folder)
    return pd.DataFrame(seconds).reset_index(names="Command").to_dict("records")


def main() -> None:
    parser = arguments(__doc__)
    add = parser.add_argument
    add("mode", choices=["compare", "growth"])
    add("--tables-dir", type=Path, default=Path(), help="holds NAME.csv.gz")
    add("--tables", nargs="*", default=["adult", "online_shoppers"], help="beside the claims")
    add("--rows", type=int, default=1_000_000, help="to score")
    add("--other", type=Path, help="the checkout to compare with")
    add("--other-python", type=Path, help="default: that of its .venv")
    add("--least-rows", type=int, default=4000, help="of the long table, for growth")
    add("--least-columns", type=int, default=500, help="of the wide table, for growth")
    options = parser.parse_args()
    options.out = (options.out / "timings").resolve()
    print(markdown(compare(options) if options.mode == "compare" else growth(options)))


if __name__ == "__main__":
    main()
