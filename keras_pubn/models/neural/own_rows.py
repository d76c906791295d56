"""A user's arrays and datasets as numbered rows, any of which can be read on their own.

A shuffled and augmented dataset never shows the same row twice, so nothing could be held out of
it. It is therefore taken apart: the rows are numbered where they enter its last maps, and those
maps run afresh on every pass. TensorFlow has no public way to look inside a dataset. The private
names are in `_peeled` and `_mapping`, and tests/learners/test_own_rows.py fails if they change.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from scipy.spatial.distance import cdist

from keras_pubn.errors import PUbNError

Dataset: TypeAlias = tf.data.Dataset
Stage = Callable[[Dataset], Dataset]  # from and to pairs of a number and a row

_SHUFFLE_BYTES = 256 << 20
_ROW_OVERHEAD = 500  # bytes
_SHUFFLED_OF_UNKNOWN = 10_000
_SCORED_TOGETHER = 128
_COMPARED_ROWS = 64
_DRAWS = 16  # of each of as many rows, to see what a map does
# Without these, a dataset still holds each of its rows.
_DISPENSABLE = ("_ShuffleDataset", "_PrefetchDataset", "_OptionsDataset", "_RepeatDataset")
_NEW_ELEMENTS = ("_FlatMapDataset", "_InterleaveDataset")  # `from_generator` makes the first.


def as_dataset(rows: Any) -> Dataset:
    """Single rows, from an array, one array for each input, or a dataset that may be batched."""
    if isinstance(rows, tf.data.Dataset):
        return rows.unbatch() if _is_batched(rows) else rows
    if isinstance(rows, Iterator | keras.utils.PyDataset):
        raise PUbNError(
            f"Rows cannot be drawn from a {type(rows).__name__}. Wrap it with "
            "tf.data.Dataset.from_generator."
        )
    # As in Keras, a list of arrays holds inputs, and a list of anything else holds rows.
    several = isinstance(rows, list) and rows and all(getattr(one, "ndim", 0) for one in rows)
    return Dataset.from_tensor_slices(tuple(rows) if several else rows)


def shuffled(rows: Dataset, count: int, seed: int) -> Dataset:
    """Fully, unless that would take too much memory. `count` is negative if it is unknown."""
    size = sum(map(len, _serialized(next(iter(rows))).numpy())) + _ROW_OVERHEAD
    room = max(_SHUFFLE_BYTES // size, 100)
    return rows.shuffle(min(room, count if count > 0 else _SHUFFLED_OF_UNKNOWN), seed)


def digests_of(rows: Dataset) -> np.ndarray:
    """A number for each row, in order, which equal rows share."""

    def digest(*row: Any) -> tf.Tensor:
        return tf.strings.to_hash_bucket_fast(tf.strings.reduce_join(_serialized(row)), 2**62)

    return np.concatenate([np.empty(0, "int64"), *rows.map(digest).batch(4096)])


def _serialized(row: Any) -> tf.Tensor:
    return tf.stack([tf.io.serialize_tensor(part) for part in tf.nest.flatten(row, True)])


def _kind(dataset: Dataset) -> str:
    return type(dataset).__name__.replace("Parallel", "")


def _is_batched(dataset: Dataset, end: Dataset | None = None) -> bool:
    kind, end = _kind(dataset), dataset if end is None else end
    if kind in ("_BatchDataset", "_PaddedBatchDataset", "_UnbatchDataset"):
        return kind != "_UnbatchDataset"
    if kind == "_ZipDataset":
        return _is_batched(tf.nest.flatten(dataset._datasets)[0], end)
    if hasattr(dataset, "_input_dataset") and kind not in _NEW_ELEMENTS:
        return _is_batched(dataset._input_dataset, end)
    # Of a generator or a file, only the shapes tell. Rows of open length are padded by the end.
    return _has_open_first_axis(dataset) and _has_open_first_axis(end)


def _has_open_first_axis(dataset: Dataset) -> bool:
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    return all(one.rank and one[0] is None and one[1:].is_fully_defined() for one in shapes)


def _peeled(dataset: Dataset) -> tuple[Dataset, list[Stage]]:
    """The single rows that enter a dataset's last maps, and the stages from there to its end."""
    kind = _kind(dataset)
    if kind in _DISPENSABLE:
        return _peeled(dataset._input_dataset)
    if kind == "_MapDataset" and _is_dense(dataset) and _is_dense(dataset._input_dataset):
        stage = _mapping(dataset)
    elif kind == "_RestructuredDataset" and _is_dense(dataset):  # `unbatch` puts it before itself.
        stage = lambda rows: rows.map(lambda n, row: (n, _packed(dataset, row)))  # noqa: E731
    elif kind == "_BatchDataset" and not dataset._drop_remainder:
        stage = lambda rows: rows.batch(dataset._batch_size)  # noqa: E731
    elif kind == "_UnbatchDataset" and _is_batched(dataset._input_dataset):
        stage = Dataset.unbatch
    else:
        return dataset, []
    source, stages = _peeled(dataset._input_dataset)
    return (dataset, []) if _is_batched(source) else (source, [*stages, stage])


def _is_dense(dataset: Dataset) -> bool:
    return all(type(spec) is tf.TensorSpec for spec in tf.nest.flatten(dataset.element_spec))


def _packed(dataset: Dataset, parts: Any) -> Any:
    return tf.nest.pack_sequence_as(dataset.element_spec, tf.nest.flatten(parts))


def _mapping(dataset: Dataset) -> Stage:
    """By the graph that was traced then: the Python function may read changed variables by now."""

    def mapped(number: tf.Tensor, row: Any) -> tuple[tf.Tensor, Any]:
        return number, _packed(dataset, dataset._map_func.function(*tf.nest.flatten(row)))

    calls = tf.data.AUTOTUNE if "Parallel" in type(dataset).__name__ else None
    return lambda rows: rows.map(mapped, calls)


def _only_augments(stage: Stage, rows: Dataset) -> bool:
    """Whether it varies the rows, and each row as it came could be one of its draws.

    That holds for flips, shifts and noise, and not for a map that also rescales.
    """
    specs = tf.nest.flatten(rows.element_spec)
    if stage(rows).element_spec != rows.element_spec or not _is_dense(rows):
        return False
    if any(spec.dtype == tf.string for spec in specs):
        return False

    def values(elements: Dataset) -> np.ndarray:
        parts = [np.ravel(part) for _, row in elements for part in tf.nest.flatten(row)]
        return np.concatenate(parts).astype("float32")

    rows = rows.cache()
    plain, drawn = values(rows), values(stage(rows.repeat(_DRAWS)))
    if len(drawn) != _DRAWS * len(plain):
        return False
    draws = drawn.reshape(_DRAWS, -1)
    # To the nearest other draw: from the plain rows, and from each draw.
    distances = cdist([plain, *draws], draws, "sqeuclidean")
    varies = distances[1:].any()
    np.fill_diagonal(distances[1:], np.inf)
    return bool(varies and distances[0].min() <= 2 * distances[1:].min(axis=1).mean())


class Part:
    """One array or dataset, whose rows have the numbers from `first` on."""

    def __init__(self, rows: Any, name: str, first: int) -> None:
        if isinstance(rows, tf.data.Dataset):
            source, self._stages = _peeled(rows)
            if self._stages and _is_batched(rows):
                self._stages.append(Dataset.unbatch)
        else:
            source, self._stages = rows, []
        self.name, self._source = name, as_dataset(source)
        if self._source.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise PUbNError(f"The {name} dataset never ends. Pass it without repeat().")
        if next(iter(self._source), None) is None:
            raise PUbNError(f"There are no {name} rows. Pass at least one.")
        self._fixed = self._source
        if _kind(self._source) != "_TensorSliceDataset":  # Any other may change its order.
            self._folder = tempfile.TemporaryDirectory(prefix="keras_pubn-")
            self._source.save(self._folder.name, shard_func=lambda *_: np.int64(0))
            self._fixed = Dataset.load(self._folder.name, self._source.element_spec)
        self.numbers = first + np.arange(int(self._fixed.cardinality()))

    @cached_property
    def digests(self) -> np.ndarray:
        return digests_of(self._fixed)

    def is_frozen(self) -> bool:
        """Whether its rows change from pass to pass in a way that is lost here."""
        if self._fixed is self._source:
            return False
        # Twice in one go, since under a global seed each new pass draws the same numbers.
        again = self._source.take(_COMPARED_ROWS).repeat(2)
        return not np.isin(digests_of(again), self.digests).all()

    @cached_property
    def _plain_stages(self) -> list[Stage]:
        rows, kept = self._numbered().take(_DRAWS), []
        for stage in self._stages:
            if not _only_augments(stage, rows):
                rows = stage(rows)
                kept.append(stage)
        return kept

    def varying(self, plain: bool = False) -> float:
        """The share of its first rows that its maps change from pass to pass."""
        if not self._stages:
            return 0.0
        count = min(len(self.numbers), _DRAWS)
        rows = self.read(self.numbers < self.numbers[0] + count, 0, plain).take(4 * count)
        seen: dict[int, set[bytes]] = {}
        for number, parts in rows.map(lambda n, row: (n, _serialized(row))).as_numpy_iterator():
            seen.setdefault(number, set()).add(b"".join(parts))
        return float(np.mean([len(forms) > 1 for forms in seen.values()]))

    def _numbered(self) -> Dataset:
        return Dataset.zip(Dataset.from_tensor_slices(self.numbers), self._fixed)

    def read(self, wanted: np.ndarray, seed: int | None, plain: bool = False) -> Dataset:
        """With `plain`, less the maps that only augment."""
        marked = Dataset.zip(Dataset.from_tensor_slices(wanted), self._numbered())
        rows = marked.filter(lambda mark, _: mark).map(lambda _, row: row)
        rows = rows if seed is None else shuffled(rows, wanted.sum(), seed).repeat()
        for stage in self._plain_stages if plain else self._stages:
            rows = stage(rows)
        return rows


class OwnRows:
    """Several arrays or datasets, numbered through. One that is None has no rows."""

    def __init__(self, named: Sequence[tuple[str, Any]]) -> None:
        self.parts: list[Part] = []
        self.numbers, self.size = [], 0
        for name, rows in named:
            self.parts += [] if rows is None else [Part(rows, name, self.size)]
            self.numbers.append(np.arange(0) if rows is None else self.parts[-1].numbers)
            self.size += len(self.numbers[-1])
        first, *others = (p.read(p.numbers >= 0, None).element_spec[1] for p in self.parts)
        for part, spec in zip(self.parts[1:], others, strict=True):
            if spec != first:
                raise PUbNError(
                    f"The {self.parts[0].name} rows are {first}, but the {part.name} rows are "
                    f"{spec}. Give all groups the same structure, shapes and types."
                )
        self.spec = first
        # In all parts or in none, since the groups are measured against each other.
        self.augmented = any(part.varying() for part in self.parts)
        self.has_plain_form = self.augmented and not any(p.varying(True) for p in self.parts)

    def sample(self) -> Any:
        """One batch with some rows of each part."""
        try:
            some = [next(iter(next(self.once(part.numbers[:8]))))[1] for part in self.parts]
            return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *some)
        except tf.errors.InvalidArgumentError as error:
            raise PUbNError(
                "The rows cannot be put in one batch. If their shapes differ, pad or resize them "
                f"to one. TensorFlow says: {error.message}"
            ) from error

    def _marked(self, rows: np.ndarray) -> list[tuple[Part, np.ndarray]]:
        marks = [(part, np.isin(part.numbers, rows)) for part in self.parts]
        return [(part, wanted) for part, wanted in marks if wanted.any()]

    def once(self, rows: np.ndarray) -> Iterator[Dataset]:
        """Batches of numbers and inputs that together hold each of `rows` once, in order.

        They are not augmented if that can be helped.
        """
        for part, wanted in self._marked(rows):
            counted = tf.data.experimental.assert_cardinality(wanted.sum())
            yield (
                part.read(wanted, None, self.has_plain_form).apply(counted).batch(_SCORED_TOGETHER)
            )

    def endless(self, rows: np.ndarray, seed: int) -> Dataset:
        """Pairs of a number and an input, from pass after shuffled pass over `rows`."""
        marked = self._marked(rows)
        streams = [part.read(wanted, seed) for part, wanted in marked]
        sizes = np.array([wanted.sum() for _, wanted in marked])
        return Dataset.sample_from_datasets(streams, (sizes / sizes.sum()).tolist(), seed)
