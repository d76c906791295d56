"""Claiming a folder for a run, so that no other run and nobody's files are overwritten."""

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
