"""Text from files in the encodings and compression that people save them in."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import chardet

from keras_pubn.errors import PUbNError
from keras_pubn.readers import limits
from keras_pubn.readers.log import Log

# A table holds too little prose to tell other code pages from Windows-1252.
_GUESSED = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    def lines(self) -> Iterator[str]:
        try:
            with io.TextIOWrapper(_open(self.path), self.encoding, newline="") as file:
                line = file.readline(limits.MAX_LINE_CHARACTERS).removeprefix("\ufeff")
                while line:
                    if len(line) >= limits.MAX_LINE_CHARACTERS:
                        raise PUbNError(
                            f"{self.path} has a line of over {limits.MAX_LINE_CHARACTERS:,} "
                            "characters, which is the limit. Check that it is a table."
                        )
                    yield line
                    line = file.readline(limits.MAX_LINE_CHARACTERS)
        except UnicodeError:
            raise _undecodable(self.path, self.encoding) from None

    def read(self, most: int) -> str:
        """The first `most` characters."""
        try:
            with io.TextIOWrapper(_open(self.path), self.encoding) as file:
                return file.read(most).removeprefix("\ufeff")
        except UnicodeError:
            raise _undecodable(self.path, self.encoding) from None


def open_text(path: Path, given: str | None, log: Log) -> TextFile:
    """This reads all of the file, so that damage and size are checked before any row is used."""
    telling = b""  # Blocks of ASCII say nothing of an encoding.
    for block in _blocks(path):
        if not telling or (telling.isascii() and not block.isascii()):
            telling = block
    return TextFile(path, _encoding_of(telling, given, path, log))


def document_reader(folder: Path, given: str | None, log: Log) -> Callable[[str], str]:
    """From a file's name to its text. A run reads each file several times, and guesses once."""
    encodings: dict[str, str] = {}

    def read(name: str) -> str:
        path = folder / name
        if path.stat().st_size > limits.MAX_CELL_CHARACTERS:
            raise PUbNError(
                f"{path} is over the limit of {limits.MAX_CELL_CHARACTERS:,} bytes. Split it."
            )
        content = path.read_bytes()
        if name not in encodings:
            encodings[name] = _encoding_of(content, given, folder, log)
        try:
            text = content.decode(encodings[name], "strict" if given else "replace")
        except UnicodeError:
            raise _undecodable(path, encodings[name]) from None
        return text.removeprefix("\ufeff")

    return read


def _encoding_of(content: bytes, given: str | None, source: Path, log: Log) -> str:
    if given:
        try:
            io.TextIOWrapper(io.BytesIO(), given)
        except LookupError:
            raise PUbNError(f"There is no encoding {given!r}. Try utf-8 or cp1252.") from None
        return given
    guess = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_GUESSED, compat_names=False
    )["encoding"]
    if guess in (None, "ascii", "utf-8", "utf-8-sig"):
        return "utf-8"
    message = f"{source}: text was read as {guess}. If that is wrong, name it with --encoding."
    log.note("encoding", message, f"{source}:{guess}")
    return str(guess)


def _undecodable(path: Path, encoding: str) -> PUbNError:
    return PUbNError(
        f"{path} is not text in {encoding}. Save it as UTF-8, or name its encoding with --encoding."
    )


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def _blocks(path: Path) -> Iterator[bytes]:
    allowed = max(limits.GZIP_FREE_BYTES, limits.MAX_GZIP_RATIO * path.stat().st_size)
    try:
        with _open(path) as file:
            # With the rest of its last line, so that a block ends on a whole character.
            while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
                if (allowed := allowed - len(block)) < 0:
                    raise PUbNError(
                        f"{path} unpacks to over {limits.MAX_GZIP_RATIO} times its size, which "
                        "is the limit. If it is sound, unpack it first."
                    )
                yield block
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PUbNError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
