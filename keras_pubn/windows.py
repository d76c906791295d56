"""Shell quoting, TensorFlow's folders and sockets, in ways that work on Windows too."""

import os
import re
import shlex
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_pubn.errors import PUbNError

IS_WINDOWS = os.name == "nt"


def quoted(*words: str) -> str:
    """Join and quote the words of a command, ready to be pasted into this system's shell."""
    return " ".join(map(_quoted_for_cmd if IS_WINDOWS else shlex.quote, words))


def _quoted_for_cmd(word: str) -> str:
    """`subprocess.list2cmdline` leaves a bare & or ( for the shell to act on."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'


@contextmanager
def for_tensorflow(folder: Path) -> Iterator[str]:
    """Yield a path that TensorFlow can write to. Its files end up in `folder`."""
    if _suits_tensorflow(folder):
        yield str(folder)
        return
    with temporary_folder() as detour:
        try:
            yield detour
        finally:
            shutil.copytree(detour, folder, dirs_exist_ok=True)


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder with an ASCII path. The usual place contains the user's name."""
    for place in (tempfile.gettempdir(), os.environ.get("PUBLIC"), os.environ.get("PROGRAMDATA")):
        if place and _suits_tensorflow(Path(place)) and Path(place).is_dir():
            return tempfile.TemporaryDirectory(dir=place, ignore_cleanup_errors=True)
    raise PUbNError(
        f"TensorFlow cannot write under {tempfile.gettempdir()}. Set TMPDIR to a folder whose "
        "path has only ASCII characters."
    )


def _suits_tensorflow(folder: Path) -> bool:
    """On Windows, TensorFlow cannot write under any folder with a non-ASCII name."""
    return not IS_WINDOWS or os.path.realpath(folder).isascii()


def listening(host: str, port: int) -> socket.socket:
    """Open a server socket. Unlike waitress's own, it refuses a busy port on Windows too."""
    if not 0 <= port < 1 << 16:
        raise PUbNError(f"--port {port} is no port. Give 1 to 65535, or 0 for any free one.")
    if not host:
        raise PUbNError("--host is empty. Give an address, or leave it out.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise PUbNError(
            f"Could not listen on {host}, port {port}: {error.strerror}. Choose another --port."
        ) from None
