"""Rows as a reviewer sees them, and telling by their content whether two are the same."""

import re
import unicodedata
import zlib
from collections.abc import Iterable
from hashlib import blake2b
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy import sparse

from keras_pubn.config import Config
from keras_pubn.data.notation import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS
from keras_pubn.data.schema import Batch
from keras_pubn.runs.tables import beside

OWN = ["id", "decision"]
_SHOWN_VALUES = 50
_COMPARED_CHARACTERS = 30_000  # A workbook cuts longer cells.
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?(\d*)|[.,](\d+))(?:e([+-]?\d{1,2}))?")
_DATE = re.compile(r"\d{1,4}[-/.: ]+(?:\d{1,4}|[a-z]{3})\b.{0,24}|[a-z]{3}[- ]\d{1,4}.{0,16}")
_SPELLINGS = dict.fromkeys(TRUE_WORDS, "1") | dict.fromkeys(FALSE_WORDS, "0")
_SPELLINGS |= dict.fromkeys(MISSING_WORDS, "")


def shown(batch: Batch, config: Config) -> pd.DataFrame:
    """A batch as a sheet has it: the ID, room for a decision, and the user's columns."""
    own: dict[str, Any] = {"id": batch.ids, "decision": [""] * len(batch)}
    cells = batch.cells
    if "image_bytes" in batch.inputs:
        own["file"] = [str(Path(path).absolute()) for path in batch.files or batch.ids]
    elif "pixels" in batch.inputs:
        own["png"] = np.array([_png(pixels) for pixels in batch.inputs["pixels"]], object)
    elif "x" in batch.inputs:
        values = batch.inputs["x"].reshape(len(batch), -1)
        if isinstance(values, np.ndarray):
            cells = pd.DataFrame(values[:, :_SHOWN_VALUES]).add_prefix("x")
    elif cells is None:
        cells = pd.DataFrame(batch.inputs)
    return beside(own, cells, without=[name for name in (config.id, config.label) if name])


def _png(pixels: np.ndarray) -> bytes:
    encoded = BytesIO()
    Image.fromarray(pixels.squeeze()).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def as_the_model_sees(image: Image.Image) -> Image.Image:
    """Upright, in 8 bits of RGB, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
        levels = np.asarray(image)
        image = Image.fromarray((levels * (255 / max(levels.max(), 255))).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def has_pictures(sheet: pd.DataFrame) -> bool:
    """Images that came as arrays have no file, and so their column `png` holds the bytes."""
    return "png" in sheet and sheet["png"].dtype == object


def without_pictures(sheet: pd.DataFrame) -> pd.DataFrame:
    return sheet.drop(columns="png") if has_pictures(sheet) else sheet


def with_picture_names(sheet: pd.DataFrame) -> pd.DataFrame:
    """With a `file` for each such image, named so that no other image gets that name."""
    if not has_pictures(sheet):
        return sheet
    pairs = zip(sheet["id"], sheet["png"], strict=True)
    return without_pictures(sheet).assign(file=[f"{i}-{zlib.crc32(p):08x}.png" for i, p in pairs])


def digests_of_batch(batch: Batch, sheet: pd.DataFrame) -> np.ndarray:
    """Of a table's cells, or else of the whole image or array, which a sheet does not hold."""
    content = next(
        (batch.inputs[k] for k in ("image_bytes", "pixels", "x") if k in batch.inputs), None
    )
    if content is None:
        return digests(sheet)
    if sparse.issparse(content):
        rows = sparse.csr_array(content)
        ends = zip(rows.indptr[:-1], rows.indptr[1:], strict=True)
        return _hashed(rows.indices[a:b].tobytes() + rows.data[a:b].tobytes() for a, b in ends)
    return _hashed(row if isinstance(row, bytes) else row.tobytes() for row in content)


def digests(sheet: pd.DataFrame) -> np.ndarray:
    """A number for each row that only rows with the same cells share."""
    columns = [sheet[name].tolist() for name in sheet.columns.difference(OWN)]
    rows = zip(*columns, strict=True) if columns else [()] * len(sheet)
    return _hashed("\x1f".join(row).encode() for row in rows)


def _hashed(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(blake2b(c, digest_size=8).digest() for c in contents), "<u8")


def _can_tell_rows_apart(sample: pd.DataFrame, rows: int) -> bool:
    """Whether two of so many `rows` would hardly be equal by chance, as in a few categories."""
    sample = sample.drop(columns=OWN).drop_duplicates()
    if "file" in sample or has_pictures(sample):
        return True
    nats = 0.0
    for _, column in sample.items():
        counts = column.value_counts().to_numpy()
        pairs = counts @ (counts - 1)
        # Where no two cells are equal, their length must tell how many there could be.
        nats += np.log(len(column) ** 2 / pairs) if pairs else column.str.len().median()
    return nats > 2 * np.log(rows)


def find_copies(contents: np.ndarray, sample: pd.DataFrame, is_blank: np.ndarray) -> np.ndarray:
    """A number that each row shares with the rows of the same content, unless that is by chance.

    `sample` has some of the blank rows' cells.
    """
    own, same = np.arange(len(contents)), pd.factorize(contents)[0]
    empty = digests(pd.DataFrame("", [0], sample.columns))[0]
    usable = is_blank & (contents != 0) & (contents != empty)
    if len(np.unique(same[usable])) < usable.sum() and _can_tell_rows_apart(sample, usable.sum()):
        return pd.factorize(np.where(usable, same, len(own) + own))[0]
    return own


def plain(cell: str) -> str:
    """One spelling for a cell, however a spreadsheet has saved it."""
    text = unicodedata.normalize("NFKC", cell[:_COMPARED_CHARACTERS]).casefold()
    text = " ".join(text.strip().removeprefix("'").split())
    text = _SPELLINGS.get(text, text)
    if _NUMBER.fullmatch(text):
        return f"{float(text.replace(',', '.')) + 0:.15g}"
    if _DATE.fullmatch(text):
        return "/".join(sorted(str(int(n) % 100) for n in re.findall(r"\d+", text) if int(n)))
    return text


def is_same(was: str, now: str) -> bool:
    """Whether `now` is `was`, but for what a spreadsheet or a poor encoding does to a cell."""
    if was == now or (one := plain(was)) == (other := plain(now)):
        return True
    if _NUMBER.fullmatch(one) and (rounded := _NUMBER.fullmatch(other)):
        if "," in was and "." not in was and one.replace(".", "") == other.rstrip("0"):
            return True  # 1,250 as a thousand and more
        step = 10.0 ** (int(rounded[3] or 0) - len(rounded[1] or ""))
        return abs(float(one) - float(other)) <= min(step, 1e-3 * abs(float(one)))
    if _DATE.fullmatch(now.strip().casefold()) and re.search(r"\d", was) and len(was) < 40:
        # Times lose their seconds, and months their number.
        return set(other.split("/")) <= set(one.split("/")) | set(re.findall(r"[1-9]\d?", was))
    letters, others = (re.sub(r"[^0-9A-Za-z]", "", c[:_COMPARED_CHARACTERS]) for c in (was, now))
    readable = 2 * len(letters) >= len(re.findall(r"\w", was)) or re.search("[?\ufffdÂ-ô]", now)
    return letters == others and bool(readable) and not _NUMBER.fullmatch(one) and bool(one)


def are_other_rows(was: pd.DataFrame, now: pd.DataFrame) -> np.ndarray:
    """For each pair of rows, whether more differs than an edit explains: two cells, or most.

    A cell that was filled in, emptied or added to says nothing.
    """
    compared, differing = np.zeros(len(was), int), np.zeros(len(was), int)
    for name in now:
        ones, others = was[name].to_numpy(object), now[name].to_numpy(object)
        compared += (filled := (ones != "") & (others != ""))
        for at in np.flatnonzero(filled & (ones != others)):
            one, other = plain(ones[at]), plain(others[at])
            grown = one in other or one.startswith(f"{other};")  # The latter by merged references.
            kept = not other or (grown and not _NUMBER.fullmatch(other))
            differing[at] += not (kept or is_same(ones[at], others[at]))
    return (differing >= 2) | (2 * differing > compared)


def plain_ids(ids: pd.Series) -> pd.Series:
    """Without padding, a guarding apostrophe, or the zeros and sign that a number can lose."""
    text = ids.astype("str").str.strip().str.removeprefix("'").str.strip()
    text = text.str.replace(r"^\+?0*(\d+)(?:[.,]0*)?$", r"\1", regex=True)
    return text.str.replace(r"^\+?0*(\d+)[.,](\d*[1-9])0*$", r"\1.\2", regex=True)
