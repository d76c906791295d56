"""The batches and the validation of the training loop."""

import numpy as np
import pytest
import tensorflow as tf

from keras_pubn.data.store import FeatureStore, layout_of
from keras_pubn.groups import Groups
from keras_pubn.method import losses
from keras_pubn.method.risks import Risk
from keras_pubn.models.neural.augmentation import augmenter, jitter_colors, unchanged
from keras_pubn.models.neural.jobs import Job
from keras_pubn.models.neural.streams import BatchStream


def store_of(**features):
    store = FeatureStore(layout_of(features), len(*features.values()), memory_mb=1)
    store.append(features)
    return store


def job_on(positive, negative, unlabeled):
    rows = Groups(positive, negative, unlabeled).map(np.array)
    return Job("pn", 0, 7, Risk("pn", 0.5), rows, rows)


def test_blocks_end_with_their_epoch_and_replay_from_any_epoch():
    store = store_of(vector=np.arange(1, 401, dtype="float32").reshape(50, 8))
    stream, job = BatchStream(store, augmenter("dropout", 0.5)), job_on([0], [], range(1, 50))

    def blocks(epochs):
        return [block["vector"].numpy() for block, _ in stream.start(job, {0: 2, 2: 3}, epochs, 70)]

    whole = blocks(range(2))
    assert [len(block) for block in whole] == [64, 6, 64, 6]
    np.testing.assert_array_equal(np.concatenate(whole[2:]), np.concatenate(blocks(range(1, 2))))
    assert len(np.unique(whole[0][:, 0], axis=0)) > 40  # one row, dropped anew in each step


@pytest.mark.parametrize(("side", "channels"), [(17, 1), (28, 1), (40, 3)])
def test_bending_moves_a_shape_a_little_and_never_into_another_image(side, channels):
    pixels = np.zeros((200, side, side, channels), "uint8")
    pixels[:, side // 4 : side // 2, side // 2 : -side // 4] = np.arange(1, 201)[
        :, None, None, None
    ]

    def bent(step):
        seed = tf.constant([7, step], "int64")
        return augmenter("bend", 0)({"pixels": tf.constant(pixels)}, seed)["pixels"].numpy()

    first = bent(0)
    np.testing.assert_array_equal(first, bent(0))
    assert (first != bent(1)).any(axis=(1, 2, 3)).all()
    assert [set(image.ravel()) for image in first] == [{0, n} for n in range(1, 201)]
    places = [np.argwhere(images[..., 0])[:, 1:].mean(axis=0) for images in (pixels, first)]
    np.testing.assert_allclose(*places, atol=0.02 * side)


@pytest.mark.parametrize(
    ("criterion", "expected"),
    [
        ("error", 0.3 * (1 - 2 * 0.8) + 0.4),
        ("squared", (0.2**2 + 0.6**2) / 2 - 2 * 0.3 * 0.8 - 2 * 0.2 * 0.1),
        ("own", 0.3 * (1 - 0.8) + 0.7 * 0.1),
    ],
)
def test_the_loop_and_evaluate_validate_alike(criterion, expected):
    chances = Groups(np.float32([0.9, 0.7]), np.float32([0.1]), np.float32([0.2, 0.6]))
    logits, risk = chances.map(lambda p: np.log(p / (1 - p))), Risk("pn", 0.3, 0.2)
    assert losses.validation_risk(logits, risk, criterion) == pytest.approx(expected, abs=1e-6)
    group = tf.constant([0, 0, 1, 2, 2])
    sums = losses.group_sums(losses.criterion_terms(tf.concat(list(logits), 0)), group)
    assert float(losses.selection_risk(sums, risk, criterion)) == pytest.approx(expected, abs=1e-6)


def test_mixup_blends_labels_as_it_blends_pixels_and_replays():
    store = store_of(pixels=np.repeat(np.uint8([200, 0]), 16).reshape(2, 4, 4, 1))
    stream, job = BatchStream(store, unchanged, alpha=0.5), job_on([0], [1], [])
    whole, resumed = (
        list(stream.start(job, {0: 20, 1: 20}, epochs, 5)) for epochs in (range(2), range(1, 2))
    )
    features, targets = whole[1]
    shares, brightness = targets["shares"].numpy(), features["pixels"].numpy().mean(axis=(2, 3, 4))
    np.testing.assert_allclose(brightness, 200 * shares[..., 0], atol=0.51)
    np.testing.assert_allclose(shares.sum(axis=-1), 1, atol=1e-6)
    np.testing.assert_array_equal(shares.argmax(axis=-1), targets["group"])
    assert (shares.max(axis=-1) < 0.9).any()
    np.testing.assert_array_equal(resumed[0][0]["pixels"], features["pixels"])


def test_two_views_of_an_image_are_neighbors_and_differ():
    pixels = np.zeros((20, 16, 16, 1), "uint8")
    pixels[:, 4:12, 4:12] = np.arange(1, 21)[:, None, None, None]
    stream = BatchStream(store_of(pixels=pixels), augmenter("bend", 0), views=2)
    job = job_on(range(10), range(10, 20), [])
    features, targets = next(stream.start(job, {0: 3, 1: 2}, range(1), 1))
    images = features["pixels"][0].numpy()
    rows = images.max(axis=(1, 2, 3)) - 1
    assert rows[::2].tolist() == rows[1::2].tolist() and len(set(rows)) == 5
    assert targets["group"][0].numpy().tolist() == (rows // 10).tolist() == [0] * 6 + [1] * 4
    assert (images[::2] != images[1::2]).any(axis=(1, 2, 3)).all()


def test_color_jitter_changes_hues_and_keeps_the_brightness():
    pixels = np.tile(np.uint8([[150, 120, 90], [70, 70, 70]]), (50, 2, 1, 1))
    changed = jitter_colors(tf.constant(pixels), tf.constant([7, 0], "int64")).numpy()
    assert len(np.unique(changed[:, 0, 0], axis=0)) > 40
    np.testing.assert_array_equal(changed[:, :, 1], pixels[:, :, 1])
    np.testing.assert_allclose(changed.mean(axis=3), pixels.mean(axis=3), atol=0.5)
