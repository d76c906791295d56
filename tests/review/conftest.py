import functools
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from collections_to_review import table, write_medline, write_ris

from keras_pubn import Review

STORED = Path(__file__).parents[1] / "data" / "review_1"


@pytest.fixture
def stored(pubn):
    """The stored run, with its answers, in the working folder."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.fixture
def record(stored):
    """The same run before any round."""
    path = Path("run/review/answers.jsonl")
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])


@functools.cache
def _made_once(start, parent):
    (folder := parent / start.__name__).mkdir()
    with chdir(folder):
        start()
    return folder


def _copy_of(start, factory):
    """In the working folder, whose files the review then takes for its own."""
    shutil.copytree(_made_once(start, factory.getbasetemp()), ".", dirs_exist_ok=True)
    return Review("run")


def _start_on_rows():
    table(range(300), labeled=10).to_csv("rows.csv", index=False)
    Review.start("rows.csv", "run", label="status", id="id", ignore=["name"])


def _start_on_a_search():
    write_ris("scopus.ris", range(160))
    write_medline("pubmed.nbib", range(120, 240))
    write_ris("known.ris", [0])
    Review.start(["scopus.ris", "pubmed.nbib"], "run", positives="known.ris")


@pytest.fixture
def rows(pubn, tmp_path_factory):
    """A review of a table of 300 rows, of which 10 are labeled."""
    return _copy_of(_start_on_rows, tmp_path_factory)


@pytest.fixture
def search(pubn, tmp_path_factory):
    """A review of two exports that share 40 of their 240 papers, from one known paper."""
    return _copy_of(_start_on_a_search, tmp_path_factory)
