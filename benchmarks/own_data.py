"""The command on half-labeled tables, with the true prior and with none."""

import numpy as np
import pandas as pd
from common import PUBN, arguments, markdown, timed, train
from tasks import READY, read_ready


def main() -> None:
    options, rows = arguments(__doc__).parse_args(), []
    for name in READY:
        table, test = read_ready(options.tasks_dir / name)
        files = [options.tasks_dir / name / f"{split}.csv.gz" for split in ("train", "test")]
        variants = {"true π": ["--prior", round((table.y == 1).mean(), 3)], "no prior": []}
        if name == "banking77":
            variants["true π, encoder"] = [*variants["true π"], "--encoder", "all-MiniLM-L6-v2"]
        for number, (variant, flags) in enumerate(variants.items()):
            runs = []
            for seed in range(3):
                run = options.out / f"{name}-{number}-{seed}"
                result = train(
                    run, files[0], "--label", "label", "--id", "id", "--seed", seed, *flags
                )
                if not (scores := run / "test.csv").exists():
                    timed([*PUBN, "predict", run, files[1], "--out", scores])
                flagged = pd.read_csv(scores, index_col="id").prediction[test.id].to_numpy()
                error = 100 * (flagged != (test.y == 1)).mean()
                runs.append(
                    [
                        error,
                        100 * result["estimated"]["error"]["value"],
                        result["prior"]["value"],
                        result["seconds"],
                    ]
                )
            error, estimated, prior, seconds = np.mean(runs, axis=0)
            rows.append(
                {
                    "Task": name,
                    "Given": variant,
                    "π in use": f"{prior:.3f}",
                    "Test error": f"{error:.2f} ± {np.std(runs, axis=0, ddof=1)[0]:.2f}",
                    "Estimated error": f"{estimated:.1f}",
                    "Seconds": f"{seconds:.0f}",
                }
            )
    print(markdown(rows))


if __name__ == "__main__":
    main()
