"""Reading NumPy arrays, sparse matrices and .npz files as rows, or as images."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.config import DataConfig
from keras_pubn.data.labels import read_labels
from keras_pubn.data.log import Log
from keras_pubn.data.notation import needs_log_scale, on_log_scale
from keras_pubn.data.schema import CHUNK_ROWS, Batch, Schema, Source, in_chunks
from keras_pubn.data.tables.inference import LabelCodes, Reader
from keras_pubn.data.tables.workbooks import check_unpacked_size
from keras_pubn.errors import PUbNError, listing
from keras_pubn.groups import GROUP_NAMES

_CHUNK_VALUES = 1 << 20


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file by name. Pickled objects are refused."""
    check_unpacked_size(path)
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise PUbNError(
            f"{path} cannot be read ({error}). Save numeric arrays with numpy.savez."
        ) from error


def features_in(arrays: dict[str, np.ndarray], path: Path) -> np.ndarray:
    """Return the array named x, or the only one. `path` is for messages."""
    names = [name for name in arrays if name.lower() == "x"] or list(arrays)
    if len(names) != 1:
        raise PUbNError(f"{path} holds the arrays {names}. Name the features x.")
    return arrays[names[0]]


def labels_in(
    arrays: dict[str, np.ndarray], path: Path, config: DataConfig, read: Reader
) -> np.ndarray:
    """Return the labels in the array named y, or in the one that `--label` names."""
    name = next((n for n in arrays if n.lower() == (config.label or "y").lower()), None)
    if name is None or arrays[name].size != len(features_in(arrays, path)):
        raise PUbNError(
            f"{path} holds {listing(arrays)}. It needs x and one label per row in y (or the array "
            "named by --label), or else arrays named positive, unlabeled and perhaps negative."
        )
    codes = LabelCodes()
    codes.add(pd.Series(arrays[name].ravel()), place="index ")
    return codes.labels(read, config, f"{path}, array {name!r}")


def labeled_arrays(
    path: Path, label: int | None, config: DataConfig
) -> list[tuple[np.ndarray, np.ndarray, int | None]]:
    """Read an .npz file, which holds x and y, or an array for each label.

    Args:
        path: The file.
        label: The label of all its rows, if a flag such as `--positives` gave one.
        config: How labels are spelled.

    Returns:
        For each array of features: the array, its rows' labels, and their common label or None.
    """
    arrays = read_npz(path)
    if label is not None:
        by_label = {label: features_in(arrays, path)}
    elif {"positive", "unlabeled"} <= set(arrays):
        by_label = {at: arrays[name] for at, name in enumerate(GROUP_NAMES) if name in arrays}
    else:
        return [(features_in(arrays, path), labels_in(arrays, path, config, read_labels), None)]
    return [(x, np.full(len(x), at, "int8"), at) for at, x in by_label.items()]


def schema_of(x: Any, for_own_network: bool = False) -> Schema:
    """Infer the schema of an array or a sparse matrix.

    Arrays that are shaped and scaled like pictures (0 to 255 in integers, or 0 to 1) are images.
    A user's own network gets any array as it is.
    """
    if x.ndim < 2 or x.dtype.kind not in "biuf":
        raise PUbNError(
            f"The features are {x.dtype} of shape {x.shape}. Give numbers, a row for each example."
        )
    shape = list(x.shape[1:])
    if for_own_network or sparse.issparse(x):
        return Schema(kind="array", shape=shape)
    has_image_shape = len(shape) >= 2 and min(shape[:2]) >= 8 and shape[2:] in ([], [1], [3])
    top = 255 if x.dtype.kind in "iu" else 1
    if has_image_shape and len(x) and x.min() >= 0 and x.max() <= top:
        return Schema(kind="images", shape=shape, pixel_scale=255 / top)
    tiny_or_huge = []
    if x.dtype == "float64" and x.ndim == 2:
        tiny_or_huge = np.flatnonzero(needs_log_scale(x[:: len(x) // CHUNK_ROWS + 1])).tolist()
    return Schema(kind="array", shape=shape, log_scaled=tiny_or_huge)


def array_source(x: Any, schema: Schema) -> Source:
    """Return the rows of `x`, with their numbers from 1 as IDs, if they fit the schema."""
    images = schema.kind == "images"
    own = schema_of(x, for_own_network=not images)
    if own.kind != schema.kind or (not images and own.shape != schema.shape):
        wanted = "images" if images else f"rows of shape {schema.shape}"
        raise PUbNError(
            f"The model reads {wanted}, and these are {x.dtype} rows of shape {own.shape}."
        )
    if images and schema.shape and own.pixel_scale != schema.pixel_scale:
        raise PUbNError("Scale the pixels as in training: integers to 255, or floats to 1.")
    x, fewest = (sparse.csr_array(x), 256) if sparse.issparse(x) else (x, 16)
    size = int(np.clip(_CHUNK_VALUES // np.prod(own.shape), fewest, CHUNK_ROWS))

    def inputs_of(values: Any) -> dict[str, Any]:
        if images:
            pixels = np.rint(values * own.pixel_scale).astype("uint8")
            return {"pixels": pixels.reshape(*pixels.shape[:3], -1)}
        if schema.log_scaled:
            values = (values.toarray() if sparse.issparse(values) else values).astype(float)
            values[:, schema.log_scaled] = on_log_scale(values[:, schema.log_scaled])
        with np.errstate(over="ignore"):  # `checked_source` says so, and names the rows.
            return {"x": values.astype("float32")}

    def read(rows: np.ndarray | None) -> Iterator[Batch]:
        for chunk in in_chunks(rows, x.shape[0], size):
            yield Batch((chunk + 1).astype(str).astype(object), inputs_of(x[chunk]))

    return read


def checked_source(x: Any, schema: Schema, name: str, log: Log) -> Source:
    """As `array_source`, with a warning of the numbers that float32 cannot hold."""
    source, rows = array_source(x, schema), []
    for batch in source(None) if schema.kind == "array" and x.dtype.kind == "f" else ():
        rows += batch.ids[np.unique((abs(batch.inputs["x"]) == np.inf).nonzero()[0])].tolist()
    if rows:
        message = (
            f"{name}: row(s) {listing(rows)} hold numbers that are beyond ±3.4e38 or infinite, so "
            "their size is lost. If they come from a division by zero, make them NaN."
        )
        log.warn("infinite_cells", message, name)
    return log.attached_to(source)
