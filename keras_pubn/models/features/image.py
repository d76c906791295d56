"""Features of images of any size and mode: pixels of one size, or an encoder's embedding."""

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
from keras_pubn.models.features.decoding import decode
from keras_pubn.models.features.encoders import ImageEncoder

_LARGEST_DEFAULT_SIZE = 64
_ENCODER_SIZE = 98  # the size of the small crops that DINOv2 was trained on
_SIZE_ROWS = 64
_FIT_ROWS = 512
_TO_GRAY, _TO_RGB = [[0.299], [0.587], [0.114]], [[1.0, 1.0, 1.0]]


@keras.saving.register_keras_serializable("keras_pubn")
class ImageFeatures(Preprocessor):
    """The preprocessor of image files (`image_bytes`) and of arrays of `pixels`.

    The array `blank` only records the shape that images are scaled to. `mean` and `spread` are
    those of each channel, and the network applies them, so that stored pixels stay uint8.
    """

    @classmethod
    def fit(cls, schema: Schema, sample: Sampler, config: Encoding) -> Self:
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
        return self._resized(decode(encoded, self.schema.white_level)[None])[0]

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
