"""Text from files in the encodings and compression that people save them in."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import chardet

from keras_pubn.errors import PUbNError
from keras_pubn.readers import limits
from keras_pubn.readers.log import Log

# A table holds too little prose to tell other code pages from Windows-1252.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252".split()  # noqa: SIM905
_SAMPLE_BYTES = 32 << 20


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
    _check_gzip(path)
    with _open(path) as file:
        return TextFile(path, _encoding_of(file.read(_SAMPLE_BYTES + 1), given, path, log))


def read_document(path: Path, given: str | None, log: Log, folder: Path) -> str:
    if path.stat().st_size > limits.MAX_CELL_CHARACTERS:
        raise PUbNError(
            f"{path} is over the limit of {limits.MAX_CELL_CHARACTERS:,} bytes. Split it."
        )
    content = path.read_bytes()
    encoding = _encoding_of(content, given, folder, log)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise _undecodable(path, encoding) from None


def _encoding_of(content: bytes, given: str | None, source: Path, log: Log) -> str:
    if given:
        try:
            io.TextIOWrapper(io.BytesIO(), given)
        except LookupError:
            raise PUbNError(f"There is no encoding {given!r}. Try utf-8 or cp1252.") from None
        return given
    found = chardet.detect(
        content, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    if found in (None, "ascii", "utf-8", "utf-8-sig"):
        return "utf-8"
    message = f"{source}: text was read as {found}. If that is wrong, name it with --encoding."
    log.note("encoding", message, f"{source}:{found}")
    return str(found)


def _undecodable(path: Path, encoding: str) -> PUbNError:
    return PUbNError(
        f"{path} is not text in {encoding}. Save it as UTF-8, or name its encoding with --encoding."
    )


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def _check_gzip(path: Path) -> None:
    """Damage and size are checked before any row is used."""
    allowed = max(limits.GZIP_FREE_BYTES, limits.MAX_GZIP_RATIO * path.stat().st_size)
    try:
        with _open(path) as file:
            while isinstance(file, gzip.GzipFile) and (block := file.read(1 << 20)):
                if (allowed := allowed - len(block)) < 0:
                    raise PUbNError(
                        f"{path} unpacks to over {limits.MAX_GZIP_RATIO} times its size, which "
                        "is the limit. If it is sound, unpack it first."
                    )
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PUbNError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
