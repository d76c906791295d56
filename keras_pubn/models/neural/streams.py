"""Training batches of stored features, as a `tf.data` iterator.

A batch is a function of the job's seed and its step number alone, so a resumed run sees the same
batches as an uninterrupted one. Batches come in *blocks* of consecutive steps, stacked along a
first axis, since handing one over to TensorFlow costs about as much as a small step.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_pubn.data.store import FeatureStore
from keras_pubn.models.features.base import Tensors
from keras_pubn.models.neural.augmentation import Augment, jitter_colors, mixup, unchanged
from keras_pubn.models.neural.jobs import Job

_BLOCK_BYTES = 4 << 20
_BLOCK_STEPS = 64


def batch_rows(
    rows: np.ndarray, size: int, seed: Sequence[int], start: int
) -> Iterator[np.ndarray]:
    """Yield endless batches from reshuffled passes over `rows`, from batch number `start` on."""
    first_pass, offset = divmod(start * size, len(rows))
    pending = rows[:0]
    for number in itertools.count(first_pass):
        shuffled = np.random.default_rng([*seed, number]).permutation(rows)
        pending, offset = np.concatenate([pending, shuffled[offset:]]), 0
        while len(pending) >= size:
            yield pending[:size]
            pending = pending[size:]


class BatchStream:
    """A pipeline that is traced once, and augments the next block while this one trains.

    Args:
        store: the features of all rows.
        augment: what changes each batch.
        alpha: the strength of mixup, or 0 for none.
        views: how often each row is in its batch. Its copies are neighbors, and each is
            augmented in its own way.
    """

    def __init__(
        self, store: FeatureStore, augment: Augment, alpha: float = 0.0, views: int = 1
    ) -> None:
        self._store, self._augment, self._alpha, self.views = store, augment, alpha, views
        self._blocks: Iterator[Any] = iter(())
        signature = (
            {name: tf.TensorSpec((None, None, *size), kind) for name, (size, kind) in store.layout},
            {"group": tf.TensorSpec((None, None), "int32"), "sigma": tf.TensorSpec((None, None))},
            tf.TensorSpec((None, 2), "int64"),
        )
        options = tf.data.Options()  # Neither finds anything to gain here, and both take time.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        blocks = tf.data.Dataset.from_generator(lambda: self._blocks, output_signature=signature)
        self._dataset = (
            blocks.map(tf.autograph.experimental.do_not_convert(self._augmented))
            .prefetch(1)
            .with_options(options)
        )

    def start(self, job: Job, sizes: dict[int, int], epochs: range, length: int) -> Any:
        """Return an iterator of blocks, each a pair of features and targets for `train_step`.

        Args:
            job: the training rows, their σ̂ and the seed.
            sizes: for each group in a batch, its number of distinct rows.
            epochs: the numbers of the epochs. No block spans two.
            length: the number of steps in an epoch.
        """
        groups = np.array(list(sizes), "int32").repeat(list(sizes.values())).repeat(self.views)
        draws = [
            batch_rows(job.train[group], size, (job.seed, group), epochs.start * length)
            for group, size in sizes.items()
        ]
        most = int(np.clip(_BLOCK_BYTES // (self._store.row_bytes * len(groups)), 1, _BLOCK_STEPS))

        def block(steps: range) -> tuple[Any, ...]:
            rows = np.array([np.concatenate([next(draw) for draw in draws]) for _ in steps])
            rows = rows.repeat(self.views, axis=1)
            sigma = np.ones(rows.shape, "float32") if job.sigma is None else job.sigma[rows]
            targets = {"group": np.tile(groups, (len(steps), 1)), "sigma": sigma}
            return self._store.take(rows), targets, np.array([[job.seed, step] for step in steps])

        by_epoch = (range(epoch * length, (epoch + 1) * length) for epoch in epochs)
        self._blocks = (
            block(steps[at : at + most]) for steps in by_epoch for at in range(0, length, most)
        )
        return iter(self._dataset)

    def _augmented(self, features: Tensors, targets: Tensors, seeds: tf.Tensor) -> Any:
        def one_batch(batch: tuple[Tensors, tf.Tensor, tf.Tensor]) -> tuple[Tensors, Tensors]:
            features, groups, seed = batch
            features = self._augment(features, seed)
            if self.views > 1:
                features = {"pixels": jitter_colors(features["pixels"], seed)}
            if not self._alpha:
                return features, {}
            pixels, shares = mixup(features["pixels"], groups, seed, self._alpha)
            return {"pixels": pixels}, {"shares": shares}

        if self._augment is unchanged and self.views == 1 and not self._alpha:
            return features, targets
        kinds = {name: rows.dtype for name, rows in features.items()}
        signature = kinds, {"shares": tf.float32} if self._alpha else {}
        batches = features, targets["group"], seeds
        features, shares = tf.map_fn(one_batch, batches, fn_output_signature=signature)
        return features, targets | shares
