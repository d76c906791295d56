"""Every row of every format comes back, or the message says why not."""

import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_pubn import PUbNError
from keras_pubn.config import Reading, make_config
from keras_pubn.data import limits
from keras_pubn.data.log import Log
from keras_pubn.data.readers.open import load_task, open_rows
from keras_pubn.data.tables import cells, delimited
from keras_pubn.data.tables.formats import open_table
from keras_pubn.data.tables.table import chunked

HEADER = ["id", "size", "note", "kind", "status"]
ROWS = [
    [f"r{n}", str(n * 7 % 40), f"note {n % 9}", "ab"[n % 2], ["include", "Exclude", ""][n % 3]]
    for n in range(60)
]
FRAME = pd.DataFrame(ROWS, columns=HEADER)
NOTES = st.lists(st.sampled_from([*"ab ,;\t|\"\n'\\", " café "]), max_size=8)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(path, **reading):
    table = open_table(path, Reading(**reading), ["id", "status"], Log())
    return [table.columns, *pd.concat(table.frames()).apply(cells.texts).values.tolist()]


def write(path, rows, delimiter=",", end="\n"):
    path.write_text("".join(delimiter.join(row) + end for row in rows), "utf-8", newline="")
    return path


def with_notes(notes):
    return [HEADER, *([*row[:2], notes.get(n, row[2]), *row[3:]] for n, row in enumerate(ROWS))]


def load(path, **settings):
    return load_task(make_config({"input": str(path), "label": "status", "id": "id", **settings}))


@given(
    notes=st.lists(NOTES.map("".join).map(str.strip), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_table_in_any_dialect_comes_back_whole(
    tmp_path, notes, delimiter, quoting, end, encoding
):
    rows = with_notes(dict(enumerate(notes)))
    with (path := tmp_path / "a.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(rows)
    assert rows_of(path) == rows


def outcome(path, **reading):
    """The rows with their numbers and the notes, or the error."""
    try:
        table = open_table(path, Reading(**reading), ["id", "status"], log := Log())
        return pd.concat(table.frames()).reset_index().values.tolist(), log.found
    except PUbNError as error:
        return str(error)


ODD_CELLS = [
    " a",
    "\ufeffa",
    '"a, b"',
    '"a""b"',
    '"a"b',
    'a"b',
    '"a',
    '"a\nb"',
    "a\rb",
    "a,b",
    "\0",
]
ODD_LINES = ["", " ", ",,,,", ' ,"",\xa0,,', "```", "a,b", ",".join(HEADER), "a,1,b,c,d,"]


@pytest.mark.parametrize("quoting", [None, "none"])
@pytest.mark.parametrize("line", [*ODD_LINES, *(f"{cell},1,b,c,d" for cell in ODD_CELLS)])
def test_arrow_reads_a_chunk_as_the_csv_module_does(tmp_path, monkeypatch, line, quoting):
    monkeypatch.setattr("keras_pubn.data.tables.table.CHUNK_ROWS", 8)
    path = write(tmp_path / "a.csv", [HEADER, *ROWS[:8], [line], *ROWS[8:20], [line], *ROWS[20:28]])
    with_arrow = outcome(path, quoting=quoting)
    monkeypatch.setattr(delimited._Dialect, "_parse_with_arrow", lambda *_: None)
    assert with_arrow == outcome(path, quoting=quoting)


def test_cells_may_span_chunks_and_errors_still_name_their_line(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_pubn.data.tables.table.CHUNK_ROWS", 8)
    notes = {7: '"one\ntwo\nthree"'}
    assert rows_of(write(tmp_path / "a.csv", with_notes(notes))) == with_notes({7: notes[7][1:-1]})
    for stray in {50: '"open'}, {50: '"open', 57: '5"'}:
        with pytest.raises(PUbNError, match="line 54: a quote"):
            rows_of(write(tmp_path / "a.csv", with_notes(notes | stray)))


def test_a_wide_table_has_no_more_chunks_than_a_narrow_one():
    counts = [len(list(chunked([8 * width] * 1000, int, width))) for width in (4000, 20_000)]
    assert counts[0] == counts[1] > 1


@given(
    notes=st.lists(st.sampled_from(['"Big" data', '5" disk', '"open', 'shut"', "x"]), max_size=6)
)
def test_tabs_need_not_follow_the_rules_for_quotes(tmp_path, notes):
    rows = with_notes(dict(enumerate(['"Big" data', *notes])))
    assert rows_of(write(tmp_path / "a.txt", rows, "\t")) == rows


@pytest.mark.parametrize("notes", [{4: '"open'}, {4: '"open', 30: '5"'}, {4: '"open', 5: '5"'}])
def test_a_stray_quote_swallows_no_row(tmp_path, notes):
    rows = with_notes(notes)
    with pytest.raises(PUbNError, match="line 6: .*--quoting none"):
        rows_of(write(tmp_path / "a.csv", rows))
    assert rows_of(tmp_path / "a.csv", quoting="none") == rows
    assert rows_of(write(tmp_path / "a.tsv", rows, "\t")) == rows


@pytest.mark.parametrize("delimiter", ",\t")
def test_stray_quotes_are_told_from_prose_of_several_lines(tmp_path, delimiter):
    prose = dict.fromkeys(range(20, 30), '"one, two, three\nfour, five, six"')
    assert len(rows_of(write(tmp_path / "a.csv", with_notes(prose), delimiter))) == 61
    with pytest.raises(PUbNError, match="line 6: a quote joins"):
        rows_of(write(tmp_path / "a.csv", with_notes(prose | {4: '"open', 5: '5"'})))


def test_short_rows_are_read_only_where_the_file_leaves_out_all_empty_ends(tmp_path):
    trimmed = [HEADER, *(row if row[-1] else row[:-1] for row in ROWS)]
    assert rows_of(write(tmp_path / "a.csv", trimmed)) == [HEADER, *ROWS]
    faulty = {
        "61": [HEADER, *ROWS[:-1], ROWS[-1][:4]],  # cut off
        "5', '6', '7": [HEADER, *ROWS[:3], *(row[1:] for row in ROWS[3:6])],
        "2', '3": [HEADER, ["r", "1", "a line"], ["broke", "a", "include"], *trimmed[1:]],
    }
    for numbers, rows in faulty.items():
        with pytest.raises(PUbNError, match=f"row\\(s\\) '{numbers}.* fewer cells"):
            rows_of(write(tmp_path / "a.csv", rows))


def test_short_rows_are_named_and_are_refused_where_they_are_rare(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b,c,d\n" + "1,x,y,z\n" * 10 + "2,y,z\n" * 3)
    assert sum(map(len, open_table(path, Reading(), [], log := Log()).frames())) == 13
    assert "row(s) '12', " in log.found[0].message
    path.write_text("a,b,c,d\n" + "1,x,y,z\n" * 5000 + "2,y,z\n" * 3)
    with pytest.raises(PUbNError, match="'5002', .* have fewer cells"):
        rows_of(path)


def test_a_stray_byte_late_in_a_file_is_shown_with_its_row(tmp_path):
    content = ("id,city\n" + "r1,Zürich\n" * 30_000).encode() + b"r77,Gen\xe8ve\n"
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(PUbNError, match=r"not text in utf-8, near .*r77,Gen\ufffdve.*--encoding"):
        rows_of(path)


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Köln", "cp1252"),
        ("São Paulo", "cp1252"),
        ("£5 at 20°", "cp1252"),
        ("it’s “fine”", "cp1252"),
        ("спасибо за заказ", "cp1251"),
        ("dziękuję za zamówienie", "cp1250"),
        ("ご注文ありがとうございます", "shift_jis"),
    ],
)
def test_a_code_page_is_read_right_or_asked_for(tmp_path, words, encoding):
    rows = with_notes({3: words, 40: words})
    (path := tmp_path / "a.csv").write_text("\n".join(map(",".join, rows)), encoding)
    if encoding != "cp1252":
        with pytest.raises(PUbNError, match="not UTF-8.*--encoding"):
            rows_of(path)
    assert rows_of(path, encoding=None if encoding == "cp1252" else encoding) == rows


def test_a_tab_after_each_row_but_the_header_is_no_column(tmp_path):
    path = write(tmp_path / "savedrecs.txt", [HEADER, *([*row, ""] for row in ROWS)], "\t", "\r\n")
    assert rows_of(path) == [HEADER, *ROWS]


@pytest.mark.parametrize(
    "cell",
    [
        "x" * 200,
        '"' + "a,b,c,d,e\n" * 40 + '"',
        '"' + "x\n" * 100 + '"',
        '"' + "x,y,z\n" * 40 + '"',
    ],
)
def test_an_overlong_cell_is_called_that(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(limits, "MAX_CELL_CHARACTERS", 100)
    with pytest.raises(PUbNError, match="line 6: a cell is over the limit"):
        rows_of(write(tmp_path / "a.csv", with_notes({4: cell})))


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"count": 60, "data": rows}])
def test_a_json_array_is_a_table(tmp_path, wrap):
    (path := tmp_path / "a.json").write_text(json.dumps(wrap(FRAME.to_dict("records")), indent=1))
    assert rows_of(path) == [HEADER, *ROWS]
    assert load(path).counts == {"positive": 20, "negative": 20, "unlabeled": 20}


def test_partitions_become_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["kind"])
    header, *rows = rows_of(tmp_path / "parts")
    assert sorted(pd.DataFrame(rows, columns=header)[HEADER].values.tolist()) == sorted(ROWS)


def test_hidden_sheets_are_skipped(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx", engine="openpyxl") as book:
        FRAME.to_excel(book, sheet_name="new", index=False)
        FRAME[:5].to_excel(book, sheet_name="old", index=False)
        book.sheets["old"].sheet_state = "hidden"
    assert (len(rows_of(path)), len(rows_of(path, sheet="old"))) == (61, 6)


def test_repeated_names_and_names_that_differ_in_case_stay_apart(tmp_path):
    rows = [[*HEADER, "kind", "ID", "Size"], *([*row, row[2], row[3], row[3]] for row in ROWS)]
    task = load(write(tmp_path / "a.csv", rows))
    first = next(task.source(None)).inputs
    assert list(first) == ["size", "note", "kind", "kind_2", "ID", "Size"]
    assert [values[1] for values in first.values()] == [7, "note 1", "b", "note 1", "b", "b"]
    with pytest.raises(PUbNError, match="lacks the column.*'Size'"):
        open_rows(write(tmp_path / "b.csv", [r[:-1] for r in rows]), task.schema, make_config({}))


@pytest.mark.parametrize(("title", "abstract"), [("TI", "AB"), ("T1", "N2")])
def test_references_are_rows_of_title_abstract_and_keywords(tmp_path, title, abstract):
    def record(n):
        return (
            f"TY  - JOUR\r\n{title}  - Trial {n}\r\nAU  - Author {n}\r\n{abstract}  - Start {n}\r\n"
            f"and end\r\nKW  - a\r\nKW  - b{n}\r\nER  - \r\n\r\n"
        )

    (tmp_path / "p.ris").write_text("".join(map(record, range(12))), "utf-8-sig", newline="")
    unended = "".join(map(record, range(20, 50))).replace("ER  - \r\n", "")
    (tmp_path / "u.txt").write_text(unended, newline="")
    task = load_task(make_config({"positives": "p.ris", "unlabeled_data": "u.txt"}))
    assert (task.counts["positive"], task.counts["unlabeled"]) == (12, 30)
    last = {name: values[-1] for name, values in list(task.source(None))[-1].inputs.items()}
    assert last == {"title": "Trial 49", "abstract": "Start 49 and end", "keywords": "a; b49"}


def test_web_of_sciences_plain_text_may_have_any_tags(tmp_path):
    record = "PT J\nAU Ada\n   Bo\nTI A long\n   title\nQQ new\nAB Words\nER\n\n"
    (path := tmp_path / "savedrecs.txt").write_text(f"FN Web of Science\nVR 1.0\n{record * 3}EF")
    header, *rows = rows_of(path)
    assert [row[:4] for row in rows] == [["A long title", "Words", "", "Ada; Bo"]] * 3
    assert rows[0][header.index("QQ")] == "new"


@pytest.mark.parametrize(
    ("name", "content", "called"),
    [
        ("a.bib", b"", "BibTeX"),
        ("a.txt", b"@article{key,\n title = {x}}", "BibTeX"),
        ("a.xml", b"<rows/>", "XML"),
        ("a.sav", b"$FL2@", "SPSS"),
        ("a.csv", b"PK\x03\x04", "zip archive"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, name, content, called):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PUbNError, match=f"{called}.*not read as a table"):
        rows_of(tmp_path / name)


def test_the_encoding_applies_to_a_folder_of_texts(tmp_path):
    for n in range(24):
        (folder := tmp_path / "mail" / ["positive", "unlabeled"][n % 2]).mkdir(0o777, True, True)
        (folder / f"{n}.txt").write_text(f"满意 {n}", "gbk")
    task = load("mail", label=None, id=None, encoding="gbk")
    assert next(task.source(None)).inputs["text"][0] == "满意 0"
    with pytest.raises(PUbNError, match="0.txt is not UTF-8"):
        next(load("mail").source(None))
    with pytest.raises(PUbNError, match="not text in utf-8"):
        load("mail", encoding="utf-8")
