"""Lines of text from files in the encodings and compression that people save them in."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from keras_pubn.errors import PUbNError
from keras_pubn.readers import limits
from keras_pubn.readers.log import Log

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def _blocks(path: Path) -> Iterator[bytes]:
    allowed = max(limits.GZIP_FREE_BYTES, limits.MAX_GZIP_RATIO * path.stat().st_size)
    try:
        with _open(path) as file:
            while block := file.read(1 << 20):
                if (allowed := allowed - len(block)) < 0:
                    raise PUbNError(
                        f"{path} unpacks to over {limits.MAX_GZIP_RATIO} times its size, which "
                        "is the limit. If it is sound, unpack it first."
                    )
                yield block
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PUbNError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if head.count(0) > len(head) / 4:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return None


def detect_encoding(path: Path, given: str | None, log: Log) -> str:
    """The file's encoding. This reads all of it, so damage and size are checked here too."""
    encoding = given or _wide_encoding(next(_blocks(path), b"")[:4096])
    for candidate in [encoding] if encoding else ["utf-8", "cp1252"]:
        try:
            decoder = codecs.getincrementaldecoder(candidate)()
            for block in _blocks(path):
                decoder.decode(block)
            decoder.decode(b"", final=True)
        except LookupError:
            raise PUbNError(f"There is no encoding {given!r}. Try utf-8 or cp1252.") from None
        except UnicodeError:
            continue
        if candidate == "cp1252" and not given:
            message = f"{path} is not UTF-8 and was read as Windows-1252. Else use --encoding."
            log.note("encoding", message, str(path))
        return candidate
    raise PUbNError(
        f"{path} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as UTF-8, "
        "or name its encoding with --encoding."
    )


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with io.TextIOWrapper(_open(path), encoding, newline="") as file:
        line = file.readline(limits.MAX_LINE_CHARACTERS).removeprefix("\ufeff")
        while line:
            if len(line) >= limits.MAX_LINE_CHARACTERS:
                raise PUbNError(
                    f"{path} has a line of over {limits.MAX_LINE_CHARACTERS:,} characters, which "
                    "is the limit. Check that it is a table."
                )
            yield line
            line = file.readline(limits.MAX_LINE_CHARACTERS)


def read_document(path: Path) -> str:
    if path.stat().st_size > limits.MAX_CELL_CHARACTERS:
        raise PUbNError(
            f"{path} is over the limit of {limits.MAX_CELL_CHARACTERS:,} bytes. Split it."
        )
    content = path.read_bytes()
    try:
        return content.decode(_wide_encoding(content[:4096]) or "utf-8")
    except UnicodeError:
        return content.decode("cp1252", errors="replace")
