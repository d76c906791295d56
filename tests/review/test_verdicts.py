"""Off the straight path: no false stop, no false "verified", and no lost decision."""

import html
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from collections_to_review import decided, retrain, table, until_stop

from keras_pubn import PUbNError, Review
from keras_pubn.review import messages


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
        review = Review.start(f"{name}.csv", name, label="status", id="id", ignore=["name"])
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
    for name in ("one", "other"):
        shutil.copytree("run", name)
    at_once = Review("run").answer(top)
    for name, first in (("one", top[top["decision"] == "yes"]), ("other", top[1:])):
        Review(name).answer(first)
        assert Review(name).answer(top) == at_once
    assert not at_once["stop"]


def test_rows_to_stop_is_exact(rows):
    count = rows.answer(decided(rows.next(90)))["rows_to_stop"]
    status = rows.answer(rows.next(count - 1).assign(decision="negative"))
    assert (status["stop"], status["rows_to_stop"]) == (False, 1)
    assert rows.answer(rows.next(1).assign(decision="negative"))["stop"]


def test_a_skipped_row_ends_a_run_of_negatives_and_comes_back_when_only_it_is_in_the_way(rows):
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
    for load_answers in (lambda: retrain("run", "later"), lambda: rows.add("rows.csv")):
        with pytest.raises(PUbNError, match="have changed"):
            load_answers()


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
@pytest.mark.parametrize(("private", "closed"), [("", 0), ("a.csv", 0o077), ("in", 0o077)])
def test_a_run_and_its_sheets_are_no_more_readable_than_the_source(pubn, private, closed):
    Path("in").mkdir()
    table(range(60), 3).to_csv("a.csv", index=False)
    table(range(60, 70)).to_csv("in/b.csv", index=False)
    usual = {name: Path(name).stat().st_mode for name in ("in", "a.csv")}
    if private:
        Path(private).chmod(0o700)
    Review.start("a.csv", "run", label="status", id="id", ignore=["name"]).add("in/b.csv")
    pubn("next", "run")
    pubn("status", "run")
    assert Path("run").stat().st_mode == usual["in"] & ~closed
    assert Path("batch.csv").stat().st_mode == usual["a.csv"] & ~closed
    report = Path("run/report.html").read_text("utf-8")
    assert "x0</span>" in report and not re.search(r"row\d", report)


def test_the_report_tells_what_status_does_also_after_a_stop_is_undone(pubn, rows):
    until_stop(rows)
    for stop in (True, False):
        status, report = rows.status(), html.unescape(Path("run/report.html").read_text("utf-8"))
        printed, report = pubn("status", "run").out, re.sub("</?code>", "`", report)
        assert status["stop"] == stop == ("You can stop" in report)
        assert all(line in report and line in printed for line in messages.describe(status, "run"))
        rows.answer(dict.fromkeys(rows.decisions()["id"].iloc[-5:], "positive"))


def test_near_copies_are_each_shown_and_take_no_decision(pubn):
    once = table(range(60), labeled=3)
    others = once[once["status"] == ""].assign(id=lambda rows: rows["id"] + "b", name="other")
    pd.concat([once, others]).to_csv("rows.csv", index=False)
    review = Review.start("rows.csv", "run", label="status", id="id", ignore=["name"])
    batch = review.next(30)
    assert review.answer(batch.assign(decision="negative"))["answered"] == 30
    assert batch["x0"].duplicated().any()


def test_the_review_keeps_its_target_and_rule_and_gives_the_distance_to_both(pubn, rows):
    pubn("next", "run", "--recall", 0.99, "--stop", "early")
    status = rows.answer(decided(rows.next(70)))
    strict, early = status["rows_to_stop_by_rule"].values()
    assert (status["target"], status["stop_rule"], status["rows_to_stop"]) == (0.99, "early", early)
    said = pubn("status", "run").out
    assert 0 < early < strict and f"{early} more" in said and f"would take {strict}" in said
    assert not rows.answer(rows.next(early - 1).assign(decision="negative"))["stop"]
    assert rows.answer(rows.next(1).assign(decision="negative"))["stop"]
    paragraph = rows.methods()["paragraph"]
    assert "early rule" in paragraph and "fell short in" in paragraph
    assert "confidence" not in paragraph + pubn("status", "run").out
    retrain("run", "later")
    assert [Review("later").status()[key] for key in ("target", "stop")] == [0.99, True]
    assert Review("later", stop="strict").status()["rows_to_stop"] == strict - early
    with pytest.raises(PUbNError, match="strict or early"):
        Review("later", stop="soon")


def test_no_stop_is_promised_that_the_audit_rules_out(pubn, rows):
    status = rows.answer(decided(rows.next(100, audit=True)))
    assert status["remaining"]["low"] > 10
    assert status["rows_to_stop_by_rule"] == {"strict": None, "early": None}
    said = pubn("status", "run").out
    assert "in a row" not in said and said.count("Recall:") == 1
    assert status["prevalence"]["low"] < 0.2 < status["prevalence"]["high"]


def test_skipped_rows_of_an_audit_are_offered_again(rows):
    audit = decided(rows.next(audit=True))
    audit.loc[[3, 30, 60, 90], "decision"] = "skip"
    assert rows.answer(audit)["next_step"] == "audit"
    again = rows.next(audit=True)
    assert again["id"].tolist() == audit["id"][[3, 30, 60, 90]].tolist()
    assert "audit_unfinished" not in codes(rows.answer(decided(again)))


def test_a_table_has_its_own_words_and_skips_are_counted_as_such(pubn, rows):
    rows.answer(rows.next(5).assign(decision=["skip", "skip", "yes", "no", "no"]))
    flow = rows.methods()["flow"]
    assert (flow["skipped"], flow["screened"], flow["never_read"]) == (2, 3, 285)
    said = pubn("status", "run", "--methods").out + Path("run/report.html").read_text("utf-8")
    assert "Rows not checked: 297" in said and "Skipped, with no decision: 2" in said
    assert not re.search("record|search|screened|PRISMA", said, re.IGNORECASE)


def test_unread_rows_that_leave_the_data_are_named_and_bring_no_stop(rows):
    rows.answer(decided(rows.next(90)))
    before = rows.answer(decided(rows.next(40)))
    data = table(range(300), labeled=10)
    unread = data[(data["status"] == "") & ~data["id"].isin(rows.decisions()["id"])]
    data.drop(unread.index[20:]).to_csv("rows.csv", index=False)
    found = {finding.code: finding.message for finding in retrain("run", "later").task.findings}
    assert found["rows_dropped"].startswith("140 unread row(s)")
    assert "rows_dropped" not in [f.code for f in retrain("later", "last").task.findings]
    last = Review("last")
    assert before["rows_to_stop"] > 20 and last.status()["rows_to_stop"] >= 17
    assert last.answer(decided(last.next(20)))["stop"]


def test_a_sheet_is_recorded_but_for_a_row_that_has_left_the_data(pubn, rows):
    pubn("next", "run", "--reviewer", "Bob", "--count", 5)
    (sheet := decided(read("batch.csv"))).to_csv("batch.csv", index=False)
    source = read("rows.csv").query("id != @sheet.id[2]")
    source.assign(id=np.roll(source["id"], 1)).to_csv("rows.csv", index=False)
    retrain("run", "later")
    said = pubn("answer", "later", "batch.csv").out
    assert "4 new decisions" in said and "by Bob. 1 are about rows that have left" in said
    assert by_name("later") == dict(sheet.drop(2)[["name", "decision"]].to_numpy())
    assert "would overwrite" in pubn("next", "later", "--reviewer", "Bob", status=2).err
    with pytest.warns(UserWarning, match="1 line.* not recorded"):
        Review("later").answer("batch.csv")
