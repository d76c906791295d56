"""Our layers against stock ones, and against their formulas."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from keras_pubn.models.features.base import traced
from keras_pubn.models.neural.layers import PooledConvolutions, ViewContrast
from keras_pubn.models.trees import TreeLearner
from keras_pubn.models.weights import Weights


@pytest.mark.parametrize(("depth", "rate"), [(None, 0.0), (3, 0.2), (5, 0.2)])
def test_the_layer_of_trees_reaches_the_leaves_that_scikit_learn_does(depth, rate):
    generator = np.random.default_rng(0)
    vector = generator.normal(size=(600, 6)).round(1).astype("float32")
    features = {"vector": vector, "levels": generator.integers(0, 9, (600, 2), "int32")}
    positive = (generator.random(600) < 0.3).astype(float)  # Noise makes for deep trees.
    learner = TreeLearner(np.array([0, 2, 3, 5]), 9, 1.0, count=4, depth=depth, rate=rate)
    members = [learner.fit(features, Weights(positive, 1 - positive), seed) for seed in (0, 1)]
    layer, tensors = members[0].as_layer(members), tf.nest.map_structure(tf.constant, features)
    if not rate:  # A saved forest has the first and the third tree, with twice their votes.
        members = [
            replace(one, trees=one.trees[::2], values=[2 * votes for votes in one.values[::2]])
            for one in members
        ]
    assert depth or min(tree.max_depth for tree in members[0].trees) > 12
    expected = members[0].link(np.mean([member.scores(features) for member in members], axis=0))
    for run in (layer, traced(layer)):
        np.testing.assert_allclose(run(tensors), expected, atol=1e-5)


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
