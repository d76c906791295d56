"""Off the straight path: no false stop, no false "verified", and no lost decision."""

import html
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from collections_to_review import decided, retrain, table, until_stop

from keras_pubn import PUbNError, Review
from keras_pubn.review import words


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def codes(status):
    return [warning["code"] for warning in status["warnings"]]


def by_name(run):
    return dict(Review(run).decisions()[["name", "decision"]].to_numpy())


@pytest.mark.parametrize("way", ["add", "train"])
def test_added_rows_take_the_stop_away_until_they_are_read(rows, way):
    assert until_stop(rows)["undecided"] > 0
    table(range(340), labeled=10).to_csv("rows.csv", index=False)
    if way == "add":
        rows.add("rows.csv")
    else:
        retrain("run", "later")
        rows = Review("later")
    status = rows.status()
    assert not status["stop"] and "rows_added" in codes(status)
    assert (rows.next(20)["id"].astype(int) >= 300).all()
    assert until_stop(rows, 10)["known"] >= 0.95 * 68


def test_copies_are_asked_about_once_and_are_one_piece_of_evidence(pubn):
    once = table(range(200), labeled=10)
    blank = once[once["status"] == ""]
    five = pd.concat([once, *(blank.assign(id=blank["id"] + letter) for letter in "bcde")])
    statuses = []
    for name, frame in (("once", once), ("five", five)):
        frame.to_csv(f"{name}.csv", index=False)
        review = Review.start(f"{name}.csv", name, label="status", ignore=["id", "name"])
        batch = decided(review.next(100))
        assert batch["name"].is_unique
        statuses.append(review.answer(batch))
    assert statuses[1]["answered"] == len(review.decisions()) == 500
    assert statuses[1]["found"] == 5 * statuses[0]["found"] == 150
    assert statuses[1]["recall_at_least"] <= statuses[0]["recall_at_least"] < 0.95


def test_the_order_of_handing_in_changes_no_verdict(record):
    ranked = pd.read_parquet("run/review/rows.parquet").query("roles == 2")
    ids = ranked.sort_values("chances", ascending=False)["ids"][:200]
    top = pd.DataFrame({"id": ids, "decision": np.where(np.arange(200) % 9, "no", "yes")})
    empty, at_once = record.read_bytes(), Review("run").answer(top)
    for first in (top[top["decision"] == "yes"], top[1:]):
        record.write_bytes(empty)
        Path("run/review/sheets.json").unlink()
        Review("run").answer(first)
        assert Review("run").answer(top) == at_once
    assert not at_once["stop"]


def test_rows_to_stop_is_exact(rows):
    count = rows.answer(decided(rows.next(90)))["rows_to_stop"]
    status = rows.answer(rows.next(count - 1).assign(decision="negative"))
    assert (status["stop"], status["rows_to_stop"]) == (False, 1)
    assert rows.answer(rows.next(1).assign(decision="negative"))["stop"]


def test_a_skipped_row_ends_a_dry_run_and_comes_back_when_only_it_is_in_the_way(rows):
    count = rows.answer(decided(rows.next(90)))["rows_to_stop"]
    batch = rows.next(count)
    status = rows.answer(batch.assign(decision=["negative"] * (count - 1) + ["skip"]))
    assert (status["stop"], status["rows_to_stop"], codes(status)) == (False, 1, ["rows_skipped"])
    assert (again := rows.next(1))["id"][0] == batch["id"].iloc[-1]
    assert rows.answer(again.assign(decision="negative"))["stop"]


@pytest.mark.parametrize(
    ("filled", "others"), [("", "skip"), ("negative", "skip"), ("negative", ""), ("positive", "")]
)
def test_an_audit_of_which_only_one_kind_is_decided_verifies_nothing(rows, filled, others):
    audit = decided(rows.next(100, audit=True))
    status = rows.answer(
        audit.assign(decision=np.where(audit["decision"] == filled, filled, others))
    )
    assert status["remaining"] is None and status["recall"] is None


def test_audits_that_find_nothing_narrow_the_count_and_leave_the_stop(rows):
    until_stop(rows)
    highs = []
    for _ in range(3):
        status = rows.answer(decided(rows.next(12, audit=True)))
        assert status["stop"] and status["remaining"]["value"] == status["remaining"]["low"] == 0
        highs.append(status["remaining"]["high"])
    assert highs[0] > highs[1] > highs[2] > 0


def test_an_audit_goes_on_counting_for_the_rows_that_it_covered(rows):
    before = rows.answer(decided(rows.next(100, audit=True)))["remaining"]
    table(range(300, 330)).to_csv("more.csv", index=False)
    after = rows.add("more.csv")
    assert after["unaudited"] == 30
    assert (after["remaining"]["low"], after["remaining"]["high"]) == (
        before["low"],
        before["high"] + 30,
    )
    assert after["remaining"]["value"] > before["value"]
    assert "did not cover 30 of them" in rows.methods()["paragraph"]


def test_a_sheet_that_is_handed_in_again_takes_no_newer_decision_back(rows):
    batch = rows.next(4)
    first, second = batch["id"][:2]
    rows.answer(batch.assign(decision=["negative", "", "", ""]))
    rows.answer({first: "positive", second: "positive"})
    status = rows.answer(batch.assign(decision="negative"))
    after = rows.decisions().set_index("id")
    assert after["decision"][[first, second]].tolist() == ["positive", "positive"]
    assert after["also_decided"].str[:8].to_dict() == dict.fromkeys(batch["id"], "") | {
        second: "negative"
    }
    assert status["conflicts"] == 1 and codes(status) == ["decisions_clash"]

    settling = rows.next(3)
    assert settling["id"][0] == second and "negative" in settling["also_decided"][0]
    assert rows.answer(batch.assign(decision="negative"))["conflicts"] == 1
    assert rows.answer(settling.assign(decision="negative"))["conflicts"] == 0


def test_an_old_export_changes_only_the_cells_that_were_edited(pubn, rows):
    batch = rows.next(3).assign(decision="negative")
    rows.answer(batch)
    pubn("status", "run", "--out", "all.csv")
    rows.answer({batch["id"][0]: "positive"})
    read("all.csv").assign(decision=["negative", "positive", "negative"]).to_csv(
        "all.csv", index=False
    )
    assert "0 new decisions, 1 changed" in pubn("answer", "run", "all.csv").out
    assert [by_name("run")[name] for name in batch["name"]] == ["positive", "positive", "negative"]


def test_another_runs_sheet_is_refused(rows):
    table(range(1000, 1300), 0).assign(id=table(range(300))["id"]).to_csv("b.csv", index=False)
    Path("known.csv").write_text(table([2000]).to_csv(index=False))
    other = Review.start("b.csv", "other", id="id", positives="known.csv", ignore=["name"])
    sheet = other.next(200).query("id > '0050'").assign(decision="negative")
    for foreign in (sheet, sheet[["id", "decision"]].assign(title="of another project")):
        with pytest.raises(PUbNError, match=r"run.*Nothing was recorded"):
            rows.answer(foreign)
    assert rows.decisions().empty


@pytest.mark.parametrize("change", ["renumbered", "zeros lost"])
def test_decisions_follow_their_rows_when_the_ids_change(rows, change):
    rows.answer(decided(rows.next(60)))
    before, source = by_name("run"), read("rows.csv")
    ids = np.roll(source["id"], 1) if change == "renumbered" else source["id"].astype(int)
    source.assign(id=ids).to_csv("rows.csv", index=False)
    assert retrain("run", "later").review.renamed == 60
    assert by_name("later") == before


def test_a_decided_id_with_other_cells_is_refused(rows):
    rows.answer(batch := decided(rows.next(5)))
    source = read("rows.csv")
    source.loc[source["id"] == batch["id"][0], ["x0", "x1", "x2"]] = "9.5"
    source.to_csv("rows.csv", index=False)
    for take_in in (lambda: retrain("run", "later"), lambda: rows.add("rows.csv")):
        with pytest.raises(PUbNError, match="have changed"):
            take_in()


def test_what_is_decided_in_an_earlier_run_reaches_the_later_one(rows):
    out = rows.next(6)
    retrain("run", "later")
    status = rows.answer(decided(out).assign(note="late"))
    assert "review_continued" in codes(status)
    assert by_name("later") == by_name("run") and len(by_name("run")) == 6
    assert set(Review("later").decisions()["note"]) == {"late"}
    with pytest.raises(PUbNError, match="Add the rows there"):
        rows.add("rows.csv")


def test_no_command_overwrites_what_it_did_not_write(pubn, search):
    shutil.move("scopus.ris", "moved.ris")
    table(range(9)).assign(decision="").to_csv("mine.csv", index=False)
    pubn("next", "run", "--out", "noted.csv", "--count", 2)
    read("noted.csv").assign(note="ask Ann").to_csv("noted.csv", index=False)
    read("noted.csv").assign(note="", mine="x").to_csv("wider.csv", index=False)
    pubn("status", "run", "--out", "edited.ris")
    pubn("status", "run", "--out", "edited.ris")
    Path("edited.ris").write_text(Path("edited.ris").read_text("utf-8") + "TY  - JOUR", "utf-8")
    for name in ("moved.ris", "known.ris", "mine.csv", "noted.csv", "wider.csv", "edited.ris"):
        before = Path(name).read_bytes()
        for command in ("status", "next"):
            assert name in pubn(command, "run", "--out", name, status=2).err
        assert Path(name).read_bytes() == before


@pytest.mark.skipif(os.name == "nt", reason="needs modes")
def test_private_files_stay_private(rows):
    for name in ("answers.jsonl", "cells.parquet"):
        Path("run/review", name).chmod(0o600)
    rows.answer(decided(rows.next(5)))
    table(range(300, 310)).to_csv("more.csv", index=False)
    rows.add("more.csv")
    retrain("run", "later")
    paths = [*Path().glob("*/review/*.jsonl"), *Path().glob("*/review/sheets.json")]
    paths += Path().glob("run/review/*/cells.parquet")
    assert len(paths) == 6 and {path.stat().st_mode & 0o777 for path in paths} == {0o600}


def test_the_report_tells_what_status_does_also_after_a_stop_is_undone(pubn, rows):
    until_stop(rows)
    for stop in (True, False):
        status, report = rows.status(), html.unescape(Path("run/report.html").read_text("utf-8"))
        printed = pubn("status", "run").out
        assert status["stop"] == stop == ("You can stop" in report)
        assert all(line in report and line in printed for line in words.describe(status))
        rows.answer(dict.fromkeys(rows.decisions()["id"].iloc[-5:], "positive"))
