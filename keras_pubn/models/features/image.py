"""Features of images of any size and mode: pixels of one size, or an encoder's embedding.

Files are decoded inside the graph, so that a served model sees what Pillow shows. The forms that
TensorFlow would decode otherwise are refused. The readers convert those to plain PNG beforehand,
so only the callers of an exported model meet the refusal.
"""

import base64
import contextlib
from collections.abc import Iterable
from io import BytesIO
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_pubn.config import FeatureConfig
from keras_pubn.data.notation import corrupt_image
from keras_pubn.data.schema import Batch, Schema
from keras_pubn.data.store import Features
from keras_pubn.models.features.base import Preprocessor, Sampler, Tensors
from keras_pubn.models.features.encoders import ImageEncoder

_LARGEST_DEFAULT_SIZE = 64
_ENCODER_SIZE = 98  # the size of the small crops that DINOv2 was trained on
_SIZE_ROWS = 64
_FIT_ROWS = 512
_TO_GRAY, _TO_RGB = [[0.299], [0.587], [0.114]], [[1.0, 1.0, 1.0]]

_GRAY_PALETTE = b"".join(bytes([level, level, level, 0]) for level in range(256))
_REFUSAL = (
    "A served model cannot decode a BMP with a palette or bit masks, a transparent GIF, or a PNG "
    "with one transparent colour. Send it as a plain RGB or RGBA PNG."
)
_ORIENTATION_TAG = 0x0112
_HEAD_BYTES = 1 << 17
# What precedes the TIFF block: in JPEG, in PNG, and in WebP, where a length comes between.
_MARKERS = ((b"Exif\0\0", 6), (b"eXIf", 4), (b"EXIF", 8))


@keras.saving.register_keras_serializable("keras_pubn")
class ImageFeatures(Preprocessor):
    """The preprocessor of image files (`image_bytes`) and of arrays of `pixels`.

    The array `blank` only records the shape that images are scaled to. `mean` and `spread` are
    those of each channel, and the network applies them, so that stored pixels stay uint8.
    """

    @classmethod
    def fit(cls, schema: Schema, sample: Sampler, config: FeatureConfig) -> Self:
        """Choose the size and the channels, from a sample of the training images."""
        if config.encoder:
            side = ImageEncoder.side(config.image_size or _ENCODER_SIZE)
        else:
            sides = [side for batch in sample(_SIZE_ROWS) for side in _longer_sides(batch)]
            side = config.image_size or int(np.clip(np.median(sides), 8, _LARGEST_DEFAULT_SIZE))

        schema = schema.model_copy(update={"white_level": _white_level(sample(_FIT_ROWS))})

        def make(channels: int, mean: Any = 0.0, spread: Any = 1.0, **parts: Any) -> Any:
            arrays = {"blank": np.zeros((side, side, channels)), "mean": mean, "spread": spread}
            return cls.holding(arrays, schema=schema.model_dump_json(), parts=parts)

        in_color = make(3)
        pixels = np.concatenate([in_color.features(batch)["pixels"] for batch in sample(_FIT_ROWS)])
        if config.encoder:
            return make(3, encoder=ImageEncoder.fit(config, tf.constant(pixels)))
        pixels = pixels if (pixels != pixels[..., :1]).any() else pixels[..., :1]
        flat = pixels.reshape(-1, pixels.shape[3])
        return make(flat.shape[1], flat.mean(axis=0), np.maximum(flat.std(axis=0), 1))

    def signature(self) -> dict[str, tf.TensorSpec]:
        return {"image_bytes": tf.TensorSpec([None], tf.string, "image_bytes")}

    def example(self) -> dict[str, Any]:
        encoded = BytesIO()
        Image.new("RGB", (16, 16), "gray").save(encoded, "PNG")
        return {"image_bytes": {"b64": base64.b64encode(encoded.getvalue()).decode()}}

    def transform(self, inputs: Tensors) -> Tensors:
        if "pixels" in inputs:
            pixels = self._resized(inputs["pixels"])
        else:
            spec, files = tf.TensorSpec(self.arrays["blank"].shape, "uint8"), inputs["image_bytes"]
            pixels = tf.map_fn(self._read, files, fn_output_signature=spec, parallel_iterations=2)
        return {"to_encode" if "encoder" in self.parts else "pixels": pixels}

    def features(self, batch: Batch) -> Features:
        try:
            return super().features(batch)
        except tf.errors.InvalidArgumentError:  # Name the file that is to blame.
            for name, encoded in zip(batch.ids, batch.inputs["image_bytes"], strict=True):
                try:
                    tf.io.decode_image(encoded, expand_animations=False)
                except tf.errors.InvalidArgumentError:
                    raise corrupt_image(name) from None
            raise

    def network_input(self, features: dict[str, Any]) -> Any:
        if "vector" in features:
            return features["vector"]
        mean, spread = self.array("mean").numpy(), self.array("spread").numpy()
        standardise = keras.layers.Rescaling((1 / spread).tolist(), (-mean / spread).tolist())
        return standardise(features["pixels"])

    def _read(self, encoded: tf.Tensor) -> tf.Tensor:
        return self._resized(_decode(encoded, self.schema.white_level)[None])[0]

    def _resized(self, images: tf.Tensor) -> tf.Tensor:
        *size, channels = self.arrays["blank"].shape
        if images.shape[1:] == [*size, channels]:
            return images
        images = tf.image.resize(images, size, "bicubic", antialias=True)
        if images.shape[3] != channels:
            images = tf.tensordot(images, _TO_RGB if channels == 3 else _TO_GRAY, 1)
        return tf.cast(tf.round(tf.clip_by_value(images, 0, 255)), "uint8")


def _white_level(batches: Iterable[Batch]) -> int | None:
    """Find the value of white in gray images of 16 bits, of which cameras often fill 8 to 14."""
    brightest = []
    for encoded in (one for batch in batches for one in batch.inputs.get("image_bytes", ())):
        with contextlib.suppress(OSError, SyntaxError):  # Decoding will name a corrupt file.
            if (image := Image.open(BytesIO(encoded))).mode.startswith("I"):
                brightest.append(int(np.asarray(image).max()))
    if not brightest:
        return None
    # A few images with a hot pixel must not darken all others.
    return 2 ** max(8, int(np.quantile(brightest, 0.95, method="higher")).bit_length()) - 1


def _longer_sides(batch: Batch) -> list[int]:
    if "pixels" in batch.inputs:
        return [max(batch.inputs["pixels"].shape[1:3])]
    return [max(Image.open(BytesIO(encoded)).size) for encoded in batch.inputs["image_bytes"]]


def _decode(encoded: tf.Tensor, white_level: int | None) -> tf.Tensor:
    """Decode one image file as upright RGB in 8 bits, with transparent parts in white.

    Args:
        encoded: the bytes of a PNG, JPEG, BMP, GIF or WebP file.
        white_level: the value of white in a gray image of 16 bits, or None to guess it.
    """
    image = _upright(_pixels(encoded, white_level), _orientation(encoded))
    channels = tf.shape(image)[2]
    image = tf.cond(channels % 2 == 0, lambda: _on_white(image), lambda: image)
    image = tf.cond(channels < 3, lambda: tf.tile(image, [1, 1, 3]), lambda: image)
    return tf.ensure_shape(image, [None, None, 3])


def _pixels(encoded: tf.Tensor, white_level: int | None) -> tf.Tensor:
    """Decode as gray or RGB in 8 bits, perhaps with alpha."""
    head = tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=34), "int32")
    is_png, is_bmp, is_gif = (_starts(encoded, mark) for mark in (b"\x89PNG", b"BM", b"GIF8"))
    is_deep_gray = is_png & (head[24] == 16) & (head[25] == 0)

    bmp_bits, is_packed = head[28], head[30] != 0
    is_gray_bmp = (bmp_bits == 8) & _starts(_after(encoded, 54), _GRAY_PALETTE)
    odd_bmp = is_bmp & (is_packed | ~((bmp_bits == 24) | (bmp_bits == 32) | is_gray_bmp))
    has_key = _find(encoded, b"tRNS") < _find(encoded, b"IDAT")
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
    """Read the first frame's control block: four bytes, of which the first has the flag, and 0."""
    block = tf.io.decode_raw(_after(gif, _find(gif, b"\x21\xf9\x04") + 3), tf.uint8, fixed_length=5)
    return (block[0] % 2 == 1) & (block[4] == 0)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    colors, alpha = tf.cast(image[..., :-1], "float32"), tf.cast(image[..., -1:], "float32") / 255
    return tf.cast(tf.round(colors * alpha + 255 * (1 - alpha)), "uint8")


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turn and mirror the image as its EXIF orientation asks."""

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values))

    image = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    return tf.reverse(image, tf.boolean_mask([0, 1], [among(3, 4, 7, 8), among(2, 3, 6, 7)]))


def _orientation(encoded: tf.Tensor) -> tf.Tensor:
    """Read the EXIF orientation: 1 to 8, or 0 if there is none."""
    # WebP puts its metadata last.
    is_webp = tf.strings.substr(encoded, 0, 4) == b"RIFF"
    encoded = tf.where(is_webp, encoded, tf.strings.substr(encoded, 0, _HEAD_BYTES))
    size = tf.strings.length(encoded)
    start = size
    for marker, skip in _MARKERS:
        candidate = tf.minimum(_find(encoded, marker) + skip, size)
        order = tf.strings.substr(encoded, candidate, 4)
        is_tiff = (order == b"II*\0") | (order == b"MM\0*")
        start = tf.where(is_tiff, tf.minimum(start, candidate), start)
    return tf.cond(start < size, lambda: _read_tag(_after(encoded, start, 1 << 16)), lambda: 0)


def _read_tag(tiff: tf.Tensor) -> tf.Tensor:
    data = tf.pad(tf.cast(tf.io.decode_raw(tiff, tf.uint8), "int32"), [[0, 2]])
    little_endian = data[0] == ord("I")

    def short(at: tf.Tensor) -> tf.Tensor:
        at = tf.minimum(at, tf.size(data) - 2)
        first, second = tf.gather(data, at), tf.gather(data, at + 1)
        return tf.where(little_endian, first + 256 * second, 256 * first + second)

    directory = short(tf.where(little_endian, 4, 6))
    entries = directory + 2 + 12 * tf.range(short(directory))
    values = tf.where(short(entries) == _ORIENTATION_TAG, short(entries + 8), 0)
    return tf.reduce_max(tf.pad(values, [[0, 1]]))


def _starts(encoded: tf.Tensor, mark: bytes) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, len(mark)) == mark


def _after(encoded: tf.Tensor, start: tf.Tensor | int, size: int = 1024) -> tf.Tensor:
    return tf.strings.substr(encoded, tf.minimum(start, tf.strings.length(encoded)), size)


def _find(encoded: tf.Tensor, mark: bytes) -> tf.Tensor:
    """Return where `mark` first stands, or the length if it does not."""
    parts = tf.raw_ops.StringSplitV2(input=[encoded], sep=mark, maxsplit=1).values
    return tf.strings.length(parts[0])
