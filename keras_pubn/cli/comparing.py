"""`pubn compare`: train an ordinary run for each method and seed, and tabulate them.

As in the paper's experiments, all methods of one seed share their splits, so their errors are
compared by a paired t-test. `runs` is the table of comparison.csv, with a row for each run.
"""

import argparse
import gc
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from keras_pubn.cli import training
from keras_pubn.cli.flags import Flags, add_training, configure
from keras_pubn.config import Config, make_config, read_config
from keras_pubn.console import Console
from keras_pubn.data.readers.open import existing
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, read_json, write_json, write_text
from keras_pubn.findings import warning
from keras_pubn.method.risks import METHODS, Risk
from keras_pubn.models.neural import devices
from keras_pubn.progress import Progress
from keras_pubn.runs.folder import Run, comparable, refuse_changed_config
from keras_pubn.runs.predicting import evaluate
from keras_pubn.runs.report.plots import BLUE, GRAY
from keras_pubn.runtime import TURN, load_tensorflow
from keras_pubn.training.checks import check_method
from keras_pubn.training.recipes import learner_choice

SEEDS = (0, 1, 2, 3, 4)
_METRICS = ("error", "auc", "precision", "recall", "f1")
_SIGNIFICANCE = 0.05
_SETTINGS = "comparison_settings.json"
_RUN_NAME = re.compile(rf"({'|'.join(METHODS)})-\d+")

ConfigWith = Callable[[dict[str, Any]], Config]  # returns the user's config with further keys set


def compare(
    config: str | Mapping[str, Any],
    out: str | Path,
    methods: Sequence[str | Risk] = (),
    seeds: Sequence[int] = SEEDS,
    *,
    test: str | Path | None = None,
    resume: bool = False,
) -> pd.DataFrame:
    """Train each method with each seed, as `pubn compare` does.

    Args:
        config: config keys and their values, or the name of a preset or a config file.
        out: the folder for the runs, comparison.csv, comparison.md and comparison.png.
        methods: by default the paper's: pubn, nnpnu and pu_pn, or without negatives pubn and nnpu.
            Each is a name, an import path or a `Risk`.
        seeds: all methods of one seed have the same splits.
        test: a fully labeled file to measure on.
        resume: whether to keep the finished runs in `out` and go on.

    Returns:
        The table of comparison.csv, with a row for each method and seed.
    """
    values = read_config(config) if isinstance(config, str) else config

    def config_with(keys: dict[str, Any]) -> Config:
        return make_config({**values, **keys, "search": None})

    with TURN:
        return _run_all(config_with, Path(out), methods, seeds, test, resume, Progress())


def add_compare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_compare_command)
    add = parser.add_argument
    add("--methods", nargs="+", help="default: pubn nnpnu pu_pn, or without negatives pubn nnpu")
    add("--seeds", nargs="+", type=int, metavar="N", help="default: 0 1 2 3 4")
    add("--test", metavar="FILE", help="a fully labeled table, folder or .npz file to measure on")
    add_training(parser)


def _compare_command(flags: Flags) -> None:
    resume, typed, test = flags.pop("resume"), flags.pop("typed"), flags.pop("test", None)
    methods, seeds = flags.pop("methods", ()), flags.pop("seeds", SEEDS)
    if single := flags.keys() & {"method", "seed"}:
        raise PUbNError("compare takes --{0}s, and not --{0}.".format(min(single)))
    out = Path(flags.pop("out", None) or f"runs/{configure(flags).name}-comparison")

    def config_with(keys: dict[str, Any]) -> Config:
        return configure(flags | keys).config

    with training.saying_how_to_resume(typed, out):
        _run_all(config_with, out, methods, seeds, test, resume, Console())


def _run_all(
    config_with: ConfigWith,
    out: Path,
    methods: Sequence[str | Risk],
    seeds: Sequence[int],
    test: str | Path | None,
    resume: bool,
    progress: Progress,
) -> pd.DataFrame:
    has_runs = _check_folder(out, resume)
    configs = _configs(config_with, out, methods, seeds)
    if test:
        existing(str(test))
    _record_settings(out, config_with({}), has_runs)
    rows = []
    for number, config in enumerate(configs, 1):
        progress.say(f"Run {number}/{len(configs)}: {config.method}, seed {config.seed}")
        with training.open_run(config, "", resume=True) as run:
            training.train(config, run, _OnlyBars(progress))
        result = read_json(run.result)
        rows.append(row := _row(run, result, config, test))
        progress.say(f"  error {row['error']:.2%} ({row['measured_by']})")
        progress.show(tuple(warning(one["code"], one["message"]) for one in result["warnings"]))
        gc.collect()  # A finished run's graphs refer to each other.
    runs = pd.DataFrame(rows)
    table = in_markdown(runs, resamples=bool(configs[0].dataset))
    write_text(out / "comparison.csv", runs.to_csv(index=False, lineterminator="\n"))
    write_text(out / "comparison.md", table)
    with atomic(out / "comparison.png") as scratch:
        _chart(runs).savefig(scratch, dpi=120)
    progress.say(f"\n{table}\nWrote comparison.csv, .md and .png to {out}")
    return runs


class _OnlyBars(Progress):
    """Shows a run's training bars while they fill, and none of its lines."""

    def __init__(self, progress: Progress) -> None:
        self._bars = progress.fleeting()

    def step(self, title: str, name: str, members: int, epochs: int) -> Any:
        return self._bars.step(title, name, members, epochs)


def _check_folder(out: Path, resume: bool) -> bool:
    """Refuse a folder that holds something else, and return whether it holds runs already."""
    held = [path.name for path in out.glob("[!.]*") if path.name != _SETTINGS]
    is_ours = (out / _SETTINGS).exists() or any(map(_RUN_NAME.fullmatch, held))
    if out.is_file() or (held and not is_ours):
        raise PUbNError(f"{out} already exists, and is no comparison. Choose another --out.")
    if held and not resume:
        raise PUbNError(f"{out} already exists. Choose another --out, or add --resume to go on.")
    return bool(held)


def _record_settings(out: Path, common: Config, has_runs: bool) -> None:
    """Refuse settings other than those of the earlier runs, and also the lack of one."""
    given = common.given().keys() - {"method", "seed", "search"}
    now = {key: value for key, value in comparable(common).items() if key in given}
    if has_runs and (out / _SETTINGS).exists():
        refuse_changed_config(out, read_json(out / _SETTINGS), now)
    write_json(out / _SETTINGS, now)


def _configs(
    config_with: ConfigWith, out: Path, methods: Sequence[str | Risk], seeds: Sequence[int]
) -> list[Config]:
    """Return every run's config. All are checked now, and not after an hour's training."""
    if not len(seeds):
        raise PUbNError("Give at least one seed.")
    common = config_with({})
    if devices.joins_cluster(common.strategy) or devices.in_parallel_search():
        raise PUbNError(
            "A comparison runs on one machine. Unset TF_CONFIG and KERASTUNER_ORACLE_IP, and "
            "leave out strategy=multi_worker."
        )
    counts = training.load_data(common)[0].counts
    usual = ["pubn", "nnpnu", "pu_pn"] if counts["negative"] else ["pubn", "nnpu"]
    named, configs = _by_short_name(methods or usual), []
    for seed in dict.fromkeys(map(int, seeds)):
        for short, (method, given) in named.items():
            keys = {"method": method, "seed": seed, "out": str(out / f"{short}-{seed}")}
            config = config_with(keys | {"method": given})
            if overridden := [key for key in keys if getattr(config, key) != keys[key]]:
                raise PUbNError(f"A comparison sets {overridden[0]} for each run. Leave it out.")
            check_method(counts, method, config.rho)
            learner_choice(config, pixels=False, own_network=False)
            configs.append(config)
    return configs


def _by_short_name(methods: Sequence[str | Risk]) -> dict[str, tuple[str, str | Risk]]:
    """Map the name in each method's run folders to its full name, and to the method as given."""
    named: dict[str, tuple[str, str | Risk]] = {}
    for given in methods:
        method = METHODS.name_of(given)
        short = method.rpartition(":")[2]
        first, first_given = named.setdefault(short, (method, given))
        if first != method or (isinstance(given, Risk) and given is not first_given):
            raise PUbNError(f"Two methods are called {short}. Give each risk its own name.")
        if method not in METHODS and METHODS.knows(method):
            load_tensorflow()  # quietly, before the user's module imports it
            METHODS[method].own_risk()  # fails now if the import path is wrong
    return named


def _row(run: Run, result: dict, config: Config, test: str | Path | None) -> dict[str, Any]:
    measured = evaluate(run, str(test), None, {}, Progress())[0] if test else result.get("test")
    estimated = {name: result["estimated"][name]["value"] for name in _METRICS}
    return {
        "method": config.method,
        "seed": config.seed,
        "measured_by": "true labels" if measured else "estimate",
        **{name: (measured or estimated)[name] for name in _METRICS},
        "estimated_error": estimated["error"],
        "prior": result["prior"]["value"],
        "rho": result["rho"]["value"],
        "learners": " ".join(name for name, weight in result["learners"].items() if weight),
        "warnings": " ".join(dict.fromkeys(one["code"] for one in result["warnings"])),
        "seconds": result["seconds"],
        "run": run.folder.name,
    }


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each method's title, its mean figures with their sd, and `p` against the best one."""
    by_method = runs.groupby("method", sort=False)
    table = by_method[["error", "auc", "seconds"]].mean()
    table[["error_sd", "auc_sd"]] = by_method[["error", "auc"]].std()
    table["title"] = [_title(method, own["learners"]) for method, own in by_method]
    errors = runs.pivot(index="seed", columns="method", values="error")
    best = errors[table["error"].idxmin()]
    with warnings.catch_warnings(action="ignore"):  # One seed, or equal errors, give NaN.
        return table.assign(p=[stats.ttest_rel(errors[m], best).pvalue for m in table.index])


def in_markdown(runs: pd.DataFrame, resamples: bool) -> str:
    """Return the text of comparison.md. `resamples` is whether each seed draws its own rows."""
    table, seeds = summary(runs), runs["seed"].nunique()
    lines = [["Method", _error_title(runs), "AUC, %", "p", "Seconds"], ["---"] * 5]
    for row in table.itertuples():
        error, auc = _with_sd(row.error, row.error_sd), _with_sd(row.auc, row.auc_sd)
        if seeds > 1 and not row.p < _SIGNIFICANCE:
            error = f"**{error}**"
        p = "" if np.isnan(row.p) else f"{row.p:.2g}"
        lines.append([row.title, error, auc, p, f"{row.seconds:.0f}"])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]

    notes = ["One seed gives no sd and no test."]
    if seeds > 1:
        notes = [
            f"Mean ± sd over {seeds} seeds. p is from a t-test, paired by seed, against the lowest "
            f"error. Bold marks that, and those not significantly higher at {_SIGNIFICANCE:.0%}."
        ]
    if seeds > 1 and not resamples:
        notes.append("All seeds split the same rows, so the sd and p say nothing of other samples.")
    if "estimate" in runs["measured_by"].values:
        notes.append(
            "There are no true test labels, so these figures are ESTIMATES. They rest on the class "
            "prior and on a random sample of positives. To measure, give --test a labeled file."
        )
    if (runs["learners"] == "network").nunique() > 1:
        notes.append("To compare risks on the same network, and no ensemble: --learner network.")
    return "\n".join([*rows, "", *notes, ""])


def _chart(runs: pd.DataFrame) -> Figure:
    table = summary(runs)
    errors = 100 * runs.pivot(index="method", columns="seed", values="error").loc[table.index]
    figure = Figure(figsize=(2.5 + 1.3 * len(table), 3.6), layout="constrained")
    axis, places = figure.subplots(), np.arange(len(table))
    seeds = axis.plot(places, errors, ".-", color=GRAY, alpha=0.5, linewidth=0.8)
    seeds[0].set_label("one seed")
    mean, sd = 100 * table["error"], 100 * table["error_sd"]
    axis.errorbar(places + 0.1, mean, sd, fmt="o", color=BLUE, capsize=4, label="mean ± sd")
    axis.set_xticks(places, table["title"])
    axis.set(ylabel=_error_title(runs), xlim=(-0.5, len(table) - 0.5))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def _error_title(runs: pd.DataFrame) -> str:
    return "Estimated error, %" if "estimate" in runs["measured_by"].values else "Test error, %"


def _title(method: str, learners: pd.Series) -> str:
    """Name the method, and what it was trained with unless that is a network alone."""
    used = set(" ".join(learners).split())
    kind = "ensemble" if len(used) > 1 else used.pop()
    return METHODS[method].title + ("" if kind == "network" else f" ({kind})")


def _with_sd(mean: float, sd: float) -> str:
    return " ± ".join(f"{100 * value:.2f}" for value in (mean, sd) if not np.isnan(value))
