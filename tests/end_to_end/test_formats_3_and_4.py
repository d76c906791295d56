"""Runs of formats 3 and 4 still open whole, and score the same."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import scores_of

from keras_pubn import Review


@pytest.fixture(params=["format_3", "format_4"])
def released(request):
    return Path(__file__).parents[1] / "data" / request.param


def test_a_run_gives_its_saved_scores_and_answers(pubn, released):
    shutil.copytree(released, ".", dirs_exist_ok=True)
    pubn("predict", "table", "new_leads.csv", "--reasons", 1, "--out", "now.csv")
    pd.testing.assert_frame_equal(scores_of("now.csv"), scores_of("expected.csv"), atol=1e-5)
    now, then = Review("table").status(), json.loads(Path("status.json").read_text())
    assert (now["answered"], now["found"]) == (then["answered"], then["found"])
    assert now["remaining"]["low"] <= then["remaining"]["value"] <= now["remaining"]["high"]


def test_a_pickled_estimator_gives_its_saved_scores(released):
    estimator = pickle.loads((released / "frame.pickle").read_bytes())
    now = estimator.predict_proba(pd.read_csv(released / "new_leads.csv"))[:, 1]
    then = pd.read_csv(released / "expected_frame.csv").probability
    np.testing.assert_allclose(now, then, rtol=0, atol=1e-5)


def test_a_contrastive_network_gives_its_saved_scores(pubn):
    shutil.copytree(Path(__file__).parents[1] / "data" / "format_4_photos", ".", dirs_exist_ok=True)
    pubn("predict", "run", "new.npz", "--out", "now.csv")
    pd.testing.assert_frame_equal(scores_of("now.csv"), scores_of("expected.csv"), atol=1e-5)
