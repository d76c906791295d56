"""Marks of the labeling are named, and honest signs of positives are not."""

import numpy as np
import pytest

from keras_pubn.data.leaks import find_leaks
from keras_pubn.data.schema import Column
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED

RANDOM = np.random.default_rng(0)
SIZE = 2000
TRUTH, LUCK, COIN = RANDOM.random(SIZE) < 0.25, RANDOM.random(SIZE), RANDOM.random(SIZE)
NUMBERS = RANDOM.normal(size=SIZE)
NOTES = np.array([f"call {n % 97} on day {n % 29}" for n in range(SIZE)], object)


def roles_with(labeled_share):
    others = np.where(~TRUTH & (LUCK < 0.1), NEGATIVE, UNLABELED)
    return np.where(TRUTH & (labeled_share > LUCK), POSITIVE, others)


ROLES = roles_with(0.35)
KNOWN, LABELED = ROLES == POSITIVE, ROLES != UNLABELED


def leaks(kind, values, roles=ROLES):
    values = values.astype("float32" if kind == "number" else object)
    found = find_leaks({"my col": values}, [Column(name="my col", type=kind)], roles)
    return [finding.message for finding in found]


@pytest.mark.parametrize(
    "kind, values, named",
    [
        ("number", np.where(KNOWN & (COIN < 0.9), NUMBERS, np.nan), "is filled"),
        ("number", np.where(KNOWN & (COIN < 0.5) | (COIN > 0.995), NUMBERS, np.nan), "is filled"),
        ("number", np.where(KNOWN & (COIN < 0.5), np.nan, NUMBERS), "is empty"),
        ("number", np.where(KNOWN & (COIN < 0.4), -999, NUMBERS), "is -999"),
        ("number", np.where(LABELED, NUMBERS, 0), "is other than 0"),
        ("number", NUMBERS + 10 * KNOWN, "is between"),
        ("date", np.where(LABELED & (COIN < 0.5), "2024-01-31 00:00", ""), "is filled"),
        ("category", np.where(KNOWN & (COIN < 0.3), "Won", np.where(COIN < 0.6, "a", "b")), "Won"),
        ("category", np.where(LABELED & (COIN < 0.6) | (COIN > 0.98), "seen", "new"), "'seen'"),
        ("text", NOTES + np.where(KNOWN & (COIN < 0.5), " (Geprüft)", ""), "word 'geprüft'"),
    ],
)
def test_a_leak_is_named_with_a_mend_to_paste(kind, values, named):
    (message,) = leaks(kind, values)
    assert named in message and message.endswith("--ignore 'my col'")


@pytest.mark.parametrize("labeled_share", [0.35, 0.8, 0.9])
def test_a_perfect_sign_that_blank_positives_share_is_honest(labeled_share):
    roles = roles_with(labeled_share)
    assert not leaks("category", np.where(TRUTH, "foul", "none"), roles)
    assert not leaks("number", NUMBERS + 10 * TRUTH, roles)
    assert not leaks("text", NOTES + np.where(TRUTH & (COIN < 0.6), " prize", ""), roles)


def test_a_kind_of_negative_that_is_all_labeled_is_honest():
    assert not leaks("category", np.where(ROLES == NEGATIVE, "abroad", "home"))


def test_many_positives_beside_a_small_unlabeled_sample_are_honest():
    roles = np.repeat([POSITIVE, UNLABELED], [1500, 500])
    assert not leaks("category", np.where(np.arange(SIZE) < 1525, "foul", "none"), roles)
