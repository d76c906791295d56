"""`next`, `answer` and `status` on a stored run."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from collections_to_review import events
from hypothesis import given
from hypothesis import strategies as st
from samples import leads

from keras_pubn import PUbNError, Review
from keras_pubn.cli.flags import configure
from keras_pubn.config import LabelSpellings
from keras_pubn.data.readers.open import load_task
from keras_pubn.review import sheets
from keras_pubn.review.retraining import load_answers
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

TRUTH = leads(400).set_index("id")["truth"].map({1: "positive", 0: "negative"})


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def filled(batch):
    return batch.assign(decision=batch["id"].map(TRUTH))


def current_decisions():
    return dict(Review("run").decisions()[["id", "decision"]].to_numpy())


def test_the_stored_format_opens_whole(stored):
    review, then = Review("run"), json.loads(Path("status.json").read_text())
    now = review.status()
    for key in ("answered", "found", "known", "skipped", "undecided"):
        assert now[key] == then[key]
    assert now["remaining"]["source"] == "audit"
    assert then["remaining"]["low"] <= now["remaining"]["value"] <= then["remaining"]["high"]
    assert review.decisions()[["id", "decision"]].equals(read("decisions.csv"))
    assert (filled(review.next(9))["decision"] == "positive").sum() >= 7


def test_rounds_lead_to_a_stop_with_the_positives_found(pubn, record):
    hidden = (TRUTH[read("leads.csv").query("status == ''")["id"]] == "positive").sum()
    asked = []
    while not (status := json.loads(pubn("status", "run", "--json").out))["stop"]:
        pubn("next", "run", "--count", 30)
        asked += read("batch.csv")["id"].tolist()
        filled(read("batch.csv")).to_csv("batch.csv", index=False)
        said = pubn("answer", "run", "batch.csv").out
    assert "You can stop" in said
    assert status["answered"] == len(asked) == len(set(asked))
    assert status["found"] == hidden and status["undecided"] > 50
    assert {e.how for e in events() if e.event == "decided"} <= {"likely", "probe"}
    pubn("status", "run", "--out", "all.csv")
    assert read("all.csv")["id"].tolist() == asked


def test_a_workbook_has_a_drop_down_and_comes_back(pubn, record):
    pubn("next", "run", "--out", "batch.xlsx", "--count", 5)
    book = openpyxl.load_workbook("batch.xlsx")
    sheet = book.active
    assert [cell.value for cell in sheet[1]][:3] == ["id", "decision", "Spend (€)"]
    assert sheet.data_validations.dataValidation[0].formula1 == '"positive,negative,skip"'
    sheet["B2"], sheet["B3"], sheet["B4"] = "Include", False, "skip"
    book.save("batch.xlsx")
    assert "holds decisions" in pubn("next", "run", "--out", "batch.xlsx", status=2).err
    pubn("answer", "run", "batch.xlsx")
    ids = [cell.value for cell in sheet["A"][1:4]]
    assert current_decisions() == dict(zip(ids, ["positive", "negative", "skip"], strict=True))
    pubn("next", "run", "--out", "batch.xlsx")


def test_a_sheet_that_went_through_a_spreadsheet(pubn, record):
    batch = filled(Review("run").next(20))
    batch.loc[::2, "decision"] = ""
    saved = batch.assign(id=batch["id"].astype(int)).sort_values("city")
    saved["decision"] = saved["decision"].map({"positive": " Yes", "negative": "NO"})
    saved.drop(columns="note").rename(columns={"id": "ID"}).to_csv(
        "b.csv", sep=";", index=False, encoding="cp1252"
    )
    pubn("answer", "run", "b.csv")
    assert current_decisions() == dict(batch[["id", "decision"]][1::2].to_numpy())


@given(st.lists(st.text("019", min_size=1, max_size=4), min_size=1, max_size=6, unique=True))
def test_an_id_that_lost_its_zeros_never_names_another_row(ids):
    sheet = pd.DataFrame({"id": [str(int(ids[0]))], "decision": ["yes"]})
    lines = sheets.read_decisions(sheet, "b", pd.Index(ids), [ids[:1]], LabelSpellings())
    assert lines["id"][0] == ids[0]


def test_the_same_sheet_twice_changes_nothing_and_a_decision_can_change(record):
    review = Review("run")
    batch = filled(review.next(6))
    review.answer(batch)
    once = events()
    review.answer(batch)
    assert events() == once
    assert review.answer({batch["id"][0]: "negative"})["answered"] == 6
    assert current_decisions()[batch["id"][0]] == "negative"
    assert events()[: len(once)] == once


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("nobody,yes", "row 3: the ID 'nobody' is not in this run"),
        ("{second},perhaps", "row 3: the decision 'perhaps' is not understood"),
        ("{first},no", "different decisions"),
        ("1.23457E+15,yes", "a spreadsheet has rounded"),
        ("{labeled},yes", "had a label"),
    ],
)
def test_one_bad_row_records_nothing(pubn, record, line, named):
    first, second = Review("run").next(2)["id"]
    labeled = read("leads.csv").query("status != ''")["id"].iloc[0]
    before = events()
    line = line.format(first=first, second=second, labeled=labeled)
    Path("b.csv").write_text(f"id,decision\n{first},yes\n{line}\n")
    assert named in pubn("answer", "run", "b.csv", status=2).err
    assert events() == before


def test_a_changed_source_records_nothing(record):
    batch = filled(Review("run").next(3))
    read("leads.csv")[::-1].to_csv("leads.csv", index=False)
    with pytest.raises(PUbNError, match=r"(?s)leads.csv has changed.*--asked"):
        Review("run").answer(batch)
    assert current_decisions() == {}


def test_two_writers_lose_nothing(record):
    batch = filled(Review("run").next(12))
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(lambda at: Review("run").answer(batch[at : at + 1]), range(12)))
    assert current_decisions() == dict(batch[["id", "decision"]].to_numpy())


def test_an_audit_is_drawn_once_and_verifies_the_count(pubn, record):
    assert "This is an audit" in pubn("next", "run", "--audit", "--count", 100).out
    review, batch = Review("run"), filled(read("batch.csv"))
    assert review.next(100, audit=True)["id"].tolist() == batch["id"].tolist()
    assert all(0.1 <= event.chance_drawn <= 1 for event in events() if event.event == "asked")
    assert review.status()["remaining"]["source"] == "model"
    partly, wholly = review.answer(batch[:80]), review.answer(batch)
    assert "audit_unfinished" in [warning["code"] for warning in partly["warnings"]]
    wide, narrow = (s["remaining"]["high"] - s["remaining"]["low"] for s in (partly, wholly))
    assert wide > narrow
    left = (TRUTH == "positive").sum() - wholly["known"]
    assert wholly["remaining"]["low"] <= left <= wholly["remaining"]["high"]
    assert "Verified by an audit" in pubn("status", "run").out


def test_only_rows_from_the_top_count_toward_a_stop(record):
    rows = pd.read_parquet("run/review/rows.parquet").query("roles == 2")
    listed = rows.sort_values("chances", ascending=False)["ids"]
    shutil.copytree("run", "again")
    assert Review("run").answer(dict(TRUTH[listed[:220]]))["stop"]
    assert Review("again").answer(dict(TRUTH[listed[-150:]]))["recall_at_least"] < 0.5


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("status run --recall 95", "Give a fraction"),
        ("next run --count 0", "at least one row"),
        ("next run --out leads.csv", "would overwrite your data"),
        ("answer run leads.csv", "needs the columns id and decision"),
        ("answer run absent.csv", "absent.csv"),
        ("review run --port 70000", "is no port"),
    ],
)
def test_mistakes_are_named(pubn, record, command, named):
    assert named in pubn(*command.split(), status=2).err


def test_a_decision_taken_back_after_an_audit_widens_it(record):
    review = Review("run")
    review.answer(first := filled(review.next(5)))
    before = review.answer(filled(review.next(100, audit=True)))["remaining"]
    session = Session(Run.finished("run"))
    for event in session.store.log().decided[: len(first)]:
        session.decide(session.corpus.ids.get_loc(event.id), "undo", [event.time])
    after = review.status()["remaining"]
    assert (after["low"], after["high"]) == (before["low"], before["high"] + 5)


def test_training_again_says_when_the_audit_contradicts_a_given_prior(stored):
    for settings, warned in (
        ({"prior": 0.6}, True),
        ({"prior": 0.6, "set": ["prior=null"]}, False),
    ):
        config = configure({"from": "run", **settings}).config
        answered = load_answers(load_task(config), config)
        assert ("prior_contradicted" in [f.code for f in answered.task.findings]) == warned
        assert answered.prior.value == pytest.approx((TRUTH == "positive").mean(), abs=0.08)


def test_the_negatives_of_an_audit_alone_do_not_lower_the_count(record):
    review = Review("run")
    before, sheet = review.status()["remaining"], filled(review.next(150, audit=True))
    after = review.answer(sheet[sheet["decision"] == "negative"])["remaining"]
    assert after["source"] == "model" and after["high"] > 0.55 * before["high"]
    assert after["low"] > 0


@pytest.mark.parametrize("format_version", [1, 3])
def test_a_file_of_answers_can_be_taken_out_of_its_run(stored, format_version):
    shutil.copy("run/review/answers.jsonl", "mine.jsonl")
    for audit in Path("run/review").glob("audit-*"):
        shutil.copy(audit, ".")
    session = Session(Run.finished("run"))
    if format_version == 3:
        Path("mine.jsonl").write_text(session.store.log().as_text())
    config = session.config.replace(answers="mine.jsonl")
    answered = load_answers(load_task(config), config)
    assert answered.review.live_in is None
    assert (answered.task.answers == session.history().answers).all()
