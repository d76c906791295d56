"""Random changes to a batch, each a function of a seed alone, so that runs can be replayed."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_pubn.features.base import Tensors
from keras_pubn.roles import GROUP_NAMES

# From a batch's features and a stateless seed to changed features.
Augment = Callable[[Tensors, tf.Tensor], Tensors]


def augmenter(name: str, dropout: float) -> Augment | None:
    if name == "none":
        return None
    return partial(_dropped, dropout) if name == "dropout" else partial(_moved, name)


def mixed(
    features: Tensors, group: tf.Tensor, seed: tf.Tensor, strength: tf.Tensor
) -> tuple[Tensors, tf.Tensor]:
    """Mixup (Zhang and others, 2018): each image under a faint other one of the batch.

    Returns each group's share in each image too. A network that cannot learn its own wrong
    guesses by heart corrects more of them.
    """
    pixels, shares = features["pixels"], tf.one_hot(group, len(GROUP_NAMES))

    def mix() -> tuple[tf.Tensor, tf.Tensor]:
        draws = tf.random.stateless_gamma([2, tf.size(group)], seed + [1, 0], strength)
        faint = tf.reduce_min(draws, 0) / tf.reduce_sum(draws, 0)
        others = tf.argsort(tf.random.stateless_uniform(tf.shape(group), seed + [2, 0]))
        images = tf.cast(pixels, "float32")
        images += faint[:, None, None, None] * (tf.gather(images, others) - images)
        in_both = shares + faint[:, None] * (tf.gather(shares, others) - shares)
        return tf.cast(images + 0.5, "uint8"), in_both

    images, in_each = tf.cond(strength > 0, mix, lambda: (pixels, shares))
    return {"pixels": images}, in_each


def _dropped(rate: float, features: Tensors, seed: tf.Tensor) -> Tensors:
    keys = [key for key in ("vector", "weights") if key in features]
    drop = tf.nn.experimental.stateless_dropout
    return features | {key: drop(features[key], rate, seed + [n, 0]) for n, key in enumerate(keys)}


def _moved(name: str, features: Tensors, seed: tf.Tensor) -> Tensors:
    pixels = features["pixels"]
    draws = tf.unstack(tf.random.stateless_uniform([7, tf.shape(pixels)[0]], seed, -1, 1))
    side = pixels.shape[1]
    if name == "photo":
        # Mirroring and shifts by whole pixels keep textures sharp.
        zero = tf.zeros_like(draws[0])
        matrix = [tf.where(draws[0] < 0, -1.0, 1.0), zero, zero, zero + 1]
        shift = [tf.round(draw * side * 0.11) for draw in draws[1:3]]
        modes = {"interpolation": "NEAREST", "fill_mode": "REFLECT"}
    elif name == "shift":
        zero = tf.zeros_like(draws[0])
        matrix = [zero + 1, zero, zero, zero + 1]
        shift = [tf.round(draw * max(side * 0.036, 1)) for draw in draws[1:3]]
        modes = {"interpolation": "NEAREST", "fill_mode": "REFLECT"}
    else:
        cos, sin = tf.cos(0.25 * draws[0]), tf.sin(0.25 * draws[0])
        wide, tall = 1 + 0.15 * draws[3], 1 + 0.15 * draws[4]
        matrix = [wide * cos, 0.2 * draws[5] - wide * sin, wide * sin, tall * cos]
        shift = [draw * side * 0.09 for draw in draws[1:3]]
        modes = {"interpolation": "BILINEAR", "fill_mode": "NEAREST"}
    a, b, c, d = matrix
    center, zero = (side - 1) / 2, tf.zeros_like(a)
    transforms = [
        a,
        b,
        center * (1 - a - b) + shift[0],
        c,
        d,
        center * (1 - c - d) + shift[1],
        zero,
        zero,
    ]
    moved = tf.raw_ops.ImageProjectiveTransformV3(
        images=pixels,
        transforms=tf.stack(transforms, 1),
        output_shape=[side, side],
        fill_value=0.0,
        **modes,
    )
    moved = tf.ensure_shape(moved, pixels.shape)
    if name == "warp":
        return {"pixels": moved}
    light = draws[3:5] if name == "photo" else [zero, zero]
    return {"pixels": _relit_and_patched(moved, *light, *draws[5:])}


def _relit_and_patched(
    pixels: tf.Tensor, contrast: tf.Tensor, light: tf.Tensor, top: tf.Tensor, left: tf.Tensor
) -> tf.Tensor:
    """Another contrast and brightness, and a gray square over about a tenth of each image."""
    places = tf.linspace(-1.0, 1.0, pixels.shape[1])
    rows, columns = (tf.abs(places - center[:, None]) < 0.35 for center in (top, left))
    gain = (1 + 0.3 * contrast[:, None, None]) * tf.cast(
        ~(rows[:, :, None] & columns[:, None]), "float32"
    )
    relit = (
        (tf.cast(pixels, "float32") - 128) * gain[..., None] + 128 + 30 * light[:, None, None, None]
    )
    return tf.saturate_cast(relit, "uint8")
