"""Dates as a served model reads them."""

import datetime

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_pubn.data.schema import Column
from keras_pubn.models.features.numbers import date_features, parse_dates


def numbers(*texts, in_utc=True, **format):
    column = Column(name="d", type="date", **format)
    return date_features(parse_dates(tf.constant(texts), column, in_utc)).numpy()


@pytest.mark.parametrize(
    "odd", ["", "soon", "2024-02-31", "2023-02-29", "2024-13-01", "2024-00-10", "2024-01-01 25:00"]
)
def test_an_odd_date_is_missing_and_spares_its_batch(odd):
    found = numbers(odd, "2024-02-29", "2024-12-31")
    assert np.isnan(found[0]).all()
    assert found[1:, 0].tolist() == [19782, 20088]


@given(
    moment=st.datetimes(datetime.datetime(1900, 1, 2), datetime.datetime(2100, 1, 1)),
    quarters=st.integers(-48, 56),
)
def test_equal_instants_are_equal_in_any_zone(moment, quarters):
    zone = datetime.timezone(datetime.timedelta(minutes=15 * quarters))
    local = moment.replace(tzinfo=datetime.UTC).astimezone(zone)
    found = numbers(local.isoformat().lower(), f"{moment:%Y-%m-%d %H:%M}")
    np.testing.assert_array_equal(found[0], found[1])
    assert found[0, 0] == (moment - datetime.datetime(1970, 1, 1)).days


def test_an_older_model_keeps_reading_the_wall_clock():
    found = numbers("2024-03-01t00:30+02:00", "2024-03-01 00:30", in_utc=False)
    np.testing.assert_array_equal(found[0], found[1])


@pytest.mark.parametrize(
    ("text", "format", "meant"),
    [
        ("03/04/55", {"date_order": "mdy", "latest_year": 2010}, "1955-03-04"),
        ("03/04/55", {"date_order": "dmy"}, "2055-04-03"),
        ("12/25/2024", {"date_order": "dmy"}, "2024-12-25"),
        ("24-03-17", {"date_order": "ymd"}, "2024-03-17"),
        ("2024-03", {}, "2024-03-01"),
        ("20240317", {}, "2024-03-17"),
    ],
)
def test_the_stored_format_is_understood(text, format, meant):
    found = numbers(text, meant, **format)
    assert np.isfinite(found).all() and (found[0] == found[1]).all()
