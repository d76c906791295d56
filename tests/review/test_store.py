"""One store and one live review: stored formats, moves, copies, handovers, kills and full disks."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from collections_to_review import decided, events, retrain, table, write_ris

from keras_pubn import PUbNError, Review
from keras_pubn.cli import main
from keras_pubn.review.features import RowFeatures
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

DATA = Path(__file__).parents[1] / "data"


def by_name(run="run"):
    return dict(Review(run).decisions()[["name", "decision"]].to_numpy())


@pytest.mark.parametrize("name", ["review_2", "review_3"])
def test_a_stored_review_opens_with_every_decision_note_conflict_and_audit(pubn, name):
    shutil.copytree(DATA / name, ".", dirs_exist_ok=True)
    review, then = Review("run"), json.loads(Path("status.json").read_text())
    now = review.status()
    for key in "answered found conflicts reviewers agreed duplicates remaining target".split():  # noqa: SIM905
        assert now[key] == then[key] and then[key]
    assert now["remaining"]["source"] == "audit"
    review.export("again.ris")
    again = re.sub("M2  - PMID.*\n", "", Path("again.ris").read_text("utf-8"))  # which is newer
    assert again == Path("decisions.ris").read_text("utf-8")
    after = review.answer(decided(pd.read_csv("open.csv", dtype=str)))
    assert after["reviewers"]["Bob"] == then["reviewers"]["Bob"] + 2


@pytest.mark.parametrize("name", ["review_2", "review_3"])
def test_a_text_still_gets_the_terms_that_are_stored_for_it(pubn, name):
    shutil.copytree(DATA / name, ".", dirs_exist_ok=True)
    store = Session(Run(Path("run"))).store
    stored, rows = RowFeatures.load(store), np.flatnonzero(store.corpus.keys >= 0)[:5]
    again = stored.vocabulary.transform([store.cells(rows)[n] for n in stored.text_columns])
    assert again.nnz and abs(again - stored.terms[rows]).max() < 1e-3  # half precision


@pytest.mark.parametrize("opened_first", ["first", "second"])
def test_linked_runs_of_format_2_become_one_review(pubn, opened_first):
    shutil.copytree(DATA / "review_2_linked", ".", dirs_exist_ok=True)
    Review(opened_first)
    assert "goes on in" in pubn("next", "first", status=2).err
    decisions = Review("second").decisions().set_index("id")
    assert (decisions["note"] == "late").sum() == 12 and "Bob" in decisions["decided_by"]["0001"]
    assert Review("second").status()["remaining"]["source"] == "audit"
    assert "twin" in pd.read_csv("before.csv")["id"].tolist() and "twin" not in decisions.index


def test_an_older_review_that_cannot_be_written_to_is_read_and_left_as_it_is(stored, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Modes would not stop root.
    assert Review("run").status()["answered"] == 48
    with pytest.raises(PUbNError, match="may write to it"):
        Review("run").next()
    assert not Path("run/review/review.sqlite").exists()


@pytest.mark.skipif(os.name == "nt", reason="needs modes")
def test_a_private_review_stays_private_in_the_upgrade(stored):
    Path("run/review/cells.parquet").chmod(0o600)
    Review("run")
    assert not Path("run/review").stat().st_mode & 0o077


def test_a_damaged_or_later_store_is_named(pubn, rows):
    with closing(sqlite3.connect(path := Path("run/review/review.sqlite"))) as db:
        db.execute("PRAGMA user_version = 4")
    assert "Upgrade" in pubn("status", "run", status=2).err
    for content in (path.read_bytes()[:5000], b""):
        path.write_bytes(content)
        assert "review.sqlite" in pubn("status", "run", status=2).err


def test_a_review_goes_on_when_its_project_is_moved(pubn):
    Path("old").mkdir()
    table(range(80), 10).to_csv("old/rows.csv", index=False)
    Review.start("old/rows.csv", "old/run", label="status", id="id", ignore=["name"])
    pubn("next", "old/run", "--out", "old/b.csv", "--count", 3)
    sheet = pd.read_csv("old/b.csv", dtype=str)
    sheet.assign(decision="no").to_csv("old/b.csv", index=False)
    pubn("answer", "old/run", "old/b.csv")
    Path("old").rename("new")
    sheet.assign(decision="yes").to_csv("new/b.csv", index=False)
    assert "3 changed" in pubn("answer", "new/run", "new/b.csv").out
    table(range(80, 90)).to_csv("new/more.csv", index=False)
    assert Review("new/run").add("new/more.csv")["undecided"] == 77
    Path("new").rename("newer")
    assert retrain("newer/run", "newer/later").task.size == 90


def test_a_sync_moves_no_decision_and_a_copy_is_taken_in(pubn, search):
    search.answer(decided(search.next(5)))
    shutil.copytree("run", "laptop")
    laptop = Review("laptop", reviewer="Bob")
    for review, name, numbers in ((search, "a", range(300, 306)), (laptop, "b", range(400, 406))):
        write_ris(f"{name}.ris", numbers)
        review.add(f"{name}.ris")
    sheet = laptop.next(300)
    theirs = decided(pd.concat([sheet[:3], sheet[sheet["doi"].str.contains("p40.")][-3:]]))
    laptop.answer(theirs.assign(note="Bob's"))
    laptop.answer(decided(laptop.next(200, audit=True)))
    wanted = set(laptop.decisions()["doi"])

    said = pubn("answer", "run", "laptop")
    assert "are only in laptop" in said.out + said.err
    assert set(search.decisions()["doi"]) < wanted
    search.add("b.ris")
    status, once = search.answer("laptop"), events()
    assert set(search.decisions()["doi"]) == wanted and status["remaining"]["source"] == "audit"
    assert (search.decisions()["note"] == "Bob's").sum() == len(set(theirs["doi"]))
    assert sum(event.event == "drawn" for event in once) == 1
    assert "Took in 0" in pubn("answer", "run", "laptop").out and events() == once

    shutil.copytree("laptop", "run", dirs_exist_ok=True)
    assert search.decisions().equals(laptop.decisions())
    Review.start("b.ris", "other", positives="known.ris")
    assert "another review" in pubn("answer", "run", "other", status=2).err


def test_reading_in_a_copy_counts_toward_the_stop_only_for_the_rows_that_it_had(rows):
    for name in ("laptop", "grown"):
        shutil.copytree("run", name)
    laptop = Review("laptop")
    laptop.answer(decided(laptop.next(90)))
    assert laptop.answer(decided(laptop.next(185)))["stop"]
    assert rows.answer("laptop")["stop"]
    table(range(301, 305)).to_csv("more.csv", index=False)
    Review("grown").add("more.csv")
    assert not Review("grown").answer("laptop")["stop"]


@pytest.mark.parametrize("adds", [False, True])
def test_the_handover_brings_all_that_was_done_during_the_training(pubn, rows, adds):
    pubn("next", "run", "--reviewer", "Bob", "--count", 4, "--out", "bob.csv")

    def meanwhile():
        if adds:
            table(range(300, 310)).to_csv("more.csv", index=False)
            rows.add("more.csv")
            rows.answer({"0305": "positive"})
        Review("run", recall=0.9).answer(decided(rows.next(40, audit=True)).assign(note="late"))
        Path("run").rename("renamed")

    retrain("run", "later", meanwhile)
    then, now = Review("renamed").status(), Review("later").status()
    assert by_name("later") == by_name("renamed") and now["answered"] == 40 + adds
    assert [now[key] for key in ("remaining", "target")] == [then["remaining"], 0.9]
    assert (Session(Run(Path("later"))).corpus.ranks >= 0).sum() == 290

    Path("later").rename("last")
    pd.read_csv("bob.csv", dtype=str).assign(decision="skip").to_csv("bob.csv", index=False)
    for command in ("answer renamed bob.csv", "next renamed", "add renamed rows.csv"):
        assert f"goes on in {Path('last').absolute()}" in pubn(*command.split(), status=2).err
    assert "by Bob" in pubn("answer", "last", "bob.csv").out


def test_training_from_an_earlier_run_takes_the_review_from_where_it_is(rows):
    retrain("run", "second")
    Review("second").answer({"0001": "negative"})
    retrain("run", "third", lambda: retrain("run", "fourth"))
    assert by_name("third") == {"row1": "negative"}
    steps = [Review(run).status()["next_step"] == "go_on" for run in ("second", "fourth", "third")]
    assert steps == [True, True, False]


COMMANDS = {
    "start": "start rows.csv --label status --id id --ignore name --out new",
    "add": "add run more.csv",
    "next": "next run --audit --count 12 --out audit.csv",
    "answer": "answer run sheet.csv",
    "copy": "answer run laptop",
    "page": lambda: Session(Run(Path("run"))).decide(3, "negative"),
    "handover": "status later --recall 0.9",
    "upgrade": "status second",
}


def carry_out(command):
    """Returns whether it did not fail, as it may only with a message."""
    if isinstance(command, str):
        return main(command.split()) == 0
    with suppress(PUbNError):
        return command() or True
    return False


@pytest.fixture(params=COMMANDS)
def writing(request, pubn):
    """In the folder `project`: a command, and a function for all that its run then holds."""
    name = request.param
    shutil.copytree(DATA / "review_2_linked", "project")
    with chdir("project"):
        review = Review.start("rows.csv", "run", label="status", id="id", ignore=["name"])
        table(range(100, 110)).to_csv("more.csv", index=False)
        decided(review.next(6)).to_csv("sheet.csv", index=False)
        shutil.copytree("run", "laptop")
        Review("laptop").answer({"0002": "negative", "0004": "negative"})
        if name == "handover":
            retrain("run", "later", opens=False)
        review.answer({"0001": "negative"})
    run = {"start": "new", "handover": "later", "upgrade": "second"}.get(name, "run")

    def holds():
        if not Run(Path(run)).is_finished:
            return None
        return by_name(run), Review(run).status()["undecided"], len(events(run)) > 1

    return COMMANDS[name], holds


def check(folders, command, holds):
    """Each has what was there before or all of the change, and the command then goes through."""
    with chdir("project"):
        before = holds()
    with chdir(folders[-1]):
        after = holds()
    for folder in folders[:-1]:
        with chdir(folder):
            assert (now := holds()) in (before, after)
            assert (now and before is None) or carry_out(command)
            assert holds() == after


def test_a_kill_at_any_step_loses_nothing(writing, monkeypatch):
    """A copy of the folder just before each commit and each rename is what a kill would leave."""
    (command, holds), folders, top = writing, [], Path.cwd()
    connect, replace = sqlite3.connect, os.replace

    def copy():
        folders.append(shutil.copytree(".", top / f"killed{len(folders)}"))

    def watched(*arguments, **more):
        db = connect(*arguments, **more)
        db.set_trace_callback(lambda sql: sql == "COMMIT" and db.total_changes and copy())
        return db

    with chdir(shutil.copytree("project", "whole")), monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", watched)
        patch.setattr(os, "replace", lambda *paths: (copy(), replace(*paths)))
        assert carry_out(command) and folders
    check([*folders, "whole"], command, holds)


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_a_full_disk_loses_nothing(writing):
    import resource

    (command, holds), usual = writing, resource.getrlimit(resource.RLIMIT_FSIZE)
    failures = 0
    for name, room in {"full": 1000, "nearly": 30_000, "whole": usual[0]}.items():
        with chdir(shutil.copytree("project", name)):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
            try:
                failures += not carry_out(command)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert failures
    check(["full", "nearly", "whole"], command, holds)


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_real_kill_in_a_transaction_blocks_nobody(pubn, rows):
    decided(rows.next(4)).to_csv("b.csv", index=False)
    program = (
        "import os, keras_pubn.review.store as s; save = s.Store.save; "
        "s.Store.save = lambda *given: (save(*given), os.kill(os.getpid(), 9)); "
        "import keras_pubn; keras_pubn.Review('run').answer('b.csv')"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert "Recorded 4 new" in pubn("answer", "run", "b.csv").out
