"""What release 0.2.0 saved still opens, and scores the same."""

import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import scores_of

from keras_pubn.config import make_config, read_config

RELEASED = Path(__file__).parents[1] / "data" / "format_2"


@pytest.fixture
def released(pubn, tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    return pubn


def test_a_blend_gives_its_saved_scores_and_reasons(released):
    with zipfile.ZipFile("table/model.keras") as archive:
        saved = archive.read("config.json").decode()
    assert all(f"keras_pubn>{name}" in saved for name in ("Levels", "Linear", "Ramps", "Trees"))
    released("predict", "table", "new_leads.csv", "--reasons", 1, "--out", "now.csv")
    pd.testing.assert_frame_equal(scores_of("now.csv"), scores_of("expected.csv"), atol=1e-5)


def test_a_pickled_estimator_gives_its_saved_scores():
    estimator = pickle.loads((RELEASED / "frame.pickle").read_bytes())
    now = estimator.predict_proba(pd.read_csv(RELEASED / "new_leads.csv"))[:, 1]
    then = pd.read_csv(RELEASED / "expected_frame.csv").probability
    np.testing.assert_allclose(now, then, rtol=0, atol=1e-5)


def test_a_finished_run_is_known_and_an_interrupted_one_resumes(released):
    command = [*Path("command.txt").read_text().split(), "--resume", "--out"]
    assert "already finished" in released(*command, "table").out
    assert "from checkpoint" in released(*command, "interrupted").out
    # Loosely, since the trees are grown again, by whichever scikit-learn is installed.
    assert scores_of("interrupted").probability.corr(scores_of("table").probability) > 0.97


@pytest.mark.parametrize("network", ["edges", "edges_dense", "strokes"])
def test_an_image_model_gives_its_saved_scores(pubn, network):
    run = RELEASED.with_name("format_2_images") / network
    assert make_config(read_config(str(run / "config.json"))).network == network
    pubn("predict", run, RELEASED.with_name("format_1") / "new_images", "--out", "now.csv")
    then = scores_of(f"{run}.csv")
    pd.testing.assert_frame_equal(scores_of("now.csv"), then, atol=1e-4)
