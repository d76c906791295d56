"""Files as people save them."""

import csv
import gzip
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import leads

from keras_pubn import PUbNError
from keras_pubn.config import make_config
from keras_pubn.data import limits
from keras_pubn.data.readers.open import load_task
from keras_pubn.data.schema import Column
from keras_pubn.data.tables.numbers import read_numbers
from keras_pubn.findings import merged
from keras_pubn.runs.tables import as_plain_text

TABLE = leads(200).drop(columns="truth")
CSV = TABLE.to_csv(index=False)
SPEND = "Spend (€)"


def read(path, content, **options):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    task = load_task(make_config({"input": str(path), "label": "status", "id": "id", **options}))
    batches = list(task.source(None))
    rows = pd.concat(pd.DataFrame(batch.inputs, batch.ids) for batch in batches)
    return task, rows.rename(columns=str.lower)


def found(task):
    return merged(task.findings, *(batch.findings for batch in task.source(None)))


def codes(task):
    return {finding.code for finding in found(task)}


def grouped(mark):
    swap = str.maketrans(",.", ".,") if mark == "," else {}
    return TABLE.assign(**{SPEND: [f"{value:,.2f}".translate(swap) for value in TABLE[SPEND]]})


VARIANTS = {
    "semicolons.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs.tsv": TABLE.to_csv(index=False, sep="\t"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "wide.csv": CSV.encode("utf-16"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "title.csv": "Leads, second quarter\n\n" + CSV,
    "gaps.csv": CSV.replace("\n", "\n,,,,,,\n\n", 5),
    "shouted.csv": TABLE.assign(status=" " + TABLE.status.str.upper()).rename(
        columns=lambda c: f" {c.upper()} "
    ),
    "synonyms.csv": TABLE.replace({"status": {"positive": "Yes", "negative": "no", "": "unknown"}}),
    "integers.csv": TABLE.replace({"status": {"positive": "1.0", "negative": "-1"}}),
    **{
        f"missing{at}.csv": TABLE.to_csv(index=False, na_rep=word)
        for at, word in enumerate(["NA", "?", "n/a"])
    },
    "thousands.csv": grouped("."),
    "points.csv": grouped(",").to_csv(index=False, sep=";", decimal=","),
    "dates.csv": TABLE.assign(joined=pd.to_datetime(TABLE.joined).dt.strftime("%d/%m/%Y")),
    "fullwidth.csv": TABLE.assign(**{SPEND: TABLE[SPEND].astype(str).str.replace("1", "１")}),
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": TABLE.to_json(orient="records", lines=True),
    "book.xlsx": lambda path: TABLE.assign(joined=pd.to_datetime(TABLE.joined)).to_excel(
        path, index=False, startrow=2
    ),
    "table.parquet": TABLE.to_parquet,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(tmp_path, name):
    clean, expected = read(tmp_path / "clean.csv", CSV)
    task, rows = read(tmp_path / name, VARIANTS[name])
    pd.testing.assert_frame_equal(rows, expected)
    np.testing.assert_array_equal(task.labels, clean.labels)
    np.testing.assert_allclose(rows[SPEND.lower()], TABLE[SPEND], rtol=1e-6)
    assert [c.type for c in task.schema.columns] == [
        "number",
        "number",
        "category",
        "boolean",
        "date",
    ]
    assert rows.index[7] == "00007"


def labeled(**counts):
    labels = [label for label, count in counts.items() for _ in range(count)]
    return TABLE.assign(status=(labels + [labels[-1]] * 200)[:200])


MISTAKES = {
    "--unlabeled-label -1": TABLE.replace({"status": {"positive": "1", "negative": "0", "": "-1"}}),
    "ambiguous": TABLE.replace({"status": {"positive": "1", "negative": "0", "": "0"}}),
    "'maybe' (first at row 22)": labeled(yes=20, maybe=1, unknown=1),
    "no positive rows": labeled(no=20, unknown=1),
    "Only 3 positive": labeled(yes=3, unknown=1),
    "no unlabeled rows": labeled(yes=20, no=1),
    "duplicate ID(s): '00001' is in rows 3 and 4": TABLE.replace({"id": {"00002": "00001"}}),
    "Did you mean 'statis'": TABLE.rename(columns={"status": "statis"}),
    "--date-order": TABLE.assign(joined=["01/02/2024", "03/04/2024"] * 100),
    "--decimal": TABLE.assign(**{SPEND: ["1,234", "2,345"] * 100, "2nd score": 1}).to_csv(sep="\t"),
    "row 202: 8 cells": CSV + "1,2,3,4,5,6,7,8\n",
    "never closed": CSV + '1,"2\n',
    "is empty": "",
    "damaged gzip": gzip.compress(CSV.encode())[:-20],
    "the limit is 20,000": ",".join(map(str, range(20_001))) + "\n",
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_names_its_cause(tmp_path, words):
    with pytest.raises(PUbNError, match=re.escape(words)):
        read(tmp_path / "leads.csv", MISTAKES[words])


def test_an_empty_json_lines_file_says_so(tmp_path):
    with pytest.raises(PUbNError, match="is empty"):
        read(tmp_path / "leads.jsonl", "\n")


def test_flags_settle_ambiguous_labels(tmp_path):
    flags = {"positive_label": 1, "negative_label": 0, "unlabeled_label": -1}
    task, _ = read(tmp_path / "leads.csv", MISTAKES["--unlabeled-label -1"], **flags)
    assert task.counts["negative"] == (TABLE.status == "negative").sum()


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "GZIP_FREE_BYTES", 1000)
    with pytest.raises(PUbNError, match="unpacks to over"):
        read(tmp_path / "bomb.csv.gz", gzip.compress(b"0,0\n" * 10**6))


def test_a_stray_word_stays_a_gap_and_is_announced(tmp_path):
    task, rows = read(tmp_path / "leads.csv", CSV.replace(str(TABLE[SPEND][5]), "call me"))
    assert np.isnan(rows[SPEND.lower()]).sum() == 1
    assert any("'call me' in row 7" in finding.message for finding in found(task))


def test_a_row_of_totals_is_left_out(tmp_path):
    task, _ = read(tmp_path / "leads.csv", CSV + "Total,99999,,,,,\n")
    assert codes(task) == {"summary_rows"} and task.size == len(TABLE[SPEND])


def test_useless_and_leaking_columns_are_reported(tmp_path):
    extra = {
        "same": 1,
        "serial": np.arange(200) + 9000,
        "reviewer": np.where(TABLE.status == "", "", "A"),
    }
    task, rows = read(tmp_path / "leads.csv", TABLE.assign(**extra))
    assert not {"same", "serial", "reviewer"} & set(rows)
    assert codes(task) == {"column_dropped", "chosen_by_column"}
    task, rows = read(
        tmp_path / "leads.csv",
        TABLE.assign(**extra),
        types={"serial": "number"},
        ignore=["reviewer"],
    )
    assert "serial" in rows and "chosen_by_column" not in codes(task)


@given(
    texts=st.lists(
        st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")), min_size=1
    ),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_survives_a_csv_file(tmp_path, texts, delimiter, encoding):
    table = TABLE[["id", "status"]].assign(note=(texts * 200)[:200])
    content = table.to_csv(index=False, sep=delimiter, quoting=csv.QUOTE_ALL).encode(encoding)
    _, rows = read(tmp_path / "notes.csv", content, types={"note": "text"})
    assert rows.note.tolist() == table.note.str.normalize("NFC").tolist()


@given(value=st.floats(-1e12, 1e12), marks=st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_notation(value, marks):
    text = f"{value:,.2f}".translate(str.maketrans(",.", marks))
    column = Column(name="x", type="number", decimal=marks[1])
    numbers, issues = read_numbers(pd.Series([text, "n/a"]), column)
    assert numbers[0] == pytest.approx(round(value, 2)) and np.isnan(numbers[1])
    assert not issues.any()


@given(
    content=st.binary(max_size=200),
    name=st.sampled_from(["csv", "xlsx", "parquet", "jsonl", "npz"]),
)
def test_garbage_gets_a_message_and_no_crash(tmp_path, content, name):
    with pytest.raises(PUbNError):
        read(tmp_path / f"garbage.{name}", content)


@pytest.mark.parametrize("text", ["=1+1", "+49 30", "@SUM(A1)", "-2+3", " =x", "\t=x"])
def test_formulas_stay_text(text):
    assert as_plain_text(pd.Series([text, "-12"])).tolist() == ["'" + text, "-12"]


def test_a_label_is_the_same_in_any_unicode_form(pubn):
    labels = ["trouve\u0301", "trouvé\xa0", "", ""] * 10
    pd.DataFrame({"x": np.arange(40) % 7, "y": labels}).to_csv("rows.csv", index=False)
    said = pubn("inspect", "rows.csv", "--label", "y", "--positive-label", "Trouvé").out
    assert "20 positive" in said
