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

    A file keeps its permissions, and a new one takes those of the file that it is `like`.
    """
    target = real_path(path)  # A link stays, and what it points to is written.
    scratch = target.with_name(f"{_SCRATCH}{os.getpid()}-{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise could_not_write(path, error) from error
    try:
        remove_scratch_files(target.parent, target.name)
        model = next((file.stat() for file in (target, like) if file and file.is_file()), None)
        if model:
            scratch.touch(0o600)  # so that nobody else can open it in the meantime
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        if model:
            _set_permissions(scratch, model)
        _replace(scratch, target)
    except OSError as error:
        if error.filename and _SCRATCH not in str(error.filename):
            raise  # It is about what was being read.
        raise could_not_write(path, error) from error
    finally:
        _remove(scratch)


def _replace(scratch: Path, target: Path) -> None:
    """Windows refuses to replace a file that any program has open."""
    for pause in _PAUSES if windows.IS_WINDOWS else ():
        with suppress(PermissionError):
            return os.replace(scratch, target)
        time.sleep(pause)
    return os.replace(scratch, target)


def _set_permissions(path: Path, model: os.stat_result) -> None:
    # Not everyone may set a group, and not every file system has modes.
    if path.stat().st_gid != model.st_gid:
        with suppress(PermissionError):
            os.chown(path, -1, model.st_gid)
    with suppress(PermissionError):
        path.chmod(stat.S_IMODE(model.st_mode))


def real_path(path: Path) -> Path:
    """`Path.resolve`, which before Python 3.13 raises RuntimeError on a loop of links."""
    return Path(os.path.realpath(path))


def could_not_write(path: Path, error: OSError) -> PUbNError:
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
    return path.name.startswith(_SCRATCH)


def remove_scratch_files(folder: Path, name: str | None = None) -> None:
    """Those that a killed process left behind while writing `name`, or any file."""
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
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise PUbNError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise PUbNError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise PUbNError(f"{path} must hold one JSON object: {{...}}.")
    return value
