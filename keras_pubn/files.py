"""Writing files so that a crash or a full disk never leaves half of one."""

import errno
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from keras_pubn import windows
from keras_pubn.errors import PUbNError

_SCRATCH = ".partial-"
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1, 2)  # seconds, for a reader or a virus scanner to let go


@contextmanager
def atomic(path: Path, like: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that replaces `path` on success.

    Args:
        path: the file or folder to write. An existing file keeps its permissions.
        like: a file whose permissions a new file is to have.
    """
    target = real_path(path)  # A link stays, and what it points to is written.
    scratch = target.with_name(f"{_SCRATCH}{os.getpid()}-{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise could_not_write(path, error) from error
    try:
        remove_scratch_files(target.parent, target.name)
        template = next((file.stat() for file in (target, like) if file and file.is_file()), None)
        if template:
            scratch.touch(0o600)  # so that nobody else can open it in the meantime
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        if template:
            _set_permissions(scratch, template)
        _replace(scratch, target)
    except OSError as error:
        if error.filename and _SCRATCH not in str(error.filename):
            raise  # It is about what was being read.
        raise could_not_write(path, error) from error
    finally:
        _remove(scratch)


def _replace(scratch: Path, target: Path) -> None:
    """Rename, and retry for some seconds on Windows, which cannot replace an open file."""
    for pause in _PAUSES if windows.IS_WINDOWS else ():
        with suppress(PermissionError):
            return os.replace(scratch, target)
        time.sleep(pause)
    return os.replace(scratch, target)


def _set_permissions(path: Path, template: os.stat_result) -> None:
    # Not everyone may set a group, and not every file system has modes.
    if path.stat().st_gid != template.st_gid:
        with suppress(PermissionError):
            os.chown(path, -1, template.st_gid)
    with suppress(PermissionError):
        path.chmod(stat.S_IMODE(template.st_mode))


def real_path(path: Path) -> Path:
    """Resolve links. Before Python 3.13, `Path.resolve` raises RuntimeError on a loop of them."""
    return Path(os.path.realpath(path))


def could_not_write(path: Path, error: OSError) -> PUbNError:
    """Return an error that says why `path` could not be written, and what to do."""
    mend = "Choose"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, None):
        mend = "Free some space or choose"
    elif windows.IS_WINDOWS and isinstance(error, PermissionError):
        mend = "Close it in Excel or any other program, or choose"
    return PUbNError(
        f"Could not write {path}: {error.strerror or error}. What was there before is intact. "
        f"{mend} another place, then try again."
    )


def is_scratch(path: Path) -> bool:
    """Whether `path` is a scratch file of `atomic`."""
    return path.name.startswith(_SCRATCH)


def remove_scratch_files(folder: Path, name: str | None = None) -> None:
    """Remove what killed processes left behind while writing `name`, or by default any file."""
    for path in folder.glob(f"{_SCRATCH}*"):
        writer, _, target = path.name.removeprefix(_SCRATCH).partition("-")
        if name in (None, target) and writer.isdigit() and not psutil.pid_exists(int(writer)):
            _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, or raise a `PUbNError` that says why not."""
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise PUbNError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise PUbNError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise PUbNError(f"{path} must hold one JSON object: {{...}}.")
    return value
