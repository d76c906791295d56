"""What the report says, and that the terminal says the same."""

import re
import shutil
from pathlib import Path

import pytest
from samples import result_of

from keras_pubn import Review
from keras_pubn.runs.report import words
from keras_pubn.runs.report.page import importances
from keras_pubn.scoring.reasons import Reason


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
        assert words.describe_labeling(result["labeled_by"]) in said
    for said in (terminal, page):
        assert all(words.LEARNERS[name] in said for name, w in result["learners"].items() if w)
    assert terminal.count("π") == 1 and f"π: {result['prior']['value']:.1%}" in terminal
    assert "σ̂" not in page[: page.index("For specialists")]


def test_an_audit_takes_the_place_of_the_assumption(pubn, table_run):
    shutil.copytree(table_run / "run", "run")
    assert "The data suggests" in text_of(Path("run/report.html"))
    review = Review("run")
    review.answer(review.next(40, audit=True).assign(decision=["yes", "no", "no", "no"] * 10))
    page = text_of(Path("run/report.html"))
    assert page.count("Answered 40 rows") == 1 and "The data suggests" not in page
    assert "What the model relies on" in page


@pytest.mark.parametrize(("high", "said"), [(100, "50 (20 to 100)"), (101, "20 to 101")])
def test_a_wide_count_is_given_without_its_middle(table_run, high, said):
    remaining = {"value": 50, "low": 20, "high": high}
    result = result_of(table_run / "run") | {"remaining": remaining}
    assert words.describe_estimates(result)["Positives left"] == said
    assert any("cannot pin down" in line for line in words.caveats(result)) == (high > 100)


def test_importances_weigh_each_value_by_its_rows():
    rows = [[Reason("cell", "age", str(age), 3.0)] for age in [1] * 50 + [2] * 45 + [7, 8, 9, 50]]
    age, note = importances([*rows, [Reason("word", "note", "refund", 99.0)]], {"age"})
    assert (age.share, age.values, note.values) == (0.75, ["mostly 1 to 2"], ["refund"])
