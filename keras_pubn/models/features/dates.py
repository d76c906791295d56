"""Dates, parsed inside the graph so that a served model reads them as text."""

import math

import tensorflow as tf

from keras_pubn.data import notation
from keras_pubn.data.schema import Column

NUMBERS_PER_DATE = 7
_DATE = notation.YEAR_FIRST_DATE + notation.TIME
_MINUTES_A_DAY = 24 * 60


def date_numbers(text: tf.Tensor, column: Column, in_utc: bool) -> tf.Tensor:
    """Days since 1970, and the places in the year, the week and the day. NaN if it is no date."""
    text = _year_first(text, column)
    valid = tf.strings.regex_full_match(text, _DATE)
    text = tf.where(valid, text, "1970-1-1")

    def field(number: int) -> tf.Tensor:
        return tf.strings.regex_replace(text, _DATE, rf"0\{number}")

    year, month, day, hour, minute, zone_hours, zone_minutes = (
        tf.strings.to_number(field(number)) for number in (1, 2, 3, 4, 5, 8, 9)
    )
    hour = tf.where(field(6) == "0", hour, hour % 12 + tf.where(field(6) == "0pm", 12.0, 0.0))
    days, day_of_year = _count_days(year, month, day)
    valid &= (year >= 1000) & (month >= 1) & (month <= 12) & (hour < 24) & (minute < 60)
    valid &= (day >= 1) & (days < _count_days(year, month + 1, 1.0)[0])
    if in_utc:
        zone = tf.where(field(7) == "0-", -1.0, 1.0) * (60 * zone_hours + zone_minutes)
        minutes = 60 * hour + minute - zone
        days += minutes // _MINUTES_A_DAY
        hour, minute = minutes % _MINUTES_A_DAY // 60, minutes % 60
        this_year, last_year = (days - _count_days(y, 3.0, 1.0)[0] for y in (year, year - 1))
        day_of_year = tf.where(this_year >= 0, this_year, last_year)
    turns = (day_of_year / 365.25, days % 7 / 7, (hour + minute / 60) / 24)
    waves = [wave(2 * math.pi * turn) for turn in turns for wave in (tf.sin, tf.cos)]
    return tf.where(valid[:, None], tf.stack([days, *waves], axis=1), math.nan)


def _count_days(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Days since 1970, and since March: years that start then put the leap day last."""
    year, month = year - tf.cast(month < 3, "float32"), (month + 9) % 12
    day_of_year = (153 * month + 2) // 5 + day - 1
    days = 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719_468
    return days, day_of_year


def _year_first(text: tf.Tensor, column: Column) -> tf.Tensor:
    """2024-03, 20240317 and dates in the training file's order, as 2024-03-17."""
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
