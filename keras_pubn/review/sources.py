"""The files that a review's rows came from: where they are now, and whether they have changed."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from keras_pubn.config import Config
from keras_pubn.runs.folder import Run

KEYS = ("input", "positives", "negatives", "unlabeled_data")


@dataclass(frozen=True)
class Sources:
    files: dict[str, list[str]]  # by their config key
    checksums: dict[str, int]  # as they were read
    _now: dict[tuple[str, int, int], int] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config) -> "Sources":
        checksums = {str(path.absolute()): checksum(path) for path in config.paths()}
        return cls(files_of(config), checksums)

    def changed(self) -> list[str]:
        """A source that is gone does no harm: the store has its own copy of the rows."""
        changed = []
        for name, was in self.checksums.items():
            with suppress(FileNotFoundError):
                stat = os.stat(name)
                if (state := (name, stat.st_mtime_ns, stat.st_size)) not in self._now:
                    self._now[state] = checksum(Path(name))  # The page asks every few seconds.
                changed += [name] if self._now[state] != was else []
        return changed


def files_of(config: Config) -> dict[str, list[str]]:
    return {k: [str(Path(n).expanduser().absolute()) for n in getattr(config, k)] for k in KEYS}


def moved(path: str, run_then: Path, run_now: Path) -> str:
    """Where a file is that may have moved with the run, as in one project folder."""
    if run_then != run_now and os.path.isabs(path):
        with suppress(ValueError):  # on another drive
            way = os.path.relpath(os.path.realpath(path), run_then)
            if os.path.exists(beside := os.path.normpath(run_now / way)):
                return beside
    return path


def checksum(path: Path) -> int:
    """Of a file's content, or of the names and sizes of the examples in a folder."""
    value = 0
    if path.is_file():
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                value = zlib.crc32(block, value)
    for parent, folders, files in os.walk(path):
        # The run itself, or a sheet, may lie among the examples.
        folders[:] = sorted(name for name in folders if not _is_run(Path(parent, name)))
        for file_path in (Path(parent, name) for name in sorted(files)):
            if not _is_by_product(file_path):
                line = f"{file_path.relative_to(path).as_posix()} {file_path.stat().st_size}"
                value = zlib.crc32(os.fsencode(line), value)
    return value


def _is_run(folder: Path) -> bool:
    return Run(folder).is_started or Run(folder).is_finished


def _is_by_product(file: Path) -> bool:
    return file.name.startswith(".") or file.suffix.lower() in (".csv", ".xlsx", ".db", ".ini")
