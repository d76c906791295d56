"""Batches for Keras's own `fit`, each of which holds rows of P, bN and U."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.errors import PUbNError
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.models.neural.own_rows import Dataset, as_dataset, digests_of, shuffled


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
    """Batches for `PUbNModel`, from arrays, dicts of arrays or datasets of inputs.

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
    """
    sizes, streams = sizes_by_group(batch_sizes), []
    groups = {POSITIVE: positive, NEGATIVE: negative, UNLABELED: unlabeled}
    in_passing = callable(sigma) and any(
        isinstance(rows, tf.data.Dataset) for rows in groups.values()
    )
    for group, rows in groups.items():
        if rows is None and group == NEGATIVE:
            continue
        stream = _with_targets(rows, group, None if in_passing else sigma)
        if training:
            stream = shuffled(stream, int(stream.cardinality()), seed + group)
            stream = stream if group == UNLABELED else stream.repeat()
        streams.append(stream.batch(sizes[group]))
    batches = side_by_side(streams) if training else reduce(Dataset.concatenate, streams)
    if in_passing:
        first = _frozen(sigma)
        batches = batches.map(lambda x, y: (x, {**y, "sigma": tf.sigmoid(flat(first(x)))}))
    return for_fit(batches)


def sizes_by_group(batch_sizes: Mapping[str, int] | None) -> list[int]:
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
    # Sharding by file would give workers different numbers of batches.
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.with_options(options).prefetch(2)


def flat(logits: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(logits, [-1]), "float32")


def _frozen(model: Any) -> Callable[[Any], Any]:
    """The model with a copy of its weights, since the second step may go on to train them."""
    if not isinstance(model, keras.Layer):
        return model
    both = (model.trainable_variables, model.non_trainable_variables)
    with tf.device("CPU"):
        values = [[tf.constant(variable.numpy()) for variable in some] for some in both]
    return lambda inputs: model.stateless_call(*values, inputs)[0]


def _with_targets(given: Any, group: int, sigma: Any) -> Dataset:
    name, rows = GROUP_NAMES[group], as_dataset(given)
    if next(iter(rows), None) is None:
        raise PUbNError(f"There are no {name} rows. Pass at least one.")
    if sigma is None:
        return rows.map(lambda *row: (row[0] if len(row) == 1 else row, {"group": group}))
    if callable(sigma):
        values = tf.sigmoid(tf.concat([flat(sigma(batch)) for batch in rows.batch(512)], 0))
    else:
        values = flat(sigma[name])
        if isinstance(given, tf.data.Dataset):
            count = _rows_in_fixed_order(rows.take(len(values) + 1), name)
        else:
            count = int(rows.cardinality())
        if count != len(values):
            raise PUbNError(f"sigma[{name!r}] must hold one value for each {name} row.")
    paired = Dataset.zip(rows, Dataset.from_tensor_slices(values))
    return paired.map(lambda row, value: (row, {"group": group, "sigma": value}))


def _rows_in_fixed_order(rows: Dataset, name: str) -> int:
    digests = digests_of(rows)
    if not np.array_equal(digests, digests_of(rows)):
        raise PUbNError(
            f"The {name} dataset differs from pass to pass, so values of σ̂ cannot be matched with "
            "its rows. Pass the first step's model as sigma."
        )
    return len(digests)
