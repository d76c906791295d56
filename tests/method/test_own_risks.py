"""A subclass of `Risk`, and the newer methods that are built as one, against their formulas."""

import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from one_step import step_on
from samples import pooled, result_of
from scipy.optimize import approx_fprime
from scipy.special import expit

from keras_pubn import (
    VPU,
    DistPU,
    PUbNClassifier,
    PUbNError,
    PUbNModel,
    Risk,
    TEDn,
    fit_network,
    interleave,
)
from keras_pubn.config import make_config, read_config
from keras_pubn.method.risks import METHODS
from keras_pubn.models.neural.devices import choose_strategy

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_risk.py"
LOGITS, GROUP = np.array([2.0, 0.5, -1.0, 1.5, -0.5, -2.0, 0.2, -3.0]), [0, 0, 0, 2, 2, 2, 2, 2]
X, Y, TRUTH = pooled(400)
GROUPS = {"positive": X[Y == 1], "negative": X[Y == 0], "unlabeled": X}
DIST_PU = DistPU(prior=0.4, entropy=0.1, mixup=0.5, mixed_entropy=0.04, warm_up=0.5)


class OwnNNPU(Risk):
    def call(self, batch):
        p, u = batch.positive, batch.unlabeled
        first = batch.prior * tf.reduce_mean(batch.loss(p))
        return first, tf.reduce_mean(batch.loss(-u)) - batch.prior * tf.reduce_mean(batch.loss(-p))


def entropy(f):
    return -np.mean(f * np.log(f) + (1 - f) * np.log(1 - f))


def dist_pu(p, u):
    return 2 * 0.4 * abs(p.mean() - 1) + abs(u.mean() - 0.4) + 0.1 * entropy(u)


def vpu(p, u):
    return np.log(u.mean()) - np.log(p).mean()


def tedn(p, u):
    return -0.4 * np.log(p).mean() - 0.6 * np.log(1 - np.sort(u)[:3]).mean()


@pytest.mark.parametrize(
    ("risk", "progress", "formula"),
    [
        (DIST_PU, 0.2, dist_pu),
        (VPU(prior=0.4, mixup=0), 0.2, vpu),
        (TEDn(prior=0.4), 0.2, tedn),
        (TEDn(prior=0.4), 0.0, lambda p, u: -(np.log(p).mean() + np.log(1 - u).mean()) / 2),
    ],
)
def test_values_and_gradients_are_those_of_the_formulas(risk, progress, formula):
    def value(logits):
        return formula(expit(logits[:3]), expit(logits[3:]))

    logs, gradient = step_on(risk, LOGITS, GROUP, progress=progress)
    assert float(logs["loss"]) == pytest.approx(value(LOGITS), abs=1e-6)
    np.testing.assert_allclose(gradient, approx_fprime(LOGITS, value), atol=1e-5)


@pytest.mark.parametrize("risk", [DIST_PU, VPU(prior=0.4)])
def test_the_mixup_terms_are_those_of_the_formulas(risk, monkeypatch):
    seen, call = [], keras.Sequential.call
    monkeypatch.setattr(keras.Sequential, "call", lambda n, x, **_: seen.append(x) or call(n, x))
    logs, gradient = step_on(risk, LOGITS, GROUP, progress=0.7)
    shares = np.float64(seen[-1])  # of each row in each mixture, as the inputs are one-hot
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-6)
    assert ((shares > 0).sum(axis=1) == 2).any()
    guesses = expit(LOGITS) if isinstance(risk, VPU) else LOGITS > 0
    targets = shares @ np.where(np.equal(GROUP, 0), 1, guesses)

    def value(logits):
        p, u, f = expit(logits[:3]), expit(logits[3:]), expit(shares @ logits)
        if isinstance(risk, VPU):
            return vpu(p, u) + 0.03 * np.mean(np.log(targets / f) ** 2)
        mixup = -np.mean(targets * np.log(f) + (1 - targets) * np.log(1 - f))
        return dist_pu(p, u) + 0.5 * mixup + 0.04 * entropy(f)

    assert float(logs["loss"]) == pytest.approx(value(LOGITS), abs=1e-5)
    np.testing.assert_allclose(gradient, approx_fprime(LOGITS, value), atol=1e-5)


def test_best_bin_estimation_takes_the_purest_bin_that_is_large_enough():
    positive = np.repeat([3.0, 2.0, -1.0], [5, 795, 200])
    unlabeled = np.repeat([2.0, -1.0], [240, 760])  # The top bin is purer, and too small.
    assert TEDn().estimate_prior(positive, unlabeled) == pytest.approx(0.24 / 0.8)


@pytest.mark.parametrize("logits", [LOGITS, np.where(np.equal(GROUP, 0), 4.0, -4.0)])
@pytest.mark.parametrize("loss", ["sigmoid", lambda margin: tf.nn.relu(1 - margin)])
def test_two_parts_are_reversed_as_in_nnpu_with_any_loss(logits, loss):
    settings = {"prior": 0.4, "loss": loss, "reversal_rate": 0.5}
    own = step_on(OwnNNPU(**settings), logits, GROUP)
    built_in = step_on(Risk("nnpu", **settings), logits, GROUP)
    assert own[0]["reversed"] == built_in[0]["reversed"] == (logits is not LOGITS)
    assert float(own[0]["loss"]) == pytest.approx(float(built_in[0]["loss"]))
    np.testing.assert_allclose(own[1], built_in[1], atol=1e-6)


def network():
    return keras.Sequential(
        [keras.Input((2,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)]
    )


@pytest.mark.parametrize(
    "risk",
    [
        runpy.run_path(str(EXAMPLE))["AbsolutePU"](prior=0.3),
        DistPU(prior=0.3, warm_up=0.25),
    ],
    ids=lambda risk: risk.name,
)
def test_two_replicas_match_one_on_uneven_splits(risk):
    sizes, outcomes = {"positive": 5, "negative": 3, "unlabeled": 93}, []
    for strategy in ("one", "mirrored"):
        keras.utils.set_random_seed(0)
        with choose_strategy(strategy).scope():
            model = PUbNModel(network(), risk)
            model.compile(keras.optimizers.SGD(0.1))
        logs = model.fit(interleave(**GROUPS, batch_sizes=sizes), verbose=0).history
        outcomes.append([*model.network.get_weights(), *logs.values()])
    for one, two in zip(*outcomes, strict=True):
        np.testing.assert_allclose(one, two, atol=1e-5)


def test_the_prior_is_estimated_after_each_epoch_and_the_risk_is_saved(tmp_path):
    model = PUbNModel(network(), TEDn(prior=0.9, warm_up=0.5))
    model.compile(keras.optimizers.Adam(0.1))
    validation = interleave(**GROUPS, training=False)
    model.fit(interleave(**GROUPS), validation_data=validation, epochs=6, verbose=0)
    assert model.prior.numpy() == pytest.approx(TRUTH.mean(), abs=0.1)
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").risk == model.risk


@pytest.mark.filterwarnings("ignore:few_positives")
def test_fit_network_takes_a_risk_with_its_prior():
    options = {"optimizer": keras.optimizers.Adam(0.05), "epochs": 2, "verbose": 0}
    options |= {"method": OwnNNPU(prior=0.3), "settings": {"baselines": False}}
    fitted = fit_network(network, GROUPS["positive"], X, **options)
    assert fitted.result["prior"]["value"] == 0.3
    assert ((np.ravel(fitted.model(X)) > 0.5) != TRUTH).mean() < 0.15


def test_mistakes_are_named():
    class PerRow(Risk):
        def call(self, batch):
            return batch.loss(batch.positive)

    attempts = {
        "Give prior=0.3": lambda: OwnNNPU(0.3),
        "beta ≥ 0": lambda: VPU(beta=-1),
        "needs prior=": lambda: PUbNModel(network(), VPU()),
        "must return scalars": lambda: step_on(PerRow(prior=0.3), LOGITS, GROUP),
        "cannot be imported": METHODS["nowhere.at_all:Mine"].own_risk,
        "is no keras_pubn.Risk": METHODS["math:pi"].own_risk,
        "Pass it again": METHODS["<object>:OfAnotherProcess"].own_risk,
    }
    for said, attempt in attempts.items():
        with pytest.raises(PUbNError, match=said):
            attempt()


OWN_CODE = """
import keras, keras_pubn
@keras.saving.register_keras_serializable("my_code")
class Hidden(keras.layers.Dense):
    pass
def network(shape):
    return keras.Sequential([Hidden(7, "relu"), keras.layers.Dense(1)])
def squashed():
    return keras.Sequential([keras.layers.Dense(1, "sigmoid"), keras.layers.Identity()])
class Mine(keras_pubn.TEDn):
    pass
"""


@pytest.mark.slow
def test_a_config_names_own_code_and_only_training_imports_it(pubn, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_code.py").write_text(OWN_CODE)
    np.savez("rows.npz", **GROUPS)
    np.savez("new.npz", x=X)
    settings = "network=my_code:network method=my_code:Mine epochs=3 folds=1 baselines=false"
    pubn(
        "train", "rows.npz", "--prior", 0.3, "--rho", 0.3, "--out", "r", "--set", *settings.split()
    )
    assert (
        result_of("r")["method"] == "my_code:Mine"
        and result_of("r")["estimated"]["auc"]["value"] > 0.8
    )
    refused = pubn(
        "train", "--config", "r/config.json", "--set", "network=my_code:squashed", "out=s", status=2
    )
    assert "no activation" in refused.err
    del sys.modules["my_code"]
    pubn("predict", "r", "new.npz")
    pubn("status", "r")
    pubn("next", "r")
    PUbNClassifier.load("r").predict(X)
    (trained,) = keras.saving.load_model("r/model.keras").networks
    assert (7,) in [tuple(weight.shape) for weight in trained.weights]
    # In a new process, the model's layer is unknown too. That must not import its module either.
    del keras.saving.get_custom_objects()["my_code>Hidden"]
    assert (
        "it names 'Hidden'" in pubn("predict", "r", "new.npz", "--out", "again.csv", status=2).err
    )
    assert "my_code" not in sys.modules


@pytest.mark.slow
def test_the_example_compares_its_risk_with_pubn_and_nnpu(pubn, monkeypatch):
    assert len(EXAMPLE.read_text("utf-8").splitlines()) <= 25
    quick = read_config("digits") | {"epochs": 2, "steps_per_epoch": 40, "refine_rounds": 0}
    Path("quick.json").write_text(
        make_config(quick | {"baselines": False}).model_dump_json(exclude_unset=True)
    )
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "quick.json"])
    runs = runpy.run_path(str(EXAMPLE), run_name="__main__")["runs"]
    assert runs.run.tolist() == ["pubn-0", "nnpu-0", "AbsolutePU-0"] and runs.error.max() < 0.35
    assert "AbsolutePU" in Path("comparison/comparison.md").read_text("utf-8")


def test_a_parameter_of_a_risks_own_constructor_is_saved():
    class Weighted(Risk):
        def __init__(self, alpha=0.5):
            super().__init__(prior=0.3)
            self.alpha = alpha

        def call(self, batch):
            return self.alpha * keras.ops.mean(batch.loss(batch.positive))

    saved = keras.saving.serialize_keras_object(Weighted(alpha=0.2))
    loaded = keras.saving.deserialize_keras_object(saved, {"Weighted": Weighted})
    assert (type(loaded), loaded.alpha, loaded.prior) == (Weighted, 0.2, 0.3)
