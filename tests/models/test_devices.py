"""What a run says of its devices, and what must hold on any of them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from samples import KNOWN_SHARES, leads, scores_of

from keras_pubn import PUbNModel, Risk, interleave
from keras_pubn.models.neural import devices
from keras_pubn.runtime import building


def linear(risk, optimizer, **options):
    layer = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(1e-3))
    model = PUbNModel(keras.Sequential([keras.Input((1,)), layer]), risk)
    model.compile(optimizer, **options)
    return model


def test_float16_skips_a_step_that_overflows_on_either_replica():
    strategy = devices.choose_strategy("mirrored")
    with strategy.scope(), building(0, "mixed_float16"):
        model = linear(Risk("upu", 0.3), keras.optimizers.SGD(0.1))

    @tf.function
    def step(halves):
        def replica():
            x = halves[tf.distribute.get_replica_context().replica_id_in_sync_group]
            model.train_step((x, {"group": tf.constant([0, 2])}))

        strategy.run(replica)

    def kernel():
        return model.network.get_weights()[0].item()

    calm, overflowing, before = [[0.1], [0.2]], [[0.1], [6e4]], kernel()
    for halves in ([calm, overflowing], [overflowing, calm]):
        step(tf.constant(halves))
        assert kernel() == before
    assert model.optimizer.dynamic_scale.numpy() == model.optimizer.initial_scale / 4
    step(tf.constant([calm, calm]))
    assert np.isfinite(kernel()) and kernel() != before


@pytest.mark.parametrize("xla", [False, True])
def test_a_risk_that_needs_negatives_refuses_batches_without_them(xla, tmp_path):
    rows, quiet = np.ones((8, 1), "float32"), {"verbose": 0, "shuffle": False}
    model = linear(Risk("nnpnu", 0.3), "sgd", jit_compile=xla)
    model.fit(interleave(rows, rows, rows), **quiet)
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs negatives"):
        model.fit(interleave(rows, rows), **quiet)
    model.save(tmp_path / "model.keras")
    batch = tf.constant(rows[:3]), {"group": tf.range(3)}
    step = tf.function(keras.saving.load_model(tmp_path / "model.keras").train_step)
    assert ("_XlaMustCompile" in str(step.get_concrete_function(batch).graph.as_graph_def())) == xla


def test_the_device_is_named(monkeypatch):
    one, two = devices.choose_strategy("one"), devices.choose_strategy("mirrored")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert devices.describe(one) == "Device: CPU"
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["first", "second"])
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "T4"}
    )
    assert devices.describe(two) == "Device: GPU (T4), 2 replicas"


def test_a_driver_without_a_usable_gpu_is_pointed_out(monkeypatch, tmp_path):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not devices.check_gpu()
    (tmp_path / "nvidia-smi").touch(0o755)
    assert [finding.code for finding in devices.check_gpu()] == ["gpu_unused"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not devices.check_gpu()


@pytest.fixture
def gpu_in_sight(monkeypatch):
    """Keras then turns XLA on wherever it may."""
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: [gpu])
    assert keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).jit_compile


@pytest.mark.usefixtures("gpu_in_sight")
def test_a_default_run_trains_and_predicts_where_keras_sees_a_gpu(pubn):
    rows = leads(300).drop(columns="truth")
    rows.to_csv("leads.csv", index=False)
    pubn("train", "leads.csv", "--label", "status", "--id", "id", "--out", "run", *KNOWN_SHARES)
    pubn("predict", "run", "leads.csv")
    predicted = keras.saving.load_model("run/model.keras").predict(rows, 300, verbose=0)
    np.testing.assert_allclose(predicted["probability"], scores_of("scores.csv").probability, 1e-3)


@pytest.mark.usefixtures("gpu_in_sight")
def test_a_network_that_reads_strings_trains_where_keras_sees_a_gpu():
    length = keras.layers.Lambda(lambda x: tf.cast(tf.strings.length(x), "float32"), (1,))
    network = keras.Sequential([keras.Input((1,), dtype="string"), length, keras.layers.Dense(1)])
    model, words = PUbNModel(network, Risk("nnpu", 0.5)), tf.constant([["a"], ["abc"]])
    model.compile()
    assert np.isfinite(model.fit(interleave(words[:1], words), verbose=0).history["loss"])
    assert model.predict(words, verbose=0).shape == (2, 1)
