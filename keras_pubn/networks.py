"""Architectures. Each maps a batch of features to one logit per row."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import tensorflow as tf
from keras import layers

from keras_pubn.config import Config
from keras_pubn.data.store import Layout
from keras_pubn.errors import PUbNError

# A user's network: a model to copy, or a function from one row's shape to a new model.
OwnNetwork: TypeAlias = keras.Model | Callable[[tuple[int, ...]], keras.Model]

# TF-IDF weights are small. This lets their coefficients move as fast as a dense layer's.
_TERM_GAIN = 10.0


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
class MirrorAverage(layers.Wrapper):
    """Outside training, the mean of a network's logits on an image and on its mirror image."""

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        logits = self.layer(images, training=training)
        return logits if training else (logits + self.layer(tf.reverse(images, [2]))) / 2


@keras.saving.register_keras_serializable("keras_pubn")
class InHalves(layers.Wrapper):
    """Runs a layer on both halves of a batch at once. Tiny kernels cannot fill two cores alone."""

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        middle = tf.shape(rows)[0] // 2
        first = self.layer(rows[: tf.maximum(middle, 1)])[:middle]  # oneDNN refuses an empty batch.
        return tf.concat([first, self.layer(rows[middle:])], axis=0)


@keras.saving.register_keras_serializable("keras_pubn")
class GroupLasso(keras.Regularizer):
    """Drives all the weights of a useless input to zero together."""

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def __call__(self, kernel: tf.Tensor) -> tf.Tensor:
        return self.strength * tf.reduce_sum(tf.sqrt(tf.reduce_sum(tf.square(kernel), 1) + 1e-8))

    def get_config(self) -> dict[str, float]:
        return {"strength": self.strength}


def _norm() -> BatchNorm:
    return BatchNorm(momentum=0.9, epsilon=1e-5, synchronized=True)


def _logit(x: Any) -> Any:
    return layers.Dense(1, dtype="float32")(x)


def mlp(x: Any, config: Config) -> Any:
    penalty = GroupLasso(config.sparsity) if config.sparsity else None
    x = layers.Dense(config.width, "relu", kernel_regularizer=penalty)(x)
    return _logit(layers.Dense(config.width, "relu")(x))


def compact(x: Any, config: Config) -> Any:
    """Strided convolutions down to about 4 × 4, which is what a CPU does fastest."""

    def block(x: Any, filters: int, size: int, stride: int) -> Any:
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return layers.ReLU()(_norm()(x))

    side, width = min(x.shape[1:3]), config.width
    x = block(x, width if side <= 40 else width // 2, 4, 2 if side > 16 else 1)
    while min(x.shape[1:3]) > 20:
        x = block(x, width, 3, 2)
    x = block(x, 2 * width, 3, 2)
    x = block(x, 2 * width, 3, 1)
    x = block(x, 4 * width, 3, 2)
    return _logit(layers.GlobalAveragePooling2D()(x))


def _as_in_pytorch(fan_in: int) -> dict[str, Any]:
    bound = 1 / math.sqrt(fan_in)
    names = ("kernel_initializer", "bias_initializer")
    return {name: keras.initializers.RandomUniform(-bound, bound) for name in names}


def _dense(x: Any, units: int, **options: Any) -> Any:
    return layers.Dense(units, **_as_in_pytorch(x.shape[-1]), **options)(x)


def _conv(x: Any, filters: int, size: int, **options: Any) -> Any:
    return layers.Conv2D(filters, size, **_as_in_pytorch(size**2 * x.shape[-1]), **options)(x)


def paper_mlp(x: Any, config: Config) -> Any:
    for _ in range(2):
        x = _dense(x, 300, activation="relu")
    return _dense(x, 1, dtype="float32")


def paper_convnet(x: Any, config: Config) -> Any:
    if min(x.shape[1:3]) < 16:
        raise PUbNError("paper_convnet needs images of at least 16 × 16. Set image_size=28.")
    image = maps = keras.Input(x.shape[1:])
    for filters in (5, 10):
        # ReLU and max pooling commute, and this order does a quarter of the work.
        maps = layers.ReLU()(layers.MaxPooling2D()(_conv(maps, filters, 5)))
    x = InHalves(keras.Model(image, maps))(x)
    x = layers.Dropout(0.5)(_dense(layers.Flatten()(x), 40, activation="relu"))
    return _dense(x, 1, dtype="float32")


def paper_resnet18(x: Any, config: Config) -> Any:
    def conv3(x: Any, filters: int, stride: int = 1) -> Any:
        return _conv(layers.ZeroPadding2D(1)(x), filters, 3, strides=stride, use_bias=False)

    x = conv3(x, 64)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // x.shape[-1]
        active = layers.ReLU()(_norm()(x))
        skip = x if stride == 1 else _conv(active, filters, 1, strides=stride, use_bias=False)
        x = skip + conv3(layers.ReLU()(_norm()(conv3(active, filters, stride))), filters)
    return _dense(layers.GlobalAveragePooling2D()(x), 1, dtype="float32")


_ON_VECTORS = {"mlp": mlp, "paper_mlp": paper_mlp}
_ON_IMAGES = {"compact": compact, "paper_convnet": paper_convnet, "paper_resnet18": paper_resnet18}


def build_network(
    layout: Layout, preprocessor: Any, config: Config, own: OwnNetwork | None = None
) -> keras.Model:
    """A new network over a preprocessor's features, as the config or the user describes it."""
    inputs = {name: keras.Input(shape, dtype=kind, name=name) for name, (shape, kind) in layout}
    x = preprocessor.network_input(inputs)
    if own is not None:
        return keras.Model(inputs, _checked(own, tuple(x.shape[1:]))(x))
    if config.network in _ON_VECTORS:
        logits = _ON_VECTORS[config.network](layers.Flatten()(x), config)
    elif "pixels" not in inputs:
        raise PUbNError(f"network={config.network} is for images. Use mlp or paper_mlp here.")
    elif config.augmentation == "photo":
        image = keras.Input(x.shape[1:])
        body = keras.Model(image, _ON_IMAGES[config.network](image, config))
        logits = MirrorAverage(body, dtype="float32")(x)
    else:
        logits = _ON_IMAGES[config.network](x, config)
    if "terms" in inputs and config.network == "mlp":
        logits += TermSum(preprocessor.term_count, dtype="float32")(
            inputs["terms"], inputs["weights"]
        )
    return keras.Model(inputs, logits)


def _checked(own: OwnNetwork, shape: tuple[int, ...]) -> keras.Model:
    if isinstance(own, keras.Model):
        network = own.__class__.from_config(own.get_config())
    else:
        network = own(shape)
    output = network(keras.Input(shape))
    if isinstance(own, keras.Model) and own.built:
        network.set_weights(own.get_weights())
    last = network.layers[-1] if network.layers else network
    squashed = getattr(last, "activation", None) in (
        keras.activations.sigmoid,
        keras.activations.softmax,
    )
    if tuple(output.shape[1:]) not in ((), (1,)) or squashed:
        raise PUbNError(
            "The network must return one logit: end it with Dense(1) and no activation."
        )
    return network
