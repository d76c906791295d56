"""Writing files so that a crash or a full disk never leaves half of one."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_pubn.errors import PUbNError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that replaces `path` on success."""
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise PUbNError(
            f"Could not write {path}: {error.strerror or error}. What was there before is "
            "intact. Free some space or choose another place, then try again."
        ) from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        elif scratch.exists():
            scratch.unlink()


def remove_partial_files(folder: Path) -> None:
    """Those that a killed process left behind."""
    for path in folder.glob(".partial-*"):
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
