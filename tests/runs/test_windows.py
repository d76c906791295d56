"""Windows is not run. Each test imitates what its sources or reports say that it does."""

import mimetypes
import os
import re
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from samples import QUICK, leads
from tensorflow.python.lib.io import _pywrap_file_io

from keras_pubn import files, windows
from keras_pubn.data.notation import flag
from keras_pubn.errors import PUbNError
from keras_pubn.review.web.server import make_app
from keras_pubn.runs.tables import write_table


@pytest.fixture(autouse=True)
def on_windows(monkeypatch):
    monkeypatch.setattr(windows, "IS_WINDOWS", True)


def test_tensorflow_never_writes_under_a_non_ascii_folder(pubn, tmp_path, monkeypatch):
    def ascii_only(function):
        def call(path, *more):
            if not os.path.abspath(os.fsdecode(path)).isascii():
                raise tf.errors.FailedPreconditionError(None, None, "is not a directory")
            return function(path, *more)

        return call

    making = "RecursivelyCreateDir"
    monkeypatch.setattr(_pywrap_file_io, making, ascii_only(getattr(_pywrap_file_io, making)))
    monkeypatch.setattr(tf.summary, "create_file_writer", ascii_only(tf.summary.create_file_writer))
    home, public = tmp_path / "Jörg", tmp_path / "Public"
    for folder in (home, public):
        folder.mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    monkeypatch.setenv("PUBLIC", str(public))
    leads().drop(columns="truth").to_csv("leads.csv", index=False)
    flags = ["--label", "status", "--learner", "network", "--max-trials", "1", "--out", "run"]
    pubn("tune", "leads.csv", *flags, *QUICK, "folds=1", "epochs=1")
    pubn("export", "run", "--out", "serving/1")
    logged = {path.parent.name[:6] for path in Path("run/logs").rglob("events.*")}
    assert "trial-" in logged and len(logged) > 1
    assert "serving_default" in tf.saved_model.load("serving/1").signatures
    assert not list(public.iterdir())


@pytest.mark.parametrize("refusals", [2, 100])
def test_a_file_that_is_open_elsewhere_is_waited_for(tmp_path, monkeypatch, refusals):
    left, replace = iter(range(refusals)), os.replace

    def held(scratch, target):
        if next(left, None) is not None:
            raise PermissionError(13, "Access is denied", str(scratch))
        replace(scratch, target)

    (path := tmp_path / "ranked.csv").write_text("old")
    monkeypatch.setattr(os, "replace", held)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    if refusals == 2:
        files.write_text(path, "new")
    else:
        with pytest.raises(PUbNError, match="Close it in Excel"):
            files.write_text(path, "new")
    assert [p.read_text() for p in tmp_path.iterdir()] == ["new" if refusals == 2 else "old"]


def as_windows_splits(line):
    """By the rules of Microsoft's C runtime."""
    words, inside = [""], False
    while line:
        slashes, quote = re.match(r'(\\*)("?)', line).groups()
        if quote and len(slashes) % 2 == 0:
            doubled = inside and line[len(slashes) :].startswith('""')
            words[-1] += slashes[::2] + '"' * doubled
            line, inside = line[len(slashes) + 1 + doubled :], doubled or not inside
            continue
        assert not quote and (inside or line[0] not in "&|<>^(),;'")
        if line[0] == " " and not inside:
            words.append("")
        else:
            words[-1] += line[0]
        line = line[1:]
    return words


@given(st.lists(st.text("aö \\\"'&(,=", max_size=6), min_size=1, max_size=3))
def test_printed_commands_survive_cmd(words):
    assert as_windows_splits(windows.quoted(*words)) == words
    assert flag("--ignore", "R&D") == '--ignore "R&D"'


def test_a_workbook_with_too_many_columns_is_refused(tmp_path):
    frame = pd.DataFrame([range(16_385)]).rename(columns=str)
    with pytest.raises(PUbNError, match="16,384 columns"):
        write_table(tmp_path / "wide.xlsx", [frame])
    assert not list(tmp_path.iterdir())


def test_excel_shows_the_accents_of_a_csv_for_people(table_run, tmp_path):
    def as_excel_reads(path):
        content = path.read_bytes()
        return content.decode("utf-8-sig" if content.startswith(b"\xef\xbb\xbf") else "cp1252")

    write_table(path := tmp_path / "a.csv", [pd.DataFrame({"name": ["Jörg"]})] * 2)
    assert as_excel_reads(path) == "name\r\nJörg\r\nJörg\r\n"
    assert (table_run / "run/ranked.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert (table_run / "run/scores.csv").read_bytes().startswith(b"id,")


def test_pyarrow_21_is_never_installed():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    needs = {r.name: r.specifier for r in map(Requirement, project["project"]["dependencies"])}
    assert list(needs["pyarrow"].filter(["20.0.0", "21.0.0", "22.0.0"])) == ["20.0.0", "22.0.0"]


def test_the_page_is_a_script_whatever_the_registry_says(monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes._db.types_map[True], ".js", "text/plain")
    client = make_app(mock.Mock(), "secret").test_client()
    with client.get("/secret/static/page.js") as sent:
        assert sent.mimetype == "text/javascript"


def test_a_busy_port_is_refused():
    with windows.listening("127.0.0.1", 0) as first, pytest.raises(PUbNError, match="--port"):
        windows.listening("127.0.0.1", first.getsockname()[1])
