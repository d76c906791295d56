"""The Python programs that release 0.1.0 documented still run, word for word."""

import runpy
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

PROGRAMS = Path(__file__).parents[1] / "data" / "format_1" / "programs"


@pytest.fixture
def run_program(tmp_path, monkeypatch):
    """Runs a program in a scratch folder, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    return lambda name: runpy.run_path(str(PROGRAMS / name), run_name="__main__")


def test_the_estimator_finds_the_malignant_tumours(run_program):
    program = run_program("estimator.py")
    model, malignant = program["model"], program["benign"] == 0
    assert model.prior_ == pytest.approx(malignant.mean(), abs=0.1)
    assert roc_auc_score(malignant, model.predict_proba(program["X"])[:, 1]) > 0.95


def test_two_steps_in_keras_reject_the_negatives_that_nobody_labeled(run_program):
    program = run_program("two_steps.py")
    centers = program["centers"].astype("float32")
    logits = np.ravel(keras.saving.load_model("pubn.keras")(centers))
    assert (logits > 0).tolist() == [True, False, False]
    program["second"].export("served")
    served = tf.saved_model.load("served")
    np.testing.assert_allclose(np.ravel(served.serve(centers)), logits, 1e-5)


def test_a_stock_tuner_searches_an_own_network(run_program, capsys, monkeypatch):
    # Only the epochs are cut, since the full search would take half a minute.
    search, short = keras_tuner.RandomSearch.search, {"epochs": 3, "sigma_epochs": 3}
    monkeypatch.setattr(keras_tuner.RandomSearch, "search", lambda *a, **k: search(*a, **k | short))
    program = run_program("own_network.py")
    best = program["tuner"].get_best_hyperparameters()[0]
    assert {"units", "tau", "learning_rate"} <= set(best.values)
    assert float(capsys.readouterr().out.rpartition("Test error:")[2]) < 0.25
