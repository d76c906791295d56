"""What a column is taken for, and how its stored format reads new rows."""

import datetime
import doctest
import json
import re
import shlex
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_pubn import PUbNError
from keras_pubn.cli.inspecting import inspect
from keras_pubn.config import Reading, make_config
from keras_pubn.data.readers.open import open_rows, python_rows, python_task
from keras_pubn.data.schema import Schema
from keras_pubn.data.tables import dates, delimited, inference, numbers

RANDOM = np.random.default_rng(0)
SIZE = 120
LABELS = np.array([0, 1, 2, 2] * (SIZE // 4), "int8")
WHOLE = RANDOM.choice(np.arange(2, 1400), SIZE, replace=False)
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(WHOLE, "D")
BIRTHS = pd.Timestamp("1940-01-01") + pd.to_timedelta(WHOLE * 15, "D")
HOURS = WHOLE / 60


def each(form, *columns):
    return [form.format(*values) for values in zip(*columns or [WHOLE], strict=True)]


def phrases(words, count, gap):
    return [gap.join(RANDOM.choice(list(words), count)) for _ in range(SIZE)]


def task_of(cells, name="v", **settings):
    frame = pd.DataFrame({name: cells, "other": RANDOM.normal(size=len(cells))})
    return python_task(frame, np.resize(LABELS, len(cells)), make_config(settings), False)


def read(source, name="v"):
    batches = list(source(None))
    said = " ".join(f"{found.code}: {found.message}" for found in batches[-1].findings)
    return np.concatenate([batch.inputs[name] for batch in batches]), said


def new_rows(task, cells):
    frame = pd.DataFrame({"v": cells, "other": 0.5})
    return read(python_rows(frame, task.schema, Reading()))


def new_file(task, folder, cells, **flags):
    pd.DataFrame({"v": cells, "other": 1}).to_csv(folder / "new.csv", index=False)
    return read(open_rows(folder / "new.csv", task.schema, make_config(flags)))


NUMBERS = {
    "unit": (each("{} kg"), WHOLE),
    "two units": (each("{} kg")[:-1] + [f"{WHOLE[-1]}000 g"], WHOLE),
    "own unit": (each("{} points"), WHOLE),
    "code after": (each("{}.50 EUR"), WHOLE + 0.5),
    "code before": (each("CHF {}'000.50", WHOLE // 2), WHOLE // 2 * 1000 + 0.5),
    "spaces": (each("{}\xa0000,25 kr", WHOLE // 2), WHOLE // 2 * 1000 + 0.25),
    "sign": (each("R$ {},25"), WHOLE + 0.25),
    "thousands": (each("${}k"), WHOLE * 1000),
    "debts": (each("({:,}.50)"), -WHOLE - 0.5),
    "millions": (each("{}.000.000,5", WHOLE // 2), WHOLE // 2 * 1e6 + 0.5),
    "percent": (each("{} %"), WHOLE / 100),
    "sorted": (np.sort(WHOLE) * 7, np.sort(WHOLE) * 7),
    "serials": (45000 + np.arange(SIZE), 45000 + np.arange(SIZE)),
    "clock": (each("{}:{:02}", WHOLE // 60, WHOLE % 60), HOURS),
    "am and pm": ((DAYS + pd.to_timedelta(WHOLE, "min")).strftime("%I:%M %p"), HOURS),
    "typed time": ([datetime.time(*divmod(minutes, 60)) for minutes in WHOLE], HOURS),
    "duration": (each("{}h {}m", WHOLE // 60, WHOLE % 60), HOURS),
    "no cents": (each("{},- €"), WHOLE),
    "no cents, grouped": (each("Fr. {}'000.–", WHOLE // 2), WHOLE // 2 * 1000),
    "words for sizes": (each("${} million")[:-1] + ["$2 billion"], [*WHOLE[:-1] * 1e6, 2e9]),
    "German clock": (each("{}:{:02} Uhr", WHOLE // 60, WHOLE % 60), HOURS),
    **{
        f"minutes alone, up to {most}": (
            [f"{n // 60}h {n % 60}m".removeprefix("0h ") for n in WHOLE % most],
            WHOLE % most / 60,
        )
        for most in (80, 200)
    },
    "typed duration": (pd.to_timedelta(WHOLE * 60, "min"), WHOLE),
}


@pytest.mark.parametrize("kind", NUMBERS)
def test_amounts_and_times_are_numbers(kind):
    cells, meant = NUMBERS[kind]
    task = task_of(cells)
    np.testing.assert_allclose(read(task.source)[0], meant, rtol=1e-6)
    assert not any(found.is_warning for found in task.findings)


DATES = {
    **{form: (DAYS.strftime(form), DAYS) for form in ("%d.%m.%y", "%Y%m%d", "%b %d, %Y")},
    **{form: (DAYS.strftime(form), DAYS.to_period("M").start_time) for form in ("%Y-%m", "%b %Y")},
    "dotted months": (DAYS.strftime("%m.%Y"), DAYS.to_period("M").start_time),
    "named zone": ((DAYS + pd.Timedelta("9h")).strftime("%Y-%m-%d %H:%M JST"), DAYS),
    **{form: (DAYS.strftime(form), DAYS) for form in ("%a %b %d %X +0000 %Y", "%Y%m%dT%H%M%SZ")},
    "births": (BIRTHS.strftime("%m/%d/%y"), BIRTHS),
    "zones": (DAYS.tz_localize("UTC").tz_convert("America/Lima"), DAYS),
    "typed": (BIRTHS + pd.Timedelta("59.9s"), BIRTHS),
    "serials": ((DAYS - pd.Timestamp("1899-12-30")).days, DAYS),
}


@pytest.mark.parametrize("kind", DATES)
def test_dates_are_dates(kind):
    cells, meant = DATES[kind]
    found = read(task_of(cells, "start date").source, "start date")[0]
    assert found.tolist() == meant.strftime("%Y-%m-%d %H:%M").tolist()


TYPES = {
    "versions": (each("{}.{}.{}", WHOLE % 3 + 1, WHOLE % 5 + 1, WHOLE % 4 + 10), "category"),
    "networks": (each("{}G", WHOLE % 3 + 3), "category"),
    "seats": (each("{}{}", WHOLE % 15 + 1, RANDOM.choice(list("AB"), SIZE)), "category"),
    "places": (each("Town {}, Spain", WHOLE % 25), "category"),
    "tags": (phrases([f"tag{n}" for n in range(30)], 3, ";"), "text"),
    "typed tags": ([cell.split() for cell in phrases("abcdefghijkl", 3, " ")], "text"),
    "two words": (phrases([f"word{n}" for n in range(40)], 2, " "), "text"),
    "stored as a category": (pd.Categorical(phrases(["ab", "cd", "ef", "gh"], 9, " ")), "text"),
    "Khmer": (phrases("កខគឃងចឆជ", 30, ""), "text"),
    "Burmese": (phrases("ကခဂဃငစဆဇ", 30, ""), "text"),
    "counter": (np.arange(SIZE) + 7, None),
    "codes": (each("K{:06}"), None),
}


@pytest.mark.parametrize("kind", TYPES)
def test_a_column_gets_its_type(kind):
    cells, meant = TYPES[kind]
    assert {column.name: column.type for column in task_of(cells).schema.columns}.get("v") == meant


def test_a_sample_of_a_long_table_tells_repeating_levels_from_ids(monkeypatch):
    monkeypatch.setattr(inference, "_SAMPLE_ROWS", 500)
    rows = np.arange(60_000)
    frame = pd.DataFrame(
        {"shop": each("s{}x", rows % 12_000), "code": each("c{}x", rows), "n": rows}
    )
    task = python_task(frame, np.resize(LABELS, len(rows)), make_config({}), False)
    assert [column.name for column in task.schema.columns] == ["shop"]


@pytest.mark.parametrize(
    "written", [list, str, lambda row: str(tuple(row.tolist())), lambda r: ";".join(map(str, r))]
)
def test_lists_of_floats_are_numbers(written):
    matrix = RANDOM.normal(size=(SIZE, 3)).round(4)
    task = task_of([written(row) for row in matrix])
    np.testing.assert_allclose(read(task.source, "v[2]")[0], matrix[:, 2], rtol=1e-6)


def test_very_small_numbers_keep_their_order_and_others_their_value():
    values = np.append(10.0 ** -(40 + WHOLE[1:] / 6), 0.25)
    in_array = python_task(values[:, None], LABELS, make_config({}), False)
    for found in read(task_of(values).source)[0], read(in_array.source, "x")[0][:, 0]:
        assert found.argsort().tolist() == values.argsort().tolist() and found[-1] == 0.25


def test_polars_frames_read_as_pandas_ones():
    frame = pd.DataFrame({"v": DAYS, "n": WHOLE / 7, "c": each("k{}", WHOLE % 3)})
    ours, theirs = (
        python_task(x, LABELS, make_config({}), False) for x in (frame, pl.from_pandas(frame))
    )
    assert ours.schema == theirs.schema
    source = python_rows(pl.from_pandas(frame), ours.schema, Reading())
    assert read(source)[0].tolist() == read(ours.source)[0].tolist()


TRAINED = {
    "commas": task_of(each("{},5")),
    "whole": task_of(WHOLE % 50),
    "dollars": task_of(each("${}.50")),
    "percent": task_of(each("{}%")),
    "day first": task_of(DAYS.strftime("%d/%m/%Y")),
    "month first": task_of(DAYS.strftime("%m/%d/%y")),
    "zip": task_of(each("{:05}", WHOLE % 9 * 2000)),
}
CELLS = st.sampled_from(
    """1,234 1.234 1,5 1.5 1,234.5 1.234,5 $1,234 -$7 7$ 12% 7 -0 1e3 n/a x 01/02/2024 13/02/2024
    02/13/2024 31/02/2024 2024-02-01 2024-02-01T23:30 45368 2000""".split()  # noqa: SIM905
    + [""]
)


@pytest.mark.parametrize("kind", TRAINED)
@given(cells=st.lists(CELLS, min_size=2, max_size=4))
def test_a_row_reads_the_same_alone_and_in_any_batch(kind, cells):
    alone = np.concatenate([new_rows(TRAINED[kind], [cell])[0] for cell in cells])
    np.testing.assert_array_equal(new_rows(TRAINED[kind], cells)[0], alone)


def test_the_stored_decimal_mark_decides_and_a_contradiction_is_warned_of():
    assert new_rows(TRAINED["commas"], ["1,234"]) == (pytest.approx([1.234]), "")
    values, said = new_rows(TRAINED["commas"], ["1,234", "1.5"])
    assert values == pytest.approx([1.234, 1.5]) and "mixed_notation" in said


def test_a_saved_schema_reads_as_it_did():
    saved = json.loads((Path(__file__).parents[1] / "data" / "schema_2.json").read_text("utf-8"))
    schema, cells = Schema.model_validate(saved["schema"]), pd.DataFrame([saved["cells"]])
    inputs = next(python_rows(cells, schema, Reading())(None)).inputs
    for name, meant in saved["inputs"].items():
        assert inputs[name][0] == (meant if isinstance(meant, str) else np.float32(meant))


def test_a_new_file_may_prove_its_own_notation(tmp_path):
    values, said = new_file(TRAINED["commas"], tmp_path, ["1,234", "1,234.5"])
    assert values.tolist() == [1234, 1234.5] and "--decimal ," in said
    with pytest.raises(PUbNError, match="'1,234' can be read in two ways"):
        new_file(TRAINED["commas"], tmp_path, ["1,234"])
    values, said = new_file(TRAINED["day first"], tmp_path, DAYS.strftime("%m/%d/%Y"))
    assert values[0].startswith(str(DAYS[0].date())) and "--date-order dmy" in said


def test_a_late_cell_settles_the_notation_of_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_pubn.data.tables.table.CHUNK_ROWS", 8)
    cells = ["2024-03-17"] * 50 + ["01/02/2024"] * 20
    assert new_file(TRAINED["day first"], tmp_path, cells)[0][50] == "2024-02-01 00:00"
    values, said = new_file(TRAINED["day first"], tmp_path, [*cells, "01/13/2024"])
    assert values[50] == "2024-01-02 00:00" and "--date-order dmy" in said
    with pytest.raises(PUbNError, match="row 52.*'1,234' can be read in two ways"):
        new_file(TRAINED["commas"], tmp_path, ["7"] * 50 + ["1,234"])


@pytest.mark.parametrize(("kind", "cell"), [("day first", "2024-03-17"), ("whole", "7")])
def test_a_plain_file_is_parsed_once_and_by_arrow(tmp_path, monkeypatch, kind, cell):
    parsed, parse = [], delimited._Dialect._parse_with_arrow

    def recorded(*arguments):
        parsed.append(parse(*arguments))
        return parsed[-1]

    monkeypatch.setattr("keras_pubn.data.tables.table.CHUNK_ROWS", 8)
    monkeypatch.setattr(delimited._Dialect, "_parse_with_arrow", recorded)
    new_file(TRAINED[kind], tmp_path, [cell] * 200)
    assert 200 <= sum(map(len, parsed)) < 300  # The first few chunks are parsed twice.


@pytest.mark.parametrize("cell", ["inf", "-1e39", "1e999", -np.inf, 1e39])
def test_a_number_beyond_float32_is_warned_of(cell):
    values, said = new_rows(TRAINED["whole"], [cell])
    assert said.startswith("infinite_cells") and values[0] / np.sign(float(cell)) > 3.4e38
    lists = task_of(list(RANDOM.normal(size=(SIZE, 2))))
    frame = pd.DataFrame({"v": [[1, 2], [float(cell), 2]], "other": 0.5})
    said = read(python_rows(frame, lists.schema, Reading()), "v[0]")[1]
    assert said.startswith("infinite_cells") and "in row 2" in said


@pytest.mark.parametrize("parser", [dates, numbers])
def test_the_examples_in_the_parsers_docstrings_hold(parser):
    result = doctest.testmod(parser)
    assert result.attempted and not result.failed


def test_a_short_year_in_front_is_never_misread_in_silence(tmp_path):
    cells, task = DAYS.strftime("%y-%m-%d"), task_of(DAYS)
    with pytest.raises(PUbNError, match="--date-order ymd"):
        new_file(task, tmp_path, cells)
    assert "--date-order ymd" in new_file(TRAINED["day first"], tmp_path, cells)[1]
    values = new_file(task, tmp_path, cells, date_order="ymd")[0]
    assert values.tolist() == read(task.source)[0].tolist()


@pytest.mark.parametrize("cell", ["45368", "20240317", "1710633600000", "2024-03-17T09:00+09:00"])
def test_other_spellings_of_a_date_are_that_date(cell):
    assert new_rows(TRAINED["day first"], [cell])[0].tolist() == ["2024-03-17 00:00"]


@pytest.mark.parametrize(
    ("kind", "cell", "value", "warned"),
    [
        ("whole", "12 EUR", 12, False),
        ("whole", "12%", 12, True),
        ("dollars", "12 EUR", 12, True),
        ("percent", "52", 52, True),
        ("zip", 2000, "02000", False),
    ],
)
def test_another_unit_is_read_or_warned_of(kind, cell, value, warned):
    values, said = new_rows(TRAINED[kind], [cell])
    assert values.tolist() == [value] and ("column 'v' differ in their unit" in said) == warned


def test_lists_that_are_all_longer_than_in_training_are_refused():
    schema = task_of([[n / 7, 0.5] for n in WHOLE]).schema

    def first_entries(cells):
        frame = pd.DataFrame({"v": cells, "other": 0.5})
        return read(python_rows(frame, schema, Reading()), "v[0]")

    values, said = first_entries([[1.5, 2, 3]] * 5 + [[1.5, 2]])
    assert values.tolist() == [1.5] * 6 and said.startswith("list_length: X: 5 cell(s)")
    with pytest.raises(PUbNError, match="'v' are all longer than in training"):
        first_entries([[1.5, 2, 3]] * 5)


def test_accents_are_composed():
    cells = [unicodedata.normalize("NFD", "Köln"), "Lyon"] * (SIZE // 2)
    assert read(task_of(cells).source)[0][0] == "Köln"


@pytest.mark.parametrize(("kind", "mend"), [("dollars", "a number in $"), ("day first", "a date")])
def test_a_column_that_cannot_be_read_at_all_is_an_error(tmp_path, kind, mend):
    with pytest.raises(PUbNError, match=f"column 'v' cannot be read.*{re.escape(mend)}") as error:
        new_file(TRAINED[kind], tmp_path, ["low", "high"] * 5)
    assert "--type" not in str(error.value)


@pytest.mark.parametrize(
    ("at", "row", "said"),
    [
        (SIZE, ["Summe", 5000, 5], f"total_row: X: row {SIZE + 1}"),
        (SIZE, ["All of them", WHOLE.sum(), ""], f"total_row: X: row {SIZE + 1}"),
        (9, ["North Total", "", ""], "total_row: X: row 10"),
        (0, ["", "[kg]", ""], "total_row: X: row 1 "),
        (9, ["Total", 5, 5], ""),
    ],
)
def test_totals_and_units_rows_are_warned_of(at, row, said):
    rows = [["ab"[n % 2], n, n % 7] for n in WHOLE.tolist()]
    frame = pd.DataFrame([*rows[:at], row, *rows[at:]], columns=["c", "v", "w"])
    found = read(python_task(frame, np.resize(LABELS, SIZE + 1), make_config({}), False).source)[1]
    assert found.startswith(said) and bool(found) == bool(said)


def test_inspect_shows_cells_beside_their_values_and_remedies_can_be_pasted(tmp_path):
    columns = {"w": each("{} kg"), "it's $5 (net)": 1, "y": ["yes", ""] * (SIZE // 2)}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    found = inspect(make_config({"input": str(tmp_path / "a.csv"), "label": "y"}))
    assert f"'{WHOLE[0]} kg' → {WHOLE[0]}" in "\n".join(found.lines)
    assert "Encoding: utf-8" in found.lines
    remedy = found.findings[0].message.partition("To keep it: ")[2]
    assert shlex.split(remedy) == ["--type", "it's $5 (net)=number"]
