"""`fit_network`: one call from a user's network and data to a model."""

import functools
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image
from samples import mixture, pooled
from sklearn.datasets import load_digits

from keras_pubn import EstimatedAUC, PUbNError, PUbNModel, fit_network
from keras_pubn.models.neural.devices import choose_strategy
from keras_pubn.models.neural.own_rows import OwnRows
from keras_pubn.own_network import _config, _task

pytestmark = pytest.mark.filterwarnings("ignore:few_positives")

Dataset = tf.data.Dataset
GENERATOR = np.random.default_rng(0)
P, N = (mixture(300, GENERATOR, shares)[0] for shares in ([1, 0, 0], [0, 1, 0]))
U, (X, KIND) = mixture(1500, GENERATOR)[0], mixture(2000, GENERATOR)
KNOWN = {"prior": 0.3, "rho": 0.3, "verbose": 0, "settings": {"baselines": False}}


def small():
    return keras.Sequential([keras.Input((2,)), layers.Dense(16, "relu"), layers.Dense(1)])


def test_dict_rows_of_unknown_length_a_frozen_backbone_and_keras_habits(tmp_path):
    backbone, epochs = layers.Dense(8, "tanh", trainable=False), []
    backbone.build((None, 1))
    before = backbone.get_weights()[0]

    def network():
        inputs = {name: keras.Input((1,), name=name) for name in "ab"}
        joined = layers.Concatenate()([backbone(inputs["a"]), *inputs.values()])
        return keras.Model(inputs, layers.Dense(1)(layers.Dense(16, "relu")(joined)))

    def named(x):
        return {"a": x[..., :1], "b": x[..., 1:]}

    unlabeled = Dataset.from_tensor_slices(named(U)).shuffle(1500).filter(lambda _: True).batch(50)
    log = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: epochs.append(logs))
    # The first step's risk is below any of the second's, which must still be saved.
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True)
    habits = {"optimizer": keras.optimizers.Adam(0.02), "metrics": [EstimatedAUC()]}
    fitted = fit_network(
        network, named(P), unlabeled, named(N), epochs=4, callbacks=[log, saving], **habits, **KNOWN
    )
    assert len(epochs) == 8 and epochs[-1]["val_estimated_auc"] > 0.9
    assert keras.saving.load_model(tmp_path / "best.keras").risk.name == "pubn"
    np.testing.assert_array_equal(backbone.get_weights()[0], before)

    fitted.model.save(tmp_path / "model.keras")
    probability = np.ravel(keras.saving.load_model(tmp_path / "model.keras")(named(X)))
    error, estimate = ((probability > 0.5) != (KIND == 0)).mean(), fitted.result["estimated"]
    assert error < 0.06  # The best rule errs on 3%, and one that ignores U on over 15%.
    assert estimate["error"]["low"] <= error <= estimate["error"]["high"]
    fitted.report(tmp_path / "report.html")
    assert "30.0%, as given" in (tmp_path / "report.html").read_text("utf-8")


def test_an_optimizers_average_and_its_exclusions_from_decay_hold():
    def network():
        """No gradient reaches the idle layer, so only decay moves it."""
        x = keras.Input((2,))
        idle = layers.Dense(1, kernel_initializer="ones", bias_initializer="ones", name="idle")(x)
        return keras.Model(x, layers.Dense(1)(x) + 0 * idle)

    optimizer = keras.optimizers.SGD(0.1, weight_decay=0.5, use_ema=True, ema_momentum=0.9)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    options = {"method": "nnpu", "epochs": 1, "steps_per_epoch": 20, "optimizer": optimizer}
    weights = fit_network(network, P, U, **options, **KNOWN | {"rho": None}).model.weights
    kernel, bias = (w.numpy() for w in weights if "idle" in w.path)
    average = functools.reduce(lambda mean, now: 0.9 * mean + 0.1 * now, 0.95 ** np.arange(1, 21))
    assert bias == pytest.approx(1, abs=1e-5) and kernel == pytest.approx(average, abs=1e-4)


@pytest.mark.slow
def test_a_given_prior_is_checked_against_the_data():
    options = {"method": "nnpu", "optimizer": keras.optimizers.Adam(0.02), "epochs": 1}
    with pytest.warns(UserWarning, match="prior_contradicted"):
        fit_network(small, P, U, prior=0.7, verbose=0, **options)


@pytest.mark.slow
def test_both_networks_of_pu_pn_vote_and_the_model_flags_what_was_counted():
    options = {"method": "pu_pn", "optimizer": lambda: keras.optimizers.Adam(0.02), "epochs": 3}
    fitted = fit_network(small, P, U, N, threshold="recall=0.8", **options, **KNOWN)
    flags = np.ravel(fitted.model(U)) >= fitted.result["threshold"]
    assert abs(flags.sum() - fitted.result["flagged"]) <= 1  # A row may lie on the threshold.
    centers = np.float32([[2, 0], [-2, 0], [1, 4]])
    assert (np.ravel(fitted.model(centers)) > 0.5).tolist() == [True, False, False]


@pytest.mark.slow
def test_the_prior_of_pooled_rows_is_right_however_short_the_training():
    x, y, truth = pooled(2000)
    schedule = keras.optimizers.schedules.CosineDecay(0.004, 20)
    options = {"method": "nnpu", "optimizer": keras.optimizers.Adam(schedule), "epochs": 1}
    result = fit_network(small, x[y == 1], x[y != 1], sampling="pooled", **options).result
    assert result["prior"]["source"] == "estimated"
    assert result["prior"]["value"] == pytest.approx(truth.mean(), abs=0.05)


def test_a_labeled_row_that_is_also_unlabeled_stays_on_one_side():
    rows = OwnRows([("positive", U[:200]), ("negative", None), ("unlabeled", U)])
    task = _task(rows, _config({}, {}, "one"), choose_strategy("one"))
    (fold,) = task.folds(1, 0, False)
    for part in (fold.train, fold.validation, fold.holdout):
        assert len(part.positive) and np.isin(part.positive + 200, part.unlabeled).all()


def test_what_would_go_wrong_is_refused_before_training(monkeypatch):
    monkeypatch.setattr(PUbNModel, "fit", lambda *_, **__: pytest.fail(f"trained: {reason}"))

    def noisy(rows):
        return Dataset.from_tensor_slices(rows).map(lambda x: x + tf.random.normal([2]))

    def paired(rows):
        return Dataset.from_tensor_slices((rows, np.zeros(len(rows))))

    ragged = Dataset.range(1, 40).map(lambda size: tf.ones([size]))
    backup = keras.callbacks.BackupAndRestore("unused")
    attempts = {
        "Pass a function": ((small(), P, U, N), {}),
        "same trainable layers": ((lambda shared=small(): shared, P, U, N), {}),  # noqa: B008
        "positive rows are augmented and the unlabeled": ((small, noisy(P), U), {"rho": None}),
        "without labels": ((small, paired(P), paired(U), paired(N)), {}),
        "pad or resize": ((small, ragged, ragged), {}),
        "BackupAndRestore": ((small, P, U, N), {"callbacks": [backup]}),
        "needs labeled negatives": ((small, P, U), {"method": "pn"}),
        "no setting 'taus'": ((small, P, U, N), {"settings": {"taus": 1}}),
        "Only 3 positive": ((small, P[:3], U, N), {}),
        "no unlabeled rows": ((small, P, None), {}),
    }
    for reason, (arguments, options) in attempts.items():
        with pytest.raises(PUbNError, match=reason):
            fit_network(*arguments, **KNOWN | options)


@pytest.mark.slow
def test_the_example_estimates_the_prior_and_learns_on_two_replicas(tmp_path, monkeypatch):
    """Positives are 0 and 6, the labeled negatives 1, and nobody has labeled a 7."""
    example, digits = Path(__file__).parents[2] / "examples/images/own_network.py", load_digits()
    assert len(example.read_text("utf-8").splitlines()) <= 30
    kept = np.isin(digits.target, [0, 6, 1, 7])
    pictures = [Image.fromarray(np.uint8(15 * x)).resize((28, 28)) for x in digits.images[kept]]
    truth, labeled = np.isin(digits.target[kept], [0, 6]), np.arange(kept.sum()) % 2 == 0
    groups = {"positive": labeled & truth, "negative": labeled & (digits.target[kept] == 1)}
    for name, rows in (groups | {"unlabeled": ~labeled}).items():
        (tmp_path / name).mkdir()
        for row in np.flatnonzero(rows):
            pictures[row].save(tmp_path / name / f"{row}.png")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [example, ".", "15"])
    monkeypatch.setattr("keras_pubn.training.first_stage._LEAST_STEPS", 0)  # which take minutes
    keras.utils.set_random_seed(0)
    with choose_strategy("mirrored").scope():
        result = runpy.run_path(str(example))["fitted"].result
    assert result["prior"]["low"] < truth[~labeled].mean() < result["prior"]["high"]
    probability = keras.saving.load_model("model.keras")(np.stack(pictures)[..., None])
    assert ((np.ravel(probability) > 0.5) != truth).mean() < 0.1  # Calling 7 positive would be 25%.
    assert "augmented too" not in Path("report.html").read_text("utf-8")
