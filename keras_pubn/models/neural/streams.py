"""Batches of stored features for the training loop, the same whenever they are drawn."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_pubn.data.store import FeatureStore
from keras_pubn.models.neural.augmentation import Augment, mixed

_BLOCK_BYTES = 4 << 20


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
