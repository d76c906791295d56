"""Which recipe a kind of image gets."""

import numpy as np
import pytest

from keras_pubn.config import make_config
from keras_pubn.data.splits import make_folds
from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.errors import PUbNError
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.training.recipes import resolve

LABELS = np.where(np.arange(200) < 60, POSITIVE, UNLABELED)


def images(kind):
    generator = np.random.default_rng(0)
    noise, middle = generator.random((200, 16, 16, 1)), np.pad(np.ones((10, 10)), 3)[..., None]
    bright = (LABELS == POSITIVE)[:, None, None, None]
    return {
        "strokes": 255 * middle * (noise > 0.5),
        "dark strokes": 255 - 255 * middle * (noise > 0.5),
        "aligned": 255 * middle * (0.3 + 0.7 * noise),
        "tiny": (255 * middle * (0.3 + 0.7 * noise))[:, ::2, ::2],
        "on white": 255 - np.pad(np.ones((6, 6)), 5)[..., None] * (60 + 150 * noise),
        "photos": 150 * noise + 100 * bright,
    }[kind].astype("uint8")


def resolved(features, **settings):
    store = FeatureStore(layout_of(features), 200, 1)
    store.append(features)
    return resolve(make_config(settings), store, make_folds(LABELS, False, 1, 0), blends=False)


@pytest.mark.parametrize(
    ("kind", "augmentation", "network"),
    [
        ("strokes", "bend", "strokes"),
        ("dark strokes", "bend", "strokes"),
        ("aligned", "shift", "edges_dense"),
        ("on white", "shift", "edges_dense"),
        ("tiny", "warp", "shallow"),
        ("photos", "photo", "contrastive"),
    ],
)
def test_each_kind_of_image_gets_its_recipe(kind, augmentation, network):
    config = resolved({"pixels": images(kind)})
    assert (config.augmentation, config.network) == (augmentation, network)


def test_a_network_that_the_user_names_keeps_its_optimizer():
    config = resolved({"pixels": images("photos")}, network="compact")
    assert (config.optimizer, config.mixup) == ("adamw", 0)


@pytest.mark.parametrize("settings", [{"mixup": 0.5}, {"search": {"space": {"mixup": [0.5]}}}])
def test_mixup_without_pixels_is_refused(settings):
    with pytest.raises(PUbNError, match="mixup is for images"):
        resolved({"vector": np.zeros((200, 3), "float32")}, **settings)
