"""Users' datasets: every row keeps its number and its own σ̂, whatever the pipeline does."""

from functools import reduce

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_pubn import PUbNError, interleave
from keras_pubn.models.neural.own_rows import OwnRows

Dataset = tf.data.Dataset
X = np.arange(60, dtype="float32")[:, None]


def jitter(x):
    return x + tf.random.uniform(tf.shape(x), 0, 0.4)


def generated(change=np.asarray):
    rows = lambda: map(change, np.random.permutation(X))  # noqa: E731
    return Dataset.from_generator(rows, output_signature=tf.TensorSpec([1]))


def generator(elements, shape):
    return Dataset.from_generator(lambda: elements, output_signature=tf.TensorSpec(shape))


def notices(rows):
    return [finding.code for finding in rows.check_augmentation()]


SLICES = Dataset.from_tensor_slices(X)
AUGMENTED = {
    "shuffled first": lambda: SLICES.shuffle(60).map(jitter),
    "shuffled last": lambda: SLICES.map(jitter, tf.data.AUTOTUNE).shuffle(60).prefetch(1),
    "by the batch": lambda: SLICES.shuffle(60).batch(7).map(jitter),
    "unbatched again": lambda: SLICES.shuffle(60).repeat().batch(7).map(jitter).unbatch(),
    "of unknown length": lambda: generated().map(jitter),
    "batches of a generator": lambda: generator(np.split(X, 6), [None, 1]).map(jitter),
    "a remainder dropped": lambda: SLICES.shuffle(60).map(jitter).batch(7, drop_remainder=True),
    "filtered": lambda: SLICES.shuffle(60).filter(lambda x: x[0] >= 0).map(jitter),
}


@pytest.mark.parametrize("kind", AUGMENTED)
def test_rows_keep_their_numbers_while_augmentation_goes_on(kind):
    rows = OwnRows([("positive", X[:5]), ("negative", None), ("unlabeled", AUGMENTED[kind]())])
    assert [len(numbers) for numbers in rows.numbers] == [5, 0, 60]
    numbers, values = next(iter(rows.once(rows.numbers[2])))
    by_number = dict(zip(numbers.numpy(), np.floor(values.numpy().ravel()), strict=True))
    assert sorted(by_number.values()) == list(range(60))
    numbers, values = next(iter(rows.endless(np.arange(5, 25), seed=0).batch(60)))
    assert np.bincount(numbers).tolist() == [0] * 5 + [3] * 20
    assert np.floor(values.numpy().ravel()).tolist() == [by_number[n] for n in numbers.numpy()]
    assert len(np.unique(values)) > 55


@pytest.mark.parametrize("seed", [0, None])
def test_augmentation_that_cannot_be_repeated_is_noticed(seed):
    tf.random.set_seed(seed)
    hidden = [generated(lambda x: x + np.random.rand()), SLICES.batch(6, True).map(jitter)]
    for dataset in hidden:
        rows = OwnRows([("unlabeled", dataset)])
        assert rows.size == 60 and notices(rows) == ["augmentation_frozen"]
        with pytest.raises(PUbNError, match="unlabeled rows are augmented and the positive"):
            notices(OwnRows([("positive", X), ("unlabeled", dataset)]))


def flipped(x):
    return tf.where(tf.random.uniform([]) < 0.5, x, -x)


@pytest.mark.parametrize(
    ("maps", "plain"),
    [
        ([lambda x: x / 60, lambda x: x + tf.random.normal(tf.shape(x), 0, 0.1)], True),
        ([flipped, lambda x: x / 60], True),
        ([lambda x: flipped(x) / 60], False),
        ([lambda x: x / 60 + tf.random.normal(tf.shape(x), 0, 0.01)], False),
    ],
)
def test_rows_are_measured_as_prepared_and_without_augmentation(maps, plain):
    tf.random.set_seed(0)
    rows = OwnRows([("unlabeled", reduce(Dataset.map, maps, SLICES.batch(8)))])
    measured = next(iter(rows.once(np.arange(60))))[1]
    assert np.allclose(measured, X / 60) == plain
    assert notices(rows) == ([] if plain else ["measured_augmented"])
    np.testing.assert_allclose(np.abs(measured), X / 60, atol=0.05)
    numbers, trained_on = next(iter(rows.endless(np.arange(60), 0).batch(200)))
    assert not np.allclose(trained_on, X[numbers] / 60)


def test_batches_of_a_generator_and_lists_of_inputs_are_taken_apart_into_rows():
    padded = generator([X[:n, 0] for n in range(60)], [None]).map(
        lambda row: tf.ensure_shape(tf.pad(row, [[0, 60 - tf.size(row)]]), [60])
    )
    for given in (generator(np.split(X, 6), [None, 1]), padded, [X, X], X.tolist()):
        assert OwnRows([("unlabeled", given)]).size == 60
    with pytest.raises(PUbNError, match="from_generator"):
        interleave(iter(X), X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SLICES.batch(5, drop_remainder=True).batch(4),  # Each row is a window.
        lambda: SLICES.map(lambda x: {"b": x, "a": (x + 1, x + 2)}).batch(7).unbatch().batch(9),
        lambda: Dataset.zip(SLICES.batch(6, True), SLICES.batch(6, True)).map(lambda a, b: a + b),
        lambda: Dataset.choose_from_datasets(
            [SLICES.take(30), SLICES.skip(30)], Dataset.range(2).repeat(30)
        ).batch(7),
        lambda: SLICES.map(lambda x: tf.stack([x, -x])).unbatch().batch(7),  # One row becomes two.
    ],
)
def test_the_rows_are_those_that_the_dataset_yields(make):
    rows = OwnRows([("unlabeled", make())])
    _, read = next(iter(rows.once(np.arange(rows.size))))
    tf.nest.map_structure(np.testing.assert_array_equal, read, next(iter(make().rebatch(128))))


def test_a_map_keeps_the_values_that_it_was_made_with():
    parts = [(name, SLICES.map(lambda x: x + shift)) for name, shift in (("a", 0), ("b", 100))]  # noqa: B023
    rows = OwnRows(parts)
    assert [inputs[0, 0] for _, inputs in rows.once(np.array([0, 60]))] == [0, 100]


@pytest.mark.parametrize("kind", ["shuffled first", "by the batch", "of unknown length"])
@pytest.mark.parametrize("training", [True, False])
def test_a_row_carries_its_own_sigma(kind, training):
    first = keras.Sequential([keras.Input((1,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
    first.set_weights([np.float32([[0.1]]), np.float32([-3])])
    batches = interleave(X, AUGMENTED[kind](), AUGMENTED[kind](), sigma=first, training=training)
    first.set_weights([np.float32([[0]]), np.float32([0])])  # as a warm start would go on to do
    for inputs, targets in [*batches, *batches]:
        np.testing.assert_allclose(targets["sigma"], tf.sigmoid(0.1 * inputs[:, 0] - 3), atol=1e-6)


def test_values_of_sigma_go_only_with_rows_that_keep_their_order():
    sigma = {"positive": X / 60, "unlabeled": X / 60}
    inputs, targets = next(iter(interleave(SLICES, SLICES.filter(lambda _: True), sigma=sigma)))
    np.testing.assert_allclose(targets["sigma"], inputs[:, 0] / 60)
    with pytest.raises(PUbNError, match="unlabeled dataset differs from pass to pass"):
        interleave(SLICES, SLICES.shuffle(60), sigma=sigma)
    with pytest.raises(PUbNError, match="one value for each unlabeled row"):
        interleave(SLICES, SLICES.filter(lambda x: x[0] > 0), sigma=sigma)
