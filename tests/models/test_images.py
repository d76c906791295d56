"""Images are what Pillow shows, and a served model refuses what it would decode otherwise."""

import functools
import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from keras_pubn.config import FeatureConfig
from keras_pubn.data.readers.folders import IMAGE_SCHEMA, decodable_image
from keras_pubn.data.schema import Batch
from keras_pubn.models.features.image import ImageFeatures

BLOCKS = np.random.default_rng(0).integers(0, 256, (2, 2, 4))
BLOCKS[0, 0, 3] = 0
PICTURE = Image.fromarray(np.kron(BLOCKS, np.ones((8, 8, 1))).astype("uint8"))
MODES = {
    "PNG": "1 L LA P RGB RGBA 1+key L+key P+key RGB+key",
    "JPEG": "L RGB CMYK",
    "BMP": "1 L P RGB RGBA",
    "GIF": "1 L P RGBA P+key",
    "WEBP": "RGB RGBA",
}
FORMS = [f"{kind} {mode}" for kind, modes in MODES.items() for mode in modes.split()]
NOT_SERVED = {"PNG 1+key", "PNG L+key", "PNG RGB+key", "BMP 1", "BMP P", "GIF RGBA", "GIF P+key"}


def encoded(form, picture=PICTURE):
    kind, mode = form.split()
    image = picture.convert(mode.removesuffix("+key"))
    options = {"transparency": image.getpixel((0, 0))} if "key" in mode else {}
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def batch(*contents):
    return Batch(np.arange(len(contents)), {"image_bytes": np.array(contents, object)})


@functools.cache
def fitted(*contents):
    return ImageFeatures.fit(IMAGE_SCHEMA, lambda _: iter([batch(*contents)]), FeatureConfig())


def pixels(content, trained_on=None):
    features = fitted(*trained_on or [encoded("PNG RGB")])
    return features.features(batch(content))["pixels"][0].astype(int)


@pytest.mark.parametrize("form", FORMS)
def test_every_mode_is_what_pillow_shows(tmp_path, form):
    (path := tmp_path / "image").write_bytes(encoded(form))
    image = Image.open(path).convert("RGBA")
    shown = np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))
    assert np.abs(pixels(decodable_image(path.read_bytes(), "a")) - shown[..., :3]).mean() < 1.5
    if form in NOT_SERVED:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Send it as a plain"):
            fitted(encoded("PNG RGB")).served({"image_bytes": tf.constant([encoded(form)])})
    else:
        np.testing.assert_array_equal(
            pixels(encoded(form)), pixels(decodable_image(path.read_bytes(), "a"))
        )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    PICTURE.convert("RGB").save(content := io.BytesIO(), kind, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(content)))
    assert np.abs(pixels(content.getvalue()) - upright).mean() < 2


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_gray_of_16_bits_uses_the_range_that_training_showed(bits):
    levels = np.arange(256).reshape(16, 16)
    bright, dark = (
        encoded("PNG I;16", Image.fromarray(((levels // by) << (bits - 8)).astype("uint16")))
        for by in (1, 32)
    )
    np.testing.assert_array_equal(pixels(bright, [bright])[..., 0], levels)
    np.testing.assert_array_equal(pixels(dark, [bright])[..., 0], levels // 32)
    if bits != 12:  # after training on 8-bit images alone
        np.testing.assert_array_equal(pixels(bright)[..., 0], levels)
