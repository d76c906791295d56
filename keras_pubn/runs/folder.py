"""The life of a run folder: claiming it, recording its start, resuming it and opening it.

A run is *started* once checkpoint/started.json holds its config and a fingerprint of its data,
and *finished* once result.json exists. A run resumes only with the config and data that it started
with. `saving` writes the files of a finished run.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from keras_pubn import upgrade
from keras_pubn.config import RECIPE_KEYS, Config, make_config, without_recipe_defaults
from keras_pubn.errors import PUbNError
from keras_pubn.files import could_not_write, is_scratch, read_json, real_path, write_json
from keras_pubn.findings import Findings
from keras_pubn.windows import quoted

_PATH_KEYS = {"input", "positives", "unlabeled_data", "negatives", "data_dir", "answers"}
# These say where and how fast a run goes, and do not change its result.
_FREE_KEYS = {
    "out",
    "strategy",
    "memory_mb",
    "checkpoint_seconds",
    "recall",
    "stop",
    "log_test_error",
}
# What `pubn` keeps in a run folder. No --out may name one of these.
_OWN_NAMES = {"config.json", "result.json", "model.keras", "profile.json", "report.html", "review"}
_OWN_NAMES |= {"scores.csv", "ranked.csv", "ranked_groups.csv", "doubted.csv"}
_OWN_NAMES |= {"checkpoint", "logs", "history.json", "trials.csv", "trials.png"}


@dataclass(frozen=True)
class Run:
    """A run folder, which need not exist yet, and the paths of its main files."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.keras"

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"

    @property
    def started_with(self) -> Path:
        return self.checkpoint / "started.json"

    @property
    def is_finished(self) -> bool:
        return _has_keys(self.result, {"format_version", "counts", "prior"})

    @property
    def is_started(self) -> bool:
        return _has_keys(self.started_with, {"config", "data"})

    @classmethod
    def finished(cls, folder: str | Path) -> "Run":
        """Open a finished run of a format that this release can read, or say why it is none."""
        run = cls(Path(folder))
        if not run.result.is_file():
            mend = "Finish it with --resume" if run.is_started else "Give a folder of `pubn train`"
            raise PUbNError(f"{folder} is not a finished run. {mend}.")
        upgrade.check_format_version(read_json(run.result).get("format_version"), str(folder))
        return run

    def config(self) -> Config:
        path = self.folder / "config.json"
        return make_config(upgrade.config(read_json(path)), str(path))

    def save_config(self, config: Config) -> None:
        """Write config.json with absolute paths, so that it repeats the run from any folder."""
        values: dict[str, Any] = config.model_dump(mode="json", exclude={"out"})
        if config.folds is None:  # Only a training settles that, and the rest of the recipe.
            values = without_recipe_defaults(values)
        absolute = {key: _absolute(values[key]) for key in _PATH_KEYS}
        write_json(self.folder / "config.json", values | absolute)


def _absolute(paths: Any) -> Any:
    if isinstance(paths, list):
        return list(map(_absolute, paths))
    return paths and str(Path(paths).expanduser().absolute())


def _has_keys(path: Path, keys: set[str]) -> bool:
    """Tell our JSON file from another program's file of the same name."""
    try:
        return keys <= read_json(path).keys()
    except PUbNError:
        return False


def refuse_overwriting(out: Path, inputs: list[Path]) -> None:
    """Stop before the file `out` replaces a folder, a part of any run, or one of `inputs`."""
    target = real_path(out)
    if target.is_dir():
        raise PUbNError(f"--out {out} is a folder. Name a file, such as {out / 'new_scores.csv'}.")
    for path in (target, *target.parents):
        run = Run(path.parent)
        if path.name.lower() in _OWN_NAMES and (run.is_finished or run.is_started):
            raise PUbNError(
                f"--out {out} would overwrite a part of the run in {run.folder}. Choose another."
            )
    # A table in a folder of images or texts is no input, but probably an earlier file of scores.
    is_table = target.suffix.lower() in (".csv", ".xlsx")
    for path in filter(Path.exists, inputs if target.exists() else []):
        if target.samefile(path) or (real_path(path) in target.parents and not is_table):
            raise PUbNError(f"--out {out} would overwrite your data in {path}. Choose another.")


def comparable(config: Config) -> dict[str, Any]:
    """Return the settings that decide a run's result. The data is compared by its fingerprint."""
    return config.model_dump(mode="json", exclude=_FREE_KEYS | _PATH_KEYS)


def with_started_settings(run: Run, config: Config) -> Config:
    """Fill in what an interrupted run had chosen for itself, perhaps under an earlier release."""
    if not run.is_started:
        return config
    chosen = RECIPE_KEYS | {"learner"} | ({"prior", "rho"} if config.dataset else set())
    return config.with_defaults(**_started_config(run).model_dump(include=chosen))


def record_start(run: Run, config: Config, data: Mapping[str, int], writes: bool) -> Findings:
    """Record what a run starts with, or refuse to resume it with anything else.

    Args:
        run: a new or an interrupted run.
        config: with every setting resolved.
        data: the fingerprint of the rows.
        writes: whether this process owns the folder. If not, it only checks.

    Returns:
        A note, if the checkpoints are of an earlier release and so are discarded.
    """
    stale: Findings = ()
    if run.is_started:
        refuse_changed_config(run.folder, comparable(_started_config(run)), comparable(config))
        data_before, stale = upgrade.started(read_json(run.started_with))
        _refuse_changed_data(run, data_before, data, only_recorded=bool(stale))
    if writes and stale:
        shutil.rmtree(run.checkpoint / "trials", ignore_errors=True)
        for step in run.checkpoint.glob("*.npz"):
            step.unlink()
    if writes and (stale or not run.is_started):
        write_json(run.started_with, {"config": comparable(config), "data": data})
    return stale


def check_finished(run: Run, config: Config, data: Mapping[str, int]) -> Findings:
    """Refuse unless the finished run has the settings given in `config`, and this fingerprint."""
    saved = comparable(Run.finished(run.folder).config())
    given = config.given().keys() - {"search"}
    now = {key: value for key, value in comparable(config).items() if key in given}
    refuse_changed_config(run.folder, saved, saved | now)
    data_before, incomplete = upgrade.finished(read_json(run.result))
    _refuse_changed_data(run, data_before, data, only_recorded=bool(incomplete))
    return incomplete


def _started_config(run: Run) -> Config:
    return make_config(upgrade.config(read_json(run.started_with)["config"]), str(run.started_with))


def refuse_changed_config(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume in `folder` if two results of `comparable` differ."""
    changes = []
    for key in before | now:
        if before.get(key) != now.get(key):
            old, new = (repr(one[key]) if key in one else "not given" for one in (before, now))
            changes.append(f"{key} was {old} and is now {new}")
    _refuse(folder, "config", changes)


def _refuse_changed_data(run: Run, before: Mapping, now: Mapping, only_recorded: bool) -> None:
    from keras_pubn.data.fingerprint import in_words  # It loads pandas, and `--help` must not.

    keys = before if only_recorded else {**before, **now}
    changes = [f"{in_words(key)} changed" for key in keys if before.get(key) != now.get(key)]
    _refuse(run.folder, "data", changes)


def _refuse(folder: Path, what: str, changes: list[str]) -> None:
    if changes:
        raise PUbNError(
            f"Cannot resume {folder}, since its {what} differs: {'; '.join(changes[:8])}. "
            "Change it back, or start afresh with another --out."
        )


_LOCK, _STARTING = ".training", ".starting"


@contextmanager
def claim(out: str | None, name: str, resume: bool) -> Iterator[Run]:
    """Create and lock a run folder. If the run then writes nothing, the folder is removed again.

    Args:
        out: the folder, or None for a new one in runs/.
        name: what to call a new folder in runs/. If that is taken, it gets a number.
        resume: whether the folder may hold a run already.
    """
    top = Path(out or "runs")
    created = [path for path in (top, *top.parents) if not path.exists()]
    run = locate(out, name, resume)
    try:
        if out is None and not run.folder.exists():
            run = _new_run(name)
            created.insert(0, run.folder)
        check_usable(run, resume)
        real_path(run.folder).mkdir(parents=True, exist_ok=True)
        lock = FileLock(run.folder / _LOCK)
        lock.acquire(blocking=False)
    except Timeout:
        raise PUbNError(
            f"Another process is training in {run.folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise could_not_write(run.folder, error) from error
    try:
        check_usable(run, resume)  # Another run may have ended here just now.
        yield run
    finally:
        lock.release()
        with suppress(OSError):
            (run.folder / _LOCK).unlink(missing_ok=True)
            for folder in created:
                folder.rmdir()  # fails unless it is empty


def locate(out: str | None, name: str, resume: bool) -> Run:
    """Return the run that `claim` would take, without creating or locking it."""
    if out is not None:
        return Run(Path(out))
    paths = [Path("runs", name)]
    while os.path.lexists(paths[-1]):
        paths.append(Path("runs", f"{name}-{len(paths) + 1}"))
    return Run(paths[-2] if resume and len(paths) > 1 else paths[-1])


def _new_run(name: str) -> Run:
    Path("runs").mkdir(exist_ok=True)
    while True:
        run = locate(None, name, resume=False)
        with suppress(FileExistsError):  # Another process took that name first.
            run.folder.mkdir()
            return run


def check_usable(run: Run, resume: bool) -> None:
    """Refuse a folder that holds other files, or that holds a run and is not to be resumed."""
    if not (run.is_finished or run.is_started):
        if not run.folder.is_file() and all(_is_leftover(run, p) for p in run.folder.glob("[!.]*")):
            return
        mend = "What it holds is no run of keras_pubn. Choose another --out."
    elif resume:
        return
    elif not run.is_finished:
        mend = "Choose another --out or delete it, or add --resume to go on with it."
    elif (run.folder / "review").is_dir():
        name = quoted(str(run.folder))
        mend = (
            f"It keeps any decisions made in it. Go on with `pubn review {name}`, take more rows "
            f"in with `pubn add {name} FILE`, or choose another --out."
        )
    else:
        mend = "Choose another --out or delete it."
    raise PUbNError(f"{run.folder} already exists. {mend}")


def _is_leftover(run: Run, path: Path) -> bool:
    """Whether `path` was left by a `train` or `start` that was killed before it had a result."""
    if path == run.checkpoint:
        return path.is_dir() and all(map(is_scratch, path.iterdir()))
    return path.name in ("review", "config.json") and (run.folder / _STARTING).exists()


@contextmanager
def starting(run: Run) -> Iterator[None]:
    """Mark the folder during `pubn start`, so that what a killed one leaves may be replaced."""
    mark = run.folder / _STARTING
    mark.touch()
    try:
        yield
    finally:
        if not run.is_finished:
            shutil.rmtree(run.folder / "review", ignore_errors=True)
            (run.folder / "config.json").unlink(missing_ok=True)
        mark.unlink()


def keep_private(path: Path, sources: list[Path]) -> None:
    """Close a run or a file to its group and to others, unless they can read all the `sources`."""
    own, above = path.stat(), real_path(path).parents
    closed = 0
    for source in (real_path(source) for source in sources if source.exists()):
        # A folder that holds both `path` and `source` protects both alike.
        for part in (source, *(folder for folder in source.parents if folder not in above)):
            seen, needed = part.stat(), stat.S_IROTH if part == source else stat.S_IXOTH
            by_group = seen.st_mode >> 3 if seen.st_gid == own.st_gid else seen.st_mode
            closed |= 0 if seen.st_mode & needed else stat.S_IRWXO
            closed |= 0 if by_group & needed else stat.S_IRWXG
    if own.st_mode & closed:
        with suppress(PermissionError):  # Not every file system has modes.
            path.chmod(stat.S_IMODE(own.st_mode) & ~closed)
