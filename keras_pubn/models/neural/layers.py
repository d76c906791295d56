"""The layers and the regulariser that Keras lacks, or has in a form that is slow on a CPU.

Saved models name these classes, so their names, arguments and weights must stay as they are.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view

# TF-IDF weights are small. This lets their coefficients move as fast as a dense layer's.
_TERM_GAIN = 10.0
_ROWS_WORTH_HALVING = 64
_TEMPERATURE = 0.2
_CONTRAST_WEIGHT = 0.3


@keras.saving.register_keras_serializable("keras_pubn")
class BatchNorm(layers.BatchNormalization):
    """Batch normalisation of images, with TensorFlow's fused kernel where there is one replica."""

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        if training and tf.distribute.get_strategy().num_replicas_in_sync > 1:
            return super().call(inputs, training=True)
        state = (self.gamma, self.beta, self.moving_mean, self.moving_variance)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, *(v.value for v in state), self.epsilon, is_training=bool(training)
        )
        if training:
            # The kernel returns the unbiased variance, and Keras keeps the biased one.
            count = tf.cast(tf.size(inputs) // inputs.shape[-1], "float32")
            for moving, now in ((state[2], mean), (state[3], variance * (count - 1) / count)):
                moving.assign(self.momentum * moving.value + (1 - self.momentum) * now)
        return outputs


@keras.saving.register_keras_serializable("keras_pubn")
class TermSum(keras.Layer):
    """A linear model on a bag of weighted terms."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size
        self.coefficients = self.add_weight(shape=(size,), initializer="zeros", autocast=False)
        self.built = True

    def call(self, terms: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        # Through `identity` the gradient is dense, which is faster in Adam at this size.
        chosen = tf.gather(tf.identity(self.coefficients.value), terms)
        return _TERM_GAIN * tf.reduce_sum(chosen * weights, axis=1, keepdims=True)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}


@keras.saving.register_keras_serializable("keras_pubn")
class Ramps(keras.Layer):
    """Appends five clipped linear functions of each given column, to make thresholds learnable."""

    def __init__(self, columns: list[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns = tuple(columns)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        ranks = tf.gather(x, self.columns, axis=1)
        steps = [0.7 * tf.clip_by_value(2 * ranks - at, -1, 1) for at in (-3, -1.5, 0, 1.5, 3)]
        return tf.concat([x, *steps], axis=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "columns": list(self.columns)}


@keras.saving.register_keras_serializable("keras_pubn")
class MirrorAverage(layers.Wrapper):
    """Outside training, the mean of a network's outputs on an image and on its mirror image."""

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        logits = self.layer(images, training=training)
        return logits if training else (logits + self.layer(tf.reverse(images, [2]))) / 2


@keras.saving.register_keras_serializable("keras_pubn")
class ViewContrast(keras.Layer):
    """Passes embeddings on, and adds SimCLR's contrastive loss (Chen and others, ICML 2020).

    From a projection of its embedding, each image must pick its other view out of the batch. That
    needs no label, so the features cannot fit wrong pseudo-labels alone.

    Attributes:
        paired: whether the rows 2i and 2i + 1 of the global batch are two views of one image.
            Otherwise the loss is 0. A traced graph keeps the value that it was traced with.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.paired = False
        self.hidden = layers.Dense(128, "relu", dtype="float32")
        self.projection = layers.Dense(64, dtype="float32")

    def build(self, shape: tuple[int, ...]) -> None:
        self.hidden.build(shape)
        self.projection.build((None, self.hidden.units))

    def call(self, embeddings: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            points = tf.math.l2_normalize(self.projection(self.hidden(embeddings)), axis=1)
            # The optimizer warns of weights that get no gradient, and not of one that is 0.
            self.add_loss(_contrastive_loss(points) if self.paired else 0 * tf.reduce_sum(points))
        return embeddings


def _contrastive_loss(points: tf.Tensor) -> tf.Tensor:
    context = tf.distribute.get_replica_context()
    replicas = context.num_replicas_in_sync
    if replicas > 1:
        # Each replica holds every n-th row. It computes the whole loss, and its own rows' gradient.
        places = context.replica_id_in_sync_group + replicas * tf.range(tf.shape(points)[0])
        every_point, every_place = context.all_gather([tf.stop_gradient(points), places], axis=0)
        in_order = tf.gather(every_point, tf.argsort(every_place))
        points = tf.tensor_scatter_nd_update(in_order, places[:, None], points)
    count = tf.shape(points)[0]
    similarity = tf.matmul(points, points, transpose_b=True) / _TEMPERATURE - 1e4 * tf.eye(count)
    other_view = tf.bitwise.bitwise_xor(tf.range(count), 1)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(other_view, similarity)
    # A model divides its layers' losses by the number of replicas.
    return replicas * _CONTRAST_WEIGHT * tf.reduce_mean(losses)


@keras.saving.register_keras_serializable("keras_pubn")
class PooledConvolutions(keras.Layer):
    """For each number of filters: a 5 × 5 convolution, 2 × 2 max pooling and a ReLU.

    The stock kernels vectorise over channels, and here there are too few. So the batch is the
    last axis, and a stage is one product with 6 × 6 windows, each of which covers a pooling cell.
    """

    def __init__(self, filters: list[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters

    def build(self, shape: tuple[int, ...]) -> None:
        self.stages = []
        for inputs, outputs in zip([shape[-1], *self.filters], self.filters, strict=False):
            self.stages.append(
                [
                    self.add_weight(shape=size, initializer=pytorch_uniform(25 * inputs))
                    for size in ((5, 5, inputs, outputs), (outputs,))
                ]
            )

    def call(self, images: tf.Tensor) -> tf.Tensor:
        stages = [(_in_four_corners(kernel.value), bias) for kernel, bias in self.stages]
        if images.shape[0] is not None and images.shape[0] < _ROWS_WORTH_HALVING:
            return self._pooled(images, stages)
        # Each op is too small to share between cores, but two halves can run side by side.
        half = tf.shape(images)[0] // 2
        first = self._pooled(images[: tf.maximum(half, 1)], stages)  # Never an empty batch.
        return tf.concat([first[:half], self._pooled(images[half:], stages)], 0)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Without this, Keras traces the layer each time that a network is built."""
        height, width = shape[1:3]
        for _ in self.filters:
            height, width = (height - 4) // 2, (width - 4) // 2
        return shape[0], height, width, self.filters[-1]

    def _pooled(self, images: tf.Tensor, stages: list[tuple[tf.Tensor, Any]]) -> tf.Tensor:
        count, size = keras.ops.shape(images)[0], math.prod(images.shape[1:])
        rows = tf.transpose(tf.reshape(images, [count, size]))
        # Which of `rows` holds each [channel, y, x].
        places = np.arange(size).reshape(images.shape[1:]).transpose(2, 0, 1)
        for kernel, bias in stages:
            windows = sliding_window_view(places, (6, 6), (1, 2))[:, ::2, ::2]
            filters, (height, width) = bias.shape[0], windows.shape[1:3]
            patches = _gather(rows, windows.transpose(1, 3, 4, 0, 2).ravel())
            patches = tf.reshape(patches, [height, 36 * len(places), -1])
            products = tf.matmul(kernel, patches, transpose_a=True)
            cells = tf.reshape(products, [height, 4, filters, -1])
            pooled = tf.nn.max_pool2d(cells, [4, 1], [4, 1], "VALID")
            pooled = tf.nn.bias_add(tf.reshape(pooled, [height, filters, -1]), bias, "NCW")
            size = height * filters * width
            rows = tf.reshape(tf.nn.relu(pooled), [size, count])
            places = np.arange(size).reshape(height, filters, width).transpose(1, 0, 2)
        return tf.transpose(tf.reshape(rows, [height, filters, width, count]), [3, 0, 2, 1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": list(self.filters)}


def _in_four_corners(kernel: tf.Tensor) -> tf.Tensor:
    """A 5 × 5 kernel in each corner of a 6 × 6 window: [36 × channels, 4 × filters]."""
    places = np.arange(1, math.prod(kernel.shape[:3]) + 1).reshape(kernel.shape[:3])
    corners = [np.pad(places, [[i, 1 - i], [j, 1 - j], [0, 0]]) for i in (0, 1) for j in (0, 1)]
    after_zeros = tf.pad(tf.reshape(kernel, [places.size, -1]), [[1, 0], [0, 0]])
    return tf.reshape(_gather(after_zeros, np.stack(corners, -1).ravel()), [corners[0].size, -1])


def _gather(rows: tf.Tensor, places: np.ndarray) -> tf.Tensor:
    """`tf.gather`, with a gradient that is several times as fast where places repeat."""
    order, count = np.argsort(places, kind="stable"), rows.shape[0]

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        return tf.sparse.segment_sum(upstream, order, places[order], num_segments=count)

    return tf.custom_gradient(lambda x: (tf.gather(x, places), gradient))(rows)


@keras.saving.register_keras_serializable("keras_pubn")
class GroupLasso(keras.Regularizer):
    """The group lasso (Yuan and Lin, 2006), which drives all weights of an input to 0 together."""

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def __call__(self, kernel: tf.Tensor) -> tf.Tensor:
        return self.strength * tf.reduce_sum(tf.sqrt(tf.reduce_sum(tf.square(kernel), 1) + 1e-8))

    def get_config(self) -> dict[str, float]:
        return {"strength": self.strength}


def pytorch_uniform(fan_in: int) -> keras.Initializer:
    """Return PyTorch's default initializer of weights and biases, which the paper used."""
    bound = 1 / math.sqrt(fan_in)
    return keras.initializers.RandomUniform(-bound, bound)
