"""Dates, parsed inside the graph so that a served model reads them as text."""

import math

import tensorflow as tf

from keras_pubn.data import notation
from keras_pubn.data.schema import Column

FEATURES_PER_DATE = 7
_DATE = notation.YEAR_FIRST_DATE + notation.TIME
# The groups of `_DATE` as nine fields. The zeros turn an absent field into a number.
_FIELDS = " ".join(rf"0\{number}" for number in range(1, 10))
_MINUTES_A_DAY = 24 * 60


def parse(text: tf.Tensor, column: Column, in_utc: bool) -> tf.Tensor:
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


def features(parsed: tf.Tensor) -> tf.Tensor:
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
