"""Each job's progress on disk, so that a run can resume and a search's trials can share jobs."""

import json
import zipfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock

from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic
from keras_pubn.progress import Curve

Weights = list[np.ndarray]


@dataclass
class Checkpoint:
    """How far a job has come.

    Attributes:
        history: the logs of each finished epoch.
        best_epoch: the epoch to keep so far, from 0.
        best: the network's weights after that epoch.
        live: the `Trainer.state` after the latest epoch. It is empty once the job is finished.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best: Weights = field(default_factory=list)
    live: Weights = field(default_factory=list)

    @property
    def curve(self) -> Curve:
        return Curve(tuple(self.history), self.best_epoch)


@dataclass(frozen=True)
class Checkpoints:
    """A folder with one .npz file for each job, named by the job's key.

    Attributes:
        folder: where the files are. With None, nothing is loaded or saved.
        writes: False for the workers of a cluster, whose chief saves for all.
        shared: whether the processes of a parallel search use the folder at once.
    """

    folder: Path | None = None
    writes: bool = True
    shared: bool = False

    def lock(self, key: str) -> AbstractContextManager[object]:
        """Make other processes wait for this job instead of training it too."""
        if self.folder and self.shared:
            return FileLock(self.folder / f"{key}.lock")
        return nullcontext()

    def load(self, key: str) -> Checkpoint:
        """Return a job's checkpoint, or an empty one if it has none."""
        if self.folder is None or not (path := self.folder / f"{key}.npz").exists():
            return Checkpoint()
        try:
            with np.load(path, allow_pickle=False) as saved:
                progress = json.loads(str(saved["progress"]))
                best = [saved[name] for name in saved if name.startswith("best")]
                live = [saved[name] for name in saved if name.startswith("live")]
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            message = f"{path} is damaged. Delete it, and that step will start again."
            raise PUbNError(message) from error
        return Checkpoint(progress["history"], progress["best_epoch"], best, live)

    def save(self, key: str, checkpoint: Checkpoint) -> None:
        """Replace a job's checkpoint. If writing fails, the earlier one stays."""
        if self.folder is None or not self.writes:
            return
        arrays = {f"best{at}": value for at, value in enumerate(checkpoint.best)}
        arrays |= {f"live{at}": value for at, value in enumerate(checkpoint.live)}
        progress = json.dumps({"history": checkpoint.history, "best_epoch": checkpoint.best_epoch})
        with atomic(self.folder / f"{key}.npz") as scratch:
            np.savez(scratch, allow_pickle=False, progress=progress, **arrays)
