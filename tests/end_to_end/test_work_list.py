"""The work list: the user's columns, reasons, and warnings about changed data."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import KNOWN_SHARES, leads, scores_of

DATA = Path(__file__).parents[1] / "data"
RULE = ("Spend (€) = ", "2nd score ")


def typed(path):
    read = partial(pd.read_excel, engine="calamine") if path == "a.xlsx" else pd.read_csv
    return read(path, dtype=str, keep_default_na=False)


@pytest.fixture
def new(pubn):
    leads(400, seed=3).drop(columns=["status", "truth"]).to_csv("new.csv", index=False)
    return typed("new.csv")


def test_a_run_ranks_the_blank_rows_as_they_were_typed(table_run):
    ranked, table = typed(table_run / "run/ranked.csv"), typed(table_run / "leads.csv")
    assert list(ranked)[:6] == ["rank", "id", "chance", "reason_1", "reason_2", "reason_3"]
    assert ranked["rank"].astype(int).tolist() == list(range(1, (table.status == "").sum() + 1))
    assert ranked.chance.astype(float).is_monotonic_decreasing
    assert ranked[table.columns].set_index("id").equals(table.set_index("id").loc[ranked.id])
    assert ranked.reason_1[:200].str.startswith(RULE).mean() > 0.9


def test_predict_writes_a_sorted_workbook_with_reasons(pubn, table_run, new):
    run = table_run / "run"
    assert "Warning" not in pubn("predict", run, "new.csv", "--strict").out
    pubn("predict", run, "new.csv", "--out", "a.xlsx", "--keep-all", "--sort", "--reasons", 2)
    sheet, plain = typed("a.xlsx").set_index("id"), scores_of("scores.csv")
    assert list(sheet)[:4] == ["probability", "prediction", "reason_1", "reason_2"]
    assert sheet.probability.astype(float).is_monotonic_decreasing
    np.testing.assert_allclose(sheet.probability.astype(float)[new.id], plain.probability, 1e-6)
    assert sheet.iloc[:, 4:].loc[new.id].equals(new.set_index("id"))
    flagged = sheet[sheet.prediction == "1"]
    assert flagged.reason_1.str.startswith(RULE).mean() > 0.9
    spenders = flagged[flagged.reason_1.str.startswith(RULE[0])]
    assert len(spenders) and (spenders.reason_1 == RULE[0] + spenders["Spend (€)"]).all()

    new[7:8].to_csv("one.csv", index=False)
    pubn("predict", run, "one.csv", "--out", "a.parquet", "--keep", "CITY", "--reasons", 2)
    alone = pd.read_parquet("a.parquet").set_index("id").iloc[:, 2:]
    assert alone.equals(sheet.loc[alone.index, ["reason_1", "reason_2", "city"]])


def test_a_file_without_rows_gives_the_columns_that_were_asked_for(pubn, table_run, new):
    new[:0].to_csv("none.csv", index=False)
    pubn("predict", table_run / "run", "none.csv", "--sort", "--reasons", 1)
    assert Path("scores.csv").read_text("utf-8-sig") == "id,probability,prediction,reason_1\n"


def test_changed_columns_are_named_and_strict_writes_nothing(pubn, table_run, new):
    changed = {"Spend (€)": new["Spend (€)"].astype(float) * 100, "city": "x" + new.city}
    new.assign(joined="", **changed).to_csv("new.csv", index=False)
    error = pubn("predict", table_run / "run", "new.csv", "--strict", status=2).err
    assert not Path("scores.csv").exists()
    for said in (error, pubn("predict", table_run / "run", "new.csv").out):
        assert [n for n in new if f"Column {n!r}" in said] == ["Spend (€)", "city", "joined"]
        assert "of these rows are flagged" in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--keep", "cty"], "Did you mean 'city'"),
        (["--group", "cty"], "(--group)"),
        (["--reasons", -1], "1 to 20"),
        (["--out", "a.xls"], ".xlsx"),
    ],
)
def test_a_mistake_is_named(pubn, table_run, new, flags, words):
    assert words in pubn("predict", table_run / "run", "new.csv", *flags, status=2).err


def test_groups_get_one_row_each(pubn):
    table = leads().drop(columns="truth").assign(customer=lambda t: "c" + (t.index // 3).map(str))
    table.to_csv("t.csv", index=False)
    flags = ["--label", "status", "--id", "id", "--group", "customer"]
    pubn("train", "t.csv", *flags, "--out", "run", *KNOWN_SHARES)
    rows, groups = typed("run/ranked.csv"), typed("run/ranked_groups.csv")
    assert groups.id.tolist() == rows.drop_duplicates("customer").id.tolist()
    pubn("predict", "run", "t.csv")
    pubn("predict", "run", "t.csv", "--group", "customer", "--out", "best.csv")
    best = scores_of("scores.csv").probability.groupby(table.customer.to_numpy()).max()
    listed = pd.read_csv("best.csv", index_col="customer")
    np.testing.assert_allclose(listed.probability[best.index], best, atol=1e-6)
    assert len(listed) == 200 and set(listed.group_rows) == {3}


def test_a_run_without_a_profile_predicts_and_explains(pubn):
    saved = DATA / "saved_run_1"
    said = pubn("predict", saved / "run", saved / "new.csv", "--reasons", 1, "--strict").out
    assert "no profile" in said
    assert typed("scores.csv").query("prediction == '1'").reason_1.eq("note contains 'fee'").any()


def test_a_profile_of_version_1_still_opens(pubn):
    (new := typed(DATA / "saved_run_1/new.csv")).to_csv("new.csv", index=False)
    shutil.copytree(DATA / "saved_run_1/run", "run")
    shutil.copy(DATA / "profile_1.json", "run/profile.json")
    pubn("predict", "run", "new.csv", "--strict")
    new.assign(city="").to_csv("new.csv", index=False)
    assert "'city' is blank" in pubn("predict", "run", "new.csv", "--strict", status=2).err
    Path("run/profile.json").write_text('{"version": 2}')
    assert "Upgrade" in pubn("predict", "run", "new.csv", status=2).err
