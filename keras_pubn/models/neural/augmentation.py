"""Random changes to a batch, each a function of a seed alone, so that runs can be replayed."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf
from scipy.interpolate import CubicSpline

from keras_pubn.groups import GROUP_NAMES
from keras_pubn.models.features.base import Tensors

# From a batch's features and a stateless seed to changed features.
Augment = Callable[[Tensors, tf.Tensor], Tensors]
_KNOTS = 4
_BEND = 0.03  # a knot's standard deviation, as a share of the image's side


def augmenter(name: str, dropout: float) -> Augment | None:
    if name == "none":
        return None
    if name == "bend":
        return _bent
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
        matrix, shift = _warp(draws, side)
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


def _warp(draws: list[tf.Tensor], side: int) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """A small turn, shear and stretch as a 2 × 2 matrix, and a shift."""
    cos, sin = tf.cos(0.25 * draws[0]), tf.sin(0.25 * draws[0])
    wide, tall = 1 + 0.15 * draws[3], 1 + 0.15 * draws[4]
    matrix = [wide * cos, 0.2 * draws[5] - wide * sin, wide * sin, tall * cos]
    return matrix, [draw * side * 0.09 for draw in draws[1:3]]


def _bent(features: Tensors, seed: tf.Tensor) -> Tensors:
    """A warp, and smooth wobbles as of an unsteady hand (Simard and others, 2003).

    Both move a coarse grid of knots, and splines carry the pixels along.
    """
    pixels = features["pixels"]
    count, side = tf.shape(pixels)[0], pixels.shape[1]
    draws = tf.unstack(tf.random.stateless_uniform([6, count, 1, 1], seed, -1, 1))
    (a, b, c, d), (right, down) = _warp(draws, side)
    center = (side - 1) / 2
    knots = np.linspace(-center, center, _KNOTS, dtype="float32")
    x, y = np.meshgrid(knots, knots)
    moved = center + tf.stack([a * x + b * y + right, c * x + d * y + down])
    moved += tf.random.stateless_normal(tf.shape(moved), seed + [3, 0], stddev=_BEND * side)
    spline = CubicSpline(knots, np.eye(_KNOTS))(np.arange(side) - center).T.astype("float32")
    places = tf.reshape(moved, [-1, _KNOTS**2]) @ np.kron(spline, spline)
    column, row = tf.split(tf.floor(tf.clip_by_value(places + 0.5, 0, side - 1)), 2)
    nearest = tf.cast(row * side + column, "int32") + side**2 * tf.range(count)[:, None]
    read = tf.gather(tf.reshape(pixels, [-1, pixels.shape[3]]), nearest)
    return {"pixels": tf.reshape(read, [-1, *pixels.shape[1:]])}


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
