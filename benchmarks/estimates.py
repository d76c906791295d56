"""The counts, the probabilities and the list in situations that are drawn at random.

It runs the command with no flag, answers 200 rows by the truth, and scores new rows. Each table
is judged with a prior that was fitted without it, by `fit_prior.py`.
"""

import functools
import json
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import situations
from common import arguments, markdown, remembered
from draws import read_table, write_task
from sklearn.metrics import average_precision_score
from tables import answer, pubn, read

from keras_pubn.groups import POSITIVE, UNLABELED

STAGES = ("labels", "50 answers", "200 answers")


def measure(table, labels, truth, new, new_truth, *flags):
    blank = labels == UNLABELED
    found = {
        "is_text": peers.is_text(table),
        "found": float((labels[truth == 1] == POSITIVE).mean()),
        "prevalence": float(truth.mean()),
    }
    with tempfile.TemporaryDirectory() as folder:
        write_task(path := Path(folder, "task.csv"), table, labels)
        run, started = Path(folder, "run"), time.process_time()
        pubn("train", path, "--label", "label", "--id", "id", "--out", run, *flags)
        found["cpu_seconds"] = time.process_time() - started
        result, ranked, found["top"] = read(run, truth)
        found["ours"] = 100 * average_precision_score(truth[ranked], -np.arange(len(ranked)))
        hidden = int(truth[blank].sum())
        found["labels"] = result["remaining"] | {"truth": hidden}
        if new_truth.any():
            new.to_csv(path := Path(folder, "new.csv"), index=False)
            pubn("predict", run, path, "--out", scores := Path(folder, "scores.csv"))
            said = pd.read_csv(scores)["probability"].to_numpy()
            found["level"] = said.mean() / new_truth.mean()
            found["brier"] = np.mean((said - new_truth) ** 2) / new_truth.var()
        for sheet in range(4 if blank.sum() > 250 else 0):
            answer(run, truth, "--count", 50)
            if (stage := f"{50 * (sheet + 1)} answers") in STAGES:
                status = json.loads(pubn("status", run, "--json"))
                found[stage] = status["remaining"] | {"truth": hidden - status["found"]}
    scores = peers.both(table, labels, 0).values()
    return found | {
        "peer": max(100 * average_precision_score(truth[blank], s[blank]) for s in scores)
    }


def measure_drawn(folder, name, seed):
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    people = situations.population(*read_table(folder, name, seed), rng)
    drawn = situations.situation(people, rng, most=0.8)
    if drawn is None or not people.truth[drawn.rows][drawn.labels == UNLABELED].any():
        return {}
    rows, new = (people.table.iloc[own].reset_index(drop=True) for own in (drawn.rows, drawn.new))
    flags = [] if drawn.pooled else ["--sampling", "separate"]
    # In separate samples, new rows would be those of another population.
    truths = people.truth[drawn.rows], people.truth[drawn.new] * drawn.pooled
    story = drawn.mechanism if drawn.pooled else "separate"
    return measure(rows, drawn.labels, truths[0], new, truths[1], *flags) | {"story": story}


def summary(runs: pd.DataFrame) -> dict:
    row = {"Runs": len(runs)}
    for name in (*STAGES, "top"):
        said = pd.DataFrame(runs[name].dropna().tolist())
        covered = said.truth.between(np.floor(said.low), np.ceil(said.high)).mean()
        if name == "top":
            row["top 100: covers, off by"] = (
                f"{covered:.0%}, {(said.value - said.truth).abs().mean():.0f}"
            )
        else:
            width, too_high = (
                (said.high / said.low.clip(1)).median(),
                (said.value > said.truth).mean(),
            )
            row[f"{name}: covers, high/low, too high"] = (
                f"{covered:.0%}, {width:.1f}, {too_high:.0%}"
            )
    gain = runs.ours - runs.peer
    return row | {
        "probability/rate": round(runs.level.median(), 2),
        "Brier over 1.05": f"{(runs.brier.dropna() > 1.05).mean():.0%}",
        "list against peer": round(gain.mean(), 1),
        "lose over 8": int((gain < -8).sum()),
    }


def report(runs: pd.DataFrame) -> str:
    groups = {
        "all": runs,
        **dict(iter(runs.groupby("story"))),
        "over 70% found": runs[runs.found > 0.7],
        "under 2% positive": runs[runs.prevalence < 0.02],
        "texts": runs[runs.is_text],
    }
    return markdown([{"": name, **summary(own)} for name, own in groups.items() if len(own)])


def main() -> None:
    from fit_prior import held_out_file

    from keras_pubn.estimates import learned_prior

    parser = arguments(__doc__)
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    options, runs = parser.parse_args(), []
    for seed in options.seeds:
        for name in sorted(path.name[:-7] for path in options.tables_dir.glob("*.csv.gz")):
            learned_prior.FILE = held_out_file(options.out, name)
            work = functools.partial(measure_drawn, options.tables_dir, name, seed)
            runs.append(remembered(options.out / f"situation-{name}-{seed}.json", work))
    print(report(pd.DataFrame(filter(None, runs))))


if __name__ == "__main__":
    main()
