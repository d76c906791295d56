"""Batches for Keras's own `fit`, each of which holds rows of P, bN and U.

A risk is a sum of means over the groups, so every training batch needs rows of each. A *row* is
the network's input for one example: a tensor, or a tuple or dict of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.errors import PUbNError
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, UNLABELED
from keras_pubn.method.losses import flat

Dataset: TypeAlias = tf.data.Dataset

_SHUFFLE_BYTES = 256 << 20
_ROW_OVERHEAD = 500  # bytes in the shuffle's buffer
_SHUFFLED_OF_UNKNOWN = 10_000  # rows, of a dataset of unknown length


def interleave(
    positive: Any,
    unlabeled: Any,
    negative: Any = None,
    *,
    batch_sizes: Mapping[str, int] | None = None,
    sigma: Callable[[Any], Any] | Mapping[str, Any] | None = None,
    seed: int = 0,
    training: bool = True,
) -> Dataset:
    """Make batches for `PUbNModel` from arrays, lists or dicts of arrays, or datasets of inputs.

    Args:
        positive: a sample of the positives.
        unlabeled: a sample of the whole population.
        negative: the biased negatives, if any.
        batch_sizes: rows per batch by group name; 32 positive, 32 negative and 128 unlabeled
            unless given.
        sigma: for the "pubn" risk, the first step's model, with the weights that it has now.
            It scores arrays once, and the rows of datasets as they pass, so these may be shuffled
            and augmented. Or else σ̂ for every row by group name, if the rows keep their order.
        seed: of the shuffle. Workers must share it.
        training: if true, an epoch is one shuffled pass over U, and P and bN repeat so that
            every batch holds every group. If false, each row comes once, for `evaluate`.

    Returns:
        Pairs of inputs and a dict with each row's "group", and with its "sigma" if that is given.
    """
    groups, sizes, streams = (positive, negative, unlabeled), sizes_by_group(batch_sizes), []
    scores_batches = callable(sigma) and any(isinstance(given, tf.data.Dataset) for given in groups)
    for group, given in enumerate(groups):
        if given is None and group == NEGATIVE:
            continue
        stream = _with_targets(given, group, None if scores_batches else sigma)
        if training:
            stream = shuffled(stream, int(stream.cardinality()), seed + group)
            stream = stream if group == UNLABELED else stream.repeat()
        streams.append(stream.batch(sizes[group]))
    batches = side_by_side(streams) if training else reduce(Dataset.concatenate, streams)
    if scores_batches:
        first_step = _frozen(sigma)
        batches = batches.map(lambda x, y: (x, {**y, "sigma": tf.sigmoid(flat(first_step(x)))}))
    return for_fit(batches)


def _with_targets(given: Any, group: int, sigma: Any) -> Dataset:
    """Pair each row with its group, and with its σ̂ if `sigma` is given."""
    name = GROUP_NAMES[group]
    rows = single_rows(given, name)
    if sigma is None:
        return rows.map(lambda *row: (row[0] if len(row) == 1 else row, {"group": group}))
    if callable(sigma):
        values = tf.sigmoid(tf.concat([flat(sigma(batch)) for batch in rows.batch(512)], 0))
    else:
        values = flat(sigma[name])
        some = rows.take(len(values) + 1)  # A dataset may never end.
        count = _count_if_ordered(some, name) if isinstance(given, tf.data.Dataset) else len(rows)
        if count != len(values):
            raise PUbNError(f"sigma[{name!r}] must hold one value for each {name} row.")
    paired = Dataset.zip(rows, Dataset.from_tensor_slices(values))
    return paired.map(lambda row, value: (row, {"group": group, "sigma": value}))


def _count_if_ordered(rows: Dataset, name: str) -> int:
    hashes = row_hashes(rows)
    if not np.array_equal(hashes, row_hashes(rows)):
        raise PUbNError(
            f"The {name} dataset differs from pass to pass, so values of σ̂ cannot be matched with "
            "its rows. Pass the first step's model as sigma."
        )
    return len(hashes)


def _frozen(model: Any) -> Callable[[Any], Any]:
    """The model with a copy of its weights, since the second step may go on to train them."""
    if not isinstance(model, keras.Layer):
        return model
    with tf.device("CPU"):
        trainable = [tf.constant(one.numpy()) for one in model.trainable_variables]
        others = [tf.constant(one.numpy()) for one in model.non_trainable_variables]
    return lambda inputs: model.stateless_call(trainable, others, inputs)[0]


def sizes_by_group(batch_sizes: Mapping[str, int] | None) -> list[int]:
    """How many rows of P, bN and U a batch holds."""
    sizes = {"positive": 32, "negative": 32, "unlabeled": 128, **(batch_sizes or {})}
    if set(sizes) != set(GROUP_NAMES):
        raise PUbNError(f"The keys of batch_sizes are {GROUP_NAMES}.")
    return [sizes[name] for name in GROUP_NAMES]


def side_by_side(streams: Sequence[Dataset]) -> Dataset:
    """Batches that each hold one batch of every stream."""

    def joined(*batches: Any) -> Any:
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *batches)

    return Dataset.zip(*streams).map(joined)


def for_fit(batches: Dataset) -> Dataset:
    """Prefetch, and shard by batch: sharding by file would give workers unequal numbers of them."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.with_options(options).prefetch(2)


def shuffled(rows: Dataset, count: int, seed: int) -> Dataset:
    """Shuffle fully, unless that takes too much memory. `count` is negative if it is unknown."""
    row_bytes = len(_serialized(next(iter(rows))).numpy()) + _ROW_OVERHEAD
    room = max(_SHUFFLE_BYTES // row_bytes, 100)
    return rows.shuffle(min(room, count if count > 0 else _SHUFFLED_OF_UNKNOWN), seed)


def row_hashes(rows: Dataset) -> np.ndarray:
    """A number for each row, in order, which equal rows share."""
    hashes = rows.map(lambda *row: tf.strings.to_hash_bucket_fast(_serialized(row), 2**62))
    return np.concatenate([np.empty(0, "int64"), *hashes.batch(4096)])


def _serialized(row: Any) -> tf.Tensor:
    parts = tf.nest.flatten(row, expand_composites=True)
    return tf.strings.join([tf.io.serialize_tensor(part) for part in parts])


def single_rows(given: Any, name: str) -> Dataset:
    """The rows of the group `name`, from an array, one array for each input, or a dataset."""
    if isinstance(given, Iterator | keras.utils.PyDataset):
        raise PUbNError(
            f"Rows cannot be drawn from a {type(given).__name__}. Wrap it with "
            "tf.data.Dataset.from_generator."
        )
    if isinstance(given, tf.data.Dataset):
        rows = given.unbatch() if is_batched(given) else given
    elif isinstance(given, list) and given and all(getattr(one, "ndim", 0) for one in given):
        rows = Dataset.from_tensor_slices(tuple(given))  # As in Keras, these are several inputs.
    else:
        rows = Dataset.from_tensor_slices(given)
    if next(iter(rows), None) is None:
        raise PUbNError(f"There are no {name} rows. Pass at least one.")
    return rows


def is_batched(dataset: Dataset) -> bool:
    """Whether its elements are batches. With `drop_remainder`, their shape alone does not tell."""
    earlier = dataset
    while True:
        kind, source = last_operation(earlier)
        if kind in ("Batch", "PaddedBatch", "Unbatch"):
            return kind != "Unbatch"
        if source is None or kind in ("FlatMap", "Interleave"):  # `from_generator` is a FlatMap.
            # Rows of open length look like batches here, but have been padded by the end.
            return has_open_first_axis(earlier) and has_open_first_axis(dataset)
        earlier = source


def has_open_first_axis(dataset: Dataset) -> bool:
    """Whether every tensor of an element has None as its first size, and as no other."""
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    return all(one.rank and one[0] is None and one[1:].is_fully_defined() for one in shapes)


def last_operation(dataset: Dataset) -> tuple[str, Dataset | None]:
    """The operation that made a dataset, such as "Map", and the dataset that it read, if any.

    TensorFlow has no public way to tell. tests/method/test_own_rows.py fails if this one breaks.
    """
    kind = type(dataset).__name__.strip("_").removeprefix("Parallel").removesuffix("Dataset")
    if kind == "Zip":
        return kind, tf.nest.flatten(dataset._datasets)[0]
    return kind, getattr(dataset, "_input_dataset", None)
