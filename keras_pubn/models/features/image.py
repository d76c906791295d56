"""Images of any size and mode, as upright pixels of one size."""

import base64
import contextlib
from collections.abc import Iterable
from io import BytesIO
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_pubn.config import Encoding
from keras_pubn.data.notation import corrupt_image
from keras_pubn.data.schema import Batch, Schema
from keras_pubn.data.store import Features
from keras_pubn.models.features.base import Preprocessor, Sampler, Tensors
from keras_pubn.models.features.decoding import decoded
from keras_pubn.models.features.encoders import ImageEncoder
from keras_pubn.models.features.exif import upright

_LARGEST_DEFAULT_SIZE = 64
_ENCODER_SIZE = 98  # the size of the small crops that DINOv2 was trained on
_SIZE_ROWS = 64
_FIT_ROWS = 512
_LUMA = [[0.299], [0.587], [0.114]]


@keras.saving.register_keras_serializable("keras_pubn")
class ImageFeatures(Preprocessor):
    @classmethod
    def fit(cls, schema: Schema, sample: Sampler, config: Encoding) -> Self:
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
            pixels = self._fitted(inputs["pixels"])
        else:
            spec = tf.TensorSpec(self.array("blank").shape, tf.uint8)
            pixels = tf.map_fn(
                self._decoded,
                inputs["image_bytes"],
                fn_output_signature=spec,
                parallel_iterations=2,
            )
        return {"to_encode" if "encoder" in self.parts else "pixels": pixels}

    def features(self, batch: Batch) -> Features:
        try:
            return super().features(batch)
        except tf.errors.InvalidArgumentError:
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

    def _decoded(self, encoded: tf.Tensor) -> tf.Tensor:
        image = upright(decoded(encoded, self.schema.white_level), encoded)
        channels = tf.shape(image)[2]
        image = tf.cond(channels % 2 == 0, lambda: _on_white(image), lambda: image)
        image = tf.cond(channels < 3, lambda: tf.tile(image, [1, 1, 3]), lambda: image)
        return self._fitted(tf.ensure_shape(image, [None, None, 3])[None])[0]

    def _fitted(self, images: tf.Tensor) -> tf.Tensor:
        *size, channels = self.array("blank").shape
        if images.shape[1:] == [*size, channels]:
            return images
        images = tf.image.resize(images, size, "bicubic", antialias=True)
        if images.shape[3] != channels:
            images = (
                tf.tile(images, [1, 1, 1, 3]) if channels == 3 else tf.tensordot(images, _LUMA, 1)
            )
        return tf.cast(tf.round(tf.clip_by_value(images, 0, 255)), "uint8")


def _on_white(image: tf.Tensor) -> tf.Tensor:
    alpha = tf.cast(image[..., -1:], "float32") / 255
    return tf.cast(
        tf.round(tf.cast(image[..., :-1], "float32") * alpha + 255 * (1 - alpha)), "uint8"
    )


def _white_level(batches: Iterable[Batch]) -> int | None:
    """Cameras and scanners fill 8, 10, 12 or 14 of a gray image's 16 bits."""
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
