"""The risks, through the real `train_step`."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from one_step import step_on
from samples import mixture, true_sigma

from keras_pubn import PUbNModel, Risk, choose_eta, interleave
from keras_pubn.method import losses

# The figures come from the implementation by the paper's authors.
CASES = json.loads((Path(__file__).parents[1] / "data" / "risk_cases.json").read_text())
GROUPS = {"p": 0, "bn": 1, "u": 2}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_published_cases(case):
    def flat(key):
        return np.concatenate([case[key][name] for name in case["logits"]])

    options = {key: case[key] for key in ("prior", "rho", "gamma", "eta", "loss") if key in case}
    risk = Risk(case["method"].removesuffix("_without_negatives"), **options)
    group = [GROUPS[name] for name, values in case["logits"].items() for _ in values]
    logits = flat("logits")
    sigma = flat("sigma") if "sigma" in case else np.ones(len(logits))
    logs, gradient = step_on(risk, logits, group, sigma)
    assert bool(logs["reversed"]) == case["reversed"]
    np.testing.assert_allclose(gradient, flat("gradient"), atol=1e-5)
    expected = case["uncorrected_risk"]
    if case["reversed"]:
        loss = {"logistic": lambda z: np.logaddexp(0, -z), "sigmoid": lambda z: 1 / (1 + np.exp(z))}
        shares = {"p": risk.prior, "bn": risk.rho if risk.name == "sigma" else 0, "u": 0}
        means = {name: loss[risk.loss](np.array(z)).mean() for name, z in case["logits"].items()}
        expected = sum(shares[name] * mean for name, mean in means.items())
        # With the floor out of reach, the same step descends on the uncorrected risk.
        assert not step_on(Risk(risk.name, **options, beta=99), logits, group, sigma)[0]["reversed"]
        rows = losses.row_losses(
            np.float32(logits), risk.table[group], np.float32(sigma), 0.5, risk.loss
        )
        uncorrected = np.sum(losses.group_means(losses.group_sums(rows, group)))
        assert float(uncorrected) == pytest.approx(case["uncorrected_risk"], abs=1e-5)
    assert float(logs["loss"]) == pytest.approx(expected, abs=1e-5)


def test_reversal_rate_scales_a_reversed_step():
    batch = ([4.0, 5.0, -4.0, -5.0], [0, 0, 2, 2], np.ones(4))
    _, whole = step_on(Risk("nnpu", 0.4), *batch)
    _, half = step_on(Risk("nnpu", 0.4, reversal_rate=0.5), *batch)
    assert whole[0] > 0.1
    np.testing.assert_allclose(half, whole / 2, atol=1e-6)


@given(
    name=st.sampled_from(["pn", "upu", "nnpu", "nnpnu", "sigma", "pubn"]),
    logits=st.lists(st.floats(-200, 200, width=32), min_size=6, max_size=6),
    sigma=st.lists(st.floats(0, 1, width=32), min_size=6, max_size=6),
)
def test_steps_are_finite_and_ignore_repeats_of_a_group(name, logits, sigma):
    risk, group = Risk(name, 0.4, 0.3, eta=0.01), [0, 0, 1, 1, 2, 2]
    logs, gradient = step_on(risk, logits, group, sigma)
    assert np.isfinite(gradient).all()
    assert name == "upu" or logs["loss"] >= 0
    doubled, _ = step_on(risk, logits + logits[4:], group + group[4:], sigma + sigma[4:])
    assert float(doubled["loss"]) == pytest.approx(float(logs["loss"]), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("eta", [0.1, 0.5, 0.9])
def test_pubn_is_unbiased_and_pn_is_not(eta):
    generator, weights = np.random.default_rng(0), np.float32([[1.0], [0.2]])
    x, kind = mixture(400_000, generator)
    truth = np.logaddexp(0, -np.where(kind == 0, 1, -1) * (x @ weights)[:, 0]).mean()
    network = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, use_bias=False)])
    network.set_weights([weights])

    def estimates(risk):
        model = PUbNModel(network, risk)
        model.compile(keras.optimizers.SGD(0.0))
        for _ in range(60):
            samples = [(50, [1, 0, 0]), (50, [0, 1, 0]), (500, [0.3, 0.3, 0.4])]
            rows = np.concatenate([mixture(n, generator, shares)[0] for n, shares in samples])
            group = np.repeat([0, 1, 2], [50, 50, 500])
            model.reset_metrics()
            targets = {"group": group, "sigma": np.float32(true_sigma(rows))}
            yield model.train_step((rows, targets))["loss"]

    pubn = np.array(list(estimates(Risk("pubn", 0.3, 0.3, eta=eta))))
    assert abs(pubn.mean() - truth) < 3 * pubn.std() / np.sqrt(len(pubn)) < 0.03
    assert abs(np.mean(list(estimates(Risk("pn", 0.3)))) - truth) > 0.3


@pytest.mark.parametrize(("name", "dives"), [("upu", True), ("nnpu", False)])
def test_only_upu_overfits_below_zero(name, dives):
    generator = np.random.default_rng(0)
    positive = np.float32(generator.normal(0.3, 1, (100, 30)))
    unlabeled = np.float32(
        generator.normal(0.3 * (generator.random((1000, 1)) < 0.5), 1, (1000, 30))
    )
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(200, "relu") for _ in range(2)]
    network = keras.Sequential([keras.Input((30,)), *hidden, keras.layers.Dense(1)])
    model = PUbNModel(network, Risk(name, 0.5))
    model.compile("adam")
    batches = interleave(positive, unlabeled, batch_sizes={"positive": 100, "unlabeled": 250})
    history = model.fit(batches, epochs=40, verbose=0, shuffle=False).history
    # The logged loss is clipped under nnPU, so judge both networks by the uncorrected risk.
    p, u = (network(rows).numpy() for rows in (positive, unlabeled))
    uncorrected = np.logaddexp(0, u).mean() - 0.5 * p.mean()
    assert (min(history["loss"]) < 0) == dives
    assert uncorrected < -2 if dives else uncorrected > -0.25
    assert (max(history["reversed"]) > 0) != dives


def test_eta_is_a_quantile_with_a_floor():
    assert choose_eta(np.linspace(0, 1, 101), tau=0.5, prior=0.4, rho=0.2) == pytest.approx(0.2)
    assert choose_eta(np.zeros(10), tau=0.5, prior=0.4) == 0.01
