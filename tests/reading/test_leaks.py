"""Columns that leak the labels are named, and honest signs of positives are not."""

import numpy as np
import pytest

from keras_pubn.data.leaks import without_leaks
from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

RANDOM = np.random.default_rng(0)
SIZE = 2000
TRUTH, LUCK, COIN = RANDOM.random(SIZE) < 0.25, RANDOM.random(SIZE), RANDOM.random(SIZE)
NUMBERS = RANDOM.normal(size=SIZE)
NOTES = np.array([f"call {n % 97} on day {n % 29}" for n in range(SIZE)], object)


def labels_with(labeled_share):
    others = np.where(~TRUTH & (LUCK < 0.1), NEGATIVE, UNLABELED)
    return np.where(TRUTH & (labeled_share > LUCK), POSITIVE, others)


LABELS = labels_with(0.35)
KNOWN, LABELED = LABELS == POSITIVE, LABELS != UNLABELED


def read(kind, values, labels=LABELS, typed=()):
    """Beside an honest column. Returns the inputs that a model gets, and the findings."""
    inputs = {"my col": values.astype("float32" if kind == "number" else object), "other": NUMBERS}
    columns = [Column(name="my col", type=kind), Column(name="other", type="number")]
    schema, batches = Schema(kind="table", columns=columns), [Batch(np.arange(SIZE), inputs)]
    schema, source, found = without_leaks(schema, lambda _: iter(batches), inputs, labels, typed)
    (batch,) = source(None)
    assert list(batch.inputs) == schema.headings
    return batch.inputs, found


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
        ("category", np.where(KNOWN | TRUTH & (COIN < 0.01), "won", "open"), "'won'"),
    ],
)
def test_a_leak_is_left_out_unless_it_is_asked_for(kind, values, named):
    columns, (note,) = read(kind, values)
    assert list(columns) == ["other"] and not note.is_warning
    assert named in note.message and note.message.endswith(f"--type 'my col={kind}'")
    columns, (warning,) = read(kind, values, typed=["My Col"])
    assert list(columns) == ["my col", "other"] and warning.code == "label_leak"


@pytest.mark.parametrize("added", [" (Geprüft)", " " + " ".join(f"w{n}" for n in range(30))])
def test_a_text_loses_only_the_words_that_labeling_added(added):
    texts = NOTES + np.where(KNOWN & (COIN < 0.5), added, "")
    inputs, (note,) = read("text", texts)
    assert inputs["my col"].tolist() == NOTES.tolist() and note.code == "words_dropped"
    inputs, (warning,) = read("text", texts, typed=["my col"])
    assert inputs["my col"].tolist() == texts.tolist()
    assert warning.is_warning and warning.message.endswith("--ignore 'my col'")


@pytest.mark.parametrize("labeled_share", [0.35, 0.8, 0.9])
def test_a_perfect_sign_that_unlabeled_positives_share_is_honest(labeled_share):
    labels = labels_with(labeled_share)
    assert not leaks("category", np.where(TRUTH, "foul", "none"), labels)
    assert not leaks("number", NUMBERS + 10 * TRUTH, labels)
    assert not leaks("text", NOTES + np.where(TRUTH & (COIN < 0.6), " prize", ""), labels)


def test_a_kind_of_negative_that_is_all_labeled_is_honest():
    assert not leaks("category", np.where(LABELS == NEGATIVE, "abroad", "home"))


def test_many_positives_beside_a_small_unlabeled_sample_are_honest():
    labels = np.repeat([POSITIVE, UNLABELED], [1500, 500])
    assert not leaks("category", np.where(np.arange(SIZE) < 1525, "foul", "none"), labels)
