"""Rows as a reviewer sees them, and tests of whether two rows have the same content.

A digest tells exactly equal rows. The looser tests allow for what a spreadsheet does to a cell: it
rounds numbers, rewrites dates, drops leading zeros and garbles encodings.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable
from hashlib import blake2b
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy import sparse

from keras_pubn.config import Config
from keras_pubn.data.notation import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS
from keras_pubn.data.references.records import usual_name
from keras_pubn.data.schema import Batch
from keras_pubn.runs.tables import beside

Kind = Literal["papers", "rows", "images"]

OWN = ["id", "decision"]  # a sheet's first columns, before the user's
_SPELLINGS = dict.fromkeys(TRUE_WORDS, "1") | dict.fromkeys(FALSE_WORDS, "0")
_SPELLINGS |= dict.fromkeys(MISSING_WORDS, "")
_SHOWN_VALUES = 50  # of an array's row
_COMPARED_CHARACTERS = 30_000  # A workbook cuts longer cells.
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?(\d*)|[.,](\d+))(?:e([+-]?\d{1,2}))?")
_DATE = re.compile(r"\d{1,4}[-/.: ]+(?:\d{1,4}|[a-z]{3})\b.{0,24}|[a-z]{3}[- ]\d{1,4}.{0,16}")


def kind_of_table(columns: Iterable[str]) -> Kind:
    """Tell references from other rows by their columns. A title alone may be a customer's."""
    names = set(map(usual_name, columns))
    return "papers" if "title" in names and names & {"abstract", "doi", "pubmed_id"} else "rows"


def as_sheet(batch: Batch, config: Config) -> pd.DataFrame:
    """Return a batch as a sheet: the ID, an empty decision, and the user's columns as text."""
    own: dict[str, Any] = {"id": batch.ids, "decision": [""] * len(batch)}
    cells = batch.cells
    if "image_bytes" in batch.inputs:
        own["file"] = [str(Path(path).absolute()) for path in batch.files or batch.ids]
    elif "pixels" in batch.inputs:
        images = (Image.fromarray(pixels.squeeze()) for pixels in batch.inputs["pixels"])
        own["png"] = np.array(list(map(as_png, images)), object)
    elif "x" in batch.inputs:
        values = batch.inputs["x"].reshape(len(batch), -1)
        if isinstance(values, np.ndarray):
            cells = pd.DataFrame(values[:, :_SHOWN_VALUES]).add_prefix("x")
    elif cells is None:
        cells = pd.DataFrame(batch.inputs)
    return beside(own, cells, without=[name for name in (config.id, config.label) if name])


def as_png(image: Image.Image) -> bytes:
    """Encode an image, quickly rather than tightly."""
    image.save(encoded := BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()


def as_rgb(image: Image.Image) -> Image.Image:
    """Return an image as a model sees it: upright, in 8 bits, and on white where transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
        levels = np.asarray(image)
        image = Image.fromarray((levels * (255 / max(levels.max(), 255))).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def has_pictures(sheet: pd.DataFrame) -> bool:
    """Return whether a column `png` holds images as bytes, as it does if they came as arrays."""
    return "png" in sheet and sheet["png"].dtype == object


def without_pictures(sheet: pd.DataFrame) -> pd.DataFrame:
    """Return the sheet without a column of image bytes."""
    return sheet.drop(columns="png") if has_pictures(sheet) else sheet


def with_picture_names(sheet: pd.DataFrame) -> pd.DataFrame:
    """Replace a column of image bytes by a column `file`, with a unique name for each image."""
    if not has_pictures(sheet):
        return sheet
    pairs = zip(sheet["id"], sheet["png"], strict=True)
    names = [f"{row_id}-{zlib.crc32(png):08x}.png" for row_id, png in pairs]
    return without_pictures(sheet).assign(file=names)


def digests(sheet: pd.DataFrame) -> np.ndarray:
    """Hash the user's cells of each row, whatever the order of the columns."""
    rows = sheet[sheet.columns.difference(OWN)].to_numpy(object).tolist()
    return _hash("\x1f".join(row).encode() for row in rows)


def digests_of_batch(batch: Batch, sheet: pd.DataFrame) -> np.ndarray:
    """Hash each row's whole image or array, or else its cells in the batch's `sheet`."""
    for name in ("image_bytes", "pixels", "x"):
        if sparse.issparse(content := batch.inputs.get(name)):
            rows = sparse.csr_array(content)
            spans = (slice(*ends) for ends in pairwise(rows.indptr))
            return _hash(rows.indices[s].tobytes() + rows.data[s].tobytes() for s in spans)
        if content is not None:
            return _hash(row if isinstance(row, bytes) else row.tobytes() for row in content)
    return digests(sheet)


def _hash(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(blake2b(c, digest_size=8).digest() for c in contents), "<u8")


def find_copies(hashes: np.ndarray, sample: pd.DataFrame, is_unlabeled: np.ndarray) -> np.ndarray:
    """Group the unlabeled rows that have the same content, unless that could be by chance.

    Args:
        hashes: Each row's digest, or 0 if it is unknown.
        sample: A sheet of some of the rows, which shows how varied they are.
        is_unlabeled: Which rows to group.

    Returns:
        A group number for each row, from 0.
    """
    alone, groups = np.arange(len(hashes)), pd.factorize(hashes)[0]
    of_empty_row = _hash([b"\x1f" * (len(sample.columns) - len(OWN) - 1)])[0]
    usable = is_unlabeled & (hashes != 0) & (hashes != of_empty_row)
    if len(np.unique(groups[usable])) < usable.sum() and _is_varied(sample, usable.sum()):
        return pd.factorize(np.where(usable, groups, len(alone) + alone))[0]
    return alone


def _is_varied(sample: pd.DataFrame, row_count: int) -> bool:
    """Whether two of so many rows would hardly be equal by chance, as with a few categories."""
    sample = sample.drop(columns=OWN).drop_duplicates()
    if "file" in sample or has_pictures(sample):
        return True
    entropy = 0.0  # collision entropy in nats, if the columns are independent
    for _, column in sample.items():
        counts = column.value_counts().to_numpy()
        pairs = counts @ (counts - 1)
        # Where no two cells are equal, their length must tell how many there could be.
        entropy += np.log(len(column) ** 2 / pairs) if pairs else column.str.len().median()
    return entropy > 2 * np.log(row_count)


def normalize(cell: str) -> str:
    """Return one spelling of a cell, however a spreadsheet has saved it."""
    text = unicodedata.normalize("NFKC", cell[:_COMPARED_CHARACTERS]).casefold()
    text = " ".join(text.strip().removeprefix("'").split())
    text = _SPELLINGS.get(text, text)
    if _NUMBER.fullmatch(text):
        return f"{float(text.replace(',', '.')) + 0:.15g}"
    if _DATE.fullmatch(text):
        return "/".join(sorted(str(int(n) % 100) for n in re.findall(r"\d+", text) if int(n)))
    return text


def normalize_ids(ids: pd.Series) -> pd.Series:
    """Return IDs without padding, a leading apostrophe, or the zeros that a number can lose."""
    text = ids.astype("str").str.strip().str.removeprefix("'").str.strip()
    text = text.str.replace(r"^\+?0*(\d+)(?:[.,]0*)?$", r"\1", regex=True)
    return text.str.replace(r"^\+?0*(\d+)[.,](\d*[1-9])0*$", r"\1.\2", regex=True)


def is_same(was: str, now: str) -> bool:
    """Return whether a spreadsheet or a poor encoding could have turned `was` into `now`."""
    if was == now or (old := normalize(was)) == (new := normalize(now)):
        return True
    if _NUMBER.fullmatch(old) and (rounded := _NUMBER.fullmatch(new)):
        if "," in was and "." not in was and old.replace(".", "") == new.rstrip("0"):
            return True  # 1,250 was read as 1250.
        last_digit = 10.0 ** (int(rounded[3] or 0) - len(rounded[1] or ""))
        return abs(float(old) - float(new)) <= min(last_digit, 1e-3 * abs(float(old)))
    if _DATE.fullmatch(now.strip().casefold()) and re.search(r"\d", was) and len(was) < 40:
        # Times lose their seconds, and months their number.
        return set(new.split("/")) <= set(old.split("/")) | set(re.findall(r"[1-9]\d?", was))
    if not old or _NUMBER.fullmatch(old):
        return False
    # A wrong encoding leaves only the ASCII letters and digits as they were.
    left, right = (re.sub(r"[^0-9A-Za-z]", "", c[:_COMPARED_CHARACTERS]) for c in (was, now))
    is_mostly_ascii = 2 * len(left) >= len(re.findall(r"\w", was))
    return left == right and (is_mostly_ascii or bool(re.search("[?\ufffdÂ-ô]", now)))


def are_other_rows(was: pd.DataFrame, now: pd.DataFrame) -> np.ndarray:
    """Return for each pair of rows whether more differs than an edit explains.

    That is so if two cells differ, or most of them. A cell that was filled in, emptied or added
    to is not held against a row.
    """
    before, after = was[now.columns].to_numpy(object), now.to_numpy(object)
    filled, differing = (before != "") & (after != ""), np.zeros(len(was), int)
    for row, column in np.argwhere(filled & (before != after)):
        old, new = normalize(before[row, column]), normalize(after[row, column])
        is_extended = old in new or old.startswith(f"{new};")  # Merging references joins cells.
        is_edit = not new or (is_extended and not _NUMBER.fullmatch(new))
        differing[row] += not (is_edit or is_same(before[row, column], after[row, column]))
    return (differing >= 2) | (2 * differing > filled.sum(axis=1))
