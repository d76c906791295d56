"""The optimizers that a config can name."""

from typing import Any

import keras
import tensorflow as tf

from keras_pubn.config import NetworkConfig

# Muon's step has a length of about 1 in every direction, and Adam's in every weight.
_MUON_GAIN = 15.0
_MUON_MOMENTUM = 0.9
# Jordan's quintic (2024), which moves every singular value towards 1.
_QUINTIC = (3.4445, -4.775, 2.0315)


def make_optimizer(config: NetworkConfig, xla: bool) -> keras.Optimizer:
    if config.optimizer == "amsgrad":  # Its weight decay is part of the loss.
        adam = keras.optimizers.Adam if xla else FusedAMSGrad  # XLA lacks the fused op.
        return adam(amsgrad=True, epsilon=1e-8)
    kind = Muon if config.optimizer == "muon" else keras.optimizers.AdamW
    return kind(weight_decay=config.weight_decay)


class FusedAMSGrad(keras.optimizers.Adam):
    """Keras's update as one op for each weight in place of twenty, which a tiny network feels."""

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
    """Orthogonalised momentum for the kernels of hidden layers, and AdamW for all else.

    Keras's own Muon leaves convolutions to AdamW, and they are what gains from it.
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
