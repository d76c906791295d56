"""`pubn train` and the run folder."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from samples import QUICK, codes_of, leads, pooled, posts, result_of, scores_of
from sklearn.metrics import roc_auc_score

from keras_pubn.config import make_config, presets, read_config
from keras_pubn.data.readers.open import open_rows
from keras_pubn.data.splits import make_folds
from keras_pubn.method.risks import METHODS

TABLE = ["leads.csv", "--label", "status", "--id", "id", "--ignore", "truth"]


def test_with_no_data_it_learns_digits(pubn):
    finished = pubn("train", "--set", "refine_rounds=1")
    assert result_of("runs/digits")["test"]["error"] < 0.1
    assert "250 positive, 120 negative, 900 unlabeled" in finished.out
    assert "Device: CPU" in finished.out
    assert finished.out.count("validation loss") >= 2
    assert list(Path("runs/digits/logs").rglob("events.*"))


def test_the_run_ranks_the_blank_rows_and_knows_its_quality(table_run):
    result, scores = result_of(table_run / "run"), scores_of(table_run / "run")
    table = leads(1500).set_index("id")
    assert sorted(scores.index) == list(table.index[table.status == ""])
    assert scores.probability.is_monotonic_decreasing
    truth = table.truth[scores.index]
    assert (scores.prediction != truth).mean() < 0.07
    assert scores.probability.mean() == pytest.approx(truth.mean(), abs=0.04)
    assert result["prior"]["low"] < table.truth.mean() < result["prior"]["high"]
    assert 0.2 < result["rho"]["value"] < 0.33  # The truth is 0.3, and it leans low.
    recall = result["estimated_blank"]["recall"]
    assert recall["low"] - 0.02 < scores.prediction[truth == 1].mean() < recall["high"] + 0.02
    assert codes_of(table_run / "run") <= {"prior_upper_bound"}


def test_the_saved_config_repeats_the_run_and_a_seed_changes_it(pubn, table_run):
    pubn("train", "--config", table_run / "run/config.json", "--out", "same")
    pubn("train", "--config", table_run / "run/config.json", "--out", "other", "--seed", 1)
    assert scores_of("same").equals(scores_of(table_run / "run"))
    assert not scores_of("other").equals(scores_of("same"))


def test_separate_files_are_separate_samples(pubn):
    table, population = leads(900).drop(columns="truth"), leads(900, seed=1)
    for label in ("positive", "negative"):
        table[table.status == label].drop(columns="status").to_csv(f"{label}.csv", index=False)
    population.drop(columns=["status", "truth"]).to_parquet("u.parquet")
    files = ["--positives", "positive.csv", "--negatives", "negative.csv"]
    pubn("train", *files, "--unlabeled-data", "u.parquet", "--id", "id", "--out", "run", *QUICK)
    result = result_of("run")
    assert result["sampling"] == "separate"
    # With 100 positives and classes that overlap, only the interval can be held to the truth.
    assert result["prior"]["low"] <= population.truth.mean() <= result["prior"]["high"] < 0.5


def test_sorted_rows_with_more_positives_than_blanks_work(pubn):
    table = leads(900).sort_values("truth")
    table["status"] = np.where((table.truth == 1) & (table.index % 5 > 0), "yes", "")
    table = table[(table.truth == 1) | (table.index % 8 == 0)]
    table.to_csv("leads.csv", index=False)
    pubn("train", *TABLE, "--out", "run", *QUICK)
    scores = scores_of("run")
    assert result_of("run")["counts"]["positive"] > len(scores)
    assert (scores.prediction != table.set_index("id").truth[scores.index]).mean() < 0.2


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--prior", 0.65], "prior_contradicted"),
        (["--prior", 0.3, "--rho", 0.65], "rho_too_high"),
    ],
)
def test_wrong_shares_are_warned_of_everywhere(pubn, flags, code):
    leads().to_csv("leads.csv", index=False)
    finished = pubn("train", *TABLE, "--out", "run", *flags, *QUICK)
    message = next(w["message"] for w in result_of("run")["warnings"] if w["code"] == code)
    assert message in finished.out
    assert message[:30] in Path("run/report.html").read_text()


def test_a_prior_below_the_labeled_share_is_refused(pubn):
    leads().to_csv("leads.csv", index=False)
    assert "already labeled positive" in pubn("train", *TABLE, "--prior", 0.08, status=2).err


def test_the_default_network_learns_from_pseudo_labels(pubn):
    """The quick settings name a learning rate for σ̂, which makes the network follow the risk."""
    table = leads(1500)
    table.to_csv("leads.csv", index=False)
    pubn("train", *TABLE, "--out", "run")
    assert result_of("run")["trained_by"] == "pseudo_labels"
    scorer = keras.saving.load_model("run/model.keras")
    (batch,) = open_rows(Path("leads.csv"), scorer.preprocessor.schema, make_config({}))(None)
    features = scorer.preprocessor.features(batch)
    # The best possible AUC is 0.99 here, and an untrained network's is anything up to 0.9.
    for network in scorer.networks:
        assert roc_auc_score(table.truth, np.ravel(network(features))) > 0.95


def test_labels_without_signal_are_warned_of(pubn):
    table = leads()
    table.assign(status=np.random.default_rng(0).permutation(table.status)).to_csv("leads.csv")
    pubn("train", *TABLE, "--out", "run", "--prior", 0.15, *QUICK)
    assert codes_of("run") >= {"negatives_like_positives", "no_signal", "few_positives"}


def test_nan_is_reported_with_its_cause(pubn):
    x, y, _ = pooled()
    np.savez("data.npz", x=x, y=np.array(["no", "yes", ""])[y])
    error = pubn("train", "data.npz", *QUICK, "sigma_learning_rate=1e30", status=2).err
    assert "NaN" in error and "learning rate" in error


def test_the_report_is_self_contained_and_escapes_text(pubn):
    attack = "<script>alert(1)</script>"
    table = leads().assign(id=lambda t: "=" + t.id, city=lambda t: t.city + attack)
    table.rename(columns={"class": attack}).to_csv("leads.csv", index=False)
    pubn("train", *TABLE, "--out", "run", *QUICK)
    page = Path("run/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:') and page.count("<polyline") > 4
    assert scores_of("run").index.str.startswith("'=").all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "learnig_rate=0.1"], "Did you mean 'learning_rate'"),
        (["--set", "epochs=0"], "epochs is 0"),
        (["--prior", 0.8, "--rho", 0.3], "above 1"),
        (["--set", 'negative_weights={"2": 1}'], "both positive_classes and negative_weights"),
        (["--set", "positive_count=5000"], "positive_count asks for 5,000"),
        (["--config", "cifar_vehicle.json"], "Did you mean 'cifar_vehicles.json'"),
        (["--threshold", "best"], "f1, precision=0.9"),
        (["--set", "format_version=99"], "Upgrade"),
        (["missing.csv"], "does not exist"),
    ],
)
def test_mistakes_get_their_own_message(pubn, arguments, words):
    assert words in pubn("train", *arguments, status=2).err
    assert not Path("runs").exists()


def test_presets_are_valid_and_cover_the_paper():
    configs = {name: make_config(read_config(name)) for name in presets()}
    assert len(configs) == 15
    assert all(set(config.paper) <= set(METHODS) for config in configs.values())
    assert configs["mnist_135.json"].paper["nnpnu"] == {"gamma": 0.3, "learning_rate": 0.01}


@pytest.mark.parametrize(("count", "common"), [(1, False), (2, False), (5, False), (3, True)])
def test_no_row_is_on_two_sides_of_a_fold(count, common):
    labels = np.repeat([0, 1, 2], [10, 5, 100])
    folds = make_folds(labels, True, count, 0, common)
    for fold in folds:
        parts = [fold.train, fold.validation, fold.holdout]
        assert sorted(np.concatenate([part.rows() for part in parts])) == list(range(115))
        assert all(
            len(part.positive) and np.isin(part.positive, part.unlabeled).all() for part in parts
        )
    held = pd.Series(np.concatenate([fold.holdout.rows() for fold in folds])).value_counts()
    assert (held == (count if common else 1)).all()


def test_thresholds_are_chosen_and_kept(pubn):
    leads(1500).to_csv("leads.csv", index=False)
    pubn("train", *TABLE, "--out", "run", "--threshold", "recall=0.6", *QUICK, "folds=3")
    leads(2000, seed=3).to_csv("new.csv", index=False)
    figures = json.loads(pubn("evaluate", "run", "new.csv", "--label", "truth").out)
    assert result_of("run")["threshold"] > 0.7
    # 180 labeled positives choose and 600 new ones measure: 2.5 standard errors are 0.1.
    assert figures["recall"] == pytest.approx(0.6, abs=0.1)


def test_long_texts_are_learned_by_topic_with_an_estimated_prior(pubn):
    table = posts(4000)
    table.drop(columns="truth").to_csv("posts.csv", index=False)
    flags = ["--label", "status", "--id", "id", "--out", "run", *QUICK, "refine_rounds=0"]
    pubn("train", "posts.csv", *flags)
    result, scores = result_of("run"), scores_of("run")
    assert "topics" in result["learners"]  # tests/models/test_topics.py shows what it adds.
    assert result["prior"]["low"] < table.truth.mean() < result["prior"]["high"]
    # The bound lies between two peers: logistic regression errs on 9% of these texts with the same
    # labels, and on 5.5% with all of them. The noise of such a figure is 0.4 points.
    assert (scores.prediction != table.set_index("id").truth[scores.index]).mean() < 0.07
    pubn("predict", "run", "posts.csv", "--out", "all.csv")
    assert (scores_of("all.csv").prediction.to_numpy() != table.truth).mean() < 0.07
