"""Loads fully labeled data sets by name, from `--data-dir`, scikit-learn or TensorFlow Datasets."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.config import Reading
from keras_pubn.data.log import Log
from keras_pubn.data.readers import arrays, folders
from keras_pubn.data.schema import Schema, Source
from keras_pubn.data.tables.formats import frame_table
from keras_pubn.data.tables.source import TableSource
from keras_pubn.errors import PUbNError, listing

# A .npz file numbers its classes; presets name them.
_CLASS_NAMES = {"cifar10": "airplane automobile bird cat deer dog frog horse ship truck".split()}  # noqa: SIM905


@dataclass(frozen=True)
class Split:
    """The training or the test rows of a data set."""

    schema: Schema
    source: Source
    classes: np.ndarray  # each row's class name


def load_named(name: str, data_dir: str | None) -> tuple[Split, Split]:
    """Return the training and the test split. They are downloaded only if no copy is found.

    Args:
        name: "digits", "20news", an image data set of TFDS, or any name that `data_dir` holds.
        data_dir: holds NAME.npz, NAME/train and NAME/test with a folder for each class, or a
            prepared TFDS data set. By default it is the variable PUBN_DATA_DIR.
    """
    data_dir = data_dir or os.environ.get("PUBN_DATA_DIR")
    folder = Path(data_dir).expanduser() if data_dir else None
    if folder and not folder.is_dir():
        raise PUbNError(f"--data-dir {folder} is not a folder. Check the path.")
    if folder and (folder / f"{name}.npz").is_file():
        return _from_npz(folder / f"{name}.npz", _CLASS_NAMES.get(name))
    if folder and (folder / name / "train").is_dir():
        return _from_folder(folder / name / "train"), _from_folder(folder / name / "test")
    if name == "digits":
        return _digits()
    try:
        return _newsgroups() if name == "20news" else _from_tfds(name, folder)
    except PUbNError:
        raise
    except Exception as error:  # Downloads fail in as many ways as there are layers below.
        reason = (str(error).strip().splitlines() or [""])[0][:200]
        raise PUbNError(
            f"Could not fetch the data set {name!r} ({type(error).__name__}: {reason}). If you "
            f"have a copy, pass --data-dir DIR, where DIR holds {name}.npz (x_train, y_train, "
            f"x_test, y_test) or {name}/train/CLASS/FILE and {name}/test/CLASS/FILE."
        ) from error


def _array_split(x: np.ndarray, y: np.ndarray, names: Any = None) -> Split:
    y = y.ravel()
    numbered = names is not None and y.dtype.kind in "iu"
    if numbered and y.min() < 0:
        raise PUbNError("Some rows of the data set have a hidden label, −1. Remove those rows.")
    classes = np.asarray(names)[y] if numbered else y.astype(str)
    schema = arrays.schema_of(x)
    return Split(schema, arrays.array_source(x, schema), classes)


def _from_npz(path: Path, names: list[str] | None) -> tuple[Split, Split]:
    found = arrays.read_npz(path)
    if missing := {"x_train", "y_train", "x_test", "y_test"} - set(found):
        raise PUbNError(f"{path} lacks the arrays {sorted(missing)}. Add them.")
    train, test = (_array_split(found[f"x_{s}"], found[f"y_{s}"], names) for s in ("train", "test"))
    return train, test


def _from_folder(folder: Path) -> Split:
    names = [name for name in folders.list_files(folder) if "/" in name]
    schema = folders.schema_of(names)
    names = folders.usable(folder, names, schema, Log())
    classes = np.array([name.partition("/")[0] for name in names])
    # As scikit-learn reads these posts.
    reading = Reading(encoding="latin-1" if folder.parent.name == "20news" else None)
    return Split(schema, folders.file_source(folder, names, schema, reading), classes)


def _digits() -> tuple[Split, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images * 255 / 16).astype("uint8")
    test = np.arange(len(pixels)) % 4 == 0
    train = _array_split(pixels[~test], digits.target[~test])
    return train, _array_split(pixels[test], digits.target[test])


def _newsgroups() -> tuple[Split, Split]:
    from sklearn.datasets import fetch_20newsgroups

    def split(subset: str) -> Split:
        posts = fetch_20newsgroups(subset=subset)
        table = frame_table(pd.DataFrame({"text": posts.data}))
        source = TableSource(table, folders.TEXT_SCHEMA, None, Reading(), Log())
        return Split(folders.TEXT_SCHEMA, source, np.asarray(posts.target_names)[posts.target])

    return split("train"), split("test")


def _from_tfds(name: str, folder: Path | None) -> tuple[Split, Split]:
    from keras_pubn.runtime import load_tensorflow

    load_tensorflow()
    import tensorflow_datasets as tfds

    prepared = folder is not None and any((folder / name).rglob("dataset_info.json"))
    where = {"data_dir": str(folder) if prepared else None, "try_gcs": False}
    info = tfds.builder(name, **where).info
    image, label = _image_and_label(info, name)
    splits, info = tfds.load(name, download=not prepared, with_info=True, **where)
    # A hidden label is −1, as in the test split of a competition.
    splits = {key: rows.filter(lambda row: row[label] >= 0) for key, rows in splits.items()}
    labeled = [key for key, rows in splits.items() if list(rows.take(1))]
    held_out = next((key for key in ("test", "validation") if key in labeled), None)
    if "train" not in labeled or held_out is None:
        raise PUbNError(
            f"{name} has labels in the splits {labeled}, and needs them in train and in test or "
            "validation. Split it yourself, save it as an .npz file, and pass --data-dir."
        )
    names = info.features[label].names

    def split(key: str) -> Split:
        pairs = splits[key].map(lambda row: (_one_size(row[image]), row[label]))
        images, classes = zip(*tfds.as_numpy(pairs), strict=True)
        return _array_split(np.stack(images), np.array(classes), names)

    return split("train"), split(held_out)


def _image_and_label(info: Any, name: str) -> tuple[str, str]:
    """Find the names of the two fields before the download, which may be many gigabytes."""
    from tensorflow_datasets import features

    fields = dict(info.features.items()) if isinstance(info.features, features.FeaturesDict) else {}
    for image, label, *_ in filter(None, [info.supervised_keys, ("image", "label")]):
        kinds = [fields.get(key) if isinstance(key, str) else None for key in (image, label)]
        if isinstance(kinds[0], features.Image) and isinstance(kinds[1], features.ClassLabel):
            return image, label
    raise PUbNError(
        f"The data set {name!r} is not one of images with a class each: it has the fields "
        f"{listing(fields, 10)}. Save it as a table or an .npz file, and name that instead."
    )


def _one_size(image: Any) -> Any:
    import tensorflow as tf

    if not image.shape.is_fully_defined():
        image = tf.saturate_cast(tf.image.resize(image, (112, 112), antialias=True), "uint8")
    return image
