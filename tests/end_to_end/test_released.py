"""What release 0.1.0 saved still scores the same, and every release's names and flags stay."""

import importlib
import inspect
import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from samples import scores_of

import keras_pubn
from keras_pubn.upgrade import FORMAT_VERSION

RELEASED = Path(__file__).parents[1] / "data" / "format_1"
COMMANDS = json.loads((RELEASED / "commands.json").read_text())
NEW_INPUTS = {
    "table": "new_leads.csv",
    "text": "new_messages.csv",
    "array": "new_points.npz",
    "image_compact": "new_images",
    "image_shallow": "new_images",
    "image_convnet": "new_images",
    "image_encoder": "new_images",
    "text_encoder": "new_messages.csv",
}
SAVED_CLASSES = """ArrayFeatures Bag BatchNorm GroupLasso ImageEncoder ImageFeatures MirrorAverage
    Numbers PUbNModel PooledConvolutions Scorer TableFeatures TermSum TextEncoder"""


@pytest.fixture
def released(pubn, tmp_path, monkeypatch):
    """The command, in a copy of the fixtures."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PUBN_CACHE_DIR", "cache")
    return pubn


def assert_same_scores(path, expected, tolerance=1e-5):
    now, then = (pd.read_csv(p, dtype={"id": str}, index_col="id") for p in (path, expected))
    assert sorted(now.index) == sorted(then.index)
    now = now.loc[then.index]
    np.testing.assert_allclose(now.probability, then.probability, rtol=0, atol=tolerance)
    assert now.prediction.tolist() == then.prediction.tolist()


def test_the_fixtures_hold_every_saved_class():
    names = set()
    for path in RELEASED.rglob("*.keras"):
        with zipfile.ZipFile(path) as archive:
            config = archive.read("config.json")
        json.loads(config, object_hook=lambda part: names.add(part.get("registered_name")))
    ours = {name for name in names if str(name).startswith("keras_pubn>")}
    assert ours == {f"keras_pubn>{name}" for name in SAVED_CLASSES.split()}


@pytest.mark.parametrize(
    "run",
    [pytest.param(run, marks=[pytest.mark.encoders] * ("encoder" in run)) for run in NEW_INPUTS],
)
def test_a_run_gives_its_saved_scores(released, run):
    released("predict", run, NEW_INPUTS[run], "--out", "now.csv")
    assert_same_scores("now.csv", f"expected/{run}.csv")


@pytest.mark.parametrize("name", ["frame", "own_network"])
def test_a_pickled_estimator_gives_its_saved_scores(name):
    estimator = pickle.loads((RELEASED / f"{name}.pickle").read_bytes())
    if name == "frame":
        rows = pd.read_csv(RELEASED / "new_leads.csv")
    else:
        rows = np.load(RELEASED / "new_points.npz")["x"]
    expected = pd.read_csv(RELEASED / "expected" / f"{name}.csv")
    np.testing.assert_allclose(estimator.predict_proba(rows)[:, 1], expected.probability, 0, 1e-5)
    assert estimator.predict(rows).tolist() == expected.prediction.tolist()
    assert (estimator.prior_, estimator.rho_, estimator.threshold_) == (0.3, 0.3, 0.4)
    assert estimator.get_params()["random_state"] == 1
    assert len(estimator.networks_) == len(estimator.sigma_networks_) == 1


def test_an_unpickled_estimator_saves_a_run_with_its_settings(tmp_path):
    pickle.loads((RELEASED / "frame.pickle").read_bytes()).save(tmp_path / "run")
    loaded = keras_pubn.PUbNClassifier.load(tmp_path / "run")
    assert (loaded.prior, loaded.threshold, loaded.random_state) == (0.3, 0.4, 1)
    assert loaded.learner == "network"


def test_a_keras_model_gives_its_saved_scores():
    from keras_pubn import PUbNModel, Risk

    model = keras.saving.load_model(RELEASED / "pubn_model.keras")
    assert isinstance(model, PUbNModel)
    assert model.risk == Risk("nnpnu", prior=0.3, gamma=0.4)
    logits = np.ravel(model(np.load(RELEASED / "new_points.npz")["x"]))
    expected = pd.read_csv(RELEASED / "expected" / "pubn_model.csv")
    np.testing.assert_allclose(logits, expected.logit, rtol=0, atol=1e-5)


@pytest.mark.parametrize("run", ["table", "text"])
def test_a_saved_config_trains_with_its_settings(released, run):
    released("train", "--config", f"{run}/config.json", "--out", "again")
    then, now = (json.loads(Path(each, "config.json").read_text()) for each in (run, "again"))
    same = then.keys() - {"format_version", "input"}
    assert {key: now[key] for key in same} == {key: then[key] for key in same}
    assert (now["format_version"], now["learner"]) == (FORMAT_VERSION, "network")


@pytest.mark.parametrize("run", ["interrupted_run", "interrupted_search"])
def test_interrupted_work_is_trained_again_with_its_settings(released, run):
    started = json.loads(Path(run, "checkpoint/started.json").read_text())["config"]
    said = released(*COMMANDS[run].split(), "--out", run, "--resume").out
    # After a search, the best trial's own new checkpoint is used.
    assert "those steps start again" in said and "from checkpoint" not in said.split("Best of")[0]
    config = json.loads(Path(run, "config.json").read_text())
    assert (config["network"], config["learner"]) == (started["network"], "network")
    assert scores_of(run).probability.corr(scores_of(f"expected/{run}.csv").probability) > 0.9


def test_the_command_of_a_finished_run_finds_nothing_left_to_do(released):
    released(*COMMANDS["table"].split(), "--out", "table", "--resume")
    for name in ("model.keras", "scores.csv", "result.json"):
        assert Path("table", name).read_bytes() == (RELEASED / "table" / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[(name, "") for name in ("PUbNError", "FittedNetwork", "serve")],
        *[(f"Estimated{metric}", "") for metric in ("AUC", "Precision", "Recall")],
        ("Review", "run recall reviewer"),
        ("compare", "config out methods seeds * test resume"),
        (
            "fit_network",
            "network positive unlabeled negative * method prior rho sampling threshold epochs seed "
            "steps_per_epoch batch_sizes optimizer metrics callbacks strategy settings verbose",
        ),
        (
            "PUbNClassifier",
            "method * learner prior rho network sampling threshold settings random_state verbose",
        ),
        ("PUbNHyperModel", "network prior rho method space"),
        ("PUbNModel", "network risk l2"),
        ("Risk", "name prior rho gamma eta loss beta reversal_rate unlabeled_share"),
        ("choose_eta", "unlabeled_sigma tau prior rho"),
        (
            "interleave",
            "positive unlabeled negative * batch_sizes sigma seed training",
        ),
        ("linear_rademacher", "x weight_norm"),
        (
            "error_bound",
            "* prior rho eta counts rademacher max_loss lipschitz sigma_error share_below_eta "
            "delta",
        ),
    ],
)
def test_public_names_keep_their_arguments(name, arguments):
    found = getattr(keras_pubn, name)
    assert name in keras_pubn.__all__
    if arguments:
        in_order, _, by_name = (part.split() for part in arguments.partition("*"))
        signature = inspect.signature(found)
        assert list(signature.parameters)[: len(in_order)] == in_order
        signature.bind(*in_order, **dict.fromkeys(by_name))


def test_the_two_documented_modules_stay():
    assert callable(importlib.import_module("keras_pubn.cli").main)
    importlib.import_module("keras_pubn.scoring.scorer")  # It registers the saved layers.
    assert keras.saving.get_registered_object("keras_pubn>Scorer")


READING = """--delimiter ; --decimal , --date-order dmy --encoding cp1250 --header-row 2
    --sheet one"""
LABELS = "--label status --positive-label a --positive-label b --negative-label c"
DATA = f"""{READING} {LABELS} --unlabeled-label d --id id --ignore a b --type c=number d=date
    --sampling pooled --data-dir data --set epochs=2 folds=1"""
TRAINING = f"""{DATA} --out out --prior 0.3 --rho 0.2 --threshold precision=0.9 --method nnpu
    --recipe paper --encoder dinov2-small --seed 1 --resume"""


@pytest.mark.parametrize(
    "command",
    [
        f"train absent.csv {TRAINING}",
        f"tune absent.csv {TRAINING} --tuner hyperband --max-trials 2",
        f"inspect absent.csv {DATA}",
        "train --positives absent.csv --unlabeled-data absent.csv --negatives absent.csv",
        "train --config absent.json",
        f"predict absent absent.csv {READING} --out out.csv --id id --threshold 0.4",
        f"evaluate absent absent.csv {READING} {LABELS} --threshold 0.4",
        "export absent --out serving --threshold 0.4",
    ],
    ids=lambda command: command.split()[0],
)
def test_old_flags_still_parse(pubn, command):
    """Each command gets past its flags, as far as the missing file."""
    complaint = pubn(*command.split(), status=2).err
    assert "absent" in complaint
    assert "usage:" not in complaint


# The flags that later releases added.
LATER_DATA = "group time asked labeled-by quoting"
LATER_TRAINING = f"from value cost by learner {LATER_DATA}"
LATER_FLAGS = {
    "train": LATER_TRAINING,
    "tune": LATER_TRAINING,
    "inspect": f"duplicates {LATER_DATA}",
    "compare": f"methods seeds test out resume {LATER_TRAINING}",
    "predict": "keep keep-all reasons sort group value strict quoting",
    "serve": "threshold port host decimal date-order",
    "start": "out positives negatives about id ignore type seed label positive-label sheet",
    "add": "",
    "next": "out count audit reviewer second recall",
    "answer": "reviewer recall",
    "status": "json out methods recall",
    "review": "port reviewer second recall",
}


@pytest.mark.parametrize("command", LATER_FLAGS)
def test_later_flags_stay(pubn, capsys, command):
    with pytest.raises(SystemExit, match="^0$"):
        pubn(command, "--help")
    flags = re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.MULTILINE)
    assert set(LATER_FLAGS[command].split()) <= set(flags)
