"""Reading folders of images or of text files. Each file is a row, and its path is its ID."""

import os
import warnings
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from keras_pubn.config import LabelSpellings, Reading
from keras_pubn.data import limits
from keras_pubn.data.encodings import open_text
from keras_pubn.data.log import Log
from keras_pubn.data.notation import corrupt_image
from keras_pubn.data.schema import SCHEMA_VERSION, Batch, Column, Schema, Source, in_chunks
from keras_pubn.data.tables.cells import composed
from keras_pubn.data.tables.inference import LabelCodes, Reader
from keras_pubn.errors import PUbNError, listing

_IMAGES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp"}
_OTHER_IMAGES = {".tif", ".tiff", ".heic", ".heif", ".avif", ".dcm"}
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "WEBP"]
_TEXTS = {"", ".txt", ".text", ".md", ".eml", ".html", ".htm", ".xml", ".rst", ".log"}
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx"}
_PLURALS = {"positives": "positive", "negatives": "negative"}

TEXT_SCHEMA = Schema(
    kind="table", version=SCHEMA_VERSION, columns=[Column(name="text", type="text")]
)
IMAGE_SCHEMA = Schema(kind="images", version=SCHEMA_VERSION)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES


def list_files(folder: Path) -> list[str]:
    """Return the visible files below a folder, as sorted relative paths. Links are followed."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if _is_visible(name) and os.path.realpath(Path(parent, name)) not in visited
        ]
        relative = Path(parent).relative_to(folder)
        found += [(relative / name).as_posix() for name in files if _is_visible(name)]
    return sorted(found)


def _suffix(name: str) -> str:
    suffix = os.path.splitext(name)[1].lower()
    return "" if suffix[1:].isdigit() else suffix


def labels_of(
    folder: Path, names: list[str], spellings: LabelSpellings, read: Reader
) -> np.ndarray:
    """Return each file's label, which is the name of the subfolder that it lies in."""
    if loose := [name for name in names if "/" not in name]:
        raise PUbNError(
            f"{folder}: {listing(loose)} lie outside any subfolder, so they have no label. Put "
            "each file in positive/, negative/ or unlabeled/."
        )
    tops = [name.partition("/")[0] for name in names]
    codes = LabelCodes()
    codes.add(pd.Series([_PLURALS.get(top.lower(), top) for top in tops], names), place="")
    return codes.labels(read, spellings, f"The folder {folder}")


def schema_of(names: Sequence[str]) -> Schema:
    """Return the schema of images or of texts, whichever more of the files' endings suggest."""
    images = sum(_suffix(name) in _IMAGES | _OTHER_IMAGES for name in names)
    texts = sum(_suffix(name) in _TEXTS for name in names)
    return IMAGE_SCHEMA if images >= max(texts, 1) else TEXT_SCHEMA


def usable(folder: Path, names: Sequence[str], schema: Schema, log: Log) -> list[str]:
    """Return the names of the files of the schema's kind. Others are left out with a notice."""
    images = schema.kind == "images"
    if images and (unread := [name for name in names if _suffix(name) in _OTHER_IMAGES]):
        raise PUbNError(f"{folder}: {listing(unread)} cannot be decoded. Convert to PNG or JPEG.")
    wanted = _IMAGES if images else _TEXTS
    kind = "images" if images else "text files"
    if stray := [name for name in names if _suffix(name) not in wanted]:
        message = f"{folder}: left out {len(stray)} file(s) that are not {kind}: {listing(stray)}."
        log.note("stray_files", message, str(folder))
    if len(stray) == len(names):
        raise PUbNError(f"{folder} holds no {kind} ({', '.join(sorted(filter(None, wanted)))}).")
    return [name for name in names if _suffix(name) in wanted]


def file_source(folder: Path, names: Sequence[str], schema: Schema, reading: Reading) -> Source:
    """Return a source of the named files: of their encoded bytes if images, or of their text."""
    images = schema.kind == "images"
    key = "image_bytes" if images else schema.columns[0].name

    def content_of(name: str) -> bytes | str:
        if images:
            return decodable_image((folder / name).read_bytes(), str(folder / name))
        text = open_text(folder / name, reading.encoding).read(most := limits.MAX_CELL_CHARACTERS)
        if len(text) == most:
            raise PUbNError(f"{folder / name} is over the limit of {most:,} characters. Split it.")
        return composed(text) if schema.version > 1 else text

    def read(rows: np.ndarray | None) -> Iterator[Batch]:
        for chunk in in_chunks(rows, len(names), 64 if images else 512):
            ids = [names[row] for row in chunk]
            contents = [content_of(name) for name in ids]
            inputs, files = {key: np.array(contents, dtype=object)}, [folder / n for n in ids]
            yield Batch(np.array(ids, dtype=object), inputs, files=files)

    return read


def decodable_image(content: bytes, name: str) -> bytes:
    """Check an encoded image's format and size, and return bytes that TensorFlow decodes right.

    BMP, GIF and images with a transparent colour become PNG. `name` is for messages.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(BytesIO(content), formats=_FORMATS)
        if image.width * image.height > limits.MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        has_key = image.mode in ("1", "L", "RGB") and "transparency" in image.info
        if image.format in ("BMP", "GIF") or has_key:
            content = _as_plain_png(image)
    except Image.DecompressionBombError:
        raise PUbNError(
            f"{name} is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels. Scale it down."
        ) from None
    except (OSError, SyntaxError, ValueError):
        raise corrupt_image(name) from None
    return content


def _as_plain_png(image: Image.Image) -> bytes:
    plain = ImageOps.exif_transpose(image).convert("RGBA" if image.has_transparency_data else "RGB")
    plain.info = {}
    plain.save(encoded := BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()
