"""Encoded images to pixels inside the graph, as Pillow shows them or not at all.

The readers hand over the forms that are refused here as plain PNG.
"""

import tensorflow as tf

_GRAY_PALETTE = b"".join(bytes([level, level, level, 0]) for level in range(256))
_REFUSAL = (
    "A served model cannot decode a BMP with a palette or bit masks, a transparent GIF, or a PNG "
    "with one transparent colour. Send it as a plain RGB or RGBA PNG."
)


def decoded(encoded: tf.Tensor, white_level: int | None) -> tf.Tensor:
    """Gray or RGB in 8 bits, perhaps with alpha. `white_level` is the schema's."""
    head = tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=34), "int32")
    is_png, is_bmp, is_gif = (_starts(encoded, mark) for mark in (b"\x89PNG", b"BM", b"GIF8"))
    is_deep_gray = is_png & (head[24] == 16) & (head[25] == 0)

    bmp_bits, is_packed = head[28], head[30] != 0
    is_gray_bmp = (bmp_bits == 8) & _starts(_after(encoded, 54), _GRAY_PALETTE)
    odd_bmp = is_bmp & (is_packed | ~((bmp_bits == 24) | (bmp_bits == 32) | is_gray_bmp))
    has_key = find(encoded, b"tRNS") < find(encoded, b"IDAT")
    odd_png = is_png & ~is_deep_gray & (head[25] < 3) & has_key
    odd_gif = tf.cond(is_gif, lambda: _is_transparent(encoded), lambda: False)

    with tf.control_dependencies([tf.Assert(~(odd_bmp | odd_png | odd_gif), [_REFUSAL])]):
        encoded = tf.identity(encoded)
    image = tf.cond(
        is_deep_gray & (white_level != 65535),
        lambda: _deep_gray(encoded, white_level),
        lambda: tf.io.decode_image(encoded, expand_animations=False),
    )
    image.set_shape([None, None, None])
    # In a BMP without bit masks, the fourth byte is padding.
    return tf.cond(is_bmp, lambda: image[..., :3], lambda: image)


def _deep_gray(encoded: tf.Tensor, white_level: int | None) -> tf.Tensor:
    levels = tf.cast(tf.io.decode_png(encoded, 1, tf.uint16), "int32")
    white = white_level or tf.where(tf.reduce_max(levels) < 256, 255, 65535)
    return tf.cast(tf.minimum(levels * 256 // (white + 1), 255), "uint8")


def _is_transparent(gif: tf.Tensor) -> tf.Tensor:
    """From the first frame's control block: four bytes, of which the first has the flag, and 0."""
    block = tf.io.decode_raw(_after(gif, find(gif, b"\x21\xf9\x04") + 3), tf.uint8, fixed_length=5)
    return (block[0] % 2 == 1) & (block[4] == 0)


def _starts(encoded: tf.Tensor, mark: bytes) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, len(mark)) == mark


def _after(encoded: tf.Tensor, start: tf.Tensor | int) -> tf.Tensor:
    return tf.strings.substr(encoded, tf.minimum(start, tf.strings.length(encoded)), 1024)


def find(encoded: tf.Tensor, mark: bytes) -> tf.Tensor:
    """Where `mark` first stands, or the length if it does not."""
    parts = tf.raw_ops.StringSplitV2(input=[encoded], sep=mark, maxsplit=1).values
    return tf.strings.length(parts[0])
