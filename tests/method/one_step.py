"""One real `train_step` on given logits."""

import keras
import numpy as np
import tensorflow as tf

from keras_pubn import PUbNModel


def step_on(risk, logits, group, sigma=None, progress=0.0):
    """The logs and the gradient in each logit, from a network whose weights are the logits."""
    network = keras.Sequential([keras.Input((len(logits),)), keras.layers.Dense(1, use_bias=False)])
    network.set_weights([np.float32(logits)[:, None]])
    model = PUbNModel(network, risk)
    model.compile(keras.optimizers.SGD(1.0))
    model.planned_steps.assign(100)
    model.optimizer.iterations.assign(int(100 * progress))
    targets = {"group": tf.constant(group, "int32")}
    if sigma is not None:
        targets["sigma"] = tf.constant(sigma, "float32")
    logs = model.train_step((tf.eye(len(logits)), targets))
    return logs, np.float32(logits) - network.get_weights()[0].ravel()
