"""The fast convolutions against the stock ones."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_pubn.models.neural.layers import PooledConvolutions


@pytest.mark.parametrize("shape", [(7, 28, 28, 1), (1, 19, 23, 3)])
def test_pooled_convolutions_match_stock_layers_and_their_gradients(shape):
    images = np.random.default_rng(0).normal(size=shape).astype("float32")
    images[:, :9] = 1  # A flat background makes ties in the pooling.
    fast, stock = PooledConvolutions([5, 10]), keras.Sequential([keras.Input(shape[1:])])
    for filters in (5, 10):
        stock.add(keras.layers.Conv2D(filters, 5, activation="relu"))
        stock.add(keras.layers.MaxPooling2D())
    fast(images)
    stock.set_weights(fast.get_weights())

    def outputs_and_gradients(layer):
        with tf.GradientTape() as tape:
            outputs = layer(images)
            loss = tf.reduce_sum(outputs**2)
        return [outputs, *tape.gradient(loss, layer.trainable_weights)]

    for ours, theirs in zip(*map(outputs_and_gradients, (fast, stock)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
