"""tf.data streams in which every batch holds rows of P, bN and U."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_pubn.data.store import FeatureStore
from keras_pubn.errors import PUbNError
from keras_pubn.learners.neural.augmentation import Augment, mixed
from keras_pubn.roles import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED

_SHUFFLE_BUFFER = 10_000
_BLOCK_BYTES = 4 << 20


def interleave(
    positive: Any,
    unlabeled: Any,
    negative: Any = None,
    *,
    batch_sizes: Mapping[str, int] | None = None,
    sigma: Callable[[Any], Any] | Mapping[str, Any] | None = None,
    seed: int = 0,
    training: bool = True,
) -> tf.data.Dataset:
    """Batches for `PUbNModel`, from arrays, dicts of arrays or unbatched datasets of inputs.

    Args:
        positive: a sample of the positives.
        unlabeled: a sample of the whole population.
        negative: the biased negatives, if any.
        batch_sizes: rows per batch by group name; 32 positive, 32 negative and 128 unlabeled
            unless given.
        sigma: for the "pubn" risk, either the first step's model, which is run once over each
            group, or σ̂ for every row by group name. Datasets must then keep their order.
        seed: of the shuffle. Workers must share it.
        training: if true, an epoch is one shuffled pass over U, and P and bN repeat so that
            every batch holds every group. If false, each row comes once, for `evaluate`.
    """
    sizes = {"positive": 32, "negative": 32, "unlabeled": 128, **(batch_sizes or {})}
    if set(sizes) != set(GROUP_NAMES):
        raise PUbNError(f"The keys of batch_sizes are {GROUP_NAMES}.")
    streams = []
    for group, rows in ((POSITIVE, positive), (NEGATIVE, negative), (UNLABELED, unlabeled)):
        if rows is None and group == NEGATIVE:
            continue
        stream = _with_targets(rows, group, sigma)
        if training:
            size = int(stream.cardinality())
            buffer = _SHUFFLE_BUFFER if isinstance(rows, tf.data.Dataset) else size
            stream = stream.shuffle(buffer, seed + group)
            stream = stream if group == UNLABELED else stream.repeat()
        streams.append(stream.batch(sizes[GROUP_NAMES[group]]))
    if training:
        batches = tf.data.Dataset.zip(*streams).map(_concatenate)
    else:
        batches = streams[0]
        for stream in streams[1:]:
            batches = batches.concatenate(stream)
    # Sharding by file would give workers different numbers of batches.
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.with_options(options).prefetch(2)


def logits_of(model: Callable[[Any], Any], rows: Any) -> tf.Tensor:
    logits = [tf.reshape(model(batch), [-1]) for batch in _as_dataset(rows).batch(512)]
    return tf.cast(tf.concat(logits, 0), "float32")


def count_rows(rows: Any) -> int:
    if rows is None:
        return 0
    count = int(_as_dataset(rows).cardinality())
    return sum(1 for _ in rows) if count == tf.data.UNKNOWN_CARDINALITY else count


def _as_dataset(rows: Any) -> tf.data.Dataset:
    return rows if isinstance(rows, tf.data.Dataset) else tf.data.Dataset.from_tensor_slices(rows)


def _with_targets(rows: Any, group: int, sigma: Any) -> tf.data.Dataset:
    name, rows = GROUP_NAMES[group], _as_dataset(rows)
    if next(iter(rows), None) is None:
        raise PUbNError(f"There are no {name} rows. Pass at least one.")
    if sigma is None:
        return rows.map(lambda *row: (_unpacked(row), {"group": group}))
    if callable(sigma):
        values = tf.sigmoid(logits_of(sigma, rows))
    else:
        values = tf.reshape(tf.cast(sigma[name], "float32"), [-1])
        if int(rows.cardinality()) not in (len(values), tf.data.UNKNOWN_CARDINALITY):
            raise PUbNError(f"sigma[{name!r}] must hold one value for each {name} row.")
    paired = tf.data.Dataset.zip(rows, tf.data.Dataset.from_tensor_slices(values))
    return paired.map(lambda row, value: (row, {"group": group, "sigma": value}))


def _unpacked(row: tuple[Any, ...]) -> Any:
    return row[0] if len(row) == 1 else row


def _concatenate(*batches: Any) -> Any:
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *batches)


def batch_rows(
    rows: np.ndarray, size: int, seed: Sequence[int], start: int
) -> Iterator[np.ndarray]:
    """Endless batches from reshuffled passes over `rows`, from batch number `start` on."""
    first_pass, offset = divmod(start * size, len(rows))
    pending = rows[:0]
    for number in itertools.count(first_pass):
        shuffled = np.random.default_rng([*seed, number]).permutation(rows)
        pending, offset = np.concatenate([pending, shuffled[offset:]]), 0
        while len(pending) >= size:
            yield pending[:size]
            pending = pending[size:]


class Replayable:
    """Blocks of batches, each batch a function of the seed and its number alone.

    That is what lets a run resume exactly. A block holds up to 64 batches of one epoch, since
    handing one over costs about as much as a small step. The pipeline is traced once.
    Augmentation runs ahead of the steps, on another core.
    """

    def __init__(self, store: FeatureStore, augment: Augment | None, mixes: bool = False) -> None:
        self._store = store
        self._blocks: Iterator[Any] = iter(())
        signature = (
            {name: tf.TensorSpec((None, None, *size), kind) for name, (size, kind) in store.layout},
            {"group": tf.TensorSpec((None, None), "int32"), "sigma": tf.TensorSpec((None, None))},
            tf.TensorSpec((None, 2), "int64"),
            tf.TensorSpec(()),
        )

        def augmented(features: Any, targets: Any, seeds: tf.Tensor, mixup: tf.Tensor) -> Any:
            kinds = {name: rows.dtype for name, rows in features.items()}
            if augment is not None:
                features = tf.map_fn(
                    lambda x: augment(*x), (features, seeds), fn_output_signature=kinds
                )
            if mixes:
                features, shares = tf.map_fn(
                    lambda x: mixed(x[0], x[1], x[2], mixup),
                    (features, targets["group"], seeds),
                    fn_output_signature=(kinds, tf.float32),
                )
                targets = {**targets, "shares": shares}
            return features, targets

        options = tf.data.Options()  # Neither finds anything to gain here, and both take time.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        blocks = tf.data.Dataset.from_generator(lambda: self._blocks, output_signature=signature)
        self._dataset = blocks.map(augmented).prefetch(1).with_options(options)

    def start(
        self,
        groups: Mapping[int, tuple[np.ndarray, int]],
        sigma: np.ndarray | None,
        seed: int,
        epochs: range,
        length: int,
        mixup: float = 0.0,
    ) -> tf.data.Iterator:
        """The blocks of `epochs` of `length` steps, given each group's rows and batch size."""
        group = np.concatenate([np.full(size, name, "int32") for name, (_, size) in groups.items()])
        most = int(np.clip(_BLOCK_BYTES // (self._store.row_bytes * len(group)), 1, 64))
        draws = [batch_rows(*groups[name], (seed, name), epochs.start * length) for name in groups]

        def block(steps: range) -> tuple[Any, Any, np.ndarray, float]:
            rows = np.array([np.concatenate([next(draw) for draw in draws]) for _ in steps])
            values = np.ones(rows.shape, "float32") if sigma is None else sigma[rows]
            targets = {"group": np.tile(group, (len(steps), 1)), "sigma": values}
            return (
                self._store.take(rows),
                targets,
                np.array([[seed, step] for step in steps]),
                mixup,
            )

        steps = (range(epoch * length, (epoch + 1) * length) for epoch in epochs)
        self._blocks = (
            block(some[at : at + most]) for some in steps for at in range(0, length, most)
        )
        return iter(self._dataset)
