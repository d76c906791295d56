"""Reading text files in the encodings and the compression that people save them in.

UTF-8, UTF-16 and Windows-1252 are recognised. Any other encoding must be named by the user.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from keras_pubn.data import limits
from keras_pubn.errors import PUbNError

_SAMPLE_BYTES = 32 << 20
# Two or more letters, of which one is not ASCII.
_WORD = re.compile(rb"(?=[A-Za-z]{0,40}[\x80-\xff])[A-Za-z\x80-\xff]{2,}")
_MEND = "Save it as UTF-8, or name its encoding with --encoding, such as cp1252 for Western Europe."


@dataclass(frozen=True)
class TextFile:
    """A file of text, perhaps gzipped, that can be read any number of times."""

    path: Path
    encoding: str

    def lines(self) -> Iterator[str]:
        """Yield each line with its line ending."""
        with self._opened() as file:
            line = file.readline(limits.MAX_LINE_CHARACTERS).removeprefix("\ufeff")
            while line:
                if len(line) >= limits.MAX_LINE_CHARACTERS:
                    raise PUbNError(
                        f"{self.path} has a line of over {limits.MAX_LINE_CHARACTERS:,} "
                        "characters, which is the limit. Check that it is a table."
                    )
                yield line
                line = file.readline(limits.MAX_LINE_CHARACTERS)

    def read(self, most: int) -> str:
        """Return the first `most` characters."""
        with self._opened() as file:
            return file.read(most).removeprefix("\ufeff")

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        try:
            with _open(self.path) as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
                yield file
        except UnicodeDecodeError as error:
            # In a long file, one stray byte is found only by the text around it.
            near = error.object[max(0, error.start - 60) : error.end + 10]
            place = f"{self.encoding}, near {near.decode(self.encoding, 'replace')!r}"
            raise PUbNError(f"{self.path} is not text in {place}. {_MEND}") from None
        except UnicodeError:
            raise PUbNError(f"{self.path} is not text in {self.encoding}. {_MEND}") from None
        except LookupError:
            raise PUbNError(f"There is no encoding {self.encoding!r}. Try cp1252.") from None


def open_text(path: Path, given: str | None) -> TextFile:
    """Open a file in the `given` encoding, or else in the one that its bytes show."""
    _check_gzip(path)
    with _open(path) as file:
        return TextFile(path, given or _encoding_of(file.read(_SAMPLE_BYTES), path))


def _encoding_of(content: bytes, path: Path) -> str:
    if content.isascii() and b"\0" not in content:
        return "utf-8"
    import chardet  # It is slow to import.

    # A table's numbers and English words would drown the few words that tell.
    lines = b" ".join(line for line in content.splitlines() if not line.isascii())
    sample = content if b"\0" in content else b" ".join(_WORD.findall(lines[:200_000]))
    options: dict[str, Any] = {
        "encoding_era": chardet.EncodingEra.MODERN_WEB,
        "compat_names": False,
    }
    found = chardet.detect(sample, empty_input_encoding="cp1252", **options)["encoding"]
    if not found or found.startswith("utf"):
        return (found or "utf-8").removesuffix("-sig")
    # Among code pages it can only guess, and a wrong guess would garble the text in silence.
    if (guess := sample.decode(found, "replace")) != sample.decode("cp1252", "replace"):
        raise PUbNError(
            f"{path} is not UTF-8. If it has words such as {guess[:40]!r}, use --encoding {found}. "
            f"{_MEND}"
        )
    return "cp1252"


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def _check_gzip(path: Path) -> None:
    """Refuse a damaged or oversized gzip file before any of its rows is used."""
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
