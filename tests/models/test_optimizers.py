"""Our optimizers against Keras's, and against what they are meant to do."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_pubn.config import NetworkConfig
from keras_pubn.models.neural.optimizers import FusedAMSGrad, Muon, make_optimizer


def after(optimizer, gradients):
    weight = keras.Variable(np.zeros(gradients[0].shape, "float32"))
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient, "float32")], [weight])
    return weight.numpy()


def test_fused_amsgrad_takes_the_steps_of_keras():
    # Shrinking gradients are where AMSGrad and Adam part.
    gradients = np.random.default_rng(0).normal(size=(8, 3, 2)) / 10 ** np.arange(8)[:, None, None]
    options = {"amsgrad": True, "epsilon": 1e-8, "beta_2": 0.5}
    ours, theirs = (after(k(**options), gradients) for k in (FusedAMSGrad, keras.optimizers.Adam))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_muon_steps_about_as_far_in_a_kernels_weak_directions_as_in_its_strong_ones():
    gradient = np.random.default_rng(0).normal(size=(3, 3, 2, 4)) * [20, 5, 2, 1]
    step = after(Muon(weight_decay=0.0), [gradient])
    lengths = np.linalg.svd(step.reshape(-1, 4), compute_uv=False)
    assert lengths.max() < 2 * lengths.min()
    assert (step * gradient).sum() < 0


def test_muon_leaves_biases_to_adam():
    gradients = np.random.default_rng(0).normal(size=(3, 5))
    np.testing.assert_allclose(after(Muon(), gradients), after(keras.optimizers.AdamW(), gradients))


@pytest.mark.parametrize("name", ["adamw", "amsgrad", "muon"])
def test_each_optimizer_compiles_with_xla(name):
    weight = keras.Variable(tf.zeros((3, 2)))
    optimizer = make_optimizer(NetworkConfig(optimizer=name), xla=True)
    optimizer.build([weight])
    tf.function(lambda: optimizer.apply([tf.ones((3, 2))], [weight]), jit_compile=True)()
    assert (weight.numpy() < 0).all()
