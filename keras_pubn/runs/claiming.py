"""Taking a folder for a run, so that no other run and nobody's files are overwritten."""

import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from keras_pubn.errors import PUbNError
from keras_pubn.files import could_not_write, is_scratch, real_path
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

_LOCK, _STARTING = ".training", ".starting"
_OF_A_START = ("review", "config.json")


@contextmanager
def claim(out: str | None, name: str, resume: bool) -> Iterator[Run]:
    """The run in `out`, or else a new one in runs/, held until the end or this process's death."""
    top = Path(out or "runs")
    missing = [path for path in (top, *top.parents) if not path.exists()]
    run = locate(out, name, resume)
    try:
        if out is None and not run.folder.exists():
            run = _new_run(name)
            missing.insert(0, run.folder)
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
            for folder in missing:
                folder.rmdir()  # Only if the run wrote nothing.


def locate(out: str | None, name: str, resume: bool) -> Run:
    """Where `claim` would put the run. A process that only helps needs no more."""
    if out is not None:
        return Run(Path(out))
    taken = list(itertools.takewhile(Path.exists, _default_folders(name)))
    if resume and taken:
        return Run(taken[-1])
    return Run(next(path for path in _default_folders(name) if not os.path.lexists(path)))


def check_usable(run: Run, resume: bool) -> None:
    if run.is_finished or run.is_started:
        if run.is_finished and not resume and (run.folder / "review").is_dir():
            folder = quoted(str(run.folder))
            raise PUbNError(
                f"{run.folder} already exists, and keeps any decisions made in it. Go on with "
                f"`pubn review {folder}`, take more rows in with `pubn add {folder} FILE`, or "
                "choose another --out."
            )
        if not resume:
            go_on = "" if run.is_finished else ", or add --resume to go on with it"
            raise PUbNError(
                f"{run.folder} already exists. Choose another --out or delete it{go_on}."
            )
    elif run.folder.is_file() or any(_is_content(run, p) for p in run.folder.glob("[!.]*")):
        raise PUbNError(
            f"{run.folder} already exists, and what it holds is no run of keras_pubn. Choose "
            "another --out."
        )


def _is_content(run: Run, path: Path) -> bool:
    # A run that was killed while it wrote its first file leaves no more than this.
    just_begun = path == run.checkpoint and path.is_dir() and all(map(is_scratch, path.iterdir()))
    return not (just_begun or (path.name in _OF_A_START and (run.folder / _STARTING).exists()))


@contextmanager
def starting(run: Run) -> Iterator[None]:
    """Marks the folder, so that what a killed `start` leaves is known, and can be replaced."""
    (mark := run.folder / _STARTING).touch()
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
        # Folders that both lie in guard both alike.
        for part in (source, *(folder for folder in source.parents if folder not in above)):
            seen, needed = part.stat(), stat.S_IROTH if part == source else stat.S_IXOTH
            by_group = seen.st_mode >> 3 if seen.st_gid == own.st_gid else seen.st_mode
            closed |= 0 if seen.st_mode & needed else stat.S_IRWXO
            closed |= 0 if by_group & needed else stat.S_IRWXG
    if own.st_mode & closed:
        with suppress(PermissionError):  # Not every file system has modes.
            path.chmod(stat.S_IMODE(own.st_mode) & ~closed)


def _default_folders(name: str) -> Iterator[Path]:
    yield Path("runs", name)
    yield from (Path("runs", f"{name}-{number}") for number in itertools.count(2))


def _new_run(name: str) -> Run:
    while True:
        run = locate(None, name, resume=False)
        run.folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):  # Another process took that name first.
            run.folder.mkdir()
            return run
