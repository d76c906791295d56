"""Features of numbers and dates: standard scores, ranks, and flags for missing values.

Dates are parsed inside the graph, so that a served model reads them as text. Each becomes
`FEATURES_PER_DATE` numbers, which are then treated like any others.
"""

import math
from typing import Self

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from keras_pubn.data import notation
from keras_pubn.data.schema import Column
from keras_pubn.data.store import Origin
from keras_pubn.models.features.base import Fitted

_KNOTS = 64
_TAIL = 0.002  # the share of the values at either end that count as outliers
# Beyond this many columns, values are rarely a table's and ranks would cost much memory.
_MAX_RANKED_COLUMNS = 500

FEATURES_PER_DATE = 7
_DATE = notation.YEAR_FIRST_DATE + notation.TIME
# The groups of `_DATE` as nine fields. The zeros turn an absent field into a number.
_FIELDS = " ".join(rf"0\{number}" for number in range(1, 10))
_MINUTES_A_DAY = 24 * 60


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


def parse_dates(text: tf.Tensor, column: Column, in_utc: bool) -> tf.Tensor:
    """Read dates, with or without a time of day.

    Args:
        text: strings in small letters, of shape [rows].
        column: has the order of day and month, and the century of two-digit years.
        in_utc: whether to apply time zones. Models of schema version 1 read the wall clock.

    Returns:
        [rows, 3]: days since 1970, days since 1 March, and hours. NaN for what is no date.
    """
    text = _year_first(text, column)
    valid = tf.strings.regex_full_match(text, _DATE)
    text = tf.strings.regex_replace(tf.where(valid, text, "1970-1-1"), _DATE, _FIELDS)
    fields = tf.reshape(tf.raw_ops.StringSplitV2(input=text, sep=" ").values, [-1, 9])
    half_of_day, zone_sign = fields[:, 5], fields[:, 6]
    numbers = tf.strings.to_number(tf.gather(fields, [0, 1, 2, 3, 4, 7, 8], axis=1))
    year, month, day, hour, minute, zone_hours, zone_minutes = tf.unstack(numbers, axis=1)
    hour = tf.where(half_of_day == "0", hour, hour % 12 + tf.where(half_of_day == "0pm", 12.0, 0.0))
    days, day_of_year = _count_days(year, month, day)
    valid &= (year >= 1000) & (month >= 1) & (month <= 12) & (hour < 24) & (minute < 60)
    valid &= (day >= 1) & (days < _count_days(year, month + 1, 1.0)[0])
    if in_utc:
        zone = tf.where(zone_sign == "0-", -1.0, 1.0) * (60 * zone_hours + zone_minutes)
        minutes = 60 * hour + minute - zone
        days += minutes // _MINUTES_A_DAY
        hour, minute = minutes % _MINUTES_A_DAY // 60, minutes % 60
        this_year, last_year = (days - _count_days(y, 3.0, 1.0)[0] for y in (year, year - 1))
        day_of_year = tf.where(this_year >= 0, this_year, last_year)
    return tf.where(valid[:, None], tf.stack([days, day_of_year, hour + minute / 60], 1), math.nan)


def date_features(parsed: tf.Tensor) -> tf.Tensor:
    """Return the days since 1970, and a sine and a cosine for the year, the week and the day."""
    days, day_of_year, hours = tf.unstack(parsed, axis=1)
    turns = (day_of_year / 365.25, days % 7 / 7, hours / 24)
    waves = [wave(2 * math.pi * turn) for turn in turns for wave in (tf.sin, tf.cos)]
    return tf.stack([days, *waves], axis=1)


def _count_days(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Count the days since 1970, and since March: years that start then end in the leap day."""
    year, month = year - tf.cast(month < 3, "float32"), (month + 9) % 12
    day_of_year = (153 * month + 2) // 5 + day - 1
    days = 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719_468
    return days, day_of_year


def _year_first(text: tf.Tensor, column: Column) -> tf.Tensor:
    """Rewrite 2024-03, 20240317 and dates in the training file's order as 2024-03-17."""
    replace = tf.strings.regex_replace
    text = replace(text, r"^(\d{4})[/-](\d\d?)$", r"\1-\2-1")
    text = replace(text, r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3")
    if not column.date_order:
        return text
    order = {"dmy": r"y\3-\2-\1", "mdy": r"y\3-\1-\2", "ymd": r"y\1-\2-\3"}[column.date_order]
    text = replace(text, notation.NUMERIC_DATE, order)
    if column.date_order != "ymd":  # No month lies past 12, so such a date has the other order.
        text = replace(text, r"^y(\d+)-(1[3-9]|[23]\d)-(\d+)", r"y\1-\3-\2")
    century, last = divmod(column.latest_year, 100)
    recent = "|".join(f"{year:02d}" for year in range(last + 1))
    text = replace(text, rf"^y({recent})-", rf"{century}\1-")
    return replace(replace(text, r"^y(\d\d)-", rf"{century - 1}\1-"), "^y", "")
