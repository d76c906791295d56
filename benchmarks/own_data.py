"""The command's test error on tasks that come half-labeled, with no prior given."""

import pandas as pd
from common import PUBN, arguments, markdown, timed, train


def measure(task, run, seed):
    result = train(run, task / "train.csv.gz", "--label", "label", "--id", "id", "--seed", seed)
    if not (scores := run / "test.csv").exists():
        timed([*PUBN, "predict", run, task / "test.csv.gz", "--out", scores])
    truth = pd.read_csv(task / "truth.csv.gz", index_col="id").y == 1
    flagged = pd.read_csv(scores, index_col="id").prediction
    return {
        "π": truth.drop(flagged.index).mean(),
        "Estimated π": result["prior"]["value"],
        "Test error": 100 * (flagged != truth[flagged.index]).mean(),
        "Estimated error": 100 * result["estimated"]["error"]["value"],
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    options = parser.parse_args()
    runs = pd.DataFrame(
        {"Task": task.name, **measure(task, options.out / f"{task.name}-{seed}", seed)}
        for seed in options.seeds
        for task in sorted(path.parent for path in options.tasks_dir.glob("*/truth.csv.gz"))
    ).groupby("Task")
    means = runs.mean().round(3).assign(sd=runs["Test error"].std().round(2))
    print(markdown(means.reset_index().to_dict("records")))


if __name__ == "__main__":
    main()
