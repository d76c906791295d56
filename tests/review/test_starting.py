"""`start`, `add`, and what a review hands to other tools."""

import html
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import rispy
from collections_to_review import (
    TOPIC,
    decided,
    paper,
    retrain,
    table,
    until_stop,
    write_medline,
    write_ris,
)
from samples import write_photos

from keras_pubn import PUbNError, Review
from keras_pubn.data.references import papers
from keras_pubn.groups import NEGATIVE, POSITIVE
from keras_pubn.review.store import Store
from keras_pubn.runs.folder import Run


def test_one_known_paper_opens_a_review_whose_counts_are_null(search):
    status = search.status()
    assert (status["remaining"], status["recall"], status["agreement"]) == (None, None, None)
    assert (status["known"], status["undecided"], status["duplicates"]) == (1, 239, 40)
    status = until_stop(search, 20)
    assert status["known"] == 40 and status["undecided"] > 30 and status["remaining"] is None


def test_a_description_opens_a_review_and_nothing_loads_tensorflow(pubn):
    write_ris("a.ris", range(120))
    write_ris("b.ris", range(120, 150))
    commands = [["start", "a.ris", "--about", " ".join(TOPIC[:4]), "--out", "run"]]
    commands += [["add", "run", "b.ris"], ["next", "run", "--count", "9"], ["status", "run"]]
    program = (
        f"import sys; from keras_pubn.cli import main; print([main(c) for c in {commands}], "
        "'tensorflow' in sys.modules)"
    )
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.stdout.endswith("[0, 0, 0, 0] False\n"), finished.stderr
    assert (decided(pd.read_csv("batch.csv"))["decision"] == "positive").sum() >= 6


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("start scopus.ris --out new", "--about TEXT"),
        ("start scopus.ris --about zebra --out new", "No word of --about"),
        ("start rows.csv --about zebra --ignore name --out new", "--about needs text"),
        ("start rows.csv --label state --out new", "status"),
        ("start scopus.ris --positives scopus.ris --out new", "nothing to review"),
        ("start scopus.ris --about nudge --out run", "Go on with `pubn review run`"),
        ("add run absent.ris", "does not exist"),
        ("add run rows.csv", "no column 'title'"),
        ("add run known.ris", "holds the known positives"),
        ("add new scopus.ris", "not a finished run"),
        ("next run --second --audit", "Give one"),
        ("next run --reviewer=", "Give a name"),
        ("status run --out all.bib", "not written"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(pubn, search, command, named):
    table(range(30), 2).to_csv("rows.csv", index=False)
    before = {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}
    assert named in pubn(*command.split(), status=2).err
    assert {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()} == before
    assert not Path("new").exists()


@pytest.mark.parametrize("name", ["newer.ris", "scopus.ris", "newer.csv"])
def test_a_newer_search_keeps_decisions_ids_and_sheets(search, name):
    search.answer(decided(search.next(30)))
    before, out = search.decisions(), search.next(200)
    search.export("so_far.csv")
    if name.endswith(".ris"):
        write_ris(name, range(269, 99, -1))
    else:
        pd.DataFrame(map(paper, range(100, 270))).to_csv(name, index=False)
    status = search.add(name)
    assert (status["answered"], status["undecided"]) == (30, 239)
    assert search.add(name) == status
    search.export("so_far.csv")
    columns = ["id", "decision", "doi", "decided_at"]
    assert search.decisions()[columns].equals(before[columns])
    assert search.answer(decided(out))["answered"] == 230

    retrain("run", "later")
    assert Review("later").decisions()[columns].equals(search.decisions()[columns])
    assert Review("later").methods()["flow"] == search.methods()["flow"]


@pytest.mark.parametrize("id_column", ["id", None])
@pytest.mark.parametrize("name", ["more.csv", "rows.csv"])
def test_more_rows_join_a_table_with_or_without_ids(pubn, id_column, name):
    keep = ["x0", "x1", "x2", "name", *filter(None, [id_column])]
    table(range(100), 1)[[*keep, "status"]].to_csv("rows.csv", index=False)
    review = Review.start("rows.csv", "run", label="status", id=id_column, ignore=["name"])
    review.answer(decided(review.next(20)))
    before = review.decisions()[["id", "name", "decision"]]
    if name == "rows.csv":
        table(range(130), 1)[::-1][[*keep, "status"]].to_csv(name, index=False)
    else:
        table(range(80, 130))[keep[::-1]].assign(extra="x").to_csv(name, index=False)
    assert review.add(name)["undecided"] == 109
    assert review.decisions()[["id", "name", "decision"]].equals(before)
    rest = review.next(200)
    assert sorted([*rest["name"], *before["name"]]) == sorted(f"row{n}" for n in range(1, 130))
    assert review.answer(decided(rest))["remaining"]["high"] == 0


def test_rows_join_a_trained_run_of_the_older_format(pubn, stored):
    before, source = Review("run").status(), pd.read_csv("leads.csv", dtype=str)
    more = source[:20].assign(id=[f"new{n}" for n in range(20)], note="so far unseen", status="")
    more.assign(**{"Spend (€)": np.arange(20) * 777.5}).to_csv("more.csv", index=False)
    assert "20 new rows" in pubn("add", "run", "more.csv").out
    after = Review("run").status()
    assert (after["answered"], after["unaudited"]) == (before["answered"], 20)
    assert after["remaining"]["source"] == "audit"
    assert (
        Review("run").decisions()["id"].tolist()
        == pd.read_csv("decisions.csv", dtype=str)["id"].tolist()
    )


@pytest.mark.parametrize("id_column", ["id", None])
def test_another_file_under_an_earlier_name_takes_no_row_away(pubn, id_column):
    table(range(60), 10).to_csv("first.csv", index=False)
    ignore = ["name"] if id_column else ["name", "id"]
    review = Review.start("first.csv", "run", label="status", id=id_column, ignore=ignore)
    table(range(100, 140)).to_csv("new.csv", index=False)
    review.add("new.csv")
    review.answer(decided(review.next(30)))
    before = review.decisions()[["id", "name", "decision"]]
    for start, undecided in ((200, 65), (300, 70)):
        table(range(start, start + 5)).to_csv("new.csv", index=False)
        assert review.add("new.csv")["undecided"] == undecided
    assert review.decisions()[["id", "name", "decision"]].equals(before)
    retrain("run", "later")
    shutil.rmtree("run")
    retrain("later", "last")
    assert Review("last").status()["undecided"] == 70
    table(range(400, 460)).to_csv("first.csv", index=False)
    assert "labeled rows would be gone" in pubn("add", "last", "first.csv", status=2).err


@pytest.mark.parametrize("name", ["scopus.ris", "other/scopus.ris"])
def test_another_search_under_an_earlier_name_counts_apart(search, name):
    Path("other").mkdir()
    write_ris(name, range(150, 250))
    for _ in range(2):
        assert search.add(name)["duplicates"] == 40 + 90
    found = {"pubmed.nbib": 120, "scopus.ris": 160, "scopus.ris (2)": 100}
    assert search.methods()["flow"]["found"] == found
    write_ris(name, range(150, 260))  # That search again, with ten newer papers.
    assert search.add(name)["duplicates"] == 130
    assert search.methods()["flow"]["found"] == found | {"scopus.ris (2)": 110}


def test_images_start_from_a_few_and_more_can_join(pubn):
    write_photos(Path("all"), 150)
    Path("more").mkdir()
    for path in sorted(Path("all/unlabeled").iterdir())[:20]:
        path.rename(Path("more", path.name))
    for path in sorted(Path("all/positive").glob("[!.]*"))[1:]:
        path.unlink()
    review = Review.start("all/unlabeled", "run", positives="all/positive")
    batch = review.next(9)
    truth = batch["file"].str[-5]
    assert (truth == "1").sum() >= 6
    before = review.answer(batch.assign(decision=truth == "1"))
    assert review.add("more")["undecided"] == before["undecided"] + 20
    assert review.decisions()[["id", "file"]].equals(batch[["id", "file"]])
    with pytest.raises(PUbNError, match="no references"):
        review.export("out.ris")


def test_answers_stand_in_for_labels_once_there_are_enough(search):
    search.answer(decided(search.next(5)))
    with pytest.raises(PUbNError, match="a model needs 10"):
        retrain("run", "later")
    status = search.answer(decided(search.next(60)))
    task = retrain("run", "later").task
    assert (task.labels == POSITIVE).sum() == status["known"]
    assert (task.answers == NEGATIVE).sum() == status["answered"] - status["found"]
    assert task.hand_picked[task.answers == NEGATIVE].all()  # They would say that none is left.
    assert "answers_as_labels" in [finding.code for finding in task.findings]
    assert Review("later").status() == status


def test_ris_out_and_in_again_gives_the_same_records_and_decisions(pubn, search):
    batch = decided(search.next(60)).assign(note=["Wrong ages; include?", *[""] * 59])
    search.answer(batch)
    Review("run", reviewer="Bob").answer({batch["id"][1]: "negative"})
    assert "Wrote 240 records" in pubn("status", "run", "--out", "all.ris").out
    entries = {entry["doi"]: entry for entry in rispy.loads(Path("all.ris").read_text("utf-8"))}
    assert [entries[f"10.1000/p{n}"]["custom1"] for n in range(160)] == [
        f"own {n}" for n in range(160)
    ]
    assert "Note: Wrong ages; include?" in entries[batch["doi"][0]]["notes"]
    assert any("both ways" in note for note in entries[batch["doi"][1]]["notes"])

    again, was = Review.start("all.ris", "again"), search.methods()["flow"]
    flow = again.methods()["flow"]
    assert (flow["included_before"], flow["excluded_before"]) == (
        was["included"] + 1,
        was["excluded"],
    )
    assert set(again.next(240)["doi"]) == set(search.next(240)["doi"])
    again.export("twice.ris")
    assert sorted(Path("twice.ris").read_text("utf-8").split("\n")) == sorted(
        Path("all.ris").read_text("utf-8").split("\n")
    )


def test_the_methods_say_only_what_happened(pubn, search):
    search.answer(decided(search.next(20)))
    assert "not finished" in search.methods()["paragraph"]
    status = until_stop(search)
    methods = json.loads(pubn("status", "run", "--methods", "--json").out)["methods"]
    assert methods["flow"] == {
        "found": {"pubmed.nbib": 120, "scopus.ris": 160},
        "duplicates": 40,
        "from_elsewhere": 0,
        "records": 240,
        "included_before": 1,
        "excluded_before": 0,
        "screened": status["answered"],
        "included": 39,
        "excluded": status["answered"] - 39,
        "conflicts": 0,
        "skipped": 0,
        "never_read": 239 - status["answered"],
    }
    assert "recall of at least 95%" in methods["paragraph"]
    report = html.unescape(Path("run/report.html").read_text("utf-8"))
    printed = pubn("status", "run", "--methods").out
    assert "Duplicate records removed: 40" in printed
    assert all(line.strip() in report for line in printed.splitlines())


def test_a_decision_follows_its_record_into_a_merged_paper(pubn):
    """Before duplicates were merged, each record was a row that could be decided."""
    write_ris("search.ris", range(1, 40))
    write_ris("twice.ris", [6, 7])
    with Path("search.ris").open("a", encoding="utf-8") as search:
        search.write("\n" + Path("twice.ris").read_text("utf-8").replace("AB  - ", "AB  - Aim: "))
    write_ris("known.ris", range(60, 120, 6))
    with mock.patch.object(papers, "same_papers", lambda records, _: range(len(records))):
        review = Review.start("search.ris", "run", positives="known.ris")
    sheet = review.next(41)
    twice = sheet[sheet.duplicated("doi", keep=False)].sort_values(
        "id", key=lambda i: i.astype(int)
    )
    review.answer(decided(pd.concat([twice[2:], sheet.drop(twice.index)[:5]])))
    Store.of(Run(Path("run"))).clear("records")
    answered = retrain("run", "again")
    assert (answered.task.size, answered.review.gone) == (49, [])
    assert Review("again").status()["answered"] == 7


def test_a_sheet_may_name_a_merged_record_and_opposite_decisions_clash(pubn):
    write_ris("a.ris", [*range(20), 3, 4])
    write_ris("known.ris", [0])
    review = Review.start("a.ris", "run", positives="known.ris")
    sheet = {"id": [21, 5, 22], "decision": ["no", "yes", "no"], "note": ["", "RCT", "adults"]}
    pd.DataFrame(sheet).to_csv("own.csv", index=False)
    for _ in range(2):
        assert review.answer("own.csv")["conflicts"] == 1
    decisions = review.decisions().set_index("id").sort_index()
    assert decisions.decision.to_dict() == {"4": "negative", "5": "positive"}
    assert decisions.note["5"] == "RCT adults" and "negative" in decisions.also_decided["5"]


def test_a_merged_paper_goes_out_with_each_author_once(pubn):
    write_ris("b.ris", range(6))
    write_medline("a.nbib", range(6))
    Path("a.nbib").write_text(
        Path("a.nbib").read_text("utf-8").replace("DP  - ", "AU  - Short A\nDP  - "), "utf-8"
    )
    Review.start(["a.nbib", "b.ris"], "run", about=paper(0)["title"]).export("out.ris")
    assert [len(one["authors"]) for one in rispy.load(Path("out.ris"), encoding="utf-8")] == [1] * 6


@pytest.mark.parametrize("written_for", [["--reviewer", "Bob"], []])
def test_one_sheet_is_not_two_opinions(pubn, written_for):
    write_ris("a.ris", range(12))
    review = Review.start("a.ris", "run", about=paper(0)["title"])
    pubn("next", "run", "--count", 3, "--out", "b.csv", *written_for)
    pd.read_csv("b.csv").assign(decision="no").to_csv("b.csv", index=False)
    if not written_for:
        pubn("answer", "run", "b.csv", "--reviewer", "Bob")
    assert "sheet of 'Bob'" in pubn("answer", "run", "b.csv", "--reviewer", "Ann", status=2).err
    pubn("answer", "run", "b.csv")
    assert review.status()["reviewers"] == {"Bob": 3}


def test_two_searches_of_one_name_are_named_and_counted_once_in_training(pubn, search):
    Path("n").mkdir()
    write_ris("n/scopus.ris", range(150, 250))
    said = pubn("add", "run", "n/scopus.ris")
    assert "also in  or" not in said.out + said.err
    search.answer(decided(search.next(60)))
    found = {finding.code: finding.message for finding in retrain("run", "later").task.findings}
    assert found["duplicates_merged"].startswith("130 duplicate(s)")
    assert "in pubmed.nbib or scopus.ris or scopus.ris (2). " in found["rows_in_two_files"]


def test_the_notes_name_only_fields_that_are_read(pubn):
    write_ris("a.ris", range(30))
    said = pubn("start", "a.ris", "--about", paper(0)["title"], "--out", "run")
    assert "reads 'title', 'abstract', and not" in said.out + said.err


def test_training_without_answers_says_so(rows):
    found = {finding.code: finding.message for finding in retrain("run", "later").task.findings}
    assert found["answers_used"].startswith("The review has no answers yet. When")
