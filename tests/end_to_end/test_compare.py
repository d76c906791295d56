"""`pubn compare`: its table from plain values, and its runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import NETWORK, SETTINGS, pooled
from scipy import stats

from keras_pubn import PUbNError, compare
from keras_pubn.cli import comparing, training


def runs_of(errors, **others):
    rows = [(m, seed, e) for m, own in errors.items() for seed, e in enumerate(own)]
    usual = {"auc": 0.9, "seconds": 1, "learners": "network", "measured_by": "true labels"}
    return pd.DataFrame(rows, columns=["method", "seed", "error"]).assign(**usual | others)


def test_the_test_is_paired_by_seed():
    best = np.array([0.02, 0.10, 0.06])
    errors = {"nnpnu": best + [0.010, 0.011, 0.012], "pubn": best, "pu_pn": best[::-1] + 0.001}
    runs = runs_of(errors).sample(frac=1, random_state=0)
    p = comparing.summary(runs)["p"]
    assert p["nnpnu"] == pytest.approx(2 * stats.t.sf(11 * 3**0.5, 2)) and p["pu_pn"] > 0.9
    text = comparing.in_markdown(runs, resamples=True)
    assert "**6.00 ± 4.00**" in text and "**6.10 ± 4.00**" in text and " 7.10 ± 4.05 " in text
    assert "ESTIMATES" not in text and "same rows" not in text and "ensemble" not in text


def test_the_table_says_what_it_cannot_show():
    runs = runs_of({"pubn": [0.1], "nnpu": [0.2]}, measured_by="estimate")
    text = comparing.in_markdown(runs.assign(learners=["trees network", "network"]), False)
    assert "Estimated error" in text and "ESTIMATES" in text and "**" not in text
    assert "PUbN (ensemble)" in text and "--learner network" in text and "no sd" in text


@pytest.fixture
def flags(pubn):
    x, y, _ = pooled(500)
    np.savez("data.npz", x=x, y=np.array(["no", "yes", ""])[y])
    x, _, truth = pooled(seed=1)
    np.savez("test.npz", x=x, y=truth)
    return ["compare", "data.npz", "--out", "out", *NETWORK]


def test_a_comparison_resumes_and_measures_as_evaluate_does(pubn, flags, monkeypatch):
    flags, train = [*flags, "--methods", "nnpu", "pn", "--seeds", 3], training.train

    def interrupted(config, *rest):
        if config.method == "pn":
            raise KeyboardInterrupt
        return train(config, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(training, "train", interrupted)
        assert pubn(*flags, status=130).err.endswith("--resume\n")
    first = Path("out/nnpu-3/model.keras").stat().st_mtime_ns
    assert "add --resume" in pubn(*flags, status=2).err
    assert "ESTIMATES" in pubn(*flags, "--resume").out
    assert Path("out/nnpu-3/model.keras").stat().st_mtime_ns == first
    assert "prior was 0.3" in pubn(*flags, "--resume", "--prior", 0.2, status=2).err

    config = SETTINGS | {"input": "data.npz", "rho": 0.3, "baselines": False, "learner": "network"}
    with pytest.raises(PUbNError, match="prior was 0.3 and is now not given"):
        compare(config, "out", ["upu"], [3], resume=True)
    config["prior"] = 0.3
    runs = compare(config, "out", ["nnpu", "pn"], [3], test="test.npz", resume=True)
    assert runs.error[1] == json.loads(pubn("evaluate", "out/pn-3", "test.npz").out)["error"]
    assert (
        runs.error[0] < runs.error[1]
    )  # PN takes the negatives that nobody labeled for positives.
    assert pd.read_csv("out/comparison.csv").measured_by.tolist() == ["true labels"] * 2
    assert Path("out/comparison.png").read_bytes().startswith(b"\x89PNG")


def test_mistakes_are_refused_before_any_training(pubn, flags):
    for extra, said in {
        "--method nnpu": "takes --methods",
        "--set seed=7": "sets seed",
        "--seeds 1 -1": "seed is -1",
        "--set learner=trees": "does not go with",
        "--test none.npz": "none.npz",
        "--rho 0": "pu_pn needs rho",
        "--out . --resume": "is no comparison",
    }.items():
        assert said in pubn(*flags, *extra.split(), status=2).err
    assert not Path("out").exists()
