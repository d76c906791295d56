"""Trees and linear models as arrays and stock TensorFlow ops, for the saved model."""

import keras
import tensorflow as tf

from keras_pubn.models.features.base import Fitted, Tensors
from keras_pubn.models.trees import SMOOTHING

_STEPS = 4  # down the trees, before the walks that have ended are set aside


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
        places = (tf.cast(self.array(name), "int32") for name in ("column", "children", "roots"))
        total = _walk(x, *places, self.array("threshold"), self.array("value"))
        vote = tf.math.log((total + SMOOTHING) / (1 - total + SMOOTHING))
        return tf.where(self.array("averaged") > 0, vote, total)


@tf.function(
    input_signature=[tf.TensorSpec([None, None])]
    + [tf.TensorSpec([None], kind) for kind in ["int32"] * 3 + ["float32"] * 2],
    autograph=False,
    experimental_attributes={"_noinline": True},
)
def _walk(
    x: tf.Tensor,
    column: tf.Tensor,
    children: tf.Tensor,
    roots: tf.Tensor,
    threshold: tf.Tensor,
    value: tf.Tensor,
) -> tf.Tensor:
    """For each row, the sum of the leaves that it reaches. All layers share this one graph."""
    count, width, by_column = tf.shape(x)[0], tf.shape(x)[1], tf.transpose(x)
    cells, is_inner = tf.reshape(x, [-1]), children[::2] != children[1::2]

    # Looking up one cell is slow, so the first steps try every node on all rows at once.
    level = roots
    tests = []
    for _ in range(_STEPS):
        values = tf.gather(by_column, tf.gather(column, level))
        tests.append(values > tf.gather(threshold, level)[:, None])
        level = tf.gather(children, tf.concat([2 * level, 2 * level + 1], 0))
    reached = level[:, None]
    for goes_right in reversed(tests):
        left, right = tf.split(reached, 2)
        reached = tf.where(goes_right, right, left)
    reached = tf.reshape(reached, [-1])

    def at(table: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(table, places[:, None])  # quicker than `gather` for single cells

    def go_on(reached: tf.Tensor, going: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        nodes = tf.gather_nd(reached, going)
        starts = tf.cast(going[:, 0], "int32") % count * width
        for _ in range(_STEPS):
            right = at(cells, starts + at(column, nodes)) > at(threshold, nodes)
            nodes = at(children, nodes + nodes + tf.cast(right, "int32"))
        still = tf.gather_nd(going, tf.where(at(is_inner, nodes)))
        return tf.tensor_scatter_nd_update(reached, going, nodes), still

    reached, _ = tf.while_loop(
        lambda _, going: tf.size(going) > 0,
        go_on,
        (reached, tf.where(at(is_inner, reached))),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None, 1])),
    )
    leaves = tf.reshape(at(value, reached), [tf.size(roots), count])
    return tf.reduce_sum(leaves, axis=0)
