"""`compare`: an ordinary run for each method and seed, and the table of them all."""

import gc
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from keras_pubn.cli import train_run
from keras_pubn.config import Config, make_config, read_config
from keras_pubn.data.readers.open import existing
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, read_json, write_json, write_text
from keras_pubn.method.risks import METHODS, Risk
from keras_pubn.models.neural import devices
from keras_pubn.progress import Progress
from keras_pubn.runs import evaluating, resuming
from keras_pubn.runs.folder import Run
from keras_pubn.runs.report import comparison
from keras_pubn.runtime import TURN, load_tensorflow
from keras_pubn.training.checks import check_method
from keras_pubn.training.recipes import learner_choice

SEEDS = (0, 1, 2, 3, 4)
_FIGURES = ("error", "auc", "precision", "recall", "f1")
_SETTINGS = "comparison_settings.json"
_RUN_NAME = re.compile(rf"({'|'.join(METHODS)})-\d+")


@dataclass(frozen=True)
class Compared:
    runs: pd.DataFrame  # as in comparison.csv
    table: str  # as in comparison.md


def compare(
    config: str | Mapping[str, Any],
    out: str | Path,
    methods: Sequence[str | Risk] = (),
    seeds: Sequence[int] = SEEDS,
    *,
    test: str | Path | None = None,
    resume: bool = False,
) -> pd.DataFrame:
    """Train each method with each seed, as `pubn compare` does, and return comparison.csv's rows.

    Args:
        config: config keys and their values, or the name of a preset or a config file.
        out: the folder for the runs, comparison.csv, comparison.md and comparison.png.
        methods: by default the paper's: pubn, nnpnu and pu_pn, or without negatives pubn and nnpu.
            Each is a name, an import path or a `Risk`.
        seeds: all methods of one seed have the same splits.
        test: a fully labeled file to measure on.
        resume: whether to keep the finished runs in `out` and go on.
    """
    values = read_config(config) if isinstance(config, str) else config

    def configured(own: dict[str, Any]) -> Config:
        return make_config({**values, **own, "search": None})

    with TURN:
        return run_all(configured, Path(out), methods, seeds, test, resume, Progress()).runs


def run_all(
    configured: Callable[[dict[str, Any]], Config],
    out: Path,
    methods: Sequence[str | Risk],
    seeds: Sequence[int],
    test: str | Path | None,
    resume: bool,
    progress: Progress,
) -> Compared:
    """`configured` gives the config with some more keys set."""
    has_runs = _check_folder(out, resume)
    configs = _configs(configured, out, methods, seeds)
    if test:
        existing(str(test))
    _keep_settings(out / _SETTINGS, configured({}), has_runs)
    rows: list[dict[str, Any]] = []
    for number, config in enumerate(configs, 1):
        title = f"Run {number}/{len(configs)}: {config.method}, seed {config.seed}"
        with train_run.open_for_training(config, "", resume=True) as run:
            trained = train_run.train(config, run, _Quiet(progress, title))
        rows.append(row := _row(run, config, test))
        progress.say(f"{title}: error {row['error']:.2%} ({row['measured_by']})")
        progress.show(tuple(f for f in trained.findings if f.is_warning) if trained else ())
        gc.collect()  # A finished run's graphs hold each other.
    runs = pd.DataFrame(rows)
    table = comparison.in_markdown(runs, draws_rows=bool(configs[0].dataset))
    write_text(out / "comparison.csv", runs.to_csv(index=False, lineterminator="\n"))
    write_text(out / "comparison.md", table)
    with atomic(out / "comparison.png") as scratch:
        comparison.chart(runs).savefig(scratch, dpi=120)
    return Compared(runs, table)


class _Quiet(Progress):
    """Only the bars of a run, and only while they fill."""

    def __init__(self, progress: Progress, title: str) -> None:
        self._bars, self._title = progress.fleeting(), title

    def step(self, title: str, name: str, members: int, epochs: int) -> Any:
        return self._bars.step(f"{self._title}. {title}", name, members, epochs)


def _check_folder(out: Path, resume: bool) -> bool:
    """Whether it holds runs."""
    held = [path.name for path in out.glob("[!.]*") if path.name != _SETTINGS]
    is_ours = (out / _SETTINGS).exists() or any(map(_RUN_NAME.fullmatch, held))
    if out.is_file() or (held and not is_ours):
        raise PUbNError(
            f"{out} already exists, and what it holds is no comparison. Choose another --out."
        )
    if held and not resume:
        raise PUbNError(
            f"{out} already exists. Choose another --out, or add --resume to keep its runs and "
            "go on."
        )
    return bool(held)


def _keep_settings(path: Path, common: Config, has_runs: bool) -> None:
    """A run checks only what is given again, and so new runs could lack what the old ones had."""
    given = common.given().keys() - {"method", "seed", "search"}
    now = {key: value for key, value in resuming.comparable(common).items() if key in given}
    before = read_json(path) if has_runs and path.exists() else now
    for key in (key for key in before | now if before.get(key) != now.get(key)):
        was, is_now = (repr(one[key]) if key in one else "not given" for one in (before, now))
        raise PUbNError(
            f"Cannot resume {path.parent}, since {key} was {was} and is now {is_now}. Change it "
            "back, or start afresh with another --out."
        )
    write_json(path, now)


def _configs(
    configured: Callable[[dict[str, Any]], Config],
    out: Path,
    methods: Sequence[str | Risk],
    seeds: Sequence[int],
) -> list[Config]:
    """Checked for every method now, and not after an hour's training of the first."""
    if not len(seeds):
        raise PUbNError("Give at least one seed.")
    common = configured({})
    if devices.joins_cluster(common.strategy) or devices.in_parallel_search():
        raise PUbNError(
            "A comparison runs on one machine. Unset TF_CONFIG and KERASTUNER_ORACLE_IP, and "
            "leave out strategy=multi_worker."
        )
    counts = train_run.load(common)[0].counts
    usual = ["pubn", "nnpnu", "pu_pn"] if counts["negative"] else ["pubn", "nnpu"]
    named: dict[str, tuple[str, str | Risk]] = {}  # by the name in their folders
    for given in methods or usual:
        method = METHODS.name_of(given)
        first, as_given = named.setdefault(short := method.rpartition(":")[2], (method, given))
        if first != method or (isinstance(given, Risk) and given is not as_given):
            raise PUbNError(f"Two methods are called {short}. Give each risk its own name.")
        if method not in METHODS and METHODS.knows(method):
            load_tensorflow()  # before a user's module does
            METHODS[method].own_risk()
    configs = []
    for seed in dict.fromkeys(map(int, seeds)):
        for short, (method, given) in named.items():
            own = {"method": method, "seed": seed, "out": str(out / f"{short}-{seed}")}
            config = configured(own | {"method": given})
            if fixed := [key for key, value in own.items() if getattr(config, key) != value]:
                raise PUbNError(f"A comparison sets {fixed[0]} for each run. Leave it out.")
            check_method(counts, method, config.rho)
            learner_choice(config, pixels=False, own_network=False)
            configs.append(config)
    return configs


def _row(run: Run, config: Config, test: str | Path | None) -> dict[str, Any]:
    result = read_json(run.result)
    measured = evaluating.evaluate(run, str(test), None, {}, Progress())[0] if test else None
    measured = measured or result.get("test")
    estimated = {name: result["estimated"][name]["value"] for name in _FIGURES}
    return {
        "method": config.method,
        "seed": config.seed,
        "measured_by": "true labels" if measured else "estimate",
        **{name: (measured or estimated)[name] for name in _FIGURES},
        "estimated_error": estimated["error"],
        "prior": result["prior"]["value"],
        "rho": result["rho"]["value"],
        "learners": " ".join(name for name, say in result["learners"].items() if say),
        "warnings": " ".join(dict.fromkeys(warning["code"] for warning in result["warnings"])),
        "seconds": result["seconds"],
        "run": run.folder.name,
    }
