"""What the report says, and that the terminal says the same."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import result_of

from keras_pubn import Review
from keras_pubn.runs.report import words
from keras_pubn.runs.report.exhibits import at_many_depths, reliance
from keras_pubn.scoring.explain import Reason


def text_of(page):
    return " ".join(re.sub(r"<[^>]*>", "", page.read_text("utf-8")).split())


def test_the_report_and_the_terminal_headline_the_same_figures(table_run):
    run = table_run / "run"
    result, page = result_of(run), text_of(run / "report.html")
    terminal = "\n".join(words.describe_result(result, run))
    hundred = next(size for size in result["top"] if size["rows"] == 100)
    for said in (terminal, page[: page.index("How far down")]):
        for figure in (result["remaining"], hundred):
            assert "{low:,.0f} to {high:,.0f}".format(**figure) in said
        assert "positives turned up by themselves" in said.replace("\n", " ")
        assert all(words.LEARNERS[name] in said for name, w in result["learners"].items() if w)
    assert "σ̂" not in page[: page.index("For specialists")]


def test_an_audit_takes_the_place_of_the_assumption(pubn, table_run):
    shutil.copytree(table_run / "run", "run")
    review = Review("run")
    review.answer(review.next(40, audit=True).assign(decision=["yes", "no", "no", "no"] * 10))
    page = text_of(Path("run/report.html"))
    assert page.count("Answered 40 rows") == 1 and "How the rows got their labels" not in page


def test_the_curve_passes_through_the_results_figures():
    top = [
        {"rows": 10, "value": 9.0, "low": 6.0, "high": 10.0},
        {"rows": 30, "value": 11.0, "low": 7.0, "high": 20.0},
    ]
    found = at_many_depths(top, np.repeat([0.9, 0.1], [10, 20]))
    assert [found[0], found[-1]] == [pytest.approx(size) for size in top]
    assert found[10] == pytest.approx({"rows": 20, "value": 10, "low": 6.5, "high": 15})


def test_reliance_weighs_each_value_by_its_rows():
    rows = [[Reason("cell", "age", str(age), 3.0)] for age in [1] * 50 + [2] * 45 + [7, 8, 9, 50]]
    age, note = reliance([*rows, [Reason("word", "note", "refund", 99.0)]], {"age"})
    assert (age.share, age.values, note.values) == (0.75, ["mostly 1 to 2"], ["refund"])
