"""Fitted trees and linear models as Keras layers, for the saved model.

They hold plain arrays and use stock TensorFlow ops, so an exported model needs nothing else.
"""

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.models.features.base import Fitted, Tensors, gather

# Saved forests were calibrated with this value, which is also that of `trees.Ensemble.link`.
_SMOOTHING = 0.02
_TOP_LEVELS = 4  # of each tree, in which every node is tested on every row
_STEPS = 4  # further down the trees, before the walks that have ended are set aside


@keras.saving.register_keras_serializable("keras_pubn")
class Linear(Fitted):
    """The logit of a linear model, with a coefficient for each column, term and level."""

    def call(self, features: Tensors) -> tf.Tensor:
        parts = [features["vector"] * self.array("of_vector")]
        if "terms" in features:
            parts.append(gather(self.array("of_terms"), features["terms"]) * features["weights"])
        if "levels" in features:
            parts.append(gather(self.array("of_levels"), features["levels"]))
        return tf.add_n([tf.reduce_sum(part, axis=1) for part in parts]) + self.array("intercept")


@keras.saving.register_keras_serializable("keras_pubn")
class Trees(Fitted):
    """The logit of a forest or of boosted trees.

    The trees read the `columns` of `vector`, and then the `level_rates` of each of `levels`. All
    trees' nodes are in one list, and each tree starts at one of the `roots`. Node n leads to
    `children[2n + 1]` if input `column[n]` is above `threshold[n]`, and else to `children[2n]`. A
    leaf leads to itself. The sum of the leaves' `value` is a share of votes if `averaged` is 1,
    and else the logit.
    """

    def call(self, features: Tensors) -> tf.Tensor:
        # TensorFlow gathers whole rows far quicker than columns, so each input becomes a row.
        x = tf.gather(tf.transpose(features["vector"]), self.array("columns"))
        if "levels" in features:
            rates = tf.gather(self.array("level_rates"), features["levels"])
            rates = tf.reshape(rates, [-1, rates.shape[1] * rates.shape[2]])
            x = tf.concat([x, tf.transpose(rates)], axis=0)
        total = tf.reduce_sum(gather(self.array("value"), self._leaves(x)), axis=0)
        if not self.constant("averaged").item():
            return total
        return tf.math.log((total + _SMOOTHING) / (1 - total + _SMOOTHING))

    def _leaves(self, x: tf.Tensor) -> tf.Tensor:
        """From inputs of shape [columns, rows], find the leaves, of shape [trees, rows]."""
        column, level = (self.constant(name).astype("int32") for name in ("column", "roots"))
        left, right = self.constant("children").astype("int32").reshape(-1, 2).T
        threshold = self.constant("threshold")

        # Looking up single cells is slow, and near the roots it is quicker to test all nodes.
        tests = []
        for _ in range(_TOP_LEVELS):
            tests.append(tf.gather(x, column[level]) > threshold[level, None])
            level = np.concatenate([left[level], right[level]])
        reached = level[:, None]
        for goes_right in reversed(tests):
            if_left, if_right = tf.split(reached, 2)
            reached = tf.where(goes_right, if_right, if_left)
        if (left[level] == right[level]).all():
            return reached
        return _walk(x, reached, np.stack([column, threshold.view("int32"), left, right], axis=1))


def _walk(x: tf.Tensor, start: tf.Tensor, nodes: np.ndarray) -> tf.Tensor:
    """Walk each row down each tree, from the nodes `start` of shape [trees, rows] to the leaves.

    A row of `nodes` has the column, the threshold's bits and the two children, so that a step
    needs only one lookup for the node, and one for the cell.
    """
    table, is_inner = tf.constant(nodes), tf.constant(nodes[:, 2] != nodes[:, 3])
    count, cells = tf.shape(x)[1], tf.reshape(x, [-1])
    all_rows = tf.tile(tf.range(count), [start.shape[0]])

    def descend(reached: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        for _ in range(_STEPS):
            column, threshold, left, right = tf.unstack(tf.transpose(gather(table, reached)))
            goes_right = gather(cells, column * count + rows) > tf.bitcast(threshold, "float32")
            reached = tf.where(goes_right, right, left)
        return reached

    def go_on(reached: tf.Tensor, going: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        further = descend(tf.gather_nd(reached, going), tf.gather_nd(all_rows, going))
        still_going = tf.gather_nd(going, tf.where(gather(is_inner, further)))
        return tf.tensor_scatter_nd_update(reached, going, further), still_going

    reached = descend(tf.reshape(start, [-1]), all_rows)
    reached, _ = tf.while_loop(
        lambda _, going: tf.size(going) > 0,
        go_on,
        (reached, tf.where(gather(is_inner, reached))),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None, 1])),
    )
    return tf.reshape(reached, tf.shape(start))
