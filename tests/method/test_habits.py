"""What a user passes to `compile`, `fit` and `evaluate` works, or is refused with a reason."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from samples import pooled
from sklearn import metrics

from keras_pubn import (
    EstimatedAUC,
    EstimatedPrecision,
    EstimatedRecall,
    PUbNError,
    PUbNModel,
    Risk,
    interleave,
)
from keras_pubn.models.neural.devices import choose_strategy

X, Y, TRUTH = pooled(601)
LOGITS = X @ [1, -0.3] - 1
# With every positive in P and the true π, the estimates are exact.
WHOLE = {"positive": X[TRUTH], "unlabeled": X}


def compiled(rate=0.0, **options):
    network = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    network.set_weights([np.float32([[1], [-0.3]]), np.float32([-1])])
    model = PUbNModel(network, Risk("nnpu", TRUTH.mean()))
    model.compile(keras.optimizers.SGD(rate), **options)
    return model


@pytest.mark.parametrize("strategy", ["one", "mirrored"])
def test_metrics_with_and_without_labels_agree_with_scikit_learn(strategy, tmp_path):
    with choose_strategy(strategy).scope():
        own = [EstimatedPrecision(), EstimatedRecall(0.7), EstimatedAUC()]
        stock = ["accuracy", keras.metrics.Precision(name="precision")]
        stock += [keras.metrics.AUC(2000, from_logits=True, name="auc")]
        model = compiled(metrics=own + stock)
    precision = metrics.precision_score(TRUTH, LOGITS > 0)
    auc = metrics.roc_auc_score(TRUTH, LOGITS)
    estimated = {
        "estimated_precision": precision,
        "estimated_recall": metrics.recall_score(TRUTH, np.log(7 / 3) < LOGITS),
        "estimated_auc": auc,
    }
    validation = interleave(**WHOLE, training=False)
    logs = model.fit(interleave(**WHOLE), validation_data=validation, verbose=0).history
    assert {name: logs[f"val_{name}"][0] for name in estimated} == pytest.approx(estimated, 1e-3)
    assert logs["estimated_auc"][0] == pytest.approx(auc, abs=0.03)
    if strategy == "one":
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    measured = {
        "loss": metrics.log_loss(TRUTH, 1 / (1 + np.exp(-LOGITS))),
        "accuracy": metrics.accuracy_score(TRUTH, LOGITS > 0),
        "precision": precision,
        "auc": auc,
    }
    logs = model.evaluate(X, TRUTH, batch_size=200, verbose=0, return_dict=True)
    assert logs == pytest.approx(measured, 1e-3)


def test_estimates_are_logged_under_xla():
    model = compiled(metrics=[EstimatedAUC()], jit_compile=True)
    logs = model.train_step((tf.constant(X), {"group": tf.constant(np.where(TRUTH, 0, 2))}))
    assert logs["estimated_auc"] == 1  # U holds no positive, so the estimate is clipped.


def test_weighted_metrics_take_the_sample_weights():
    model, weights = compiled(weighted_metrics=["accuracy"]), 1.0 + 9 * TRUTH
    expected = metrics.accuracy_score(TRUTH, LOGITS > 0, sample_weight=weights)
    assert model.evaluate(X, TRUTH, sample_weight=weights, verbose=0)[1] == pytest.approx(expected)


def test_default_monitors_choose_by_the_selection_risk(tmp_path):
    model, path = compiled(), tmp_path / "best.weights.h5"
    scales = [1, 8, 0.1]  # The logistic risk prefers the first, and the selection risk the second.
    start = model.network.get_weights()
    callbacks = [
        keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda at, _: model.network.set_weights([w * scales[at] for w in start])
        ),
        keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True),
    ]
    options = {"validation_data": interleave(**WHOLE, training=False), "verbose": 0}
    logs = model.fit(interleave(**WHOLE), epochs=3, callbacks=callbacks, **options).history
    assert np.argmin(logs["loss"]) == 0 and np.argmin(logs["val_selection_risk"]) == 1
    assert model.network.get_weights()[1] == -8
    model.network.set_weights(start)
    model.load_weights(path)
    assert model.network.get_weights()[1] == -8


@pytest.mark.parametrize(
    ("monitor", "rises"),
    [("val_estimated_auc", True), ("val_auc", True), ("val_selection_risk", False)],
)
def test_callbacks_know_which_way_a_figure_is_better(monitor, rises):
    stop = keras.callbacks.EarlyStopping(monitor)
    stop.set_model(compiled(metrics=[EstimatedAUC(), keras.metrics.AUC(name="auc")]))
    stop.on_epoch_end(0, {monitor: 0.5})
    stop.on_epoch_end(1, {monitor: 0.6})
    assert stop.best == (0.6 if rises else 0.5)


class Squashing(keras.Model):
    def call(self, x):
        return keras.ops.sigmoid(x[:, 0])


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [keras.layers.Dense(1, "sigmoid")],
        lambda: [keras.layers.Dense(1, "sigmoid", dtype="mixed_float16"), keras.layers.Identity()],
        lambda: [keras.layers.Dense(2, "softmax"), keras.layers.Lambda(lambda p: p[:, 1])],
        lambda: [keras.layers.Dense(1, "relu"), keras.layers.Flatten()],
        lambda: [Squashing()],
    ],
)
def test_a_network_whose_output_is_no_logit_is_refused(ending):
    model = PUbNModel(keras.Sequential([keras.Input((2,)), *ending()]), Risk("nnpu", 0.3))
    model.compile()
    with pytest.raises(PUbNError, match="no activation"):
        model.fit(interleave(**WHOLE), verbose=0)


@pytest.mark.parametrize("by_file", [False, True])
def test_another_models_weights_do_not_bring_its_risk(by_file, tmp_path):
    model, other = compiled(), compiled()
    other = PUbNModel(other.network, Risk("upu", 0.9))
    other.compile(keras.optimizers.SGD(0.0))
    batch = next(iter(interleave(**WHOLE)))
    before = float(model.train_step(batch)["loss"])
    if by_file:
        other.save_weights(tmp_path / "other.weights.h5")
        model.load_weights(tmp_path / "other.weights.h5")
    else:
        model.set_weights(other.get_weights())
    model.reset_metrics()
    assert float(model.train_step(batch)["loss"]) == before != other.train_step(batch)["loss"]


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


def test_what_cannot_work_is_refused_with_the_reason():
    model, batches = compiled(), interleave(**WHOLE)
    with_own_step = PUbNModel(OwnStep([keras.layers.Dense(1)]), Risk("nnpu", 0.3))
    pairs = tf.data.Dataset.from_tensor_slices((X, Y)).batch(32)
    attempts = {
        "takes its place": lambda: model.compile(loss="binary_crossentropy"),
        "takes no y": lambda: model.fit(X, Y),
        "not on \\(x, y\\)": lambda: model.fit(pairs, verbose=0),
        "takes no class_weight": lambda: model.fit(batches, class_weight={0: 1, 1: 5}),
        "its own split": lambda: model.fit(batches, validation_split=0.2),
        "validation_steps": lambda: model.evaluate(
            interleave(**WHOLE, training=False), steps=2, verbose=0
        ),
        "its own train_step": lambda: with_own_step.fit(batches),
    }
    for reason, attempt in attempts.items():
        with pytest.raises(PUbNError, match=reason):
            attempt()
    with pytest.raises(tf.errors.InvalidArgumentError, match="True labels are 1 or 0"):
        model.evaluate(X, Y, verbose=0)
