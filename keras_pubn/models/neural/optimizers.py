"""The optimizers and learning-rate schedules that a config can name."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.config import NetworkConfig

# Muon's step has a length of about 1 in every direction, and Adam's in every weight.
_MUON_GAIN = 15.0
_MUON_MOMENTUM = 0.9
# Jordan's quintic (2024), which moves every singular value towards 1.
_QUINTIC = (3.4445, -4.775, 2.0315)


def make_optimizer(config: NetworkConfig, xla: bool) -> keras.Optimizer:
    """Return a new optimizer. The trainer sets its learning rate before each step."""
    if config.optimizer == "amsgrad":  # Its weight decay is part of the loss.
        adam = keras.optimizers.Adam if xla else FusedAMSGrad  # XLA lacks the fused op.
        return adam(amsgrad=True, epsilon=1e-8)
    kind = Muon if config.optimizer == "muon" else keras.optimizers.AdamW
    return kind(weight_decay=config.weight_decay)


def schedule(name: str, epochs: int, steps_per_epoch: int) -> np.ndarray:
    """Return the factor on the learning rate at each [epoch, step]."""
    done = np.arange(epochs * steps_per_epoch).reshape(epochs, -1) / (epochs * steps_per_epoch)
    if name == "cosine":  # after a linear warm-up over 5% of the steps
        return np.minimum(0.01 + done / 0.05, (1 + np.cos(np.pi * done)) / 2)
    if name == "steps":  # as the paper trains on CIFAR-10
        return 0.1 ** np.digitize(done, [0.4, 0.6])
    return np.ones_like(done)


class FusedAMSGrad(keras.optimizers.Adam):
    """AMSGrad (Reddi and others, ICLR 2018) in one op for each weight, where Keras has twenty."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        at, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdamWithAmsgrad(
            var=variable.handle,
            m=self._momentums[at].handle,
            v=self._velocities[at].handle,
            vhat=self._velocity_hats[at].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


class Muon(keras.optimizers.AdamW):
    """Muon (Jordan and others, 2024): orthogonalised momentum for hidden layers' kernels.

    All other weights get AdamW. Keras's own Muon leaves convolutions to AdamW too, and they are
    what gains from it.
    """

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) < 2 or variable.shape[-1] == 1:
            super().update_step(gradient, variable, learning_rate)
            return
        gradient = tf.convert_to_tensor(gradient)
        momentum = self._momentums[self._get_variable_index(variable)]
        updated = _MUON_MOMENTUM * momentum + gradient
        self.assign(momentum, updated)
        step = _orthogonalised(gradient + _MUON_MOMENTUM * updated)
        self.assign_sub(variable, _MUON_GAIN * learning_rate * step)


def _orthogonalised(kernel: tf.Tensor) -> tf.Tensor:
    matrix = tf.reshape(kernel, [-1, kernel.shape[-1]])
    matrix /= tf.norm(matrix) + 1e-7
    a, b, c = _QUINTIC
    for _ in range(3):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return tf.reshape(matrix, kernel.shape)
