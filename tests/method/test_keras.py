"""`PUbNModel` and `interleave` with stock Keras."""

import keras
import keras_tuner
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from samples import pooled

from keras_pubn import PUbNError, PUbNHyperModel, PUbNModel, Risk, choose_eta, interleave
from keras_pubn.models.neural.streams import batch_rows

X, Y, TRUTH = pooled()
GROUPS = {"positive": X[Y == 1], "unlabeled": X, "negative": X[Y == 0]}


def network(**options):
    layers = [keras.layers.Dense(16, "relu", **options), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input((2,)), *layers])


def fitted(risk, epochs=10, sigma=None, **options):
    keras.utils.set_random_seed(0)
    model = PUbNModel(network(), risk)
    model.compile(keras.optimizers.Adam(0.02), steps_per_execution=4)
    model.fit(interleave(**GROUPS, sigma=sigma), epochs=epochs, verbose=0, shuffle=False, **options)
    return model


def test_two_steps_learn_and_survive_saving(tmp_path):
    first = fitted(Risk("sigma", 0.3, 0.3))
    eta = choose_eta(tf.sigmoid(first(X)), 0.7, 0.3, 0.3)
    validation = interleave(**GROUPS, sigma=first, training=False)
    path = tmp_path / "best.keras"
    keep = keras.callbacks.ModelCheckpoint(
        path, "val_selection_risk", save_best_only=True, mode="min"
    )
    risk = Risk("pubn", 0.3, 0.3, eta=eta)
    model = fitted(risk, sigma=first, validation_data=validation, callbacks=[keep])
    loaded = keras.saving.load_model(path)
    assert loaded.risk == risk
    assert ((loaded.predict(X, verbose=0)[:, 0] > 0) != TRUTH).mean() < 0.06
    best = min(model.history.history["val_selection_risk"])
    assert loaded.evaluate(validation, verbose=0, return_dict=True)[
        "selection_risk"
    ] == pytest.approx(best)
    before = loaded(X).numpy()
    loaded.fit(interleave(**GROUPS, sigma=first), verbose=0, shuffle=False)
    assert not np.allclose(before, loaded(X))


def test_evaluate_takes_the_risk_over_the_whole_set():
    model = PUbNModel(network(), Risk("nnpu", 0.3))
    model.compile()
    p, u = (tf.sigmoid(model(GROUPS[name])).numpy() for name in ("positive", "unlabeled"))
    batches = interleave(**GROUPS, batch_sizes={"positive": 7, "unlabeled": 500}, training=False)
    logs = model.evaluate(batches, verbose=0, return_dict=True)
    assert logs["selection_risk"] == pytest.approx(0.3 * (1 - 2 * p.mean()) + u.mean(), abs=1e-5)


@pytest.mark.parametrize("kind", ["regulariser", "l2"])
def test_decay_applies_on_reversed_steps(kind):
    regulariser = keras.regularizers.L2(0.05) if kind == "regulariser" else None
    layer = keras.layers.Dense(1, use_bias=False, kernel_regularizer=regulariser)
    net = keras.Sequential([keras.Input((1,)), layer])
    net.set_weights([np.float32([[5.0]])])
    model = PUbNModel(net, Risk("nnpu", 0.5, reversal_rate=0), l2=0.1 * (kind == "l2"))
    model.compile(keras.optimizers.SGD(1.0))
    assert model.train_step((tf.constant([[1.0], [-1.0]]), {"group": tf.constant([0, 2])}))[
        "reversed"
    ]
    assert net.get_weights()[0].item() == pytest.approx(4.5)


@pytest.mark.parametrize("sizes", [(3, 1, 300), (300, 200, 5)])
@pytest.mark.parametrize("wrap", [np.asarray, tf.data.Dataset.from_tensor_slices])
def test_every_batch_holds_every_group(sizes, wrap):
    positive, negative, unlabeled = (np.arange(n) + 1000 * at for at, n in enumerate(sizes))
    seen = []
    for rows, targets in interleave(wrap(positive), wrap(unlabeled), wrap(negative)):
        assert set(targets["group"].numpy()) == {0, 1, 2}
        np.testing.assert_array_equal(rows // 1000, targets["group"])
        seen += list(rows[targets["group"] == 2])
    assert sorted(seen) == list(unlabeled)


@given(count=st.integers(1, 40), size=st.integers(1, 50), start=st.integers(0, 20))
def test_batches_replay_from_any_step(count, size, start):
    whole, rest = (batch_rows(np.arange(count), size, [1], at) for at in (0, start))
    batches = [next(whole) for _ in range(start + count)]
    assert all((batch == next(rest)).all() for batch in batches[start:])
    assert (np.bincount(np.concatenate(batches[:count])) == size).all()


def test_misuse_is_refused():
    with pytest.raises(PUbNError, match="needs σ̂"):
        fitted(Risk("pubn", 0.3))
    with pytest.raises(PUbNError, match="Did you mean 'nnpu'"):
        Risk("nnup", 0.3)


def test_hypermodel_works_with_a_stock_tuner(tmp_path, monkeypatch):
    trained, fit = [], PUbNModel.fit
    monkeypatch.setattr(PUbNModel, "fit", lambda m, **kw: trained.append(m.risk) or fit(m, **kw))
    space = {"tau": [0.5, 0.9], "learning_rate": [0.02], "sigma_learning_rate": [0.02, 1e-6]}
    hypermodel = PUbNHyperModel(lambda hp: network(), 0.3, 0.3, space=space)
    tuner = keras_tuner.GridSearch(hypermodel, PUbNHyperModel.OBJECTIVE, directory=tmp_path)
    tuner.search(GROUPS, GROUPS, epochs=8, sigma_epochs=8, verbose=0)
    assert [risk.name for risk in trained] == ["sigma", "sigma", "pubn", "pubn"]
    assert trained[2].eta < trained[3].eta
    best = tuner.get_best_models()[0]
    trial = trained[2 + space["tau"].index(tuner.get_best_hyperparameters()[0]["tau"])]
    assert best.risk.eta == pytest.approx(trial.eta)
    assert ((best(X).numpy()[:, 0] > 0) != TRUTH).mean() < 0.08
