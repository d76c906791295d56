"""The networks, batches and arguments that `PUbNModel` refuses.

Each is a habit from supervised Keras that would otherwise train a wrong model without an error.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.errors import PUbNError
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.method import global_batch
from keras_pubn.method.losses import flat
from keras_pubn.method.risks import Risk

_NOT_PAIRS = "PUbNModel trains on batches from keras_pubn.interleave, not on (x, y)."
_NO_WEIGHTS = "The risk weighs the rows, by π and ρ. To flag more or fewer, move the threshold."
_REFUSED = {
    "y": _NOT_PAIRS,
    "loss": "The risk takes its place. For the sigmoid loss, use Risk(..., loss='sigmoid').",
    "loss_weights": _NO_WEIGHTS,
    "class_weight": _NO_WEIGHTS,
    "sample_weight": _NO_WEIGHTS,
    "validation_split": "Each group needs its own split. Pass validation_data=interleave(..., "
    "training=False), or let keras_pubn.fit_network hold rows out.",
}
# TensorFlow's operations that give no negative value, and those that keep it so.
_NEVER_NEGATIVE = {"Sigmoid", "Softmax", "Relu", "Relu6", "Softplus", "Exp"}
_KEEPING_SIGN = {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Mean"}


def refuse_arguments(call: str, arguments: dict[str, Any]) -> None:
    """Refuse the arguments of `compile` and `fit` whose place the risk takes."""
    for name, reason in _REFUSED.items():
        value = arguments.get(name)
        if value is not None and not (name == "validation_split" and value == 0):
            raise PUbNError(f"{call} takes no {name}. {reason}")


def refuse_own_training(network: keras.Layer) -> None:
    """Refuse a network whose own `train_step` or `compute_loss` would be ignored."""
    for name in ("train_step", "compute_loss"):
        stock = getattr(keras.Model, name)
        if isinstance(network, keras.Model) and getattr(type(network), name) is not stock:
            raise PUbNError(
                f"The network has its own {name}, which would never run: the risk takes its "
                "place. Add further terms with add_loss in call. To train without it, pass "
                "keras.Sequential([network])."
            )


def require_logits(outputs: tf.Tensor) -> None:
    """Refuse several outputs for a row, or one that cannot be negative, such as a probability."""
    if outputs.shape[1:].num_elements() not in (1, None) or _is_never_negative(outputs):
        raise PUbNError(
            "The network must return one logit for each row: end it with Dense(1) and no "
            f"activation. Its output has the shape {outputs.shape}."
        )


def _is_never_negative(outputs: tf.Tensor) -> bool:
    """Look for the two signs of a probability that Keras's own cross-entropy goes by."""
    if not tf.is_symbolic_tensor(outputs):
        return hasattr(outputs, "_keras_logits")
    while outputs.op.type in _KEEPING_SIGN:
        outputs = outputs.op.inputs[0]
    return outputs.op.type in _NEVER_NEGATIVE


def has_groups(targets: Any) -> bool:
    """Whether these are the targets of a batch from `interleave`, and not true labels."""
    return isinstance(targets, dict) and "group" in targets


def training_batch(data: Any, risk: Risk) -> tuple[Any, dict[str, tf.Tensor]]:
    """Return a batch's inputs and targets, if `risk` can train on it."""
    inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
    refuse_arguments("fit", {"sample_weight": weights})
    if not has_groups(targets):
        raise PUbNError(_NOT_PAIRS)
    if risk.name == "pubn" and "sigma" not in targets:
        raise PUbNError("The 'pubn' risk needs σ̂: pass sigma= to keras_pubn.interleave.")
    return inputs, targets


def require_negatives(table: tf.Tensor, group: tf.Tensor) -> None:
    """Fail in the graph if the risk's table has a term in bN, and the batch no row of it."""
    count = global_batch.total(tf.reduce_sum(tf.cast(tf.equal(group, NEGATIVE), "float32")))
    message = "The risk needs negatives, and the batch has none: pass them, or set rho=0."
    tf.Assert(tf.reduce_all(table[NEGATIVE] == 0) | (count > 0), [message])


def require_true_labels(labels: Any) -> None:
    """Fail unless every label is 0 or 1. A −1 for "unlabeled" would count as a class."""
    if labels is None:
        raise PUbNError("evaluate needs true labels, or batches from keras_pubn.interleave.")
    message = "True labels are 1 or 0. Unlabeled rows go through keras_pubn.interleave."
    tf.Assert(tf.reduce_all((flat(labels) == 0) | (flat(labels) == 1)), [message])


def require_whole_validation(counts: np.ndarray) -> None:
    """Refuse a validation that lacks P or U, given how many rows of each group it has seen."""
    if counts.any() and not (counts[POSITIVE] and counts[UNLABELED]):
        raise PUbNError(
            "The validation ended before it had seen both positive and unlabeled rows, which "
            "come one group after the other. Leave out validation_steps and steps."
        )
