"""Tables as they are written for people."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from keras_pubn import PUbNError
from keras_pubn.runs import tables
from keras_pubn.runs.tables import beside, write_table

TYPED = ["007", "=1+1", "-12,5", "1e5", "2024-01-02", 'a,"b"\nc', "<r><t>x</t></r>", "Zürich", ""]


def frames():
    frame = beside({"rank": range(9), "chance": np.full(9, 2e-5)}, pd.DataFrame({"=a": TYPED}))
    return [frame[:4], frame[4:]]


def test_a_csv_keeps_cells_as_typed_and_runs_no_formula(tmp_path):
    assert write_table(tmp_path / "t.csv", frames()) == 9
    read = pd.read_csv(tmp_path / "t.csv", dtype=str, keep_default_na=False)
    assert read["'=a"].tolist() == ["007", "'=1+1", *TYPED[2:]]
    assert read.chance[0] == "0.000020"


def test_parquet_keeps_cells_as_typed(tmp_path):
    write_table(tmp_path / "t.parquet", [frames()[0][:0], *frames()])
    read = pd.read_parquet(tmp_path / "t.parquet")
    assert read["=a"].tolist() == TYPED and read["rank"].tolist() == list(range(9))


def test_a_workbook_holds_text_as_text_under_a_frozen_header(tmp_path):
    write_table(path := tmp_path / "t.xlsx", frames(), choices={"=a": ["yes", "no"]})
    rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
    assert [row[2] for row in rows] == ["=a", *TYPED] and rows[1][:2] == [0, 2e-5]
    sheet = openpyxl.load_workbook(path).active
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:C10")
    assert sheet["C3"].data_type == "s"
    (choice,) = sheet.data_validations.dataValidation
    assert (str(choice.sqref), choice.formula1) == ("C2:C10", '"yes,no"')


def test_what_cannot_be_written_is_refused_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_SHEET_ROWS", 5)
    for name, words in (("t.xlsx", "at most 5 rows"), ("t.ods", "End it with .csv")):
        with pytest.raises(PUbNError, match=words):
            write_table(tmp_path / name, frames())
    assert not list(tmp_path.iterdir())


def test_the_users_columns_become_text_and_keep_clear_of_ours():
    cells = {"ID": ["a", "b"], "Rank": [1.5, None], "rank_input": [2**60, None], "l": [[1], None]}
    cells = pd.DataFrame(cells, [7, 9], dtype=object)
    frame = beside({"rank": [1, 2]}, cells, without=["id"])
    assert frame.to_dict("list") == {
        "rank": [1, 2],
        "Rank_input_input": ["1.5", ""],
        "rank_input": [str(2**60), ""],
        "l": ["[1]", ""],
    }
