"""`tune --time`: the rows that measure a search have no say in it."""

import numpy as np
import pandas as pd
from samples import NETWORK, pooled, result_of

from keras_pubn.models.neural.learner import NetworkLearner


def test_only_the_final_model_sees_the_latest_rows(pubn, monkeypatch):
    x, y, _ = pooled(600)
    rows = pd.DataFrame(x, columns=["a", "b"]).assign(day=range(600))
    rows.assign(label=np.array(["negative", "positive", ""])[y]).to_csv("rows.csv", index=False)
    fit, saw_latest = NetworkLearner.fit, []

    def watched(learner, job, watch):
        saw_latest.append(np.concatenate([*job.train, *job.validation]).max() >= 480)
        return fit(learner, job, watch)

    monkeypatch.setattr(NetworkLearner, "fit", watched)
    flags = ["--time", "day", "--label", "label", "--method", "nnpu", *NETWORK, "epochs=2"]
    search = ["learning_rate=1e-6", "search.space.learning_rate=[0.02]"]
    pubn("tune", "rows.csv", "--out", "run", *flags, *search)
    # Two trials, the default as a baseline, the final model, and the one that measures it.
    assert saw_latest == [False, False, False, True, False]
    result = result_of("run")
    assert result["measured_on"] == "latest rows"
    assert result["baselines"]["default_settings"]["verdict"] == "better"
