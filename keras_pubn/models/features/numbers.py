"""Numeric columns: ranks tame heavy tails, and gaps get a flag."""

from typing import Self

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from keras_pubn.data.store import Origin
from keras_pubn.models.features.base import Fitted

_KNOTS = 64
# Beyond this many columns, values are rarely a table's and ranks would cost much memory.
_MAX_RANKED_COLUMNS = 500


@keras.saving.register_keras_serializable("keras_pubn")
class Numbers(Fitted):
    """Each column as the normal quantile of its rank, and as a clipped standard score."""

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        knots = np.zeros((values.shape[1], _KNOTS), "float32")
        levels = np.zeros_like(knots)
        center, scale = np.zeros(len(knots)), np.ones(len(knots))
        for at, column in enumerate(values.T):
            seen = (
                np.sort(column[np.isfinite(column)]) if np.isfinite(column).any() else np.zeros(1)
            )
            knots[at] = seen[np.linspace(0, len(seen) - 1, _KNOTS).round().astype(int)]
            # Tied values share their mean rank.
            ranks = np.searchsorted(seen, knots[at]) + np.searchsorted(seen, knots[at], "right")
            levels[at] = special.ndtri(np.clip(ranks / 2 / len(seen), 0.002, 0.998))
            tame = seen.astype("float64").clip(*np.quantile(seen, [0.002, 0.998], method="nearest"))
            center[at], scale[at] = tame.mean(), tame.std() or seen.astype("float64").std() or 1
        gapped = np.flatnonzero(np.isnan(values).any(axis=0))
        arrays: dict[str, np.ndarray] = {"center": center, "scale": scale, "gapped": gapped}
        if len(knots) <= _MAX_RANKED_COLUMNS:
            arrays |= {"knots": knots, "levels": levels}
        return cls.holding(arrays)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        missing = tf.math.is_nan(values)
        scores = tf.clip_by_value((values - self.array("center")) / self.array("scale"), -5, 5)
        blocks = [scores, self._ranks(values)] if "knots" in self._names else [scores]
        flags = tf.cast(tf.gather(missing, self.array("gapped"), axis=1), "float32")
        return tf.concat([*(tf.where(missing, 0.0, block) for block in blocks), flags], axis=1)

    def origins(self, columns: list[str]) -> list[Origin]:
        ranked = columns if "knots" in self._names else []
        return [
            *(Origin(name, "score") for name in columns),
            *(Origin(name, "rank") for name in ranked),
            *(Origin(columns[at], "gap") for at in self.array("gapped").numpy()),
        ]

    def _ranks(self, values: tf.Tensor) -> tf.Tensor:
        knots, levels = self.array("knots"), self.array("levels")
        columns = tf.clip_by_value(tf.transpose(values), knots[:, :1], knots[:, -1:])
        upper = tf.clip_by_value(tf.searchsorted(knots, columns), 1, _KNOTS - 1)
        x0, x1, y0, y1 = (
            tf.gather(table, at, batch_dims=1)
            for table in (knots, levels)
            for at in (upper - 1, upper)
        )
        # Halved, so that the widest differences stay within float32.
        along = tf.math.divide_no_nan(columns / 2 - x0 / 2, x1 / 2 - x0 / 2)
        return tf.transpose(y0 + (y1 - y0) * along)
