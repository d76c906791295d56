"""A photo's EXIF orientation, read inside the graph so that a served model applies it too."""

import tensorflow as tf

from keras_pubn.models.features.decoding import find

_ORIENTATION_TAG = 0x0112
_HEAD_BYTES = 1 << 17
# What precedes the TIFF block: in JPEG, in PNG, and in WebP, where a length comes between.
_MARKERS = ((b"Exif\0\0", 6), (b"eXIf", 4), (b"EXIF", 8))


def upright(image: tf.Tensor, encoded: tf.Tensor) -> tf.Tensor:
    """The decoded image turned the way that its EXIF data asks."""
    orientation = _orientation(encoded)

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values))

    image = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    return tf.reverse(image, tf.boolean_mask([0, 1], [among(3, 4, 7, 8), among(2, 3, 6, 7)]))


def _orientation(encoded: tf.Tensor) -> tf.Tensor:
    """1 to 8, or 0 if there is none."""
    # WebP puts its metadata last.
    is_webp = tf.strings.substr(encoded, 0, 4) == b"RIFF"
    encoded = tf.where(is_webp, encoded, tf.strings.substr(encoded, 0, _HEAD_BYTES))
    size = tf.strings.length(encoded)
    start = size
    for marker, skip in _MARKERS:
        candidate = tf.minimum(find(encoded, marker) + skip, size)
        order = tf.strings.substr(encoded, candidate, 4)
        start = tf.where(
            (order == b"II*\0") | (order == b"MM\0*"), tf.minimum(start, candidate), start
        )
    return tf.cond(
        start < size, lambda: _read_tag(tf.strings.substr(encoded, start, 1 << 16)), lambda: 0
    )


def _read_tag(tiff: tf.Tensor) -> tf.Tensor:
    data = tf.pad(tf.cast(tf.io.decode_raw(tiff, tf.uint8), "int32"), [[0, 2]])
    little_endian = data[0] == ord("I")

    def short(at: tf.Tensor) -> tf.Tensor:
        at = tf.minimum(at, tf.size(data) - 2)
        first, second = tf.gather(data, at), tf.gather(data, at + 1)
        return tf.where(little_endian, first + 256 * second, 256 * first + second)

    directory = short(tf.where(little_endian, 4, 6))
    entries = directory + 2 + 12 * tf.range(short(directory))
    return tf.reduce_max(
        tf.pad(tf.where(short(entries) == _ORIENTATION_TAG, short(entries + 8), 0), [[0, 1]])
    )
