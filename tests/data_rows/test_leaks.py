"""Marks of the labeling are named, and honest signs of positives are not."""

import numpy as np
import pytest

from keras_pubn.data.leaks import without_leaks
from keras_pubn.data.schema import Column, Schema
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


def read(kind, values, roles=ROLES, typed=()):
    """Beside an honest column."""
    inputs = {"my col": values.astype("float32" if kind == "number" else object), "other": NUMBERS}
    columns = [Column(name="my col", type=kind), Column(name="other", type="number")]
    schema, found = without_leaks(Schema(kind="table", columns=columns), inputs, roles, typed)
    return [column.name for column in schema.columns], found


def leaks(*column):
    return read(*column)[1]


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
    ],
)
def test_a_leak_is_left_out_unless_it_is_asked_for(kind, values, named):
    columns, (note,) = read(kind, values)
    assert columns == ["other"] and not note.is_warning
    assert named in note.message and note.message.endswith(f"--type 'my col={kind}'")
    columns, (warning,) = read(kind, values, typed=["My Col"])
    assert columns == ["my col", "other"] and warning.code == "label_leak"


@pytest.mark.parametrize(
    "kind, values, named",
    [
        ("text", NOTES + np.where(KNOWN & (COIN < 0.5), " (Geprüft)", ""), "word 'geprüft'"),
        ("category", np.where(KNOWN | TRUTH & (COIN < 0.01), "foul", "none"), "'foul'"),
    ],
)
def test_a_column_that_may_be_needed_stays_with_a_mend_to_paste(kind, values, named):
    columns, (warning,) = read(kind, values)
    assert "my col" in columns and warning.is_warning
    assert named in warning.message and warning.message.endswith("--ignore 'my col'")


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
