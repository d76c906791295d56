"""A table in which someone checked the rows that looked likeliest, from training to retraining."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import result_of
from scipy.special import expit

from keras_pubn import Review
from keras_pubn.cli import main
from keras_pubn.review.session import Session
from keras_pubn.review.web.screening import Screening
from keras_pubn.runs.folder import Run

FLAGS = ["--label", "label", "--id", "id", "--learner", "linear", "--set", "folds=3"]
STAKES = ["--value", "amount", "--cost", "150", "--by", "region"]


def claims(checks, rows=3000):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, 4))
    truth = generator.random(rows) < expit(1.5 * x[:, 0] + 2.5 * x[:, 1] - 2.5)
    checked = generator.random(rows) < checks(x[:, 0])
    table = pd.DataFrame(x.round(3)).add_prefix("x")
    table = table.assign(
        id=table.index,
        amount=generator.lognormal(5, 1.2, rows).round(2),
        region=generator.choice(["North", "north", "South", "<b>East</b>"], rows),
        label=np.where(checked, np.where(truth, "yes", "no"), ""),
    )
    return table, truth


WORKED, TRUTH = claims(lambda x: 0.6 * expit(3 * x - 2.5))
TOP = claims(lambda x: x > 1.1)[0]


def covers(interval, truth):
    return interval["low"] <= truth <= interval["high"]


def decided(sheet):
    return sheet.assign(decision=np.where(TRUTH[sheet["id"].astype(int)], "positive", "negative"))


def asked_how():
    return [event.how for event in Session(Run(Path("run"))).store.log().asked]


@pytest.fixture(scope="module")
def with_stakes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worked")
    WORKED.to_csv(path := folder / "claims.csv", index=False)
    assert main(["train", str(path), *STAKES, "--out", str(folder / "run"), *FLAGS]) == 0
    return folder


@pytest.fixture
def worked(pubn, with_stakes):
    shutil.copytree(with_stakes, ".", dirs_exist_ok=True)
    return result_of("run")


def test_checked_rows_are_noticed_and_counted(worked):
    assert (worked["labeled_by"]["value"], worked["labeled_by"]["source"]) == (
        "checked",
        "estimated",
    )
    assert covers(worked["remaining"], TRUTH[WORKED.label == ""].sum())
    assert "marked each yes or no" in Path("run/report.html").read_text("utf-8")
    status = Review("run").status()["remaining"]
    assert all(abs(status[end] - worked["remaining"][end]) <= 1 for end in ("low", "value", "high"))
    doubted = pd.read_csv("run/doubted.csv")
    assert len(doubted) == worked["doubted"] > 0 and doubted.doubt.is_monotonic_decreasing
    assert (WORKED.label[doubted.id].to_numpy() == "yes").tolist() == (
        doubted.labeled == "positive"
    ).tolist()


def test_adding_the_same_rows_again_keeps_the_count(worked, with_stakes):
    before = Review("run").status()["remaining"]
    assert Review("run").add(with_stakes / "claims.csv")["remaining"] == before


def test_the_list_goes_by_what_is_at_stake(worked):
    ranked, at_stake = pd.read_csv("run/ranked.csv"), WORKED.amount * TRUTH * (WORKED.label == "")
    assert ranked.expected_value.is_monotonic_decreasing
    np.testing.assert_allclose(
        ranked.expected_value, ranked.chance * ranked.amount, atol=0.01, rtol=1e-3
    )
    assert at_stake[ranked.id[:200]].sum() > at_stake[ranked.nlargest(200, "chance").id].sum()
    assert covers(worked["value"]["left"], at_stake.sum())
    assert worked["cost"]["rows"] == (ranked.expected_value > 150).sum()
    levels = worked["by"]["levels"]
    assert len(levels) == 3 and levels[0]["level"].lower() == "north"
    assert sum(one["remaining"]["value"] for one in levels) == pytest.approx(
        worked["remaining"]["value"]
    )
    assert "&lt;b&gt;East" in Path("run/report.html").read_text("utf-8")


def test_predict_sorts_by_value(pubn, worked):
    WORKED[:50].assign(worth=[f"€{n},000.50" for n in range(1, 51)]).to_csv("new.csv", index=False)
    pubn("predict", "run", "new.csv", "--value", "worth", "--sort")
    scores = pd.read_csv("scores.csv")
    assert scores.expected_value.is_monotonic_decreasing
    np.testing.assert_allclose(
        scores.expected_value, scores.probability * (1000 * scores.id + 1000.5), atol=1e-3
    )
    assert "no column 'wort'" in pubn("predict", "run", "new.csv", "--value", "wort", status=2).err
    assert (
        "must hold amounts" in pubn("predict", "run", "new.csv", "--value", "region", status=2).err
    )


def test_rows_by_value_are_no_evidence_for_the_stop(pubn, worked):
    review, ranked = Review("run"), pd.read_csv("run/ranked.csv", dtype=str)
    assert set(review.next(4)["id"]) >= set(ranked.id[:2])
    assert asked_how()[:2] == ["value"] * 2 and set(asked_how()) <= {"value", "probe"}
    with closing(Screening(Session(Run(Path("run"))))) as page:
        stake = page.row(ranked.id[0])["stake"]
    assert stake == f"chance {float(ranked.chance[0]):.0%} at training · amount {ranked.amount[0]}"
    after = review.answer(ranked[["id"]][:1500].assign(decision="negative"))
    assert after["answered"] == 1500 and not after["stop"]
    assert len(Session(Run(Path("run"))).history().read) == 0


def test_answers_pin_a_count_that_the_labels_cannot(pubn):
    TOP.to_csv("top.csv", index=False)
    said = pubn("train", "top.csv", "--out", "run", "--seed", 1, *FLAGS).out
    first, hidden = result_of("run")["remaining"], TRUTH[TOP.label == ""].sum()
    assert "cannot pin down" in said and covers(first, hidden)
    report = Path("run/report.html").read_text("utf-8")
    assert "high end</span>" in report and "probability</span>" not in report
    assert "About <b>" not in Path("run/report.html").read_text("utf-8")
    review = Review("run")
    assert "about 50 rows" in report and review.status()["next_step"] == "count"
    for _ in range(4):
        status = review.answer(decided(review.next(50)))
    left = status["remaining"]
    assert covers(left, hidden - status["found"]) and left["source"] == "model"
    assert left["high"] - left["low"] < (first["high"] - first["low"]) / 2
    assert 0 < asked_how().count("probe") <= 75 and asked_how()[:50].count("probe") == 25

    pubn("train", "--from", "run", "--out", "again")
    again, ranked = result_of("again"), pd.read_csv("again/ranked.csv")
    top = next(size for size in again["top"] if size["rows"] == 100)
    assert covers(top, TRUTH[ranked.id[:100]].sum())
    now = json.loads(pubn("status", "again", "--json").out)["remaining"]
    assert abs(now["value"] - again["remaining"]["value"]) <= 1


@pytest.mark.parametrize(
    ("flags", "mend"),
    [
        (["--prior", 0.2, "--found", "0.1..0.3"], "Give one"),
        (["--found", "30%"], "or a range: 0.1..0.3"),
        (["--prior", "0.3..0.1"], "or a range: 0.1..0.3"),
        (["--found", 0.3, "--sampling", "separate"], "Give --prior"),
        (["--sampling", "separate"], "--sampling pooled"),
        (["--unlabeled-label", "no"], "none is labeled negative"),
    ],
)
def test_a_way_of_labeling_that_cannot_be_is_refused(pubn, flags, mend):
    WORKED.to_csv("claims.csv", index=False)
    refused = pubn("train", "claims.csv", "--labeled-by", "checked", *flags, *FLAGS, status=2)
    assert mend in refused.err


def test_a_column_of_the_checkers_is_left_out_and_still_widens_the_count(pubn):
    """Only one branch was checked, and it has far more positives than the others."""
    table, truth = claims(lambda x: 0.2)
    table["label"] = table.label.where(truth | (table.id % 3 == 0), "")
    table["branch"] = np.where(table.label == "", np.where(table.id % 2, "a", "b"), "c")
    table.to_csv("claims.csv", index=False)
    assert "'branch' is left out" in pubn("train", "claims.csv", *FLAGS, "--out", "run").out
    result = result_of("run")
    assert result["labeled_by"]["ways"]["random"] == 0
    assert covers(result["remaining"], truth[table.label == ""].sum())
    table.drop(columns="branch").to_csv("new.csv", index=False)
    pubn("predict", "run", "new.csv")
