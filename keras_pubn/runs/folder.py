"""A run folder: what is in it, and reading it back in any format up to this release's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_pubn import upgrade
from keras_pubn.config import Config, check_format_version, make_config
from keras_pubn.errors import PUbNError
from keras_pubn.files import read_json, real_path, write_json

PATH_KEYS = {"input", "positives", "unlabeled_data", "negatives", "data_dir", "answers"}
# What `pubn` itself keeps in a run folder. No --out may name one of these.
OWN_NAMES = {
    "checkpoint",
    "config.json",
    "history.json",
    "logs",
    "model.keras",
    "profile.json",
    "ranked.csv",
    "ranked_groups.csv",
    "doubted.csv",
    "report.html",
    "result.json",
    "review",
    "scores.csv",
    "trials.csv",
    "trials.png",
}


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.keras"

    @property
    def result(self) -> Path:
        """Written last: a run is finished once this exists."""
        return self.folder / "result.json"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"

    @property
    def started_with(self) -> Path:
        return self.checkpoint / "started.json"

    @property
    def is_finished(self) -> bool:
        return _holds(self.result, {"format_version", "counts", "prior"})

    @property
    def is_started(self) -> bool:
        return _holds(self.started_with, {"config", "data"})

    @classmethod
    def finished(cls, folder: str | Path) -> "Run":
        run = cls(Path(folder))
        if not run.result.is_file():
            mend = "Give the folder that `pubn train` wrote."
            raise PUbNError(
                f"{folder} is not a finished run. "
                + ("Finish it with --resume." if run.is_started else mend)
            )
        check_format_version(read_json(run.result).get("format_version"), str(folder))
        return run

    def config(self) -> Config:
        path = self.folder / "config.json"
        return make_config(upgrade.config(read_json(path)), str(path))

    def save_config(self, config: Config) -> None:
        """With absolute paths, so that it repeats the run from any folder."""
        values: dict[str, Any] = config.model_dump(mode="json", exclude={"out"})
        for key in PATH_KEYS:
            values[key] = _absolute(values[key])
        write_json(self.folder / "config.json", values)


def _absolute(paths: Any) -> Any:
    if isinstance(paths, list):
        return list(map(_absolute, paths))
    return paths and str(Path(paths).expanduser().absolute())


def _holds(path: Path, keys: set[str]) -> bool:
    """Whether the file is ours, and not another program's of the same name."""
    try:
        return keys <= read_json(path).keys()
    except PUbNError:
        return False


def refuse_overwriting(out: Path, inputs: list[Path]) -> None:
    """Stop before `out` replaces a folder, a part of any run, or one of `inputs`."""
    target = real_path(out)
    if target.is_dir():
        raise PUbNError(f"--out {out} is a folder. Name a file, such as {out / 'new_scores.csv'}.")
    for path in (target, *target.parents):
        run = Run(path.parent)
        if path.name.lower() in OWN_NAMES and (run.is_finished or run.is_started):
            raise PUbNError(
                f"--out {out} would overwrite a part of the run in {run.folder}. Choose another."
            )
    for path in inputs if target.exists() else []:
        if path.exists() and (target.samefile(path) or _is_example_in(path, target)):
            raise PUbNError(f"--out {out} would overwrite your data in {path}. Choose another.")


def _is_example_in(folder: Path, file: Path) -> bool:
    # Readers of folders pass over tables of scores, so an earlier one may be replaced.
    return real_path(folder) in file.parents and file.suffix.lower() not in (".csv", ".xlsx")
