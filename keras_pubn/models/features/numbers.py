"""Features of numeric columns: standard scores, ranks, and flags for missing values."""

from typing import Self

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from keras_pubn.data.store import Origin
from keras_pubn.models.features.base import Fitted

_KNOTS = 64
_TAIL = 0.002  # the share of the values at either end that count as outliers
# Beyond this many columns, values are rarely a table's and ranks would cost much memory.
_MAX_RANKED_COLUMNS = 500


@keras.saving.register_keras_serializable("keras_pubn")
class Numbers(Fitted):
    """Gives each column as a clipped standard score, and as the normal quantile of its rank.

    Ranks make heavy tails harmless. They are interpolated between `knots`, the column's quantiles,
    whose normal quantiles are `levels`. A missing value becomes 0, and the columns that had any
    in training (`gapped`) get a flag for it.
    """

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Learn from a matrix of rows by columns, with NaN for a missing value."""
        knots = np.zeros((values.shape[1], _KNOTS), "float32")
        ranks = np.zeros(knots.shape)
        center, scale = np.zeros(len(knots)), np.ones(len(knots))
        for at, column in enumerate(values.T):
            finite = column[np.isfinite(column)]
            seen = np.sort(finite) if len(finite) else np.zeros(1)
            last = len(seen) - 1
            knots[at] = seen[np.linspace(0, last, _KNOTS).round().astype(int)]
            # Tied values share their mean rank.
            ends = np.searchsorted(seen, knots[at]) + np.searchsorted(seen, knots[at], "right")
            ranks[at] = ends / 2 / len(seen)
            seen = seen.astype("float64")
            clipped = seen.clip(seen[round(_TAIL * last)], seen[round((1 - _TAIL) * last)])
            center[at], scale[at] = clipped.mean(), clipped.std() or seen.std() or 1
        levels = special.ndtri(ranks.clip(_TAIL, 1 - _TAIL))
        gapped = np.flatnonzero(np.isnan(values).any(axis=0))
        arrays: dict[str, np.ndarray] = {"center": center, "scale": scale, "gapped": gapped}
        if len(knots) <= _MAX_RANKED_COLUMNS:
            arrays |= {"knots": knots, "levels": levels}
        return cls.holding(arrays)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        missing = tf.math.is_nan(values)
        scores = tf.clip_by_value((values - self.array("center")) / self.array("scale"), -5, 5)
        blocks = [scores, self._ranks(values)] if "knots" in self.arrays else [scores]
        flags = tf.cast(tf.gather(missing, self.array("gapped"), axis=1), "float32")
        return tf.concat([*(tf.where(missing, 0.0, block) for block in blocks), flags], axis=1)

    def origins(self, columns: list[str]) -> list[Origin]:
        """Name the column behind each output, given the names of the input columns."""
        ranked = columns if "knots" in self.arrays else []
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
