"""Several reviewers, second opinions, conflicts and notes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from collections_to_review import decided
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from keras_pubn import Review
from keras_pubn.review import team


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


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_kappa_is_cohens(pairs):
    one, other = np.array(pairs).T
    if len({*one, *other}) == 1:
        assert team.kappa(one, other) is None
    else:
        assert team.kappa(one, other) == pytest.approx(cohen_kappa_score(one, other))
