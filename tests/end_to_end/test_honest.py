"""Estimates on data as users have it: with copies, in two files, over time, and with leaks."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import codes_of, result_of
from scipy.stats import binom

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
    assert precision == pytest.approx(truth[flagged].mean(), abs=0.2)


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
