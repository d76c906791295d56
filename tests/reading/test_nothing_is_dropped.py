"""Every cell of an ordinary table reaches the model, and rows that are no data do not."""

import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from keras_pubn import PUbNError
from keras_pubn.config import make_config
from keras_pubn.data.readers.open import load_task, open_rows
from keras_pubn.runs.tables import write_table

SIZE = 90
AMOUNTS = np.random.default_rng(0).choice(900, SIZE, replace=False).tolist()
HEADER = ["id", "status", "v", "w"]
ROWS = [[f"r{n}", "yes" if n < 18 else None, v, v % 7] for n, v in enumerate(AMOUNTS)]
FRAME = pd.DataFrame(ROWS, columns=HEADER)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(path, **settings):
    return load_task(make_config({"input": path, "label": "status", "id": "id", **settings}))


def from_csv(frame, **settings):
    frame.to_csv("a.csv", index=False)
    return load("a.csv", **settings)


def inputs_of(source):
    return pd.concat(pd.DataFrame(batch.inputs, batch.ids) for batch in source(None))


def warnings_of(task):
    return [found.code for found in list(task.source(None))[-1].findings if found.is_warning]


def workbook(cells=(), merged=()):
    book = openpyxl.Workbook()
    for row in [HEADER, *ROWS]:
        book.active.append(row)
    for place in merged:
        book.active.merge_cells(place)
    for place, value in dict(cells).items():
        book.active[place] = value
    book.save("a.xlsx")
    return "a.xlsx"


def test_markdowns_fences_are_no_rows():
    Path("a.csv").write_text(f"```csv\n{FRAME.to_csv(index=False)}```\n", newline="")
    assert inputs_of(load("a.csv").source).v.tolist() == AMOUNTS


def test_bands_are_levels():
    bands = ["new", *(f"{n} years" for n in range(2, 8)), "more than 7", "under 1"] * 10
    task = from_csv(FRAME.assign(v=bands))
    assert inputs_of(task.source).v.tolist() == bands and not warnings_of(task)


DAYS = pd.to_datetime(AMOUNTS, unit="D", origin="2021-01-01").strftime("%Y-%m-%d").tolist()
WORDS = {
    "recurring": (AMOUNTS, ["never", "<0.1"] * 15, "category"),
    "errors": (AMOUNTS, ["#DIV/0!"] * 3, "category"),
    "remarks": (AMOUNTS, [f"ask the {'x' * n} desk again" for n in range(1, 31)], "text"),
    "dates": (DAYS, ["still open"] * 30, "category"),
}


@pytest.mark.parametrize("kind", WORDS)
def test_words_among_numbers_or_dates_get_a_column_of_their_own(kind):
    values, words, meant = WORDS[kind]
    count = SIZE - len(words)
    task = from_csv(FRAME.assign(v=values[:count] + words))
    assert task.schema.columns[1].type == meant and not warnings_of(task)
    for source in task.source, open_rows(Path("a.csv"), task.schema, make_config({})):
        found = inputs_of(source)
        assert found["v (words)"].tolist() == [""] * count + words
        kept = found.v[:count].str[:10] if kind == "dates" else found.v[:count]
        assert kept.tolist() == values[:count]


def test_codes_that_are_partly_numbers_stay_codes():
    codes = [f"V{n % 5}" if n % 3 == 0 else str(250 + n % 34) for n in range(SIZE)]
    codes[:30:3] = [f"E{n}" for n in range(10)]
    assert inputs_of(from_csv(FRAME.assign(v=codes)).source).v.tolist() == codes


@pytest.mark.parametrize("ending", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("at", "row"),
    [
        (SIZE, ["Total", None, sum(AMOUNTS), None]),
        (SIZE, [None, None, sum(AMOUNTS), FRAME.w.sum()]),
        (40, ["North total", None, 9000, 70]),
        (0, [None, None, "kg", "days"]),
    ],
)
def test_totals_and_units_are_left_out_and_other_rows_keep_their_numbers(at, row, ending):
    frame = pd.DataFrame([*ROWS[:at], row, *ROWS[at:]], columns=HEADER)
    (frame.to_csv if ending == ".csv" else frame.to_excel)("a" + ending, index=False)
    task = load("a" + ending, id=None)
    found = inputs_of(task.source)
    assert found.v.tolist() == AMOUNTS and not warnings_of(task)
    assert found.index.tolist() == [str(n + 1) for n in range(SIZE + 1) if n != at]
    assert any(f"row {at + 2} is" in each.message for each in task.findings)


def test_a_firm_called_total_is_a_row():
    task = from_csv(FRAME.assign(id=FRAME.id.replace("r50", "Total")))
    assert inputs_of(task.source).v["Total"] == AMOUNTS[50]


def test_a_merged_label_counts_for_each_of_its_rows():
    assert load(workbook(merged=["B19:B22"])).counts["positive"] == 21


def test_an_error_in_a_workbook_is_no_gap():
    with pytest.raises(PUbNError, match="column 'status' holds the error #REF! .*row 30"):
        load(workbook({"B30": "#REF!"}))
    assert warnings_of(load(workbook({"C30": "#VALUE!"}))) == ["unreadable_cells"]


@pytest.mark.parametrize("odd", ["", 'table:number-rows-spanned="2"', 'calcext:value-type="error"'])
def test_an_opendocument_sheet_is_read_unless_cells_would_be_lost(odd):
    cell = '<table:table-cell {} office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = ("".join(cell.format(odd * (c == "yes"), c or "") for c in r) for r in [HEADER, *ROWS])
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
    if odd:
        with pytest.raises(PUbNError, match="Save it as .xlsx"):
            load("a.ods")
    else:
        assert load("a.ods").counts["positive"] == 18


def test_a_cell_is_not_cut_short_to_fit_a_workbook():
    with pytest.raises(PUbNError, match="column 'v' has 40,000 in row 3. Write .csv"):
        write_table(Path("a.xlsx"), [pd.DataFrame({"v": ["a", "b" * 40_000]})])
    assert not Path("a.xlsx").exists()


def test_a_formula_that_was_never_computed_is_refused_where_it_is_used():
    with pytest.raises(PUbNError, match="row 7, column 'v' .* never computed. Open .* save"):
        load(workbook({"C7": "=D7*2"}))
    assert load("a.xlsx", ignore=["v"]).schema.headings == ["w"]


@pytest.mark.parametrize("value", [0, 12])
def test_a_formulas_stored_value_counts_unless_it_is_a_placeholder(value):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([HEADER, *ROWS]):
            sheet.write_row(at, 0, row)
        sheet.write_formula("C2", "=6*2", value=value)
    if value:
        assert inputs_of(load("a.xlsx").source).v["r0"] == 12
    else:
        with pytest.raises(PUbNError, match="never computed"):
            load("a.xlsx")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_fields_of_nested_objects_are_columns(name):
    rows = [
        {"id": own, "status": status, "user": {"age": v, "plan": {"kind": "ab"[w % 2]}}}
        for own, status, v, w in ROWS
    ]
    rows[-1]["user"] = None
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pd.DataFrame(rows).to_parquet("a.parquet")
    task = load(name)
    for source in task.source, open_rows(Path(name), task.schema, make_config({})):
        found = inputs_of(source)
        np.testing.assert_array_equal(found["user.age"], [*AMOUNTS[:-1], np.nan])
        assert found["user.plan.kind"].tolist() == ["ab"[w % 2] for w in FRAME.w[:-1]] + [""]


def test_a_column_that_the_positives_lack_is_not_learned_from():
    FRAME[:18].drop(columns=["status", "w"]).to_csv("known.csv", index=False)
    FRAME[18:].drop(columns="status").to_csv("rest.csv", index=False)
    settings = {"positives": "known.csv", "unlabeled_data": "rest.csv", "id": "id"}
    assert list(inputs_of(load_task(make_config(settings)).source)) == ["v"]


def test_many_rows_never_vanish_between_stray_quotes():
    notes = {4: '"open', 30: '5"', 50: '"two\nlines"', 60: '"two\nmore"'}
    lines = [f"r{n},{'yes' * (n % 3 == 0)},{notes.get(n, 'a')},{n % 7}" for n in range(SIZE)]
    Path("a.csv").write_text("\n".join([",".join(HEADER), *lines]))
    with pytest.raises(PUbNError, match="line 6: a quote joins"):
        load("a.csv")
