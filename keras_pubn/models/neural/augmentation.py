"""Random changes to a training batch.

Each is a function of a stateless seed, so a resumed run repeats them. Images are uint8 tensors
of the shape [rows, side, side, channels]. A *draw* is a uniform number from −1 to 1 for each row.
"""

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


def augmenter(name: str, dropout: float) -> Augment:
    """Return the augmentation that the config key `augmentation` names."""
    if name == "none":
        return unchanged
    if name == "dropout":
        return partial(_dropout, dropout)
    change = {"photo": _photo, "shift": _shift, "warp": _warp, "bend": _bend}[name]
    return lambda features, seed: {"pixels": change(features["pixels"], seed)}


def unchanged(features: Tensors, seed: tf.Tensor) -> Tensors:
    """Augment nothing."""
    return features


def mixup(
    pixels: tf.Tensor, groups: tf.Tensor, seed: tf.Tensor, alpha: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Blend each image with a random other one of the batch (Zhang and others, ICLR 2018).

    The other image gets the smaller part of a draw from Beta(alpha, alpha).

    Returns:
        The blended images, and each group's share in each of them: [rows, 3].
    """
    gammas = tf.random.stateless_gamma([2, tf.size(groups)], seed + [1, 0], alpha)
    part = tf.reduce_min(gammas, 0) / tf.reduce_sum(gammas, 0)
    others = tf.argsort(tf.random.stateless_uniform(tf.shape(groups), seed + [2, 0]))
    images, shares = tf.cast(pixels, "float32"), tf.one_hot(groups, len(GROUP_NAMES))
    images += part[:, None, None, None] * (tf.gather(images, others) - images)
    shares += part[:, None] * (tf.gather(shares, others) - shares)
    return tf.cast(images + 0.5, "uint8"), shares


def jitter_colors(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Change each image's saturation and hue, so that color alone cannot match two views."""
    if pixels.shape[3] != 3:
        return pixels
    count = tf.shape(pixels)[0]
    saturation, hue = tf.unstack(
        tf.random.stateless_uniform([2, count, 1, 1], seed + [4, 0], -1, 1)
    )
    to_gray = tf.fill([3, 3], 1 / 3)
    about_gray_axis = tf.constant([[0.0, 1, -1], [-1, 0, 1], [1, -1, 0]])
    matrix = to_gray + (0.8 + 0.6 * saturation) * (tf.eye(3) - to_gray)
    matrix += 0.24 * hue * about_gray_axis
    colors = tf.reshape(tf.cast(pixels, "float32"), [count, -1, 3]) @ matrix
    return tf.reshape(tf.saturate_cast(colors + 0.5, "uint8"), [-1, *pixels.shape[1:]])


def _dropout(rate: float, features: Tensors, seed: tf.Tensor) -> Tensors:
    keys = [key for key in ("vector", "weights") if key in features]
    drop = tf.nn.experimental.stateless_dropout
    return features | {key: drop(features[key], rate, seed + [n, 0]) for n, key in enumerate(keys)}


def _photo(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Mirror, shift, change contrast and brightness, and cut out a square."""
    mirror, right, down, contrast, light, top, left = _draws(pixels, seed)
    # Shifts by whole pixels keep textures sharp, which resampling would not.
    shift = [tf.round(draw * pixels.shape[1] * 0.11) for draw in (right, down)]
    moved = _affine(pixels, [tf.where(mirror < 0, -1.0, 1.0), 0, 0, 1], shift)
    gain = (1 + 0.3 * contrast[:, None, None, None]) * _outside_square(pixels, top, left)
    changed = (tf.cast(moved, "float32") - 128) * gain + 128 + 30 * light[:, None, None, None]
    return tf.saturate_cast(changed, "uint8")


def _shift(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Shift by a pixel or two, and cut out a square."""
    _, right, down, _, _, top, left = _draws(pixels, seed)
    shift = [tf.round(draw * max(pixels.shape[1] * 0.036, 1)) for draw in (right, down)]
    moved = _affine(pixels, [1, 0, 0, 1], shift)
    return tf.where(_outside_square(pixels, top, left) > 0, moved, tf.constant(128, "uint8"))


def _warp(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Rotate, shear, stretch and shift a little."""
    matrix, shift = _small_affine_map(_draws(pixels, seed), pixels.shape[1])
    return _affine(pixels, matrix, shift, interpolation="BILINEAR", fill="NEAREST")


def _bend(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Warp, and distort elastically as in handwriting (Simard and others, ICDAR 2003).

    Both move a coarse grid of knots, and splines carry the pixels along.
    """
    count, side = tf.shape(pixels)[0], pixels.shape[1]
    draws = tf.unstack(tf.random.stateless_uniform([6, count, 1, 1], seed, -1, 1))
    (a, b, c, d), (right, down) = _small_affine_map(draws, side)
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
    return tf.reshape(read, [-1, *pixels.shape[1:]])


def _draws(pixels: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(tf.random.stateless_uniform([7, tf.shape(pixels)[0]], seed, -1, 1))


def _small_affine_map(draws: list[tf.Tensor], side: int) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Return the four entries of a 2 × 2 matrix, and a shift to the right and down."""
    angle, right, down, width, height, shear = draws[:6]
    cos, sin = tf.cos(0.25 * angle), tf.sin(0.25 * angle)
    wide, tall = 1 + 0.15 * width, 1 + 0.15 * height
    matrix = [wide * cos, 0.2 * shear - wide * sin, wide * sin, tall * cos]
    return matrix, [draw * side * 0.09 for draw in (right, down)]


def _affine(
    pixels: tf.Tensor,
    matrix: list[tf.Tensor | int],
    shift: list[tf.Tensor],
    interpolation: str = "NEAREST",
    fill: str = "REFLECT",
) -> tf.Tensor:
    """Transform each image by its own matrix about the center, and its own shift."""
    side, zero = pixels.shape[1], tf.zeros_like(shift[0])
    a, b, c, d = (entry + zero for entry in matrix)
    center = (side - 1) / 2
    right, down = center * (1 - a - b) + shift[0], center * (1 - c - d) + shift[1]
    moved = tf.raw_ops.ImageProjectiveTransformV3(
        images=pixels,
        transforms=tf.stack([a, b, right, c, d, down, zero, zero], 1),
        output_shape=[side, side],
        fill_value=0.0,
        interpolation=interpolation,
        fill_mode=fill,
    )
    return tf.ensure_shape(moved, pixels.shape)


def _outside_square(pixels: tf.Tensor, top: tf.Tensor, left: tf.Tensor) -> tf.Tensor:
    """Return cutout's mask (DeVries and Taylor, 2017): 0 on about a tenth of each image, else 1."""
    places = tf.linspace(-1.0, 1.0, pixels.shape[1])
    rows, columns = (tf.abs(places - center[:, None]) < 0.35 for center in (top, left))
    return tf.cast(~(rows[:, :, None, None] & columns[:, None, :, None]), "float32")
