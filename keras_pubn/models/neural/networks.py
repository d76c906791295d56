"""The architectures that the config key `network` names, and `build_network`, which picks one.

Each is a function of a symbolic Keras tensor `x` and the config, and returns one logit per row,
except `contrastive`. Those named `paper_` are from Hsieh, Niu and Sugiyama (ICML 2019).
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import layers
from scipy.fft import dct

from keras_pubn.config import NetworkConfig
from keras_pubn.data.store import Layout
from keras_pubn.errors import PUbNError
from keras_pubn.importing import imported
from keras_pubn.models.neural.layers import (
    BatchNorm,
    GroupLasso,
    MirrorAverage,
    PooledConvolutions,
    Ramps,
    TermSum,
    ViewContrast,
    pytorch_uniform,
)

# A user's network: a model to copy, or a function from one row's shape to a new model.
OwnNetwork: TypeAlias = keras.Model | Callable[[tuple[int, ...]], keras.Model]
_MOST_RAMPED_COLUMNS = 100


def _norm() -> BatchNorm:
    return BatchNorm(momentum=0.9, epsilon=1e-5, synchronized=True)


def _logit(x: Any) -> Any:
    return layers.Dense(1, dtype="float32")(x)


def mlp(x: Any, config: NetworkConfig) -> Any:
    """Two hidden layers, for tables, texts and embeddings."""
    penalty = GroupLasso(config.sparsity) if config.sparsity else None
    x = layers.Dense(config.width, "relu", kernel_regularizer=penalty)(x)
    return _logit(layers.Dense(config.width, "relu")(x))


def _block(x: Any, filters: int, size: int, stride: int, padding: str = "same") -> Any:
    x = layers.Conv2D(filters, size, stride, padding, use_bias=False)(x)
    return layers.ReLU()(_norm()(x))


def _dense_head(x: Any, width: int) -> Any:
    return _logit(layers.Dense(8 * width, "relu")(layers.Flatten()(x)))


def _pooled_head(x: Any, width: int) -> Any:
    """Strided convolutions down to about 4 × 4, which is what a CPU does fastest."""
    while min(x.shape[1:3]) > 20:
        x = _block(x, width, 3, 2)
    for filters, stride in ((2 * width, 2), (2 * width, 1), (4 * width, 2)):
        x = _block(x, filters, 3, stride)
    return _logit(layers.GlobalAveragePooling2D()(x))


def _down_to_six(x: Any, width: int) -> Any:
    large = min(x.shape[1:3]) > 16
    x = _block(x, width, 5, 2, "valid") if large else _block(x, width, 5, 1)
    while min(x.shape[1:3]) > 6:
        x = _block(x, 2 * width, 4, 2, "valid")
    return x


def shallow(x: Any, config: NetworkConfig) -> Any:
    """Few convolutions under a dense layer, for images in which position matters."""
    return _dense_head(_down_to_six(x, config.width), config.width)


def strokes(x: Any, config: NetworkConfig) -> Any:
    """`shallow` with one more convolution, for handwriting and drawings."""
    x = _down_to_six(x, config.width)
    x = _block(x, 4 * config.width, min(3, *x.shape[1:3]), 1, "valid")
    return _dense_head(x, config.width)


def compact(x: Any, config: NetworkConfig) -> Any:
    """Strided convolutions under global average pooling, for photos."""
    side, width = min(x.shape[1:3]), config.width
    x = _block(x, width if side <= 40 else width // 2, 4, 2 if side > 16 else 1)
    return _pooled_head(x, width)


def _edge_filters(x: Any) -> Any:
    """Fixed 4 × 4 cosine filters, each scaled to about the same variance on photos.

    Learning is far quicker from such whitened patches, and fixed filters need no gradient.
    """
    channels = x.shape[-1]
    waves, colors = (dct(np.eye(size), norm="ortho", axis=0) for size in (4, channels))
    slowest = sorted(np.ndindex(4, 4), key=lambda pair: np.hypot(*pair))
    # The first color is the brightness. The hues vary less, and have less detail.
    bands = [(1, 8)] if channels == 1 else [(1, 10), (4, 3), (4, 3)]
    filters = [
        gain * (0.25 + 0.7 * np.hypot(i, j)) * np.einsum("i,j,c->ijc", waves[i], waves[j], color)
        for color, (gain, count) in zip(colors / channels**0.5, bands, strict=True)
        for i, j in slowest[:count]
    ]
    kernel = np.stack([sign * one for sign in (1, -1) for one in filters], -1)
    stride = 2 if min(x.shape[1:3]) > 16 else 1
    layer = layers.Conv2D(
        kernel.shape[-1], 4, stride, "same", activation="relu", use_bias=False, trainable=False
    )
    x = layer(x)
    layer.set_weights([kernel])
    return x


def edges(x: Any, config: NetworkConfig) -> Any:
    """Strided convolutions on fixed filters, for things that may be anywhere in an image."""
    return _pooled_head(_edge_filters(x), config.width)


def edges_dense(x: Any, config: NetworkConfig) -> Any:
    """The same filters under a dense layer, for things that are always in the same place."""
    x = _block(_edge_filters(x), 2 * config.width, 3, 2)
    while min(x.shape[1:3]) > 4:
        x = _block(x, 4 * config.width, 3, 2)
    return _dense_head(x, config.width)


def contrastive(x: Any, config: NetworkConfig) -> Any:
    """Convolutions with max pooling on the same filters. This returns an embedding, not a logit."""
    x = _edge_filters(x)
    while min(x.shape[1:3]) > 20:
        x = _block(x, config.width, 3, 2)
    for filters in (2 * config.width, 4 * config.width):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        # Pooling first leaves a quarter of the values to normalise, as in cifar10-airbench.
        x = layers.ReLU()(_norm()(layers.MaxPooling2D(padding="same")(x)))
    return layers.GlobalAveragePooling2D(dtype="float32")(_block(x, 4 * config.width, 3, 1))


def _as_in_pytorch(fan_in: int) -> dict[str, Any]:
    return {name: pytorch_uniform(fan_in) for name in ("kernel_initializer", "bias_initializer")}


def _dense(x: Any, units: int, **options: Any) -> Any:
    return layers.Dense(units, **_as_in_pytorch(x.shape[-1]), **options)(x)


def _conv(x: Any, filters: int, size: int, **options: Any) -> Any:
    return layers.Conv2D(filters, size, **_as_in_pytorch(size**2 * x.shape[-1]), **options)(x)


def paper_mlp(x: Any, config: NetworkConfig) -> Any:
    """The network for 20 Newsgroups."""
    for _ in range(2):
        x = _dense(x, 300, activation="relu")
    return _dense(x, 1, dtype="float32")


def paper_convnet(x: Any, config: NetworkConfig) -> Any:
    """The network for MNIST."""
    if min(x.shape[1:3]) < 16:
        raise PUbNError("paper_convnet needs images of at least 16 × 16. Set image_size=28.")
    x = PooledConvolutions([5, 10])(x)
    x = layers.Dropout(0.5)(_dense(layers.Flatten()(x), 40, activation="relu"))
    return _dense(x, 1, dtype="float32")


def paper_resnet18(x: Any, config: NetworkConfig) -> Any:
    """The network for CIFAR-10: a pre-activation ResNet-18 (He and others, ECCV 2016)."""

    def conv3(x: Any, filters: int, stride: int = 1) -> Any:
        return _conv(layers.ZeroPadding2D(1)(x), filters, 3, strides=stride, use_bias=False)

    x = conv3(x, 64)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // x.shape[-1]
        active = layers.ReLU()(_norm()(x))
        skip = x if stride == 1 else _conv(active, filters, 1, strides=stride, use_bias=False)
        x = skip + conv3(layers.ReLU()(_norm()(conv3(active, filters, stride))), filters)
    return _dense(layers.GlobalAveragePooling2D()(x), 1, dtype="float32")


_ON_VECTORS = {"mlp": mlp, "table": mlp, "paper_mlp": paper_mlp}
_ON_IMAGES = {
    "shallow": shallow,
    "strokes": strokes,
    "compact": compact,
    "edges": edges,
    "edges_dense": edges_dense,
    "contrastive": contrastive,
    "paper_convnet": paper_convnet,
    "paper_resnet18": paper_resnet18,
}


def build_network(
    layout: Layout, preprocessor: Any, config: NetworkConfig, own: OwnNetwork | None = None
) -> keras.Model:
    """Build a new network from a dict of features to one logit per row.

    Args:
        layout: the name, shape and type of each feature.
        preprocessor: the fitted `Preprocessor` that makes those features.
        config: names the architecture, or the import path of a user's.
        own: a user's network, which takes the place of a built-in architecture.
    """
    inputs = {name: keras.Input(shape, dtype=kind, name=name) for name, (shape, kind) in layout}
    x = preprocessor.network_input(inputs)
    own = _imported_network(config.network) if ":" in config.network else own
    if own is not None:
        return keras.Model(inputs, _new_copy(own, tuple(x.shape[1:]))(x))
    if config.network in _ON_VECTORS:
        logits = _on_vectors(x, inputs, preprocessor, config)
    elif "pixels" in inputs:
        logits = _on_images(x, config)
    else:
        raise PUbNError(f"network={config.network} is for images. Use mlp or paper_mlp here.")
    return keras.Model(inputs, logits)


def _on_vectors(x: Any, inputs: dict[str, Any], preprocessor: Any, config: NetworkConfig) -> Any:
    """Dense layers, plus linear terms for words and for categories with many levels."""
    ranks = [at for at, origin in enumerate(preprocessor.origins()) if origin.kind == "rank"]
    if config.network == "table" and 0 < len(ranks) <= _MOST_RAMPED_COLUMNS:
        x = Ramps(ranks)(x)
    logits = _ON_VECTORS[config.network](layers.Flatten()(x), config)
    if "terms" in inputs and config.network != "paper_mlp":
        linear = TermSum(preprocessor.term_count, dtype="float32")
        logits += linear(inputs["terms"], inputs["weights"])
    if "levels" in inputs:
        effects = layers.Embedding(preprocessor.level_count, 1, "zeros", dtype="float32")
        logits += keras.ops.sum(effects(inputs["levels"]), axis=1)
    return logits


def _on_images(x: Any, config: NetworkConfig) -> Any:
    architecture = _ON_IMAGES[config.network]
    if config.augmentation == "photo":
        image = keras.Input(x.shape[1:])
        x = MirrorAverage(keras.Model(image, architecture(image, config)), dtype="float32")(x)
    else:
        x = architecture(x, config)
    # The trainer must reach this layer, so it stays outside the wrapper.
    return _logit(ViewContrast(dtype="float32")(x)) if architecture is contrastive else x


def _imported_network(path: str) -> OwnNetwork:
    build = imported(path)
    if not callable(build):
        raise PUbNError(f"{path} is no function. Name one from a row's shape to a Keras model.")
    takes_shape = isinstance(build, keras.Model) or inspect.signature(build).parameters
    return build if takes_shape else lambda shape: build()


def _new_copy(own: OwnNetwork, shape: tuple[int, ...]) -> keras.Model:
    if isinstance(own, keras.Model):
        network = own.__class__.from_config(own.get_config())
    else:
        network = own(shape)
    output = network(keras.Input(shape))
    if isinstance(own, keras.Model) and own.built:
        network.set_weights(own.get_weights())
    if tuple(output.shape[1:]) not in ((), (1,)):
        raise PUbNError(
            "The network must return one logit: end it with Dense(1) and no activation."
        )
    return network
