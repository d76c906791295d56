"""The saved Keras model takes a user's frame."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import scores_of

from keras_pubn import PUbNError
from keras_pubn.scoring.scorer import load_scorer

SAVED = Path(__file__).parents[1] / "data" / "saved_run_1"


def test_a_frame_scores_as_its_file_does():
    model, expected = load_scorer(SAVED / "run/model.keras"), scores_of(SAVED / "expected.csv")
    frame = pd.read_csv(SAVED / "new.csv", parse_dates=["joined"])
    answers = [model(frame), model.predict(frame, verbose=0), model(pl.read_csv(SAVED / "new.csv"))]
    for answer in answers:
        np.testing.assert_allclose(answer["probability"], expected.probability, atol=1e-5)
    with pytest.raises(PUbNError, match="lacks the column.*'city'"):
        model(frame.drop(columns="city"))
    with pytest.raises(PUbNError, match="'2nd score' must hold plain numbers"):
        model(frame.assign(**{"2nd score": "12 kg"}))
