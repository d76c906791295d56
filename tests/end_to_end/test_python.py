"""Python reaches all that the commands do."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import SETTINGS, leads, messages, pooled, scores_of
from sklearn.model_selection import cross_val_predict

from keras_pubn import PUbNClassifier, PUbNError, Review

pytestmark = pytest.mark.filterwarnings("ignore:few_positives")
QUICK = {"settings": SETTINGS | {"baselines": False}, "prior": 0.3, "rho": 0.3, "random_state": 0}
NEW = leads(300, seed=2).drop(columns=["status", "truth"])


def test_a_fitted_model_saves_reports_explains_and_exports(pubn):
    table = leads()
    x = table.drop(columns=["id", "status", "truth"]).assign(same="always")
    with pytest.warns(UserWarning, match="column_dropped.*'same'"):
        model = PUbNClassifier(**QUICK).fit(pl.from_pandas(x), table.status, table.index // 2)
    model.save("run")
    model.report("page.html")
    assert "Spend (€) = " in Path("page.html").read_text("utf-8")
    assert len(pd.read_csv("run/ranked.csv")) == (table.status == "").sum()
    assert len(Review("run").next(5)) == 5
    with pytest.raises(PUbNError, match="already exists"):
        model.save("run")
    NEW.to_csv("new.csv", index=False)
    pubn("predict", "run", "new.csv", "--reasons", 1, "--id", "id")
    written, explained = scores_of("scores.csv"), model.explain(NEW.set_index("id"), reasons=1)
    pd.testing.assert_frame_equal(explained, written, atol=1e-6)
    assert (model.export("serving") / "saved_model.pb").is_file()

    copy = pickle.loads(pickle.dumps(model))
    copy.save("again")
    loaded = PUbNClassifier.load("again")
    assert loaded.result_ == model.result_ and loaded.prior == 0.3
    np.testing.assert_array_equal(loaded.predict(pl.from_pandas(NEW)), explained.prediction)
    with pytest.warns(UserWarning, match="drift_gaps: Column 'city'"):
        loaded.predict(NEW.assign(city=None))
    with pytest.raises(PUbNError, match="report.html"):
        loaded.report("page.html")


def test_the_reasons_of_a_text_are_its_telling_words():
    texts, y, _ = messages()
    explained = PUbNClassifier(**QUICK).fit(texts, y).explain(messages(200, seed=1)[0])
    first = explained.reason_1[explained.prediction == 1]
    assert len(first) > 40
    assert first.str.fullmatch("text contains '(refund|déjà|card|退|款|fee)'").mean() > 0.9


@pytest.mark.parametrize("negatives", [0, -1])
def test_cross_val_predict_says_why_it_gives_no_probabilities(negatives):
    x, y, _ = pooled()
    with pytest.raises(PUbNError, match="cross_val_predict"):
        cross_val_predict(PUbNClassifier(), x, np.where(y, y, negatives), method="predict_proba")


THREADS = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from samples import pooled
from keras_pubn import PUbNClassifier

def fit(late):
    while late and "tensorflow" not in sys.modules:
        time.sleep(0.001)
    x, y, _ = pooled()
    return PUbNClassifier(**{options}).fit(x, y).predict_proba(x)

with ThreadPoolExecutor(2) as pool:
    first, second = pool.map(fit, [False, True])
assert (first == second).all()
"""


@pytest.mark.slow
def test_two_first_fits_in_threads_agree():
    command = [sys.executable, "-c", THREADS.format(options=QUICK)]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=200)


def test_repeated_ids_are_not_saved(tmp_path):
    table = leads().assign(id=lambda t: t.id.str[:-1])
    model = PUbNClassifier(
        **QUICK | {"settings": QUICK["settings"] | {"id": "id"}}, learner="linear"
    )
    with pytest.raises(PUbNError, match="IDs repeat"):
        model.fit(table.drop(columns=["status", "truth"]), table.status).save(tmp_path / "run")
