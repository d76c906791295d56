"""Estimates on data as users have it: with copies, in two files, over time, and with leaks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import codes_of, result_of
from scipy.stats import binom

from keras_pubn import Review

FAST = ["--label", "label", "--learner", "linear", "--set", "folds=3"]


def customers(count, seed=0):
    generator = np.random.default_rng(seed)
    truth = generator.random(count) < 0.3
    table = pd.DataFrame(generator.normal(size=(count, 8))).add_prefix("x")
    table[["x0", "x1"]] += 2.0 * truth[:, None]
    label = np.where(truth & (generator.random(count) < 0.4), "positive", "")
    return table.assign(label=label), truth


def covers(interval, truth):
    return interval["low"] <= truth <= interval["high"]


@pytest.mark.parametrize("grouped", [False, True])
def test_five_rows_for_each_customer(pubn, grouped):
    table, truth = customers(500)
    table = table.assign(customer=table.index).loc[table.index.repeat(5)]
    table.iloc[:, :8] += np.random.default_rng(1).normal(0, 0.03, (len(table), 8))
    (table if grouped else table.drop(columns="customer")).to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--out", "run", *["--group", "customer"] * grouped, *FAST)
    result, hidden = result_of("run"), np.repeat(truth, 5) & (table.label == "")
    assert covers(result["prior"], truth.mean()) and covers(result["remaining"], hidden.sum())
    # Each of a row's next 16 neighbours passes for a copy with a chance of at most 0.003.
    assert 500 * (1 - 16 * 0.003) <= result["clusters"] <= 500
    assert ("repeated_rows" in codes_of("run")) != grouped
    chances = pd.read_csv("run/ranked.csv").chance
    assert chances.sum() == pytest.approx(result["remaining"]["value"], rel=0.01)


@pytest.mark.parametrize("code", ["K-{}", "{}"])
def test_a_repeated_code_does_not_flatter_the_quality_on_new_rows(pubn, code):
    generator = np.random.default_rng(0)
    customer = np.repeat(generator.permutation(150), 10)
    truth = (generator.random(150) < 0.3)[customer]
    table = pd.DataFrame(generator.normal(size=(1500, 3))).add_prefix("x")
    label = np.where(truth & (generator.random(1500) < 0.5), "positive", "")
    table.assign(customer=[*map(code.format, customer)], label=label).to_csv(
        "rows.csv", index=False
    )
    pubn("train", "rows.csv", "--out", "run", *FAST, "learner=trees")
    result = result_of("run")
    assert result["measured_on"] == "unrelated rows" and "repeated_rows" in codes_of("run")
    assert result["estimated"]["auc"]["low"] < 0.55 and result["estimated"]["auc"]["value"] < 0.7


def test_positives_in_too_few_groups_of_relatives_still_get_their_list(pubn):
    generator = np.random.default_rng(0)
    customer = np.repeat(np.arange(200), [30] * 2 + [10] * 198)
    table = pd.DataFrame(generator.normal(size=(len(customer), 3))).add_prefix("x")
    label = np.where((customer < 2) & (generator.random(len(customer)) < 0.5), "positive", "")
    codes = generator.permutation(200)[customer]
    table.assign(customer=[f"K-{n}" for n in codes], label=label).to_csv("rows.csv", index=False)
    said = pubn("train", "rows.csv", "--out", "run", *FAST).out
    assert "too few such groups" in said and result_of("run")["measured_on"] == "folds"


def test_near_copies_that_were_labeled_one_by_one_help_the_list(pubn):
    generator = np.random.default_rng(0)
    origin = np.repeat(np.arange(400), 4)
    truth = (generator.random(400) < 0.3)[origin]
    cells = generator.normal(size=(400, 8))[origin] + generator.normal(0, 0.01, (1600, 8))
    label = np.where(truth & (generator.random(1600) < 0.5), "positive", "")
    pd.DataFrame(cells).add_prefix("x").assign(label=label).to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--out", "run", *FAST, "learner=trees")
    # Without the copies nothing tells the label, and a sixth of the top would be positive.
    assert truth[pd.read_csv("run/ranked.csv").id[:50] - 1].mean() > 0.5
    assert result_of("run")["estimated"]["auc"]["value"] < 0.7


def test_rough_knowledge_narrows_the_count_and_settles_the_level(pubn):
    table, truth = customers(1500)
    table.assign(x0=table.x0 - 2 * truth, x1=table.x1 - truth).to_csv("rows.csv", index=False)
    said = pubn("train", "rows.csv", "--out", "run", *FAST).out
    assert said.count("π:") == 1 and "answer about 50 rows" in " ".join(said.splitlines()[-3:])
    assert "weighted pseudo-labeling" in Path("run/report.html").read_text("utf-8")
    assert pubn("predict", "run", "rows.csv").out.count("is a guess") == 1
    pubn("train", "--from", "run", "--found", "0.35..0.45", "--out", "known")
    wide, narrow = (result_of(run)["remaining"] for run in ("run", "known"))
    assert covers(narrow, (truth & (table.label == "")).sum())
    assert narrow["high"] - narrow["low"] < (wide["high"] - wide["low"]) / 2
    assert "is a guess" not in pubn("predict", "known", "rows.csv", "--out", "again.csv").out


def test_the_first_answers_overrule_a_range_that_is_far_too_high(pubn):
    table, truth = customers(1500)
    table.to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--prior", "0.8..0.9", "--out", "run", *FAST)
    sheet = (review := Review("run")).next(50)
    status = review.answer(sheet.assign(decision=truth[sheet["id"].astype(int) - 1].astype(int)))
    assert covers(status["remaining"], (truth & (table.label == "")).sum() - status["found"])


def test_rows_that_were_looked_up_only_come_off_the_count(pubn):
    table, truth = customers(1500)
    table.to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--prior", "0.25..0.35", "--out", "run", *FAST)
    hidden = table.index[truth & (table.label == "")][:20] + 1
    before = Review("run").status()["remaining"]
    after = Review("run").answer(dict.fromkeys(map(str, hidden), "yes"))["remaining"]
    assert after["value"] == pytest.approx(before["value"] - 20, abs=2)


def test_a_threshold_is_not_measured_on_the_rows_that_chose_it(pubn, monkeypatch):
    chosen_on = []

    def watched(rule, probabilities, prior):
        chosen_on.append(len(probabilities.unlabeled))
        # Without a fold it flags every row, so that is what the estimates must see.
        return (0.999 if len(chosen_on) == 1 else 1e-9), ()

    monkeypatch.setattr("keras_pubn.training.calibrating.choose_threshold", watched)
    customers(900)[0].to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--threshold", "precision=0.9", "--out", "run", *FAST)
    assert chosen_on == pytest.approx([900, 600, 600, 600], abs=2)
    assert result_of("run")["estimated"]["recall"]["value"] == pytest.approx(1)


def test_positives_that_are_also_in_the_unlabeled_file(pubn):
    table, truth = customers(1000)
    table[table.label != ""].drop(columns="label").to_csv("p.csv", index=False)
    table.drop(columns="label").to_csv("all.csv", index=False)
    pubn("train", "--positives", "p.csv", "--unlabeled-data", "all.csv", "--out", "run", *FAST[2:])
    assert covers(result_of("run")["remaining"], (truth & (table.label == "")).sum())


def test_a_given_prior_does_not_fix_the_count_of_a_sample(pubn):
    table, truth = customers(1000)
    table = table.drop(columns="label").assign(x0=table.x0 + 4 * truth)
    table[600:][truth[600:]].to_csv("p.csv", index=False)
    table[:600].to_csv("u.csv", index=False)
    files = "--positives", "p.csv", "--unlabeled-data", "u.csv", "--sampling", "separate"
    pubn("train", *files, "--prior", 0.3, "--out", "run", *FAST[2:])
    left = result_of("run")["remaining"]
    assert [left["low"], left["high"]] == pytest.approx(binom.interval(0.9, 600, 0.3), abs=4)


def test_quality_is_measured_on_the_latest_rows(pubn):
    table, truth = customers(1500)
    late = table.index >= 1200
    table.loc[late & truth, ["x0", "x1"]] -= 2.0
    table.loc[late & truth, ["x2", "x3"]] += 2.0
    table.assign(day=pd.date_range("2020-01-01", periods=1500)).to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--time", "day", "--prior", 0.3, "--out", "run", *FAST)
    result = result_of("run")
    assert result["measured_on"] == "latest rows" and result["estimated"]["auc"]["value"] < 0.7
    # The model that ships has learned from the latest rows too.
    table[late].assign(label=truth[late].astype(int)).to_csv("late.csv", index=False)
    assert json.loads(pubn("evaluate", "run", "late.csv", "--label", "label").out)["auc"] > 0.75


def test_labels_that_lag_do_not_pass_for_poor_precision(pubn):
    table, truth = customers(3000)
    table.loc[(table.index >= 2400) & (table.index % 3 > 0), "label"] = ""
    table.assign(day=pd.date_range("2020-01-01", periods=3000)).to_csv("rows.csv", index=False)
    said = pubn("train", "rows.csv", "--time", "day", "--prior", 0.3, "--out", "run", *FAST).out
    assert "on the latest rows" in said and "as common in the latest rows" in said
    flagged = pd.read_csv("run/scores.csv").query("prediction == 1").id - 1
    precision = result_of("run")["estimated_blank"]["precision"]["value"]
    # The 25 or so latest labeled positives give the recall to within 0.07, and so the precision.
    # Taken at the earlier rows' rate of labeling, they would put it near 0.3.
    assert precision == pytest.approx(truth[flagged].mean(), abs=2 * 0.07)


def test_times_that_allow_no_cut_are_not_dropped_in_silence(pubn):
    table, _ = customers(600)
    table.loc[200:, "label"] = ""
    table.assign(day=pd.date_range("2020-01-01", periods=600)).to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--time", "day", "--prior", 0.3, "--out", "run", *FAST)
    assert "time_unused" in codes_of("run")


def test_a_run_does_not_resume_with_other_groups_times_or_ids(pubn):
    table = customers(600)[0].assign(customer=lambda t: t.index // 2, id=lambda t: t.index)
    table["day"] = pd.date_range("2020-01-01", periods=600)
    sides = ["--group", "customer", "--time", "day", "--id", "id"]
    run = ["train", "rows.csv", *sides, "--prior", 0.3, "--out", "run", "--resume", *FAST]
    table.to_csv("rows.csv", index=False)
    pubn(*run)
    assert "already finished" in pubn(*run).out
    table.loc[0, ["customer", "day", "id"]] = [7, table.day[500], 1000]
    table.to_csv("rows.csv", index=False)
    refusal = pubn(*run, status=2).err
    assert all(f"the {what} changed" in refusal for what in ("groups", "times", "IDs"))


def test_a_leak_that_no_one_column_shows_is_caught_by_the_ranking(pubn):
    table, _ = customers(1200)
    table["x4"] = np.where(table.label != "", table.x4.abs() + 1, table.x4)
    table["x5"] = np.where(table.label != "", table.x5.abs() + 1, table.x5)
    table.to_csv("rows.csv", index=False)
    pubn("train", "rows.csv", "--out", "run", *FAST)
    assert "label_leak" in codes_of("run")


def test_a_search_tries_the_default_and_is_judged_against_it(pubn):
    customers(1000)[0].to_csv("rows.csv", index=False)
    said = pubn("tune", "rows.csv", "--out", "run", *FAST).out
    trials = pd.read_csv("run/trials.csv")
    assert trials.is_default.sum() == 1 and trials.penalty_scale.nunique() == 5
    assert trials.validation_auc[0] == trials.validation_auc.max()
    assert ("no trial beat it" if trials.is_default[0] else "the default settings") in said
