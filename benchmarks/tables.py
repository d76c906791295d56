"""The list on half-labeled tables and texts, for eight fixed ways of labeling.

It runs the command with no flag, so with PYTHONPATH it measures any commit. Beside it run two
peers. `estimates.py` measures the counts.
"""

import contextlib
import functools
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from common import arguments, markdown, remembered
from draws import WAYS, half_labeled, with_flips, with_near_copies, with_stakes, write_task
from sklearn.metrics import average_precision_score

from keras_pubn.cli import main as command
from keras_pubn.data.task import MIN_POSITIVES
from keras_pubn.groups import POSITIVE, UNLABELED


def pubn(*words) -> str:
    with (
        contextlib.redirect_stdout(io.StringIO()) as said,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        if command([*map(str, words)]):
            raise SystemExit(f"Failed: pubn {words}")
    return said.getvalue()


def answer(run, truth, *flags):
    sheet = Path(tempfile.mkdtemp(dir=run.parent), "sheet.csv")
    pubn("next", run, "--out", sheet, *flags)
    rows = pd.read_csv(sheet, dtype=str, keep_default_na=False)
    rows["decision"] = np.where(truth[rows["id"].astype(int)], "positive", "negative")
    rows.to_csv(sheet, index=False)
    pubn("answer", run, sheet)


def read(run, truth):
    """The result, the list's rows in order, and the top's interval beside its truth."""
    result = json.loads((run / "result.json").read_text())
    ranked = pd.read_csv(run / "ranked.csv", usecols=["id"])["id"].to_numpy()
    top = next((size for size in result["top"] if size["rows"] >= 100), result["top"][-1])
    return result, ranked, top | {"truth": int(truth[ranked[: top["rows"]]].sum())}


def measure(options, name, way, seed):
    table, labels, truth = half_labeled(options.tables_dir, name, seed, way)
    if options.variant == "copies":
        table, origin = with_near_copies(table, seed)
        labels, truth = labels[origin], truth[origin]
    if options.variant == "flips":
        labels = with_flips(labels, seed)
    flags = ["--label", "label", "--id", "id", "--seed", seed]
    if options.variant == "stakes":
        table = with_stakes(table, seed)
        flags += ["--value", "amount", "--by", "region", "--ignore", "amount", "region"]
    if (labels == POSITIVE).sum() < MIN_POSITIVES:
        return {}
    blank = labels == UNLABELED
    with tempfile.TemporaryDirectory() as folder:
        write_task(path := Path(folder, "task.csv"), table, labels)
        run, started = Path(folder, "run"), time.process_time()
        pubn("train", path, *flags, "--out", run)
        seconds = time.process_time() - started
        result, ranked, top = read(run, truth)
        found = {
            "positives": int((labels == POSITIVE).sum()),
            "is_text": peers.is_text(table),
            "cpu_seconds": seconds,
            "ours": 100 * average_precision_score(truth[ranked], -np.arange(len(ranked))),
            "remaining": result["remaining"] | {"truth": int(truth[blank].sum())},
            "top": top,
            "learners": result["learners"],
        }
        if options.variant == "flips":
            doubted = pd.read_csv(run / "doubted.csv")["id"] if result["doubted"] else []
            flipped = ~blank & (truth != (labels == POSITIVE))
            found["doubted"] = [len(doubted), int(flipped[doubted].sum())]
        if options.variant == "stakes":
            found |= _stakes(run, result, table, truth)
    for peer, scores in ({} if options.no_peers else peers.both(table, labels, seed)).items():
        found[peer] = 100 * average_precision_score(truth[blank], scores[blank])
    return found


def _stakes(run, result, table, truth):
    ranked = pd.read_csv(run / "ranked.csv", usecols=["id", "chance"], index_col="id")
    ranked = ranked.assign(value=table.amount * truth, region=table.region)
    left = (ranked.value > 0).groupby(ranked.region).sum()
    levels = ((one["remaining"], left[one["level"]]) for one in result["by"]["levels"])
    return {
        "by value wins": bool(
            ranked.value[:200].sum() > ranked.nlargest(200, "chance").value.sum()
        ),
        "value left": result["value"]["left"] | {"truth": ranked.value.sum()},
        "regions covered": np.mean(
            [np.floor(i["low"]) <= n <= np.ceil(i["high"]) for i, n in levels]
        ),
    }


def summary(runs: pd.DataFrame) -> dict:
    row = {"Runs": len(runs)}
    row |= {name: round(runs[name].mean(), 1) for name in ("ours", *peers.NAMES) if name in runs}
    if "value left" in runs:
        value = pd.DataFrame(runs["value left"].tolist())
        row["value left: covered"] = f"{value.truth.between(value.low, value.high).mean():.0%}"
        row |= {name: f"{runs[name].mean():.0%}" for name in ("regions covered", "by value wins")}
    if "doubted" in runs:
        listed, flipped = np.sum(runs.doubted.tolist(), axis=0)
        row["doubted: flipped"] = f"{flipped} of {listed}"
    return row


def main() -> None:
    parser = arguments(__doc__)
    add = parser.add_argument
    add("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    add("--tables", nargs="+", help="default: all")
    add("--ways", nargs="+", choices=WAYS, default=WAYS)
    add("--seeds", type=int, nargs="+", default=[101, 102, 103])
    add("--variant", choices=["copies", "flips", "stakes"], help="see draws.py")
    add("--no-peers", action="store_true")
    options, runs = parser.parse_args(), []
    names = options.tables or sorted(p.name[:-7] for p in options.tables_dir.glob("*.csv.gz"))
    for seed in options.seeds:
        for name in names:
            for way in options.ways:
                kept = options.out / f"{options.variant or 'plain'}-{name}-{way}-{seed}.json"
                found = remembered(kept, functools.partial(measure, options, name, way, seed))
                runs += [{"name": name, "way": way, **found}] if found else []
    for key in ("way", "name"):
        groups = pd.DataFrame(runs).groupby(key, sort=False)
        print(markdown([{key: value, **summary(own)} for value, own in groups]))


if __name__ == "__main__":
    main()
