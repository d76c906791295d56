"""Hyperband's trials, on made-up risks."""

from collections import defaultdict

import keras_tuner
import pytest

from keras_pubn.config import make_config
from keras_pubn.training.tuners import make_oracle

USUAL = {"tau": [0.5, 0.7, 0.9], "learning_rate": [1e-3, 3e-3, 1e-2]}
WIDE = USUAL | {"gamma": [0.1, 0.3, 0.5, 0.7, 0.9]}


def hyperband(folder, space, max_trials=None, workers=1):
    """The epochs of each trial, by its settings. The lowest settings have the lowest risk."""
    search = {"tuner": "hyperband", "max_trials": max_trials}
    oracle = make_oracle(make_config({"epochs": 20, "search": search}), space)
    keras_tuner.Tuner(oracle, lambda hp: None, directory=folder)
    oracle.verbose, epochs = 0, defaultdict(list)
    while trials := [
        trial
        for trial in (oracle.create_trial(f"worker{at}") for at in range(workers))
        if trial.status == "RUNNING"
    ]:
        for trial in trials:
            settings = tuple(trial.hyperparameters[name] for name in space)
            epochs[settings].append(trial.hyperparameters["tuner/epochs"])
            oracle.update_trial(trial.trial_id, {"validation_risk": sum(settings)})
            trial.status = "COMPLETED"
            oracle.end_trial(trial)
    return epochs


@pytest.mark.parametrize("workers", [1, 3])
def test_a_small_space_is_tried_whole_and_its_best_gets_all_epochs(tmp_path, workers):
    epochs = hyperband(tmp_path, USUAL, workers=workers)
    assert sorted(epochs.values()) == [[3]] * 6 + [[3, 7]] * 2 + [[3, 7, 20]]
    assert epochs[0.5, 1e-3] == [3, 7, 20]


@pytest.mark.parametrize("max_trials", [1, 2, 3, 8, 22])
def test_max_trials_leaves_room_to_promote(tmp_path, max_trials):
    epochs = hyperband(tmp_path, WIDE, max_trials)
    assert sum(map(len, epochs.values())) == max_trials
    assert epochs[min(epochs, key=sum)][-1] == 20


def test_a_wide_space_gets_every_bracket(tmp_path):
    first_rounds = [epochs[0] for epochs in hyperband(tmp_path, WIDE).values()]
    assert first_rounds == [3] * 12 + [7] * 6 + [20] * 4
