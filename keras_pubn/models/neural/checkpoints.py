"""The state of each training step on disk: for resuming, and for sharing within a search."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock

from keras_pubn.errors import PUbNError
from keras_pubn.files import atomic
from keras_pubn.progress import Curve

Weights = list[np.ndarray]


@dataclass
class StepState:
    history: list[dict[str, float]] = field(default_factory=list)  # an entry for each epoch
    best_epoch: int = 0
    best: Weights = field(default_factory=list)
    # The network's and the optimizer's variables, random state included. Empty once finished.
    live: Weights = field(default_factory=list)

    @property
    def curve(self) -> Curve:
        return Curve(tuple(self.history), self.best_epoch)


@dataclass(frozen=True)
class Checkpoints:
    folder: Path | None = None
    writes: bool = True
    shared: bool = False  # between the processes of a parallel search

    @contextmanager
    def claim(self, key: str) -> Iterator[None]:
        """Make other processes wait for this step instead of training it too."""
        with (
            FileLock(self.folder / f"{key}.lock") if self.folder and self.shared else nullcontext()
        ):
            yield

    def load(self, key: str) -> StepState:
        if self.folder is None or not (path := self.folder / f"{key}.npz").exists():
            return StepState()
        try:
            with np.load(path, allow_pickle=False) as saved:
                progress = json.loads(str(saved["progress"]))
                best, live = (
                    [saved[n] for n in saved if n.startswith(kind)] for kind in ("best", "live")
                )
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise PUbNError(
                f"{path} is damaged. Delete it, and that step will start again."
            ) from error
        return StepState(progress["history"], progress["best_epoch"], best, live)

    def save(self, key: str, state: StepState) -> None:
        if self.folder is None or not self.writes:
            return
        arrays = {f"best{at}": value for at, value in enumerate(state.best)}
        arrays |= {f"live{at}": value for at, value in enumerate(state.live)}
        progress = json.dumps({"history": state.history, "best_epoch": state.best_epoch})
        with atomic(self.folder / f"{key}.npz") as scratch:
            np.savez(scratch, allow_pickle=False, progress=progress, **arrays)
