"""Our layers against stock ones, and against their formulas."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from keras_pubn.models.neural.layers import PooledConvolutions, ViewContrast


@pytest.mark.parametrize("shape", [(7, 28, 28, 1), (1, 19, 23, 3)])
def test_pooled_convolutions_match_stock_layers_and_their_gradients(shape):
    images = np.random.default_rng(0).normal(size=shape).astype("float32")
    images[:, :9] = 1  # A flat background makes ties in the pooling.
    fast, stock = PooledConvolutions([5, 10]), keras.Sequential([keras.Input(shape[1:])])
    for filters in (5, 10):
        stock.add(keras.layers.Conv2D(filters, 5, activation="relu"))
        stock.add(keras.layers.MaxPooling2D())
    assert fast(images).shape == fast.compute_output_shape(shape)
    stock.set_weights(fast.get_weights())

    def outputs_and_gradients(layer):
        with tf.GradientTape() as tape:
            outputs = layer(images)
            loss = tf.reduce_sum(outputs**2)
        return [outputs, *tape.gradient(loss, layer.trainable_weights)]

    for ours, theirs in zip(*map(outputs_and_gradients, (fast, stock)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_the_contrastive_loss_is_simclrs_and_counts_only_for_paired_rows():
    embeddings, layer = np.random.default_rng(0).normal(size=(6, 5)).astype("f"), ViewContrast()
    np.testing.assert_array_equal(layer(embeddings, training=True), embeddings)
    assert sum(layer.losses) == 0
    layer.paired = True
    layer(embeddings, training=True)
    points = layer.projection(layer.hidden(embeddings)).numpy()
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    similarity = np.where(np.eye(6), -np.inf, points @ points.T / 0.2)
    expected = -log_softmax(similarity, axis=1)[range(6), [1, 0, 3, 2, 5, 4]].mean()
    assert float(sum(layer.losses)) == pytest.approx(0.3 * expected, rel=1e-5)
