"""Telling a code that carries the label from an ordinary column."""

import numpy as np
import pytest

from keras_pubn.training.related import repeated_code


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("digits", [1, 2, 4])
def test_measures_and_noise_are_no_codes(rows, digits):
    generator = np.random.default_rng(0)
    for _ in range(10):
        is_positive = generator.random(rows) < 0.12
        columns = {
            "measure": generator.normal(3 * is_positive, 2).round(digits),
            "noise": generator.integers(rows // 2, size=rows),
        }
        assert repeated_code(columns, is_positive) is None


def test_a_code_is_found_among_them():
    generator = np.random.default_rng(0)
    customer = generator.integers(500, size=2000)
    is_positive = (generator.random(500) < 0.3)[customer] & (generator.random(2000) < 0.5)
    columns = {"measure": generator.normal(is_positive).round(2), "customer": customer}
    assert repeated_code(columns, is_positive) == "customer"


def test_an_amount_that_is_mostly_zero_is_no_code():
    generator = np.random.default_rng(0)
    amounts = generator.lognormal(size=3000) * (generator.random(3000) < 0.25)
    is_positive = generator.random(3000) < np.where(amounts > 0, 0.3, 0.02)
    assert repeated_code({"amount": amounts}, is_positive) is None
