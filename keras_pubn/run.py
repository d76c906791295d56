"""The run folder: claiming it, resuming it, and reading it back. No TensorFlow at load."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import Config, check_format_version, make_config
from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic, read_json, write_json

# These say where and how fast a run goes, and do not change its result.
_FREE_SETTINGS = {"out", "strategy", "memory_mb", "checkpoint_seconds"}
_PATHS = {"input", "positives", "unlabeled_data", "negatives", "data_dir"}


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
    def _started_with(self) -> Path:
        return self.checkpoint / "started.json"

    @classmethod
    def for_training(cls, config: Config, name: str, resume: bool) -> "Run":
        if config.out is None:
            names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
            taken = list(itertools.takewhile(Path.exists, (Path("runs", n) for n in names)))
            if resume and taken:
                return cls(taken[-1])
            return cls(Path("runs", f"{name}-{len(taken) + 1}" if taken else name))
        run = cls(Path(config.out))
        resumable = run.checkpoint.is_dir() or run.result.exists()
        if run.folder.is_file() or (any(run.folder.glob("[!.]*")) and not (resume and resumable)):
            unfinished = (
                ", or add --resume to go on with it"
                if not run.result.exists() and resumable
                else ""
            )
            raise PUbNError(
                f"{run.folder} already exists. Choose another --out or delete it{unfinished}."
            )
        return run

    @classmethod
    def finished(cls, folder: str) -> "Run":
        run = cls(Path(folder))
        if not run.result.is_file():
            mend = (
                "Finish it with --resume."
                if run.checkpoint.is_dir()
                else "Give the folder that `pubn train` wrote."
            )
            raise PUbNError(f"{folder} is not a finished run. {mend}")
        check_format_version(read_json(run.result).get("format_version"), folder)
        return run

    def config(self) -> Config:
        path = self.folder / "config.json"
        return make_config(read_json(path), str(path))

    def save_config(self, config: Config) -> None:
        """With absolute paths, so that it repeats the run from any folder."""
        values = config.model_dump(mode="json", exclude={"out"})
        for key in _PATHS:
            values[key] = values[key] and str(Path(values[key]).expanduser().absolute())
        write_json(self.folder / "config.json", values)

    def start(self, config: Config, data: dict[str, Any], writes: bool) -> None:
        """Record what the run starts with, or refuse if it started with something else."""
        now = {"config": comparable(config), "data": data}
        if not self._started_with.exists():
            if writes:
                write_json(self._started_with, now)
            return
        before = read_json(self._started_with)
        refuse_changes(self.folder, "config", before["config"], now["config"])
        refuse_changes(self.folder, "data", before["data"], data)


def comparable(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude=_FREE_SETTINGS | _PATHS)


def refuse_changes(folder: Path, what: str, before: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        f"{key} changed"
        if key.startswith("the values")
        else f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if changes:
        raise PUbNError(
            f"Cannot resume {folder}, since its {what} differs: {'; '.join(changes[:8])}. "
            "Change it back, or start afresh with another --out."
        )


def write_scores(path: Path, chunks: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> int:
    """Write chunks of IDs, probabilities and flags, and return the number of rows."""
    count = 0
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write("id,probability,prediction\r\n")
        for ids, probability, flagged in chunks:
            columns = {
                "id": [as_plain_text(i) for i in ids],
                "p": probability,
                "flag": flagged.astype(int),
            }
            # With CRLF endings, as in RFC 4180, a lone CR in an ID gets its quotes too.
            pd.DataFrame(columns).to_csv(
                file, header=False, index=False, float_format="%.9g", lineterminator="\r\n"
            )
            count += len(ids)
    return count


def as_plain_text(value: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    risky = value.lstrip(" ")[:1] in ("=", "+", "-", "@", "\t", "\r", "\n")
    return f"'{value}" if risky and not re.fullmatch(r"-\d+(\.\d+)?", value) else value
