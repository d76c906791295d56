"""`tune --time`: the rows that measure a search have no say in it."""

import numpy as np
import pandas as pd
from samples import NETWORK, pooled, result_of


def test_the_latest_rows_do_not_move_any_trial(pubn):
    x, y, _ = pooled(600)
    rows = pd.DataFrame(x, columns=["a", "b"]).assign(day=range(600))
    rows["label"] = np.array(["negative", "positive", ""])[y]
    # With the latest labels reversed, the settings that fit them best would be the worst.
    late = rows.day >= 480
    swapped = rows.label.replace({"positive": "negative", "negative": "positive"})
    search = ["--time", "day", "--label", "label", *NETWORK, "epochs=2", "learning_rate=1e-6"]
    search += ["search.space.learning_rate=[0.02]", "--method", "nnpu"]
    for name, labels in {"same": rows.label, "changed": rows.label.mask(late, swapped)}.items():
        rows.assign(label=labels).to_csv(f"{name}.csv", index=False)
        pubn("tune", f"{name}.csv", "--out", name, *search)
    # The labels decide on which rows the columns' scales are fitted, so the last digits differ.
    trials = (pd.read_csv(f"{name}/trials.csv") for name in ("same", "changed"))
    pd.testing.assert_frame_equal(*trials, atol=0.01)
    same, changed = result_of("same"), result_of("changed")
    assert same["measured_on"] == "latest rows"
    assert same["estimated"]["auc"]["value"] > 0.9 > changed["estimated"]["auc"]["value"]
    assert same["baselines"]["default_settings"]["verdict"] == "better"
    assert changed["baselines"]["default_settings"]["verdict"] != "better"
