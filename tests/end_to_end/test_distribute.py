"""Two replicas on logical CPU devices against one."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from samples import NETWORK, QUICK, pooled, scores_of, write_photos

from keras_pubn import PUbNModel, Risk, interleave
from keras_pubn.models.neural.devices import choose_strategy
from keras_pubn.models.neural.layers import ViewContrast

X, Y, _ = pooled(400)


@pytest.fixture(scope="module")
def strategies():
    return choose_strategy("one"), choose_strategy("mirrored")


# One risk for each criterion. The others differ from these only in their coefficients.
@pytest.mark.parametrize("name", ["sigma", "pubn"])
def test_stock_fit_gives_the_same_weights_on_uneven_splits(strategies, name):
    groups = {"positive": X[Y == 1], "negative": X[Y == 0], "unlabeled": X}
    sigma = {group: tf.sigmoid(rows[:, 1]) for group, rows in groups.items()}
    sizes = {"positive": 5, "negative": 3, "unlabeled": 93}
    outcomes = []
    for strategy in strategies:
        keras.utils.set_random_seed(0)
        with strategy.scope():
            hidden = keras.layers.Dense(8, "tanh", kernel_regularizer="l2")
            norm = keras.layers.BatchNormalization(synchronized=True)
            network = keras.Sequential([keras.Input((2,)), hidden, norm, keras.layers.Dense(1)])
            model = PUbNModel(network, Risk(name, 0.3, 0.3), l2=0.01)
            model.compile(keras.optimizers.SGD(0.1))
        validation = interleave(**groups, sigma=sigma, batch_sizes=sizes, training=False)
        batches = interleave(**groups, sigma=sigma, batch_sizes=sizes)
        logs = model.fit(batches, validation_data=validation, verbose=0, shuffle=False).history
        outcomes.append([*network.get_weights(), *logs.values()])
    for one, two in zip(*outcomes, strict=True):
        np.testing.assert_allclose(one, two, atol=1e-5)


@pytest.mark.parametrize("name", ["nnpnu", "sigma"])
@pytest.mark.parametrize("other_u", [-0.5, 9.0])
def test_the_global_batch_decides_a_reversal(strategies, name, other_u):
    halves = [np.float32([[6], [-3], [-6]]), np.float32([[-1], [-3], [other_u]])]

    def step(strategy, parts):
        with strategy.scope():
            layer = keras.layers.Dense(1, kernel_initializer="ones")
            model = PUbNModel(keras.Sequential([keras.Input((1,)), layer]), Risk(name, 0.4, 0.2))
            model.compile(keras.optimizers.SGD(1.0))

        def replica():
            x = tf.constant(parts)[tf.distribute.get_replica_context().replica_id_in_sync_group]
            return model.train_step((x, {"group": tf.range(len(parts[0])) % 3}))["reversed"]

        reversed_ = strategy.experimental_local_results(
            tf.function(lambda: strategy.run(replica))()
        )
        return bool(reversed_[0]), np.concatenate([w.ravel() for w in layer.get_weights()])

    one, two = strategies
    assert [step(one, half[None])[0] for half in halves] == [True, False]
    whole, split = step(one, np.concatenate(halves)[None]), step(two, np.stack(halves))
    assert whole[0] == split[0] == (other_u < 0)
    np.testing.assert_allclose(whole[1], split[1], atol=1e-5)


def test_views_are_contrasted_over_the_global_batch(strategies):
    batch = tf.constant(X[:10], "float32"), {"group": tf.repeat([0, 1], [4, 6])}

    def weights_after_a_step(strategy, paired=True):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            layers = [keras.layers.Dense(8), ViewContrast(), keras.layers.Dense(1)]
            model = PUbNModel(keras.Sequential([keras.Input((2,)), *layers]), Risk("pn", 0.4))
            model.compile(keras.optimizers.SGD(1.0))
        layers[1].paired = paired

        def replica():
            first = tf.distribute.get_replica_context().replica_id_in_sync_group
            own = tf.nest.map_structure(lambda x: x[first :: strategy.num_replicas_in_sync], batch)
            model.train_step(own)

        tf.function(lambda: strategy.run(replica))()
        return np.concatenate([weight.ravel() for weight in model.network.get_weights()])

    one, two = map(weights_after_a_step, strategies)
    np.testing.assert_allclose(one, two, atol=1e-5)
    assert np.abs(one - weights_after_a_step(strategies[0], paired=False)).max() > 1e-2


def test_the_command_mirrors_and_spills_to_disk(pubn):
    np.savez("data.npz", x=X, y=np.array(["no", "yes", ""])[Y])
    common = ["data.npz", *NETWORK, "unlabeled_batch=51", "epochs=1"]
    pubn("train", "--out", "one", *common)
    pubn("train", "--out", "two", *common, "strategy=mirrored", "memory_mb=0")
    pd.testing.assert_frame_equal(
        scores_of("one").sort_index(), scores_of("two").sort_index(), atol=1e-5
    )


@pytest.mark.slow
def test_images_mirror(pubn, tmp_path):
    # nnPU, since after so little training, rounding could move a row across PUbN's η.
    write_photos(tmp_path / "photos")
    common = ["photos", "--prior", 0.2, *QUICK, "epochs=1", "steps_per_epoch=3", "refine_rounds=1"]
    common += ["method=nnpu", "width=8", "augmentation=photo", "calibrate=false", "baselines=false"]
    pubn("train", "--out", "one", *common)
    pubn("train", "--out", "two", *common, "strategy=mirrored")
    pd.testing.assert_frame_equal(
        scores_of("one").sort_index(), scores_of("two").sort_index(), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", ["precision=mixed_float16 strategy=mirrored", "precision=mixed_bfloat16 xla=true"]
)
def test_other_arithmetic_learns_the_same(pubn, settings):
    x, y, truth = pooled()
    np.savez("data.npz", x=x, y=np.array(["no", "yes", ""])[y])
    pubn("train", "data.npz", "--out", "run", *NETWORK, *settings.split())
    scores = scores_of("run")
    assert (scores.prediction != truth[scores.index.astype(int) - 1]).mean() < 0.08
