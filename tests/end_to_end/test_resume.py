"""Interrupted runs and searches, within one process."""

import errno
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import NETWORK, codes_of, pooled, result_of, scores_of

from keras_pubn.models.neural.checkpoints import Checkpoints

RUN = ["data.npz", *NETWORK, "checkpoint_seconds=0"]
SPACE = {"tau": [0.5, 0.9], "learning_rate": [0.001, 0.01], "sigma_learning_rate": [0.003, 0.01]}


@pytest.fixture
def epochs(pubn, monkeypatch):
    """Counts the epochs trained by step, and presses Ctrl-C after the totals in `stops`."""
    x, y, _ = pooled(600)
    np.savez("data.npz", x=x, y=np.array(["no", "yes", ""])[y])
    counts, save = Counter(), Checkpoints.save
    counts.stops = []

    def counting(self, key, state):
        save(self, key, state)
        counts[key] += 1
        if counts.total() in counts.stops:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", counting)
    return counts


def change_one_value():
    data = dict(np.load("data.npz"))
    data["x"][17, 0] += 1
    np.savez("data.npz", **data)


def space(**changes):
    return f"search.space={json.dumps(SPACE | changes)}"


def test_resuming_in_each_step_changes_nothing(pubn, epochs):
    pubn("train", *RUN, "refine_rounds=1", "--out", "whole")
    epochs.clear()
    epochs.stops += [2, 4, 7, 10]
    printed = pubn("train", *RUN, "refine_rounds=1", status=130).err.split()
    again = printed[printed.index("pubn") + 1 :]
    for _ in epochs.stops[1:]:
        pubn(*again, status=130)
    pubn(*again)
    assert epochs.total() == 12
    assert scores_of("runs/data").equals(scores_of("whole"))
    assert "already finished" in pubn(*again).out
    change_one_value()
    assert "the values of 'x' changed" in pubn(*again, status=2).err


def test_changes_are_refused_with_the_difference(pubn, epochs):
    epochs.stops.append(1)
    pubn("train", *RUN, "--out", "run", status=130)
    assert "--resume" in pubn("train", *RUN, "--out", "run", status=2).err
    resume = ["--out", "run", "--resume"]
    assert "tau was 0.7 and is now 0.5" in pubn("train", *RUN, "tau=0.5", *resume, status=2).err
    change_one_value()
    assert "the values of 'x' changed" in pubn("train", *RUN, *resume, status=2).err


def test_a_full_disk_leaves_the_last_checkpoint_good(pubn, epochs, monkeypatch):
    pubn("train", *RUN, "--out", "whole")
    epochs.clear()
    savez = np.savez

    def filling(path, **arrays):
        if epochs.total() < 6:
            return savez(path, **arrays)
        path.write_bytes(b"half a file")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", filling)
    assert "No space left" in pubn("train", *RUN, "--out", "run", status=2).err
    monkeypatch.setattr(np, "savez", savez)
    pubn("train", *RUN, "--out", "run", "--resume")
    assert epochs.total() == 8
    assert scores_of("run").equals(scores_of("whole"))


def test_a_resumed_grid_repeats_nothing_and_shares_sigma(pubn, epochs, monkeypatch):
    epochs.stops.append(8 + 2 * 4 + 1)
    before = pubn("tune", *RUN, space(), "--out", "run", status=130).out
    after = pubn("tune", *RUN, space(), "--out", "run", "--resume").out
    assert (before.count("Trial "), after.count("Trial ")) == (2, 3)  # with the default
    assert Counter(key.split("-")[0] for key in epochs) == {"sigma": 2, "pubn": 5}
    assert set(epochs.values()) == {4}

    trials, config = pd.read_csv("run/trials.csv"), json.loads(Path("run/config.json").read_text())
    assert trials.validation_auc.is_monotonic_decreasing and trials.is_default.sum() == 1
    assert all(config[name] == trials[name][0] for name in SPACE)
    assert result_of("run")["validation_risk"] == pytest.approx(trials.validation_risk[0])
    assert Path("run/trials.png").exists()
    logs = [path.read_bytes() for path in Path("run/logs").glob("trial-*/events.*")]
    assert sum(b"_hparams_" in log for log in logs) == 5
    pubn("train", "--config", "run/config.json", "--out", "again")
    assert scores_of("again").equals(scores_of("run"))


@pytest.mark.slow
@pytest.mark.parametrize("tuner", ["random", "bayesian", "hyperband"])
def test_other_tuners_resume(pubn, epochs, tuner):
    rates = space(learning_rate={"min": 1e-3, "max": 0.03, "log": True}, sigma_learning_rate=[0.01])
    search = ["tune", *RUN, rates, "--tuner", tuner, "--max-trials", 4, "--out", "run"]
    epochs.stops.append(9)
    out = pubn(*search, status=130).out + pubn(*search, "--resume").out
    assert out.count("Trial ") == len(pd.read_csv("run/trials.csv")) >= 3
    assert max(epochs.values()) == 4
    pubn("predict", "run", "data.npz")


def test_failed_trials_are_reported(pubn, epochs):
    one = {"tau": [0.7], "sigma_learning_rate": [1e30, 0.01]}
    pubn("tune", *RUN, space(**one, learning_rate=[1e30, 0.01]), "--out", "run")
    assert "failed_trials" in codes_of("run")
    assert "NaN" in pd.read_csv("run/trials.csv").failure.iloc[-1]
    hopeless = ["learning_rate=1e30", space(**one, learning_rate=[1e30])]
    assert "All 2 trials failed" in pubn("tune", *RUN, *hopeless, status=2).err


def test_the_prior_cannot_be_searched(pubn):
    assert "cannot be searched" in pubn("tune", "--set", "search.space.prior=[0.3]", status=2).err


def test_a_search_refuses_a_cluster_before_joining_it(pubn, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{}")
    assert "not through TF_CONFIG" in pubn("tune", status=2).err
