"""Several reviewers, second opinions, conflicts and notes."""

import shutil
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from collections_to_review import decided
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from keras_pubn import Review
from keras_pubn.review import events
from keras_pubn.review.session import Session
from keras_pubn.review.status import kappa
from keras_pubn.review.web.screening import Screening
from keras_pubn.runs.folder import Run


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def ann(rows):
    return Review("run", reviewer="Ann")


@pytest.fixture
def bob(rows):
    return Review("run", reviewer="Bob")


def test_two_reviewers_get_different_rows_and_each_sheet_is_its_reviewers(pubn, rows):
    for name in ("Ann", "Bob"):
        pubn("next", "run", "--reviewer", name, "--out", f"{name}.csv", "--count", 145)
        decided(read(f"{name}.csv")).to_csv(f"{name}.csv", index=False)
    assert len({*read("Ann.csv")["id"], *read("Bob.csv")["id"]}) == 290
    assert "out with other reviewers" in pubn("next", "run", "--reviewer", "Cy").out
    assert "by Ann" in pubn("answer", "run", "Ann.csv").out
    pubn("answer", "run", "Bob.csv", "--reviewer", " bob")
    assert rows.status()["reviewers"] == {"Ann": 145, "Bob": 145}
    assert set(rows.decisions()["decided_by"][:145]) == {"Ann"}


def test_rows_that_wait_on_one_sheet_allow_no_stop_by_anothers_reading(ann, bob):
    bob.answer(decided(bob.next(20)))
    waiting = decided(ann.next(25))
    assert (waiting["decision"] == "positive").sum() > 10
    status = bob.answer(decided(bob.next(215)))
    assert not status["stop"] and status["rows_to_stop"] == 25
    assert set(bob.next(25)["id"]) == set(waiting["id"])
    assert ann.answer(waiting)["stop"]


def test_a_second_opinion_is_blind_and_gives_the_agreement(rows, ann, bob):
    first = ann.next(20).assign(decision=["positive"] * 8 + ["negative"] * 12, note="mine")
    ann.answer(first)
    assert ann.next(second=True).empty
    second = bob.next(second=True)
    assert list(second) == list(rows.next(1)) and set(second["decision"]) == {""}
    assert sorted(second["id"]) == sorted(first["id"]) and list(second["id"]) != list(first["id"])
    said = dict(zip(first["id"], np.roll(first["decision"], 2), strict=True))
    status = bob.answer(second.assign(decision=second["id"].map(said)))
    assert (status["conflicts"], status["decided_twice"], status["agreed"]) == (4, 20, 16)
    assert status["agreement"] == pytest.approx(
        cohen_kappa_score(first["decision"], [*said.values()])
    )
    assert bob.next(second=True).empty and "also_decided" not in bob.next(5)

    settled = rows.answer(rows.next(4).assign(decision="positive"))
    assert (settled["conflicts"], settled["found"]) == (0, 10)
    assert settled["agreement"] == status["agreement"]


@pytest.mark.parametrize("as_mapping", [False, True])
def test_changing_ones_mind_overrules_nobody(ann, bob, as_mapping):
    mine = ann.next(1)
    ann.answer(mine.assign(decision="positive"))
    bob.answer(bob.next(second=True).assign(decision="positive"))
    change = {mine["id"][0]: "negative"} if as_mapping else mine.assign(decision="negative")
    assert ann.answer(change)["conflicts"] == 1
    assert ann.decisions()[["decision", "also_decided"]].to_numpy().tolist() == [
        ["positive", "negative (Ann)"]
    ]


@pytest.mark.parametrize("first", ["positive", "negative"])
def test_a_conflict_is_a_possible_positive_whoever_was_first(rows, ann, bob, first):
    count = ann.answer(decided(ann.next(90)))["rows_to_stop"]
    batch = ann.next(count + 1).assign(decision=["negative"] * count + [first])
    ann.answer(batch)
    other = {"positive": "negative", "negative": "positive"}[first]
    status = bob.answer({batch["id"].iloc[-1]: other})
    assert (status["stop"], status["rows_to_stop"]) == (False, 1)
    assert rows.answer({batch["id"].iloc[-1]: "negative"})["stop"]


def test_a_second_opinion_that_was_not_handed_in_is_not_overwritten(pubn, ann):
    ann.answer(ann.next(3).assign(decision="negative"))
    pubn("next", "run", "--reviewer", "Bob", "--second")
    read("batch.csv").assign(decision="negative").to_csv("batch.csv", index=False)
    assert "not recorded" in pubn("next", "run", "--reviewer", "Bob", status=2).err
    Path("copy.csv").write_bytes(Path("batch.csv").read_bytes())
    assert "Say whose it is" in pubn("answer", "run", "copy.csv", status=2).err
    assert "3 agree with another" in pubn("answer", "run", "batch.csv").out
    pubn("next", "run", "--reviewer", "Bob")


def test_notes_are_kept_and_an_old_sheet_brings_no_old_one_back(pubn, rows, ann, bob):
    batch = ann.next(3).assign(decision=["no", "no", ""], note=["=animals", "", "no full text"])
    ann.answer(batch)
    ann.answer(batch.assign(note=["mice", "", ""]))
    ann.answer(batch)
    bob.answer(batch[:1].assign(note="rats,\nsurely"))
    notes = dict(
        zip(batch["id"], ["Ann: mice\nBob: rats, surely", "", "no full text"], strict=True)
    )
    pubn("status", "run", "--out", "all.csv")
    assert "note" not in pubn("answer", "run", "all.csv").out
    assert dict(rows.decisions()[["id", "note"]].to_numpy()) == notes
    pubn("status", "run", "--out", "all.csv")


def test_a_column_of_the_users_named_note_is_no_note(pubn, record):
    pubn("next", "run", "--count", 3)
    batch = read("batch.csv").assign(decision="no")
    review = Review("run")
    review.answer(batch.assign(review_note=["why", "", ""]))
    review.answer(batch[["id", "decision"]].assign(note=["", "because", ""]))
    review.answer(batch.drop(columns="review_note"))
    assert review.decisions()["review_note"].tolist() == ["why", "because", ""]
    assert review.decisions()["note"].tolist() == batch["note"].tolist()


def test_a_sheet_is_its_owners_however_it_was_trimmed_or_renamed(pubn, rows):
    pubn("next", "run", "--reviewer", "Bob", "--count", 9)
    assert "sheet of 'Bob'" in pubn("next", "run", "--reviewer", "Ann", status=2).err
    half = decided(read("batch.csv"))[["id", "decision"]][:4]
    for name in ("batch.csv", "ann.csv"):
        half.to_csv(name, index=False)
    assert "sheet of 'Bob'" in pubn("answer", "run", "ann.csv", "--reviewer", "Ann", status=2).err
    assert "Say whose it is" in pubn("answer", "run", "ann.csv", status=2).err
    assert "by Bob" in pubn("answer", "run", "batch.csv").out
    pubn("answer", "run", "ann.csv", "--reviewer", "Bob")
    assert [rows.status()[key] for key in ("reviewers", "decided_twice")] == [{"Bob": 4}, 0]


def test_a_settling_sheet_has_both_notes_can_be_changed_and_adds_no_reviewer(pubn, rows, ann, bob):
    ann.answer(ann.next(1).assign(decision="positive", note="adults"))
    bob.answer(bob.next(second=True).assign(decision="negative", note="mice"))
    pubn("next", "run", "--count", 2)
    sheet = read("batch.csv")
    assert sheet["note"].tolist() == ["Ann: adults\nBob: mice", ""]
    for word in ("positive", "negative"):
        sheet.assign(decision=[word, "negative"]).to_csv("batch.csv", index=False)
        assert "1 changed" in pubn("answer", "run", "batch.csv").out
        assert rows.status()["conflicts"] == 0
    assert sorted(rows.decisions()["note"]) == ["", "Ann: adults\nBob: mice"]
    assert "A team of 2 reviewers" in rows.methods()["paragraph"]


@pytest.fixture
def page(rows):
    """Opens a reviewer's page."""
    with ExitStack() as pages:
        yield lambda name, second=False: pages.enter_context(
            closing(Screening(Session(Run.finished("run"), reviewer=name), second))
        )


def decide(page, word):
    """Returns the row's ID, and the decision's time."""
    row = page.next_row(False)["row"]
    return row["id"], page.decide(row["id"], word, row["saw"])["time"]


def test_only_the_first_blind_decisions_count_toward_the_agreement(rows, ann, page):
    ann.answer(batch := ann.next(2).assign(decision="positive"))
    seen = batch["id"][0]
    assert page("Bob").search(seen)["rows"][0]["decision"] == "decided"
    assert page("Bob").row(seen)["stands"] == "positive (Ann)"
    second = page("Bob", second=True)
    name, time = decide(second, "negative")
    assert name != seen and second.next_row(False)["row"] is None
    second.undo(name, time)
    assert decide(second, "positive")[0] == name
    Review("run", reviewer="Bob").answer({seen: "positive"})
    assert [rows.status()[key] for key in ("decided_twice", "agreed", "conflicts")] == [1, 0, 0]


def test_a_row_stays_with_its_reviewer_after_an_undo_and_goes_after_a_break(page, monkeypatch):
    ann, bob = page("Ann"), page("Bob")
    name, time = decide(ann, "negative")
    ann.undo(name, time)
    assert name not in [decide(bob, "negative")[0] for _ in range(3)]
    assert ann.next_row(False)["row"]["id"] == name and ann.keep(name)
    with monkeypatch.context() as later:
        later.setattr(events, "PAGE_HOLD", timedelta(0))
        assert name in Review("run", reviewer="Cy").next(290)["id"].tolist()
    assert not ann.keep(name) and ann.next_row(False)["row"] is None


def test_near_the_stop_two_pages_get_different_rows_and_the_verdict_holds(rows, page):
    count = rows.answer(decided(rows.next(90)))["rows_to_stop"]
    rows.answer(rows.next(count - 3).assign(decision="negative"))
    hers, bob = page("Ann").next_row(False)["row"]["id"], page("Bob")
    for left in (2, 1, 0, 0):
        assert decide(bob, "negative")[0] != hers
        assert rows.status()["rows_to_stop"] == left


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_kappa_is_cohens(pairs):
    one, other = np.array(pairs).T
    if len({*one, *other}) == 1:
        assert kappa(one, other) is None
    else:
        assert kappa(one, other) == pytest.approx(cohen_kappa_score(one, other))


@pytest.mark.parametrize(
    "steps",
    [
        "copy c.csv, run copy, run c.csv",
        "copy c.csv, run c.csv, run copy",
        "run c.csv, run copy, copy c.csv, run copy",
    ],
)
def test_a_copys_sheet_stays_its_reviewers(pubn, rows, steps):
    shutil.copytree("run", "copy")
    pubn("next", "copy", "--reviewer", "Cy", "--count", 5, "--out", "c.csv")
    read("c.csv").assign(decision="no").to_csv("c.csv", index=False)
    for step in steps.split(", "):
        pubn("answer", *step.split())
    assert [rows.status()[key] for key in ("reviewers", "decided_twice")] == [{"Cy": 5}, 0]
    read("c.csv").assign(decision="yes").to_csv("c.csv", index=False)
    assert "5 changed ones and 0 skips by Cy" in pubn("answer", "run", "c.csv").out


def test_a_part_of_a_copys_sheet_under_no_name_is_no_second_opinion(rows):
    shutil.copytree("run", "copy")
    cy = Review("copy", reviewer="Cy")
    cy.answer(batch := decided(cy.next(5)))
    batch[:3].to_csv("part.csv", index=False)
    rows.answer("part.csv")
    assert [rows.answer("copy")[key] for key in ("team_size", "decided_twice")] == [1, 0]


def test_a_row_counts_toward_the_agreement_only_while_a_decision_stands(rows, page):
    ann, bob = page("Ann"), page("Bob", second=True)
    hers = decide(ann, "positive")
    bob.undo(*decide(bob, "negative"))
    assert [rows.status()[key] for key in ("decided_twice", "agreed")] == [1, 0]
    ann.undo(*hers)
    assert [rows.status()[key] for key in ("decided_twice", "reviewers")] == [0, {}]
    for name in ("Ann", "Bob"):
        status = Review("run", reviewer=name).answer({hers[0]: "positive"})
    assert [status[key] for key in ("decided_twice", "agreed")] == [1, 0]


def test_an_export_gives_no_first_decision_away_while_the_second_is_out(pubn, search):
    ann, bob = Review("run", reviewer="Ann"), Review("run", reviewer="Bob")
    ann.answer(ann.next(3).assign(decision="positive", note="adults"))
    second = bob.next(2, second=True)
    assert "2 of them are out" in pubn("status", "run", "--out", "all.csv").out
    hidden = read("all.csv").set_index("id").loc[second["id"]]
    assert not hidden[["decision", "note"]].any(axis=None)
    assert hidden["decided_by"].str.startswith("Withheld").all()
    search.export("all.ris")
    ris = Path("all.ris").read_text("utf-8")
    assert [ris.count(text) for text in ("ASReview_relevant", "adults", "Withheld")] == [2, 1, 2]
    assert search.answer("all.csv")["found"] == 3

    bob.answer(second.assign(decision=["positive", "skip"]))
    search.export("all.csv")
    assert read("all.csv")["decision"].tolist() == ["positive"] * 3
