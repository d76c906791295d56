"""NumPy arrays, sparse matrices and .npz files."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from keras_pubn.data.notation import needs_log_scale, on_log_scale
from keras_pubn.data.schema import CHUNK_ROWS, Batch, Schema, Source, in_chunks
from keras_pubn.data.tables.workbooks import check_unpacked_size
from keras_pubn.errors import PUbNError

_CHUNK_VALUES = 1 << 20


def read_npz(path: Path) -> dict[str, np.ndarray]:
    check_unpacked_size(path)
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise PUbNError(
            f"{path} cannot be read ({error}). Save numeric arrays with numpy.savez."
        ) from error


def features_in(arrays: dict[str, np.ndarray], path: Path) -> np.ndarray:
    """The array named x, or the only one."""
    names = [name for name in arrays if name.lower() == "x"] or list(arrays)
    if len(names) != 1:
        raise PUbNError(f"{path} holds the arrays {names}. Name the features x.")
    return arrays[names[0]]


def schema_of(x: Any, for_own_network: bool = False) -> Schema:
    """Arrays shaped and scaled like pictures (0 to 255 in integers, or 0 to 1) are images.

    A user's own network gets any array as it is.
    """
    shape = list(x.shape[1:])
    _check_numeric(x)
    shaped = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3))
    if not for_own_network and shaped and min(shape[:2]) >= 8 and len(x):
        top = 255 if x.dtype.kind in "iu" else 1
        if x.min() >= 0 and x.max() <= top:
            return Schema(kind="images", shape=shape, pixel_scale=255 / top)
    tiny_or_huge = []
    if not for_own_network and x.dtype == "float64" and not sparse.issparse(x) and x.ndim == 2:
        tiny_or_huge = np.flatnonzero(needs_log_scale(x[:: len(x) // CHUNK_ROWS + 1])).tolist()
    return Schema(kind="array", shape=shape, log_scaled=tiny_or_huge)


def _check_numeric(x: Any) -> None:
    if x.ndim < 2 or x.dtype.kind not in "biuf":
        raise PUbNError(
            f"The features are {x.dtype} of shape {x.shape}. Give numbers, a row for each example."
        )


def array_source(x: Any, schema: Schema) -> Source:
    _check_numeric(x)
    shape = list(x.shape[1:])
    fits = schema_of(x).kind == "images" if schema.kind == "images" else shape == schema.shape
    if not fits:
        wanted = "images" if schema.kind == "images" else f"rows of shape {schema.shape}"
        raise PUbNError(f"The model reads {wanted}, and these are {x.dtype} rows of shape {shape}.")
    if schema.kind == "images" and schema.shape and schema_of(x).pixel_scale != schema.pixel_scale:
        raise PUbNError("Scale the pixels as in training: integers to 255, or floats to 1.")
    scale = schema_of(x).pixel_scale if schema.kind == "images" else 1
    x = sparse.csr_array(x) if sparse.issparse(x) else x
    size = int(
        np.clip(_CHUNK_VALUES // np.prod(shape), 256 if sparse.issparse(x) else 16, CHUNK_ROWS)
    )

    def read(rows: np.ndarray | None) -> Iterator[Batch]:
        for chunk in in_chunks(rows, x.shape[0], size):
            values = x[chunk]
            if schema.kind == "images":
                pixels = np.rint(values * scale).astype("uint8")
                inputs = {"pixels": pixels.reshape(*pixels.shape[:3], -1)}
            else:
                if schema.log_scaled:
                    values = (values.toarray() if sparse.issparse(values) else values).astype(float)
                    values[:, schema.log_scaled] = on_log_scale(values[:, schema.log_scaled])
                inputs = {"x": values.astype("float32")}
            yield Batch((chunk + 1).astype(str).astype(object), inputs)

    return read
