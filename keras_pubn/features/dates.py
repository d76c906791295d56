"""Dates, parsed inside the graph so that a served model reads them as text."""

import math

import tensorflow as tf

from keras_pubn.data import notation
from keras_pubn.data.schema import Column

NUMBERS_PER_DATE = 7


def date_numbers(text: tf.Tensor, column: Column) -> tf.Tensor:
    """Days since 1970, and the places in the year, the week and the day. NaN for a gap."""
    missing = text == ""
    if column.date_order:
        order = r"\3-\1-\2" if column.date_order == "mdy" else r"\3-\2-\1"
        text = tf.strings.regex_replace(text, notation.NUMERIC_DATE, "y" + order)
        text = tf.strings.regex_replace(text, r"^y(\d{4})", r"\1")
        late = rf"^y({notation.LAST_SHORT_YEAR + 1}|[7-9]\d)"
        text = tf.strings.regex_replace(tf.strings.regex_replace(text, late, r"19\1"), "^y", "20")
    text = tf.where(missing, "1970-1-1", text)
    pattern = notation.YEAR_FIRST_DATE + notation.TIME

    def field(number: int) -> tf.Tensor:
        return tf.strings.regex_replace(text, pattern, rf"0\{number}")

    def check(valid: tf.Tensor) -> tf.Operation:
        message = f"Column {column.name!r} needs dates as YYYY-MM-DD or YYYY-MM-DD HH:MM, not:"
        return tf.Assert(tf.reduce_all(valid), [message, tf.boolean_mask(text, ~valid)])

    with tf.control_dependencies([check(tf.strings.regex_full_match(text, pattern))]):
        year, month, day, hour, minute = (tf.strings.to_number(field(n)) for n in range(1, 6))
    hour = tf.where(field(6) == "0", hour, hour % 12 + tf.where(field(6) == "0pm", 12.0, 0.0))
    with tf.control_dependencies([check((month <= 12) & (day <= 31))]):
        # Years that start in March put the leap day last.
        year, month = year - tf.cast(month < 3, "float32"), (month + 9) % 12
    day_of_year = (153 * month + 2) // 5 + day - 1
    days = 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719_468
    turns = (day_of_year / 365.25, days % 7 / 7, (hour + minute / 60) / 24)
    waves = [wave(2 * math.pi * turn) for turn in turns for wave in (tf.sin, tf.cos)]
    return tf.where(missing[:, None], math.nan, tf.stack([days, *waves], axis=1))
