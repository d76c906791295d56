"""Trees and linear models as arrays and stock TensorFlow ops, for the saved model."""

import keras
import tensorflow as tf

from keras_pubn.features.base import Fitted, Tensors

# Keeps the logit of a forest's vote finite.
SMOOTHING = 0.02
_STEPS_BETWEEN_SWEEPS = 4


@keras.saving.register_keras_serializable("keras_pubn")
class Linear(Fitted):
    def call(self, features: Tensors) -> tf.Tensor:
        parts = [features["vector"] * self.array("of_vector")]
        if "terms" in features:
            parts.append(tf.gather(self.array("of_terms"), features["terms"]) * features["weights"])
        if "levels" in features:
            parts.append(tf.gather(self.array("of_levels"), features["levels"]))
        return tf.add_n([tf.reduce_sum(part, axis=1) for part in parts]) + self.array("intercept")


@keras.saving.register_keras_serializable("keras_pubn")
class Trees(Fitted):
    """All trees' nodes in one list. Node n leads to `children[2n]` or `children[2n + 1]`, and a
    leaf leads to itself."""

    def call(self, features: Tensors) -> tf.Tensor:
        x = tf.gather(features["vector"], self.array("columns"), axis=1)
        if "levels" in features:
            rates = tf.gather(self.array("level_rates"), features["levels"])
            x = tf.concat([x, tf.reshape(rates, [-1, rates.shape[1] * rates.shape[2]])], 1)
        total = self._walk(x)
        vote = tf.math.log((total + SMOOTHING) / (1 - total + SMOOTHING))
        return tf.where(self.array("averaged") > 0, vote, total)

    def _walk(self, x: tf.Tensor) -> tf.Tensor:
        """For each row, the sum of the leaves that it reaches. One walker goes down each tree."""
        column, children, roots = (
            tf.cast(self.array(name), "int32") for name in ("column", "children", "roots")
        )
        threshold, count, width = self.array("threshold"), tf.shape(x)[0], x.shape[1]
        cells, is_leaf = tf.reshape(x, [-1]), children[::2] == children[1::2]
        leaf_values = tf.where(is_leaf, self.array("value"), 0.0)

        def descend(rows: tf.Tensor, nodes: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, ...]:
            starts = rows * width
            for _ in range(_STEPS_BETWEEN_SWEEPS):
                values = tf.gather(cells, starts + tf.gather(column, nodes))
                right = tf.cast(values > tf.gather(threshold, nodes), "int32")
                nodes = tf.gather(children, nodes + nodes + right)
            # Most walks end long before the deepest does, so those that have ended are swept out.
            total += tf.math.unsorted_segment_sum(tf.gather(leaf_values, nodes), rows, count)
            going = tf.reshape(tf.where(~tf.gather(is_leaf, nodes)), [-1])
            return tf.gather(rows, going), tf.gather(nodes, going), total

        rows = tf.reshape(tf.tile(tf.range(count)[None], [tf.size(roots), 1]), [-1])
        nodes = tf.reshape(tf.tile(roots[:, None], [1, count]), [-1])
        return tf.while_loop(
            lambda rows, *_: tf.size(rows) > 0,
            descend,
            (rows, nodes, tf.zeros([count])),
            shape_invariants=(tf.TensorShape([None]),) * 3,
        )[2]
